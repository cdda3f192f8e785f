"""The folder for spills, spools and drafts, which the servers of one home share."""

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
    """A folder for as long as `stack` is open. Those that killed servers left, which nobody has locked, are removed."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(parent):
        for left in parent.glob("server-*"):
            with suppress(OSError), _locked(left, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(left)
        own = Path(tempfile.mkdtemp(prefix="server-", dir=parent))
        stack.enter_context(_locked(own))
    stack.callback(shutil.rmtree, own, ignore_errors=True)
    return own
