"""This module splits aggregates into two steps: over parts of the rows first, and then over those results."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import FLOAT8, INT8, NUMERIC, AggCall, Binding, Column, Expr, Rel, builtin_call
from pgmoor.query.objects import builtin_routine

_SELF_COMBINING = ("min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or")


class Steps(NamedTuple):
    first: ir.Aggregate
    second: Callable[[Rel], Rel]  # given all the first step's rows for some groups


def total(call: AggCall, partial: Column) -> tuple[Binding, Expr]:
    """Return the aggregate of a call's partial results, and the expression that makes the call's value of it."""
    name = call.call.routine.name
    if name in _SELF_COMBINING or call.ty.oid not in (pg.INT8, pg.NUMERIC):
        combined = Binding.of(AggCall(call.ty, replace(call.call, args=(partial,))))
        return combined, combined.column
    combined = Binding.of(AggCall(NUMERIC, builtin_call("sum", NUMERIC, partial)))
    if call.ty.oid == pg.NUMERIC:
        return combined, combined.column
    whole = builtin_call("int8", INT8, combined.column)
    return combined, (ir.Syntax(INT8, "COALESCE", (whole, ir.Const(INT8, "0"))) if name == "count" else whole)


def in_two_steps(rel: ir.Aggregate) -> Steps | None:
    """Split the aggregation, or return None if one of its aggregates needs all of a group's rows at once."""
    partials: list[Binding] = []
    totals: list[Binding] = []

    def split(call: AggCall) -> Expr:
        partials.append(Binding.of(call))
        combined, value = total(call, partials[-1].column)
        totals.append(combined)
        return value

    def float_average(call: AggCall) -> Expr:
        (arg,) = call.call.args
        wide = arg if arg.ty.oid == pg.FLOAT8 else builtin_call("float8", FLOAT8, arg)
        summed = split(replace(call, call=builtin_call("sum", FLOAT8, wide)))
        count = split(replace(call, ty=INT8, call=ir.Call(INT8, builtin_routine("count", "any"), (arg,))))
        # Each part's own average is kept for the error that it raises on huge values.
        partials.append(Binding.of(call))
        any_average = Binding.of(AggCall(FLOAT8, builtin_call("max", FLOAT8, partials[-1].column)))
        totals.append(any_average)
        some = ir.Syntax(ir.BOOLEAN, "IS NOT NULL", (any_average.column,))
        quotient = builtin_call("/", FLOAT8, summed, builtin_call("float8", FLOAT8, count))
        return ir.Syntax(FLOAT8, "CASE", (some, quotient, ir.Const(FLOAT8, None)))

    finals = []
    for binding in rel.bindings:
        call = binding.expr
        if isinstance(call, ir.Syntax) and call.form == "GROUPING":
            totals.append(binding)
            finals.append(Binding(binding.column, binding.column))
        elif not isinstance(call, AggCall) or call.distinct or call.order or not call.call.routine.builtin:
            return None
        elif call.call.routine.name in ("count", "sum", *_SELF_COMBINING):
            finals.append(Binding(binding.column, split(call)))
        elif call.call.routine.signature in ("avg(float4)", "avg(float8)"):
            finals.append(Binding(binding.column, float_average(call)))
        else:
            return None

    def second(rows: Rel) -> Rel:
        combined = ir.Aggregate(rows, rel.keys, tuple(totals), rel.sets)
        return ir.Project(combined, ir.pass_through(rel.keys) + tuple(finals))

    return Steps(ir.Aggregate(rel.input, rel.keys, tuple(partials)), second)
