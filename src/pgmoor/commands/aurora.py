"""CREATE EXTENSION and CREATE FOREIGN TABLE as Aurora's aurora_analytics has them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import ClassVar

from pgmoor.catalog.declared import Declared
from pgmoor.catalog.sources import Source
from pgmoor.commands.attach import Attach, find_column
from pgmoor.commands.base import Caller, Command, Context, Outcome
from pgmoor.commands.declarations import Definition, read_definition
from pgmoor.commands.session import fetch_row, read_name
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.formats import detect
from pgmoor.lake.snapshot import Snapshot, Table
from pgmoor.sql.lexer import Kind
from pgmoor.sql.reader import Reader, clip
from pgmoor.sql.statements import Statement
from pgmoor.storage.waiting import in_thread

EXTENSION, SERVER = "aurora_analytics", "aurora_analytics_server"
FEATURES = "aurora_analytics_available_features"
KEYWORDS = frozenset({EXTENSION, SERVER, FEATURES})
USAGE = f"Write CREATE FOREIGN TABLE name ([column type, ...]) SERVER {SERVER} OPTIONS (location '...', format '...')."
CONNECTION_OPTIONS = ("region", "connection_name")
POINTS = ("snapshot", "timestamp")
_OPTIONS = ("location", "format", *CONNECTION_OPTIONS, *POINTS)
_FORMATS = ("parquet", "fuse", "iceberg", "delta")
_EPOCH = "SELECT EXTRACT(epoch FROM $1::pg_catalog.text::pg_catalog.timestamptz)"


@dataclass(frozen=True)
class CreateExtension:
    columns: ClassVar[tuple[tuple[str, int], ...]] = ()

    async def run(self, context: Context) -> Outcome:
        context.caller.notice(f'pgmoor stands in for extension "{EXTENSION}", so there is nothing to create')
        return Outcome("CREATE EXTENSION")


@dataclass(frozen=True)
class CreateForeignTable(Attach):
    definitions: tuple[Definition, ...] = ()
    given: Mapping[str, str] = field(default_factory=dict, repr=False)
    tag: ClassVar[str] = "CREATE FOREIGN TABLE"

    async def read(self, context: Context, source: Source) -> tuple[Source, Snapshot]:
        source, snapshot = await read_source(context, source, self.given)
        columns = [await each.declare(context.caller, find_column(snapshot, each.name)) for each in self.definitions]
        return (declaring(source, columns) if columns else self.choose(source, snapshot)), snapshot


def declaring(source: Source, columns: Sequence[Declared]) -> Source:
    for index, column in enumerate(columns):
        if any(column.id == other.id or column.name == other.name for other in columns[:index]):
            raise SqlError(SqlState.DUPLICATE_COLUMN, f'column "{column.name}" specified more than once')
    return replace(source, column_ids=tuple(column.id for column in columns), declared=tuple(columns))


async def read_source(context: Context, source: Source, given: Mapping[str, str]) -> tuple[Source, Snapshot]:
    """The source in the format and at the point that the options name."""
    format = given.get("format", source.format).lower() or await in_thread(detect, source.location)
    table = context.catalog.sources.table(format, source.location)
    version = await _version(context.caller, table, given) if given.keys() & POINTS else source.version
    return replace(source, format=format, version=version), await in_thread(table.snapshot, version)


async def _version(caller: Caller, table: Table, given: Mapping[str, str]) -> str:
    history = await in_thread(table.history)
    if "snapshot" in given:
        found = [each for each in history if each.answers_to(given["snapshot"])]
    else:
        point = given["timestamp"]
        seconds = float(point) / 1000 if point.isdecimal() else float((await fetch_row(caller, _EPOCH, point))[0])
        found = [each for each in history if each.timestamp and each.timestamp.timestamp() <= seconds]
    if not found:
        message = "no historical data found at the given snapshot or timestamp"
        detail = f"The oldest snapshot is {history[-1].id}, of {history[-1].timestamp}." if history else None
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "FUSE_SNAPSHOT lists those that remain.", detail)
    return found[0].id


def read_options(reader: Reader, altering: bool = False) -> dict[str, str | None]:
    """`(name 'value', ...)`. When `altering`, ADD, SET or DROP may come first, and a dropped option is None."""
    options: dict[str, str | None] = {}
    reader.expect("(")
    while not options or reader.accept(","):
        verb = next((verb for verb in ("add", "set", "drop") if altering and reader.accept(verb)), None)
        token = reader.take("an option's name", Kind.WORD, Kind.QUOTED)
        if token.value not in _OPTIONS:
            hint = f"The options are {', '.join(_OPTIONS)}. Credentials go in CREATE CONNECTION."
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "invalid option", hint, position=token.start + 1)
        if token.value in options:
            raise SqlError(SqlState.DUPLICATE_OBJECT, f'option "{token.value}" provided more than once')
        options[token.value] = value = None if verb == "drop" else reader.string("a value, in single quotes")
        if value == "":
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'option "{token.value}" is empty', "Leave it out.")
    reader.expect(")")
    _check(options)
    return options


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
    if not statement.begins("create", "foreign", "table"):
        return False
    tokens = statement.tokens
    return any(a.key == "server" and b.is_name and b.value == SERVER for a, b in pairwise(tokens))


def parse(statement: Statement) -> Command | None:
    reader = Reader(statement, USAGE)
    if reader.accept("create", "extension"):
        reader.accept("if", "not", "exists")
        return CreateExtension() if (name := reader.peek()) and name.is_name and name.value == EXTENSION else None
    if not creates_table(statement):
        return None
    reader.expect("create", "foreign", "table")
    if_not_exists = reader.accept("if", "not", "exists")
    table = read_name(reader)
    reader.expect("(")
    definitions: list[Definition] = []
    while reader.accept(",") if definitions else not reader.at(")"):
        definitions.append(read_definition(reader, clip(reader.name("a column name"))))
    reader.expect(")", "server")
    reader.name()
    reader.expect("options")
    given = {key: value for key, value in read_options(reader).items() if value}
    reader.finish()
    if "location" not in given:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, 'the option "location" is required', USAGE)
    connection = {key: given[key] for key in CONNECTION_OPTIONS if key in given}
    return CreateForeignTable(table, None, given["location"], if_not_exists, connection, tuple(definitions), given)
