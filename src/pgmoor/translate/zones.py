"""DuckDB gets the session's time zone from PostgreSQL's own table of offsets, since their tz databases may differ."""

import zlib
from bisect import bisect_right
from functools import lru_cache
from itertools import pairwise

from pgmoor.query.algebra import Ty
from pgmoor.sql.macros import Macro
from pgmoor.translate.values import Context, Value, once
from pgmoor.values.zones import Zone

_START, _END = -2_208_988_800, 4_102_444_800  # 1900 to 2100
_BUCKET = 1 << 24  # seconds; about half a year, so that few changes share one


def to_utc(instant: str) -> str:
    """A cast gives the same, but through ICU's calendar, which takes ten times as long."""
    exact = "CASE WHEN isinf({0}) THEN CAST({0} AS TIMESTAMP) ELSE make_timestamp(epoch_us({0})) END"
    return once(exact.format, instant)


def from_utc(clock: str) -> str:
    exact = "CASE WHEN isinf({0}) THEN CAST({0} AS TIMESTAMPTZ) ELSE make_timestamptz(epoch_us({0})) END"
    return once(exact.format, clock)


def to_local(context: Context, instant: str) -> str:
    return _shifted(context, to_utc(instant), local=False)


def to_instant(context: Context, local: str) -> str:
    return from_utc(_shifted(context, local, local=True))


def midnight(context: Context, day: str, ty: Ty) -> Value:
    """Return the instant at which a date starts. What needs only its date again can skip both conversions."""
    instant = to_instant(context, f"CAST({day} AS TIMESTAMP)")
    zone = context.environment.zone
    first, end = ("1900-01-01", "2100-01-01") if zone.transitions else ("0001-01-01", "10000-01-01")

    def checked(d: str) -> str:
        return context.assuming(f"{d} >= DATE '{first}' AND {d} < DATE '{end}' OR isinf({d})", d, "a far-off date")

    # A few zones have skipped a whole day, whose start is then on the next.
    if context.environment.careful or any(after - before >= 86400 for before, after in pairwise(zone.offsets)):
        return Value(instant, ty)
    return Value(instant, ty, local_date=lambda: once(checked, day))


def _shifted(context: Context, timestamp: str, local: bool) -> str:
    zone = context.environment.zone
    sign = "-" if local else "+"
    if not zone.transitions:
        return f"({timestamp} {sign} to_seconds({zone.offsets[0]}))" if zone.offsets[0] else timestamp
    macro = _macro(zone, local)
    context.macros[macro.name] = macro

    def shift(t: str) -> str:
        exact = f"{t} {sign} to_seconds({macro.name}((epoch_us({t}) - ({_START}000000)) // 1000000))"
        known = f"{t} >= TIMESTAMP '1900-01-01' AND {t} < TIMESTAMP '2100-01-01'"
        inside = context.assuming(known, exact, "a time zone's offset outside the years 1900 to 2099")
        return f"CASE WHEN isinf({t}) THEN {t} ELSE {inside} END"

    return once(shift, timestamp)


@lru_cache(maxsize=64)
def _macro(zone: Zone, local: bool) -> Macro:
    """Define the offset at so many seconds past _START: that of the bucket's start, plus each change passed since.

    On the local clock a change applies from its instant in the new offset. That gives a skipped time the offset
    before, and a repeated time the offset after, as PostgreSQL does.
    """
    changes = [at - _START for at in zone.transitions]
    if local:
        changes = [at + offset for at, offset in zip(changes, zone.offsets[1:], strict=True)]
    firsts = [bisect_right(changes, start) for start in range(0, _END - _START + _BUCKET, _BUCKET)]
    spans = list(pairwise(firsts))

    def pick(numbers: list[int]) -> str:
        return f"CAST('{numbers}' AS BIGINT[])[s // {_BUCKET} + 1]"

    terms = [pick([zone.offsets[first] for first, _ in spans])]
    for k in range(max(end - first for first, end in spans)):
        at = [changes[first + k] if first + k < end else 0 for first, end in spans]
        by = [zone.offsets[first + k + 1] - zone.offsets[first + k] if first + k < end else 0 for first, end in spans]
        terms.append(f"CAST(s >= {pick(at)} AS BIGINT) * {pick(by)}")
    body = " + ".join(terms)
    return Macro(f"zone_offset_{zlib.crc32(body.encode()):x}", f"(s) AS {body}")
