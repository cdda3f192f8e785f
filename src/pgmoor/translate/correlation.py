"""This module finds the outer columns that a subquery must get as text.

DuckDB runs a correlated subquery once for each distinct outer value, and takes 1 month for 30 days, and -0 for 0.
"""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir


def ambiguous_columns(parent: ir.Rel, side: ir.Rel) -> list[ir.Column]:
    """Return the columns of `side` that the rest of `parent` reads, and whose equal values can give other results."""
    intervals = [column for column in side.columns if pg.element(column.ty.oid) == pg.INTERVAL]
    floats = [column for column in side.columns if pg.element(column.ty.oid) in pg.FLOATS]
    if not intervals and not floats:
        return []
    found: list[ir.Column] = []
    for rel, returned in _dependents(parent, side):
        # No rule turns the sign of a zero into anything but the sign of another.
        signed = returned and any(pg.element(column.ty.oid) in pg.FLOATS for column in rel.columns)
        found += [column for column in (intervals + floats if signed else intervals) if column.id in rel.free]
    return list(dict.fromkeys(found))


def _dependents(parent: ir.Rel, side: ir.Rel) -> Iterator[tuple[ir.Rel, bool]]:
    """Yield the parent's subqueries and other inputs, each with whether its columns' values come out of it."""
    for part in parent.parts:
        if not isinstance(part, ir.Rel):
            yield from ((node.rel, node.form == "scalar") for node in part.walk() if isinstance(node, ir.Subquery))
        elif part is not side:
            yield part, True
