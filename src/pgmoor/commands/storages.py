"""This module holds the statements about storages, and the way from a storage's path to a table."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import ClassVar

from pgmoor import pgtypes
from pgmoor.catalog import secrets
from pgmoor.catalog.operations import operation
from pgmoor.catalog.secrets import Options
from pgmoor.catalog.sources import Source
from pgmoor.catalog.storages import SAMPLES, Storage
from pgmoor.commands import session
from pgmoor.commands.attach import absolute
from pgmoor.commands.base import SUMMARY, Columns, Command, CommandCaller, CommandContext, Outcome
from pgmoor.commands.connections import locate
from pgmoor.commands.credentials import read_connection
from pgmoor.commands.session import current_xid, fetch_value, is_true, perform, skip_or_raise
from pgmoor.commands.settings import STORAGE
from pgmoor.commands.targets import unaliased
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.formats import detect
from pgmoor.lake.plain.formats import with_path_columns
from pgmoor.lake.snapshot import Snapshot
from pgmoor.sql.lexer import Kind
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import TokenReader, clip
from pgmoor.sql.statements import Statement
from pgmoor.storage.locations import Location
from pgmoor.storage.opening import store_for
from pgmoor.storage.waiting import in_thread

WORKSPACE = "default"  # Drill's name for a storage's root
_GRANTS = (("grant", "usage", "on", "storage"), ("revoke", "usage", "on", "storage"))
_USAGES = {
    ("create", "storage"): "Write CREATE STORAGE [IF NOT EXISTS] name 'location' [CONNECTION = (key = 'value', ...)].",
    ("drop", "storage"): "Write DROP STORAGE [IF EXISTS] name.",
    ("show", "storages"): "Write SHOW STORAGES.",
    ("show", "files"): "Write SHOW FILES [FROM storage[.`folder`]].",
    ("use",): "Write USE storage, or USE schema.",
    _GRANTS[0]: "Write GRANT USAGE ON STORAGE name TO role, ...",
    _GRANTS[1]: "Write REVOKE USAGE ON STORAGE name FROM role, ...",
}
_FIND = """
SELECT wanted, location, ambient, pgmoor.require_storage(wanted, $1)
FROM pgmoor.storage_id($1) wanted LEFT JOIN pgmoor.storages ON id OPERATOR(pg_catalog.=) wanted
WHERE wanted IS NOT NULL
"""
_SET = "SELECT pg_catalog.set_config($1, $2, false)"


async def is_storage(caller: CommandCaller, name: str) -> bool:
    """Return whether the storage exists, even if the caller may not use it."""
    return await is_true(caller, "pgmoor.storage_id($1) IS NOT NULL", clip(name))


async def is_schema(caller: CommandCaller, name: str) -> bool:
    return await is_true(caller, "pg_catalog.to_regnamespace($1) IS NOT NULL", identifier(name))


def no_storage_or_schema(name: str) -> SqlError:
    message = f'storage or schema "{name}" does not exist'
    return SqlError(SqlState.INVALID_SCHEMA_NAME, message, "SHOW STORAGES lists the storages.")


async def current(caller: CommandCaller) -> str:
    """Return the storage that USE has chosen, or the empty string."""
    return await fetch_value(caller, "SELECT pg_catalog.current_setting($1, true)", STORAGE)


async def find(context: CommandContext, name: str) -> Storage | None:
    """Return the storage if it exists, but raise if the caller may not use it."""
    if not (rows := await context.caller.fetch(_FIND, clip(name))):
        return None
    number, url, ambient, _ = rows[0]
    storage_id = int(number or 0)
    options = await secrets.read(context.catalog.service, storage_id) if storage_id > 0 else {}
    return Storage(clip(name), storage_id, Location(url or SAMPLES, tuple(options.items()), ambient == "t"))


async def read_table(
    context: CommandContext, storage: Storage, path: str, words: Iterable[str] = ()
) -> tuple[Source, Snapshot]:
    location = storage.locate(path)
    try:
        format = with_path_columns(await in_thread(detect, location), words)
        snapshot = await in_thread(context.catalog.sources.table(format, location).snapshot)
    except SqlError as error:
        if error.sqlstate != SqlState.UNDEFINED_FILE:
            raise
        message = f'table "{path}" does not exist in {storage.name}.{WORKSPACE}'
        hint = f"SHOW FILES FROM {identifier(storage.name)} lists what is there."
        raise SqlError(SqlState.UNDEFINED_TABLE, message, hint, error.message) from error
    return Source(format, location, None, "", 0, storage=storage.id), snapshot


async def require(context: CommandContext, name: str) -> Storage:
    if not (storage := await find(context, name)):
        raise _unknown(name)
    return storage


async def _managed(caller: CommandCaller, name: str) -> int | None:
    """Return the id of a storage that the caller may drop and grant."""
    number = await fetch_value(caller, "SELECT pgmoor.storage_id($1)", name)
    if number and not await is_true(caller, "pgmoor.has_storage_right($1, 'SELECT WITH GRANT OPTION')", number):
        hint = "Only its creator and administrators may drop it, or say who may use it."
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f'must be owner of storage "{name}"', hint)
    return int(number) if number else None


def _unknown(name: str) -> SqlError:
    hint = "SHOW STORAGES lists those that you may use."
    return SqlError(SqlState.UNDEFINED_OBJECT, f'storage "{name}" does not exist', hint)


@dataclass(frozen=True)
class CreateStorage(Command):
    name: str
    location: str = field(repr=False)
    options: Options = field(repr=False)
    if_not_exists: bool

    async def run(self, context: CommandContext) -> Outcome:
        caller = context.caller
        done = Outcome("CREATE STORAGE")
        attacher = await session.require_attacher(caller, done.tag)
        root = await locate(context, attacher, await absolute(caller, self.location), self.options)
        if not await is_storage(caller, self.name):
            is_folder = await in_thread(os.path.isdir, root.url) if root.is_local else not glob.has_magic(root.path)
            if not is_folder:
                message = f'"{root.url}" is not a folder'
                raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Name files and globs in queries instead.")
            options = dict(root.options)
            number = await secrets.keep(context.catalog.service, options, await current_xid(caller))
            row = {"id": number, "name": self.name, "location": root.url, "ambient": root.ambient}
            shown = secrets.masked(options)
            await perform(context, operation("storage", "create", **row, shown=shown, role=attacher.role))
            if await fetch_value(caller, "SELECT pgmoor.storage_id($1)", self.name) == str(number):
                return done
        hint = "Choose another name, or drop it first."
        error = SqlError(SqlState.DUPLICATE_OBJECT, f'storage "{self.name}" already exists', hint)
        skip_or_raise(context, error, self.if_not_exists)
        return done


@dataclass(frozen=True)
class DropStorage(Command):
    name: str
    if_exists: bool

    async def run(self, context: CommandContext) -> Outcome:
        if (number := await _managed(context.caller, self.name)) is None:
            skip_or_raise(context, _unknown(self.name), self.if_exists)
        elif number < 0:
            message = f'storage "{self.name}" is built in'
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "REVOKE USAGE ON STORAGE keeps roles out of it.")
        else:
            await perform(context, operation("storage", "drop", id=number))
        return Outcome("DROP STORAGE")


@dataclass(frozen=True)
class GrantStorage(Command):
    verb: str  # GRANT or REVOKE
    name: str
    roles: tuple[str | None, ...]  # None is the caller

    async def run(self, context: CommandContext) -> Outcome:
        if (number := await _managed(context.caller, self.name)) is None:
            raise _unknown(self.name)
        me = await fetch_value(context.caller, "SELECT current_user")
        roles = [me if role is None else role for role in self.roles]  # "public" is PUBLIC
        await perform(context, *(operation("storage", self.verb.lower(), id=number, role=role) for role in roles))
        return Outcome(self.verb)


class ShowStorages(Command):
    columns: ClassVar[Columns] = tuple((name, pgtypes.TEXT) for name in ("name", "location", "storage_params"))

    async def run(self, context: CommandContext) -> Outcome:
        query = "SELECT name, location, storage_params FROM pgmoor.storages ORDER BY name"
        return Outcome("SHOW", await context.caller.fetch(query))


@dataclass(frozen=True)
class ShowFiles(Command):
    storage: str | None  # None for the current one
    path: str
    columns: ClassVar[Columns] = (
        ("name", pgtypes.TEXT),
        ("isDirectory", pgtypes.BOOL),
        ("isFile", pgtypes.BOOL),
        ("length", pgtypes.INT8),
        ("modificationTime", pgtypes.TEXT),
    )

    async def run(self, context: CommandContext) -> Outcome:
        name, path = self.storage, self.path
        if name is not None:
            name = await unaliased(context, name)
        elif path and await is_storage(context.caller, meant := await unaliased(context, path)):
            name, path = meant, ""
        name = name or await current(context.caller)
        if not name:
            hint = "Write SHOW FILES FROM storage, or run USE storage first."
            raise SqlError(SqlState.INVALID_SCHEMA_NAME, "no storage has been selected", hint)
        store = store_for((await require(context, name)).locate(path))
        single = await in_thread(store.head, "")
        files, folders = ([single], []) if single else await in_thread(store.children)
        if path.strip("/.") and not (files or folders or (store.location.is_local and os.path.isdir(store.url("")))):
            message = f'"{path}" does not exist in {name}.{WORKSPACE}'
            raise SqlError(SqlState.UNDEFINED_FILE, message, "Name a folder or a file, without wildcards.")
        rows: list[tuple[str, bool, bool, int | None, str | None]] = [(f, True, False, None, None) for f in folders]
        for file in files:
            modified = datetime.fromtimestamp(file.mtime, UTC).isoformat(" ", "seconds")
            rows.append((file.path or store.location.path.rpartition("/")[2], False, True, file.size, modified))
        return Outcome("SHOW", sorted(rows, key=lambda row: row[0]))


@dataclass(frozen=True)
class UseStorage(Command):
    name: str
    columns: ClassVar[Columns] = SUMMARY

    async def run(self, context: CommandContext) -> Outcome:
        name = await unaliased(context, self.name)
        caller = context.caller
        if await is_schema(caller, name):
            if not await session.has_schema_privilege(caller, name, "USAGE"):
                raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f"permission denied for schema {name}")
            await caller.fetch(_SET, "search_path", identifier(name))
            await caller.fetch(_SET, STORAGE, "")
        elif await find(context, name):
            await caller.fetch(_SET, STORAGE, name)
        else:
            raise no_storage_or_schema(name)
        return Outcome("USE", [(True, f"Default schema changed to [{name}]")])


def opening(statement: Statement) -> tuple[str, ...] | None:
    """Return the first words, if the statement is about storages."""
    found = next((keys for keys in _USAGES if statement.begins(*keys)), None)
    following = statement.tokens[len(found or ()) :][:1]
    if found in _GRANTS:  # PostgreSQL's, if "storage" is the name of a sequence or of its schema
        return found if any(token.is_name and token.key not in ("to", "from") for token in following) else None
    return None if any(token.key == "." for token in following) else found


def parse(statement: Statement, keys: tuple[str, ...]) -> Command:
    reader = TokenReader(statement, _USAGES[keys])
    reader.expect(*keys)
    command: Command
    if keys[0] == "create":
        if_not_exists = reader.accept("if", "not", "exists")
        name = _name(reader)
        location = reader.string("the location, in single quotes")
        command = CreateStorage(name, location, read_connection(reader), if_not_exists)
    elif keys[0] == "drop":
        if_exists = reader.accept("if", "exists")
        command = DropStorage(_name(reader), if_exists)
    elif keys[0] == "use":
        command = UseStorage(_name(reader))
        if reader.accept(".") and reader.name(WORKSPACE) != WORKSPACE:
            reader.index -= 1
            raise reader.error(WORKSPACE)
    elif keys in _GRANTS:
        name = _name(reader)
        reader.expect("to" if keys[0] == "grant" else "from")
        command = GrantStorage(keys[0].upper(), name, reader.separated(_role))
    else:
        command = _show_files(reader) if keys[1] == "files" else ShowStorages()
    reader.finish()
    return command


def _show_files(reader: TokenReader) -> ShowFiles:
    if not (reader.accept("from") or reader.accept("in")):
        return ShowFiles(None, "")
    first = reader.peek()
    name, *rest = reader.dotted_name("a storage or a folder")
    if not rest and first and first.kind is Kind.BACKTICK:
        return ShowFiles(None, name)
    return ShowFiles(name, "/".join(rest[1:] if rest[:1] == [WORKSPACE] else rest))


def _role(reader: TokenReader) -> str | None:
    return None if reader.accept("current_user") or reader.accept("current_role") else reader.name("a role")


def _name(reader: TokenReader) -> str:
    return reader.clipped_name("a storage's name", allow_empty=False)
