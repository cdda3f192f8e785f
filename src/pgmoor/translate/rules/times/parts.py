"""This module takes intervals apart into their months, days and microseconds, and puts them together again."""

from collections.abc import Callable

from pgmoor.translate.keys import interval_micros
from pgmoor.translate.literals import interval_parts
from pgmoor.translate.values import Value, let

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def with_parts(body: Callable[..., str], span: Value, *operands: str) -> str:
    """Apply `body` to the interval's months, days and microseconds, each a BIGINT, and then to the operands."""
    if span.text is not None:
        parts = [f"CAST('{part}' AS BIGINT)" for part in interval_parts(span.text)]
        return let(lambda *names: body(*parts, *names), *operands)

    def split(s: str, *names: str) -> str:
        months = f"(datepart('year', {s}) * 12 + datepart('month', {s}))"
        return let(lambda *parts: body(*parts, *names), months, f"datepart('day', {s})", interval_micros(s))

    return let(split, span.sql, *operands)


def interval(months: str | None = None, days: str | None = None, micros: str | None = None) -> str:
    parts = (("months", months, "INTEGER"), ("days", days, "INTEGER"), ("microseconds", micros, "BIGINT"))
    return f"({' + '.join(f'to_{unit}(CAST({count} AS {size}))' for unit, count, size in parts if count)})"


def rint(number: str) -> str:
    """DuckDB's cast of a float rounds halves to even, as PostgreSQL's date functions do."""
    return f"CAST({number} AS BIGINT)"


def floor_mod(number: str, divisor: int) -> str:
    return f"(({number}) % {divisor} + {divisor}) % {divisor}"


def time_of_day(micros: str) -> str:
    return f"CAST(make_timestamp({micros}) AS TIME)"
