"""Caps the disk that rows take while they wait for their reader. All spools of a process share the cap.

A spool may never hold more than it leaves free, of the cap and of the disk. So the largest ones meet the limit first,
and there is room left for a smaller one.
"""

import shutil
import threading
from pathlib import Path

from pgmoor.engine.errors import disk_full
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.cache import RESERVED_DISK_BYTES

CAP_BYTES = 64 << 30


class SpoolTooLarge(SqlError):
    """The rows have passed the cap. A way of running the statement that spools none may still work."""


class SpoolSpace:
    """Counts the bytes of one spool. Any thread may use it."""

    total = 0  # of all spools
    _lock = threading.RLock()  # the garbage collector may run while it is held

    def __init__(self, folder: Path) -> None:
        self.held = 0
        self._folder = folder

    def __del__(self) -> None:
        self.give_back(self.held)

    def take(self, size: int) -> None:
        """Make room for so many more bytes, or raise an error."""
        free = shutil.disk_usage(self._folder).free - RESERVED_DISK_BYTES
        with self._lock:
            wanted = self.held + size
            if wanted > free - size:
                raise disk_full(f"A waiting result may not take more than it leaves free, and has {wanted >> 20} MB.")
            if wanted > CAP_BYTES - SpoolSpace.total - size:
                raise _too_large(wanted)
            self.held = wanted
            SpoolSpace.total += size

    def give_back(self, size: int) -> None:
        with self._lock:
            self.held -= size
            SpoolSpace.total -= size


def _too_large(size: int) -> SpoolTooLarge:
    message = "too many rows of this result are waiting to be read"
    hint = "Run the statement again and read its rows without long pauses, or narrow it. Close unused cursors."
    detail = (
        f"It has {size >> 20} MB on disk, and may not take more than it leaves of the {CAP_BYTES >> 20} MB for all."
    )
    return SpoolTooLarge(SqlState.PROGRAM_LIMIT_EXCEEDED, message, hint, detail)
