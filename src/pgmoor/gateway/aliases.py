"""Puts targets in place of aliases. They are looked up on the caller's connection, and so in its transaction."""

import json
from collections.abc import Container, Iterator

from pgmoor.commands.aliases import LOOKUP
from pgmoor.gateway.rewriting import Scope
from pgmoor.sql.edits import Edit
from pgmoor.sql.lexer import Token
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import clip
from pgmoor.sql.references import Reference, has_alias, table_references
from pgmoor.sql.statements import Statement

KEYWORDS = frozenset({"sys"})
_SYSTEM = {("sys", name) for name in ("table_aliases", "storage_aliases", "options")}
_BEFORE_DDL_NAME = ("table", "view", "exists", "sequence", "references")


class Aliases:
    def __init__(self, known: Container[str]) -> None:
        self._known = known

    def wants(self, statement: Statement, names: Container[str]) -> bool:
        return any(self._tables(statement)) or any(self._qualifiers(statement))

    async def edits(self, statement: Statement, scope: Scope) -> list[Edit]:
        edits = {}
        for token in self._qualifiers(statement):
            if found := await self._find(scope, "storage", token.value):
                edits[token.start] = Edit(token.start, token.end, identifier(*found[0]))
        for table in self._tables(statement):
            first, last = table.parts[0], table.parts[-1]
            if (first.value, last.value) in _SYSTEM:
                text = f"pgmoor.sys_{last.value}"
            elif len(table.parts) == 2:
                if not (found := await self._find(scope, "storage", first.value)):
                    continue
                edits[first.start] = Edit(first.start, first.end, identifier(*found[0]))
                continue
            elif found := await self._find(scope, "table", first.value):
                (schema, name), in_storage = found
                if redirected := await self._find(scope, "storage", schema):
                    [schema], in_storage = redirected
                quoted = f"`{name.replace('`', '``')}`" if in_storage else identifier(name)
                text = f"{identifier(schema)}.{quoted}"
            else:
                continue
            if _needs_name(statement, table):
                text += f" AS {identifier(last.value)}"
            edits[first.start] = Edit(first.start, last.end, text)
        return list(edits.values())

    def _tables(self, statement: Statement) -> Iterator[Reference]:
        for table in table_references(statement.tokens):
            parts = tuple(part.value for part in table.parts)
            if parts in _SYSTEM or (len(parts) <= 2 and clip(parts[0]) in self._known):
                yield table

    def _qualifiers(self, statement: Statement) -> Iterator[Token]:
        """The schemas in the names that DDL acts on."""
        tokens = statement.tokens
        if tokens[0].key in ("create", "alter", "drop"):
            for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
                if before.key in _BEFORE_DDL_NAME and after.key == "." and clip(token.value) in self._known:
                    yield token

    async def _find(self, scope: Scope, kind: str, name: str) -> tuple[list[str], bool] | None:
        if clip(name) not in self._known:
            return None
        rows = await scope.caller.fetch(LOOKUP[kind], clip(name), keep=True)
        return (json.loads(rows[0][0] or ""), rows[0][1] == "t") if rows else None


def _needs_name(statement: Statement, table: Reference) -> bool:
    """Whether it must be given the alias as its name, for the columns that are qualified with it."""
    after = "".join(token.key for token in statement.tokens[table.last + 1 : table.last + 2])
    if table.clause in ("table", "copy", "truncate") or after in ("at", "*"):
        return False
    if table.clause == "into" and statement.tokens[table.first - 2].key == "insert":
        return after != "as"
    return after == "set" or not has_alias(statement.tokens, table.last)
