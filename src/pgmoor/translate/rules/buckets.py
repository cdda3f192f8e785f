"""A quotient that is at once made whole needs none of the digits that make numeric division slow.

Dashboards group by such ones: floor(extract(epoch FROM ts) / 3600). PostgreSQL gives a quotient about 16 significant
digits, so if the dividend has no more than 16, rounding cannot carry the quotient onto a whole number.
"""

from decimal import Decimal

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.translate.values import Context, Form, Value, let

_DIGITS = 16
_NARROW = 18  # DuckDB holds a DECIMAL of this width in 64 bits
_LONG = "a quotient of a number with more than 16 digits"
# Each is over the dividend, made whole in the same way, and a whole divisor.
_QUOTIENTS = {
    "floor": "({0} - ({0} % {1} + {1}) % {1}) // {1}",
    "ceil": "({0} + (-{0} % {1} + {1}) % {1}) // {1}",
    "ceiling": "({0} + (-{0} % {1} + {1}) % {1}) // {1}",
    "trunc": "{0} // {1}",
}


def bucket_operands(context: Context, call: ir.Call) -> tuple[ir.Expr, int] | None:
    """Return the dividend and the divisor, if the call makes a quotient by a constant whole."""
    match call.args:
        case (ir.Call(args=(dividend, divisor)) as quotient,) if quotient.routine.signature == "/(numeric,numeric)":
            size = Decimal(context.environment.text_of(divisor) or "NaN")
        case _:
            return None
    fits = size.is_finite() and 0 < size < 10**_DIGITS and size == int(size)
    return (dividend, int(size)) if fits and call.routine.builtin and call.routine.name in _QUOTIENTS else None


def bucket(context: Context, call: ir.Call, dividend: Value, divisor: int) -> Value | None:
    """Translate a call that has such operands, or return None if it needs the whole division."""
    name, scale, environment = call.routine.name, dividend.scale, context.environment
    sure = dividend.width <= _DIGITS
    if (
        dividend.form is not Form.NATIVE
        or scale > 6
        or (not sure and (environment.careful or _LONG in environment.lost))
    ):
        return None

    def divided(whole: str) -> str:
        sql = _QUOTIENTS[name].format(whole, divisor)
        return sql if sure else context.assuming(f"abs({whole}) < {10 ** (_DIGITS - scale)}", sql, _LONG)

    whole = f"CAST({name}({dividend.sql}) AS {'BIGINT' if dividend.width <= _NARROW else 'HUGEINT'})"
    width = min(dividend.width, _DIGITS) - scale + 1
    return Value(f"CAST({let(divided, whole)} AS DECIMAL({width},0))", ir.Ty.of(pg.NUMERIC), width=width)
