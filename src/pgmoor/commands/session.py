"""This module holds what commands ask of, and do on, the caller's connection."""

from typing import NamedTuple

from pgmoor.catalog import operations, standby
from pgmoor.catalog.foreign_tables import TableName
from pgmoor.catalog.operations import Operation
from pgmoor.commands.base import CommandCaller, CommandContext
from pgmoor.commands.targets import ME
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import TokenReader, clip

Name = tuple[str, ...]  # a relation, perhaps after its schema and database
_ATTACHER = f"""
SELECT current_user, {ME}, pgmoor.is_admin(), pgmoor.may_attach(), pg_catalog.current_setting('transaction_read_only')
"""


class Attacher(NamedTuple):
    role: str
    oid: int
    is_admin: bool


class ForeignTable(NamedTuple):
    relation: str  # its OID
    schema: str
    name: str
    source: int

    @property
    def table(self) -> TableName:
        return TableName(self.schema, self.name)


def read_name(reader: TokenReader) -> Name:
    return tuple(map(clip, reader.dotted_name("a table name")))


def read_cascade(reader: TokenReader) -> bool:
    return not reader.accept("restrict") and reader.accept("cascade")


async def fetch_row(caller: CommandCaller, sql: str, *params: str | None) -> list[str]:
    """Return the only row, with NULL as the empty string."""
    [row] = await caller.fetch(sql, *params)
    return [value or "" for value in row]


async def fetch_value(caller: CommandCaller, sql: str, *params: str | None) -> str:
    return (await fetch_row(caller, sql, *params))[0]


async def is_true(caller: CommandCaller, expression: str, *params: str | None) -> bool:
    return await fetch_value(caller, f"SELECT {expression}", *params) == "t"


async def has_schema_privilege(caller: CommandCaller, schema: str, privilege: str) -> bool:
    return await is_true(caller, f"pg_catalog.has_schema_privilege($1::pg_catalog.text, '{privilege}')", schema)


def skip_or_raise(context: CommandContext, error: SqlError, skip: bool) -> None:
    """Raise the error, unless IF EXISTS or IF NOT EXISTS turns it into a notice."""
    if not skip:
        raise error
    context.caller.notice(f"{error.message}, skipping")


async def _require_primary(caller: CommandCaller, what: str = "change pgmoor's objects") -> None:
    if await is_true(caller, "pg_catalog.pg_is_in_recovery()"):
        raise standby.refusal(what)


async def require_attacher(caller: CommandCaller, verb: str) -> Attacher:
    role, oid, is_admin, may_attach, read_only = await fetch_row(caller, _ATTACHER)
    if read_only == "on":
        await _require_primary(caller, f"execute {verb}")
        raise SqlError(SqlState.READ_ONLY_SQL_TRANSACTION, f"cannot execute {verb} in a read-only transaction")
    if may_attach != "t":
        hint = f"An administrator can run GRANT pgmoor_attacher TO {identifier(role)}."
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f"permission denied to {verb.lower()}", hint)
    return Attacher(role, int(oid), is_admin == "t")


async def current_xid(caller: CommandCaller) -> int:
    await _require_primary(caller)
    return int(await fetch_value(caller, "SELECT pg_catalog.pg_current_xact_id()"))


async def find_foreign_table(caller: CommandCaller, name: Name) -> ForeignTable | None:
    """Return the attached table that this name means to the caller, if it means one."""
    rows = await caller.fetch("SELECT * FROM pgmoor.link(pg_catalog.to_regclass($1))", identifier(*name))
    if not rows:
        return None
    relation, schema, table, source = (value or "" for value in rows[0][:4])
    return ForeignTable(relation, schema, table, int(source))


async def perform(context: CommandContext, *steps: Operation) -> None:
    """Apply the steps in the caller's transaction with pgmoor's rights. The command must have checked the caller's."""
    await _require_primary(context.caller)
    request = operations.encode(steps)
    transaction = await fetch_value(context.caller, "SELECT pgmoor.transaction_stamp()")
    async with operations.approved(context.catalog.service, transaction, request):
        await context.caller.fetch("SELECT pgmoor.perform($1)", request)
