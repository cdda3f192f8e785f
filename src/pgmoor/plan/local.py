"""The queries by which PostgreSQL supplies a fragment's local rows."""

from collections.abc import Sequence
from itertools import pairwise

from pgmoor.engine.jobs import InputColumn, LocalInput
from pgmoor.query import algebra as ir
from pgmoor.query.printer import Printer
from pgmoor.translate.inputs import LocalRead

CHUNK_PAGES = 4096  # 32 MB of heap: small enough to pack in memory, and for parallel workers to share out
FEW_ROWS = 50_000
_MAX_CHUNKS = 1024


def chunked_scan(rel: ir.Rel) -> ir.Scan | None:
    """The scan of a large table that the relation only filters and projects, so that it can be read in page ranges."""
    while isinstance(rel, ir.Filter) or (isinstance(rel, ir.Project) and rel.row_by_row):
        rel = rel.input
    return rel if isinstance(rel, ir.Scan) and rel.table.pages > CHUNK_PAGES and rel.table.readable else None


def local_input(read: LocalRead, printer: Printer, chunked: bool) -> LocalInput:
    present = _never_null(read.rel)
    columns = tuple(InputColumn(c.name, c.oid, c.typmod, c.name not in present) for c in read.columns)
    outputs = [column.sql for column in read.columns]
    selects = []
    scan = chunked_scan(read.rel) if chunked else None
    for restriction in _page_ranges(scan.table.pages) if scan else [""]:
        printer.restrictions = {scan: restriction} if scan else {}
        selects.append(printer.statement(read.rel, outputs))
    printer.restrictions = {}
    return LocalInput(read.name, columns, tuple(selects))


def _page_ranges(pages: int) -> Sequence[str]:
    """The last range is open, since the table may have grown."""
    count = min(-(-pages // CHUNK_PAGES), _MAX_CHUNKS)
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
