"""These rules cover aggregates and window functions."""

from collections.abc import Iterator
from dataclasses import replace

from pgmoor.translate.rules.aggregates import gathering, hypothetical, ordered_sets, spreads, totals, windows
from pgmoor.translate.rules.base import Rule


def rules() -> Iterator[Rule]:
    for module in (totals, gathering, spreads, ordered_sets, hypothetical):
        yield from (replace(rule, aggregates=True) for rule in module.rules())
    yield from (replace(rule, aggregates=True, window_only=True) for rule in windows.rules())
