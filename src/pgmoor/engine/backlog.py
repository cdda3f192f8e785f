"""A backlog holds the chunks that a worker has made and their reader has not yet taken."""

import asyncio
import secrets
import time
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pgmoor.engine.spooling import SpoolSpace
from pgmoor.errors import SqlError, SqlState
from pgmoor.values.chunks import Rows

MEMORY_BYTES = 4 << 20
SHELVE_SECONDS = 0.5
_SHELVED_BYTES = 256 << 10  # less is not worth a file
_SEGMENT_BYTES = 1 << 30  # a file's space comes back once all its chunks have been read
_WRITER = ThreadPoolExecutor(1, "pgmoor-shelf")  # one, so that shelving takes little from the queries that run


class _Segment:
    """A segment is a file of chunks. It is open only during a read or a write, as cursors may be many."""

    def __init__(self, temp_dir: Path) -> None:
        self.path = temp_dir / f"backlog-{secrets.token_hex(8)}"
        self.path.touch(mode=0o600, exist_ok=False)
        self.remove = weakref.finalize(self, self.path.unlink, missing_ok=True)
        self.size = 0
        self.unread = 0  # chunks


@dataclass(frozen=True)
class _Stored:
    segment: _Segment
    offset: int
    count: int
    data_bytes: int
    ends_bytes: int

    def save(self, rows: Rows) -> None:
        with self.segment.path.open("r+b") as file:
            file.seek(self.offset)
            file.writelines([rows.data, rows.ends])

    def load(self) -> Rows:
        try:
            with self.segment.path.open("rb") as file:
                file.seek(self.offset)
                rows = Rows(file.read(self.data_bytes), self.count, file.read(self.ends_bytes))
        except OSError as error:
            raise _lost(error.strerror) from None
        if (len(rows.data), len(rows.ends)) != (self.data_bytes, self.ends_bytes):
            raise _lost("the file was cut short")
        return rows


def _lost(reason: str | None) -> SqlError:
    message = f"could not read a result's rows from their temporary file: {reason}"
    return SqlError(SqlState.IO_ERROR, message, "Run the statement again, and leave pgmoor's temporary files alone.")


class Backlog:
    """Chunks leave in the order in which they came. What does not fit in memory goes to disk."""

    def __init__(self, temp_dir: Path, memory_bytes: int = MEMORY_BYTES) -> None:
        self.size = 0  # in bytes
        self._temp_dir = temp_dir
        self._memory_bytes = memory_bytes
        self._entries: deque[Rows | _Stored] = deque()
        self._held = 0  # the bytes that are in memory
        self._segments: list[_Segment] = []
        self._space = SpoolSpace(temp_dir)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Rows]:
        """Give the chunks that are there now, and keep them."""
        return (entry.load() if isinstance(entry, _Stored) else entry for entry in list(self._entries))

    @property
    def full(self) -> bool:
        """Say whether the worker should pause, if it may."""
        return self.size >= self._memory_bytes

    def push(self, rows: Rows) -> None:
        if self._held < self._memory_bytes:
            self._entries.append(rows)
            self._held += len(rows.data)
        else:
            stored = self._reserve(rows)
            stored.save(rows)
            self._entries.append(stored)
        self.size += len(rows.data)

    def pop(self) -> Rows:
        entry = self._entries[0]
        if isinstance(entry, _Stored):
            rows = entry.load()  # a chunk that cannot be read stays, so that it is never passed over
            self._release(entry)
        else:
            rows = entry
            self._held -= len(rows.data)
        self._entries.popleft()
        self.size -= len(rows.data)
        return rows

    def clear(self) -> None:
        self._entries.clear()
        self.size = self._held = 0
        while self._segments:
            self._drop(self._segments[-1])

    def _reserve(self, rows: Rows) -> _Stored:
        if not self._segments or self._segments[-1].size >= _SEGMENT_BYTES:
            self._segments.append(_Segment(self._temp_dir))
        segment = self._segments[-1]
        size = len(rows.data) + len(rows.ends)
        self._space.take(size)
        stored = _Stored(segment, segment.size, rows.count, len(rows.data), len(rows.ends))
        segment.size += size
        segment.unread += 1
        return stored

    def _release(self, stored: _Stored) -> None:
        stored.segment.unread -= 1
        if not stored.segment.unread:
            self._drop(stored.segment)

    def _drop(self, segment: _Segment) -> None:
        self._segments.remove(segment)
        self._space.give_back(segment.size)
        segment.remove()


class ShelvingBacklog(Backlog):
    """This backlog moves its chunks to disk once nobody uses it, since idle readers may be many."""

    _used = 0.0
    _shelving: asyncio.Task[None] | None = None

    def push(self, rows: Rows) -> None:
        super().push(rows)
        self._used = time.monotonic()
        if self._held > _SHELVED_BYTES and (not self._shelving or self._shelving.done()):
            self._shelving = asyncio.create_task(self._shelve())

    def pop(self) -> Rows:
        self._used = time.monotonic()
        return super().pop()

    def clear(self) -> None:
        super().clear()
        if self._shelving:
            self._shelving.cancel()
            self._shelving = None

    async def _shelve(self) -> None:
        with suppress(SqlError, OSError):  # with no room on disk, they stay in memory
            while self._held:
                if (delay := self._used + SHELVE_SECONDS - time.monotonic()) > 0:
                    await asyncio.sleep(delay)
                else:
                    await self._shelve_one(next(entry for entry in self._entries if isinstance(entry, Rows)))

    async def _shelve_one(self, rows: Rows) -> None:
        stored = self._reserve(rows)
        try:
            await asyncio.get_running_loop().run_in_executor(_WRITER, stored.save, rows)
        except OSError:
            self._release(stored)
            raise
        index = next((n for n, entry in enumerate(self._entries) if entry is rows), None)
        if index is None:  # it was read meanwhile
            self._release(stored)
        else:
            self._entries[index] = stored
            self._held -= len(rows.data)
