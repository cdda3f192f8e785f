"""This module checks pgmoor's session settings, which PostgreSQL stores unchecked as it does any custom setting."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from pgmoor import pgtypes
from pgmoor.commands.base import Columns, Command, CommandContext, Outcome
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.lexer import Kind
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement

_ON, _OFF = ("on", "true", "yes", "1"), ("off", "false", "no", "0")
STORAGE = "pgmoor.storage"  # what USE sets; any name will do
SETTINGS = {  # with the values that each takes, the default first
    "pgmoor.pushdown": ("full", "partial", "scan"),
    "pgmoor.enable_implicit_casts": _ON + _OFF,
    "pgmoor.result_format": ("rows", "arrow", "narrow_arrow"),
    "pgmoor.distribute": ("auto", "never", "always", "shuffle"),
    "pgmoor.query_mem": ("0",),  # or any size
}
_SIZE = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]{1,15})?)\s*([kmgt]?b)?\s*", re.IGNORECASE)
_UNITS = ("b", "kb", "mb", "gb", "tb")
_LEAST_MEMORY = 32 << 20


@dataclass(frozen=True)
class Chosen:
    pushdown: str
    implicit_casts: bool
    result_format: str
    distribute: str
    memory: int | None  # in bytes; None for the server's limit


def _memory(value: str) -> int | None:
    """As with work_mem, a bare number is in kilobytes."""
    match = _SIZE.fullmatch(value)
    size = int(float(match[1]) * 1024 ** _UNITS.index((match[2] or "kb").lower())) if match else -1
    if size and size < _LEAST_MEMORY:
        message = f'invalid value for parameter "pgmoor.query_mem": "{value}"'
        hint = f"Give a size of at least {_LEAST_MEMORY >> 20}MB, such as '256MB', or 0 for the server's limit."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint)
    return size or None


def checked(name: str, value: str | None) -> str:
    options = SETTINGS[name]
    if value and name == "pgmoor.query_mem":
        _memory(value)
    elif value and value.lower() not in options:
        message = f'invalid value for parameter "{name}": "{value}"'
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, f"Available values: {', '.join(options)}.")
    return value.lower() if value else options[0]


def read_settings(values: Mapping[str, str]) -> Chosen:
    pushdown, casts, form, distribute, memory = (checked(name, values[name]) for name in SETTINGS)
    return Chosen(pushdown, casts in _ON, form, distribute, _memory(memory))


@dataclass(frozen=True)
class Set(Command):
    name: str
    value: str

    async def run(self, context: CommandContext) -> None:
        if self.name not in SETTINGS:
            message = f'unrecognized configuration parameter "{self.name}"'
            raise SqlError(SqlState.UNDEFINED_OBJECT, message, f"pgmoor's settings are {', '.join(SETTINGS)}.")
        checked(self.name, self.value)


@dataclass(frozen=True)
class ShowSetting(Command):
    name: str

    @property
    def columns(self) -> Columns:
        return ((self.name, pgtypes.TEXT),)

    async def run(self, context: CommandContext) -> Outcome:
        ((value,),) = await context.caller.fetch("SELECT pg_catalog.current_setting($1, true)", self.name)
        return Outcome("SHOW", [(value or SETTINGS[self.name][0],)])


def parse(statement: Statement) -> Command | None:
    reader = TokenReader(statement)
    with suppress(SqlError):  # a malformed statement is for PostgreSQL to complain about
        if reader.accept("show"):
            name = ".".join(reader.dotted_name()).lower()
            reader.finish()
            return ShowSetting(name) if name in SETTINGS else None
        reader.expect("set")
        if not reader.accept("local"):
            reader.accept("session")
        name = ".".join(reader.dotted_name()).lower()
        if name == STORAGE:
            return None
        if name.startswith("pgmoor.") and (reader.accept("=") or reader.accept("to")) and not reader.at("default"):
            return Set(name, reader.take("a value", Kind.WORD, Kind.QUOTED, Kind.STRING, Kind.NUMBER).value)
    return None
