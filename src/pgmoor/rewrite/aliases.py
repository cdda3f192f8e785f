"""Aliases are replaced by their targets. They are looked up on the caller's connection, and so in its transaction."""

from collections.abc import Container, Iterator, Sequence
from functools import partial

from pgmoor.commands.targets import EQ, LOOKUP, AliasTarget
from pgmoor.offloading import offload
from pgmoor.rewrite.rewriter import RewriteScope
from pgmoor.sql.brackets import closing
from pgmoor.sql.edits import Edit
from pgmoor.sql.lexer import Kind, Token
from pgmoor.sql.qualifiers import qualifiers
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import clip
from pgmoor.sql.references import Reference, has_alias
from pgmoor.sql.statements import Statement

KEYWORDS = frozenset({"sys"})
_MOST_PARTS = 4  # of a table's name
_SYSTEM = {("sys", name) for name in ("table_aliases", "storage_aliases", "options")}
_IN_SYS = f"""
SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid {EQ} relnamespace
WHERE nspname {EQ} 'sys' AND relname {EQ} $1::pg_catalog.name
"""


class Aliases:
    def __init__(self, known: Container[str]) -> None:
        self._known = known

    def wants(self, statement: Statement, names: Container[str]) -> bool:
        return any(self._tables(statement)) or any(self._qualifiers(statement))

    async def edits(self, statement: Statement, scope: RewriteScope) -> set[Edit]:
        tokens = statement.tokens
        lookup = _Lookup(scope, self._known)
        tables, schemas, columns = await offload(statement.end - statement.start, partial(self._survey, statement))
        edits: set[Edit] = set()
        for index in schemas - {table.first for table in tables}:
            if schema := await lookup.find("storage", tokens[index].value):
                edits.update(_requalify(tokens, index, schema))
        for table in tables:
            if len(table.parts) > 1 and (schema := await lookup.find("storage", table.parts[0].value)):
                if len(table.parts) == 2 or schema.in_storage:  # otherwise the first part is a database
                    for index in (table.first, *columns.take(table)):
                        edits.update(_requalify(tokens, index, schema))
            elif target := await lookup.table(table):
                edits.add(Edit(table.parts[0].start, table.parts[-1].end, target.sql))
                edits.update(_naming(tokens, table))
                if len(table.parts) == 1:
                    edits.update(_unticked([tokens[index] for index in columns.take(table)]))
        return edits

    def _survey(self, statement: Statement) -> tuple[list[Reference], set[int], "_ColumnQualifiers"]:
        return list(self._tables(statement)), set(self._qualifiers(statement)), _ColumnQualifiers(statement.tokens)

    def _tables(self, statement: Statement) -> Iterator[Reference]:
        for table in statement.tables:
            if clip(table.parts[0].value) in self._known or _values(table.parts) in _SYSTEM:
                yield table

    def _qualifiers(self, statement: Statement) -> Iterator[int]:
        return (index for index in qualifiers(statement) if clip(statement.tokens[index].value) in self._known)


class _Lookup:
    """A `_Lookup` asks about each name once, so that it means one thing throughout the statement."""

    def __init__(self, scope: RewriteScope, known: Container[str]) -> None:
        self._scope = scope
        self._known = known
        self._found: dict[tuple[str, str], AliasTarget | None] = {}

    async def find(self, kind: str, name: str) -> AliasTarget | None:
        name = clip(name)
        if (kind, name) not in self._found and name in self._known:
            self._found[kind, name] = AliasTarget.of(await self._scope.look_up(LOOKUP[kind], name))
        return self._found.get((kind, name))

    async def table(self, table: Reference) -> AliasTarget | None:
        parts = _values(table.parts)
        if parts in _SYSTEM:
            real = await self._scope.look_up(_IN_SYS, parts[1])  # not if the database has its own sys
            return None if real else AliasTarget(("pgmoor", f"sys_{parts[1]}"), False)
        target = await self.find("table", parts[0]) if len(parts) == 1 else None
        if target and (schema := await self.find("storage", target.parts[0])):
            return AliasTarget((*schema.parts, target.parts[1]), schema.in_storage)
        return target


def _values(tokens: Sequence[Token]) -> tuple[str, ...]:
    return tuple(token.value for token in tokens)


def _unticked(tokens: Sequence[Token]) -> list[Edit]:
    return [Edit(token.start, token.end, identifier(token.value)) for token in tokens if token.kind is Kind.BACKTICK]


def _requalify(tokens: Sequence[Token], index: int, schema: AliasTarget) -> list[Edit]:
    """Backticks around a path stay, for the rewriter of storages."""
    edit = Edit(tokens[index].start, tokens[index].end, schema.sql)
    return [edit] if schema.in_storage else [edit, *_unticked(tokens[index + 2 : index + 3])]


class _ColumnQualifiers:
    """This index holds the places where a table's name comes before a column's."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._places: dict[tuple[str, ...], list[int]] = {}
        first = 0
        for index, token in enumerate(tokens[1:], 1):
            if token.key != "." or not tokens[index - 1].is_name:
                continue
            if index < 2 or tokens[index - 2].key != ".":
                first = index - 1
            if index - first < 2 * _MOST_PARTS:
                self._places.setdefault(_values(tokens[first:index:2]), []).append(first)

    def take(self, table: Reference) -> list[int]:
        """Return each place only once, however often the statement names the table."""
        return self._places.pop(_values(table.parts), [])


def _naming(tokens: Sequence[Token], table: Reference) -> Iterator[Edit]:
    """Give the target the alias as its name, for the columns that are qualified with it."""

    def keys(start: int, count: int) -> list[str]:
        return [token.key for token in tokens[max(start, 0) : start + count]]

    last = table.last
    if keys(last + 1, 1) == ["*"] or keys(table.first - 2, 2) == ["only", "("]:
        last += 1
    elif keys(last + 1, 2) == ["at", "("] and keys(last + 4, 1) == ["=>"]:
        last = closing(tokens, last + 2)
    if table.clause in ("table", "copy", "truncate") or last >= len(tokens):
        return
    if keys(table.first - 2, 2) == ["insert", "into"]:
        named = keys(last + 1, 1) == ["as"]
    else:
        named = has_alias(tokens, last) and (table.clause != "update" or keys(last + 1, 1) != ["set"])
    if not named:
        yield Edit(tokens[last].end, tokens[last].end, f" AS {identifier(table.parts[-1].value)}")
