"""A seed is a copy that a query makes by the way: the rows that it has fetched, kept as they came.

Keeping them costs the query nothing but a link to the file. Once another query has used a seed, it is decoded into
DuckDB's format in the background. It is never renewed: when it has grown stale, a later fetch takes its place.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from pgmoor import pgtypes
from pgmoor.column_cache.conditions import Conditions
from pgmoor.column_cache.pages import Pages, pages_of_rows, with_counts
from pgmoor.column_cache.snapshots import TableSnapshot
from pgmoor.column_cache.tables import CachedTable, Columns, Store
from pgmoor.column_cache.visibility import VisibilityMap
from pgmoor.engine.jobs import InputColumn, Job, LocalInput
from pgmoor.engine.seed_table import SeedTable
from pgmoor.errors import SqlError, SqlState
from pgmoor.query.objects import Table

# As a part of the fetch, this gives the very snapshot that the rows come from.
SNAPSHOT_INPUT = LocalInput(
    "snapshot",
    (InputColumn("snapshot", pgtypes.TEXT, nullable=False),),
    ("SELECT pg_catalog.pg_current_snapshot()::pg_catalog.text",),
)


@dataclass(frozen=True)
class SeedOrigin:
    table: Table
    conditions: Conditions
    columns: frozenset[Hashable]
    size: float  # in bytes
    kind: ClassVar[str] = "local"

    @property
    def key(self) -> Hashable:
        return self.kind, self.table.oid, self.conditions, self.columns

    @property
    def version(self) -> object:
        return self.table.sql, self.table.attributes

    def estimated_bytes(self, columns: Columns) -> float:
        return self.size

    async def refresh(self, columns: Columns, old: CachedTable | None, store: Store) -> CachedTable:
        if not old or not old.packed:
            raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "the fetched rows have been evicted")
        job = Job(f"FROM {old.relation}", (), side_tables=(SeedTable(old.packed, str(old.path)),))
        return await store(job, old.columns, old.validity)


@dataclass
class Seed:
    """One query fetches one table for itself and for the cache."""

    pages: Pages
    rows: float  # expected
    before: TableSnapshot  # taken before the fetch
    maps: dict[int, VisibilityMap] = field(default_factory=dict)  # read before the fetch's snapshot was taken
    after: TableSnapshot | None = None  # taken after that snapshot, if the rows can be kept
    counts: NDArray[np.int64] = field(init=False)  # of the rows on each page

    def __post_init__(self) -> None:
        self.input = self.pages.fetched(self.rows)
        self.counts = np.zeros(self.before.pages, np.int64)

    def count(self, tids: bytes) -> None:
        self.counts = with_counts(self.counts, pages_of_rows(tids))


def seed_origin(pages: Pages, rows: float) -> SeedOrigin:
    return SeedOrigin(pages.table, pages.conditions, frozenset(pages.parts), rows * pages.width)
