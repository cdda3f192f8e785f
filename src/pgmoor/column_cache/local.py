"""Caches local tables' columns. A query takes only the pages that provably hold the caller's rows.

That is all of them if the caller's snapshot is the cached one. Otherwise it is those that the visibility map vouches
for, and those that pass a check in the caller's own fetch. The same fetch brings the pages that fail it.
"""

import math
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pgmoor.catalog.pool import Pool
from pgmoor.column_cache.access import shows_every_row
from pgmoor.column_cache.conditions import Conditions
from pgmoor.column_cache.extents import Extent, Fetch
from pgmoor.column_cache.pages import MAX_SUSPECTS, Pages, Part
from pgmoor.column_cache.refresh import ROW_SECONDS, LocalOrigin
from pgmoor.column_cache.seeds import Seed, SeedOrigin, seed_origin
from pgmoor.column_cache.snapshots import SNAPSHOT_SQL, CacheValidity, TableSnapshot
from pgmoor.column_cache.tables import CachedTable, CachedTables
from pgmoor.column_cache.visibility import VisibilityMap, VisibilityMaps
from pgmoor.engine.fetched import FetchedTable
from pgmoor.engine.jobs import Estimates, Job, LocalInput
from pgmoor.engine.seed_table import SeedTable
from pgmoor.errors import SqlError
from pgmoor.query.objects import Table
from pgmoor.sql.quoting import identifier, integer_array
from pgmoor.translate.inputs import CachedRead
from pgmoor.translate.printed import lasting_transfer

MIN_PAGES = 128  # in the largest table of a query; less is fetched about as fast
_CHECK_SECONDS = 1e-7  # for each row of a suspect page
_STALE_SECONDS = 0.05  # that queries may lose to any seed, however small, before it is dropped
_MAX_ABORTED = 256
_MAX_SEEDS = 8  # of one table
_SEED_SECONDS = 60  # for which an unused seed keeps its place from another


class Outdated(Exception):
    """The cached table is of no use to this run after all."""


def _no_pages() -> NDArray[np.int64]:
    return np.zeros(0, np.int64)


@dataclass
class CacheUse:
    """One query reads one cached table, except for the pages that have changed."""

    pages: Pages
    cached: CachedTable
    seed: SeedOrigin | None = None  # if the cached table is one
    spool: Path | None = None  # the query's own link to it, while it is packed
    suspects: NDArray[np.int64] = field(default_factory=_no_pages)
    changed: NDArray[np.int64] = field(default_factory=_no_pages)

    @cached_property
    def changes(self) -> LocalInput:
        return self.pages.changed(self.cached.validity)

    @property
    def can_check(self) -> bool:
        """The check reads system columns. The caller's right to do so is a condition for any but a plain table."""
        return self.pages.table.readable or not self.pages.table.plain

    @property
    def suspect_rows(self) -> int:
        return int(self.cached.validity.rows_on(self.suspects).sum()) if len(self.suspects) else 0


class LocalCache:
    def __init__(self, tables: CachedTables, service: Pool, spool_folder: Path) -> None:
        self.tables = tables
        self._service = service
        self._spool_folder = spool_folder
        self._maps = VisibilityMaps()
        self._aborted: deque[tuple[str | None, int]] = deque(maxlen=_MAX_ABORTED)

    def origin(self, pages: Pages) -> LocalOrigin:
        return LocalOrigin(pages.table, pages.extent, self._service, self._maps, self._aborted, self._spool_folder)

    def find(self, wanted: Pages) -> CacheUse | None:
        """Find a cached table that has these columns, for all rows that pass these conditions."""
        whole = self.tables.find(self.origin(wanted), wanted.parts)
        seeds = self._seeds(wanted.table)
        if whole:
            for seed in seeds:
                if seed.columns <= whole.columns.keys():
                    self.tables.forget(seed.key)
            return CacheUse(replace(wanted, conditions=frozenset()), whole)
        for seed in (replace(seed, table=wanted.table) for seed in seeds if seed.conditions <= wanted.conditions):
            if cached := self.tables.find(seed, wanted.parts):
                return CacheUse(replace(wanted, conditions=seed.conditions), cached, seed)
        self.tables.miss(self.origin(wanted), wanted.parts)
        return None

    def _seeds(self, table: Table) -> list[SeedOrigin]:
        return [each for each in self.tables.origins() if isinstance(each, SeedOrigin) and each.table.oid == table.oid]

    def has_room(self, pages: Pages, rows: float) -> bool:
        """Statements whose constants keep changing would only push each other's seeds out."""
        if not self.tables.accepts(seed_origin(pages, rows), pages.parts):
            return False
        seeds = self._seeds(pages.table)
        return len(seeds) < _MAX_SEEDS or self.tables.idle_seconds(seeds[-1]) > _SEED_SECONDS

    def keep(self, seed: Seed, snapshot: str, spool: Path) -> CacheUse:
        """Take over the rows that a query has fetched at this snapshot. Return that query's use of them."""
        pages = seed.pages
        made = CachedTable(seed.input.name, spool, pages.names, packed=replace(seed.input, selects=(), ranges=()))
        if seed.after:
            for old in self._seeds(pages.table)[_MAX_SEEDS - 1 :]:
                self.tables.forget(old.key)
            counts = np.pad(seed.counts, (0, max(seed.after.pages - len(seed.counts), 0)))
            made.validity = CacheValidity(seed.after.at(snapshot), seed.maps, counts, self._aborted)
            self.tables.adopt(seed_origin(pages, int(counts.sum())), pages.parts, made)
        return CacheUse(pages, made, spool=spool)

    async def maps(self, tables: Sequence[int]) -> dict[int, VisibilityMap]:
        if not self._maps.refused:
            with suppress(SqlError):
                async with self._service.connection() as connection:
                    return await self._maps.read(connection, tables)
        return {}


@dataclass(frozen=True)
class CacheUses:
    """Holds the cached tables that one query reads, and those that it fetches in order to read them the same way."""

    owner: LocalCache
    uses: list[CacheUse]
    seeds: list[Seed] = field(default_factory=list)

    @property
    def check_seconds(self) -> float:
        return sum(use.suspect_rows for use in self.uses) * _CHECK_SECONDS

    async def look(self, fetch: Fetch) -> None:
        """Find the suspects, for any snapshot of the caller's from the cached one until now.

        What it learns is shared with other roles, so `fetch` must not keep a statement, which the caller could replace.
        """
        if not self.uses:
            return
        snapshots = await table_snapshots([use.pages.table for use in self.uses], fetch)
        pairs = list(zip(self.uses, snapshots, strict=True))
        for use, snapshot in pairs:
            if not snapshot.is_of(use.cached.validity.snapshot) and not snapshot.has_written:
                self._lost(use, math.inf)
        if not all(snapshot.follows(use.cached.validity.snapshot) for use, snapshot in pairs):
            raise Outdated
        moved = [heap for use, now in pairs if not use.cached.validity.holds_at(now) for heap in now.sizes]
        maps = await self.owner.maps(moved) if moved else {}
        for use, snapshot in pairs:
            use.suspects = use.cached.validity.suspects(snapshot, maps)
            if len(use.suspects) > (MAX_SUSPECTS if use.can_check else 0):
                self._lost(use, 0)
                raise Outdated

    async def vouch(self, fetch: Fetch) -> None:
        """Note which seeds can be kept, once the fetch has its plan and its snapshot.

        No lock keeps a partition from being attached, a label from being renamed, or a role from losing a membership.
        """
        if not self.seeds:
            return
        snapshots = await table_snapshots([seed.pages.table for seed in self.seeds], fetch)
        for seed, now in zip(self.seeds, snapshots, strict=True):
            is_unchanged = now.is_of(seed.before) and not now.has_written
            if is_unchanged and await shows_every_row(seed.pages.table, len(now.filenodes), fetch):
                seed.after = now

    def checked(self, use: CacheUse, found: NDArray[np.int64]) -> None:
        """`found` has the page of each row that `Pages.changed` gave."""
        if len(found) > use.pages.max_changed(use.cached.validity):
            self._lost(use, math.inf)
            raise Outdated
        use.changed = np.unique(found)
        if len(use.suspects):
            self._lost(use, len(found) * ROW_SECONDS + use.suspect_rows * _CHECK_SECONDS)

    def decline(self, seconds: float) -> None:
        """The query fetches its rows instead, which takes this long."""
        for use in self.uses:
            if len(use.suspects):
                self._lost(use, seconds / len(self.uses))

    def _lost(self, use: CacheUse, seconds: float) -> None:
        use.cached.lost_seconds += seconds
        self.owner.tables.miss(self.owner.origin(use.pages), use.pages.parts)
        if use.seed and use.cached.lost_seconds > max(use.cached.validity.counts.sum() * ROW_SECONDS, _STALE_SECONDS):
            self.owner.tables.forget(use.seed.key)


async def table_snapshots(tables: Sequence[Table], fetch: Fetch) -> list[TableSnapshot]:
    rows = await fetch(SNAPSHOT_SQL, integer_array([table.oid for table in tables]))
    if not rows:  # a standby's snapshots and maps prove less
        raise Outdated
    return list(map(TableSnapshot.of, rows))


def wanted_pages(
    reads: Sequence[CachedRead], extents: Mapping[Table, Extent], conditions: Mapping[frozenset[int], Conditions]
) -> list[Pages]:
    """Say for each table what its reads need between them."""
    wanted: dict[Table, Pages] = {}
    for read in reads:
        table = read.scan.table
        extent = extents.get(table, Extent())
        own = Pages(table, extent, _parts(read, extent), conditions.get(read.scan.ids, frozenset()))
        known = wanted.get(table, own)
        wanted[table] = replace(own, parts={**known.parts, **own.parts}, conditions=known.conditions & own.conditions)
    return list(wanted.values())


def unfetched(job: Job, reads: Sequence[CachedRead], seeds: Sequence[Seed]) -> Job:
    """Give a job that is only to be explained a stand-in for each seed, and the CTEs that read those."""
    for seed in seeds:
        name = seed.input.name
        if own := [read for read in reads if read.scan.table is seed.pages.table]:
            assert isinstance(job.local_rows, Estimates)
            job = replace(
                job,
                ctes=(*(_definition(read, seed.pages, f"FROM {name}") for read in own), *job.ctes),
                tables=job.tables | {name: seed.pages.table.name},
                inputs=(*job.inputs, seed.input),
                local_rows=Estimates(job.local_rows.rows | {name: round(seed.rows)}),
            )
    return job


def over_cache(job: Job, reads: Sequence[CachedRead], uses: Sequence[CacheUse]) -> Job:
    """Give the job a CTE for each read: the cached table, and whatever has been fetched in place of its pages."""
    for use in uses:
        table, cached = use.pages.table, use.cached
        if not (own := [read for read in reads if read.scan.table is table]):
            continue
        rows = use.pages.patched(cached.relation, use.changed)
        label = f"{table.name} (fetched earlier)" if cached.packed and use.seed else table.name
        definitions = (_definition(read, use.pages, rows) for read in own)
        job = replace(job, ctes=(*definitions, *job.ctes), tables=job.tables | {cached.name: label})
        if cached.packed:
            kind = SeedTable if cached.validity else FetchedTable  # only a seed that was kept has a proof
            job = replace(job, side_tables=(*job.side_tables, kind(cached.packed, str(use.spool))))
        else:
            job = replace(job, cached=job.cached | cached.file)
        if len(use.changed):
            tables = job.tables | {use.changes.name: f"{table.name} (changed pages)"}
            job = replace(job, tables=tables, inputs=(*job.inputs, use.changes))
    return job


def _definition(read: CachedRead, pages: Pages, rows: str) -> str:
    parts = _parts(read, pages.extent)
    names = ", ".join(f"{identifier(pages.names[key])} AS {part.column.name}" for key, part in parts.items())
    return f"{read.name} AS NOT MATERIALIZED (SELECT {names or 'true'} FROM ({rows}))"


def _parts(read: CachedRead, extent: Extent) -> dict[Hashable, Part]:
    parts: dict[Hashable, Part] = {}
    for column, transfer in zip(read.scan.columns, read.columns, strict=True):
        number, ty = read.scan.numbers[column.id], column.ty
        part = Part(number, column, lasting_transfer(column, transfer), extent.width(number, ty))
        parts[number, ty.type.oid, ty.typmod, transfer.oid] = part
    return parts
