"""Finds where a statement names tables, from its tokens alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pgmoor.sql.lexer import Token

_ENDS_FROM = frozenset(
    [
        "where",
        "group",
        "having",
        "window",
        "order",
        "limit",
        "offset",
        "fetch",
        "for",
        "union",
        "intersect",
        "except",
        "returning",
        "set",
        "when",
        "select",
        "values",
        "to",
    ]
)
_BEGINS_QUERY = frozenset({"select", "values", "with", "table", "insert", "update", "delete", "merge"})
_FROM_OWNERS = frozenset({"select", "update", "delete"})
_WRITE_TARGETS = frozenset({("insert", "into"), ("merge", "into")})


@dataclass(frozen=True)
class Reference:
    first: int  # token indexes, the last one included
    last: int
    parts: tuple[Token, ...]
    clause: str  # the keyword that introduced it: from, join, using, into, update, table, copy or truncate


@dataclass
class _Level:
    """The inside of one pair of parentheses."""

    command: str = ""
    clause: str = ""  # while commas separate tables
    ctes: set[str] = field(default_factory=set)
    in_with: bool = False
    recursive: bool = False
    pending: str | None = None  # a CTE whose name is not visible until its body ends


def table_references(tokens: list[Token]) -> Iterator[Reference]:
    """Leaves out references to the statement's own CTEs, and functions in FROM."""
    levels = [_Level()]
    expecting = ""
    index = 0

    def key_at(position: int) -> str:
        return tokens[position].key if 0 <= position < len(tokens) else ""

    while index < len(tokens):
        token, level = tokens[index], levels[-1]
        before = key_at(index - 1)
        key = "" if before in (".", "as") and token.is_name and not _opens_query(token, before, level) else token.key
        if expecting and key in ("only", "lateral", "table" * (expecting == "truncate") or "only"):
            pass
        elif expecting and token.is_name and key not in _BEGINS_QUERY - {"insert", "update", "delete", "merge"}:
            last = index
            while key_at(last + 1) == "." and last + 2 < len(tokens) and tokens[last + 2].is_name:
                last += 2
            called = key_at(last + 1) == "(" and expecting not in ("into", "copy")
            shadowed = (
                last == index and expecting not in ("into", "update") and any(token.value in v.ctes for v in levels)
            )
            if not called and not shadowed and (key, key_at(index + 1)) != ("rows", "from"):
                yield Reference(index, last, tuple(tokens[index : last + 1 : 2]), expecting)
            index, expecting = last, ""
        elif key in ("(", "["):
            nested = (expecting in ("from", "join", "using") and before != "using") or level.command in (
                "delete",
                "merge",
            )
            levels.append(_Level(clause="from" if expecting and nested else ""))
            expecting = "from" if expecting and nested else ""
        elif key in (")", "]"):
            levels, expecting = levels[:-1] or levels, ""
        else:
            expecting = _advance(level, key, token, before, key_at(index - 2), index)
        index += 1


def _opens_query(token: Token, before: str, level: _Level) -> bool:
    """After AS a keyword is a label, unless it begins the query of CREATE ... AS or PREPARE ... AS."""
    return before == "as" and not level.command and token.key in _BEGINS_QUERY


def _advance(level: _Level, key: str, token: Token, before: str, earlier: str, index: int) -> str:
    """Follows one token. Gives the clause, if a table's name comes next."""
    if level.in_with and before in ("with", ",", "recursive") and token.is_name and key != "recursive":
        level.recursive |= before == "recursive"
        level.pending = token.value
        level.ctes.update([token.value] * level.recursive)
        return ""
    if level.in_with and before == ")" and (key == "," or key in _BEGINS_QUERY):
        level.ctes.update(filter(None, [level.pending]))
        level.in_with = key == ","
    if key == "with" and before in ("", "(", "as", ")", "explain", "analyze", "verbose", "for") and not level.clause:
        level.in_with = True
    elif key == "with" and before == "(":
        level.in_with, level.clause = True, ""
    if key in _FROM_OWNERS or key in ("insert", "merge"):
        statement = key == "select" or before not in ("for", "do", "then", "key", "on", "grant", "revoke", ",", "or")
        level.command = key if statement else level.command
        level.clause = "" if key in ("select", "update") else level.clause
        return "update" if key == "update" and statement and before not in ("before", "after", "of") else ""
    if key == "from" and level.command in _FROM_OWNERS and not (before == "distinct" and earlier in ("is", "not")):
        level.clause = "from" if before != "rows" or not level.clause else level.clause
        return "from" if before != "rows" else ""
    if key == "using" and level.command in ("delete", "merge") and not _joined(level):
        level.clause = "using" if level.command == "delete" else ""
        return "using"
    if key == "join":
        level.clause = "join"
        return "join"
    if (before, key) in _WRITE_TARGETS:
        return "into"
    if key == "table" and (before in ("", "(", "as", "union", "all", "intersect", "except", "explain", ")", "for")):
        return "table"
    if key in ("copy", "truncate") and index == 0:
        level.clause = "truncate" * (key == "truncate")
        return key
    if key in _ENDS_FROM:
        level.clause = ""
    return ("from" if level.clause == "join" else level.clause) if key == "," else ""


def _joined(level: _Level) -> bool:
    return level.clause == "join"
