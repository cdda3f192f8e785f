"""SHOW CREATE TABLE, for attached tables."""

import json
from dataclasses import dataclass
from typing import ClassVar

from pgmoor import pgtypes
from pgmoor.catalog.sources import Source
from pgmoor.commands.aurora import SERVER
from pgmoor.commands.base import Context, Outcome
from pgmoor.commands.session import Name, find_link, read_name
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.types import PgType
from pgmoor.sql.quoting import identifier, pg_literal
from pgmoor.sql.reader import Reader
from pgmoor.sql.statements import Statement

OPENING = ("show", "create", "table")
_TABLE = """
SELECT location, connection, pg_catalog.to_json(column_list) FROM pgmoor.attached_tables
WHERE relation OPERATOR(pg_catalog.=) pg_catalog.to_regclass($1)
"""


@dataclass(frozen=True)
class ShowCreate:
    name: Name
    columns: ClassVar[tuple[tuple[str, int], ...]] = (("Table", pgtypes.TEXT), ("Create Table", pgtypes.TEXT))

    async def run(self, context: Context) -> Outcome:
        caller = context.caller
        if not (link := await find_link(caller, self.name)):
            await caller.fetch("SELECT $1::pg_catalog.text::pg_catalog.regclass", identifier(*self.name))
            message = f'"{self.name[-1]}" is not an attached table'
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, "For other tables, use pg_dump --schema-only.")
        await context.catalog.sync([link.source], context.catalog.pins(caller.pid))
        if not (rows := await caller.fetch(_TABLE, identifier(link.schema, link.name))):
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f"permission denied for table {link.name}")
        [(location, connection, columns)] = rows
        source, _ = await context.catalog.sources.get(link.source)
        if source.declared or source.version:
            return Outcome("SHOW", [(link.name, _foreign_table(identifier(link.schema, link.name), source))])
        text = f"ATTACH TABLE {identifier(link.schema, link.name)}"
        text += f" ({', '.join(map(identifier, json.loads(columns)))})" if columns else ""
        text += f" {pg_literal(location or '')}" + (f" CONNECTION = ({connection})" if connection else "")
        return Outcome("SHOW", [(link.name, text)])


def _foreign_table(table: str, source: Source) -> str:
    """For what ATTACH TABLE cannot say."""
    columns = ", ".join(
        f"{identifier(each.name)} {PgType(each.oid, each.typmod)}" + f" COLLATE {each.collation}" * bool(each.collation)
        for each in source.declared or ()
    )
    options = {"location": source.location.url, "format": source.format, "snapshot": source.version}
    options["region"] = dict(source.location.options).get("region")
    listed = ", ".join(f"{name} {pg_literal(value)}" for name, value in options.items() if value)
    return f"CREATE FOREIGN TABLE {table} ({columns}) SERVER {SERVER} OPTIONS ({listed})"


def parse(statement: Statement) -> ShowCreate:
    reader = Reader(statement, "Write SHOW CREATE TABLE name.")
    reader.expect(*OPENING)
    name = read_name(reader)
    reader.finish()
    return ShowCreate(name)
