"""This module takes the square roots of numerics, rounded as PostgreSQL's sqrt_var rounds them."""

from pgmoor.query import algebra as ir
from pgmoor.query.algebra import INT4, NUMERIC, Expr, builtin_call
from pgmoor.sql.macros import Macro
from pgmoor.translate.rules.division import MACROS, digits, leading_group
from pgmoor.translate.rules.mathematics.estimates import estimate, with_estimate
from pgmoor.translate.values import Context, Value, once, with_point

_ROOT_SCALE = 24
_MAX_DIGITS = 26  # of a radicand, so that a double gives the first half of the root's
# The root of n, times a factor of at most 1e12. Doubles find it to within a unit, and integers settle the rounding.
_SCALED_ROOT = Macro(
    "scaled_root",
    "(n, factor) AS invoke(lambda head: invoke(lambda rest: invoke(lambda tail: head * factor + tail "
    "+ CAST(4 * factor * factor * rest >= (2 * tail + 1) * (4 * factor * head + 2 * tail + 1) AS INTEGER), "
    "CAST(floor(CAST(factor AS DOUBLE) * CAST(rest AS DOUBLE) / (sqrt(CAST(n AS DOUBLE)) + CAST(head AS DOUBLE))) "
    "AS HUGEINT)), n - head * head), CAST(sqrt(CAST(n AS DOUBLE)) AS HUGEINT))",
    lasting=True,
)


def deviation(variance: Expr) -> ir.Call:
    """Spell the root at the variance's scale. With over twice the digits first, rounding twice is rounding once."""
    scale = ir.Syntax(INT4, "COALESCE", (builtin_call("scale", INT4, variance), ir.Const(INT4, "0")))  # NaN has none
    ample = builtin_call("+", INT4, builtin_call("+", INT4, scale, scale), ir.Const(INT4, "20"))
    root = builtin_call("sqrt", NUMERIC, builtin_call("round", NUMERIC, variance, ample))
    return builtin_call("round", NUMERIC, root, scale)


def variance_of(call: ir.Call) -> Expr | None:
    """Return the variance, if the call is the `deviation` of one."""
    match call.args:
        case (ir.Call(args=(ir.Call(args=(variance, _)),)), ir.Syntax()) if variance.ty == NUMERIC:
            return variance if call == deviation(variance) else None
    return None


def square_root(context: Context, value: Value) -> Value:
    """PostgreSQL aims at 16 significant digits, and keeps at least the argument's."""
    weight = f"(({leading_group(value)} + 1000000) // 10000 - 100)"
    return root(context, value, f"greatest(15 - 2 * {weight}, {value.shown}, 0)")


def root(context: Context, value: Value, places: int | str) -> Value:
    """Return the root to so many places, which are no fewer than the value's own."""
    context.macros |= MACROS | {_SCALED_ROOT.name: _SCALED_ROOT}

    def rounded(held: str, kept: str) -> str:
        # With an even number of places in the radicand, half of them are in its root.
        even = f"({kept} + {kept} % 2)"
        radicand = (
            f"{held} * ten_to(greatest({even} - {value.scale}, 0)) // ten_to(greatest({value.scale} - {even}, 0))"
        )
        found = f"invoke(lambda n, f: scaled_root(n, f), {radicand}, ten_to({kept} - {even} // 2))"
        sql = f"CASE WHEN {held} = 0 THEN 0 ELSE {found} * ten_to({_ROOT_SCALE} - {kept}) END"
        size = f"CAST({held} AS DOUBLE) * pow(10, {kept} - {value.scale})"
        usual = f"{held} >= 0 AND {kept} <= {_ROOT_SCALE} AND {size} < 1e{_MAX_DIGITS}"
        return context.assuming(usual, sql, "the root of a huge, tiny or negative numeric")

    sql = with_point(once(rounded, digits(value), str(places), always=True), 38, _ROOT_SCALE)
    result = Value(sql, value.ty, width=38, scale=_ROOT_SCALE, shown=places)
    near = estimate(context, value)
    # A large variance has few places, and so its root too few digits for the estimate to be near enough.
    return with_estimate(context, result, once("CASE WHEN {0} BETWEEN 1e-3 AND 1e7 THEN sqrt({0}) END".format, near))
