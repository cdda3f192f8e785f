"""Spills, spools and drafts go in a folder that the servers of one home share."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def _locked(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def claim(parent: Path, stack: ExitStack) -> Path:
    """Make a folder that lasts while `stack` is open, and remove those of killed servers, which nobody has locked."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(parent):
        for left in parent.glob("server-*"):
            with suppress(OSError), _locked(left, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(left)
        own = Path(tempfile.mkdtemp(prefix="server-", dir=parent))
        stack.enter_context(_locked(own))
    stack.callback(shutil.rmtree, own, ignore_errors=True)
    return own
