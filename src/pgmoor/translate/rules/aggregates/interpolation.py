"""This module interpolates between a percentile's two neighbours, to the last bit.

The server may fuse a * b + c into one step that rounds once: see arithmetic.py. DuckDB has no such step, and gets its
result from the exact errors of the separate ones.
"""

from pgmoor import pgtypes as pg
from pgmoor.query.blockers import Declined
from pgmoor.sql.macros import Macro
from pgmoor.translate.keys import interval_micros
from pgmoor.translate.rules.mathematics.arithmetic import (
    FUSED_INTERPOLATION,
    FUSED_PROPORTION,
    FUSED_PROPORTIONS,
    PERCENTILES,
)
from pgmoor.translate.values import Context, once

# A macro repeats its arguments, so they must be names.
_MACROS = {
    "upper_bits": "(a) AS a * 134217729 - (a * 134217729 - a)",
    "sum_error": "(a, b) AS (a - ((a + b) - ((a + b) - a))) + (b - ((a + b) - a))",
    "product_error": "(a, b) AS invoke(lambda ah, bh: "
    "((ah * bh - a * b) + ah * (b - bh) + (a - ah) * bh) + (a - ah) * (b - bh), upper_bits(a), upper_bits(b))",
    # Only a sum with few bits can be a tie in the next addition, so only that is moved towards what it has lost.
    "sticky_sum": "(a, b) AS invoke(lambda near, lost: CASE WHEN lost <> 0 AND upper_bits(near) = near "
    "THEN nextafter(near, near + sign(lost) * abs(near)) ELSE near END, a + b, sum_error(a, b))",
    "fused": "(a, b, c) AS invoke(lambda rounded, first, second: rounded + sticky_sum(first, second), "
    "a * b + c, invoke(lambda product: sum_error(product, c), a * b), product_error(a, b))",
}
_DAY_MICROS = 86_400_000_000


def _is_fused(context: Context, step: str) -> bool:
    facts = context.environment.arithmetic
    if PERCENTILES not in facts:
        raise Declined("Aggregate", "percentile_cont, whose last bit depends on the machine")
    if step in facts:
        context.macros |= {name: Macro(name, body, lasting=True) for name, body in _MACROS.items()}
    return step in facts


def proportion(context: Context, fraction: str, last: str, many: bool) -> str:
    """Return how far the percentile lies past its lower neighbour. `many` says that it is one of an array."""
    share = "({0} * {1} - floor({0} * {1}))"
    if _is_fused(context, FUSED_PROPORTIONS if many else FUSED_PROPORTION):
        share += " + product_error({0}, {1})"  # the subtraction is exact, so this rounds once
    return once(share.format, fraction, last, always=True)


def between(context: Context, oid: int, low: str, high: str, share: str) -> str:
    if oid == pg.INTERVAL:
        body = _between_intervals(context, "low", "high", "share")  # whose own lambda must not hide these
        return f"invoke(lambda low, high, share: {body}, {low}, {high}, {share})"
    return once(lambda *names: _between_floats(context, *names), low, f"{high} - {low}", share, always=True)


def _between_floats(context: Context, low: str, gap: str, share: str) -> str:
    plain = f"{low} + {share} * {gap}"
    if not _is_fused(context, FUSED_INTERPOLATION):
        return plain
    usual = f"abs({gap}) BETWEEN 1e-200 AND 1e200 AND abs({share}) > 1e-50"
    exact = context.assuming(usual, f"fused({share}, {gap}, {low})", "huge or tiny floats")
    return f"CASE WHEN isfinite({gap}) AND {gap} <> 0 THEN {exact} ELSE {plain} END"


def _between_intervals(context: Context, low: str, high: str, share: str) -> str:
    """Follow interval_mul, which hands the fraction of a day down to the time. Fusing shows only beside a tie."""

    def gap(field: str) -> str:
        return f"(datepart('{field}', {high}) - datepart('{field}', {low}))"

    def clear_of_ties(micros: str) -> str:
        return f"abs({micros} - floor({micros}) - 0.5) > 0.01"

    def result(days: str, micros: str) -> str:
        spare = f"(({days} - trunc({days})) * 86400 * 1000000)"
        carried = f"trunc(round({spare}) / {_DAY_MICROS})"
        time = f"({micros} + (round({spare}) - {carried} * {_DAY_MICROS}))"
        is_exact = f"{days} = 0 OR {share} * 4 = floor({share} * 4)"
        usual = (
            f"{gap('year')} = 0 AND {gap('month')} = 0 AND abs({days}) < 100 AND abs({micros}) < 1e13 "
            f"AND {clear_of_ties(spare)} AND ({is_exact} OR {clear_of_ties(time)})"
        )
        whole_days = f"to_days(CAST(trunc({days}) + {carried} AS INTEGER))"
        total = f"{low} + {whole_days} + to_microseconds(CAST(round_even({time}, 0) AS BIGINT))"
        return context.assuming(usual, total, "a percentile between these intervals")

    micros = f"({interval_micros(high)} - {interval_micros(low)})"
    return once(result, f"{gap('day')} * {share}", f"{micros} * {share}", always=True)
