"""DuckDB holds no ranges. plan/passes/ranges.py spells their operators as comparisons, which leaves only isempty."""

from collections.abc import Callable
from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.translate.keys import comparable
from pgmoor.translate.values import Context, Value, once

# The built-in ranges, by their OIDs.
SUBTYPES = {3904: pg.INT4, 3926: pg.INT8, 3906: pg.NUMERIC, 3908: pg.TIMESTAMP, 3910: pg.TIMESTAMPTZ, 3912: pg.DATE}
# A discrete range is stored with its upper bound excluded, so it cannot include its type's last value.
LAST_STEPS = {pg.INT4: "2147483647", pg.INT8: "9223372036854775807", pg.DATE: "DATE '5874897-12-31'"}
_CONSTRUCTORS = ("int4range", "int8range", "numrange", "tsrange", "tstzrange", "daterange")


@dataclass(frozen=True)
class Constructed:
    """A `Constructed` is a range that a call makes from two bounds, of which a NULL one is infinite."""

    lower: ir.Expr
    upper: ir.Expr
    brackets: str

    @classmethod
    def of(cls, expr: ir.Expr) -> "Constructed | None":
        if not isinstance(expr, ir.Call) or not expr.routine.builtin or expr.routine.name not in _CONSTRUCTORS:
            return None
        lower, upper, *given = expr.args
        brackets = "[)" if not given else given[0].text if isinstance(given[0], ir.Const) else None
        # An excluded lower bound of a discrete range is moved, which changes when the range is empty.
        taken = ("[)", "[]") if lower.ty.oid in LAST_STEPS else ("[)", "[]", "(]", "()")
        return cls(lower, upper, brackets) if brackets and brackets in taken else None


def emptiness(context: Context, call: ir.Call, translate: Callable[[ir.Expr], Value]) -> Value | None:
    """Translate the call if it is isempty of a constructed range. It fails where the constructor does."""
    made = Constructed.of(call.args[0]) if call.routine.signature == "isempty(anyrange)" else None
    if not made:
        return None

    def is_empty(lower: str, upper: str) -> str:
        fails = f"{lower} > {upper}"
        if made.brackets != "[]":
            return context.failing(fails, f"coalesce({lower} = {upper}, false)")
        last = LAST_STEPS.get(made.upper.ty.oid)
        return context.failing(f"{fails} OR {upper} = {last}" if last else fails, "false")

    bounds = comparable(context, [translate(made.lower), translate(made.upper)], True, None)
    return Value(once(is_empty, *bounds), call.ty)
