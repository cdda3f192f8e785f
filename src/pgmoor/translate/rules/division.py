"""This module divides numerics by their digits, as 128-bit integers. An overflow makes the statement run another way.

PostgreSQL picks the quotient's scale from the leading base-10000 digit of each operand, aiming at 16 significant
digits: see select_div_scale in its numeric.c.
"""

from dataclasses import replace
from fractions import Fraction

from pgmoor.sql.macros import Macro
from pgmoor.translate.rules.base import Site
from pgmoor.translate.values import Value, decimal, once, with_point

_QUOTIENT_SCALE = 24  # enough for what PostgreSQL prints of any quotient above 1e-8
_SHORT_DIVISOR_SCALE = 12  # beyond this the shifted dividend would seldom fit, so it takes two steps
_MAX_UNROUNDED_SCALE = 8

# A macro repeats its arguments, so those that it uses twice must be names. None calls error(), which is volatile.
_MACROS = {
    "ten_to": "(n) AS CAST('1e' || n AS HUGEINT)",
    # The weight times 10000 plus the leading digit, from decimal digits of which 4 * `places` are after the point.
    "leading_group": "(digits, places) AS invoke(lambda t: CASE WHEN t < '1' THEN 0 ELSE "
    "((strlen(t) - 1) // 4 - places) * 10000 + CAST(left(t, (strlen(t) - 1) % 4 + 1) AS BIGINT) END, digits)",
    "rounded_quotient": "(a, factor, b) AS (a * factor + sign(a) * (abs(b) // 2)) // b",
    # The first step takes as many of the zeros as fit, and the second divides its remainder.
    "long_quotient": "(dividend, zeros, divisor) AS invoke(lambda ld, lz, lv: invoke(lambda fits: "
    "invoke(lambda head, rest: head // lv * rest + invoke(lambda r: rounded_quotient(r, rest, lv), head % lv), "
    "ld * ten_to(fits), ten_to(lz - fits)), least(lz, greatest(38 - strlen(CAST(ld AS VARCHAR)), 0))), "
    "dividend, zeros, divisor)",
}


def divide(site: Site, widest: str) -> Value:
    """Divide the two arguments. `widest` is the larger of their printed scales, and the quotient's is never less."""
    left, right = site.args
    context = site.context
    if context.environment.careful:
        site.decline("of very large or very small values")
    context.gamble("Operator", "numeric division")
    context.macros |= {name: Macro(name, body, lasting=True) for name, body in _MACROS.items()}
    shown = _places(_text(left), left, _text(right), right, widest)
    if unrounded := _by_reciprocal(left, right):
        return replace(unrounded, shown=shown)
    scale = max(_QUOTIENT_SCALE, left.scale, right.scale)

    def quotient(a: str, b: str, least: str, *scales: str) -> str:
        rounded = _long(a, left, b, right, *scales) if scales else _short(a, left, b, right)
        exact = (
            f"CASE WHEN p <= {scale} THEN {rounded} * ten_to({scale} - p) WHEN {a} = 0 THEN {a} // {b} "
            f"WHEN {a} // {b} IS NOT NULL THEN CAST('not exact' AS HUGEINT) END"
        )
        places = _places(f"CAST(abs({a}) AS VARCHAR)", left, f"CAST(abs({b}) AS VARCHAR)", right, least)
        return f"invoke(lambda p: {exact}, {places})"

    operands = [_digits(left), _digits(right), widest]
    if right.scale > _SHORT_DIVISOR_SCALE:
        operands += [f"least({side.shown}, {side.scale})" for side in site.args]
    sql = with_point(once(quotient, *operands, always=True), 38, scale)
    return Value(sql, site.call.ty, width=38, scale=scale, shown=shown)


def _by_reciprocal(left: Value, right: Value) -> Value | None:
    """A constant such as 2 or 100 has an exact reciprocal, so nothing is rounded if enough places are kept."""
    if not right.text or not (divisor := Fraction(right.text)):
        return None
    for extra in range(1, _MAX_UNROUNDED_SCALE - left.scale + 1):
        factor = 10**extra / divisor
        if factor.denominator == 1 and abs(factor) < 10**18:
            scale = left.scale + extra
            width = scale + 4 * ((16 - scale) // 4 + 1)  # a larger quotient might keep fewer places
            product = f"{decimal(left, 38, left.scale)} * {with_point(str(factor), 19, extra)}"
            return Value(f"CAST({product} AS DECIMAL({width},{scale}))", left.ty, width=width, scale=scale)
    return None


def _digits(value: Value) -> str:
    """Return the value as an integer, without its point."""
    if not value.scale:
        return f"CAST({value.sql} AS HUGEINT)"
    return f"CAST(replace(CAST({value.sql} AS VARCHAR), '.', '') AS HUGEINT)"


def _text(value: Value) -> str:
    """Return the digits as text, from the first that is not 0."""
    return f"ltrim(replace(CAST({value.sql} AS VARCHAR), '.', ''), '-0')"


def _places(a: str, left: Value, b: str, right: Value, least: str) -> str:
    """Return the quotient's scale. The million keeps the difference positive, where integer division rounds down."""
    return f"greatest(416 - 4 * (({_leading(a, left)} - {_leading(b, right)} + 999999) // 10000), {least})"


def _leading(text: str, value: Value) -> str:
    padding = "0" * (-value.scale % 4)
    padded = f"{text} || '{padding}'" if padding else text
    return f"leading_group({padded}, {(value.scale + 3) // 4})"


def _short(a: str, left: Value, b: str, right: Value) -> str:
    """Return the quotient's digits, to `p` places."""
    shift = f"p + {right.scale - left.scale}"
    if right.scale >= left.scale or left.shown == left.scale:  # then the shift is never negative
        return f"rounded_quotient({a}, ten_to({shift}), {b})"
    divisor = f"{b} * ten_to(greatest(-({shift}), 0))"
    return f"invoke(lambda d: rounded_quotient({a}, ten_to(greatest({shift}, 0)), d), {divisor})"


def _long(a: str, left: Value, b: str, right: Value, left_scale: str, right_scale: str) -> str:
    """Return the quotient's digits, leaving out the zeros that the operands are held with but do not print."""
    dividend = f"{a} // ten_to({left.scale} - {left_scale})"
    divisor = f"{b} // ten_to({right.scale} - {right_scale})"
    return f"long_quotient({dividend}, p + {right_scale} - {left_scale}, {divisor})"
