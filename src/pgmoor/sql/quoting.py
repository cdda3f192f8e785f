"""This module quotes names and text. PostgreSQL and DuckDB quote names alike, but not strings."""

from collections.abc import Iterable, Sequence


def integer_array(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"


def identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def pg_literal(text: str) -> str:
    """Return a literal that reads the same whatever standard_conforming_strings says."""
    quoted = duck_literal(text)
    return "E" + quoted.replace("\\", "\\\\") if "\\" in text else quoted


def duck_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def duck_failure(message: str) -> str:
    """Return DuckDB's SQL that fails with the message. It fits any type, and unlike error() it is not volatile."""
    return f'CAST(CAST({duck_literal(message)} AS BOOLEAN) AS "NULL")'


def with_ctes(definitions: Sequence[str], query: str) -> str:
    return f"WITH RECURSIVE {', '.join(definitions)} {query}" if definitions else query
