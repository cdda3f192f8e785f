"""This module holds the steps that end a view, and says which conditions may be tested below them.

A condition below a barrier meets hidden rows. So it must be leakproof in PostgreSQL's sense, and also be one that
DuckDB tests without a gamble, since the caller can see that a gamble was lost.
"""

from dataclasses import dataclass, replace

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Column, Expr, Rel
from pgmoor.query.equalities import plain_column
from pgmoor.query.nodes import Trait
from pgmoor.query.objects import Order

# Within each, no comparison can fail. One of numerics can, and so can one of a date with a timestamp.
_FAMILIES = (
    *(pg.INTEGERS, pg.FLOATS, {pg.TEXT, pg.VARCHAR}),
    *({oid} for oid in (pg.BOOL, pg.DATE, pg.TIME, pg.TIMESTAMP, pg.TIMESTAMPTZ, pg.UUID)),
)
_CONNECTIVES = ("AND", "OR", "NOT", "IS TRUE", "IS NOT TRUE", "IS FALSE", "IS NOT FALSE", "IS NULL", "IS NOT NULL")


@dataclass(frozen=True, eq=False)
class Barrier(ir.Sort):
    """Nothing above a `Barrier` is evaluated for rows that are dropped below it.

    It is an OFFSET 0, in the algebra and in both engines. So code that knows nothing of barriers moves nothing past.
    """

    conceals: bool = False  # it reads a table that the caller could not
    shown: bool = False  # the caller may read its rows

    @classmethod
    def over(cls, rows: Rel, conceals: bool = False, shown: bool = False) -> "Barrier":
        return cls(rows, (), offset=ir.Const(ir.INT8, "0"), conceals=conceals, shown=shown)

    def is_itself_repeatable(self) -> bool:
        return True

    def admits(self, condition: Expr) -> bool:
        """Say whether the condition may be tested on its input's rows, however far down."""
        columns = (column for column in self.columns if column.id in condition.free)
        return is_leakproof(condition) and all(_is_stored(column, self.input) for column in columns)


@dataclass(frozen=True, eq=False)
class LentRows(ir.Project):
    """This is the select list of a view that is no barrier, but reads a table that the caller could not.

    PostgreSQL may be sent only the view's own columns, so a condition that it might have to evaluate stays above.
    """

    def admits(self, condition: Expr) -> bool:
        return _is_simple(condition, leakproof=False)


def lifted(view: Rel) -> tuple[Rel, tuple[ir.Binding, ...]]:
    """Take out of a view's select list what can be computed from its other columns, so that a look-up may do that.

    Return the rest of the view, and the whole select list over that.
    """
    if not isinstance(view, ir.Project) or not view.row_by_row:
        return view, ()
    shown: dict[int, Expr] = {b.expr.id: b.column for b in view.bindings if isinstance(b.expr, Column)}
    late = {
        b.column: ir.substitute(b.expr, shown)
        for b in view.bindings
        if not isinstance(b.expr, Column) and b.expr.free <= shown.keys() and not b.expr.traits & ~Trait.LOCAL
    }
    if not late:
        return view, ()
    rest = ir.Project(view.input, tuple(b for b in view.bindings if b.column not in late))
    return rest, tuple(ir.Binding(column, late.get(column, column)) for column in view.columns)


def is_leakproof(condition: Expr) -> bool:
    return _is_simple(condition, leakproof=True)


def _is_simple(expr: Expr, leakproof: bool) -> bool:
    if expr.traits & ~Trait.LOCAL:  # a stable function without columns becomes a slot
        return False
    if not expr.mentions or plain_column(expr):
        return True
    match expr:
        case ir.Syntax() if expr.form in _CONNECTIVES:
            return all(_is_simple(arg, leakproof) for arg in expr.args)
        case ir.Call():
            return _compares(expr) and (not leakproof or _cannot_fail(expr))
        case ir.Compare(form="any" | "all", tests=(test,)) if not test.args[1].mentions:
            element = test.args[1].ty.type.element
            if element and (expr.form, test.routine.name) in (("any", "="), ("all", "<>")):
                return _is_simple(replace(test, args=(test.args[0], ir.Const(ir.Ty(element), None))), leakproof)
    return False


def _compares(test: ir.Call) -> bool:
    """Say whether it compares columns or constants, of types that DuckDB holds and in an order that it knows."""
    routine, collation = test.routine, test.collation
    if not routine.builtin or routine.name not in (*ir.COMPARISONS, "<>"):
        return False
    equality = routine.name in ("=", "<>")
    if collation and not (collation.deterministic and (equality or collation.order is Order.BYTES)):
        return False
    known = all(arg.ty.oid == pg.NUMERIC or any(arg.ty.oid in family for family in _FAMILIES) for arg in test.args)
    return known and all(plain_column(arg) or not arg.mentions for arg in test.args)


def _cannot_fail(test: ir.Call) -> bool:
    return any({arg.ty.oid for arg in test.args} <= family for family in _FAMILIES)


def _is_stored(column: Column, rel: Rel) -> bool:
    """Say whether no expression makes the column. A condition on it could have that evaluated for hidden rows."""
    match rel:
        case ir.Project():
            source = plain_column(next(b.expr for b in rel.bindings if b.column.id == column.id))
            return bool(source and source.id in rel.input.ids and _is_stored(source, rel.input))
        case ir.Step():
            return column.id in rel.input.ids and _is_stored(column, rel.input)
        case ir.Join():
            return all(_is_stored(column, side) for side in rel.inputs if column.id in side.ids)
        case ir.SetOp():
            position = [own.id for own in rel.columns].index(column.id)
            return all(_is_stored(side.columns[position], side) for side in rel.inputs)
    return isinstance(rel, ir.Scan)
