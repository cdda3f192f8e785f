"""Caches a local table, or brings its cached form up to date from the changed pages."""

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
from pgmoor.column_cache.extents import Extent
from pgmoor.column_cache.pages import Pages, pages_in, pages_of_rows, suspects_text, with_counts
from pgmoor.column_cache.sandbox import VIEW, Sandbox, sandbox
from pgmoor.column_cache.snapshots import SNAPSHOT_SQL, CacheValidity, TableSnapshot
from pgmoor.column_cache.tables import CachedTable, Columns, Store
from pgmoor.column_cache.visibility import Maps, VisibilityMaps
from pgmoor.engine.inputs import fetch_sql
from pgmoor.engine.jobs import Job, LocalInput, Spool
from pgmoor.errors import SqlError, SqlState
from pgmoor.query.objects import Table
from pgmoor.wire.backend import data_row

ROW_SECONDS = 7e-7  # to fetch a row, or to write it to the cache
_QUIET_SECONDS = 0.2
_SHAPE_SQL = """
SELECT concat_ws(' ', attnum, attname, atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = %s::regclass AND attrelid = %s AND NOT attisdropped"""


@dataclass(frozen=True)
class LocalOrigin:
    table: Table
    extent: Extent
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
        return max(self.extent.rows * sum(part.width for part in columns.values()) / 2, self.extent.all_pages * 1024)

    async def refresh(self, columns: Columns, old: CachedTable | None, store: Store) -> CachedTable:
        if old and not await self._is_worth_renewing(old):
            return old
        pages = Pages(self.table, self.extent, columns, view=VIEW)
        with tempfile.NamedTemporaryFile(dir=self.spool_folder, buffering=0) as spool:
            made = await self._read(pages, old, spool) or await self._read(pages, None, spool)
            assert made
            job, validity = made
            if job:
                job = replace(job, local_rows=Spool(spool.name, {job.inputs[0].name: 0}))
                return await store(job, pages.names, validity)
        assert old
        return replace(old, validity=validity, lost_seconds=0)

    async def _is_worth_renewing(self, old: CachedTable) -> bool:
        """Under steady writes, renew only once queries have lost about as much to the old file as a new one costs."""
        if old.lost_seconds >= old.validity.counts.sum() * ROW_SECONDS:
            return True
        before = await self.service.fetch("SELECT pg_current_snapshot()::text")
        await asyncio.sleep(_QUIET_SECONDS)
        return before == await self.service.fetch("SELECT pg_current_snapshot()::text")

    async def _snapshot(self, connection: Connection, pages: Pages) -> TableSnapshot:
        """Take the snapshot, and check that the table is as the query saw it."""
        table = self.table
        snapshots = await (await AsyncRawCursor(connection).execute(SNAPSHOT_SQL, [[table.oid]])).fetchall()
        shape = await rows(connection, _SHAPE_SQL, table.sql, table.oid)
        expected = {
            (f"{p.number} {table.attributes[p.number].name} {p.column.ty.type.oid} {p.column.ty.typmod}",)
            for p in pages.parts.values()
        }
        if not snapshots or not shape or not expected <= set(shape):
            raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "the table has been altered")
        return TableSnapshot.of(snapshots[0])

    async def _read(
        self, pages: Pages, old: CachedTable | None, spool: IO[bytes]
    ) -> tuple[Job | None, CacheValidity] | None:
        """Read the table. The result has no job if nothing has changed since `old`, and is None if too much has."""
        with sql_errors():
            async with self.service.connection() as service:
                before = await self.maps.read(service, list(self.extent.heaps))
                async with sandbox(service, self.table) as box:
                    snapshot = await self._snapshot(box.connection, pages)
                    if old and snapshot.follows(old.validity.snapshot):
                        after = await self.maps.read(service, list(snapshot.sizes))
                        made = await self._update(box, pages, old, snapshot, after, spool)
                    else:
                        made = await self._whole(box, pages, snapshot, spool)
        if not made:
            return None
        job, counts = made
        return job, CacheValidity(snapshot, before, counts, self.aborted)

    async def _whole(
        self, box: Sandbox, pages: Pages, snapshot: TableSnapshot, spool: IO[bytes]
    ) -> tuple[Job, NDArray[np.int64]]:
        source = pages.whole(snapshot.pages)
        counts = np.zeros(snapshot.pages, np.int64)
        async for found, *_ in self._spooled(box, pages, snapshot, source, spool):
            counts = with_counts(counts, pages_of_rows(found))
        return Job(f"FROM {source.name}", (), inputs=(source,)), counts

    async def _update(
        self, box: Sandbox, pages: Pages, old: CachedTable, snapshot: TableSnapshot, maps: Maps, spool: IO[bytes]
    ) -> tuple[Job | None, NDArray[np.int64]] | None:
        validity: CacheValidity = old.validity
        counts = validity.rows_on(np.arange(max(snapshot.pages, len(validity.counts))))
        if not len(suspects := validity.suspects(snapshot, maps)):
            return None, counts
        await rows(box.connection, "SELECT set_config(%s, %s, true)", pages.setting, suspects_text(validity, suspects))
        source = pages.changed(validity)
        ((packed, presence, *_),) = [each async for each in self._spooled(box, pages, snapshot, source, spool)]
        found = pages_in(packed)
        if len(found) > pages.max_changed(validity):
            spool.seek(0)
            spool.truncate()
            return None
        if not len(found):
            return None, counts
        counts[found] = 0
        counts += np.bincount(found[np.frombuffer(presence, np.uint8, len(found)) == ord("1")], minlength=len(counts))
        sql = pages.patched(old.relation, np.unique(found), "page")
        return Job(sql, (), inputs=(source,), cached=old.file), counts

    async def _spooled(
        self, box: Sandbox, pages: Pages, snapshot: TableSnapshot, source: LocalInput, spool: IO[bytes]
    ) -> AsyncIterator[list[bytes]]:
        """Write each chunk to the spool, and yield its packed columns."""
        columns = [self.table.attributes[part.number].name for part in pages.parts.values()]
        xid = await box.lend(columns, list(snapshot.sizes) if self.extent.partitioned else None)
        self.aborted.append((snapshot.life, xid))
        chunks = [fetch_sql([replace(source, selects=(select,))]) for select in source.selects]
        async for position, count, *packed in box.run(chunks):
            await asyncio.to_thread(spool.writelines, [data_row([position.to_bytes(4), count.to_bytes(8), *packed])])
            yield packed
