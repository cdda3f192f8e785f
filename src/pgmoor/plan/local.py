"""Writes the queries by which PostgreSQL supplies a fragment's local rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.column_cache.extents import Extent, may_be_long, usual_width
from pgmoor.column_cache.pages import most_bytes
from pgmoor.engine import inputs
from pgmoor.engine.jobs import InputColumn, LocalInput
from pgmoor.plan.costs import Access
from pgmoor.plan.join_keys import JoinKey, JoinKeys
from pgmoor.query import algebra as ir
from pgmoor.query.equalities import row_source
from pgmoor.query.objects import Table
from pgmoor.query.ordering import is_ordered
from pgmoor.query.printer import Printer
from pgmoor.sql.quoting import identifier, pg_literal
from pgmoor.translate.inputs import LocalRead
from pgmoor.translate.printed import lasting_transfer

FEW_ROWS = 50_000
CHUNK_BYTES = 2 * inputs.CHUNK_BYTES  # of packed rows, where each further chunk has a cost of its own
MAX_CHUNKS = 1024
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
    columns = tuple(InputColumn(c.name, c.oid, c.typmod, c.name not in present) for c in read.columns)
    outputs = [lasting_transfer(*pair).sql for pair in zip(read.rel.columns, read.columns, strict=True)]
    scan = row_source(read.rel)
    width = expected.width(read.rel)
    size = expected.rows * width
    ranges = [""]
    if isinstance(scan, ir.Scan) and (extent := expected.extents.get(scan.table)) and extent.selectable:
        if expected.rows < min(FEW_ROWS, extent.rows / 2):  # a policy is a filter too, for which there may be an index
            chunks = 1
        if chunks > 1 and not restrictions:
            size = most_bytes(expected.rows, extent, width)
        wanted = min(max(math.ceil(size / inputs.CHUNK_BYTES), extent.least_ranges), chunks)
        if (count := max(wanted, math.ceil(size / CHUNK_BYTES))) > 1:
            ranges = extent.ranges(count)
    selects = []
    for pages in ranges:
        printer.restrictions = {**restrictions}
        if pages and isinstance(scan, ir.Scan):
            printer.restrictions[scan] = " AND ".join(filter(None, [pages, printer.restrictions.get(scan)]))
        selects.append(printer.statement(read.rel, outputs))
    printer.restrictions = {}
    each = math.ceil(size / len(ranges))
    unbounded = each > inputs.MAX_SELECT_BYTES or (len(ranges) == 1 and _may_be_underrated(read.rel, expected, width))
    return LocalInput(read.name, columns, tuple(selects), each, unbounded and not is_ordered(read.rel))


def _may_be_underrated(rel: ir.Rel, expected: Expected, width: float) -> bool:
    """Say whether few rows are expected of tables that could give too many. Few cost little to cut up."""
    rows = max((expected.extents.get(scan.table, Extent()).rows for scan in _scans(rel)), default=0)
    return expected.rows < FEW_ROWS and rows * width > inputs.MAX_SELECT_BYTES


def column_name(scan: ir.Scan, column: ir.Column) -> str:
    return scan.table.attributes[scan.numbers[column.id]].name


def lookup_sql(scan: ir.Scan, columns: Sequence[ir.Column]) -> str:
    """Write a query of the rows that have one key, for the planner to estimate without seeing its value."""
    printer = Printer({})
    printer.restrictions[scan] = " AND ".join(
        f"{identifier(column_name(scan, c))} {_EQUALS} (SELECT NULL::{pg.type_sql(c.ty.oid)})" for c in columns
    )
    return printer.statement(scan)


def restriction(
    access: Access, join_keys: JoinKeys, values: Sequence[str | None], keys: Mapping[JoinKey, Sequence[str]]
) -> str:
    """Write the access as a condition on its table's columns. `keys` has the lake's, an array for each column."""
    terms = []
    for join_key, source in access.steps:
        if source:
            printer = Printer({}, values)
            printer.restrictions = {source.scan: restriction(source, join_keys, values, keys)} if source.steps else {}
            pairs = zip(join_key.keys, join_key.columns, strict=True)
            outputs = [printer.under(key, own.ty.collation) for key, own in pairs]
            rows = printer.statement(join_keys.filtered(source.scan), outputs)
        else:
            texts = zip(keys[join_key], join_key.keys, strict=True)
            arrays = [f"{pg_literal(text)}::{pg.type_sql(key.ty.oid)}[]" for text, key in texts]
            rows = "SELECT " + ", ".join(f"pg_catalog.unnest({a})" for a in arrays) if len(arrays) > 1 else arrays[0]
        names = ", ".join(identifier(column_name(access.scan, column)) for column in join_key.columns)
        terms.append(f"({names}) {_EQUALS} ANY ({rows})")
    return " AND ".join(terms)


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
