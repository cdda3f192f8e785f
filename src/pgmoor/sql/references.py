"""This module finds where a statement names tables, from its tokens alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pgmoor.sql.lexer import Kind, Token

_ENDS_FROM = frozenset(
    {"where", "group", "having", "window", "order", "limit", "offset", "fetch", "for", "returning"}
    | {"union", "intersect", "except"}
)
_FOLLOWS_TABLE = _ENDS_FROM | frozenset(
    {"join", "inner", "left", "right", "full", "cross", "natural", "on", "using", "tablesample", "with", "into"}
)
_READS = frozenset({"select", "values", "with", "table"})
_WRITES = frozenset({"insert", "update", "delete", "merge"})
_BEFORE_STATEMENT = frozenset({"", "(", ")", ";", "as", "explain", "analyze", "analyse", "verbose", "atomic"})
_BEFORE_TABLE = _BEFORE_STATEMENT | {"union", "intersect", "except", "all", "distinct", "for"}
_SOURCES = ("from", "join", "using", "table")  # where a name can be a CTE's, or a function's
# Unless a table comes next, no other token matters to the walk.
_TURNS = frozenset("()[],;") | _ENDS_FROM | _READS | _WRITES | {*_SOURCES, "into", "copy", "truncate", "conflict"}


@dataclass(frozen=True)
class Reference:
    first: int  # token indexes, the last one included
    last: int
    parts: tuple[Token, ...]
    clause: str  # what introduced it: from, join, using, table, into, update, delete, copy or truncate
    called: bool = False  # it is a function


@dataclass
class _Level:
    """A `_Level` describes the inside of one pair of brackets."""

    command: str = ""
    listing: str = ""  # the clause, while commas separate tables
    may_use: bool = False  # the next USING is that of DELETE or MERGE, not a join's
    ctes: set[str] = field(default_factory=set)


def table_references(tokens: Sequence[Token]) -> Iterator[Reference]:
    """Yield the references to tables, but not those to the statement's own CTEs."""
    return (reference for reference in _Walk(tokens).references() if not reference.called)


def table_functions(tokens: Sequence[Token]) -> Iterator[Reference]:
    return (reference for reference in _Walk(tokens).references() if reference.called)


def has_alias(tokens: Sequence[Token], last: int) -> bool:
    """Return whether the table whose last token has this index is given another name."""
    return any(token.is_name and token.key not in _FOLLOWS_TABLE for token in tokens[last + 1 : last + 2])


class _Walk:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens
        self.keys = [token.key or "?" for token in tokens]
        self.levels = [_Level()]
        self.scopes: dict[str, list[int]] = {}  # by CTE name, where it becomes visible in each open level that has it

    @cached_property
    def closings(self) -> dict[int, int]:
        """Map each opening parenthesis to its closing one. CTEs nest, so a search for each would be quadratic."""
        found, opened = {}, []
        for index, key in enumerate(self.keys):
            if key == "(":
                opened.append(index)
            elif key == ")" and opened:
                found[opened.pop()] = index
        return found | dict.fromkeys(opened, len(self.keys))

    def key(self, index: int) -> str:
        """Return a token's key, which is empty outside the statement and "?" for data."""
        return self.keys[index] if 0 <= index < len(self.keys) else ""

    def is_name(self, index: int) -> bool:
        return index < len(self.tokens) and self.tokens[index].is_name

    def references(self) -> Iterator[Reference]:
        if self.key(0) in ("grant", "revoke"):
            return
        index = 0
        clause = ""  # set while a table comes next
        while index < len(self.keys):
            key = self.keys[index]
            is_idle = key not in _TURNS or (key == "," and not self.levels[-1].listing)
            if self._is_filler(index, clause) if clause else is_idle:
                pass
            elif clause and self.is_name(index) and not self._opens_subquery(index):
                reference = self._reference(index, clause)
                if not self._is_cte(reference):
                    yield reference
                index = reference.last
                clause = ""
            elif key in ("(", "["):
                clause = "" if clause == "copy" else clause
                self.levels.append(_Level())
            elif key in (")", "]"):
                clause = ""
                if len(self.levels) > 1:
                    self._leave()
            elif self._is_label(index):
                clause = ""
            else:
                clause = self._advance(index)
            index += 1

    def _leave(self) -> None:
        for name in self.levels.pop().ctes:
            self.scopes[name].pop()

    def _is_filler(self, index: int, clause: str) -> bool:
        key = self.key(index)
        return key in ("only", "lateral") or (clause, key) in (("truncate", "table"), ("copy", "binary"))

    def _opens_subquery(self, index: int) -> bool:
        key, after = self.key(index), self.key(index + 1)
        return (key in _READS and (key != "values" or after == "(")) or (key, after) == ("rows", "from")

    def _is_label(self, index: int) -> bool:
        """After AS a keyword is a name, unless it begins the query of CREATE ... AS or PREPARE ... AS."""
        before = self.key(index - 1)
        named = before == "." or (before == "as" and bool(self.levels[-1].command))
        return named and self.tokens[index].kind is Kind.WORD

    def _reference(self, first: int, clause: str) -> Reference:
        last = first
        while self.key(last + 1) == "." and self.is_name(last + 2):
            last += 2
        called = self.key(last + 1) == "(" and clause in _SOURCES
        return Reference(first, last, tuple(self.tokens[first : last + 1 : 2]), clause, called)

    def _is_cte(self, reference: Reference) -> bool:
        if reference.called or len(reference.parts) > 1 or reference.clause not in _SOURCES:
            return False
        starts = self.scopes.get(reference.parts[0].value)
        return bool(starts and starts[-1] < reference.first)

    def _advance(self, index: int) -> str:
        """Follow one token, and return the clause if a table comes next."""
        level = self.levels[-1]
        before, key = self.key(index - 1), self.key(index)
        if key == ",":
            return level.listing
        if key == ";":
            self._leave()
            self.levels.append(_Level())
        elif key == "with":
            self._declare_ctes(index)
        elif key == "select":
            level.command = key
            level.listing = ""
        elif key in _WRITES and not level.command and before in _BEFORE_STATEMENT:
            level.command = key
            level.may_use = key in ("delete", "merge")
            return key if key == "update" else ""
        elif key == "into" and before == level.command and before in ("insert", "merge"):
            return key
        elif key == "from" and before == level.command == "delete":
            return "delete"
        elif key == "from" and level.command in ("select", "update") and not self._is_other_from(index):
            level.listing = key
            return key
        elif key == "using" and level.may_use:
            level.may_use = False
            level.listing = key if level.command == "delete" else ""
            return key
        elif key == "join" or (key == "table" and (before in _BEFORE_TABLE or level.command == "insert")):
            return key
        elif key in ("copy", "truncate") and index == 0:
            level.listing = key if key == "truncate" else ""
            return key
        elif key in _ENDS_FROM or (before, key) == ("on", "conflict"):
            level.listing = ""
        return ""

    def _is_other_from(self, index: int) -> bool:
        earlier, before = self.key(index - 2), self.key(index - 1)
        if before == "rows":  # which may be a column's name
            return bool(self.levels[-1].listing) and self.key(index + 1) == "("
        return before == "distinct" and earlier in ("is", "not")

    def _declare_ctes(self, start: int) -> None:
        recursive = self.key(start + 1) == "recursive"
        name = start + 2 if recursive else start + 1
        while (end := self._cte_end(name)) is not None:
            if (value := self.tokens[name].value) not in self.levels[-1].ctes:
                self.levels[-1].ctes.add(value)
                starts = self.scopes.setdefault(value, [])
                starts.append(min([start if recursive else end, *starts[-1:]]))
            name = end + 1
            if self.key(name) in ("search", "cycle"):  # these have commas of their own
                while self.key(name) not in ("", "(", *_READS, *_WRITES) and not self._continues_ctes(name):
                    name += 1
            if self.key(name) != ",":
                return
            name += 1

    def _continues_ctes(self, index: int) -> bool:
        return self.key(index) == "," and self._cte_end(index + 1) is not None

    def _cte_end(self, name: int) -> int | None:
        """Return the last token of `name [(columns)] AS [[NOT] MATERIALIZED] (query)`, if that begins here."""
        index = self.closings[name + 1] + 1 if self.key(name + 1) == "(" else name + 1
        if not self.is_name(name) or self.key(index) != "as":
            return None
        index += 1
        while self.key(index) in ("not", "materialized"):
            index += 1
        return self.closings.get(index)
