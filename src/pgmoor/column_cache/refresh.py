"""Caches a local table, or brings its cached form up to date from the changed pages."""

import asyncio
import tempfile
from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, ClassVar

import numpy as np
from numpy.typing import NDArray

from pgmoor.catalog.pool import Pool
from pgmoor.column_cache.extents import CHUNK_PAGES, Extent
from pgmoor.column_cache.pages import Pages, pages_in, pages_of_rows, suspects_text, with_counts
from pgmoor.column_cache.sandbox import VIEW, SandboxQuery
from pgmoor.column_cache.slices import Slices, chunks_of
from pgmoor.column_cache.snapshots import CacheValidity, TableSnapshot
from pgmoor.column_cache.tables import CachedTable, Columns, Store
from pgmoor.column_cache.visibility import Maps, VisibilityMaps
from pgmoor.engine.jobs import Job, Spool
from pgmoor.query.objects import Table

ROW_SECONDS = 7e-7  # to fetch a row, or to write it to the cache
_QUIET_SECONDS = 0.2
SUSPECT_PAGES = CHUNK_PAGES  # that one select checks, in all partitions together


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
            updated = await self._update(pages, old, spool) if old else None
            job, validity = updated or await self._whole(pages, spool)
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

    async def _maps(self, heaps: Iterable[int]) -> Maps:
        async with self.service.borrow() as connection:
            return await self.maps.read(connection, list(heaps))

    async def _whole(self, pages: Pages, spool: IO[bytes]) -> tuple[Job, CacheValidity]:
        source = pages.whole(0)
        counts = np.zeros(0, np.int64)

        async def plan(snapshot: TableSnapshot) -> Iterable[SandboxQuery]:
            return (chunks_of(replace(source, selects=(select,))) for select in pages.whole(snapshot.pages).selects)

        def tally(tids: bytes, _: bytes) -> bool:
            nonlocal counts
            counts = with_counts(counts, pages_of_rows(tids))
            return True

        before = await self._maps(self.extent.heaps)
        span = await Slices(self.service, pages, self.aborted, spool).read(plan, tally)
        job = Job(f"FROM {source.name}", (), inputs=(source,))
        return job, CacheValidity(span, before, _padded(counts, span), self.aborted)

    async def _update(
        self, pages: Pages, old: CachedTable, spool: IO[bytes]
    ) -> tuple[Job | None, CacheValidity] | None:
        """The result has no job if nothing has changed since `old`, and is None if too much has."""
        validity: CacheValidity = old.validity
        source, most = pages.changed(validity), pages.max_changed(validity)
        changed, present = bytearray(), bytearray()

        async def plan(snapshot: TableSnapshot) -> Iterable[SandboxQuery]:
            if not snapshot.follows(validity.snapshot):
                return ()
            suspects = validity.suspects(snapshot, await self._maps(snapshot.sizes))
            step = max(SUSPECT_PAGES // max(len(snapshot.sizes), 1), 1)
            batches = (suspects_text(validity, suspects[at : at + step]) for at in range(0, len(suspects), step))
            return (chunks_of(source, f"SET LOCAL {pages.setting} = '{batch}'") for batch in batches)

        def tally(found: bytes, presence: bytes) -> bool:
            changed.extend(found)
            present.extend(presence)
            return len(present) <= most

        before = await self._maps(self.extent.heaps)
        span = await Slices(self.service, pages, self.aborted, spool).read(plan, tally)
        if len(present) > most or not span.follows(validity.snapshot):
            return None
        counts, found = _padded(validity.counts, span), pages_in(bytes(changed))
        counts[found] = 0
        counts = with_counts(counts, found[np.frombuffer(present, np.uint8) == ord("1")])
        job = Job(pages.patched(old.relation, np.unique(found), "page"), (), inputs=(source,), cached=old.file)
        return job if len(found) else None, CacheValidity(span, before, counts, self.aborted)


def _padded(counts: NDArray[np.int64], snapshot: TableSnapshot) -> NDArray[np.int64]:
    return np.pad(counts, (0, max(snapshot.pages - len(counts), 0)))
