"""This module finds the first row of each group by an aggregate, in a third of the time of sorting every group.

It stands in for DuckDB's top_n_window_elimination, with a key that is never NULL. Only for narrow rows of fixed width:
each column compares the key again, and DuckDB cannot spill an aggregate's text.
"""

from collections.abc import Sequence
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.translate.expressions import ExpressionTranslator
from pgmoor.translate.keys import key
from pgmoor.translate.rows import FromClause
from pgmoor.translate.values import Environment, Form, Value

_MAX_COLUMNS = 4
_KEYS = (pg.INT4, pg.INT8, pg.FLOAT8, pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ)
_FIRST = {("=", "1"), ("<=", "1"), ("<", "2")}


def as_distinct_on(rel: ir.Filter, environment: Environment) -> ir.Filter | None:
    """Rewrite a filter for the rows that row_number() counts as 1, so that it reads a DISTINCT ON instead."""
    project = rel.input
    if not isinstance(project, ir.Project):
        return None
    match [binding for binding in project.bindings if not binding.passes]:
        case [ir.Binding(number, ir.AggCall(call=call, over=ir.Over(partition, order)))]:
            columns = tuple(expr for expr in partition if isinstance(expr, ir.Column))
        case _:
            return None
    if call.routine.signature != "row_number()" or not order or not columns or columns != partition:
        return None
    if not any(_keeps_first(condition, number, environment) for condition in rel.conditions):
        return None
    one = ir.Binding(number, ir.Const(number.ty, "1"))
    bindings = tuple(binding if binding.passes else one for binding in project.bindings)
    return replace(rel, input=ir.Project(ir.Sort(project.input, order, distinct_on=columns), bindings))


def _keeps_first(condition: ir.Expr, number: ir.Column, environment: Environment) -> bool:
    match condition:
        case ir.Call(routine=routine, args=(column, bound)) if routine.builtin and column == number:
            return (routine.name, environment.text_of(bound)) in _FIRST
    return False


def first_rows(
    expressions: ExpressionTranslator, rel: ir.Sort, order: Sequence[ir.SortKey], rows: FromClause
) -> str | None:
    """Return a DISTINCT ON over rows whose columns go by their names, or None if it is better sorted."""
    groups = [expressions.value(column) for column in dict.fromkeys(rel.distinct_on)]
    others = [expressions.value(column) for column in dict.fromkeys(rel.columns) if column not in rel.distinct_on]
    if not groups or len(order) > len(groups) + 1 or len(others) > _MAX_COLUMNS or not all(map(_is_fixed, others)):
        return None
    if any(v.varies or v.oid in pg.FLOATS or key(expressions.context, v, False) != v.sql for v in groups):
        return None  # the group's value might not be that of its first row
    match [sort for sort in order if sort.expr not in rel.distinct_on]:
        case [ir.SortKey(expr=ir.Column() as column) as sort] if sort.direction:
            if not _is_fixed(expressions.value(column)):
                return None
        case _:
            return None
    names = ", ".join(value.sql for value in groups)
    firsts = "".join(f", arg_min_null({value.sql}, place) AS {value.sql}" for value in others)
    place = f"create_sort_key({column.name}, '{sort.modifiers}') AS place"
    return f"SELECT {names}{firsts} FROM (SELECT *, {place} {rows}) GROUP BY {names}"


def _is_fixed(value: Value) -> bool:
    narrow = value.oid == pg.NUMERIC and value.form is Form.NATIVE and not value.varies and value.width <= 18
    return narrow or value.oid in _KEYS
