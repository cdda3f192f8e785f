"""Spools a local table in short transactions, so that its lock and its xmin are held for no longer if it is large.

Each page is read once, at the snapshot of its slice. `TableSnapshot.until` says what that proves.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing
from itertools import islice
from typing import IO

from psycopg import AsyncRawCursor
from psycopg.errors import LockNotAvailable

from pgmoor.catalog.pool import Connection, Pool, rows, sql_errors
from pgmoor.column_cache.pages import Pages
from pgmoor.column_cache.sandbox import Sandbox, SandboxQuery, sandbox
from pgmoor.column_cache.snapshots import SNAPSHOT_SQL, TableSnapshot
from pgmoor.engine.inputs import fetch_sql
from pgmoor.engine.jobs import LocalInput
from pgmoor.errors import SqlError, SqlState
from pgmoor.wire.backend import data_row

MAX_QUERIES = 64  # that one slice is offered
PAUSES = (0.25, 1.0)  # in seconds, before each further try of a slice that was cut short
_SHAPE_SQL = """
SELECT concat_ws(' ', attnum, attname, atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = %s::regclass AND attrelid = %s AND NOT attisdropped"""

# Gives the queries, for the table as the first slice sees it.
SlicePlan = Callable[[TableSnapshot], Awaitable[Iterable[SandboxQuery]]]
# Takes one query's first packed column and the mask of its second, and says whether to go on.
Tally = Callable[[bytes, bytes], bool]


def chunks_of(source: LocalInput, setup: str = "") -> SandboxQuery:
    names = ", ".join(f"b{index}" for index in range(len(source.columns)))
    fields = f"pg_catalog.int4send(position), pg_catalog.int8send(count), {names}"
    return SandboxQuery(f"SELECT ARRAY[{fields}] FROM ({fetch_sql([source])}) s(position, count, {names})", setup)


class Slices:
    def __init__(self, service: Pool, pages: Pages, aborted: deque[tuple[str | None, int]], spool: IO[bytes]) -> None:
        self._service = service
        self._pages = pages
        self._aborted = aborted
        self._spool = spool
        self._spooled = 0  # bytes, of the queries that ran to their end
        self._done = 0
        self._next: deque[SandboxQuery] = deque()
        self._later: Iterator[SandboxQuery] = iter(())
        self._first_pages = 0
        self._span: TableSnapshot | None = None

    async def read(self, plan: SlicePlan, tally: Tally) -> TableSnapshot:
        """Fill the spool afresh with the queries' chunks, and return the snapshot that stands for all slices."""
        pauses = iter(PAUSES)
        while not self._span or self._refill():
            await asyncio.to_thread(self._spool.truncate, self._spool.seek(self._spooled))
            before = self._done
            try:
                with sql_errors():
                    async with sandbox(self._service, self._pages.table) as box:
                        await self._slice(box, plan, tally)
            except SqlError as error:
                if self._done > before:
                    pauses = iter(PAUSES)
                elif error.sqlstate not in (SqlState.OBJECT_IN_USE, LockNotAvailable.sqlstate):
                    raise
                if (pause := next(pauses, None)) is None:
                    raise
                await asyncio.sleep(pause)
        return self._span

    def _refill(self) -> bool:
        self._next.extend(islice(self._later, MAX_QUERIES - len(self._next)))
        return bool(self._next)

    async def _slice(self, box: Sandbox, plan: SlicePlan, tally: Tally) -> None:
        snapshot = await self._snapshot(box.connection)
        if not self._span:
            self._later = iter(await plan(snapshot))
            self._span, self._first_pages = snapshot, snapshot.pages
        elif snapshot.follows(self._span):
            self._span = self._span.until(snapshot, self._aborted)
        else:
            raise _altered()
        if not self._refill():
            return
        pages = self._pages
        columns = [pages.table.attributes[part.number].name for part in pages.parts.values()]
        # The last query would otherwise take in all that the table has grown by since the first slice.
        end = self._first_pages if snapshot.pages > self._first_pages else None
        xid = await box.lend(columns, list(snapshot.sizes) if pages.extent.partitioned else None, end)
        self._aborted.append((snapshot.life, xid))
        await self._run(box, tally)

    async def _run(self, box: Sandbox, tally: Tally) -> None:
        firsts: list[bytes] = []
        masks: list[bytes] = []
        async with aclosing(box.run(list(self._next))) as chunks:
            async for chunk in chunks:
                if chunk:
                    await asyncio.to_thread(self._spool.writelines, [data_row(chunk)])
                    _, count, first, *others = chunk
                    firsts.append(first)
                    masks.append(others[0][: int.from_bytes(count)] if others else b"")
                    continue
                self._next.popleft()
                self._done, self._spooled = self._done + 1, self._spool.tell()
                if not tally(b"".join(firsts), b"".join(masks)):
                    self._next, self._later = deque(), iter(())
                    return
                firsts, masks = [], []

    async def _snapshot(self, connection: Connection) -> TableSnapshot:
        """Take the snapshot, and check that the table is as the query saw it."""
        table = self._pages.table
        snapshots = await (await AsyncRawCursor(connection).execute(SNAPSHOT_SQL, [[table.oid]])).fetchall()
        shape = await rows(connection, _SHAPE_SQL, table.sql, table.oid)
        expected = {
            (f"{p.number} {table.attributes[p.number].name} {p.column.ty.type.oid} {p.column.ty.typmod}",)
            for p in self._pages.parts.values()
        }
        if not snapshots or not shape or not expected <= set(shape):
            raise _altered()
        return TableSnapshot.of(snapshots[0])


def _altered() -> SqlError:
    return SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "the table has been altered")
