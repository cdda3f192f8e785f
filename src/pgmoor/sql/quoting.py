"""Names and text as SQL. PostgreSQL and DuckDB quote names alike, but not strings."""


def identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def pg_literal(text: str) -> str:
    """Reads the same whatever standard_conforming_strings says."""
    quoted = "'" + text.replace("'", "''") + "'"
    return "E" + quoted.replace("\\", "\\\\") if "\\" in text else quoted


def duck_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
