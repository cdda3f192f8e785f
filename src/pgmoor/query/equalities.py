"""This module finds the columns that conditions equate, of the types whose values are keys outside one engine."""

from collections.abc import Iterable, Iterator

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Column, Expr, Rel

# Within each, both engines agree on what is equal, and PostgreSQL reads the engine's text for a value in any session.
_FAMILIES = (pg.INTEGERS, {pg.TEXT, pg.VARCHAR}, {pg.NUMERIC}, {pg.DATE}, {pg.TIMESTAMP}, {pg.TIMESTAMPTZ}, {pg.UUID})

Pair = tuple[Column, Column]


def is_key(column: Column) -> bool:
    return alike(column, column)


def alike(first: Expr, second: Expr) -> bool:
    bytewise = all(not each.ty.collation or each.ty.collation.deterministic for each in (first, second))
    return bytewise and any({first.ty.oid, second.ty.oid} <= family for family in _FAMILIES)


def plain_column(expr: Expr) -> Column | None:
    while isinstance(expr, ir.Cast) and expr.method == "relabel" and alike(expr, expr.arg):
        expr = expr.arg
    return expr if isinstance(expr, Column) else None


def equalities(conditions: Iterable[Expr]) -> Iterator[Pair]:
    """Yield the columns that the conditions equate, both ways round."""
    for term in conditions:
        if isinstance(term, ir.Call) and term.routine.builtin and term.routine.name == "=" and alike(*term.args):
            first, second = map(plain_column, term.args)
            if first and second and (not term.collation or term.collation.deterministic):
                yield from ((first, second), (second, first))


def implied_equalities(conditions: Iterable[Expr]) -> list[Pair]:
    classes: dict[Column, dict[Column, None]] = {}
    for first, second in equalities(conditions):
        merged = classes.get(first, {first: None}) | classes.get(second, {second: None})
        classes |= dict.fromkeys(merged, merged)
    return [(column, other) for column, members in classes.items() for other in members if other != column]


def row_source(rel: Rel) -> Rel:
    """Return what is under the steps that take each row by itself."""
    while isinstance(rel, ir.Filter) or (isinstance(rel, ir.Project) and rel.row_by_row):
        rel = rel.input
    return rel
