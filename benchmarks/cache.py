"""What is slow to make stays in the user's cache folder, which can be deleted between runs."""

import fcntl
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

log = logging.getLogger(__name__)

ROOT = platformdirs.user_cache_path("pgmoor-benchmarks", ensure_exists=True)


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has filled. It is made in place, because a virtual environment cannot be moved."""
    folder = ROOT / name
    if not (folder / ".complete").exists():
        log.info("preparing %s", folder)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        fill(folder)
        (folder / ".complete").touch()
    return folder


@contextmanager
def exclusive() -> Iterator[None]:
    """Two runs at once would share a database cluster and spoil each other's times."""
    with open(ROOT / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("waiting for another benchmark run to end")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
