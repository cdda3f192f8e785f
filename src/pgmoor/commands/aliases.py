"""CREATE ALIAS, DROP ALIAS and DROP ALL ALIASES. Errors come in Drill's order."""

import json
from dataclasses import dataclass
from typing import ClassVar

from pgmoor.commands.base import Context, Outcome
from pgmoor.commands.options import NAME, SUMMARY, require_admin
from pgmoor.commands.session import fetch_row, is_true, run_as_owner
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.quoting import identifier, pg_literal
from pgmoor.sql.reader import Reader, clip
from pgmoor.sql.statements import Statement

OPENINGS = tuple(
    (*verb, *public, "aliases" if "all" in verb else "alias")
    for verb in (("create",), ("create", "or", "replace"), ("drop",), ("drop", "all"))
    for public in ((), ("public",))
)
_USAGE = "Write CREATE [OR REPLACE] [PUBLIC] ALIAS name FOR [TABLE | STORAGE] target [AS USER 'role']."
_EQ = "OPERATOR(pg_catalog.=)"
_ME = "pg_catalog.to_regrole(pg_catalog.quote_ident(current_user))::pg_catalog.oid"
_ENABLED = "NOT EXISTS (SELECT FROM pgmoor.options WHERE NOT value)"
# A real table wins over a table alias.
LOOKUP = {
    kind: f"""SELECT pg_catalog.to_json(target), in_storage FROM pgmoor.{kind}_aliases
    WHERE alias {_EQ} $1::pg_catalog.text AND (owner::pg_catalog.oid {_EQ} 0 OR owner::pg_catalog.oid {_EQ} {_ME})
    AND {_ENABLED} {free} ORDER BY owner::pg_catalog.oid DESC LIMIT 1"""
    for kind, free in (("table", "AND pg_catalog.to_regclass(pg_catalog.quote_ident($1)) IS NULL"), ("storage", ""))
}


@dataclass(frozen=True)
class Change:
    opening: tuple[str, ...]
    kind: str
    name: str
    target: tuple[str, ...]
    user: str | None
    if_exists: bool
    columns: ClassVar[tuple[tuple[str, int], ...]] = SUMMARY

    async def run(self, context: Context) -> Outcome:
        if not await is_true(context.caller, _ENABLED):
            hint = f"An administrator can run ALTER SYSTEM RESET `{NAME}`."
            raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, "aliases are disabled", hint)
        if self.target:
            return await self._create(context)
        table, owner = f"pgmoor.{self.kind}_aliases", await self._owner(context)
        rows = f"FROM {table} WHERE owner::pg_catalog.oid {_EQ} {owner}::pg_catalog.oid"
        summary = f"{self.kind.title()} aliases dropped successfully"
        if "all" not in self.opening:
            rows += f" AND alias {_EQ} {pg_literal(self.name)}"
            summary = f"{self.kind.title()} alias '{self.name}' dropped successfully"
            if not await is_true(context.caller, f"EXISTS (SELECT {rows})"):
                message = f'{self.kind} alias "{self.name}" does not exist'
                if self.if_exists:
                    return Outcome("DROP ALIAS", [(False, message)])
                raise SqlError(SqlState.UNDEFINED_OBJECT, message, f"sys.{self.kind}_aliases lists them.")
        await run_as_owner(context, [f"DELETE {rows}"])
        return Outcome("DROP ALIAS", [(True, summary)])

    async def _create(self, context: Context) -> Outcome:
        target, in_storage = await self._checked_target(context)
        owner = await self._owner(context)
        await context.catalog.aliases.announce(self.name)
        values = f"{pg_literal(self.name)}, {owner}::oid, ARRAY[{', '.join(map(pg_literal, target))}], {in_storage}"
        insert = f"INSERT INTO pgmoor.{self.kind}_aliases VALUES ({values})"
        if "replace" in self.opening:
            insert += " ON CONFLICT (alias, owner) DO UPDATE"
            insert += " SET target = excluded.target, in_storage = excluded.in_storage"
        try:
            await run_as_owner(context, [insert])
        except SqlError as error:
            if error.sqlstate != "23505":
                raise
            message = f'{self.kind} alias "{self.name}" already exists'
            raise SqlError(SqlState.DUPLICATE_OBJECT, message, "Write CREATE OR REPLACE to change it.") from error
        summary = f"{self.kind.title()} alias '{self.name}' for '{'.'.join(target)}' created successfully"
        return Outcome("CREATE ALIAS", [(True, summary)])

    async def _checked_target(self, context: Context) -> tuple[tuple[str, ...], bool]:
        caller, (first, *rest) = context.caller, self.target
        if self.kind == "storage":
            from pgmoor.commands import storages

            if rest:
                raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "a storage's name has one part", _USAGE)
            if in_storage := await storages.is_storage(caller, first):
                return self.target, in_storage
            if not await is_true(caller, "pg_catalog.to_regnamespace($1) IS NOT NULL", identifier(first)):
                message = f'storage or schema "{first}" does not exist'
                raise SqlError(SqlState.INVALID_SCHEMA_NAME, message, "SHOW STORAGES lists the storages.")
            return self.target, False
        if len(rest) == 1 and (found := await caller.fetch(LOOKUP["storage"], first)):
            [first] = json.loads(found[0][0] or "")
        found = await caller.fetch(
            "SELECT (pg_catalog.pg_identify_object('pg_catalog.pg_class'::pg_catalog.regclass, oid, 0)).schema, relname"
            f" FROM pg_catalog.pg_class WHERE oid {_EQ} pg_catalog.to_regclass($1)",
            identifier(first, *rest),
        )
        if found:
            [schema] = await fetch_row(caller, "SELECT (pg_catalog.parse_ident($1))[1]", found[0][0])
            return (schema, found[0][1] or ""), False
        from pgmoor.commands import storages

        if len(rest) == 1 and await storages.is_storage(caller, first):
            await storages.check_table(context, first, rest[0])
            return (first, rest[0]), True
        message = f'relation "{".".join(self.target)}" does not exist'
        raise SqlError(SqlState.UNDEFINED_TABLE, message, "Name a table, a view or a file in a storage.")

    async def _owner(self, context: Context) -> int:
        if "public" in self.opening:
            if self.user is not None:
                raise SqlError(SqlState.SYNTAX_ERROR, "a public alias cannot have AS USER", "Leave out one of them.")
            await require_admin(context, "manage public aliases")
            return 0
        role, oid = await fetch_row(context.caller, f"SELECT current_user, {_ME}")
        if self.user is not None and self.user != role:
            await require_admin(context, "manage another user's aliases")
            lookup = "SELECT $1::pg_catalog.text::pg_catalog.regrole::pg_catalog.oid"
            [oid] = await fetch_row(context.caller, lookup, identifier(self.user))
        return int(oid)


def parse(statement: Statement) -> Change:
    creates = statement.begins("create")
    reader = Reader(statement, _USAGE if creates else None)
    opening = next(keys for keys in OPENINGS if reader.accept(*keys))
    if_exists = not creates and "all" not in opening and reader.accept("if", "exists")
    name = "" if "all" in opening else clip(reader.name("the alias's name"))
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
    return Change(opening, kind, name, target, user, if_exists)
