"""DuckDB gets a time zone from PostgreSQL's own table of offsets, since their tz databases may differ."""

import zlib
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from pgmoor.query.algebra import Ty
from pgmoor.sql.macros import Macro
from pgmoor.translate.values import Context, Value, let
from pgmoor.values.zones import Zone

_START, _END = -2_208_988_800, 4_102_444_800  # 1900 to 2100
_BUCKET_BITS = 23  # of seconds; about three months, so that few changes share a bucket
_OFFSET_BITS = 18


def to_utc(instant: str) -> str:
    """A cast gives the same, but through ICU's calendar, which takes ten times as long."""
    exact = "CASE WHEN isinf({0}) THEN CAST({0} AS TIMESTAMP) ELSE make_timestamp(epoch_us({0})) END"
    return let(exact.format, instant)


def from_utc(clock: str) -> str:
    exact = "CASE WHEN isinf({0}) THEN CAST({0} AS TIMESTAMPTZ) ELSE make_timestamptz(epoch_us({0})) END"
    return let(exact.format, clock)


def to_local(context: Context, instant: str, zone: Zone | None = None) -> str:
    """Return what the clock shows in the zone, which is the session's unless one is given."""
    return _shifted(context, to_utc(instant), zone, local=False)


def to_instant(context: Context, local: str, zone: Zone | None = None) -> str:
    return from_utc(_shifted(context, local, zone, local=True))


def as_timestamp(context: Context, day: str) -> str:
    context.risks = True  # DuckDB's timestamps end in the year 294247, and PostgreSQL's in 294276
    return f"CAST({day} AS TIMESTAMP)"


def midnight(context: Context, day: str, ty: Ty) -> Value:
    """Return the instant at which a date starts. What needs only its date again can skip both conversions."""
    instant = to_instant(context, as_timestamp(context, day))
    zone = context.environment.zone
    first, end = ("1900-01-01", "2100-01-01") if zone.transitions else ("0001-01-01", "10000-01-01")

    def checked(d: str) -> str:
        return context.assuming(f"{d} >= DATE '{first}' AND {d} < DATE '{end}' OR isinf({d})", d, "a far-off date")

    # A few zones have skipped a whole day, whose start is then on the next.
    if context.environment.careful or any(after - before >= 86400 for before, after in pairwise(zone.offsets)):
        return Value(instant, ty)
    return Value(instant, ty, local_date=lambda: let(checked, day))


def offset_at(context: Context, instant: str) -> str:
    """Return the session's offset at a finite instant, in seconds east of UTC."""

    def offset(t: str) -> str:
        seconds = f"(epoch_us({_shifted(context, t, None, local=False)}) - epoch_us({t})) // 1000000"
        return context.assuming(f"isfinite({t})", seconds, "infinite values")

    return let(offset, to_utc(instant))


def _shifted(context: Context, timestamp: str, zone: Zone | None, local: bool) -> str:
    zone = zone or context.environment.zone
    sign = "-" if local else "+"
    if not zone.transitions:

        def move(t: str) -> str:  # DuckDB's timestamps end before PostgreSQL's, and begin before them too
            usual = f"{t} >= TIMESTAMP '0001-01-01' AND {t} < TIMESTAMP '10000-01-01' OR isinf({t})"
            return context.assuming(usual, f"({t} {sign} to_seconds({zone.offsets[0]}))", "a far-off time")

        return let(move, timestamp) if zone.offsets[0] else timestamp
    macro = _macro(zone, local)
    context.macros[macro.name] = macro

    def shift(t: str) -> str:
        offset = let(lambda s: f"{macro.name}({s})", f"(epoch_us({t}) - ({_START}000000)) // 1000000")
        exact = f"make_timestamp(epoch_us({t}) {sign} {offset} * 1000000)"
        known = f"{t} >= TIMESTAMP '1900-01-01' AND {t} < TIMESTAMP '2100-01-01'"
        inside = context.assuming(known, exact, "a time zone's offset outside the years 1900 to 2099")
        return f"CASE WHEN isinf({t}) THEN {t} ELSE {inside} END"

    return let(shift, timestamp)


@lru_cache(maxsize=256)
def _macro(zone: Zone, local: bool) -> Macro:
    """Define the offset at so many seconds past _START.

    Reading a list is the dear step, so one number describes a bucket: the second of its change, and the offsets before
    and after. The rare bucket that needs more has a negative number, the place of its first offset in the whole table.

    On the local clock a change applies from its instant in the new offset. That gives a skipped time the offset
    before, and a repeated time the offset after, as PostgreSQL does.
    """
    changes = [at - _START for at in zone.transitions]
    if local:
        changes = [at + offset for at, offset in zip(changes, zone.offsets[1:], strict=True)]
    bucket, bias, mask = 1 << _BUCKET_BITS, 1 << _OFFSET_BITS - 1, (1 << _OFFSET_BITS) - 1
    firsts = [bisect_left(changes, start) for start in range(0, _END - _START + bucket, bucket)]
    entries = []
    most = 0  # changes in a bucket that needs the whole table
    for first, end in pairwise(firsts):
        before, after = zone.offsets[first], zone.offsets[end]
        if end - first > 1 or max(abs(before), abs(after)) >= bias:
            entries.append(-first - 1)
            most = max(most, end - first, 1)
        else:
            at = changes[first] % bucket if end > first else 0
            entries.append((at << _OFFSET_BITS | before + bias) << _OFFSET_BITS | after + bias)

    def pick(numbers: Sequence[int], place: str) -> str:
        return f"CAST('{list(numbers)}' AS BIGINT[])[{place}]"

    is_early = f"CAST((s & {bucket - 1}) < (entry >> {2 * _OFFSET_BITS}) AS BIGINT)"
    offset = f"((entry >> ({is_early} * {_OFFSET_BITS})) & {mask}) - {bias}"
    if most:
        table = [*changes[: firsts[-1]], *[_END - _START + bucket] * most]
        passed = " + ".join(f"CAST(s >= {pick(table, f'{k} - entry')} AS BIGINT)" for k in range(most))
        offset = (
            f"CASE WHEN entry >= 0 THEN {offset} ELSE {pick(zone.offsets[: len(table) + 1], f'{passed} - entry')} END"
        )
    body = f"invoke(lambda entry: {offset}, {pick(entries, f'(s >> {_BUCKET_BITS}) + 1')})"
    return Macro(f"zone_offset_{zlib.crc32(body.encode()):x}", f"(s) AS {body}")
