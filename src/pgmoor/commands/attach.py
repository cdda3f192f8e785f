"""This module runs ATTACH TABLE."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

from pgmoor.catalog import foreign_tables, hidden
from pgmoor.catalog.secrets import Options
from pgmoor.catalog.sources import Source
from pgmoor.commands import session
from pgmoor.commands.base import Command, CommandCaller, CommandContext, Outcome
from pgmoor.commands.connections import locate
from pgmoor.commands.credentials import read_connection
from pgmoor.commands.declarations import Definition, find_column, read_definition, with_columns
from pgmoor.commands.session import Name, current_xid, fetch_row, is_true, perform, read_name, skip_or_raise
from pgmoor.commands.targets import unaliased
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.formats import detect
from pgmoor.lake.plain.options import with_options
from pgmoor.lake.snapshot import Column, Snapshot
from pgmoor.sql.lexer import Kind
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import TokenReader, clip
from pgmoor.sql.statements import Statement
from pgmoor.storage.locations import Location
from pgmoor.storage.waiting import in_thread

USAGE = (
    "Write ATTACH TABLE [IF NOT EXISTS] name [(column [type], ...)] 'location' [CONNECTION = (key = 'value', ...)]"
    " [FORMAT = name] [option = value ...]."
)
_OWNER_MAY = "pg_catalog.has_schema_privilege('pgmoor_owner', $1::pg_catalog.text, '{}')"

Reading = Mapping[str, str | tuple[str, ...]]


@dataclass(frozen=True)
class Attach(Command):
    name: Name
    column_list: tuple[str | Definition, ...]  # empty for all; a bare name for a column without a type
    location: str = field(repr=False)
    if_not_exists: bool = False
    options: Options = field(default_factory=dict, repr=False)
    reading: Reading = field(default_factory=dict, repr=False, kw_only=True)  # FORMAT and its options
    tag: ClassVar[str] = "ATTACH TABLE"
    keeps_names: ClassVar[bool] = False  # a column has its name as listed, even if that is the file's spelling

    async def run(self, context: CommandContext) -> Outcome:
        caller, catalog = context.caller, context.catalog
        attacher = await session.require_attacher(caller, self.tag)
        location = await locate(context, attacher, await absolute(caller, self.location), self.options)
        schema = await creation_schema(context, self.name)
        name = self.name[-1]
        table = foreign_tables.TableName(schema, name)
        if await is_true(caller, "pg_catalog.to_regclass($1) IS NOT NULL", table.sql):
            hint = "Choose another name, or drop it first."
            error = SqlError(SqlState.DUPLICATE_TABLE, f'relation "{name}" already exists', hint)
            skip_or_raise(context, error, self.if_not_exists)
            return Outcome(self.tag)

        source, snapshot = await self.read(context, Source("", location, None, attacher.role, attacher.oid))
        if not catalog.installation.superuser:
            await admit_owner(caller, schema)
        outline = foreign_tables.Outline.of(source, snapshot)
        source_id = await catalog.register(name, source, outline, await current_xid(caller))
        create = foreign_tables.create(table, source_id, foreign_tables.shape_of(source_id, outline.columns))
        comments = foreign_tables.comment(table, {}, outline.comments)
        await perform(context, create, *comments, foreign_tables.change(table, "grant", role=attacher.role))
        return Outcome(self.tag)

    async def read(self, context: CommandContext, source: Source) -> tuple[Source, Snapshot]:
        """Complete a source of which only the location and the attacher are known."""
        format = await find_format(source.location, self.reading)
        snapshot = await in_thread(context.catalog.sources.table(format, source.location).snapshot)
        return await self.choose(context, replace(source, format=format), snapshot)

    async def choose(self, context: CommandContext, source: Source, snapshot: Snapshot) -> tuple[Source, Snapshot]:
        if self.column_list:
            columns = [await self._column(context.caller, snapshot, each) for each in self.column_list]
            return await with_columns(context, source, snapshot, columns)
        for problem in [column.problem for column in snapshot.columns if column.problem]:
            if problem.sqlstate != SqlState.DATA_EXCEPTION:
                raise SqlError(*problem.args)
            context.caller.notice(f"{problem.message}, so queries that read it will fail. {problem.hint}")
        return source, snapshot

    async def _column(self, caller: CommandCaller, snapshot: Snapshot, listed: str | Definition) -> Column:
        if isinstance(listed, str):
            return find_column(snapshot, listed)
        found = find_column(snapshot, listed.name)
        return await replace(listed, name=clip(listed.name) if self.keeps_names else found.name).declare(caller, found)


async def find_format(location: Location, reading: Reading) -> str:
    """Return the format that is named or detected, packed together with its options."""
    given = dict(reading)
    if not isinstance(name := given.pop("format", ""), str):
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "FORMAT must be one name, not a list", "Correct the option.")
    return with_options(name.lower() or await in_thread(detect, location), given)


async def absolute(caller: CommandCaller, location: str) -> str:
    """pgmoor's own clients say where they are working. For others, a relative path is the server's."""
    if "://" in location or not location:
        return location
    [folder] = await fetch_row(caller, "SELECT pg_catalog.current_setting('pgmoor.working_folder', true)")
    return os.path.join(folder, location)


async def creation_schema(context: CommandContext, name: Name) -> str:
    """Return the schema where the table goes, once it is clear that the caller could create a table there."""
    caller = context.caller
    qualifiers = name[:-1]
    if qualifiers[:-1] not in ((), (context.catalog.database,)):
        message = f"cross-database references are not implemented: {'.'.join(name)}"
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message)
    if len(qualifiers) == 1:
        qualifiers = (await unaliased(context, qualifiers[0]),)
    schema = qualifiers[-1] if qualifiers else (await fetch_row(caller, "SELECT pg_catalog.current_schema()"))[0]
    if not schema:
        message = "no schema has been selected to create in"
        raise SqlError(SqlState.INVALID_SCHEMA_NAME, message, "Write schema.name, or set search_path.")
    if schema.startswith("pg_") or schema in ("pgmoor_retired", hidden.SCHEMA):
        message = f'cannot attach a table in schema "{schema}"'
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Use an ordinary, permanent schema.")
    if not await session.has_schema_privilege(caller, schema, "CREATE"):
        message = f"permission denied for schema {schema}"
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, "Attaching a table needs CREATE on its schema.")
    return schema


async def admit_owner(caller: CommandCaller, schema: str) -> None:
    """Without a superuser behind it, pgmoor_owner can own a table only in a schema where it may create one."""
    if await is_true(caller, f"{_OWNER_MAY.format('CREATE')} AND {_OWNER_MAY.format('USAGE')}", schema):
        return
    grant = f"GRANT USAGE, CREATE ON SCHEMA {identifier(schema)} TO pgmoor_owner"
    if not await session.has_schema_privilege(caller, schema, "CREATE WITH GRANT OPTION"):
        message = f"pgmoor may not create tables in schema {schema}"
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, f"Have the schema's owner run {grant}.")
    await caller.fetch(grant)
    caller.notice(f'granted USAGE and CREATE on schema "{schema}" to pgmoor_owner, which owns attached tables')


def _read_format(reader: TokenReader, given: dict[str, str | tuple[str, ...]]) -> None:
    """Read `key = value`, up to CONNECTION or the end. Commas are optional."""
    while (key := reader.peek()) and (sign := reader.peek(1)) and sign.key == "=" and not reader.at("connection"):
        if (name := reader.name("an option's name").lower()) in given:
            raise SqlError(SqlState.SYNTAX_ERROR, "an option is given twice", USAGE, position=key.start + 1)
        reader.expect("=")
        given[name] = reader.parenthesised(_read_scalar) if reader.at("(") else _read_scalar(reader)
        reader.accept(",")


def _read_scalar(reader: TokenReader) -> str:
    if reader.accept("-"):
        return "-" + reader.take("the option's value", Kind.NUMBER).value
    return reader.take("the option's value", Kind.STRING, Kind.WORD, Kind.NUMBER).value


def _read_column(reader: TokenReader) -> str | Definition:
    name = reader.name("a column name")
    following = reader.peek()
    return read_definition(reader, name) if following and following.is_name else name


def parse(statement: Statement) -> Attach:
    reader = TokenReader(statement, USAGE)
    reader.expect("attach", "table")
    if_not_exists = reader.accept("if", "not", "exists")
    name = read_name(reader)
    columns = reader.parenthesised(_read_column) if reader.at("(") else ()
    location = reader.string("the location, in single quotes")
    reading: dict[str, str | tuple[str, ...]] = {}
    _read_format(reader, reading)
    options = read_connection(reader)
    _read_format(reader, reading)
    reader.finish()
    return Attach(name, columns, location, if_not_exists, options, reading=reading)
