"""Spell the operators of ranges as comparisons of their bounds, which skip files and drive joins.

Before: WHERE r @> ts
After:  WHERE ts >= first AND ts <= last AND (r includes first OR ts > first) AND (r includes last OR ts < last)

`first` and `last` depend only on the range, so for a constant they become slots, and for a local column PostgreSQL
computes them with its rows. Never where all operands are local, since an index may serve the operator itself.
"""

from dataclasses import dataclass, replace
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.plan.passes.constants import is_stable
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import BOOLEAN, Expr, Rel, Ty
from pgmoor.query.nodes import Trait
from pgmoor.query.objects import builtin_routine
from pgmoor.translate.rules.ranges import LAST_STEPS, SUBTYPES, Constructed

_TRUE = ir.Const(BOOLEAN, "t")
_FALSE = ir.Const(BOOLEAN, "f")
_UNKNOWN = ir.Const(BOOLEAN, None)
_EXTREMES = {
    pg.INT4: (str(-(2**31)), str(2**31 - 1)),
    pg.INT8: (str(-(2**63)), str(2**63 - 1)),
    **dict.fromkeys((pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ), ("-infinity", "infinity")),
}


@dataclass(frozen=True)
class _Bound:
    value: Expr
    is_infinite: Expr
    is_included: Expr


@dataclass(frozen=True)
class _Range:
    is_empty: Expr  # NULL for a NULL range, and an error for one that cannot be made
    lower: _Bound
    upper: _Bound

    @classmethod
    def of(cls, expr: Expr) -> "_Range":
        def read(name: str, ty: Ty = BOOLEAN) -> Expr:
            return ir.Call(ty, builtin_routine(name, "anyrange"), (expr,))

        if made := Constructed.of(expr):
            ends = zip((made.lower, made.upper), made.brackets, strict=True)
            lower, upper = (_Bound(end, _is_null(end), _TRUE if sign in "[]" else _FALSE) for end, sign in ends)
        else:
            subtype = Ty.of(SUBTYPES[expr.ty.oid])
            lower, upper = (_Bound(read(s, subtype), read(f"{s}_inf"), read(f"{s}_inc")) for s in ("lower", "upper"))
        return cls(read("isempty"), lower, upper)


def compare_bounds(node: Any) -> Any:
    if Trait.LAKE not in node.traits:
        return node
    node = node.map(compare_bounds)
    if not isinstance(node, ir.Step | ir.Join):
        return node

    def visit(expr: Any) -> Any:
        if isinstance(expr, Rel):
            return expr
        if isinstance(expr, ir.Compare | ir.Subquery):  # their tests must stay calls
            return expr.map(lambda part: part.map(visit) if part in expr.tests else visit(part))
        expr = expr.map(visit)
        return (isinstance(expr, ir.Call) and _spelled(expr)) or expr

    changed: Any = node.map(visit)
    if changed is node or not isinstance(changed, ir.Filter | ir.Join):
        return changed
    return replace(changed, conditions=tuple(term for each in changed.conditions for term in ir.conjuncts(each)))


def _spelled(call: ir.Call) -> Expr | None:
    if call.routine.name not in ("@>", "<@", "&&") or len(call.args) != 2 or not call.free:
        return None
    if call.traits or ir.spans_rows(call):  # the operands are repeated
        return None
    whole, part = reversed(call.args) if call.routine.name == "<@" else call.args
    if whole.ty.type.oid not in SUBTYPES:
        return None
    match call.routine.signature:
        case "@>(anyrange,anyelement)" | "<@(anyelement,anyrange)":
            return _as_planned(whole, _has_element(_Range.of(whole), part))
        case "&&(anyrange,anyrange)":
            return _overlap(_Range.of(whole), _Range.of(part))
        case "@>(anyrange,anyrange)" | "<@(anyrange,anyrange)" if _is_canonical(whole) and _is_canonical(part):
            return _has_range(_Range.of(whole), _Range.of(part))
    return None


def _as_planned(whole: Expr, has_element: Expr) -> Expr:
    """From version 17 on, the planner decides for an empty or unbounded constant, even if the element is NULL."""
    if whole.mentions or any(map(is_stable, whole.walk())):
        return has_element
    text = Ty.of(pg.TEXT)
    setting = ir.builtin_call("current_setting", text, ir.Const(text, "server_version_num"))
    decides = _compared(ir.Cast(ir.INT4, setting, "text"), ">=", ir.Const(ir.INT4, "170000"))
    bounds = _Range.of(whole)
    everything = _all(decides, bounds.lower.is_infinite, bounds.upper.is_infinite)
    return _all(_not(_all(decides, bounds.is_empty)), *(_any(everything, term) for term in ir.conjuncts(has_element)))


def _is_canonical(expr: Expr) -> bool:
    """The bounds of [1,4] and [1,5) differ, though the ranges are the same."""
    made = Constructed.of(expr)
    return not made or made.brackets == "[)" or made.lower.ty.oid not in LAST_STEPS


def _has_element(whole: _Range, element: Expr) -> Expr:
    if element.ty.oid not in _EXTREMES:
        point = _Bound(element, _FALSE, _TRUE)
        inside = _all(_meet(whole.lower, point), _meet(point, whole.upper))
        if_empty, otherwise = (_case(_is_null(element), _UNKNOWN, result) for result in (_FALSE, inside))
        return _case(whole.is_empty, if_empty, otherwise)
    least, greatest = (ir.Const(Ty.of(element.ty.oid), text) for text in _EXTREMES[element.ty.oid])
    wide, strict = [], []
    for bound, sign, widest, narrowest in ((whole.lower, ">", least, greatest), (whole.upper, "<", greatest, least)):
        end = _case(whole.is_empty, narrowest, bound.is_infinite, widest, bound.value)
        wide.append(_compared(element, f"{sign}=", end))
        if bound.is_included != _TRUE:
            strict.append(_any(bound.is_infinite, bound.is_included, _compared(element, sign, end)))
    return _all(*wide, *strict)


def _overlap(left: _Range, right: _Range) -> Expr:
    meet = _all(_meet(left.lower, right.upper), _meet(right.lower, left.upper))
    return _case(_either_null(left, right), _UNKNOWN, _any(left.is_empty, right.is_empty), _FALSE, meet)


def _has_range(whole: _Range, part: _Range) -> Expr:
    covers = _all(_reaches(whole.lower, "<", part.lower), _reaches(whole.upper, ">", part.upper))
    return _case(_either_null(whole, part), _UNKNOWN, part.is_empty, _TRUE, whole.is_empty, _FALSE, covers)


def _meet(lower: _Bound, upper: _Bound) -> Expr:
    """Return the condition that the lower bound is not past the upper one."""
    touch = _all(lower.is_included, upper.is_included, _compared(lower.value, "=", upper.value))
    return _any(lower.is_infinite, upper.is_infinite, _compared(lower.value, "<", upper.value), touch)


def _reaches(outer: _Bound, sign: str, inner: _Bound) -> Expr:
    """Return the condition that a bound is at least as far out as another on the same side."""
    level = _all(_any(outer.is_included, _not(inner.is_included)), _compared(outer.value, "=", inner.value))
    further = _any(_compared(outer.value, sign, inner.value), level)
    return _any(outer.is_infinite, _all(_not(inner.is_infinite), further))


def _either_null(left: _Range, right: _Range) -> Expr:
    return _is_null(_compared(left.is_empty, "=", right.is_empty))


def _compared(left: Expr, operator: str, right: Expr) -> Expr:
    return ir.builtin_call(operator, BOOLEAN, left, right)


def _is_null(expr: Expr) -> Expr:
    return ir.Syntax(BOOLEAN, "IS NULL", (expr,))


def _not(expr: Expr) -> Expr:
    return ir.Syntax(BOOLEAN, "NOT", (expr,))


def _all(*terms: Expr) -> Expr:
    return ir.combine("AND", terms)


def _any(*terms: Expr) -> Expr:
    return ir.combine("OR", terms)


def _case(*args: Expr) -> Expr:
    return ir.Syntax(args[1].ty, "CASE", args)
