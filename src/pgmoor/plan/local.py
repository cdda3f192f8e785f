"""Writes the queries by which PostgreSQL supplies a fragment's local rows."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from pgmoor import pgtypes as pg
from pgmoor.engine.inputs import CHUNK_PAGES
from pgmoor.engine.jobs import InputColumn, LocalInput
from pgmoor.plan.costs import Access
from pgmoor.plan.join_keys import JoinKey, JoinKeys
from pgmoor.query import algebra as ir
from pgmoor.query.equalities import row_source
from pgmoor.query.printer import Printer
from pgmoor.sql.quoting import identifier, pg_literal
from pgmoor.translate.inputs import LocalRead

_SHARED_PAGES, _SHARES = 512, 4  # a smaller table is still cut up, for parallel workers to share out
FEW_ROWS = 50_000
CHUNK_BYTES = 48 << 20  # of packed rows
MAX_CHUNKS = 1024
_EQUALS = "OPERATOR(pg_catalog.=)"


def chunked_scan(rel: ir.Rel) -> ir.Scan | None:
    """Find a large table that the relation only filters and projects, so that it can be read in page ranges."""
    rel = row_source(rel)
    return rel if isinstance(rel, ir.Scan) and rel.table.pages >= 2 * _SHARED_PAGES and rel.table.readable else None


def local_input(
    read: LocalRead, printer: Printer, chunks: int, restrictions: Mapping[ir.Scan, str] | None = None
) -> LocalInput:
    """Write the read in at most so many chunks, and no more than the table's size calls for."""
    present = _never_null(read.rel)
    columns = tuple(InputColumn(c.name, c.oid, c.typmod, c.name not in present) for c in read.columns)
    outputs = [column.sql for column in read.columns]
    selects = []
    scan = chunked_scan(read.rel) if chunks > 1 else None
    ranges = _page_ranges(scan.table.pages, chunks) if scan else [""]
    for pages in ranges:
        printer.restrictions = {**(restrictions or {})}
        if scan:
            printer.restrictions[scan] = " AND ".join(filter(None, [pages, printer.restrictions.get(scan)]))
        selects.append(printer.statement(read.rel, outputs))
    printer.restrictions = {}
    return LocalInput(read.name, columns, tuple(selects))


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


def _page_ranges(pages: int, most: int) -> Sequence[str]:
    """The last range is open, since the table may have grown."""
    count = min(max(-(-pages // CHUNK_PAGES), min(pages // _SHARED_PAGES, _SHARES)), most)
    edges = [f"'({pages * n // count},0)'" for n in range(count)]
    closed = [
        f"ctid OPERATOR(pg_catalog.>=) {low} AND ctid OPERATOR(pg_catalog.<) {high}" for low, high in pairwise(edges)
    ]
    return [*closed, f"ctid OPERATOR(pg_catalog.>=) {edges[-1]}"]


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
