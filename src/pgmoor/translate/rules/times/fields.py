"""These rules read a field of a date, time or interval, or cut off the fields below one."""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.rules.times.conversions import local, named_zone
from pgmoor.translate.rules.times.limits import expect_no_overflow, ordinary, unless_infinite
from pgmoor.translate.rules.times.parts import HOUR, MINUTE, SECOND, interval, with_parts
from pgmoor.translate.values import Value, let, with_point
from pgmoor.translate.zones import from_utc, midnight, offset_at, to_instant, to_local, to_utc

_MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120, "century": 1200, "millennium": 12_000}
_MICROS = {"microseconds": 1, "milliseconds": 1000, "second": SECOND, "minute": MINUTE, "hour": HOUR}
_SCALES = {"second": 6, "milliseconds": 3, "epoch": 6}
_OFFSETS = {"timezone": "{}", "timezone_hour": "{} // 3600", "timezone_minute": "{} // 60 % 60"}
_CALENDAR = (*_MONTHS, "week", "day", "dow", "isodow", "doy", "isoyear")
_UNITS = (*_MICROS, "day", "week", *_MONTHS)
_FIELDS = {
    "date": (*_CALENDAR, "epoch", "julian"),
    "time": (*_MICROS, "epoch"),
    "timestamp": (*_CALENDAR, *_MICROS, "epoch"),
    "timestamptz": (*_CALENDAR, *_MICROS, "epoch", *_OFFSETS),
    "interval": (*_MONTHS, "day", *_MICROS, "epoch"),
}
_OTHER_NAMES = {
    "microseconds": "microsecond us usec usecs",
    "milliseconds": "millisecond ms msec msecs",
    "second": "seconds s sec secs",
    "minute": "minutes m min mins",
    "hour": "hours h hr hrs",
    "day": "days d",
    "week": "weeks w",
    "month": "months mon mons",
    "quarter": "qtr",
    "year": "years y yr yrs",
    "decade": "decades",
    "century": "centuries",
    "millennium": "millennia",
}
_NAMES = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}


def _field(site: Site, known: tuple[str, ...]) -> str:
    name = site.constant(0)
    field = _NAMES.get(name.lower(), name.lower())
    return field if field in known and name.isascii() else site.decline(f"of the field {name}")


def _of_clock(field: str, sql: str) -> str:
    """Return the digits of a field, without their point."""
    if field == "epoch":
        return f"epoch_us({sql})"
    return f"datepart('{'microseconds' if field in _SCALES else field}', {sql})"


def _of_instant(site: Site, field: str) -> str:
    context, value = site.context, site.args[1]
    if field in _OFFSETS:
        return f"({_OFFSETS[field].format(offset_at(context, value.sql))})"
    if value.oid == pg.DATE and field in ("epoch", "julian"):
        template = "CAST({} - DATE '1970-01-01' AS BIGINT) " + ("* 86400" if field == "epoch" else "+ 2440588")
        return let(lambda day: ordinary(context, day, template.format(day)), value.sql)
    if field == "epoch":
        clock = to_utc(value.sql) if value.oid == pg.TIMESTAMPTZ else value.sql
    else:
        clock = value.local_date() if field in _CALENDAR and value.local_date else local(context, value)
    return let(lambda t: ordinary(context, t, _of_clock(field, t)), clock)


def _of_interval(site: Site, field: str) -> str:
    span = site.args[1]
    if field == "epoch":
        expect_no_overflow(site.context)
        return with_parts(
            lambda m, d, us: f"(({m} // 12 * 1461 + {m} % 12 * 120 + {d} * 4) * 21600000000 + {us})", span
        )
    if field == "quarter":
        # PostgreSQL 18 changed the quarter of a negative interval.
        gamble = "the quarter of a negative interval"
        return with_parts(lambda m, *_: site.context.assuming(f"{m} >= 0", f"{m} % 12 // 3 + 1", gamble), span)
    if field in ("decade", "century", "millennium"):
        return f"(datepart('year', {span.sql}) // {_MONTHS[field] // 12})"
    return _of_clock(field, span.sql)


def _float_seconds(months: str, days: str, micros: str) -> str:
    """PostgreSQL adds up the floats in this order."""
    terms = (f"{months} // 12 * 31557600", f"{months} % 12 * 2592000", f"{days} * 86400")
    return f"(CAST({micros} AS DOUBLE) / 1e6 + {' + '.join(f'CAST({term} AS DOUBLE)' for term in terms)})"


def _extract(site: Site) -> Value | str:
    value = site.args[1]
    field = _field(site, _FIELDS[pg.BUILTINS[value.oid].name])
    scale = 0 if value.oid == pg.DATE else _SCALES.get(field, 0)
    as_float = site.call.ty.oid == pg.FLOAT8
    if value.oid == pg.INTERVAL and field == "epoch" and as_float:
        return with_parts(_float_seconds, value)
    if value.oid == pg.TIME:
        digits = _of_clock(field, value.sql)
    else:
        digits = (_of_interval if value.oid == pg.INTERVAL else _of_instant)(site, field)
    if not as_float:
        width = 18 if field == "epoch" else 10 if value.oid == pg.INTERVAL else 8
        return Value(with_point(digits, width, scale), site.call.ty, width=width, scale=scale, shown=scale)
    if field in ("second", "milliseconds"):  # PostgreSQL adds the fraction to whole seconds, rounding twice
        return let(lambda us: f"({us} // {SECOND} * {10 ** (6 - scale)} + {us} % {SECOND} / {10**scale})", digits)
    return f"(CAST({digits} AS DOUBLE) / {10**scale})"


def _start(unit: str, clock: str) -> str:
    if unit in ("century", "millennium"):  # they start with the year 1, and DuckDB's with the year 0
        years = _MONTHS[unit] // 12
        return f"CAST(make_date((year({clock}) - 1) // {years} * {years} + 1, 1, 1) AS TIMESTAMP)"
    return f"CAST(date_trunc('{unit}', {clock}) AS TIMESTAMP)"


def _truncate(site: Site) -> Value | str:
    context, value = site.context, site.args[1]
    unit = _field(site, _UNITS)

    def truncated(clock: str) -> str:
        return let(lambda t: unless_infinite(context, t, _start(unit, t)), clock)

    if value.oid == pg.TIMESTAMP:
        return truncated(value.sql)
    zone = named_zone(site, 2) if len(site.args) == 3 else context.environment.zone

    def keeping_offset(instant: str) -> str:
        def cut(t: str) -> str:
            return ordinary(context, t, f"epoch_us({instant}) - (epoch_us({t}) - epoch_us({_start(unit, t)}))")

        micros = let(cut, to_local(context, instant, zone))
        return f"CASE WHEN isinf({instant}) THEN {instant} ELSE make_timestamptz({micros}) END"

    if unit in _MICROS:
        # Where every offset is a multiple of the unit, the clock shows the same remainder as UTC.
        aligned = all(offset * SECOND % _MICROS[unit] == 0 for offset in zone.offsets)
        return from_utc(truncated(to_utc(value.sql))) if aligned else let(keeping_offset, value.sql)
    if zone != context.environment.zone:
        return to_instant(context, truncated(to_local(context, value.sql, zone)), zone)
    clock = f"CAST({value.local_date()} AS TIMESTAMP)" if value.local_date else to_local(context, value.sql)
    return midnight(context, f"CAST({truncated(clock)} AS DATE)", site.call.ty)


def _truncate_interval(site: Site) -> str:
    unit = _field(site, (*_MICROS, "day", *_MONTHS))

    def truncated(months: str, days: str, micros: str) -> str:
        if unit in _MONTHS:
            return interval(f"{months} - {months} % {_MONTHS[unit]}")
        return interval(months, days, f"{micros} - {micros} % {_MICROS[unit]}" if unit in _MICROS else None)

    return with_parts(truncated, site.args[1])


def rules() -> Iterator[Rule]:
    for name, known in _FIELDS.items():
        for function in ("extract", "date_part"):
            note = "the fields " + ", ".join(known)
            yield Rule(f"{function}(text,{name})", _extract, note, samples={0: quoted(*known)})
    for name in ("date", "timestamp", "timestamptz"):
        yield Rule(f"isfinite({name})", "isfinite({0})")
    units = {0: quoted(*_UNITS)}
    for name in ("timestamp", "timestamptz"):
        yield Rule(f"date_trunc(text,{name})", _truncate, "a constant unit", samples=units)
    in_utc = {0: quoted("hour", "week"), 2: quoted("UTC")}
    yield Rule("date_trunc(text,timestamptz,text)", _truncate, "a constant unit and zone", samples=in_utc)
    yield Rule("date_trunc(text,interval)", _truncate_interval, "a constant unit", samples=units)
