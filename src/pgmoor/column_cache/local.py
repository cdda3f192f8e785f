"""Caches local tables' columns. A query takes only the pages that provably hold the caller's rows.

That is all of them if the caller's snapshot is the cached one. Otherwise it is those that the visibility map vouches
for, and those that pass a check in the caller's own fetch. The same fetch brings the pages that fail it.
"""

import math
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pgmoor.catalog.pool import Pool
from pgmoor.column_cache.pages import Pages, Part, max_changed
from pgmoor.column_cache.refresh import ROW_SECONDS, LocalOrigin
from pgmoor.column_cache.snapshots import SNAPSHOT_SQL, TableSnapshot
from pgmoor.column_cache.tables import CachedTable, CachedTables
from pgmoor.column_cache.visibility import VisibilityMap, VisibilityMaps
from pgmoor.engine.jobs import Job, LocalInput
from pgmoor.errors import SqlError
from pgmoor.query.objects import Table
from pgmoor.sql.quoting import identifier, integer_array
from pgmoor.translate.inputs import CachedRead

Fetch = Callable[[str, str], Awaitable[list[tuple[str | None, ...]]]]

MIN_PAGES = 128  # in the largest table of a query; less is fetched about as fast
_CHECK_SECONDS = 1e-7  # for each row of a suspect page
_MAX_ABORTED = 256


class Outdated(Exception):
    """The cached table is of no use to this run after all."""


def _no_pages() -> NDArray[np.int64]:
    return np.zeros(0, np.int64)


@dataclass
class CacheUse:
    """One query reads one cached table, except for the pages that have changed."""

    pages: Pages
    cached: CachedTable
    suspects: NDArray[np.int64] = field(default_factory=_no_pages)
    changed: NDArray[np.int64] = field(default_factory=_no_pages)

    @cached_property
    def changes(self) -> LocalInput:
        return self.pages.changed(self.cached.validity)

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

    def origin(self, table: Table) -> LocalOrigin:
        return LocalOrigin(table, self._service, self._maps, self._aborted, self._spool_folder)

    async def find(self, reads: Sequence[CachedRead], fetch: Fetch) -> "CacheUses | None":
        """Find a cached form of every table, from which the caller, who holds their locks, can start."""
        tables: dict[Table, dict[Hashable, Part]] = {}
        for read in reads:
            tables.setdefault(read.scan.table, {}).update(_parts(read))
        found = CacheUses(self, [])
        for table, parts in tables.items():
            if cached := self.tables.find(self.origin(table), parts):
                found.uses.append(CacheUse(Pages(table, parts), cached))
            else:
                self.tables.miss(self.origin(table), parts)
        with suppress(Outdated):
            if tables and len(found.uses) == len(tables):
                await found.look(fetch)
                return found
        return None

    async def maps(self, tables: Sequence[int]) -> dict[int, VisibilityMap]:
        if not self._maps.refused:
            with suppress(SqlError):
                async with self._service.connection() as connection:
                    return await self._maps.read(connection, tables)
        return {}


@dataclass(frozen=True)
class CacheUses:
    """Holds the cached tables that one query reads."""

    owner: LocalCache
    uses: list[CacheUse]

    @property
    def check_seconds(self) -> float:
        return sum(use.suspect_rows for use in self.uses) * _CHECK_SECONDS

    async def look(self, fetch: Fetch) -> None:
        """Find the suspects, for any snapshot of the caller's from the cached one until now.

        What it learns is shared with other roles, so `fetch` must not keep a statement, which the caller could replace.
        """
        oids = [use.pages.table.oid for use in self.uses]
        snapshots = list(map(TableSnapshot.of, await fetch(SNAPSHOT_SQL, integer_array(oids))))
        if not snapshots:  # a standby's snapshots and maps prove less
            raise Outdated
        pairs = list(zip(self.uses, snapshots, strict=True))
        for use, snapshot in pairs:
            if not snapshot.is_of(use.cached.validity.snapshot) and not snapshot.has_written:
                self._lost(use, math.inf)
        if not all(snapshot.follows(use.cached.validity.snapshot) for use, snapshot in pairs):
            raise Outdated
        moved = [use.pages.table.oid for use, snapshot in pairs if not use.cached.validity.holds_at(snapshot)]
        maps = await self.owner.maps(moved) if moved else {}
        for use, snapshot in pairs:
            use.suspects = use.cached.validity.suspects(snapshot, maps.get(use.pages.table.oid, VisibilityMap()))
            if len(use.suspects) and not use.pages.table.readable:  # the check reads system columns
                self._lost(use, 0)
                raise Outdated

    def checked(self, use: CacheUse, found: NDArray[np.int64]) -> None:
        """`found` has the page of each row that `Pages.changed` gave."""
        if len(found) > max_changed(use.cached.validity):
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
        self.owner.tables.miss(self.owner.origin(use.pages.table), use.pages.parts)


def over_cache(job: Job, reads: Sequence[CachedRead], uses: Sequence[CacheUse]) -> Job:
    """Give the job a CTE for each read: the cached table, and whatever has been fetched in place of its pages."""
    if not reads:
        return job
    by_table = {use.pages.table.oid: use for use in uses}
    definitions = []
    tables, files, inputs = dict(job.tables), dict(job.cached), list(job.inputs)
    for read in reads:
        use = by_table[read.scan.table.oid]
        names = (f"{identifier(use.pages.names[key])} AS {part.column.name}" for key, part in _parts(read).items())
        rows = use.pages.patched(use.cached.name, use.changed)
        definitions.append(f"{read.name} AS NOT MATERIALIZED (SELECT {', '.join(names) or 'true'} FROM ({rows}))")
        tables[use.cached.name] = read.scan.table.name
        files |= use.cached.file
        if len(use.changed) and use.changes not in inputs:
            tables[use.changes.name] = f"{read.scan.table.name} (changed pages)"
            inputs.append(use.changes)
    return replace(job, ctes=(*definitions, *job.ctes), tables=tables, cached=files, inputs=tuple(inputs))


def _parts(read: CachedRead) -> dict[Hashable, Part]:
    scan = read.scan
    pairs = zip(scan.columns, read.columns, strict=True)
    return {(scan.numbers[c.id], c.ty.type.oid, c.ty.typmod): Part(scan.numbers[c.id], c, t) for c, t in pairs}
