"""Spell avg and variance of exact types as the sums that PostgreSQL itself keeps.

Before: avg(x)
After:  sum(x)::numeric / count(x)::numeric

DuckDB does the sums, and whichever side can divide prints PostgreSQL's digits. Never for floats, whose variance
PostgreSQL does not get from sums.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import INT8, NUMERIC, Binding, Expr, builtin_call
from pgmoor.query.nodes import Trait
from pgmoor.query.objects import builtin_routine
from pgmoor.translate.rules.mathematics.roots import deviation

_SPREADS = ("variance", "var_samp", "var_pop", "stddev", "stddev_samp", "stddev_pop")


@dataclass(frozen=True)
class Average(ir.Call):
    """An `Average` divides a sum by its count, and so cannot fail."""


def expand_averages(node: Any) -> Any:
    node = node.map(expand_averages)
    if not isinstance(node, ir.Aggregate | ir.Project) or not (Trait.LAKE in node.traits or node.free):
        return node  # PostgreSQL runs what is local and stands alone
    sums: dict[Expr, ir.Column] = {}
    finals = {b.column: _expand(b.expr, lambda call: sums.setdefault(call, ir.Column(call.ty))) for b in node.bindings}
    if not sums:
        return node
    kept = tuple(binding for binding in node.bindings if not finals[binding.column])
    inner = replace(node, bindings=kept + tuple(Binding(column, call) for call, column in sums.items()))
    return ir.Project(inner, tuple(Binding(column, finals.get(column) or column) for column in node.columns))


def _numeric(expr: Expr) -> Expr:
    return expr if expr.ty.oid == pg.NUMERIC else _call("numeric", expr)


def _call(name: str, *args: Expr) -> ir.Call:
    return builtin_call(name, NUMERIC, *args)


def _expand(expr: Expr, compute: Callable[[Expr], Expr]) -> Expr | None:
    if not isinstance(expr, ir.AggCall) or not expr.call.routine.builtin or expr.order or Trait.VOLATILE in expr.traits:
        return None
    name = expr.call.routine.name
    if expr.ty.oid != pg.NUMERIC or not (name == "avg" or (name in _SPREADS and not expr.distinct)):
        return None
    (x,) = expr.call.args

    def aggregate(call: ir.Call) -> Expr:
        return _numeric(compute(replace(expr, ty=call.ty, call=call)))

    count = aggregate(ir.Call(INT8, builtin_routine("count", "any"), (x,)))
    total = aggregate(builtin_call("sum", INT8 if x.ty.oid in (pg.INT2, pg.INT4) else NUMERIC, x))
    if name == "avg":
        return Average(NUMERIC, builtin_routine("/", "numeric", "numeric"), (total, count))
    squares = aggregate(_call("sum", _call("*", _numeric(x), _numeric(x))))
    spread = _call("-", _call("*", count, squares), _call("*", total, total))
    lost = ir.Const(NUMERIC, "0" if name.endswith("pop") else "1")
    result: Expr = _call("/", spread, _call("*", count, _call("-", count, lost)))
    if name.startswith("stddev"):
        result = deviation(result)
    zero = ir.Const(NUMERIC, "0")
    too_few = builtin_call("<=", ir.BOOLEAN, count, lost)
    no_spread = builtin_call("<=", ir.BOOLEAN, spread, zero)
    return ir.Syntax(NUMERIC, "CASE", (too_few, ir.Const(NUMERIC, None), no_spread, zero, result))
