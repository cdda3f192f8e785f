"""DuckDB's dates and intervals have other limits than PostgreSQL's, so rules check where they are."""

from pgmoor.translate.values import Context, let, once

_UNUSUAL = "a date that is infinite, or outside the years 1 to 9999"


def ordinary(context: Context, instant: str, sql: str) -> str:
    return context.assuming(f"{instant} >= DATE '0001-01-01' AND {instant} < DATE '10000-01-01'", sql, _UNUSUAL)


def unless_infinite(context: Context, instant: str, sql: str) -> str:
    """Return SQL that leaves an infinity as it is."""
    return f"CASE WHEN isinf({instant}) THEN {instant} ELSE {ordinary(context, instant, sql)} END"


def checked(context: Context, result: str) -> str:
    """Check the range of a computed date or timestamp, since DuckDB's is wider than PostgreSQL's."""
    return let(lambda r: unless_infinite(context, r, r), result)


def interval_in_range(context: Context, template: str, *operands: str) -> str:
    """DuckDB words an interval's overflow as an integer's, which has another SQLSTATE."""

    def tried(*names: str) -> str:
        result = f"TRY({template.format(*names)})"
        overflows = " AND ".join([*(f"{name} IS NOT NULL" for name in names), f"{result} IS NULL"])
        return context.raising(overflows, result, "interval out of range")

    return once(tried, *operands, always=True)


def expect_no_overflow(context: Context) -> None:
    """Gamble that a formula's integers hold its steps. DuckDB raises an error by itself where they do not."""
    context.gamble("Type", "a huge interval")
    context.raises += 1
