"""Named connections. One belongs to the role that made it, and row security hides it from all but administrators."""

from dataclasses import dataclass, field
from typing import ClassVar

from pgmoor import pgtypes
from pgmoor.catalog import secrets
from pgmoor.catalog.operations import operation
from pgmoor.catalog.secrets import Options
from pgmoor.commands.base import Command, CommandContext, Outcome
from pgmoor.commands.credentials import read_options
from pgmoor.commands.session import Attacher, current_xid, is_true, perform, require_attacher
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
class CreateConnection:
    name: str
    storage_type: str
    options: Options = field(repr=False)
    replace: bool
    if_not_exists: bool
    columns: ClassVar[tuple[tuple[str, int], ...]] = ()

    async def run(self, context: CommandContext) -> Outcome:
        caller, done = context.caller, Outcome("CREATE CONNECTION")
        attacher = await require_attacher(caller, done.tag)
        options = check_options(self.storage_type, self.options)
        secret = await secrets.keep(context.catalog.service, options, await current_xid(caller))
        step = operation(
            "connection",
            "replace" if self.replace else "create",
            name=self.name,
            storage_type=self.storage_type,
            shown=secrets.masked(options),
            secret=secret,
            role=attacher.oid,
            is_admin=attacher.is_admin,
        )
        await perform(context, step)
        if await is_true(
            caller, f"EXISTS (SELECT FROM pgmoor.connections WHERE secret OPERATOR(pg_catalog.=) {secret})"
        ):
            return done
        if self.replace:
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f'must be owner of connection "{self.name}"')
        if not self.if_not_exists:
            message = f'connection "{self.name}" already exists'
            raise SqlError(SqlState.DUPLICATE_OBJECT, message, "Choose another name, or write CREATE OR REPLACE.")
        caller.notice(f'connection "{self.name}" already exists, skipping')
        return done


@dataclass(frozen=True)
class DropConnection:
    name: str
    if_exists: bool
    columns: ClassVar[tuple[tuple[str, int], ...]] = ()

    async def run(self, context: CommandContext) -> Outcome:
        if found := await _find(context, self.name):
            await perform(context, operation("connection", "drop", secret=found[1]))
        elif self.if_exists:
            context.caller.notice(f'connection "{self.name}" does not exist, skipping')
        else:
            raise _unknown(self.name)
        return Outcome("DROP CONNECTION")


@dataclass(frozen=True)
class ShowConnections:
    name: str | None  # None for all
    columns: ClassVar[tuple[tuple[str, int], ...]] = tuple(
        (name, pgtypes.TEXT) for name in ("name", "storage_type", "storage_params")
    )

    async def run(self, context: CommandContext) -> Outcome:
        if self.name is None:
            return Outcome("SHOW", await context.caller.fetch(_SHOWN + " ORDER BY name"))
        if not (rows := await context.caller.fetch(_SHOWN + _NAMED, self.name)):
            raise _unknown(self.name)
        return Outcome("SHOW", rows)


async def locate(context: CommandContext, attacher: Attacher, text: str, options: Options) -> Location:
    """A location with its CONNECTION, if this caller may read there. Reads nothing from it."""
    name, storage_type = options.get("connection_name"), None
    if name is not None:
        if len(options) > 1:
            message = "CONNECTION_NAME cannot be combined with other parameters"
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Put them in the named connection.")
        if not (found := await _find(context, name)):
            raise _unknown(name)
        storage_type, options = found[0], await secrets.read(context.catalog.service, found[1])
    location = parse_location(text, options, attacher.is_admin)
    if storage_type not in (None, location.scheme):
        message = f'connection "{name}" is for {storage_type}, and the location is on {location.scheme}'
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Use a connection of the location's type.")
    if location.needs_server_rights and not attacher.is_admin:
        raise SqlError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            "permission denied to use the server's own files or identity",
            "Give credentials of your own in CONNECTION, or have an administrator attach it and grant SELECT.",
        )
    return location


async def _find(context: CommandContext, name: str) -> tuple[str, int] | None:
    rows = await context.caller.fetch("SELECT storage_type, secret FROM pgmoor.connections" + _NAMED, clip(name))
    return (rows[0][0] or "", int(rows[0][1] or 0)) if rows else None


def _unknown(name: str) -> SqlError:
    hint = "SHOW CONNECTIONS lists those that you may use."
    return SqlError(SqlState.UNDEFINED_OBJECT, f'connection "{name}" does not exist', hint)


def parse(statement: Statement) -> Command:
    """The statement begins with one of OPENINGS."""
    reader = TokenReader(statement, USAGE if statement.begins("create") else None)
    opening = next(keys for keys in OPENINGS if reader.accept(*keys))
    command: Command
    if opening[0] == "create":
        command = _create(reader, replace="replace" in opening)
    elif opening[0] == "drop":
        if_exists = reader.accept("if", "exists")
        command = DropConnection(_name(reader), if_exists)
    else:
        command = ShowConnections(None if opening[0] == "show" else _name(reader))
    reader.finish()
    return command


def _create(reader: TokenReader, replace: bool) -> CreateConnection:
    if_not_exists = not replace and reader.accept("if", "not", "exists")
    name = _name(reader)
    reader.expect("storage_type", "=")
    storage_type = reader.string("the storage type, in single quotes").lower()
    reader.accept(",")
    return CreateConnection(name, storage_type, read_options(reader), replace, if_not_exists)


def _name(reader: TokenReader) -> str:
    return clip(reader.name("a connection's name"))
