"""These rules convert between the types and between time zones, and make values from numbers."""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.rules.times.limits import ordinary, unless_infinite
from pgmoor.translate.rules.times.parts import DAY, HOUR, MINUTE, SECOND, floor_mod, rint, time_of_day, with_parts
from pgmoor.translate.values import Context, Value, let
from pgmoor.translate.zones import as_timestamp, from_utc, midnight, to_instant, to_local, to_utc
from pgmoor.values.zones import UTC, Zone

_EPOCH = 946_684_800  # PostgreSQL counts from 2000, which shows in how it rounds
_TIME = "CASE WHEN isfinite({0}) THEN CAST({0} AS TIME) END"
_FULL_INTERVAL = str(0x7FFF << 16 | 6)


def local(context: Context, value: Value) -> str:
    """Return what the session's clock shows for a date or a timestamp of either kind."""
    return to_local(context, value.sql) if value.oid == pg.TIMESTAMPTZ else value.sql


def named_zone(site: Site, index: int) -> Zone:
    name = site.constant(index)
    if name.upper() == "UTC":
        return UTC
    return dict(site.context.environment.named_zones).get(name) or site.decline("in this zone")


def _in_zone(site: Site) -> str:
    convert = to_instant if site.call.ty.oid == pg.TIMESTAMPTZ else to_local
    return convert(site.context, site.sql[1], named_zone(site, 0))


def _at_offset(site: Site) -> str:
    to_clock = site.call.ty.oid == pg.TIMESTAMP

    def shifted(months: str, days: str, micros: str, t: str) -> str:
        moved = f"{t} {'+' if to_clock else '-'} to_seconds({micros} // {SECOND})"
        usual = f"{months} = 0 AND {days} = 0 AND abs({micros}) < {DAY}"
        sql = f"CASE WHEN {micros} IS NOT NULL THEN {unless_infinite(site.context, t, moved)} END"
        return site.context.assuming(usual, sql, "an offset of a day or more")

    clock = with_parts(shifted, site.args[0], to_utc(site.sql[1]) if to_clock else site.sql[1])
    return clock if to_clock else from_utc(clock)


def _date(site: Site) -> str:
    (value,) = site.args
    return value.local_date() if value.local_date else f"CAST({to_local(site.context, value.sql)} AS DATE)"


def _rounded(site: Site) -> Value | str:
    """Round to fewer digits. Halves go away from PostgreSQL's epoch."""
    value, digits = site.args[0], int(site.constant(1))
    if digits == 6:
        return value
    if value.oid == pg.TIMETZ or not 0 <= digits < 6:
        site.decline("to this precision")
    unit = 10 ** (6 - digits)
    if value.oid == pg.TIME:
        micros = f"(epoch_us({value.sql}) + {unit // 2}) // {unit} * {unit}"
        return let(lambda us: f"CASE WHEN {us} = {DAY} THEN TIME '24:00:00' ELSE {time_of_day(us)} END", micros)

    def rounded(us: str) -> str:
        return f"make_timestamp(({us} + sign({us}) * CAST({unit // 2} AS BIGINT)) // {unit} * {unit} + {_EPOCH}000000)"

    def finite(t: str) -> str:
        return unless_infinite(site.context, t, let(rounded, f"epoch_us({t}) - {_EPOCH}000000"))

    return let(finite, value.sql) if value.oid == pg.TIMESTAMP else from_utc(let(finite, to_utc(value.sql)))


def _time_of_interval(site: Site) -> str:
    return with_parts(lambda _months, _days, micros: time_of_day(floor_mod(micros, DAY)), site.args[0])


def _same_interval(site: Site) -> Value:
    return site.args[0] if site.constant(1) == _FULL_INTERVAL else site.decline("to a precision below 6")


def _from_epoch(site: Site) -> str:
    def converted(seconds: str) -> str:
        micros = rint(f"({seconds} - {_EPOCH}) * {SECOND}")
        usual = f"{seconds} BETWEEN -62135596800 AND 253402300799"
        sql = f"make_timestamptz({micros} + {_EPOCH}000000)"
        return site.context.assuming(usual, sql, "seconds outside the years 1 to 9999")

    return let(converted, site.sql[0])


def _made_date(context: Context, *fields: str) -> str:
    def present(day: str, *names: str) -> str:
        exists = f"{day} IS NOT NULL OR {' OR '.join(f'{name} IS NULL' for name in names)}"
        return context.assuming(exists, ordinary(context, day, day), "a day that is not in the calendar")

    return let(lambda *names: let(lambda day: present(day, *names), f"TRY(make_date({', '.join(names)}))"), *fields)


def _made_micros(context: Context, *fields: str) -> str:
    def micros(hour: str, minute: str, second: str) -> str:
        usual = f"{hour} BETWEEN 0 AND 23 AND {minute} BETWEEN 0 AND 59 AND {second} BETWEEN 0 AND 59.999999"
        total = f"CAST({hour} AS BIGINT) * {HOUR} + CAST({minute} AS BIGINT) * {MINUTE} + {rint(f'{second} * 1e6')}"
        return context.assuming(usual, total, "a time that is not on the clock")

    return let(micros, *fields)


def _made_timestamp(site: Site) -> str:
    day, micros = _made_date(site.context, *site.sql[:3]), _made_micros(site.context, *site.sql[3:])
    clock = f"make_timestamp(epoch_us({day}) + {micros})"
    return to_instant(site.context, clock) if site.call.ty.oid == pg.TIMESTAMPTZ else clock


def _cast_rules() -> Iterator[Rule]:
    yield Rule("timestamp(date)", lambda site: as_timestamp(site.context, site.sql[0]), raises=True)
    yield Rule("date(timestamp)", "CAST({0} AS DATE)")
    yield Rule("time(timestamp)", _TIME)
    yield Rule("time(timestamptz)", lambda site: let(_TIME.format, local(site.context, site.args[0])))
    yield Rule("time(interval)", _time_of_interval)
    yield Rule("interval(time)", "to_microseconds(epoch_us({0}))")
    yield Rule("timestamp(timestamptz)", lambda site: to_local(site.context, site.sql[0]))
    yield Rule("date(timestamptz)", _date)
    yield Rule("timestamptz(timestamp)", lambda site: to_instant(site.context, site.sql[0]))
    yield Rule("timestamptz(date)", lambda site: midnight(site.context, site.sql[0], site.call.ty))
    for name in ("timestamp", "timestamptz", "time"):
        yield Rule(f"{name}({name},int4)", _rounded, "a constant precision", samples={1: ("0", "3", "6")})
    yield Rule("timetz(timetz,int4)", _rounded, "precision 6", samples={1: ("6",)}, any_form=True)
    yield Rule("interval(interval,int4)", _same_interval, "precision 6", samples={1: (_FULL_INTERVAL,)})


def rules() -> Iterator[Rule]:
    yield from _cast_rules()
    for name in ("timestamp", "timestamptz"):
        yield Rule(f"timezone(text,{name})", _in_zone, "the years 1900 to 2099", samples={0: quoted("UTC")})
        yield Rule(f"timezone(interval,{name})", _at_offset, "less than a day")
    yield Rule("to_timestamp(float8)", _from_epoch)
    yield Rule("make_date(int4,int4,int4)", lambda site: _made_date(site.context, *site.sql))
    yield Rule(
        "make_time(int4,int4,float8)",
        lambda site: time_of_day(_made_micros(site.context, *site.sql)),
        samples={1: ("59", "60")},
    )
    fields = {0: ("2024",), 1: ("3",), 2: ("10",), 4: ("30",)}
    for name in ("timestamp", "timestamptz"):
        yield Rule(f"make_{name}(int4,int4,int4,int4,int4,float8)", _made_timestamp, samples=fields)
