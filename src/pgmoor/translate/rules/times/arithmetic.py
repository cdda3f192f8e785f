"""These rules add to dates and times, take their differences, and put them in bins and series."""

from collections.abc import Iterator
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.translate.literals import interval_parts
from pgmoor.translate.rules.base import Emit, Rule, Site, quoted
from pgmoor.translate.rules.times.conversions import local
from pgmoor.translate.rules.times.limits import checked, ordinary, unless_infinite
from pgmoor.translate.rules.times.parts import DAY, floor_mod, interval, time_of_day, with_parts
from pgmoor.translate.values import Value, let
from pgmoor.translate.zones import from_utc, to_instant, to_local, to_utc

_LONGEST_STRIDE = 100 * 366 * DAY
_LONGEST_SERIES = 10_000  # DuckDB makes each one whole, as a list


def _shift(template: str) -> Emit:
    return lambda site: checked(site.context, site.fill(template))


def _commuted(emit: Emit) -> Emit:
    return lambda site: emit(replace(site, args=site.args[::-1]))


def _clock(value: Value) -> str:
    return to_utc(value.sql) if value.oid == pg.TIMESTAMPTZ else value.sql


def _shift_instant(site: Site) -> str:
    """Months, then days, move the local clock, each with its own way back to an instant. The rest is elapsed time."""
    context, (start, span) = site.context, site.args
    if not context.environment.zone.transitions:
        return to_instant(context, checked(context, f"({to_local(context, start.sql)} {site.name} {span.sql})"))

    def on_clock(instant: str, step: str) -> str:
        return to_instant(context, f"({to_local(context, instant)} {site.name} {step})")

    def elapsed(instant: str, micros: str) -> str:
        return from_utc(checked(context, f"({to_utc(instant)} {site.name} {interval(micros=micros)})"))

    def if_any(count: str, step: str, instant: str) -> str:
        return let(lambda t: f"CASE WHEN {count} = 0 THEN {t} ELSE {on_clock(t, step)} END", instant)

    def varying(months: str, days: str, micros: str, t: str) -> str:
        return elapsed(if_any(days, interval(days=days), if_any(months, interval(months), t)), micros)

    if span.text is None:
        return with_parts(varying, span, start.sql)
    months, days, micros = interval_parts(span.text)
    instant = on_clock(start.sql, interval(str(months))) if months else start.sql
    return elapsed(on_clock(instant, interval(days=str(days))) if days else instant, str(micros))


def _shift_time(site: Site) -> str:
    def moved(_months: str, _days: str, micros: str, time: str) -> str:
        return time_of_day(floor_mod(f"epoch_us({time}) {site.name} {micros} % {DAY}", DAY))

    return with_parts(moved, site.args[1], site.sql[0])


def _difference(site: Site) -> str:
    def difference(a: str, b: str) -> str:
        sql = f"make_timestamp(epoch_us({a})) - make_timestamp(epoch_us({b}))"
        fits = f"isfinite({a}) AND isfinite({b}) AND abs(epoch_us({a})) < {2**62} AND abs(epoch_us({b})) < {2**62}"
        return site.context.assuming(fits, sql, "infinite or far-off values")

    return let(difference, *site.sql)


def _age(site: Site) -> str:
    context = site.context

    def between_clocks(a: str, b: str) -> str:
        return ordinary(context, a, ordinary(context, b, f"age({a}, {b})"))

    def between_instants(a: str, b: str) -> str:
        def in_order(x: str, y: str) -> str:
            # PostgreSQL takes the sign from the instants, and the fields from the clock.
            return context.assuming(f"({a} < {b}) = ({x} < {y})", between_clocks(x, y), "an age in a repeated hour")

        return let(in_order, to_local(context, a), to_local(context, b))

    if site.args[0].oid == pg.TIMESTAMPTZ and context.environment.zone.transitions:
        return let(between_instants, *site.sql)
    return let(between_clocks, *(local(context, arg) for arg in site.args))


def _bin(site: Site) -> str:
    months, days, micros = interval_parts(site.constant(0))
    stride = days * DAY + micros
    if months or min(days, micros) < 0 or not 0 < stride <= _LONGEST_STRIDE:
        site.decline("with this stride")

    def binned(t: str, origin: str) -> str:
        start = f"make_timestamp(epoch_us({t}) - {floor_mod(f'epoch_us({t}) - epoch_us({origin})', stride)})"
        finite = unless_infinite(site.context, t, start)
        return ordinary(site.context, origin, f"CASE WHEN {origin} IS NOT NULL THEN {finite} END")

    clock = let(binned, _clock(site.args[1]), _clock(site.args[2]))
    return from_utc(clock) if site.call.ty.oid == pg.TIMESTAMPTZ else clock


def _overlaps(site: Site) -> str:
    """A period's ends may come in either order. If one is NULL, the other is its start."""

    def ends(a: str, b: str) -> tuple[str, str]:
        return f"least({a}, {b})", f"CASE WHEN {a} < {b} THEN {b} WHEN {a} >= {b} THEN {a} END"

    def overlap(start1: str, end1: str, start2: str, end2: str) -> str:
        inside = f"{start1} > {start2} AND {start1} < {end2} OR {start2} > {start1} AND {start2} < {end1}"
        return (
            f"CASE WHEN {inside} THEN true WHEN {end1} IS NOT NULL AND {end2} IS NOT NULL THEN {start1} = {start2} END"
        )

    return let(lambda a, b, c, d: let(overlap, *ends(a, b), *ends(c, d)), *site.sql)


def _series(site: Site) -> str:
    context = site.context
    months, days, micros = parts = interval_parts(site.constant(2))
    if not any(parts) or min(parts) < 0 < max(parts):
        site.decline("with this step")
    zoned = site.call.ty.oid == pg.TIMESTAMPTZ
    if zoned and (months or days) and context.environment.zone.transitions:
        site.decline("by days or months in a zone whose offset changes")
    on_clock = zoned and bool(months)
    reach = min(abs((months * 28 + days) * DAY + micros) * _LONGEST_SERIES, 2**62)

    def listed(first: str, last: str) -> str:
        short = f"abs(epoch_us({last}) - epoch_us({first})) < {reach}"
        sql = context.assuming(short, f"generate_series({first}, {last}, {site.sql[2]})", "a long series")
        return ordinary(context, first, ordinary(context, last, sql))

    items = let(listed, *(to_local(context, end.sql) if on_clock else _clock(end) for end in site.args[:2]))
    if zoned:
        offset = context.environment.zone.offsets[0] if on_clock else 0
        items = f"list_transform({items}, lambda item: make_timestamptz(epoch_us(item) - ({offset}000000)))"
    return f"unnest({items})"


def _shift_rules() -> Iterator[Rule]:
    for sign in "+-":
        yield Rule(f"{sign}(date,int4)", _shift(f"{{0}} {sign} {{1}}"))
        yield Rule(f"{sign}(date,interval)", _shift(f"CAST({{0}} AS TIMESTAMP) {sign} {{1}}"))
        yield Rule(f"{sign}(timestamp,interval)", _shift(f"{{0}} {sign} {{1}}"))
        yield Rule(f"{sign}(timestamptz,interval)", _shift_instant)
        yield Rule(f"{sign}(time,interval)", _shift_time)
    yield Rule("+(date,time)", _shift("CAST({0} AS TIMESTAMP) + to_microseconds(epoch_us({1}))"))


def rules() -> Iterator[Rule]:
    for rule in _shift_rules():
        yield rule
        sign, _, types = rule.signature[:-1].partition("(")
        if sign == "+" and not isinstance(rule.emit, str):
            yield Rule(f"+({','.join(reversed(types.split(',')))})", _commuted(rule.emit))
    infinite = "(isinf({0}) OR isinf({1})) AND {0} <> {1} IS NOT NULL"
    yield Rule("-(date,date)", "CAST({0} - {1} AS INTEGER)", fails=infinite)
    yield Rule("-(time,time)", "to_microseconds(epoch_us({0}) - epoch_us({1}))")
    yield Rule("overlaps(time,time,time,time)", _overlaps)
    strides = {0: quoted("15 minutes", "7 days", "0.7 seconds")}
    period = {2: quoted("2000-02-29"), 3: ("NULL", *quoted("1950-01-01"))}
    for name in ("timestamp", "timestamptz"):
        yield Rule(f"-({name},{name})", _difference, "not for infinite values")
        yield Rule(f"age({name},{name})", _age)
        yield Rule(f"date_bin(interval,{name},{name})", _bin, "a constant stride", samples=strides)
        yield Rule(f"overlaps({name},{name},{name},{name})", _overlaps, samples=period)
        note = "a constant step, and up to 10,000 values for each row"
        yield Rule(f"generate_series({name},{name},interval)", _series, note, expands=True)
