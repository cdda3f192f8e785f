"""Finds out how large local tables are, so that each is read in chunks that PostgreSQL can pack the quick way.

A table's files say little about its values, which may be compressed or stored apart. So a few pages are sampled.
"""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.objects import Table
from pgmoor.sql.quoting import identifier, integer_array

Rows = list[tuple[str | None, ...]]
Fetch = Callable[..., Awaitable[Rows]]  # runs a statement with parameters as the caller, and does not keep it

CHUNK_PAGES = 4096
_SHARED_PAGES, _SHARES = 512, 4  # a smaller table is still cut up, for parallel workers to share out
MAX_RANGES = 1 << 16
_PAGES_FOR_A_PLAN = 8  # of each partition, which take about as long to read as its scan takes to plan
_MAX_SCANS = 384  # of partitions, each of which takes 40 KB in PostgreSQL's plan
_NO_PAGE = 2**32 - 1
_SAMPLES, _SAMPLE_ROWS = 8, 16
_ROWS_ON_PAGE = 100  # of a table that was never analysed
_USUAL_WIDTH = 16
_SHORT = 2 * _USUAL_WIDTH  # characters

ON_PAGE = (
    "ctid OPERATOR(pg_catalog.>=) pg_catalog.format('(%s,0)', p.page)::pg_catalog.tid "
    "AND ctid OPERATOR(pg_catalog.<) pg_catalog.format('(%s,4096)', p.page)::pg_catalog.tid"
)
_BUSY_SQL = "SELECT t FROM pg_catalog.unnest($1::pg_catalog.oid[]) t WHERE NOT pgmoor.lock_partitions(t)"
# A file's size takes a lock. For the busy tables, in $2, the size at the last VACUUM or ANALYZE must do.
_SIZES_SQL = """
SELECT (pg_catalog.has_table_privilege(c.oid, 'SELECT')
        AND pg_catalog.has_schema_privilege(c.relnamespace, 'USAGE'))::pg_catalog.text,
  (c.relkind OPERATOR(pg_catalog.=) 'p')::pg_catalog.text, (c.relpersistence OPERATOR(pg_catalog.=) 'p'
    AND c.relkind OPERATOR(pg_catalog.=) ANY ('{r,p}'))::pg_catalog.text,
  CASE WHEN c.oid OPERATOR(pg_catalog.=) ANY ($2::pg_catalog.oid[]) THEN (
    WITH RECURSIVE family(h) AS (SELECT c.oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits, family
                                 WHERE inhparent OPERATOR(pg_catalog.=) h)
    SELECT pg_catalog.json_agg(ARRAY[h::pg_catalog.int8, relpages]) FROM family, pg_catalog.pg_class
    WHERE oid OPERATOR(pg_catalog.=) h AND relkind OPERATOR(pg_catalog.=) 'r')
  ELSE (
    SELECT pg_catalog.json_agg(ARRAY[h::pg_catalog.int8, pg_catalog.int8div(pg_catalog.pg_relation_size(h), 8192)])
    FROM (SELECT c.oid UNION SELECT relid::pg_catalog.oid FROM pg_catalog.pg_partition_tree(c.oid)) family(h)
    WHERE pg_catalog.pg_relation_filenode(h) IS NOT NULL) END::pg_catalog.text
FROM pg_catalog.unnest($1::pg_catalog.oid[]) WITH ORDINALITY t(oid, n)
LEFT JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) t.oid ORDER BY t.n"""


@dataclass(frozen=True)
class Extent:
    """An extent is an estimate. Page n of a partitioned table stands for page n of all its partitions."""

    selectable: bool = False  # the caller may name every column, and so ctid and xmin too
    partitioned: bool = False
    permanent: bool = False
    heaps: Mapping[int, int] = field(default_factory=dict)  # the pages of each, by OID
    rows: float = 0
    widths: Mapping[int, float] = field(default_factory=dict)  # in bytes, of the sampled columns by number

    @property
    def pages(self) -> int:
        return max(self.heaps.values(), default=0)

    @property
    def all_pages(self) -> int:
        return sum(self.heaps.values())

    @property
    def least_ranges(self) -> int:
        """Count the ranges that the table is cut into, however few of its bytes are read."""
        return max(-(-self.all_pages // CHUNK_PAGES), min(self.all_pages // _SHARED_PAGES, _SHARES), 1)

    def width(self, number: int, ty: ir.Ty) -> float:
        return self.widths.get(number) or usual_width(ty)

    @property
    def most_lanes(self) -> int:
        return max(_MAX_SCANS // max(len(self.heaps), 1), 1)

    def ranges(self, count: int) -> tuple[tuple[int, int], ...]:
        """Cut the table into up to so many ranges of pages. The last is open, since the table may have grown.

        Each has as many pages. Only the larger partitions reach into the later ones.
        """
        if len(self.heaps) > 1:
            count = min(count, self.all_pages // (len(self.heaps) * _PAGES_FOR_A_PLAN))
        count = max(min(count, MAX_RANGES), 1)
        sizes = np.array([0, *sorted(self.heaps.values())])
        below = np.cumsum(sizes) + sizes * np.arange(len(sizes))[::-1]  # the pages of all partitions below each size
        edges = np.interp(np.arange(count) * self.all_pages // count, below, sizes).astype(np.int64)
        return tuple(pairwise([*np.unique(edges).tolist(), _NO_PAGE]))


def page_ranges(edges: Sequence[int]) -> list[str]:
    tids = [f"'({page},0)'::pg_catalog.tid" for page in edges]
    closed = [
        f"ctid OPERATOR(pg_catalog.>=) {low} AND ctid OPERATOR(pg_catalog.<) {high}" for low, high in pairwise(tids)
    ]
    return [*closed, f"ctid OPERATOR(pg_catalog.>=) {tids[-1]}"]


def may_be_long(ty: ir.Ty) -> bool:
    if ty.oid in pg.STRINGS:
        return not 0 < (pg.string_length(ty.typmod) or 0) <= _SHORT
    if ty.oid in (pg.BYTEA, pg.JSON, pg.JSONB) or ty.oid in pg.ELEMENTS:
        return True
    return ty.type.labels is None and ty.oid != pg.NUMERIC and not pg.engine_type(ty.oid)


def most_characters(ty: ir.Ty) -> int:
    """Return the length of the type's longest text, or 0 unless that is short."""
    if ty.type.labels is not None:
        return max(map(len, ty.type.labels.values()), default=0)
    return (pg.string_length(ty.typmod) or 0) if ty.oid in pg.STRINGS and not may_be_long(ty) else 0


def usual_width(ty: ir.Ty) -> int:
    if characters := most_characters(ty):
        return characters + 1
    return _USUAL_WIDTH if may_be_long(ty) or ty.oid in (pg.UUID, pg.INTERVAL) else 8


async def busy_tables(tables: Iterable[Table], fetch: Fetch) -> frozenset[int]:
    """Lock the tables' partitions, and return the OIDs of the tables for which that would mean waiting.

    PostgreSQL might prune the locked partition. So such a table may be read, or planned, only with the query's filters.
    """
    oids = {table.oid for table in tables if table.partitioned}
    return frozenset(int(oid or 0) for (oid,) in (await fetch(_BUSY_SQL, integer_array(oids)) if oids else ()))


async def measure(scans: Iterable[ir.Scan], fetch: Fetch, sample: bool) -> dict[Table, Extent]:
    """Find the extent of each table that can be read by page range."""
    long: dict[Table, dict[int, ir.Ty]] = {}
    for scan in scans:
        if scan.table.pages or scan.table.plain:
            found = {scan.numbers[column.id]: column.ty for column in scan.columns if may_be_long(column.ty)}
            long.setdefault(scan.table, {}).update(found)
    if not long:
        return {}
    extents = {}
    busy = await busy_tables(long, fetch)
    sizes = await fetch(_SIZES_SQL, integer_array([table.oid for table in long]), integer_array(busy))
    for (table, columns), (*flags, listed) in zip(long.items(), sizes, strict=True):
        selectable, partitioned, permanent = (flag == "true" for flag in flags)
        heaps = {table.oid: table.pages} if table.inherited else dict(json.loads(listed or "[]"))
        extent = Extent(selectable, partitioned, permanent, heaps, table.rows or sum(heaps.values()) * _ROWS_ON_PAGE)
        if sample and selectable and columns and table.oid not in busy:
            (row,) = await fetch(_sample_sql(table, extent, columns))
            widths = {number: float(width) + 2 for number, width in zip(columns, row, strict=True) if width}
            extent = replace(extent, widths=widths)
        extents[table] = extent
    return extents


def _sample_sql(table: Table, extent: Extent, columns: Mapping[int, ir.Ty]) -> str:
    def size(number: int, ty: ir.Ty) -> str:
        name = identifier(table.attributes[number].name)
        if ty.oid in pg.STRINGS or ty.oid == pg.BYTEA:  # whose size is known without unpacking the value
            return f"COALESCE(pg_catalog.octet_length({name}::{pg.type_sql(ty.oid)}), 0)"
        return f"pg_catalog.octet_length(pg_catalog.format('%s', {name}))"

    pages = ", ".join(map(str, sorted({extent.pages * n // _SAMPLES for n in range(_SAMPLES)})))
    sizes = ", ".join(f"{size(number, ty)} AS c{number}" for number, ty in columns.items())
    averages = ", ".join(f"pg_catalog.avg(c{number})" for number in columns)
    return (
        f"SELECT {averages} FROM pg_catalog.unnest(ARRAY[{pages}]) p(page), "
        f"LATERAL (SELECT {sizes} FROM {table.sql} heap WHERE {ON_PAGE} LIMIT {_SAMPLE_ROWS}) r"
    )
