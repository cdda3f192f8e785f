"""This module runs CREATE EXTENSION and CREATE FOREIGN TABLE as Aurora's aurora_analytics has them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import ClassVar, NamedTuple

from pgmoor.catalog.sources import Source
from pgmoor.commands.attach import Attach, Reading, find_format
from pgmoor.commands.base import Command, CommandCaller, CommandContext, Outcome
from pgmoor.commands.declarations import Definition, read_definition
from pgmoor.commands.session import fetch_value, read_name
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.plain.options import READING_OPTIONS
from pgmoor.lake.snapshot import Branching, LakeTable, Snapshot, find_in_history
from pgmoor.sql.lexer import Kind
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement
from pgmoor.storage.waiting import in_thread

EXTENSION, SERVER = "aurora_analytics", "aurora_analytics_server"
FEATURES = "aurora_analytics_available_features"
KEYWORDS = frozenset({EXTENSION, SERVER, FEATURES})
USAGE = f"Write CREATE FOREIGN TABLE name ([column type, ...]) SERVER {SERVER} OPTIONS (location '...', format '...')."
CONNECTION_OPTIONS = ("region", "connection_name")
POINTS = ("snapshot", "timestamp")
_OPTIONS = ("location", "format", *CONNECTION_OPTIONS, *POINTS)
_FORMATS = ("parquet", "fuse", "iceberg", "delta", "csv", "tsv", "json", "jsonl", "ndjson")
_EPOCH = "SELECT EXTRACT(epoch FROM $1::pg_catalog.text::pg_catalog.timestamptz)"


class OptionsClause(NamedTuple):
    """An `OptionsClause` holds what OPTIONS (...) says. None stands for a dropped option."""

    options: dict[str, str | None]
    reading: dict[str, tuple[str, ...] | None]  # those of CSV and JSON

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in self.options.items() if value}

    def reading_after(self, before: Reading) -> Reading:
        """Return the format and its options as ATTACH TABLE would have them."""
        reading = {name: value for name, value in before.items() if name not in self.reading}
        for name, values in self.reading.items():
            if values:
                reading[name] = values if len(values) > 1 else values[0]
        return reading | ({"format": self.given["format"]} if "format" in self.given else {})


class CreateExtension(Command):
    async def run(self, context: CommandContext) -> Outcome:
        context.caller.notice(f'pgmoor stands in for extension "{EXTENSION}", so there is nothing to create')
        return Outcome("CREATE EXTENSION")


@dataclass(frozen=True)
class CreateForeignTable(Attach):
    given: Mapping[str, str] = field(default_factory=dict, repr=False)
    tag: ClassVar[str] = "CREATE FOREIGN TABLE"
    keeps_names: ClassVar[bool] = True

    async def read(self, context: CommandContext, source: Source) -> tuple[Source, Snapshot]:
        source = replace(source, format=await find_format(source.location, self.reading))
        return await self.choose(context, *await read_source(context, source, self.given))


async def read_source(context: CommandContext, source: Source, given: Mapping[str, str]) -> tuple[Source, Snapshot]:
    """Return the source at the point that the options name."""
    table = context.catalog.sources.table(source.format, source.location)
    version = await _version(context.caller, table, given) if given.keys() & POINTS else source.version
    return replace(source, version=version), await in_thread(table.snapshot, version)


async def _version(caller: CommandCaller, table: LakeTable, given: Mapping[str, str]) -> str:
    if point := given.get("timestamp"):
        seconds = float(point) / 1000 if point.isdecimal() else float(await fetch_value(caller, _EPOCH, point))
        kind, point = "timestamp", str(seconds)
    else:
        kind, point = "snapshot", given["snapshot"]
    if isinstance(table, Branching):
        return (await in_thread(table.find, kind, point)).id
    history = await in_thread(table.history)
    if not (found := find_in_history(history, kind, point)):
        message = "no historical data found at the given snapshot or timestamp"
        detail = f"The oldest snapshot is {history[-1].id}, of {history[-1].timestamp}." if history else None
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "FUSE_SNAPSHOT lists those that remain.", detail)
    return found.id


def read_options(reader: TokenReader, altering: bool = False) -> OptionsClause:
    """Read `(name 'value', ...)`. When `altering`, ADD, SET or DROP may come first, and a dropped option is None.

    An option of a text format takes a list by being repeated.
    """
    written = OptionsClause({}, {})
    reader.expect("(")
    while not any(written) or reader.accept(","):
        verb = next((verb for verb in ("add", "set", "drop") if altering and reader.accept(verb)), None)
        token = reader.take("an option's name", Kind.WORD, Kind.QUOTED)
        if (name := token.value) not in (*_OPTIONS, *READING_OPTIONS):
            hint = f"The options are {', '.join((*_OPTIONS, *READING_OPTIONS))}. Credentials go in CREATE CONNECTION."
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "invalid option", hint, position=token.start + 1)
        value = None if verb == "drop" else reader.string("a value, in single quotes")
        if name in READING_OPTIONS:
            earlier = written.reading.get(name) or ()
            written.reading[name] = None if value is None else (*earlier, value)
            continue
        if name in written.options:
            raise SqlError(SqlState.DUPLICATE_OBJECT, f'option "{name}" provided more than once')
        if value == "":
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'option "{name}" is empty', "Leave it out.")
        written.options[name] = value
    reader.expect(")")
    _check(written.options)
    return written


def _check(options: Mapping[str, str | None]) -> None:
    if all(map(options.get, POINTS)):
        message = 'the options "snapshot" and "timestamp" exclude each other'
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Give one of them.")
    if (format := options.get("format")) and format.lower() not in _FORMATS:
        message = f'the format "{format}" is not supported'
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, f"The formats are {', '.join(_FORMATS)}.")
    if (options.get("location") or "").startswith("arn:"):
        message = "a location cannot be the ARN of a catalog's table"
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Give the s3:// address of its Parquet files.")


def creates_table(statement: Statement) -> bool:
    names_server = (a.key == "server" and b.is_name and b.value == SERVER for a, b in pairwise(statement.tokens))
    return statement.begins("create", "foreign", "table") and any(names_server)


def parse(statement: Statement) -> Command | None:
    reader = TokenReader(statement, USAGE)
    if reader.accept("create", "extension"):
        reader.accept("if", "not", "exists")
        name = reader.peek()
        return CreateExtension() if name and name.is_name and name.value == EXTENSION else None
    if not creates_table(statement):
        return None
    reader.expect("create", "foreign", "table")
    if_not_exists = reader.accept("if", "not", "exists")
    table = read_name(reader)
    reader.expect("(")
    definitions: tuple[Definition, ...] = ()
    if not reader.at(")"):
        definitions = reader.separated(lambda reader: read_definition(reader, reader.name("a column name")))
    reader.expect(")", "server")
    reader.name()
    reader.expect("options")
    written = read_options(reader)
    given = written.given
    reader.finish()
    if "location" not in given:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, 'the option "location" is required', USAGE)
    connection = {key: given[key] for key in CONNECTION_OPTIONS if key in given}
    reading = written.reading_after({})
    return CreateForeignTable(table, definitions, given["location"], if_not_exists, connection, given, reading=reading)
