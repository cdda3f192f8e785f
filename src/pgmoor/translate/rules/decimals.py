"""These rules hold a numeric as a DECIMAL that is wide enough, and the number of digits that PostgreSQL prints."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.translate.rules.base import Emit, Rule, Site, engine
from pgmoor.translate.rules.division import digits, divide
from pgmoor.translate.rules.mathematics.estimates import estimate, rounded_quickly, with_estimate
from pgmoor.translate.rules.mathematics.long_integers import long_arithmetic
from pgmoor.translate.rules.mathematics.roots import square_root
from pgmoor.translate.values import MAX_SCALE, Value, decimal, fit, once, unify, with_point

_NARROW = 18  # digits that DuckDB keeps in 64 bits, where it is several times faster
_INTEGER_WIDTHS = {"int2": 5, "int4": 10, "int8": 19}
_FLOAT_DIGITS = 15  # that a double always keeps
_FLOAT_SCALE = 22  # enough for the 15 digits of any float above 1e-8
_SHORT_PLACES = 6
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
    if long := long_arithmetic(site):
        return long
    context = site.context
    left, right = map(context.native, site.args)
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
    result = _number(site, f"CAST({operand} {site.name} {right.sql} AS DECIMAL({width},{scale}))", width, scale, shown)
    if site.name == "*" and (left.sql in context.estimates or right.sql in context.estimates):
        return with_estimate(context, result, f"({estimate(context, left)} * {estimate(context, right)})")
    return result


def _modulo(site: Site) -> Value:
    left, right = unify(site.context, site.args)
    return left.derive(f"({left.sql} % {right.sql})", _widest(left, right))


def _same_scale(template: str) -> Emit:
    return lambda site: site.args[0].derive(site.fill(template))


def _rounded(site: Site) -> Value:
    return _to_places(site, site.name, int(site.constant(1)) if len(site.args) > 1 else 0)


def _to_places(site: Site, name: str, places: int) -> Value:
    """Translate round, trunc, floor or ceil. Each works in a wider type, since 9.9 rounds to 10."""
    value = site.args[0]
    if not -18 <= places <= MAX_SCALE:
        site.decline(f"to {places} places")
    if places >= value.scale:
        return value.derive(value.sql, places)
    whole = max(value.width - value.scale, -places) + 1
    scale = max(places, 0)
    wide = decimal(value, fit(site.context, whole, value.scale), value.scale)
    width = fit(site.context, whole, scale)
    arguments = f"{wide}, {places}" if name in ("round", "trunc") else wide
    exact = f"CAST({name}({arguments}) AS DECIMAL({width},{scale}))"
    return _number(site, rounded_quickly(site.context, name, value, places, exact, width), width, scale)


def _resize(site: Site) -> Value:
    size = pg.numeric_size(int(site.constant(1)))
    if size is None or not 0 <= size[1] <= min(size[0], MAX_SCALE):
        site.decline("to a size that DuckDB lacks")
    value = site.args[0]
    width, scale = size
    if width > pg.MAX_DECIMAL_WIDTH:
        if width - scale <= value.width - value.scale:
            site.decline("to a size that DuckDB lacks")
        return _to_places(site, "round", scale)  # every value fits
    if scale < value.scale:
        roomy = decimal(value, fit(site.context, value.width - value.scale + 1, value.scale), value.scale)
        value = replace(value, sql=f"round({roomy}, {scale})", width=0)
    sql = rounded_quickly(site.context, "round", site.args[0], scale, decimal(value, width, scale), width)
    return _number(site, sql, width, scale)


def _from_integer(site: Site) -> Value:
    width = _INTEGER_WIDTHS[site.call.routine.arguments[0]]
    sql = f"CAST({site.sql[0]} AS DECIMAL({width},0))"
    site.context.integers[sql] = site.sql[0]
    return _number(site, sql, width, 0)


def _from_float(site: Site) -> Value:
    """PostgreSQL prints 15 digits of a float8 or 6 of a float4, and reads them back without trailing zeros."""
    kept = 15 if site.args[0].oid == pg.FLOAT8 else 6
    text = f"printf('%.{kept - 1}e', {{0}})"
    places = "greatest(strlen(rtrim(split_part(ltrim(t, '-'), 'e', 1), '0')) - 2 - split_part(t, 'e', 2)::INTEGER, 0)"
    shown = f"invoke(lambda t: CAST({places} AS INTEGER), {text})"
    kind = f"DECIMAL(38,{_FLOAT_SCALE})"
    usual = f"abs({{0}}) < 1e15 AND (abs({{0}}) >= 1e-7 OR {shown} <= {_FLOAT_SCALE})"
    usual = f"CASE WHEN isfinite({{0}}) THEN {usual} WHEN {{0}} IS NOT NULL THEN false END"
    sql = site.context.assuming(usual, f"CAST({text} AS {kind})", "a huge or tiny float as a numeric")
    shown = f"CASE WHEN isfinite({{0}}) THEN {shown} END"
    if kept == 15:  # most are the nearest double to a short decimal, which is found without printing
        short = [f"round({{0}} * 1e{n}) / 1e{n} = {{0}}" for n in range(_SHORT_PLACES + 1)]
        is_short = f"abs({{0}}) < 1e{15 - _SHORT_PLACES} AND {short[-1]}"
        exact = with_point(f"CAST(round({{0}} * 1e{_SHORT_PLACES}) AS BIGINT)", _NARROW, _SHORT_PLACES)
        sql = f"CASE WHEN {is_short} THEN CAST({exact} AS {kind}) ELSE {sql} END"
        arms = " ".join(f"WHEN {test} THEN {n}" for n, test in enumerate(short))
        shown = f"CASE WHEN {is_short} THEN CASE {arms} END ELSE {shown} END"
    double = f"CAST({site.sql[0]} AS DOUBLE)"
    result = _number(site, once(sql.format, double), 38, _FLOAT_SCALE, once(shown.format, double))
    return with_estimate(site.context, result, double) if kept == 15 else result


def _whole_quotient(site: Site) -> Value:
    left, right = (digits(value) for value in unify(site.context, site.args))
    site.context.risks = True  # of a quotient beyond 38 digits
    return _number(site, f"CAST({left} // {right} AS DECIMAL(38,0))", 38, 0)


def _least_scale(value: Value) -> str:
    return f"CAST(strlen(rtrim(split_part(CAST({value.sql} AS VARCHAR), '.', 2), '0')) AS INTEGER)"


def _scale(site: Site) -> str:
    return f"CASE WHEN {site.sql[0]} IS NOT NULL THEN CAST({site.args[0].shown} AS INTEGER) END"


def _to_float(site: Site) -> str:
    # Up to 15 digits the conversion is one exact division. Beyond that only parsing rounds correctly.
    value = site.args[0]
    parsed = f"CAST(CAST({{0}} AS VARCHAR) AS {engine(site.name)})"
    if site.call.ty.oid != pg.FLOAT8 or value.scale > _FLOAT_DIGITS:
        return site.fill(parsed)
    if value.width <= _FLOAT_DIGITS:
        return site.fill("CAST({0} AS DOUBLE)")
    bound = 10 ** (_FLOAT_DIGITS - value.scale)
    return site.fill(f"CASE WHEN {{0}} > -{bound} AND {{0}} < {bound} THEN CAST({{0}} AS DOUBLE) ELSE {parsed} END")


def rules() -> Iterator[Rule]:
    for operator in "+-*":
        yield Rule(f"{operator}(numeric,numeric)", _arithmetic, any_form=True)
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
    sizes = tuple(str(pg.numeric_typmod(*size)) for size in ((30, 1), (30, 6), (4, 0), (65, 0)))
    yield Rule("numeric(numeric,int4)", _resize, "up to 36 digits after the point", samples={1: sizes}, raises=True)
    for name in _INTEGER_WIDTHS:
        yield Rule(f"numeric({name})", _from_integer)
        yield Rule(f"{name}(numeric)", f"CAST(CAST({{0}} AS HUGEINT) AS {engine(name)})", raises=True)
    for name in ("float4", "float8"):
        yield Rule(f"numeric({name})", _from_float, "below 1e15, with up to 22 digits after the point")
    yield Rule("div(numeric,numeric)", _whole_quotient, raises=True)
    yield Rule("sqrt(numeric)", lambda site: square_root(site.context, site.args[0]), "up to 24 digits after the point")
    yield Rule("scale(numeric)", _scale)
    yield Rule("min_scale(numeric)", lambda site: _least_scale(site.args[0]))
    yield Rule("trim_scale(numeric)", lambda site: site.args[0].derive(site.sql[0], _least_scale(site.args[0])))
    yield Rule("float8(numeric)", _to_float)
    yield Rule("float4(numeric)", _to_float)
