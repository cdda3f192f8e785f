"""This module runs IMPORT FOREIGN SCHEMA, with a named connection to an Iceberg catalog in the place of the server."""

from dataclasses import dataclass

from pgmoor.commands.attach import Attach
from pgmoor.commands.base import Command, CommandContext, Outcome
from pgmoor.commands.connections import locate
from pgmoor.commands.session import is_true, require_attacher
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.naming import column_names
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement
from pgmoor.storage.waiting import in_thread

_TAG = "IMPORT FOREIGN SCHEMA"
_IS_CONNECTION = """
EXISTS (SELECT FROM pgmoor.connections WHERE name OPERATOR(pg_catalog.=) $1::pg_catalog.text)
AND NOT EXISTS (SELECT FROM pg_catalog.pg_foreign_server WHERE srvname OPERATOR(pg_catalog.=) $1::pg_catalog.text)
"""


@dataclass(frozen=True)
class Import(Command):
    namespace: str  # its levels, between dots
    names: tuple[str, ...]
    is_limit: bool  # if not, the names are exceptions
    server: str
    schema: str
    has_options: bool

    async def run(self, context: CommandContext) -> Outcome | None:
        from pgmoor.lake.iceberg.catalogs import open_catalog, url_of

        caller = context.caller
        namespace = self.namespace.split(".")
        options = {"connection_name": self.server}
        may_look = await is_true(caller, "pg_catalog.has_table_privilege('pgmoor.connections', 'SELECT')")
        if not may_look or not await is_true(caller, _IS_CONNECTION, self.server):
            return None
        attacher = await require_attacher(caller, _TAG)
        if self.has_options:
            message = f"{_TAG} takes no options with an Iceberg catalog"
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Put them in the connection.")
        catalog = open_catalog(await locate(context, attacher, url_of(*namespace), options))
        if (tables := await in_thread(catalog.tables, tuple(namespace))) is None:
            message = f'the catalog has no namespace "{self.namespace}"'
            raise SqlError(SqlState.INVALID_SCHEMA_NAME, message, "Quote a name that has capitals or dots.")
        tables.sort()
        local = dict(zip(tables, column_names(tables), strict=True))
        for name in self.names:
            if name not in local and name not in local.values():
                caller.notice(f'namespace "{self.namespace}" has no Iceberg table "{name}"')
        for table, name in local.items():
            if (table in self.names or name in self.names) == self.is_limit:
                try:
                    await Attach((self.schema, name), (), url_of(*namespace, table), options=options).run(context)
                except SqlError as error:
                    detail = f'{error.detail or ""} Importing table "{table}", which EXCEPT can leave out.'.strip()
                    raise SqlError(error.sqlstate, error.message, error.hint, detail) from error
        return Outcome(_TAG)


def parse(statement: Statement) -> Import | None:
    """The syntax is PostgreSQL's, and so are its errors."""
    reader = TokenReader(statement)
    if not reader.accept("import", "foreign", "schema"):
        return None
    try:
        namespace = reader.name()
        is_limit = reader.accept("limit", "to")
        names = reader.parenthesised(TokenReader.name) if is_limit or reader.accept("except") else ()
        reader.expect("from", "server")
        server = reader.clipped_name()
        reader.expect("into")
        schema = reader.clipped_name()
        if not (has_options := reader.at("options")):
            reader.finish()
    except SqlError:
        return None
    return Import(namespace, names, is_limit, server, schema, has_options)
