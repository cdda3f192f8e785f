"""Spell avg and variance of exact types as the sums that PostgreSQL itself keeps.

Before: avg(x)
After:  sum(x)::numeric / count(x)::numeric

DuckDB does the sums, and whichever side can divide prints PostgreSQL's digits. Never for floats, whose variance
PostgreSQL does not get from sums.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Binding, Expr, Ty, builtin_call
from pgmoor.query.nodes import Trait
from pgmoor.query.objects import builtin_routine

_NUMERIC, _INT4, _INT8 = Ty.of(pg.NUMERIC), Ty.of(pg.INT4), Ty.of(pg.INT8)
_SPREADS = ("variance", "var_samp", "var_pop", "stddev", "stddev_samp", "stddev_pop")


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
    return expr if expr.ty.oid == pg.NUMERIC else builtin_call("numeric", _NUMERIC, expr)


def _expand(expr: Expr, compute: Callable[[Expr], Expr]) -> Expr | None:
    if not isinstance(expr, ir.AggCall) or not expr.call.routine.builtin or expr.order or Trait.VOLATILE in expr.traits:
        return None
    name = expr.call.routine.name
    if expr.ty.oid != pg.NUMERIC or not (name == "avg" or (name in _SPREADS and not expr.distinct)):
        return None
    (x,) = expr.call.args

    def aggregate(call: ir.Call) -> Expr:
        return _numeric(compute(replace(expr, ty=call.ty, call=call)))

    count = aggregate(ir.Call(_INT8, builtin_routine("count", "any"), (x,)))
    total = aggregate(builtin_call("sum", _INT8 if x.ty.oid in (pg.INT2, pg.INT4) else _NUMERIC, x))
    if name == "avg":
        return builtin_call("/", _NUMERIC, total, count)
    squares = aggregate(builtin_call("sum", _NUMERIC, builtin_call("*", _NUMERIC, _numeric(x), _numeric(x))))
    spread = builtin_call(
        "-", _NUMERIC, builtin_call("*", _NUMERIC, count, squares), builtin_call("*", _NUMERIC, total, total)
    )
    zero, lost = ir.Const(_NUMERIC, "0"), ir.Const(_NUMERIC, "0" if name.endswith("pop") else "1")
    result: Expr = builtin_call(
        "/", _NUMERIC, spread, builtin_call("*", _NUMERIC, count, builtin_call("-", _NUMERIC, count, lost))
    )
    if name.startswith("stddev"):
        # The root has the variance's scale. With over twice the digits first, rounding twice is rounding once.
        scale = builtin_call("scale", _INT4, result)
        ample = builtin_call("+", _INT4, builtin_call("+", _INT4, scale, scale), ir.Const(_INT4, "20"))
        root = builtin_call(
            "round", _NUMERIC, builtin_call("sqrt", _NUMERIC, builtin_call("round", _NUMERIC, result, ample)), scale
        )
        result = ir.Syntax(_NUMERIC, "COALESCE", (root, spread))  # NaN has no scale, so no root
    too_few, no_spread = builtin_call("<=", ir.BOOLEAN, count, lost), builtin_call("<=", ir.BOOLEAN, spread, zero)
    return ir.Syntax(_NUMERIC, "CASE", (too_few, ir.Const(_NUMERIC, None), no_spread, zero, result))
