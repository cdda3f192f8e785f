"""A `Cursor` gives exactly as many rows as are asked for, because postgres_fdw takes fewer for the end."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from pathlib import Path

from pgmoor.engine.backlog import ShelvingBacklog
from pgmoor.engine.errors import EngineError
from pgmoor.errors import SqlError, SqlState
from pgmoor.scan.query import ScanQuery
from pgmoor.values.chunks import Rows

_READ_AHEAD_CHUNKS = 4  # about one FETCH, made ready while PostgreSQL consumes the last
_READ_AHEAD_BYTES = 32 << 20  # in memory


class _ReadAhead:
    def __init__(self, rows: AsyncGenerator[Rows], temp_dir: Path) -> None:
        self._chunks = ShelvingBacklog(temp_dir, _READ_AHEAD_BYTES)
        self._room = asyncio.Semaphore(_READ_AHEAD_CHUNKS)
        self._arrivals: asyncio.Queue[Exception | bool] = asyncio.Queue()  # True for each chunk, and False at the end
        self._task = asyncio.create_task(self._fill(rows))

    async def _fill(self, rows: AsyncGenerator[Rows]) -> None:
        try:
            async with aclosing(rows):
                while await self._room.acquire() and (chunk := await anext(rows, None)):
                    self._chunks.push(chunk)
                    self._arrivals.put_nowait(True)
        except Exception as error:
            self._arrivals.put_nowait(error)
        else:
            self._arrivals.put_nowait(False)

    async def get(self) -> Rows | Exception | None:
        """Return the next chunk, or the failure that ended the run, or None at its end."""
        arrival = await self._arrivals.get()
        if arrival is not True:
            return arrival or None
        self._room.release()
        return self._chunks.pop()

    def close(self) -> None:
        self._task.cancel()
        self._chunks.clear()


class Cursor:
    """A cursor's run can be stopped at any time. The next FETCH then runs the query again, and skips what was sent."""

    def __init__(self, query: ScanQuery, level: int) -> None:
        self.query = query
        self.level = level  # the number of savepoints around its DECLARE
        self._push = True
        self.sent = 0
        self._checksum = 0  # of the rows sent
        self._rest = ShelvingBacklog(query.engine.temp_dir)  # of the chunk at which the last FETCH ended
        self._ended = False
        self._run: _ReadAhead | None = None

    async def fetch(self, count: int, send: Callable[[bytes], Awaitable[None]]) -> int:
        before = self.sent
        while self.sent < before + count and (chunk := await self._next()):
            rows, rest = chunk.split(before + count - self.sent)
            if rest.count:
                self._rest.push(rest)
            self.sent += rows.count
            self._checksum = zlib.crc32(rows.data, self._checksum)
            await send(rows.data)
        return self.sent - before

    def rewind(self) -> int:
        sent = self.sent
        self.sent = self._checksum = 0
        self._ended = False
        self.stop()
        return sent

    def stop(self) -> None:
        if self._run:
            self._run.close()
        self._run = None
        self._rest.clear()

    async def _next(self) -> Rows | None:
        if self._rest:
            return self._rest.pop()
        while not self._ended:
            if self._run is None:
                rows = _after(self.query.rows(self._push), self.sent, self._checksum)
                self._run = _ReadAhead(rows, self.query.engine.temp_dir)
            item = await self._run.get()
            if isinstance(item, Exception):
                self.stop()
                if not (isinstance(item, EngineError) and self._push and self.query.select.conditions):
                    raise item
                self._push = False  # PostgreSQL may get past that row, or else has its own error for it
            elif item is None:
                self._ended = True
            elif item.count:
                return item
        return None


async def _after(rows: AsyncGenerator[Rows], count: int, expected: int) -> AsyncGenerator[Rows]:
    """Skip the rows that an earlier run sent. DuckDB repeats a scan's order, and the checksum makes sure of it."""
    checksum = 0
    async with aclosing(rows):
        async for chunk in rows:
            skipped, rest = chunk.split(count)
            count -= skipped.count
            checksum = zlib.crc32(skipped.data, checksum)
            if not count:
                if checksum != expected:
                    break
                yield rest
    if count or checksum != expected:
        message = "could not resume the scan of an attached table, because its rows have changed"
        raise SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the transaction again.")
