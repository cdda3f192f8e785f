"""This module parses the SELECTs that postgres_fdw sends.

Its deparser is regular: every operator expression has its own parentheses, so clauses and AND terms are found by depth.
Expressions are never parsed here. They are passed on as text, with plain aliases for the encoded column names.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pgmoor.errors import SqlError, SqlState
from pgmoor.offloading import INLINE_CHARACTERS
from pgmoor.query.remote import ColumnRef
from pgmoor.sql.brackets import split_before
from pgmoor.sql.edits import Edit, apply
from pgmoor.sql.lexer import Kind, Token, tokenize
from pgmoor.sql.quoting import pg_literal

Values = Sequence[str | None]  # of $1, $2, ...

_CLAUSES = ("select", "from", "where", "group", "having", "order", "limit", "offset")
_OWN_NAMES = ("pgmoor", "answers", "answer", "fragments", "separator", "chunk")
_NOTHING = Token(Kind.SYMBOL, "", 0, 0)
_COMPARING = frozenset("=<>~*")  # postgres_fdw leaves the cast off a string that is compared with a column
_SAMPLE = ["pg_catalog", ".", "random", "(", ")", "<"]  # how ANALYZE samples, from PostgreSQL 16
_COUNT = re.compile(  # of LIMIT or OFFSET; the last form is a parameter under EXPLAIN
    r"|(?:NULL|\(?(?P<constant>-?[0-9]+)\)?|\$(?P<parameter>[0-9]+))::bigint|\(\(SELECT null::bigint\)::bigint\)"
)


@dataclass(frozen=True)
class Select:
    """A `Select` is any statement, with each table called `table_alias(source)`."""

    sql: str
    sources: tuple[int, ...]
    columns: dict[str, ColumnRef]  # by alias
    targets: tuple[str, ...]
    conditions: tuple[str, ...]  # the AND terms of WHERE


@dataclass(frozen=True)
class TableScan(Select):
    """A `TableScan` reads one table's columns, filtered and cut. A target that is no column's alias is NULL."""

    sample: float | None
    limit: str
    offset: str

    def window(self, values: Values) -> tuple[int | None, int]:
        """Return LIMIT and OFFSET, which are constants or parameters."""
        limit = _count(self.limit, values)
        offset = _count(self.offset, values) or 0
        if offset < 0:
            raise SqlError(SqlState.INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE, "OFFSET must not be negative")
        if limit is not None and limit < 0:
            raise SqlError(SqlState.INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "LIMIT must not be negative")
        return limit, offset


def table_alias(source: int) -> str:
    return f"source_{source}"


def unsupported() -> SqlError:
    hint = "This port serves postgres_fdw's reads of attached tables. Connect to pgmoor's gateway instead."
    return SqlError(SqlState.FEATURE_NOT_SUPPORTED, "pgmoor's scan endpoint does not support this statement", hint)


def parse(remote_sql: str) -> Select:
    sql, sources, columns = _normalize(remote_sql)
    tokens = list(tokenize(sql))
    clauses = {part[0].key: part[1:] for part in split_before(tokens, _CLAUSES) if part}
    if not sources or not tokens or tokens[0].key != "select" or not clauses.get("from"):
        raise unsupported()

    def text(part: list[Token]) -> str:
        return sql[part[0].start : part[-1].end] if part else ""

    def items(clause: str, separator: str) -> tuple[str, ...]:
        parts = split_before(clauses.get(clause, []), (separator,))
        return tuple(text(part[1:] if index else part) for index, part in enumerate(parts) if part)

    targets = items("select", ",")
    conditions = items("where", "and")
    where = clauses.get("where", [])
    limit = text(clauses.get("limit", []))
    offset = text(clauses.get("offset", []))
    if (
        len(clauses["from"]) > 1
        or clauses.keys() & {"group", "having", "order"}
        or not all(target in columns or target in ("NULL", "ctid") for target in targets)
        or not (_COUNT.fullmatch(limit) and _COUNT.fullmatch(offset))
        or any(token.key == "ctid" for token in where)
    ):
        return Select(sql, sources, columns, targets, conditions)
    if len(where) == 7 and [token.key for token in where[:6]] == _SAMPLE:
        return TableScan(sql, sources, columns, targets, (), float(where[6].value), limit, offset)
    return TableScan(sql, sources, columns, targets, conditions, None, limit, offset)


def unquoted(sql: str) -> str:
    """Make pgmoor's own names bare, as postgres_fdw writes them unless quote_all_identifiers is on."""
    if '"pgmoor"' not in sql:
        return sql
    own = (token for token in tokenize(sql) if token.kind is Kind.QUOTED and token.value in _OWN_NAMES)
    return apply(sql, [Edit(token.start, token.end, token.value) for token in own])


def words(sql: str) -> list[str]:
    """Return the keywords, bare names and symbols; data comes out as empty strings."""
    return [token.key for token in tokenize(sql)]


def words_in(texts: Sequence[str]) -> set[str]:
    return {token.key for sql in texts for token in tokenize(sql)}


def parameters(sql: str) -> list[int]:
    return [int(token.value[1:]) for token in tokenize(sql) if token.kind is Kind.PARAMETER]


def replace_parameters(sql: str, replacement: Callable[[int], str]) -> str:
    found = (token for token in tokenize(sql) if token.kind is Kind.PARAMETER)
    return apply(sql, [Edit(token.start, token.end, replacement(int(token.value[1:]))) for token in found])


def parameterized(conditions: Sequence[str], values: Values) -> tuple[list[str], Values]:
    """Return the conditions with parameters of their own, and those parameters' values.

    PostgreSQL rejects a gap in the numbers, which a parameter of LIMIT could leave. A long literal becomes a parameter
    too, since a tree spells out each of its bytes.
    """
    used: list[str | None] = []
    numbers: dict[str, int] = {}
    edited = []
    for sql in conditions:
        edits = []
        tokens = [_NOTHING, *tokenize(sql), _NOTHING]
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if token.kind is Kind.PARAMETER:
                if token.value not in numbers:
                    used.append(values[int(token.value[1:]) - 1])
                    numbers[token.value] = len(used)
                edits.append(Edit(token.start, token.end, f"${numbers[token.value]}"))
            elif len(token.value) > INLINE_CHARACTERS and _is_typed_string(before, token, after):
                used.append(token.value)
                edits.append(Edit(token.start, token.end, f"${len(used)}"))
        edited.append(apply(sql, edits))
    return edited, used


def _is_typed_string(before: Token, token: Token, after: Token) -> bool:
    return token.kind is Kind.STRING and (before.key in _COMPARING or after.key in ("::", *_COMPARING))


def with_values(sql: str, values: Values) -> str:
    """postgres_fdw casts each parameter, so an untyped literal can stand in for it."""
    return replace_parameters(sql, lambda n: "NULL" if (value := values[n - 1]) is None else pg_literal(value))


def _normalize(sql: str) -> tuple[str, tuple[int, ...], dict[str, ColumnRef]]:
    """Rename tables and columns, and drop locking clauses: these rows cannot change."""
    tokens = list(tokenize(sql))
    keys = [*(token.key for token in tokens), "", ""]
    edits = []
    sources: dict[int, None] = {}
    aliases: dict[ColumnRef, str] = {}
    for index, token in enumerate(tokens):
        if keys[index] == "for" and keys[index + 1] in ("update", "share"):
            last = min(index + (3 if keys[index + 2] == "of" else 1), len(tokens) - 1)
            edits.append(Edit(token.start, tokens[last].end, ""))
        elif token.kind is not Kind.QUOTED:
            continue
        elif column := ColumnRef.parse(token.value):
            edits.append(Edit(token.start, token.end, aliases.setdefault(column, f"v{len(aliases) + 1}")))
        elif keys[index - 2 : index] == ["pgmoor", "."] and token.value.isdecimal():
            sources[int(token.value)] = None
            edits.append(Edit(tokens[index - 2].start, token.end, table_alias(int(token.value))))
    if any(column.source not in sources for column in aliases):
        raise unsupported()
    return apply(sql, edits), tuple(sources), {alias: column for column, alias in aliases.items()}


def _count(sql: str, values: Values) -> int | None:
    match = _COUNT.fullmatch(sql)
    assert match is not None
    operand = values[int(match["parameter"]) - 1] if match["parameter"] else match["constant"]
    return None if operand is None else int(operand)
