"""Makes a local table's copy, or brings it up to date from the changed pages."""

import asyncio
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, ClassVar

import numpy as np
from numpy.typing import NDArray
from psycopg import AsyncRawCursor

from pgmoor.catalog.pool import Connection, Pool, rows, sql_errors
from pgmoor.column_cache.pages import Pages, max_changed, pages_in, suspects_text
from pgmoor.column_cache.sandbox import VIEW, Sandbox, sandbox
from pgmoor.column_cache.snapshots import SIGHT_SQL, CacheValidity, TableSnapshot
from pgmoor.column_cache.tables import CachedTable, Columns, Store
from pgmoor.column_cache.visibility import VisibilityMap, VisibilityMaps
from pgmoor.engine.inputs import fetch_sql
from pgmoor.engine.jobs import Job, LocalInput
from pgmoor.errors import SqlError, SqlState
from pgmoor.query.objects import Table
from pgmoor.wire.backend import data_row

ROW_SECONDS = 7e-7  # to fetch a row, or to write it to a copy
_QUIET_SECONDS = 0.2
_SHAPE_SQL = """
SELECT concat_ws(' ', attnum, attname, atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = %s::regclass AND attrelid = %s AND NOT attisdropped"""


@dataclass(frozen=True)
class LocalOrigin:
    table: Table
    service: Pool
    maps: VisibilityMaps
    aborted: deque[tuple[str | None, int]]
    spool_folder: Path
    kind: ClassVar[str] = "local"

    @property
    def key(self) -> Hashable:
        return self.kind, self.table.oid

    @property
    def version(self) -> object:
        return self.table.sql, self.table.attributes

    def estimated_bytes(self, columns: Columns) -> float:
        return max(self.table.rows * len(columns) * 8, self.table.pages * 1024)

    async def refresh(self, columns: Columns, old: CachedTable | None, store: Store) -> CachedTable:
        if old and not await self._is_worth_renewing(old):
            return old
        pages = Pages(self.table, columns, VIEW)
        with tempfile.NamedTemporaryFile(dir=self.spool_folder, buffering=0) as spool:
            made = await self._read(pages, old, spool) or await self._read(pages, None, spool)
            assert made
            job, stamp = made
            if job:
                return await store(replace(job, spool=spool.name), pages.names, stamp)
        assert old
        return replace(old, stamp=stamp, lost_seconds=0)

    async def _is_worth_renewing(self, old: CachedTable) -> bool:
        """Under steady writes, only once queries have lost about as much to the old copy as a new one costs."""
        if old.lost_seconds >= old.stamp.counts.sum() * ROW_SECONDS:
            return True
        before = await self.service.fetch("SELECT pg_current_snapshot()::text")
        await asyncio.sleep(_QUIET_SECONDS)
        return before == await self.service.fetch("SELECT pg_current_snapshot()::text")

    async def _sight(self, connection: Connection, pages: Pages) -> TableSnapshot:
        """Takes the snapshot."""
        table = self.table
        sights = await (await AsyncRawCursor(connection).execute(SIGHT_SQL, [[table.oid]])).fetchall()
        shape = await rows(connection, _SHAPE_SQL, table.sql, table.oid)
        expected = {
            (f"{p.number} {table.attributes[p.number].name} {p.column.ty.type.oid} {p.column.ty.typmod}",)
            for p in pages.parts.values()
        }
        if not sights or not shape or not expected <= set(shape):
            raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "the table has been altered")
        return TableSnapshot.of(sights[0])

    async def _read(
        self, pages: Pages, old: CachedTable | None, spool: IO[bytes]
    ) -> tuple[Job | None, CacheValidity] | None:
        """No job if nothing has changed since `old`. None if too much has."""
        oid = self.table.oid
        with sql_errors():
            async with self.service.connection() as service:
                before = (await self.maps.read(service, [oid]))[oid]
                async with sandbox(service, self.table) as box:
                    sight = await self._sight(box.connection, pages)
                    if old and sight.follows(old.stamp.sight):
                        after = (await self.maps.read(service, [oid]))[oid]
                        made = await self._update(box, pages, old, sight, after, spool)
                    else:
                        made = await self._whole(box, pages, sight, spool)
        if not made:
            return None
        job, counts = made
        return job, CacheValidity(sight, before, counts, self.aborted)

    async def _whole(
        self, box: Sandbox, pages: Pages, sight: TableSnapshot, spool: IO[bytes]
    ) -> tuple[Job, NDArray[np.int64]]:
        source, counts = pages.whole(sight.pages), np.zeros(sight.pages, np.int64)
        async for found, *_ in self._spooled(box, pages, sight, source, spool):
            counts += np.bincount(pages_in(found), minlength=sight.pages)
        return Job(f"FROM {source.name}", (), inputs=(source,)), counts

    async def _update(
        self,
        box: Sandbox,
        pages: Pages,
        old: CachedTable,
        sight: TableSnapshot,
        visibility: VisibilityMap,
        spool: IO[bytes],
    ) -> tuple[Job | None, NDArray[np.int64]] | None:
        stamp: CacheValidity = old.stamp
        counts = stamp.rows_on(np.arange(max(sight.pages, len(stamp.counts))))
        if not len(suspects := stamp.suspects(sight, visibility)):
            return None, counts
        await rows(box.connection, "SELECT set_config(%s, %s, true)", pages.setting, suspects_text(stamp, suspects))
        source = pages.changed(stamp)
        ((packed, presence, *_),) = [each async for each in self._spooled(box, pages, sight, source, spool)]
        found = pages_in(packed)
        if len(found) > max_changed(stamp):
            spool.seek(0)
            spool.truncate()
            return None
        if not len(found):
            return None, counts
        counts[found] = 0
        counts += np.bincount(found[np.frombuffer(presence, np.uint8, len(found)) == ord("1")], minlength=len(counts))
        sql = pages.patched(old.name, np.unique(found), "page")
        return Job(sql, (), inputs=(source,), copies={old.name: str(old.path)}), counts

    async def _spooled(
        self, box: Sandbox, pages: Pages, sight: TableSnapshot, source: LocalInput, spool: IO[bytes]
    ) -> AsyncIterator[list[bytes]]:
        """Writes each chunk to the spool, and gives its packed columns."""
        xid = await box.lend(self.table.attributes[part.number].name for part in pages.parts.values())
        self.aborted.append((sight.life, xid))
        chunks = [fetch_sql([replace(source, selects=(select,))]) for select in source.selects]
        async for position, count, *packed in box.run(chunks):
            await asyncio.to_thread(spool.writelines, [data_row([position.to_bytes(4), count.to_bytes(8), *packed])])
            yield packed
