"""numeric, as a DECIMAL that is wide enough and the number of digits that PostgreSQL would print."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.translate.rules.base import Emit, Rule, Site, engine
from pgmoor.translate.rules.numbers import raising
from pgmoor.translate.values import MAX_SCALE, Value, decimal, fit, once, unify, with_point

_NARROW = 18  # digits that DuckDB keeps in 64 bits, where it is several times faster
_INTEGER_WIDTHS = {"int2": 5, "int4": 10, "int8": 19}
_QUOTIENT_SCALE = 24  # enough for what PostgreSQL prints of any quotient above 1e-8
_MAX_DIVISOR_SCALE = 12
_PLACES = {1: ("0", "1", "5", "-1")}

# Division on the operands' digits (a, b) and their scales. PostgreSQL picks the quotient's scale from the leading
# base-10000 digit of each operand, aiming at 16 significant digits: see select_div_scale in its numeric.c.
_MACROS = {
    "ten_to": f"(n) AS coalesce(CAST('{[10**n for n in range(39)]}' AS HUGEINT[])[n + 1], CAST('none' AS HUGEINT))",
    "leading_group": "(digits, scale) AS list_transform("
    "[CAST(abs(digits) AS VARCHAR) || repeat('0', (4 - scale % 4) % 4)], lambda t: CASE WHEN t[1] = '0' THEN 0 "
    "ELSE ((length(t) - 1) // 4 - (scale + 3) // 4) * 10000 "
    "+ CAST(left(t, (length(t) - 1) % 4 + 1) AS INTEGER) END)[1]",
    "quotient_scale": "(a, sa, b, sb) AS "
    "16 - 4 * CAST(floor((leading_group(a, sa) - leading_group(b, sb) - 1) / 10000) AS INTEGER)",
    "rounded_quotient": "(a, b) AS sign(a) * sign(b) * ((abs(a) + abs(b) // 2) // abs(b))",
}


def _number(site: Site, sql: str, width: int, scale: int, shown: str) -> Value:
    return Value(sql, site.call.ty, width=width, scale=scale, shown=shown)


def _combined(left: Value, right: Value, template: str, static: Callable[[int, int], int]) -> str:
    if left.varies or right.varies:
        return template.format(left.shown, right.shown)
    return str(static(int(left.shown), int(right.shown)))


def _widest(left: Value, right: Value) -> str:
    return _combined(left, right, "greatest({}, {})", max)


def _arithmetic(site: Site) -> Value:
    left, right = site.args
    operator, context = site.call.routine.name, site.context
    wholes = (left.width - left.scale, right.width - right.scale)
    if operator == "*":
        whole, scale = sum(wholes), left.scale + right.scale
        shown = _combined(left, right, "({} + {})", int.__add__)
    else:
        whole, scale, shown = max(wholes) + 1, max(left.scale, right.scale), _widest(left, right)
    width = fit(context, whole, scale)
    operand = left.sql
    if width > _NARROW >= max(left.width, right.width):
        # Real values are far below their declared size. An aggregate's result is small, so holding it back is free.
        if context.aggregating and scale <= 8 and not context.environment.careful:
            context.gamble("Type", "numeric")
            width = _NARROW
        else:
            operand = decimal(left, _NARROW + 1, left.scale)
    return _number(site, f"CAST({operand} {operator} {right.sql} AS DECIMAL({width},{scale}))", width, scale, shown)


def _digits(value: Value) -> str:
    """The value as an integer, without its point."""
    if not value.scale:
        return f"CAST({value.sql} AS HUGEINT)"
    return f"CAST(replace(CAST({value.sql} AS VARCHAR), '.', '') AS HUGEINT)"


def _divide(site: Site) -> Value:
    left, right = site.args
    context = site.context
    if right.scale > _MAX_DIVISOR_SCALE:
        site.decline("by a value with many digits after the point")
    if context.environment.careful:
        site.decline("of very large or very small values")
    context.gamble("Operator", "numeric division")
    context.macros |= {name: f"CREATE OR REPLACE TEMP MACRO {name}{body}" for name, body in _MACROS.items()}
    scale = max(_QUOTIENT_SCALE, left.scale)

    def places(a: str, b: str, least: str) -> str:
        return f"greatest(quotient_scale({a}, {left.scale}, {b}, {right.scale}), {least})"

    def quotient(a: str, b: str, least: str) -> str:
        shift = f"p + {right.scale - left.scale}"
        rounded = f"rounded_quotient({a} * ten_to(greatest({shift}, 0)), {b} * ten_to(greatest(-({shift}), 0)))"
        exact = f"CASE WHEN p > {scale} THEN error('not exact') ELSE {rounded} * ten_to({scale} - p) END"
        return (
            f"CASE WHEN {a} IS NULL OR {b} IS NULL THEN NULL WHEN {b} = 0 THEN error('division by zero') "
            f"WHEN {a} = 0 THEN 0 ELSE list_transform([{places(a, b, least)}], lambda p: {exact})[1] END"
        )

    operands = (_digits(left), _digits(right), _widest(left, right))
    sql = with_point(once(quotient, *operands, always=True), 38, scale)
    return _number(site, sql, 38, scale, once(places, *operands, always=True))


def _modulo(site: Site) -> Value:
    left, right = unify(site.context, site.args)
    site.context.raises = True
    return left.derive(f"({left.sql} % {right.sql})", _widest(left, right))


def _same_scale(template: str) -> Emit:
    return lambda site: site.args[0].derive(site.fill(template))


def _rounded(site: Site) -> Value:
    """round, trunc, floor and ceil. Each works in a wider type, since 9.9 rounds to 10."""
    value, name = site.args[0], site.call.routine.name
    places = int(site.constant(1)) if len(site.args) > 1 else 0
    if not -18 <= places <= MAX_SCALE:
        site.decline(f"to {places} places")
    if places >= value.scale:
        return value.derive(value.sql, str(places))
    whole, scale = max(value.width - value.scale, -places) + 1, max(places, 0)
    wide = decimal(value, fit(site.context, whole, value.scale), value.scale)
    width = fit(site.context, whole, scale)
    call = f"{name}({wide}, {places})" if name in ("round", "trunc") else f"{name}({wide})"
    return _number(site, f"CAST({call} AS DECIMAL({width},{scale}))", width, scale, str(scale))


def _resize(site: Site) -> Value:
    size = pg.numeric_size(int(site.constant(1)))
    if size is None or not 0 <= size[1] <= min(size[0], MAX_SCALE) or size[0] > pg.MAX_DECIMAL_WIDTH:
        site.decline("to a size that DuckDB lacks")
    value, (width, scale) = site.args[0], size
    if scale < value.scale:
        roomy = decimal(value, fit(site.context, value.width - value.scale + 1, value.scale), value.scale)
        value = replace(value, sql=f"round({roomy}, {scale})", width=0)
    site.context.raises = True
    return _number(site, decimal(value, width, scale), width, scale, str(scale))


def _from_integer(width: int) -> Emit:
    return lambda site: _number(site, f"CAST({site.sql[0]} AS DECIMAL({width},0))", width, 0, "0")


def _to_float(site: Site) -> str:
    # Up to 15 digits the conversion is one exact division. Beyond that only parsing rounds correctly.
    exact = site.args[0].width <= 15 and site.call.ty.oid == pg.FLOAT8
    return f"CAST({site.sql[0] if exact else f'CAST({site.sql[0]} AS VARCHAR)'} AS {engine(site.call.routine.name)})"


def rules() -> Iterator[Rule]:
    for operator in "+-*":
        yield Rule(f"{operator}(numeric,numeric)", _arithmetic)
    yield Rule("/(numeric,numeric)", _divide, "quotients between 1e-8 and 1e14")
    yield Rule("%(numeric,numeric)", _modulo)
    yield Rule("mod(numeric,numeric)", _modulo)
    yield Rule("-(numeric)", _same_scale("- {0}"))
    yield Rule("abs(numeric)", _same_scale("abs({0})"))
    yield Rule("sign(numeric)", lambda site: _number(site, site.fill("CAST(sign({0}) AS DECIMAL(1,0))"), 1, 0, "0"))
    for name in ("round", "trunc", "floor", "ceil", "ceiling"):
        yield Rule(f"{name}(numeric)", _rounded)
    for name in ("round", "trunc"):
        yield Rule(f"{name}(numeric,int4)", _rounded, "a constant number of places", samples=_PLACES)
    sizes = tuple(str(pg.numeric_typmod(*size)) for size in ((30, 1), (30, 6), (4, 0)))
    yield Rule("numeric(numeric,int4)", _resize, "up to 38 digits", samples={1: sizes})
    for name, width in _INTEGER_WIDTHS.items():
        yield Rule(f"numeric({name})", _from_integer(width))
        yield Rule(f"{name}(numeric)", raising(f"CAST(CAST({{0}} AS HUGEINT) AS {engine(name)})"))
    yield Rule("float8(numeric)", _to_float)
    yield Rule("float4(numeric)", _to_float)
