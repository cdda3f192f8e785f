"""This module adds to the WITH clause of generated SQL."""

from collections.abc import Sequence

_WITH = "WITH RECURSIVE "


def with_ctes(definitions: Sequence[str], sql: str) -> str:
    """Return the query with these CTEs before its own."""
    if not definitions:
        return sql
    rest = f", {sql.removeprefix(_WITH)}" if sql.startswith(_WITH) else f" {sql}"
    return f"{_WITH}{', '.join(definitions)}{rest}"
