"""Give a lake's scan the range of a time column that a condition on its date, year or local time implies.

Before: WHERE ts::date = d
After:  WHERE ts::date = d AND ts >= d::timestamptz - '26 hours' AND ts <= d::timestamptz + '50 hours'

The range skips files and row groups, and spares most rows the conversion. It is wide enough for any change of a zone's
offset, and never replaces the condition.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import BOOLEAN, INT4, Expr, Ty, builtin_call

_DATE, _CLOCK, _INSTANT, _INTERVAL = map(Ty.of, (pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ, pg.INTERVAL))
_TYPES = {pg.DATE: _DATE, pg.TIMESTAMP: _CLOCK, pg.TIMESTAMPTZ: _INSTANT}
_ZONE_HOURS = 26
_UNIT_HOURS = {"second": 1, "minute": 1, "hour": 1, "day": 24, "week": 168, "month": 744, "quarter": 2208, "year": 8784}
_YEARS = {f"{function}(text,{pg.BUILTINS[oid].name})" for function in ("extract", "date_part") for oid in _TYPES}
_CASTS = {f"{pg.BUILTINS[new].name}({pg.BUILTINS[old].name})" for new in _TYPES for old in _TYPES}
_ZONES = ("timezone(text,timestamp)", "timezone(text,timestamptz)")
_TRUNCATIONS = ("date_trunc(text,timestamp)", "date_trunc(text,timestamptz)", "date_trunc(text,timestamptz,text)")


class _Vicinity(NamedTuple):
    """Says where a column is when an expression over it equals a limit."""

    column: ir.Column
    time: Expr
    before: int  # hours
    after: int
    usual: Expr  # the test that the limit is one for which this holds


def imply_time_ranges(node: Any) -> Any:
    node = node.map(imply_time_ranges)
    if not isinstance(node, ir.Filter) or not isinstance(node.input, ir.Scan) or not node.input.table.attached:
        return node
    implied = (bound for test in node.conditions if test.free <= node.input.ids for bound in _implied(test))
    bounds = tuple(bound for bound in dict.fromkeys(implied) if bound not in node.conditions)
    return replace(node, conditions=bounds + node.conditions) if bounds else node


def _implied(test: Expr) -> Iterator[Expr]:
    if not isinstance(test, ir.Call) or not test.routine.builtin or test.routine.name not in ir.COMPARISONS:
        return
    operator, (expr, limit) = test.routine.name, test.args
    if _is_constant(expr):
        operator, expr, limit = operator.translate(str.maketrans("<>", "><")), limit, expr
    if not _is_constant(limit) or not (near := _vicinity(expr, limit)):
        return
    column, time, before, after, usual = near
    for comparison, sign, hours, unbounded in ((">=", "-", before, "-infinity"), ("<=", "+", after, "infinity")):
        if operator[0] in ("=", comparison[0]):
            bound = builtin_call(sign, time.ty, time, ir.Const(_INTERVAL, f"{hours:02}:00:00"))
            ty = _TYPES[column.ty.oid]
            # Far-off limits could overflow, or give a date that DuckDB is not given.
            guarded = ir.Syntax(ty, "CASE", (usual, _converted(bound, ty), ir.Const(ty, unbounded)))
            yield builtin_call(comparison, BOOLEAN, column, guarded)


def _vicinity(expr: Expr, limit: Expr) -> _Vicinity | None:
    """Undo the functions around a column, on the limit."""
    before = after = 0
    if _first_text(expr) == "year" and isinstance(expr, ir.Call) and expr.routine.signature in _YEARS:
        if limit.ty.oid not in (pg.NUMERIC, pg.FLOAT8):
            return None
        usual, first = _between(limit, "1900", "9000"), ir.Const(INT4, "1")
        limit = builtin_call("make_date", _DATE, builtin_call("int4", INT4, limit), first, first)
        expr, after = expr.args[1], _UNIT_HOURS["year"]
    elif limit.ty.oid in _TYPES and not isinstance(expr, ir.Column):
        usual = _between(limit, "1900-01-01", "9000-01-01", _DATE)
    else:
        return None
    while expr.ty.oid in _TYPES:
        ty = _INSTANT if expr.ty.oid == pg.TIMESTAMPTZ else _CLOCK
        before += _ZONE_HOURS * ((limit.ty.oid == pg.TIMESTAMPTZ) != (ty is _INSTANT))
        limit = _converted(limit, ty)
        if isinstance(expr, ir.Column):
            return _Vicinity(expr, limit, before, before + after, usual)
        if not isinstance(expr, ir.Call):
            break
        signature = expr.routine.signature
        if signature in _CASTS:
            expr, after = expr.args[0], after + _UNIT_HOURS["day"] * (expr.ty.oid == pg.DATE)
        elif signature in _ZONES and _is_constant(expr.args[0]):
            limit = builtin_call("timezone", _TYPES[expr.args[1].ty.oid], expr.args[0], limit)
            expr, before = expr.args[1], before + _ZONE_HOURS
        elif signature in _TRUNCATIONS and (hours := _UNIT_HOURS.get(_first_text(expr))):
            expr, before, after = expr.args[1], before + _ZONE_HOURS * (ty is _INSTANT), after + hours
        else:
            break
    return None


def _first_text(expr: Expr) -> str:
    first = expr.args[0] if isinstance(expr, ir.Call) and expr.args else None
    return (first.text or "").lower() if isinstance(first, ir.Const) else ""


def _is_constant(expr: Expr) -> bool:
    return not (expr.mentions or expr.traits)


def _between(expr: Expr, low: str, high: str, ty: Ty | None = None) -> Expr:
    ends = ((">=", low), ("<=", high))
    return ir.combine(
        "AND", (builtin_call(op, BOOLEAN, expr, ir.Const(ty or Ty.of(expr.ty.oid), end)) for op, end in ends)
    )


def _converted(expr: Expr, ty: Ty) -> Expr:
    return expr if expr.ty.oid == ty.oid else builtin_call(pg.BUILTINS[ty.oid].name, ty, expr)
