"""This module manages named connections. Row security hides one from all but its creator and administrators."""

from dataclasses import dataclass, field
from typing import ClassVar

from pgmoor import pgtypes
from pgmoor.catalog import secrets
from pgmoor.catalog.operations import operation
from pgmoor.catalog.secrets import Options
from pgmoor.commands.base import Columns, Command, CommandContext, Outcome
from pgmoor.commands.credentials import read_options
from pgmoor.commands.session import Attacher, current_xid, is_true, perform, require_attacher, skip_or_raise
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.reader import TokenReader, clip
from pgmoor.sql.statements import Statement
from pgmoor.storage.locations import Location
from pgmoor.storage.locations import parse as parse_location
from pgmoor.storage.options import check_options

USAGE = "Write CREATE [OR REPLACE] CONNECTION [IF NOT EXISTS] name STORAGE_TYPE = 's3' key = 'value' ..."
OPENINGS = (
    ("create", "connection"),
    ("create", "or", "replace", "connection"),
    ("drop", "connection"),
    ("show", "connections"),
    ("desc", "connection"),
    ("describe", "connection"),
)
_SHOWN = "SELECT name, storage_type, storage_params FROM pgmoor.connections"
_NAMED = " WHERE name OPERATOR(pg_catalog.=) $1"


@dataclass(frozen=True)
class CreateConnection(Command):
    name: str
    storage_type: str
    options: Options = field(repr=False)
    replace: bool
    if_not_exists: bool

    async def run(self, context: CommandContext) -> Outcome:
        caller = context.caller
        attacher = await require_attacher(caller, "CREATE CONNECTION")
        options = check_options(self.storage_type, self.options)
        secret = await secrets.keep(context.catalog.service, options, await current_xid(caller))
        verb = "replace" if self.replace else "create"
        row = {"name": self.name, "storage_type": self.storage_type, "shown": secrets.masked(options), "secret": secret}
        await perform(context, operation("connection", verb, **row, role=attacher.oid, is_admin=attacher.is_admin))
        stored = f"EXISTS (SELECT FROM pgmoor.connections WHERE secret OPERATOR(pg_catalog.=) {secret})"
        if not await is_true(caller, stored):
            if self.replace:
                raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f'must be owner of connection "{self.name}"')
            hint = "Choose another name, or write CREATE OR REPLACE."
            error = SqlError(SqlState.DUPLICATE_OBJECT, f'connection "{self.name}" already exists', hint)
            skip_or_raise(context, error, self.if_not_exists)
        return Outcome("CREATE CONNECTION")


@dataclass(frozen=True)
class DropConnection(Command):
    name: str
    if_exists: bool

    async def run(self, context: CommandContext) -> Outcome:
        if found := await _find(context, self.name):
            await perform(context, operation("connection", "drop", secret=found[1]))
        else:
            skip_or_raise(context, _unknown(self.name), self.if_exists)
        return Outcome("DROP CONNECTION")


@dataclass(frozen=True)
class ShowConnections(Command):
    name: str | None  # None for all
    columns: ClassVar[Columns] = tuple((name, pgtypes.TEXT) for name in ("name", "storage_type", "storage_params"))

    async def run(self, context: CommandContext) -> Outcome:
        if self.name is None:
            return Outcome("SHOW", await context.caller.fetch(_SHOWN + " ORDER BY name"))
        if not (rows := await context.caller.fetch(_SHOWN + _NAMED, self.name)):
            raise _unknown(self.name)
        return Outcome("SHOW", rows)


async def locate(context: CommandContext, attacher: Attacher, text: str, options: Options) -> Location:
    """Return a location with its CONNECTION, if this caller may read there. Nothing is read from it."""
    storage_type = None
    name = options.get("connection_name")
    if name is not None:
        if len(options) > 1:
            message = "CONNECTION_NAME cannot be combined with other parameters"
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Put them in the named connection.")
        if not (found := await _find(context, name)):
            raise _unknown(name)
        storage_type, secret = found
        options = await secrets.read(context.catalog.service, secret)
    location = parse_location(text, options, attacher.is_admin)
    if storage_type not in (None, location.scheme):
        message = f'connection "{name}" is for {storage_type}, and the location is on {location.scheme}'
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Use a connection of the location's type.")
    if location.needs_server_rights and not attacher.is_admin:
        message = "permission denied to use the server's own files or identity"
        hint = "Give credentials of your own in CONNECTION, or have an administrator attach it and grant SELECT."
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, hint)
    return location


async def _find(context: CommandContext, name: str) -> tuple[str, int] | None:
    rows = await context.caller.fetch("SELECT storage_type, secret FROM pgmoor.connections" + _NAMED, clip(name))
    return (rows[0][0] or "", int(rows[0][1] or 0)) if rows else None


def _unknown(name: str) -> SqlError:
    hint = "SHOW CONNECTIONS lists those that you may use."
    return SqlError(SqlState.UNDEFINED_OBJECT, f'connection "{name}" does not exist', hint)


def parse(statement: Statement) -> Command:
    """Parse a statement that begins with one of OPENINGS."""
    reader = TokenReader(statement, USAGE if statement.begins("create") else None)
    opening = next(keys for keys in OPENINGS if reader.accept(*keys))
    command: Command
    if opening[0] == "create":
        replace = "replace" in opening
        if_not_exists = not replace and reader.accept("if", "not", "exists")
        name = _name(reader)
        reader.expect("storage_type", "=")
        storage_type = reader.string("the storage type, in single quotes").lower()
        reader.accept(",")
        command = CreateConnection(name, storage_type, read_options(reader), replace, if_not_exists)
    elif opening[0] == "drop":
        if_exists = reader.accept("if", "exists")
        command = DropConnection(_name(reader), if_exists)
    else:
        command = ShowConnections(None if opening[0] == "show" else _name(reader))
    reader.finish()
    return command


def _name(reader: TokenReader) -> str:
    return reader.clipped_name("a connection's name")
