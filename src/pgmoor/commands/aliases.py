"""This module runs the statements that create, drop and enable aliases. Errors come in Drill's order."""

from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from pgmoor.catalog.operations import operation
from pgmoor.commands import storages
from pgmoor.commands.base import SUMMARY, Columns, Command, CommandContext, Outcome
from pgmoor.commands.session import current_xid, fetch_row, is_true, perform
from pgmoor.commands.targets import ENABLED, EQ, ME, AliasTarget, unaliased
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.lexer import Kind
from pgmoor.sql.quoting import identifier, pg_literal
from pgmoor.sql.reader import TokenReader, clip
from pgmoor.sql.statements import Statement

OPENINGS = (
    ("create", "alias"),
    ("create", "public", "alias"),
    ("create", "or", "replace", "alias"),
    ("create", "or", "replace", "public", "alias"),
    ("drop", "alias"),
    ("drop", "public", "alias"),
    ("drop", "all", "aliases"),
    ("drop", "all", "public", "aliases"),
)
_USAGE = "Write CREATE [OR REPLACE] [PUBLIC] ALIAS name FOR [TABLE | STORAGE] target [AS USER 'role']."
_TARGETS = "Name a table, a view or a file in a storage."
_RELATION = f"""
SELECT CASE WHEN n.oid {EQ} pg_catalog.pg_my_temp_schema() THEN 'pg_temp' ELSE nspname END, relname, relkind
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid {EQ} relnamespace
WHERE c.oid {EQ} pg_catalog.to_regclass($1)
"""
_READABLE = ("r", "p", "v", "m", "f")
_OPTION = "exec.enable_aliases"  # it is stored in the database
_VALUES = {"true": True, "on": True, "default": True, "false": False, "off": False}


@dataclass(frozen=True)
class AliasChange(Command):
    opening: tuple[str, ...]
    kind: str
    name: str
    target: tuple[str, ...]
    user: str | None
    if_exists: bool
    columns: ClassVar[Columns] = SUMMARY

    async def run(self, context: CommandContext) -> Outcome:
        if not await is_true(context.caller, ENABLED):
            hint = f"An administrator can run ALTER SYSTEM RESET `{_OPTION}`."
            raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "aliases are disabled", hint)
        return await (self._create(context) if self.target else self._drop(context))

    async def _drop(self, context: CommandContext) -> Outcome:
        owner = await self._owner(context)
        rows = f"FROM pgmoor.{self.kind}_aliases WHERE owner::pg_catalog.oid {EQ} {owner}::pg_catalog.oid"
        summary = f"{self.kind.title()} aliases dropped successfully"
        if "all" not in self.opening:
            rows += f" AND alias {EQ} {pg_literal(self.name)}"
            summary = f"{self.kind.title()} alias '{self.name}' dropped successfully"
            if not await is_true(context.caller, f"EXISTS (SELECT {rows})"):
                message = f'{self.kind} alias "{self.name}" does not exist'
                if self.if_exists:
                    return Outcome("DROP ALIAS", [(False, message)])
                raise SqlError(SqlState.UNDEFINED_OBJECT, message, f"sys.{self.kind}_aliases lists them.")
        verb = "drop all" if "all" in self.opening else "drop"
        await perform(context, operation("alias", verb, kind=self.kind, name=self.name, owner=owner))
        return Outcome("DROP ALIAS", [(True, summary)])

    async def _create(self, context: CommandContext) -> Outcome:
        find = _table if self.kind == "table" else _storage
        target, in_storage = await find(context, self.target)
        owner = await self._owner(context)
        await current_xid(context.caller)
        await context.catalog.aliases.announce(self.name)
        verb = "replace" if "replace" in self.opening else "create"
        alias = {"kind": self.kind, "name": self.name, "owner": owner}
        try:
            await perform(context, operation("alias", verb, **alias, target=target, in_storage=in_storage))
        except SqlError as error:
            if error.sqlstate != "23505":
                raise
            message = f'{self.kind} alias "{self.name}" already exists'
            raise SqlError(SqlState.DUPLICATE_OBJECT, message, "Write CREATE OR REPLACE to change it.") from error
        summary = f"{self.kind.title()} alias '{self.name}' for '{'.'.join(target)}' created successfully"
        return Outcome("CREATE ALIAS", [(True, summary)])

    async def _owner(self, context: CommandContext) -> int:
        if "public" in self.opening:
            if self.user is not None:
                raise SqlError(SqlState.SYNTAX_ERROR, "a public alias cannot have AS USER", "Leave out one of them.")
            await _require_admin(context, "manage public aliases")
            return 0
        role, oid = await fetch_row(context.caller, f"SELECT current_user, {ME}")
        if self.user is not None and self.user != role:
            await _require_admin(context, "manage another user's aliases")
            lookup = "SELECT $1::pg_catalog.text::pg_catalog.regrole::pg_catalog.oid"
            [oid] = await fetch_row(context.caller, lookup, identifier(self.user))
        return int(oid)


async def _storage(context: CommandContext, name: tuple[str, ...]) -> AliasTarget:
    first = clip(name[0])
    in_storage = await storages.is_storage(context.caller, first)
    if not in_storage and not await storages.is_schema(context.caller, first):
        raise storages.no_storage_or_schema(first)
    if len(name) > 1:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "a storage's name has one part", _USAGE)
    return AliasTarget((first,), in_storage)


async def _table(context: CommandContext, name: tuple[str, ...]) -> AliasTarget:
    """Find the target as a query would, except through table aliases."""
    caller = context.caller
    *qualifiers, last = name
    if qualifiers:
        qualifiers[0] = await unaliased(context, qualifiers[0])
    storage = qualifiers[0] if qualifiers else await storages.current(caller)
    maybe_file = qualifiers[1:] in ([], [storages.WORKSPACE]) and await storages.is_storage(caller, storage)
    only_file = maybe_file and len(qualifiers) > 1
    if not only_file and (found := await caller.fetch(_RELATION, identifier(*qualifiers, last))):
        schema, table, kind = (value or "" for value in found[0])
        if kind not in _READABLE:
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'"{table}" is not a table or view', _TARGETS)
        return AliasTarget((schema, table), False)
    if not maybe_file:
        raise SqlError(SqlState.UNDEFINED_TABLE, f'relation "{".".join(name)}" does not exist', _TARGETS)
    await storages.read_table(context, await storages.require(context, storage), last)  # raises if there is none
    return AliasTarget((clip(storage), last), True)


def parse(statement: Statement) -> AliasChange:
    creates = statement.begins("create")
    reader = TokenReader(statement, _USAGE if creates else None)
    opening = next(keys for keys in OPENINGS if reader.accept(*keys))
    if_exists = not creates and "all" not in opening and reader.accept("if", "exists")
    name = "" if "all" in opening else reader.clipped_name("the alias's name", allow_empty=False)
    kind = "table"
    if creates or reader.at("for"):
        reader.expect("for")
        if not reader.at("storage", ".") and reader.accept("storage"):
            kind = "storage"
        elif not reader.accept("table") and not creates:
            raise reader.error("TABLE or STORAGE")
    target = reader.dotted_name("the alias's target") if creates else ()
    user = reader.string("a role, in single quotes") if reader.accept("as", "user") else None
    reader.finish()
    return AliasChange(opening, kind, name, target, user, if_exists)


@dataclass(frozen=True)
class AlterSystem(Command):
    value: bool
    columns: ClassVar[Columns] = SUMMARY

    async def run(self, context: CommandContext) -> Outcome:
        await _require_admin(context, f"set {_OPTION}")
        await perform(context, operation("alias", "enable", enabled=self.value))
        return Outcome("ALTER SYSTEM", [(True, f"{_OPTION} updated.")])


async def _require_admin(context: CommandContext, action: str) -> None:
    if not await is_true(context.caller, "pgmoor.is_admin()"):
        hint = "Superusers and members of pgmoor_admin may."
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f"permission denied to {action}", hint)


def option_opening(statement: Statement) -> TokenReader | None:
    """Return a reader after the option's name, if the statement alters it."""
    reader = TokenReader(statement, f"Write ALTER SYSTEM SET `{_OPTION}` = true or false.")
    if reader.accept("alter", "system", "set") or reader.accept("alter", "system", "reset"):
        with suppress(SqlError):
            return reader if ".".join(reader.dotted_name()).lower() == _OPTION else None
    return None


def parse_option(reader: TokenReader) -> AlterSystem:
    text = "default"
    if reader.statement.tokens[2].key == "set":
        if not reader.accept("to"):
            reader.expect("=")
        text = reader.take("true or false", Kind.WORD, Kind.STRING, Kind.NUMBER).value.lower()
    reader.finish()
    if text not in _VALUES:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'"{_OPTION}" requires true or false', reader.usage)
    return AlterSystem(_VALUES[text])
