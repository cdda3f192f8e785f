"""Writes the queries by which PostgreSQL supplies a fragment's local rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pgmoor import pgtypes as pg
from pgmoor.column_cache.extents import MAX_RANGES, Extent, may_be_long, most_characters, usual_width
from pgmoor.column_cache.pages import most_rows
from pgmoor.engine import inputs
from pgmoor.engine.jobs import InputColumn, LocalInput
from pgmoor.query import algebra as ir
from pgmoor.query.equalities import row_source
from pgmoor.query.objects import Table
from pgmoor.query.ordering import is_ordered
from pgmoor.query.printer import Printer
from pgmoor.sql.quoting import identifier
from pgmoor.translate.inputs import LocalRead
from pgmoor.translate.printed import lasting_transfer

FEW_ROWS = 50_000
CHUNK_BYTES = 8 << 20  # of packed rows, where each further chunk has a cost of its own
MAX_CHUNKS = MAX_RANGES
_MAX_COSTLY_CHUNKS = 64
_EQUALS = "OPERATOR(pg_catalog.=)"


@dataclass(frozen=True)
class Expected:
    """This is what is known of a read's size before it runs."""

    rows: float
    extents: Mapping[Table, Extent]

    def width(self, rel: ir.Rel) -> float:
        """A computed value may be as long as any that it is made from."""
        widths = {
            column.id: self.extents.get(scan.table, Extent()).width(scan.numbers[column.id], column.ty)
            for scan in _scans(rel)
            for column in scan.columns
        }
        longest = max(widths.values(), default=0)
        guesses = (max(usual_width(c.ty), longest if may_be_long(c.ty) else 0) for c in rel.columns)
        return max(sum(widths.get(c.id, guess) for c, guess in zip(rel.columns, guesses, strict=True)), 1)


def _scans(rel: ir.Rel) -> list[ir.Scan]:
    return [node for node in rel.walk() if isinstance(node, ir.Scan)]


def local_input(
    read: LocalRead, printer: Printer, chunks: int, restrictions: Mapping[ir.Scan, str], expected: Expected
) -> LocalInput:
    """Write the read in at most so many chunks, unless its size calls for more."""
    present = _never_null(read.rel)
    pairs = list(zip(read.rel.columns, read.columns, strict=True))
    columns = tuple(
        InputColumn(c.name, c.oid, c.typmod, c.name not in present, most_characters(own.ty)) for own, c in pairs
    )
    outputs = [lasting_transfer(*pair).sql for pair in pairs]
    scan = row_source(read.rel)
    local = LocalInput(read.name, columns, (), (), expected.rows, expected.width(read.rel))
    printer.restrictions = {**restrictions}
    if isinstance(scan, ir.Scan) and (extent := expected.extents.get(scan.table)) and extent.selectable:
        local = _in_ranges(local, extent, chunks, bool(restrictions))
        if local.ranges:
            printer.restrictions[scan] = " AND ".join(filter(None, [inputs.IN_RANGE, restrictions.get(scan)]))
    select = printer.statement(read.rel, outputs)
    printer.restrictions = {}
    return replace(local, selects=(select,), ordered=is_ordered(read.rel))


def _in_ranges(local: LocalInput, extent: Extent, chunks: int, restricted: bool) -> LocalInput:
    rows = local.chunk_rows
    if rows < min(FEW_ROWS, extent.rows / 2):  # a policy is a filter too, for which there may be an index
        chunks = 1
    if chunks > 1 and not restricted:
        rows = most_rows(rows, extent)
    size = rows * local.width
    wanted = min(max(math.ceil(size / inputs.CHUNK_BYTES), extent.least_ranges), chunks)
    count = max(wanted, math.ceil(size / CHUNK_BYTES))
    ranges = extent.ranges(min(count, _MAX_COSTLY_CHUNKS) if restricted else count)
    if len(ranges) == 1:
        return local
    return replace(local, ranges=ranges, chunk_rows=rows / len(ranges), most_lanes=extent.most_lanes, scans=True)


def column_name(scan: ir.Scan, column: ir.Column) -> str:
    return scan.table.attributes[scan.numbers[column.id]].name


def lookup_sql(scan: ir.Scan, columns: Sequence[ir.Column]) -> str:
    """Write a query of the rows that have one key, for the planner to estimate without seeing its value."""
    printer = Printer({})
    printer.restrictions[scan] = " AND ".join(
        f"{identifier(column_name(scan, c))} {_EQUALS} (SELECT NULL::{pg.type_sql(c.ty.oid)})" for c in columns
    )
    return printer.statement(scan)


def _never_null(rel: ir.Rel) -> set[str]:
    match rel:
        case ir.Scan():
            return {column.name for column in rel.columns if rel.table.attributes[rel.numbers[column.id]].not_null}
        case ir.Filter() | ir.Sort():
            return _never_null(rel.input)
        case ir.Project():
            below = _never_null(rel.input)
            return {b.column.name for b in rel.bindings if isinstance(b.expr, ir.Column) and b.expr.name in below}
    return set()
