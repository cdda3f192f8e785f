"""This module runs ALTER SYSTEM for `exec.enable_aliases`, which is stored in the database."""

from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from pgmoor.catalog.operations import operation
from pgmoor.commands.base import SUMMARY, Columns, Command, CommandContext, Outcome
from pgmoor.commands.session import is_true, perform
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.lexer import Kind
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement

NAME = "exec.enable_aliases"
_VALUES = {"true": True, "on": True, "default": True, "false": False, "off": False}


@dataclass(frozen=True)
class AlterSystem(Command):
    value: bool
    columns: ClassVar[Columns] = SUMMARY

    async def run(self, context: CommandContext) -> Outcome:
        await require_admin(context, f"set {NAME}")
        await perform(context, operation("alias", "enable", enabled=self.value))
        return Outcome("ALTER SYSTEM", [(True, f"{NAME} updated.")])


async def require_admin(context: CommandContext, action: str) -> None:
    if not await is_true(context.caller, "pgmoor.is_admin()"):
        hint = "Superusers and members of pgmoor_admin may."
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f"permission denied to {action}", hint)


def opening(statement: Statement) -> TokenReader | None:
    """Return a reader after the option's name, if the statement alters it."""
    reader = TokenReader(statement, f"Write ALTER SYSTEM SET `{NAME}` = true or false.")
    if reader.accept("alter", "system", "set") or reader.accept("alter", "system", "reset"):
        with suppress(SqlError):
            return reader if ".".join(reader.dotted_name()).lower() == NAME else None
    return None


def parse(reader: TokenReader) -> AlterSystem:
    text = "default"
    if reader.statement.tokens[2].key == "set":
        if not reader.accept("to"):
            reader.expect("=")
        text = reader.take("true or false", Kind.WORD, Kind.STRING, Kind.NUMBER).value.lower()
    reader.finish()
    if text not in _VALUES:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'"{NAME}" requires true or false', reader.usage)
    return AlterSystem(_VALUES[text])
