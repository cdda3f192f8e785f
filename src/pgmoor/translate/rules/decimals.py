"""These rules hold a numeric as a DECIMAL that is wide enough, and the number of digits that PostgreSQL prints."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.translate.rules.base import Emit, Rule, Site, engine
from pgmoor.translate.rules.division import divide
from pgmoor.translate.values import MAX_SCALE, Value, decimal, fit, unify

_NARROW = 18  # digits that DuckDB keeps in 64 bits, where it is several times faster
_INTEGER_WIDTHS = {"int2": 5, "int4": 10, "int8": 19}
_PLACES = {1: ("0", "1", "5", "-1")}


def _number(site: Site, sql: str, width: int, scale: int, shown: int | str | None = None) -> Value:
    return Value(sql, site.call.ty, width=width, scale=scale, shown=scale if shown is None else shown)


def _combined(left: Value, right: Value, template: str, static: Callable[[int, int], int]) -> int | str:
    if isinstance(left.shown, int) and isinstance(right.shown, int):
        return static(left.shown, right.shown)
    return template.format(left.shown, right.shown)


def _widest(left: Value, right: Value) -> int | str:
    return _combined(left, right, "greatest({}, {})", max)


def _arithmetic(site: Site) -> Value:
    left, right = site.args
    context = site.context
    wholes = (left.width - left.scale, right.width - right.scale)
    if site.name == "*":
        scale = left.scale + right.scale
        width = fit(context, sum(wholes), scale)
        shown = _combined(left, right, "({} + {})", int.__add__)
    else:
        scale = max(left.scale, right.scale)
        width = fit(context, max(wholes) + 1, scale)
        shown = _widest(left, right)
    operand = left.sql
    if width > _NARROW >= max(left.width, right.width):
        # Real values are far below their declared size. An aggregate's result is small, so holding it back is free.
        if context.aggregating and scale <= 8 and not context.environment.careful:
            context.gamble("Type", "numeric")
            width = _NARROW
        else:
            operand = decimal(left, _NARROW + 1, left.scale)
    return _number(site, f"CAST({operand} {site.name} {right.sql} AS DECIMAL({width},{scale}))", width, scale, shown)


def _modulo(site: Site) -> Value:
    left, right = unify(site.context, site.args)
    return left.derive(f"({left.sql} % {right.sql})", _widest(left, right))


def _same_scale(template: str) -> Emit:
    return lambda site: site.args[0].derive(site.fill(template))


def _rounded(site: Site) -> Value:
    """Translate round, trunc, floor or ceil. Each works in a wider type, since 9.9 rounds to 10."""
    value = site.args[0]
    places = int(site.constant(1)) if len(site.args) > 1 else 0
    if not -18 <= places <= MAX_SCALE:
        site.decline(f"to {places} places")
    if places >= value.scale:
        return value.derive(value.sql, places)
    whole = max(value.width - value.scale, -places) + 1
    scale = max(places, 0)
    wide = decimal(value, fit(site.context, whole, value.scale), value.scale)
    width = fit(site.context, whole, scale)
    arguments = f"{wide}, {places}" if site.name in ("round", "trunc") else wide
    return _number(site, f"CAST({site.name}({arguments}) AS DECIMAL({width},{scale}))", width, scale)


def _resize(site: Site) -> Value:
    size = pg.numeric_size(int(site.constant(1)))
    if size is None or not 0 <= size[1] <= min(size[0], MAX_SCALE) or size[0] > pg.MAX_DECIMAL_WIDTH:
        site.decline("to a size that DuckDB lacks")
    value = site.args[0]
    width, scale = size
    if scale < value.scale:
        roomy = decimal(value, fit(site.context, value.width - value.scale + 1, value.scale), value.scale)
        value = replace(value, sql=f"round({roomy}, {scale})", width=0)
    return _number(site, decimal(value, width, scale), width, scale)


def _from_integer(site: Site) -> Value:
    width = _INTEGER_WIDTHS[site.call.routine.arguments[0]]
    return _number(site, f"CAST({site.sql[0]} AS DECIMAL({width},0))", width, 0)


def _to_float(site: Site) -> str:
    # Up to 15 digits the conversion is one exact division. Beyond that only parsing rounds correctly.
    exact = site.args[0].width <= 15 and site.call.ty.oid == pg.FLOAT8
    return f"CAST({site.sql[0] if exact else f'CAST({site.sql[0]} AS VARCHAR)'} AS {engine(site.name)})"


def rules() -> Iterator[Rule]:
    for operator in "+-*":
        yield Rule(f"{operator}(numeric,numeric)", _arithmetic)
    quotients = "quotients between 1e-8 and 1e14, or 1e12 for some constant divisors"
    yield Rule("/(numeric,numeric)", lambda site: divide(site, str(_widest(*site.args))), quotients)
    yield Rule("%(numeric,numeric)", _modulo, raises=True)
    yield Rule("mod(numeric,numeric)", _modulo, raises=True)
    yield Rule("-(numeric)", _same_scale("- {0}"))
    yield Rule("abs(numeric)", _same_scale("abs({0})"))
    yield Rule("sign(numeric)", lambda site: _number(site, site.fill("CAST(sign({0}) AS DECIMAL(1,0))"), 1, 0))
    for name in ("round", "trunc", "floor", "ceil", "ceiling"):
        yield Rule(f"{name}(numeric)", _rounded)
    for name in ("round", "trunc"):
        yield Rule(f"{name}(numeric,int4)", _rounded, "a constant number of places", samples=_PLACES)
    sizes = tuple(str(pg.numeric_typmod(*size)) for size in ((30, 1), (30, 6), (4, 0)))
    yield Rule("numeric(numeric,int4)", _resize, "up to 38 digits", samples={1: sizes}, raises=True)
    for name in _INTEGER_WIDTHS:
        yield Rule(f"numeric({name})", _from_integer)
        yield Rule(f"{name}(numeric)", f"CAST(CAST({{0}} AS HUGEINT) AS {engine(name)})", raises=True)
    yield Rule("float8(numeric)", _to_float)
    yield Rule("float4(numeric)", _to_float)
