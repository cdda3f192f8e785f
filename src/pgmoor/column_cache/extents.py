"""Finds out how large local tables are, so that each is read in chunks that PostgreSQL can pack in memory.

A table's files say little about its values, which may be compressed or stored apart. So a few pages are sampled.
"""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.objects import Table
from pgmoor.sql.quoting import identifier, integer_array

Rows = list[tuple[str | None, ...]]
Fetch = Callable[..., Awaitable[Rows]]  # runs a statement with parameters as the caller, and does not keep it

CHUNK_PAGES = 4096
_SHARED_PAGES, _SHARES = 512, 4  # a smaller table is still cut up, for parallel workers to share out
_MAX_RANGES, _MAX_SCANS = 64, 384  # in PostgreSQL's plan a range takes 200 KB, and its scan of each partition 40 KB
_SAMPLES, _SAMPLE_ROWS = 8, 16
_ROWS_ON_PAGE = 100  # of a table that was never analysed
_USUAL_WIDTH = 16
_SHORT = 256  # characters

ON_PAGE = (
    "ctid OPERATOR(pg_catalog.>=) pg_catalog.format('(%s,0)', p.page)::pg_catalog.tid "
    "AND ctid OPERATOR(pg_catalog.<) pg_catalog.format('(%s,4096)', p.page)::pg_catalog.tid"
)
_SIZES_SQL = """
SELECT (pg_catalog.has_table_privilege(c.oid, 'SELECT')
        AND pg_catalog.has_schema_privilege(c.relnamespace, 'USAGE'))::pg_catalog.text,
  (c.relkind OPERATOR(pg_catalog.=) 'p')::pg_catalog.text, (c.relpersistence OPERATOR(pg_catalog.=) 'p'
    AND c.relkind OPERATOR(pg_catalog.=) ANY ('{r,p}'))::pg_catalog.text,
  (SELECT pg_catalog.json_agg(ARRAY[h::pg_catalog.int8, pg_catalog.int8div(pg_catalog.pg_relation_size(h), 8192)])
   FROM (SELECT c.oid UNION SELECT relid::pg_catalog.oid FROM pg_catalog.pg_partition_tree(c.oid)) family(h)
   WHERE pg_catalog.pg_relation_filenode(h) IS NOT NULL)::pg_catalog.text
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

    def ranges(self, count: int) -> list[str]:
        """Cut the table into up to so many conditions on ctid. The last is open, since the table may have grown."""
        return page_ranges(self._edges(min(count, _MAX_RANGES, _MAX_SCANS // max(len(self.heaps), 1))))

    def _edges(self, count: int) -> list[int]:
        """Give each range as many pages. Only the larger partitions reach into the later ones."""
        edges, below, start = {0}, 0, 0
        for left, end in zip(range(len(self.heaps), 0, -1), sorted(self.heaps.values()), strict=True):
            wanted = (self.all_pages * n // count - below for n in range(count))
            edges |= {start + pages // left for pages in wanted if 0 <= pages < (end - start) * left}
            below, start = below + (end - start) * left, end
        return sorted(edges)


def page_ranges(edges: Sequence[int]) -> list[str]:
    tids = [f"'({page},0)'::pg_catalog.tid" for page in edges]
    closed = [
        f"ctid OPERATOR(pg_catalog.>=) {low} AND ctid OPERATOR(pg_catalog.<) {high}" for low, high in pairwise(tids)
    ]
    return [*closed, f"ctid OPERATOR(pg_catalog.>=) {tids[-1]}"]


def may_be_long(ty: ir.Ty) -> bool:
    if ty.oid in pg.STRINGS:
        return (pg.string_length(ty.typmod) or _SHORT) >= _SHORT
    if ty.oid in (pg.BYTEA, pg.JSON, pg.JSONB) or ty.oid in pg.ELEMENTS:
        return True
    return ty.type.labels is None and ty.oid != pg.NUMERIC and not pg.engine_type(ty.oid)


def usual_width(ty: ir.Ty) -> int:
    if ty.oid in pg.STRINGS and not may_be_long(ty):
        return min(pg.string_length(ty.typmod) or 0, 2 * _USUAL_WIDTH) + 1
    return _USUAL_WIDTH if may_be_long(ty) or ty.oid in (pg.UUID, pg.INTERVAL) else 8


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
    sizes = await fetch(_SIZES_SQL, integer_array([table.oid for table in long]))
    for (table, columns), (*flags, listed) in zip(long.items(), sizes, strict=True):
        selectable, partitioned, permanent = (flag == "true" for flag in flags)
        heaps = {table.oid: table.pages} if table.inherited else dict(json.loads(listed or "[]"))
        extent = Extent(selectable, partitioned, permanent, heaps, table.rows or sum(heaps.values()) * _ROWS_ON_PAGE)
        if sample and selectable and columns:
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
