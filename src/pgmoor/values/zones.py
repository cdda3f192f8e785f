"""A time zone is a table of offsets, read from PostgreSQL so that no second tz database can disagree."""

from collections.abc import Callable, Sequence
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


def _session_offset(instant: str) -> str:
    return f"pg_catalog.date_part('timezone', pg_catalog.to_timestamp({instant}))::pg_catalog.int4"


def _named_clock(instant: str) -> str:
    return f"pg_catalog.timezone($1::pg_catalog.text, {instant})"


def _named_offset(instant: str) -> str:
    clock = _named_clock(f"pg_catalog.to_timestamp({instant})")
    return f"pg_catalog.float8mi(pg_catalog.date_part('epoch', {clock}), {instant})::pg_catalog.int4"


def _series(start: int, stop: int, step: int) -> str:
    bounds = ", ".join(f"'{number}'::pg_catalog.int8" for number in (start, stop, step))
    return f"SELECT pg_catalog.generate_series({bounds})"


def _transitions_sql(offset: Callable[[str], str], *samples: tuple[int, int, int]) -> str:
    """Sample the offset, then bisect each step in which it changed down to the second.

    Testing for a change by an equality tells the planner that changes are rare, which keeps the cost below
    jit_above_cost.
    """
    middle = "pg_catalog.int8shr(pg_catalog.int8pl(low, high), 1)"
    return f"""
WITH RECURSIVE change(low, high, old, new) AS (
    SELECT * FROM (
        SELECT pg_catalog.lag(t) OVER (), t, pg_catalog.lag(utc_offset) OVER () AS old, utc_offset AS new
        FROM (
            SELECT t, {offset("t")} AS utc_offset
            FROM ({" UNION ALL ".join(_series(*sample) for sample in samples)}) instant(t)
            ORDER BY t
        ) sample
    ) step WHERE pg_catalog.int4ne(old, new)::pg_catalog.int4 OPERATOR(pg_catalog.=) 1
    UNION ALL
    SELECT CASE WHEN early THEN middle ELSE low END, CASE WHEN early THEN high ELSE middle END, old, new
    FROM (
        SELECT *, {middle} AS middle, {offset(middle)} OPERATOR(pg_catalog.=) old AS early
        FROM change WHERE pg_catalog.int8mi(high, low) OPERATOR(pg_catalog.>) 1 OFFSET 0
    ) half
)
SELECT {offset(f"'{samples[0][0]}'::pg_catalog.float8")}::pg_catalog.text,
    COALESCE(pg_catalog.string_agg(high::pg_catalog.text, ' ' ORDER BY high), ''),
    COALESCE(pg_catalog.string_agg(new::pg_catalog.text, ' ' ORDER BY high), '')
FROM change WHERE pg_catalog.int8mi(high, low) OPERATOR(pg_catalog.=) 1
"""


def _starts_day_by_its_clock(instant: int) -> str:
    at = f"pg_catalog.to_timestamp({instant})"
    by_clock = _named_clock(f"pg_catalog.date_trunc('day', {_named_clock(at)})")
    return f"pg_catalog.date_trunc('day', {at}, $1) OPERATOR(pg_catalog.=) {by_clock}"


TRANSITIONS_SQL: Final = _transitions_sql(
    _session_offset,
    (TABLE_START, _HISTORY_START - 1, _RULE_STEP),
    (_HISTORY_START, _HISTORY_END - 1, _HISTORY_STEP),
    (_HISTORY_END, TABLE_END, _RULE_STEP),
)
# The zone that $1 names, up to the year 2100 only. That is enough to compute with, though not to print.
NAMED_TRANSITIONS_SQL: Final = _transitions_sql(
    _named_offset, (_HISTORY_START, _HISTORY_END + _HISTORY_STEP, _HISTORY_STEP)
)
# An abbreviation whose meaning has changed, such as MSK, is no one table: AT TIME ZONE takes the abbreviation's offset,
# and date_trunc that of the place behind it. The two differ in the days of local mean time, or else today.
IS_PLAIN_NAME_SQL: Final = " AND ".join(map(_starts_day_by_its_clock, (_HISTORY_START, 1_700_000_000)))


def parse(row: Sequence[str | bytes | None]) -> Zone:
    """Return the zone that the one row of TRANSITIONS_SQL or NAMED_TRANSITIONS_SQL describes."""
    first, transitions, offsets = (tuple(map(int, (column or "").split())) for column in row)
    return Zone(transitions, first + offsets)
