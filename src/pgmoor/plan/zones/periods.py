"""Where a column names the time zone, a look-up asks for its offset in each period of three days, not for each row.

Before: ts AT TIME ZONE tz
After:  ts + CASE WHEN ts >= change THEN after ELSE before END, with those three looked up by tz and the period of ts

It rests on what values/zones.py assumes too: that no offset changes twice in one period.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import BOOLEAN, Binding, Column, Expr, Ty, builtin_call
from pgmoor.query.nodes import Node

_CLOCK, _INSTANT, _INTERVAL = Ty.of(pg.TIMESTAMP), Ty.of(pg.TIMESTAMPTZ), Ty.of(pg.INTERVAL)
_EPOCH = ir.Const(_CLOCK, "2000-01-01 00:00:00")
_FAN_OUT = 64
_PERIOD = _FAN_OUT**3  # seconds


def has_varying_zone(expr: Node) -> TypeGuard[ir.Call]:
    signatures = ("timezone(text,timestamp)", "timezone(text,timestamptz)")
    return isinstance(expr, ir.Call) and expr.routine.signature in signatures and all(arg.free for arg in expr.args)


def by_periods(call: ir.Call, want: Callable[[Expr, dict[Expr, Column]], Column]) -> Expr:
    """Rewrite the call. `want` gives the column of an expression that is looked up over the keys' columns."""
    name, value = call.args
    from_instant = value.ty.oid == pg.TIMESTAMPTZ
    clock = _at_utc(value) if from_instant else value
    binned = builtin_call("date_bin", _CLOCK, _seconds(_PERIOD), clock, _EPOCH)
    period = ir.Syntax(_CLOCK, "CASE", (builtin_call("isfinite", BOOLEAN, clock), binned, _EPOCH))
    zone, start = Column(name.ty), Column(_CLOCK)

    def offset(at: Expr) -> Expr:
        converted = replace(call, args=(zone, _at_utc(at) if from_instant else at))
        return builtin_call("-", _INTERVAL, converted if from_instant else _at_utc(converted), at)

    before, after = offset(start), offset(_later(start, _PERIOD))
    changes = builtin_call("<>", BOOLEAN, before, after)
    change = ir.Syntax(_CLOCK, "CASE", (changes, _first_change(start, offset), ir.Const(_CLOCK, None)))
    before, after, changed_at = (want(result, {name: zone, period: start}) for result in (before, after, change))
    current = ir.Syntax(_INTERVAL, "CASE", (builtin_call(">=", BOOLEAN, clock, changed_at), after, before))
    shifted = builtin_call("+", _CLOCK, clock, current)
    return shifted if from_instant else _at_utc(shifted)


def _first_change(start: Column, offset: Callable[[Expr], Expr]) -> Expr:
    """Find the last second that has the offset of `start`, in ever finer steps, and return the one after it."""
    last = Column(_CLOCK)
    rel: ir.Rel = ir.Values((last,), ((start,),))
    for step in (_FAN_OUT**2, _FAN_OUT, 1):
        series = builtin_call("generate_series", _CLOCK, last, _later(last, step * (_FAN_OUT - 1)), _seconds(step))
        probe = Binding.of(replace(series, returns_set=True))
        same = builtin_call("=", BOOLEAN, offset(probe.column), offset(start))
        latest = Binding.of(ir.AggCall(_CLOCK, builtin_call("max", _CLOCK, probe.column)))
        rel, last = ir.Aggregate(ir.Filter(ir.Project(rel, (probe,)), (same,)), (), (latest,)), latest.column
    return _later(ir.Subquery(_CLOCK, "scalar", rel), 1)


def _at_utc(value: Expr) -> Expr:
    other = _CLOCK if value.ty.oid == pg.TIMESTAMPTZ else _INSTANT
    return builtin_call("timezone", other, ir.Const(Ty.of(pg.TEXT), "UTC"), value)


def _later(clock: Expr, seconds: int) -> Expr:
    return builtin_call("+", _CLOCK, clock, _seconds(seconds))


def _seconds(count: int) -> Expr:
    return ir.Const(_INTERVAL, f"{count // 3600:02}:{count // 60 % 60:02}:{count % 60:02}")
