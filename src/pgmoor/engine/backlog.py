"""A backlog holds the chunks that a worker has made and their reader has not yet taken."""

import os
import pickle
import shutil
import tempfile
from collections import deque
from pathlib import Path
from typing import IO

from pgmoor.engine.errors import disk_full
from pgmoor.storage.cache import RESERVED_DISK_BYTES
from pgmoor.values.chunks import Rows

MEMORY_BYTES = 4 << 20


class Backlog:
    """Chunks leave in the order in which they came. What does not fit in memory goes to a file that has no name."""

    def __init__(self, temp_dir: Path) -> None:
        self._temp_dir = temp_dir
        self._entries: deque[Rows | int] = deque()  # a chunk, or its offset in the file
        self._held = 0
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def full(self) -> bool:
        """Say whether the worker should pause, if it may."""
        return self._held >= MEMORY_BYTES or (bool(self._entries) and isinstance(self._entries[0], int))

    def push(self, rows: Rows) -> None:
        if self._held < MEMORY_BYTES:
            self._entries.append(rows)
            self._held += len(rows.data)
            return
        if shutil.disk_usage(self._temp_dir).free < RESERVED_DISK_BYTES + len(rows.data):
            raise disk_full(f"Less than {RESERVED_DISK_BYTES >> 20} MB would be left.")
        self._file = self._file or tempfile.TemporaryFile(dir=self._temp_dir)  # noqa: SIM115
        offset = self._file.seek(0, os.SEEK_END)
        pickle.dump(rows, self._file, pickle.HIGHEST_PROTOCOL)
        self._file.flush()
        self._entries.append(offset)

    def pop(self) -> Rows:
        entry = self._entries.popleft()
        if not isinstance(entry, int):
            self._held -= len(entry.data)
            return entry
        assert self._file is not None
        self._file.seek(entry)
        rows: Rows = pickle.load(self._file)
        return rows

    def clear(self) -> None:
        self._entries.clear()
        self._held = 0
        if self._file:
            self._file.raw.close()  # type: ignore[attr-defined]  # without a flush, which fails on a full disk
            self._file = None
