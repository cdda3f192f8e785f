"""Writes the WITH clause of generated SQL."""

from collections.abc import Sequence


def with_ctes(definitions: Sequence[str], query: str) -> str:
    return f"WITH RECURSIVE {', '.join(definitions)} {query}" if definitions else query
