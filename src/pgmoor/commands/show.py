"""This module runs SHOW CREATE TABLE for attached tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from pgmoor import pgtypes
from pgmoor.catalog.sources import Source
from pgmoor.commands.aurora import SERVER
from pgmoor.commands.base import Columns, Command, CommandContext, Outcome
from pgmoor.commands.session import Name, find_foreign_table, read_name
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.plain.formats import by_name
from pgmoor.lake.plain.options import as_written
from pgmoor.sql.lexer import fold
from pgmoor.sql.quoting import identifier, pg_literal
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement

OPENING = ("show", "create", "table")
_TABLE = """
SELECT location, connection FROM pgmoor.attached_tables
WHERE relation OPERATOR(pg_catalog.=) pg_catalog.to_regclass($1)
"""
_COLUMNS = """
SELECT attname, pg_catalog.format_type(atttypid, atttypmod) FROM pg_catalog.pg_attribute
WHERE attrelid OPERATOR(pg_catalog.=) $1::pg_catalog.oid AND attnum OPERATOR(pg_catalog.>) 0 AND NOT attisdropped
ORDER BY attnum
"""


@dataclass(frozen=True)
class ShowCreate(Command):
    name: Name
    columns: ClassVar[Columns] = (("Table", pgtypes.TEXT), ("Create Table", pgtypes.TEXT))

    async def run(self, context: CommandContext) -> Outcome:
        caller = context.caller
        if not (attached := await find_foreign_table(caller, self.name)):
            await caller.fetch("SELECT $1::pg_catalog.text::pg_catalog.regclass", identifier(*self.name))
            message = f'"{self.name[-1]}" is not an attached table'
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, "For other tables, use pg_dump --schema-only.")
        await context.catalog.sync([attached.source], context.catalog.pins(caller.pid))
        table = attached.table.sql
        if not (rows := await caller.fetch(_TABLE, table)):
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f"permission denied for table {attached.name}")
        [(location, connection)] = rows
        source, _ = await context.catalog.sources.get(attached.source)
        attributes = [] if source.column_ids is None else await caller.fetch(_COLUMNS, attached.relation)
        types = {name or "": type_name or "" for name, type_name in attributes}
        # ATTACH TABLE can neither fix a version nor keep a name's capitals.
        if source.version or any(each.name != fold(each.name) for each in source.declared or ()):
            return Outcome("SHOW", [(attached.name, _foreign_table(table, source, types))])
        columns = _column_list(source, types, all_typed=False)
        text = f"ATTACH TABLE {table}" + (f" ({columns})" if columns else "")
        text += f" {pg_literal(location or '')}" + (f" CONNECTION = ({connection})" if connection else "")
        return Outcome("SHOW", [(attached.name, text + _format_clause(source))])


def _column_list(source: Source, types: Mapping[str, str], all_typed: bool) -> str:
    declared = {column.name: column for column in source.declared or ()}
    items = []
    for name, type_name in types.items():
        item = f"{identifier(name)} {type_name}" if all_typed or name in declared else identifier(name)
        collation = declared[name].collation if name in declared else None
        items.append(f"{item} COLLATE {collation}" if collation else item)
    return ", ".join(items)


def _format_clause(source: Source) -> str:
    """Return the FORMAT clause, or nothing where the location says it all."""
    name, reading = as_written(source.format)
    if not reading and (by_name(source.location) == name or name not in ("csv", "tsv", "json")):
        return ""
    clause = f" FORMAT = {name}"
    for key, value in reading.items():
        values = [value] if isinstance(value, str) else value
        listed = ", ".join(map(pg_literal, values))
        clause += f" {key.upper()} = ({listed})" if len(values) > 1 else f" {key.upper()} = {listed}"
    return clause


def _foreign_table(table: str, source: Source, types: Mapping[str, str]) -> str:
    format, reading = as_written(source.format)
    options = [("location", source.location.url), ("format", format), ("snapshot", source.version)]
    options.append(("region", dict(source.location.options).get("region")))
    for key, value in reading.items():
        options += [(key, each) for each in ([value] if isinstance(value, str) else value)]
    listed = ", ".join(f"{name} {pg_literal(value)}" for name, value in options if value is not None)
    columns = _column_list(source, types, all_typed=True)
    return f"CREATE FOREIGN TABLE {table} ({columns}) SERVER {SERVER} OPTIONS ({listed})"


def parse(statement: Statement) -> ShowCreate:
    reader = TokenReader(statement, "Write SHOW CREATE TABLE name.")
    reader.expect(*OPENING)
    name = read_name(reader)
    reader.finish()
    return ShowCreate(name)
