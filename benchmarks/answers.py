"""Answers as PostgreSQL prints them, and the check of one against plain PostgreSQL's."""

import math
import re
from collections import Counter
from typing import Any, NamedTuple

import psycopg
from psycopg.pq.abc import PGresult

Connection = psycopg.Connection[Any]

# Only a statement's own last clauses, with output columns as the keys. Any other order is compared strictly.
_LIMIT = re.compile(r"\blimit\s+(\d+)\s*\Z", re.IGNORECASE)
_ORDER = re.compile(r"\border\s+by\s+([\w\s,]+)\Z", re.IGNORECASE)


class WrongAnswer(Exception):
    pass


class Answer(NamedTuple):
    columns: list[tuple[bytes | None, int]]  # name and type OID
    rows: list[tuple[bytes | None, ...]]


def read(result: PGresult | None) -> Answer:
    assert result
    fields = range(result.nfields)
    rows = [tuple(result.get_value(row, field) for field in fields) for row in range(result.ntuples)]
    return Answer([(result.fname(field), result.ftype(field)) for field in fields], rows)


def with_ties(sql: str) -> str:
    """The query that gives every row that `sql` may give."""
    return _LIMIT.sub(r"FETCH FIRST \1 ROWS WITH TIES" if "order by" in sql.lower() else "", sql)


def check(sql: str, answer: Answer, allowed: Answer) -> None:
    """Only rows that tie may change places. `allowed` is PostgreSQL's answer to `with_ties(sql)`."""
    require("columns", answer.columns, allowed.columns)
    limit = _LIMIT.search(sql)
    expected = allowed.rows[: int(limit[1])] if limit else allowed.rows
    require("row count", len(answer.rows), len(expected))
    require("stray rows", list(Counter(answer.rows) - Counter(allowed.rows))[:3], [])

    names = [name for name, _ in allowed.columns]
    order = _ORDER.search(_LIMIT.sub("", sql))
    keys = [key.split()[0].encode() for key in order[1].split(",")] if order else []
    fields = [names.index(key) for key in keys] if keys and set(keys) <= set(names) else range(len(names))
    for number, (row, other) in enumerate(zip(answer.rows, expected, strict=True), 1):
        require(f"row {number}", [row[field] for field in fields], [other[field] for field in fields])


def check_numerically(rows: list[tuple[Any, ...]], expected: list[list[Any]]) -> None:
    """Against the peer, which divides in floating point. Its decimals and dates arrive as text."""
    require("row count", len(rows), len(expected))
    for number, (row, other) in enumerate(zip(rows, expected, strict=True), 1):
        require(f"width of row {number}", len(row), len(other))
        for ours, theirs in zip(row, other, strict=True):
            if isinstance(theirs, float) and ours is not None:
                same = math.isclose(ours, theirs, rel_tol=1e-9)
            else:
                same = str(ours) == str(theirs)
            if not same:
                raise WrongAnswer(f"row {number}: {row}, expected {other}")


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongAnswer(f"{what}: {found}, expected {expected}")


def level(connection: Connection, sql: str) -> str:
    plan = "\n".join(line for (line,) in connection.execute(f"EXPLAIN {sql}"))
    found = re.search(r"^\s*Pushdown: (\S+)", plan, re.MULTILINE)
    return found[1] if found else "none"
