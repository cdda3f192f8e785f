"""Divide numerics as late as possible, since an exact quotient costs more than all else that is done to a group.

Before: SELECT k, q FROM (SELECT k, s / n AS q FROM groups) ORDER BY q LIMIT 5
After:  SELECT k, s / n AS q FROM (SELECT * FROM groups ORDER BY round(s / n, 4) FETCH FIRST 5 ROWS WITH TIES)
        ORDER BY q LIMIT 5

Rounding keeps the order, and DuckDB rounds a quotient from a double. The same decides most comparisons with a constant.
Only the quotients of averages move, which cannot fail: any other's error might be lost, or be met in another row.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

from pgmoor.plan.passes.averages import Average
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import BOOLEAN, INT4, INT8, NUMERIC, Binding, Column, Expr, Rel, builtin_call
from pgmoor.query.nodes import Trait

_MAX_USES = 3
_PLACES = ir.Const(INT4, "4")


def delay_quotients(node: Any) -> Any:
    if Trait.LAKE not in node.traits:
        return node
    node = node.map(delay_quotients)
    if not isinstance(node, ir.Filter | ir.Project | ir.Sort) or node.traits & Trait.VOLATILE:
        return node
    below = node.input
    if not isinstance(below, ir.Project) or not below.row_by_row:
        return node
    late: dict[int, Expr] = {b.column.id: b.expr for b in below.bindings if isinstance(b.expr, Average)}
    if not late or any(Trait.SUBQUERY in part.traits for part in node.parts if part is not below):
        return node
    operands = [c for c in below.input.columns if c.id not in below.ids and any(c.id in e.free for e in late.values())]
    early = tuple(binding for binding in below.bindings if binding.column.id not in late)
    rows: Rel = ir.Project(below.input, early + ir.pass_through(operands))

    def finished(rows: Rel) -> Rel:
        return ir.Project(rows, tuple(Binding(column, late.get(column.id, column)) for column in below.columns))

    match node:
        case ir.Project() if node.row_by_row:
            return _project(node, rows, late)
        case ir.Filter():
            return finished(ir.Filter(rows, tuple(_condition(each, late) for each in node.conditions)))
        case ir.Sort(distinct_on=()) if node.limit and node.keys:
            if all(key.free.isdisjoint(late) for key in node.keys):
                return finished(replace(node, input=rows))
            if contenders := _contenders(node, rows, late):
                return replace(node, input=finished(contenders))
    return node


def _project(project: ir.Project, rows: Rel, late: dict[int, Expr]) -> Rel:
    """Put each quotient where it is used, so that a rounding sees it, unless that would divide over and over."""
    uses = Counter(node.id for b in project.bindings for node in b.expr.walk() if isinstance(node, Column))
    if any(uses[number] > _MAX_USES for number in late):
        return project
    bindings = (replace(binding, expr=ir.substitute(binding.expr, late)) for binding in project.bindings)
    return ir.Project(rows, tuple(bindings))


def _coarse(expr: Expr) -> Expr:
    return builtin_call("round", NUMERIC, expr, _PLACES)


def _condition(condition: Expr, late: dict[int, Expr]) -> Expr:
    if isinstance(condition, ir.Syntax) and condition.form in ("AND", "OR", "NOT"):
        return replace(condition, args=tuple(_condition(arg, late) for arg in condition.args))
    exact = ir.substitute(condition, late)
    if not isinstance(condition, ir.Call) or exact is condition:
        return exact
    compares = condition.routine.signature in (f"{name}(numeric,numeric)" for name in ir.COMPARISONS)
    if not compares or not all(isinstance(arg, Column) or not arg.mentions for arg in condition.args):
        return exact
    coarse = tuple(_coarse(ir.substitute(arg, late)) for arg in condition.args)
    return ir.Syntax(BOOLEAN, "CASE", (builtin_call("=", BOOLEAN, *coarse), exact, replace(condition, args=coarse)))


def _contenders(top: ir.Sort, rows: Rel, late: dict[int, Expr]) -> Rel | None:
    """Return rows among which the top ones are, if the first sort key is a quotient."""
    first = top.keys[0]
    counts = [count for count in (top.limit, top.offset) if count]
    if not isinstance(first.expr, Column) or first.expr.id not in late or not first.direction:
        return None
    numbers = [_number(count) for count in counts]
    if None in numbers:
        return None
    coarse = Binding.of(_coarse(late[first.expr.id]))
    limit = ir.Const(INT8, str(sum(number or 0 for number in numbers)))
    return ir.Sort(ir.extended(rows, [coarse]), (replace(first, expr=coarse.column),), limit, with_ties=True)


def _number(count: Expr) -> int | None:
    """Return a LIMIT or OFFSET that is written out."""
    if isinstance(count, ir.Call) and count.routine.signature == "int8(int4)":
        count = count.args[0]
    text = count.text if isinstance(count, ir.Const) else None
    return int(text) if text and text.isdigit() and len(text) < 10 else None
