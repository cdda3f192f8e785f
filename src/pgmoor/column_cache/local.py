"""Copies of local tables' columns, from which a query takes only the pages that provably hold the caller's rows.

That is all of them if the caller's snapshot is the copy's. Otherwise it is those that the visibility map vouches for,
and those that pass a check in the caller's own fetch. The same fetch brings the pages that fail it.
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
from pgmoor.column_cache.snapshots import SIGHT_SQL, TableSnapshot
from pgmoor.column_cache.tables import CachedTable, CachedTables
from pgmoor.column_cache.visibility import VisibilityMap, VisibilityMaps
from pgmoor.engine.jobs import Job, LocalInput
from pgmoor.errors import SqlError
from pgmoor.query.objects import Table
from pgmoor.sql.ctes import with_ctes
from pgmoor.sql.quoting import identifier
from pgmoor.translate.inputs import CopyRead

Fetch = Callable[[str, str], Awaitable[list[tuple[str | None, ...]]]]

MIN_PAGES = 128  # in the largest table of a query; less is fetched about as fast
_CHECK_SECONDS = 1e-7  # for each row of a suspect page
_MAX_ABORTED = 256


class Outdated(Exception):
    """The copy is of no use to this run after all."""


def _no_pages() -> NDArray[np.int64]:
    return np.zeros(0, np.int64)


@dataclass
class CacheUse:
    """One query's use of one table's copy."""

    pages: Pages
    copy: CachedTable
    suspects: NDArray[np.int64] = field(default_factory=_no_pages)
    changed: NDArray[np.int64] = field(default_factory=_no_pages)

    @cached_property
    def changes(self) -> LocalInput:
        return self.pages.changed(self.copy.stamp)

    @property
    def suspect_rows(self) -> int:
        return int(self.copy.stamp.rows_on(self.suspects).sum()) if len(self.suspects) else 0


class LocalCache:
    def __init__(self, copies: CachedTables, service: Pool, spool_folder: Path) -> None:
        self.copies = copies
        self._service = service
        self._spool_folder = spool_folder
        self._maps = VisibilityMaps()
        self._aborted: deque[tuple[str | None, int]] = deque(maxlen=_MAX_ABORTED)

    def origin(self, table: Table) -> LocalOrigin:
        return LocalOrigin(table, self._service, self._maps, self._aborted, self._spool_folder)

    async def find(self, reads: Sequence[CopyRead], fetch: Fetch) -> "CacheUses | None":
        """If every table has a copy that the caller, who holds their locks, can start from."""
        tables: dict[Table, dict[Hashable, Part]] = {}
        for read in reads:
            tables.setdefault(read.scan.table, {}).update(_parts(read))
        found = CacheUses(self, [])
        for table, parts in tables.items():
            if copy := self.copies.find(self.origin(table), parts):
                found.uses.append(CacheUse(Pages(table, parts), copy))
            else:
                self.copies.miss(self.origin(table), parts)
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
    """The copies that one query reads."""

    owner: LocalCache
    uses: list[CacheUse]

    @property
    def check_seconds(self) -> float:
        return sum(use.suspect_rows for use in self.uses) * _CHECK_SECONDS

    async def look(self, fetch: Fetch) -> None:
        """Find the suspects, for any snapshot of the caller's from the copies' own until now.

        What it learns is shared with other roles, so `fetch` must not keep a statement, which the caller could replace.
        """
        oids = [use.pages.table.oid for use in self.uses]
        sights = list(map(TableSnapshot.of, await fetch(SIGHT_SQL, f"{{{','.join(map(str, oids))}}}")))
        if not sights:  # a standby's snapshots and maps prove less
            raise Outdated
        pairs = list(zip(self.uses, sights, strict=True))
        for use, sight in pairs:
            if not sight.is_of(use.copy.stamp.sight) and not sight.has_written:
                self._lost(use, math.inf)
        if not all(sight.follows(use.copy.stamp.sight) for use, sight in pairs):
            raise Outdated
        moved = [use.pages.table.oid for use, sight in pairs if not use.copy.stamp.holds_at(sight)]
        maps = await self.owner.maps(moved) if moved else {}
        for use, sight in pairs:
            use.suspects = use.copy.stamp.suspects(sight, maps.get(use.pages.table.oid, VisibilityMap()))
            if len(use.suspects) and not use.pages.table.readable:  # the check reads system columns
                self._lost(use, 0)
                raise Outdated

    def checked(self, use: CacheUse, found: NDArray[np.int64]) -> None:
        """`found` has the page of each row that `Pages.changed` gave."""
        if len(found) > max_changed(use.copy.stamp):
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
        use.copy.lost_seconds += seconds
        self.owner.copies.miss(self.owner.origin(use.pages.table), use.pages.parts)


def over_copies(job: Job, reads: Sequence[CopyRead], uses: Sequence[CacheUse]) -> Job:
    """The job with a CTE for each read: the table's copy, and whatever has been fetched in place of its pages."""
    if not reads:
        return job
    by_table = {use.pages.table.oid: use for use in uses}
    definitions, tables, copies, inputs = [], dict(job.tables), dict(job.copies), list(job.inputs)
    for read in reads:
        use = by_table[read.scan.table.oid]
        names = (f"{identifier(use.pages.names[key])} AS {part.column.name}" for key, part in _parts(read).items())
        rows = use.pages.patched(use.copy.name, use.changed)
        definitions.append(f"{read.name} AS NOT MATERIALIZED (SELECT {', '.join(names) or 'true'} FROM ({rows}))")
        tables[use.copy.name], copies[use.copy.name] = read.scan.table.name, str(use.copy.path)
        if len(use.changed) and use.changes not in inputs:
            tables[use.changes.name] = f"{read.scan.table.name} (changed pages)"
            inputs.append(use.changes)
    return replace(job, sql=with_ctes(definitions, job.sql), tables=tables, copies=copies, inputs=tuple(inputs))


def _parts(read: CopyRead) -> dict[Hashable, Part]:
    scan = read.scan
    pairs = zip(scan.columns, read.columns, strict=True)
    return {(scan.numbers[c.id], c.ty.type.oid, c.ty.typmod): Part(scan.numbers[c.id], c, t) for c, t in pairs}
