"""This module runs DROP TABLE for attached tables, which no user owns. It never touches the source."""

from collections.abc import Container
from dataclasses import dataclass

from pgmoor.catalog import foreign_tables
from pgmoor.catalog.foreign_tables import TableName
from pgmoor.commands.base import Command, CommandContext, Outcome
from pgmoor.commands.session import ForeignTable, Name, find_foreign_table, is_true, perform, read_cascade, read_name
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement

_DERIVED = """
SELECT schema, name FROM pgmoor.links l JOIN pgmoor.sources s ON s.id = l.source
WHERE (retired OR hidden) AND coalesce(s.base, s.id) = ANY (%s)
"""


@dataclass(frozen=True)
class DropTable(Command):
    tag: str  # DROP TABLE or DROP FOREIGN TABLE
    names: tuple[Name, ...]
    if_exists: bool
    cascade: bool

    async def run(self, context: CommandContext) -> Outcome | None:
        found = {name: await find_foreign_table(context.caller, name) for name in self.names}
        attached = [each for each in found.values() if each]
        if not attached:
            return None
        for each in attached:
            await check_rights(context, each, "drop")
        if others := [identifier(*name) for name in found if not found[name]]:
            condition = "IF EXISTS " if self.if_exists else ""
            behaviour = " CASCADE" if self.cascade else ""
            await context.caller.fetch(f"{self.tag} {condition}{', '.join(others)}{behaviour}")
        # Views over a table's earlier shapes and past versions depend on it just as much.
        derived = await context.catalog.service.fetch(_DERIVED, [each.source for each in attached])
        tables = [TableName(schema, name) for schema, name in derived] + [each.table for each in attached]
        await perform(context, *(foreign_tables.change(table, "drop", cascade=self.cascade) for table in tables))
        return Outcome(self.tag)


async def check_rights(context: CommandContext, attached: ForeignTable, verb: str) -> None:
    if await is_true(context.caller, "pgmoor.is_admin()"):
        return
    source, _ = await context.catalog.sources.get(attached.source)
    attacher = source.attacher, str(source.attacher_oid)
    if not await is_true(context.caller, "pgmoor.is_attacher($1, $2, $3)", attached.relation, *attacher):
        message = f'permission denied to {verb} attached table "{attached.name}"'
        hint = f"Only the role that attached it and administrators may {verb} it."
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, hint)


def parse(statement: Statement, known: Container[str]) -> DropTable | None:
    reader = TokenReader(statement)
    if not (reader.accept("drop", "table") or reader.accept("drop", "foreign", "table")):
        return None
    tag = " ".join(statement.keys[: reader.index]).upper()
    if_exists = reader.accept("if", "exists")
    try:
        names = reader.separated(read_name)
        cascade = read_cascade(reader)
        reader.finish()
    except SqlError:
        return None  # the statement is PostgreSQL's, and so is the complaint
    # A foreign table may be one that an earlier statement of the script is about to create.
    suspect = tag == "DROP FOREIGN TABLE" or any(name[-1] in known for name in names)
    return DropTable(tag, names, if_exists, cascade) if suspect else None
