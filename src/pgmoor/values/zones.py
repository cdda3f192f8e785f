"""A session's time zone is a table of offsets, read from PostgreSQL so that no second tz database can disagree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

CYCLE_YEARS: Final = 400  # after which the calendar repeats, weekdays included
CYCLE_DAYS: Final = 146_097
CYCLE_SECONDS: Final = CYCLE_DAYS * 86_400

# The tz database lists no change outside these years: beyond them a zone is constant or follows a yearly rule.
_HISTORY_START: Final = -5_364_662_400  # 1800-01-01
_HISTORY_END: Final = 4_102_444_800  # 2100-01-01

# A Zone covers one more cycle on each side. An instant t, in Unix seconds, at or after TABLE_END has the offset of
# FUTURE_START + (t - FUTURE_START) % CYCLE_SECONDS, and one before TABLE_START that of
# TABLE_START + (t - TABLE_START) mod CYCLE_SECONDS, where mod is never negative.
TABLE_START: Final = _HISTORY_START - CYCLE_SECONDS
FUTURE_START: Final = _HISTORY_END
TABLE_END: Final = FUTURE_START + CYCLE_SECONDS

_HISTORY_STEP: Final = 3 * 86_400  # the closest two changes in the tz database are four days apart
_RULE_STEP: Final = 9 * 86_400  # divides the cycle


@dataclass(frozen=True)
class Zone:
    """offsets[i], in seconds east of UTC, holds from transitions[i - 1] until just before transitions[i]."""

    transitions: tuple[int, ...]  # Unix seconds, ascending
    offsets: tuple[int, ...]


UTC: Final = Zone((), (0,))


def _offset(instant: str) -> str:
    return f"pg_catalog.date_part('timezone', pg_catalog.to_timestamp({instant}))::pg_catalog.int4"


def _series(start: int, stop: int, step: int) -> str:
    bounds = ", ".join(f"'{number}'::pg_catalog.int8" for number in (start, stop, step))
    return f"SELECT pg_catalog.generate_series({bounds})"


_MIDDLE: Final = "pg_catalog.int8shr(pg_catalog.int8pl(low, high), 1)"

# Sample the offset, then bisect each step in which it changed down to the second. Testing for a change by an
# equality tells the planner that changes are rare, which keeps the cost below jit_above_cost.
TRANSITIONS_SQL: Final = f"""
WITH RECURSIVE change(low, high, old, new) AS (
    SELECT * FROM (
        SELECT pg_catalog.lag(t) OVER (), t, pg_catalog.lag(utc_offset) OVER () AS old, utc_offset AS new
        FROM (
            SELECT t, {_offset("t")} AS utc_offset
            FROM ({_series(TABLE_START, _HISTORY_START - 1, _RULE_STEP)}
                UNION ALL {_series(_HISTORY_START, _HISTORY_END - 1, _HISTORY_STEP)}
                UNION ALL {_series(_HISTORY_END, TABLE_END, _RULE_STEP)}) instant(t)
            ORDER BY t
        ) sample
    ) step WHERE pg_catalog.int4ne(old, new)::pg_catalog.int4 OPERATOR(pg_catalog.=) 1
    UNION ALL
    SELECT CASE WHEN early THEN middle ELSE low END, CASE WHEN early THEN high ELSE middle END, old, new
    FROM (
        SELECT *, {_MIDDLE} AS middle, {_offset(_MIDDLE)} OPERATOR(pg_catalog.=) old AS early
        FROM change WHERE pg_catalog.int8mi(high, low) OPERATOR(pg_catalog.>) 1 OFFSET 0
    ) half
)
SELECT {_offset(f"'{TABLE_START}'::pg_catalog.float8")}::pg_catalog.text,
    COALESCE(pg_catalog.string_agg(high::pg_catalog.text, ' ' ORDER BY high), ''),
    COALESCE(pg_catalog.string_agg(new::pg_catalog.text, ' ' ORDER BY high), '')
FROM change WHERE pg_catalog.int8mi(high, low) OPERATOR(pg_catalog.=) 1
"""


def parse(row: Sequence[str | bytes | None]) -> Zone:
    """Return the zone that the one row of TRANSITIONS_SQL describes."""
    first, transitions, offsets = (tuple(map(int, (column or "").split())) for column in row)
    return Zone(transitions, first + offsets)
