"""This module rounds a costly numeric from its estimate, wherever that leaves no doubt about the result.

An estimate is a cheap DOUBLE within 1e-14 of the value's size. It is NULL or not finite where the value fails.
"""

from pgmoor.translate.values import Context, Value, once, with_point

_MAX_PLACES = 9
_MAX_DIGITS = 12  # of a result that the estimate's error cannot reach
_MAX_SQL = 4000  # an estimate repeats its operands, so nesting would double the SQL at each level


def estimate(context: Context, value: Value) -> str:
    return context.estimates.get(value.sql) or f"CAST({value.sql} AS DOUBLE)"


def with_estimate(context: Context, value: Value, sql: str) -> Value:
    if len(sql) < _MAX_SQL:
        context.estimates[value.sql] = sql
    return value


def rounded_quickly(context: Context, name: str, value: Value, places: int, exact: str, width: int) -> str:
    """Return round, trunc, floor or ceil to so many places. Beside an edge it evaluates `exact`."""
    if value.sql not in context.estimates or not 0 <= places <= _MAX_PLACES:
        return exact
    shifted = f"({context.estimates[value.sql]} * 1e{places})"
    edge = "floor({0}) + 0.5" if name == "round" else "round({0})"
    clear = f"abs({{0}}) < 1e{_MAX_DIGITS} AND abs({{0}} - ({edge})) > abs({{0}}) * 1e-13 + 1e-9"
    quick = f"CAST({with_point(f'CAST({name}({shifted}) AS BIGINT)', 18, places)} AS DECIMAL({width},{places}))"
    return f"CASE WHEN {once(clear.format, shifted, always=True)} THEN {quick} ELSE {exact} END"
