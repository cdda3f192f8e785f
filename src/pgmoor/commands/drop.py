"""DROP TABLE for attached tables, which no user owns. It removes the link and never touches the source."""

from collections.abc import Container
from dataclasses import dataclass
from typing import ClassVar

from pgmoor.catalog import foreign_tables
from pgmoor.catalog.foreign_tables import TableName
from pgmoor.commands.base import CommandContext, Outcome
from pgmoor.commands.session import ForeignTable, Name, find_link, is_true, perform, read_name
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement

_DERIVED = """
SELECT schema, name FROM pgmoor.links l JOIN pgmoor.sources s ON s.id = l.source
WHERE (retired OR hidden) AND coalesce(s.base, s.id) = ANY (%s)
"""


@dataclass(frozen=True)
class DropTable:
    tag: str  # DROP TABLE or DROP FOREIGN TABLE
    names: tuple[Name, ...]
    if_exists: bool
    cascade: bool
    columns: ClassVar[tuple[tuple[str, int], ...]] = ()

    async def run(self, context: CommandContext) -> Outcome | None:
        found = {name: await find_link(context.caller, name) for name in self.names}
        attached = [link for link in found.values() if link]
        if not attached:
            return None
        for link in attached:
            await check_rights(context, link, "drop")
        behaviour = " CASCADE" if self.cascade else ""
        if others := [identifier(*name) for name, link in found.items() if not link]:
            await context.caller.fetch(f"{self.tag} {'IF EXISTS ' * self.if_exists}{', '.join(others)}{behaviour}")
        # Views over a table's earlier shapes and past versions depend on it just as much.
        derived = await context.catalog.service.fetch(_DERIVED, [link.source for link in attached])
        tables = [*(TableName(schema, name) for schema, name in derived), *(link.table for link in attached)]
        await perform(context, *(foreign_tables.change(table, "drop", cascade=self.cascade) for table in tables))
        return Outcome(self.tag)


async def check_rights(context: CommandContext, link: ForeignTable, verb: str) -> None:
    if await is_true(context.caller, "pgmoor.is_admin()"):
        return
    source, _ = await context.catalog.sources.get(link.source)
    attacher = source.attacher, str(source.attacher_oid)
    if not await is_true(context.caller, "pgmoor.is_attacher($1, $2, $3)", link.relation, *attacher):
        raise SqlError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            f'permission denied to {verb} attached table "{link.name}"',
            f"Only the role that attached it and administrators may {verb} it.",
        )


def parse(statement: Statement, known: Container[str]) -> DropTable | None:
    reader = TokenReader(statement)
    if reader.accept("drop", "table"):
        tag = "DROP TABLE"
    elif reader.accept("drop", "foreign", "table"):
        tag = "DROP FOREIGN TABLE"
    else:
        return None
    if_exists = reader.accept("if", "exists")
    try:
        names = [read_name(reader)]
        while reader.accept(","):
            names.append(read_name(reader))
        cascade = not reader.accept("restrict") and reader.accept("cascade")
        reader.finish()
    except SqlError:
        return None  # the statement is PostgreSQL's, and so is the complaint
    # A foreign table may be one that an earlier statement of the script is about to create.
    suspect = tag == "DROP FOREIGN TABLE" or any(name[-1] in known for name in names)
    return DropTable(tag, tuple(names), if_exists, cascade) if suspect else None
