"""This module divides numerics by their digits, as 128-bit integers. An overflow makes the statement run another way.

PostgreSQL picks the quotient's scale from the leading base-10000 digit of each operand, aiming at 16 significant
digits: see select_div_scale in its numeric.c.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from pgmoor.sql.macros import Macro
from pgmoor.translate.rules.base import Site
from pgmoor.translate.rules.mathematics.estimates import estimate, with_estimate
from pgmoor.translate.values import Context, Value, decimal, loss_message, once, with_point

_QUOTIENT_SCALE = 24  # enough for what PostgreSQL prints of any quotient above 1e-8
_SHORT_DIVISOR_SCALE = 12  # beyond this the shifted dividend would seldom fit, so it takes two steps
_SHORT_DIVISOR_WIDTH = 36  # a divisor as wide as a product of counts comes with a dividend as large
_MAX_UNROUNDED_SCALE = 8
_SMALL_SCALE = 6  # up to this, most values' digits fit 64 bits, where all is several times faster
_SMALL_DIGITS = 14  # that come back unchanged from a double
_GAMBLE = "numeric division"

# A small quotient's 24 digits after the point come in three steps of 8, and are regrouped as two halves.
_FIRST, _SECOND, _THIRD = (f"(n{' % d * 100000000' * count} // d)" for count in (1, 2, 3))
_UPPER = with_point(f"{_FIRST} * 10000 + {_SECOND} // 10000", 18, 12)
_LOWER = with_point(f"({_SECOND} % 10000 * 100000000 + {_THIRD} + unit // 2) // unit * unit", 38, 24)

# A macro repeats its arguments, so those that it uses twice must be names. None calls error(), which is volatile.
_BODIES = {
    "ten_to": "(n) AS CAST('1e' || n AS HUGEINT)",
    # The weight times 10000 plus the leading digit, from decimal digits of which 4 * `places` are after the point.
    "leading_group": "(digits, places) AS invoke(lambda t: CASE WHEN t < '1' THEN 0 ELSE "
    "((strlen(t) - 1) // 4 - places) * 10000 + CAST(left(t, (strlen(t) - 1) % 4 + 1) AS BIGINT) END, digits)",
    "small_leading_group": "(n, places) AS CASE WHEN n = 0 THEN 0 ELSE CASE WHEN n < 10000 THEN n "
    "WHEN n < 100000000 THEN 10000 + n // 10000 WHEN n < 1000000000000 THEN 20000 + n // 100000000 "
    "WHEN n < 10000000000000000 THEN 30000 + n // 1000000000000 ELSE 40000 + n // 10000000000000000 END "
    "- places * 10000 END",
    "small_quotient": f"(n, d, unit) AS CAST(n // d AS DECIMAL(38,24)) + CAST({_UPPER} AS DECIMAL(38,24)) + {_LOWER}",
    "rounded_quotient": "(a, factor, b) AS (a * factor + sign(a) * (abs(b) // 2)) // b",
    # The first step takes as many of the zeros as fit, and the second divides its remainder.
    "long_quotient": "(dividend, zeros, divisor) AS invoke(lambda ld, lz, lv: invoke(lambda fits: "
    "invoke(lambda head, rest: head // lv * rest + invoke(lambda r: rounded_quotient(r, rest, lv), head % lv), "
    "ld * ten_to(fits), ten_to(lz - fits)), least(lz, greatest(38 - strlen(CAST(ld AS VARCHAR)), 0))), "
    "dividend, zeros, divisor)",
}
MACROS = {name: Macro(name, body, lasting=True) for name, body in _BODIES.items()}


def divide(site: Site, widest: str) -> Value:
    """Divide the two arguments. `widest` is the larger of their printed scales, and the quotient's is never less."""
    left, right = site.args
    context = site.context
    if context.environment.careful:
        site.decline("of very large or very small values")
    context.gamble("Operator", _GAMBLE)
    context.macros |= MACROS
    shown = _places(leading_group(left), leading_group(right), widest)
    if unrounded := _by_reciprocal(left, right):
        return replace(unrounded, shown=shown)
    scale = max(_QUOTIENT_SCALE, left.scale, right.scale)

    def quotient(a: str, b: str, least: str, *scales: str) -> str:
        sides = left.derive(a), right.derive(b)
        sql = _of_any(context, *sides, least, scales, scale)
        small = small_quotient(*sides, least)
        return f"CASE WHEN {small[0]} THEN {small[1].sql} ELSE {sql} END" if small else sql

    is_long = right.scale > _SHORT_DIVISOR_SCALE or right.width - right.scale > _SHORT_DIVISOR_WIDTH
    scales = [f"least({side.shown}, {side.scale})" for side in site.args if is_long]
    sql = once(quotient, left.sql, right.sql, widest, *scales, always=True)
    near = f"({estimate(context, left)} / {estimate(context, right)})"
    return with_estimate(context, Value(sql, site.call.ty, width=38, scale=scale, shown=shown), near)


def _of_any(context: Context, left: Value, right: Value, least: str, scales: Sequence[str], scale: int) -> str:
    """Return the quotient of any operands. `p` is its number of places."""
    context.assumed.add(_GAMBLE)
    lost = f"CAST('{loss_message(_GAMBLE)}' AS HUGEINT)"
    rounded = _long("a", left, "b", right, *scales) if scales else _short("a", left, "b", right)
    size = f"abs(CAST(a AS DOUBLE) / CAST(b AS DOUBLE)) * 1e{right.scale - left.scale}"
    exact = (
        f"CASE WHEN p <= {scale} AND {size} < 0.99e{38 - scale} THEN {rounded} * ten_to({scale} - p) "
        f"WHEN a = 0 THEN a // b WHEN a // b IS NOT NULL THEN {lost} END"
    )
    places = _places(_group_by_text(left), _group_by_text(right), least)
    return with_point(f"invoke(lambda a, b, p: {exact}, {digits(left)}, {digits(right)}, {places})", 38, scale)


def from_digits(left: Value, right: Value, body: str) -> str:
    """Apply SQL to the quotient's digits `q` and its number of places `p`. Each operand prints all its own places."""
    places = _places(_group_by_text(left), _group_by_text(right), str(max(left.scale, right.scale)))
    rounded = f"long_quotient(a, p + {right.scale - left.scale}, b)"
    return f"invoke(lambda a, b, p: invoke(lambda q: {body}, {rounded}), {digits(left)}, {digits(right)}, {places})"


def small_quotient(left: Value, right: Value, least: str | None = None) -> tuple[str, Value] | None:
    """Return the condition under which 64-bit steps are enough, and their quotient. It has from 12 to 23 places."""
    scale = max(left.scale, right.scale)
    if scale > _SMALL_SCALE:
        return None
    least = least or str(scale)
    a, b = _size(left), _size(right)
    fits = f"{a} < 1e{_SMALL_DIGITS - scale} AND {b} < 9e{10 - scale} AND {least} < {_QUOTIENT_SCALE}"
    moderate = f"{a} < {b} * 1e7 AND ({a} > {b} * 1e-3 OR {a} = 0)"
    places = _places(_group_by_size(left), _group_by_size(right), least)
    unit = f"CAST(pow(10, greatest({_QUOTIENT_SCALE} - {places}, 0)) AS BIGINT)"
    operands = f"CAST({a} * 1e{scale} AS BIGINT), CAST({b} * 1e{scale} AS BIGINT), {unit}"
    sign = f"CAST(sign({left.sql}) * sign({right.sql}) AS DECIMAL(1,0))"
    signed = f"invoke(lambda n, d, unit: small_quotient(n, d, unit), {operands}) * {sign}"
    sql = f"CAST({signed} AS DECIMAL(38,{_QUOTIENT_SCALE}))"
    return f"{fits} AND {moderate}", Value(sql, left.ty, width=38, scale=_QUOTIENT_SCALE, shown=places)


def surely_unrounded(left: Value, right: Value) -> Value | None:
    """Return the product with a constant's reciprocal, if it fits whatever the dividend is."""
    if not right.text or not (product := _by_reciprocal(left, right)):
        return None
    if 10 ** (left.width - left.scale) > abs(Fraction(right.text)) * 10 ** (product.width - product.scale):
        return None
    return replace(product, shown=_places(leading_group(left), leading_group(right), str(max(left.scale, right.scale))))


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


def digits(value: Value) -> str:
    """Return the value as an integer, without its point."""
    if not value.scale:
        return f"CAST({value.sql} AS HUGEINT)"
    return f"CAST(replace(CAST({value.sql} AS VARCHAR), '.', '') AS HUGEINT)"


def _size(value: Value) -> str:
    return f"abs(CAST({value.sql} AS DOUBLE))"


def _places(left_group: str, right_group: str, least: str) -> str:
    """Return the quotient's scale. The million keeps the difference positive, where integer division rounds down."""
    return f"greatest(416 - 4 * (({left_group} - {right_group} + 999999) // 10000), {least})"


def leading_group(value: Value) -> str:
    """Return the weight times 10000, plus the leading base-10000 digit."""

    def group(sql: str) -> str:
        named = value.derive(sql)
        small = f"{_size(named)} < 1e{_SMALL_DIGITS - value.scale}"
        return f"CASE WHEN {small} THEN {_group_by_size(named)} ELSE {_group_by_text(named)} END"

    return once(group, value.sql) if value.scale <= _SMALL_SCALE else _group_by_text(value)


def _group_by_text(value: Value) -> str:
    text = f"ltrim(replace(CAST({value.sql} AS VARCHAR), '.', ''), '-0') || '{'0' * (-value.scale % 4)}'"
    return f"leading_group({text}, {(value.scale + 3) // 4})"


def _group_by_size(value: Value) -> str:
    padded = f"CAST({_size(value)} * 1e{value.scale} AS BIGINT) * {10 ** (-value.scale % 4)}"
    return f"invoke(lambda n: small_leading_group(n, {(value.scale + 3) // 4}), {padded})"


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
