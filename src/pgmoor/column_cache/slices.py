"""Reads a local table in short transactions, so that its lock and its xmin are held for no longer if it is large.

Each page is read once, at the snapshot of its slice. `TableSnapshot.until` says what that proves.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from itertools import islice

from psycopg import AsyncRawCursor
from psycopg.errors import LockNotAvailable
from psycopg.rows import TupleRow

from pgmoor.catalog.pool import Connection, Pool, rows, sql_errors
from pgmoor.column_cache.pages import Pages
from pgmoor.column_cache.sandbox import Sandbox, sandbox
from pgmoor.column_cache.snapshots import SNAPSHOT_SQL, TableSnapshot
from pgmoor.errors import SqlError, SqlState

MAX_SELECTS = 32  # that one slice is offered
PAUSES = (0.25, 1.0)  # in seconds, before each further try of a slice that was cut short
_SHAPE_SQL = """
SELECT concat_ws(' ', attnum, attname, atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = %s::regclass AND attrelid = %s AND NOT attisdropped"""

Plan = Callable[
    [TableSnapshot], Awaitable[Sequence[str]]
]  # gives the selects, for the table as the first slice sees it
Take = Callable[[TupleRow], Awaitable[bool]]  # takes a select's row, and says whether to go on


class Slices:
    def __init__(self, service: Pool, pages: Pages, aborted: deque[tuple[str | None, int]]) -> None:
        self._service = service
        self._pages = pages
        self._aborted = aborted
        self._selects: deque[str] = deque()
        self._read_count = 0
        self._first: TableSnapshot | None = None
        self._span: TableSnapshot | None = None

    async def read(self, plan: Plan, take: Take) -> TableSnapshot:
        """Run the selects in their order, and return the snapshot that stands for all slices."""
        pauses = iter(PAUSES)
        while not self._span or self._selects:
            before = self._read_count
            try:
                with sql_errors():
                    async with sandbox(self._service, self._pages.table) as box:
                        await self._slice(box, plan, take)
            except SqlError as error:
                if self._read_count > before:
                    pauses = iter(PAUSES)
                elif error.sqlstate not in (SqlState.OBJECT_IN_USE, LockNotAvailable.sqlstate):
                    raise
                if (pause := next(pauses, None)) is None:
                    raise
                await asyncio.sleep(pause)
        return self._span

    async def _slice(self, box: Sandbox, plan: Plan, take: Take) -> None:
        snapshot = await self._snapshot(box.connection)
        if not self._first or not self._span:
            self._selects.extend(await plan(snapshot))
            self._first = self._span = snapshot
        elif snapshot.follows(self._span):
            self._span = self._span.until(snapshot, self._aborted)
        else:
            raise _altered()
        if not self._selects:
            return
        pages = self._pages
        columns = [pages.table.attributes[part.number].name for part in pages.parts.values()]
        # The last select would otherwise take in all that the table has grown by since the first slice.
        end = self._first.pages if snapshot.pages > self._first.pages else None
        xid = await box.lend(columns, list(snapshot.sizes) if pages.extent.partitioned else None, end)
        self._aborted.append((snapshot.life, xid))
        offered = list(islice(self._selects, MAX_SELECTS))
        async with aclosing(box.run(offered)) as found:
            async for row in found:
                self._selects.popleft()
                self._read_count += 1
                if not await take(row):
                    self._selects.clear()
                    return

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
