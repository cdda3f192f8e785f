"""These rules cover dates, times and intervals. The calendars agree from the year 1 to 9999; PostgreSQL does others."""

from collections.abc import Iterator

from pgmoor.translate.rules.base import Rule
from pgmoor.translate.rules.times import arithmetic, conversions, fields, formats, intervals, parsing
from pgmoor.translate.rules.times.limits import interval_in_range, ordinary

__all__ = ["interval_in_range", "ordinary", "rules"]


def rules() -> Iterator[Rule]:
    for module in (conversions, arithmetic, intervals, fields, formats, parsing):
        yield from module.rules()
