"""Spell date and time functions by others that have rules, as PostgreSQL itself defines them.

Before: age(t), make_interval(days => n), (a, i) OVERLAPS (b, c), avg(i)
After:  age(current_date, t), make_interval(0, 0, 0, n, 0, 0, 0), (a, a + i) OVERLAPS (b, c), sum(i) / count(i)

Never where a volatile argument would be evaluated twice, or in another order.
"""

from dataclasses import replace
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import FLOAT8, INT4, INT8, Binding, Column, Expr, Ty, builtin_call
from pgmoor.query.nodes import Trait
from pgmoor.query.objects import builtin_routine

_INTERVAL_FIELDS = ("years", "months", "weeks", "days", "hours", "mins", "secs")


def spell_out_times(node: Any) -> Any:
    node = node.map(spell_out_times)
    if isinstance(node, ir.Call) and node.routine.builtin and Trait.VOLATILE not in node.traits:
        return _spelled_out(node)
    if isinstance(node, ir.Aggregate | ir.Project) and (Trait.LAKE in node.traits or node.free):
        return _without_averages(_with_intervals_computed(node))
    return node


def _spelled_out(call: ir.Call) -> Expr:
    name, types = call.routine.name, call.routine.arguments
    if name == "make_interval":
        return replace(call, args=_every_field(call.args))
    if name == "age" and types in (("timestamp",), ("timestamptz",)):
        now = ir.Call(Ty.of(pg.TIMESTAMPTZ), replace(builtin_routine("now"), volatility="s"), ())
        today = builtin_call(types[0], Ty.of(call.args[0].ty.oid), builtin_call("date", Ty.of(pg.DATE), now))
        return builtin_call("age", call.ty, today, call.args[0])
    if name == "overlaps" and "interval" in types:
        ends: list[Expr] = []
        for start, end in (call.args[:2], call.args[2:]):
            ends += start, builtin_call("+", Ty.of(start.ty.oid), start, end) if end.ty.oid == pg.INTERVAL else end
        return builtin_call("overlaps", call.ty, *ends)
    return call


def _every_field(args: tuple[Expr, ...]) -> tuple[Expr, ...]:
    fields: dict[str | None, Expr] = {
        name: ir.Const(FLOAT8 if name == "secs" else INT4, "0") for name in _INTERVAL_FIELDS
    }
    for name, arg in zip(_INTERVAL_FIELDS, args, strict=False):
        match arg:
            case ir.Syntax(form="=>", args=(ir.Const() as label, value)):
                fields[label.text] = value
            case _:
                fields[name] = arg
    return tuple(fields.values())


def _with_intervals_computed(rel: ir.Aggregate | ir.Project) -> ir.Aggregate | ir.Project:
    """Compute a summed interval in a step of its own, since DuckDB would do so again for each part that it adds up."""
    if not isinstance(rel, ir.Aggregate) or rel.free:
        return rel
    columns: dict[Expr, Column] = {}
    bindings = []
    for binding in rel.bindings:
        match binding.expr:
            case ir.AggCall(call=ir.Call(args=(ir.Call() as span,)) as call, filter=None) as total if (
                call.routine.signature in ("sum(interval)", "avg(interval)") and span.free and not span.traits
            ):
                column = columns.setdefault(span, Column(span.ty))
                bindings.append(replace(binding, expr=replace(total, call=replace(call, args=(column,)))))
            case _:
                bindings.append(binding)
    if not columns:
        return rel
    rows = ir.extended(rel.input, (Binding(column, span) for span, column in columns.items()))
    return replace(rel, input=rows, bindings=tuple(bindings))


def _without_averages(rel: ir.Aggregate | ir.Project) -> ir.Rel:
    inner: list[Binding] = []
    quotients: dict[Column, Expr] = {}
    for binding in rel.bindings:
        match binding.expr:
            case ir.AggCall(call=call, distinct=False, order=()) as average if (
                call.routine.signature == "avg(interval)" and Trait.VOLATILE not in average.traits
            ):
                total = Binding.of(replace(average, call=builtin_call("sum", call.ty, *call.args)))
                count = Binding.of(
                    replace(average, ty=INT8, call=ir.Call(INT8, builtin_routine("count", "any"), call.args))
                )
                inner += total, count
                divisor = builtin_call("float8", FLOAT8, count.column)
                quotients[binding.column] = builtin_call("/", call.ty, total.column, divisor)
            case _:
                inner.append(binding)
    if not quotients:
        return rel
    finals = tuple(Binding(column, quotients.get(column, column)) for column in rel.columns)
    return ir.Project(replace(rel, bindings=tuple(inner)), finals)
