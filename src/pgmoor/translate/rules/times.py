"""These rules cover dates, times and intervals. The calendars agree from the year 1 to 9999; PostgreSQL does others."""

import re
from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.literals import interval_parts
from pgmoor.translate.rules.base import Emit, Rule, Site, quoted
from pgmoor.translate.values import Context, Value, once, with_point
from pgmoor.translate.zones import from_utc, midnight, to_instant, to_local, to_utc

_UNUSUAL = "a date that is infinite, or outside the years 1 to 9999"
_CALENDAR = ("year", "quarter", "month", "week", "day", "dow", "isodow", "doy", "isoyear", "decade")
_CLOCK = {"hour": 0, "minute": 0, "second": 6, "milliseconds": 3, "microseconds": 0}  # with the scale of each
_UNITS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
_FORMATS = {
    **{"YYYY": "%Y", "MM": "%m", "DDD": "%j", "DD": "%d", "HH24": "%H", "HH12": "%I", "MI": "%M", "SS": "%S"},
    **{"US": "%f", "MS": "%g", "IYYY": "%G", "IW": "%V", "Mon": "%b", "Dy": "%a", "AM": "%p", "PM": "%p"},
    **{"FMMonth": "%B", "FMDay": "%A", "yyyy": "%Y", "mm": "%m", "ddd": "%j", "dd": "%d"},
    **{"hh24": "%H", "mi": "%M", "ss": "%S"},
}
# PostgreSQL takes the longest field that it can, which surely ends before a separator or another field of digits.
_FORMAT = re.compile(rf"(?>{'|'.join(_FORMATS)})(?=$|[-/ :.,_]|MM|DD|HH|MI|(?<=MI)SS|mm|dd)|[-/ :.,_]")


def ordinary(context: Context, instant: str, sql: str) -> str:
    return context.assuming(f"{instant} >= DATE '0001-01-01' AND {instant} < DATE '10000-01-01'", sql, _UNUSUAL)


def _checked(context: Context, result: str) -> str:
    """Check the range of a computed date or timestamp, since DuckDB's is wider than PostgreSQL's."""
    return once(lambda r: f"CASE WHEN isinf({r}) THEN {r} ELSE {ordinary(context, r, r)} END", result)


def interval_in_range(context: Context, template: str, *operands: str) -> str:
    """DuckDB words an interval's overflow as an integer's, which has another SQLSTATE."""

    def checked(*names: str) -> str:
        result = f"TRY({template.format(*names)})"
        overflows = " AND ".join([*(f"{name} IS NOT NULL" for name in names), f"{result} IS NULL"])
        return context.raising(overflows, result, "interval out of range")

    return once(checked, *operands, always=True)


def _interval_arithmetic(template: str) -> Emit:
    return lambda site: interval_in_range(site.context, template, *site.sql)


def _local(context: Context, value: Value) -> str:
    return to_local(context, value.sql) if value.oid == pg.TIMESTAMPTZ else value.sql


def _shift(template: str) -> Emit:
    return lambda site: _checked(site.context, site.fill(template))


def _shift_instant(site: Site) -> str:
    """Months, then days, move the local clock, each with its own way back to an instant. The rest is elapsed time."""
    instant = site.sql[0]
    months, days, micros = interval_parts(site.constant(1))
    for unit, count in (("months", months), ("days", days)):
        if count:
            instant = to_instant(site.context, f"({to_local(site.context, instant)} {site.name} to_{unit}({count}))")
    return from_utc(_checked(site.context, f"({to_utc(instant)} {site.name} to_microseconds({micros}))"))


def _extract(site: Site) -> Value | str:
    field = site.constant(0).lower()
    value = site.args[1]
    if field not in (*_CALENDAR, "epoch", *(_CLOCK if value.oid != pg.DATE else ())):
        site.decline(f"of the field {field}")
    scale = _CLOCK.get(field, 0)
    template = f"datepart('{'microseconds' if scale else field}', {{0}})"
    instant = value.local_date() if field in _CALENDAR and value.local_date else _local(site.context, value)
    if field == "epoch":
        instant = to_utc(value.sql) if value.oid == pg.TIMESTAMPTZ else f"CAST({value.sql} AS TIMESTAMP)"
        template, scale = ("(epoch_us({0}) // 1000000)", 0) if value.oid == pg.DATE else ("epoch_us({0})", 6)
    whole = once(lambda t: ordinary(site.context, t, template.format(t)), instant)
    if site.call.ty.oid == pg.FLOAT8:
        if field in ("second", "milliseconds"):  # PostgreSQL adds the fraction to whole seconds, rounding twice
            return once(lambda us: f"({us} // 1000000 * {10 ** (6 - scale)} + {us} % 1000000 / {10**scale})", whole)
        return f"(CAST({whole} AS DOUBLE) / {10**scale})"
    width = 18 if field == "epoch" else 8
    return Value(with_point(whole, width, scale), site.call.ty, width=width, scale=scale, shown=scale)


def _truncate(site: Site) -> Value | str:
    unit = site.constant(0).lower()
    value = site.args[1]
    context = site.context
    if unit not in _UNITS:
        site.decline(f"to the unit {unit}")

    def truncated(t: str) -> str:
        exact = ordinary(context, t, f"CAST(date_trunc('{unit}', {t}) AS TIMESTAMP)")
        return f"CASE WHEN isinf({t}) THEN {t} ELSE {exact} END"

    def keeping_offset(instant: str, local: str) -> str:
        moved = f"epoch_us({instant}) - (epoch_us({local}) - epoch_us({truncated(local)}))"
        return f"CASE WHEN isinf({instant}) THEN {instant} ELSE make_timestamptz({moved}) END"

    if value.oid == pg.TIMESTAMP:
        return once(truncated, value.sql)
    if unit in _CLOCK:
        return once(keeping_offset, value.sql, _local(context, value))
    if value.local_date:
        first = f"CAST(date_trunc('{unit}', {value.local_date()}) AS DATE)"
        return Value(to_instant(context, f"CAST({first} AS TIMESTAMP)"), site.call.ty, local_date=lambda: first)
    return to_instant(context, once(truncated, _local(context, value)))


def _date(site: Site) -> str:
    (value,) = site.args
    return value.local_date() if value.local_date else f"CAST({to_local(site.context, value.sql)} AS DATE)"


def _to_char(site: Site) -> str:
    pattern = site.constant(1)
    if not pattern or _FORMAT.sub("", pattern):
        site.decline("with this format")
    translated = duck_literal(_FORMAT.sub(lambda match: _FORMATS.get(match[0], match[0]), pattern))
    return once(lambda t: ordinary(site.context, t, f"strftime({t}, {translated})"), _local(site.context, site.args[0]))


def _at_utc(site: Site) -> str:
    if site.constant(0).upper() != "UTC":
        site.decline("in a zone other than UTC")
    return (from_utc if site.call.ty.oid == pg.TIMESTAMPTZ else to_utc)(site.sql[1])


def _conversion_rules() -> Iterator[Rule]:
    yield Rule("timestamp(date)", "CAST({0} AS TIMESTAMP)", raises=True)
    yield Rule("date(timestamp)", "CAST({0} AS DATE)")
    yield Rule("time(timestamp)", "CASE WHEN isfinite({0}) THEN CAST({0} AS TIME) END")
    yield Rule("timestamp(timestamptz)", lambda site: to_local(site.context, site.sql[0]))
    yield Rule("date(timestamptz)", _date)
    yield Rule("timestamptz(timestamp)", lambda site: to_instant(site.context, site.sql[0]))
    yield Rule("timestamptz(date)", lambda site: midnight(site.context, site.sql[0], site.call.ty))
    for name in ("timestamp", "timestamptz"):
        yield Rule(f"timezone(text,{name})", _at_utc, "the zone UTC", samples={0: quoted("UTC")})
    for name in ("timestamp", "timestamptz", "time", "timetz"):
        yield Rule(f"{name}({name},int4)", _full_precision("6"), "precision 6", samples={1: ("6",)}, any_form=True)
    typmod = str(0x7FFF << 16 | 6)
    yield Rule("interval(interval,int4)", _full_precision(typmod), "precision 6", samples={1: (typmod,)})


def _full_precision(typmod: str) -> Emit:
    return lambda site: site.args[0] if site.constant(1) == typmod else site.decline("to a precision below 6")


def _arithmetic_rules() -> Iterator[Rule]:
    spans = ("1 month", "-2 months 75 days 50 hours", "1 day", "90 minutes")
    steps = {1: tuple(f"interval '{span}'" for span in spans)}
    for sign in "+-":
        yield Rule(f"{sign}(date,int4)", _shift(f"{{0}} {sign} {{1}}"))
        yield Rule(f"{sign}(date,interval)", _shift(f"CAST({{0}} AS TIMESTAMP) {sign} {{1}}"))
        yield Rule(f"{sign}(timestamp,interval)", _shift(f"{{0}} {sign} {{1}}"))
        yield Rule(f"{sign}(timestamptz,interval)", _shift_instant, "a constant interval", samples=steps)
        yield Rule(f"{sign}(interval,interval)", _interval_arithmetic(f"{{0}} {sign} {{1}}"))
    yield Rule("+(int4,date)", _shift("{1} + {0}"))
    yield Rule("-(interval)", _interval_arithmetic("- {0}"))
    infinite = "(isinf({0}) OR isinf({1})) AND {0} <> {1} IS NOT NULL"
    yield Rule("-(date,date)", "CAST({0} - {1} AS INTEGER)", fails=infinite)
    finite = ("isfinite({0}) AND isfinite({1})", "infinite values")
    for name in ("timestamp", "timestamptz"):
        difference = "make_timestamp(epoch_us({0})) - make_timestamp(epoch_us({1}))"
        yield Rule(f"-({name},{name})", difference, assumes=finite)
    whole = "{f} = trunc({f}) AND abs({f}) < 1e6 AND abs(epoch({s})) < 1e9 AND datepart('us', {s}) % 1000000 = 0"
    for signature, factor, span in (("*(interval,float8)", "{1}", "{0}"), ("*(float8,interval)", "{0}", "{1}")):
        assumes = (whole.format(f=factor, s=span), "a fractional or huge factor or interval")
        yield Rule(signature, f"{span} * CAST({factor} AS BIGINT)", assumes=assumes)


def rules() -> Iterator[Rule]:
    yield from _conversion_rules()
    yield from _arithmetic_rules()
    for name in ("date", "timestamp", "timestamptz"):
        known = (*_CALENDAR, "epoch") if name == "date" else (*_CALENDAR, "epoch", *_CLOCK)
        note = "the fields " + ", ".join(known)
        yield Rule(f"isfinite({name})", "isfinite({0})")
        for function in ("extract", "date_part"):
            yield Rule(f"{function}(text,{name})", _extract, note, samples={0: quoted(*known)})
    formats = quoted("YYYY-MM-DD HH24:MI:SS.US", "YYYYMMDD", "Dy, DD Mon HH12 AM", "IYYY/IW DDD MS", "FMDay FMMonth")
    formats += quoted("dddd", "DDDD", "ddd", "ddddd", "yyyymmdd")
    units = "the units " + ", ".join(_UNITS)
    for name in ("timestamp", "timestamptz"):
        yield Rule(f"date_trunc(text,{name})", _truncate, units, samples={0: quoted(*_UNITS)})
        yield Rule(f"to_char({name},text)", _to_char, "the fields " + ", ".join(_FORMATS), samples={1: formats})
