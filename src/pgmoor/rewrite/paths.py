"""This rewriter puts a hidden table in place of storage.`path`."""

import glob
from collections.abc import Container, Sequence

from pgmoor.catalog import hidden
from pgmoor.catalog.storages import Storage
from pgmoor.commands import storages
from pgmoor.commands.base import CommandContext
from pgmoor.errors import SqlError, SqlState
from pgmoor.rewrite.rewriter import RewriteScope
from pgmoor.sql.brackets import closing
from pgmoor.sql.edits import Edit
from pgmoor.sql.lexer import Kind, Token
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import clip
from pgmoor.sql.references import Reference, has_alias, table_references
from pgmoor.sql.statements import Statement

_SOURCES = ("from", "join", "using")  # where a table may be given a name


class StoragePaths:
    def wants(self, statement: Statement, names: Container[str]) -> bool:
        return "`" in statement.text and any(_has_backtick(table.parts) for table in statement.tables)

    async def edits(self, statement: Statement, scope: RewriteScope) -> list[Edit]:
        tokens = statement.tokens
        edits = []
        tables = list(table_references(tokens))
        unnamed = [table for table in tables if table.clause in _SOURCES and not has_alias(tokens, table.last)]
        real = [table for table in tables if table.clause != "into" and not _has_backtick(table.parts)]
        # Who has each name. A file does without one rather than clash with another table.
        owners = {table.parts[-1].value: "" for table in real}
        files: dict[tuple[int, str], str] = {}
        for table in (table for table in tables if _has_backtick(table.parts)):
            start = table.parts[0].start
            end = table.parts[-1].end
            path = table.parts[-1].value
            try:
                if not (storage := await _storage(scope, table)):
                    edits.append(Edit(start, end, identifier(*(part.value for part in table.parts))))
                    continue
                _require_plain_read(tokens, table, storage)
                if (storage.id, path) not in files:
                    files[storage.id, path] = await _hide(scope, storage, path, tokens)
            except SqlError as error:
                error.position = start + 1
                raise
            text = files[storage.id, path]
            label = _label(storage, path)
            if table.clause == "copy":  # which takes no view
                last = _end_of_columns(tokens, table)
                columns = "*"
                if last > table.last:
                    columns = statement.script[tokens[table.last + 1].end : tokens[last].start]
                text = f"(SELECT {columns} FROM {text})"
                end = tokens[last].end
            elif table in unnamed and owners.setdefault(label, text) == text:
                text += f" AS {identifier(label)}"
            edits.append(Edit(start, end, text))
        return edits


def _has_backtick(tokens: Sequence[Token]) -> bool:
    return any(token.kind is Kind.BACKTICK for token in tokens)


async def _storage(scope: RewriteScope, table: Reference) -> Storage | None:
    """Return None if the name is PostgreSQL's to resolve. A real table wins."""
    *qualifiers, path = (part.value for part in table.parts)
    if table.parts[-1].kind is not Kind.BACKTICK or qualifiers[1:] not in ([], [storages.WORKSPACE]):
        return None
    if len(qualifiers) < 2 and all((*qualifiers, path)):
        exists = "SELECT WHERE pg_catalog.to_regclass($1) IS NOT NULL"
        if await scope.caller.fetch(exists, identifier(*qualifiers, path), keep=True):
            return None
    name = qualifiers[0] if qualifiers else await storages.current(scope.caller)
    return await storages.find(CommandContext(scope.caller, scope.catalog), name)


def _end_of_columns(tokens: Sequence[Token], table: Reference) -> int:
    """Return the index of the last token of COPY's `table [(column, ...)]`."""
    listed = any(token.key == "(" for token in tokens[table.last + 1 : table.last + 2])
    last = closing(tokens, table.last + 1) if listed else table.last
    return last if last < len(tokens) else table.last


def _require_plain_read(tokens: Sequence[Token], table: Reference, storage: Storage) -> None:
    after = [token.key for token in tokens[_end_of_columns(tokens, table) + 1 :][:4]]
    if table.clause not in (*_SOURCES, "table", "copy") or (table.clause == "copy" and after[:1] == ["from"]):
        hint = "To change a file's rows, copy them with CREATE TABLE ... AS SELECT."
        raise SqlError(SqlState.READ_ONLY_SQL_TRANSACTION, f'storage "{storage.name}" is read-only', hint)
    if after[:2] == ["at", "("] and after[3:] == ["=>"]:
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, "AT needs an attached table", "Use ATTACH TABLE first.")


async def _hide(scope: RewriteScope, storage: Storage, path: str, tokens: Sequence[Token]) -> str:
    """Hidden tables never change, so a file whose columns have changed gets a new one."""
    words = [token.value for token in tokens if token.is_name]
    source, snapshot = await storages.read_table(CommandContext(scope.caller, scope.catalog), storage, path, words)
    shape = [(column.id, column.name, column.oid, column.typmod) for column in snapshot.columns]
    relative = source.location.url.removeprefix(storage.root.url)
    name = hidden.name_for(_label(storage, path), storage.id, relative, source.format, snapshot.table_id, shape)
    await scope.catalog.hide(name, source, storage.guard, snapshot)
    return identifier(hidden.SCHEMA, name)


def _label(storage: Storage, path: str) -> str:
    """Return the last part of the path that has no wildcard, up to its first dot."""
    stems = (part.partition(".")[0] for part in reversed(path.split("/")) if not glob.has_magic(part))
    return clip(next(filter(None, stems), storage.name))
