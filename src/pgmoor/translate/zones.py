"""The session's time zone in DuckDB, from PostgreSQL's own table of offsets, since the two tz databases may differ."""

import zlib
from bisect import bisect_right
from functools import lru_cache
from itertools import pairwise

from pgmoor.translate.values import Context, once
from pgmoor.values.zones import Zone

_START, _END = -2_208_988_800, 4_102_444_800  # 1900 to 2100
_BUCKET = 1 << 24  # seconds; about half a year, so that few changes share one


def to_local(context: Context, instant: str) -> str:
    return _shifted(context, f"CAST({instant} AS TIMESTAMP)", local=False)


def to_instant(context: Context, local: str) -> str:
    return f"CAST({_shifted(context, local, local=True)} AS TIMESTAMPTZ)"


def _shifted(context: Context, timestamp: str, local: bool) -> str:
    zone, sign = context.environment.zone, "-" if local else "+"
    if not zone.transitions:
        return f"({timestamp} {sign} to_seconds({zone.offsets[0]}))" if zone.offsets[0] else timestamp
    name, definition = _macro(zone, local)
    context.macros[name] = definition

    def shift(t: str) -> str:
        exact = f"{t} {sign} to_seconds({name}((epoch_us({t}) - ({_START}000000)) // 1000000))"
        known = f"{t} >= TIMESTAMP '1900-01-01' AND {t} < TIMESTAMP '2100-01-01'"
        inside = context.assuming(known, exact, "a time zone's offset outside the years 1900 to 2099")
        return f"CASE WHEN isinf({t}) THEN {t} ELSE {inside} END"

    return once(shift, timestamp)


@lru_cache(maxsize=64)
def _macro(zone: Zone, local: bool) -> tuple[str, str]:
    """The offset at so many seconds past _START: that of the bucket's start, plus each change passed since.

    On the local clock a change applies from its instant in the new offset. That gives a skipped time the offset
    before, and a repeated time the offset after, as PostgreSQL does.
    """
    changes = [at - _START + local * offset for at, offset in zip(zone.transitions, zone.offsets[1:], strict=True)]
    firsts = [bisect_right(changes, start) for start in range(0, _END - _START + _BUCKET, _BUCKET)]
    spans = list(pairwise(firsts))

    def pick(numbers: list[int]) -> str:
        return f"CAST('{numbers}' AS BIGINT[])[s // {_BUCKET} + 1]"

    terms = [pick([zone.offsets[first] for first, _ in spans])]
    for k in range(max(end - first for first, end in spans)):
        at = pick([changes[first + k] if first + k < end else 0 for first, end in spans])
        by = pick(
            [zone.offsets[first + k + 1] - zone.offsets[first + k] if first + k < end else 0 for first, end in spans]
        )
        terms.append(f"CAST(s >= {at} AS BIGINT) * {by}")
    body = " + ".join(terms)
    name = f"zone_offset_{zlib.crc32(body.encode()):x}"
    return name, f"CREATE OR REPLACE TEMP MACRO {name}(s) AS {body}"
