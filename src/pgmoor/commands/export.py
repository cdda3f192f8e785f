"""This module parses COPY ... TO a lake location, and checks who may run it. The gateway runs the query."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pgmoor.catalog.secrets import Options
from pgmoor.commands.attach import absolute
from pgmoor.commands.base import Command, CommandContext, Outcome
from pgmoor.commands.connections import locate
from pgmoor.commands.credentials import read_options
from pgmoor.commands.session import Attacher, fetch_row
from pgmoor.commands.targets import ME
from pgmoor.errors import SqlError, SqlState
from pgmoor.export.job import FORMATS, MODES, ExportOptions, Partition
from pgmoor.sql.brackets import closing
from pgmoor.sql.embedding import text_of
from pgmoor.sql.lexer import Kind, Token
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement

T = TypeVar("T")

USAGE = (
    "Write COPY (query) TO 'location' (FORMAT parquet | iceberg | delta | csv [, PARTITION_BY (column, ...)]"
    " [, MODE append | overwrite | overwrite_partitions] [, CONNECTION (key = 'value', ...)])."
)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_QUERIES = ("select", "with", "values", "table", "(", "insert", "update", "delete", "merge")
_CSV_OPTIONS = ("header", "delimiter", "null")
_PERIODS = ("year", "month", "day", "hour")
_SIZED = ("bucket", "truncate")
_MAX_SIZE = 2**31 - 1
_BOOLEANS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}
_WRITER = f"SELECT current_user, {ME}, pgmoor.is_admin(), pg_catalog.pg_has_role('pgmoor_writer', 'MEMBER')"


@dataclass(frozen=True)
class Export(Command):
    query: str  # after spaces in place of what came before it, and with nothing else of the statement
    location: str = field(repr=False)
    options: ExportOptions
    connection: Options = field(repr=False)

    async def run(self, context: CommandContext) -> Outcome:
        assert context.export, "only the gateway can run a query"
        role, oid, is_admin, may_write = await fetch_row(context.caller, _WRITER)
        if "t" not in (is_admin, may_write):
            hint = f"An administrator can run GRANT pgmoor_writer TO {identifier(role)}."
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, "permission denied to write to a lake location", hint)
        text = await absolute(context.caller, self.location)
        try:
            location = await locate(context, Attacher(role, int(oid), is_admin == "t"), text, self.connection)
        except SqlError as error:
            if error.sqlstate == SqlState.INSUFFICIENT_PRIVILEGE:
                error.hint = "Write to object storage with credentials of your own in CONNECTION."
            raise
        if location.scheme in ("http", "https"):
            hint = "Name a bucket, as in s3://bucket/path, with the server's address as ENDPOINT_URL in CONNECTION."
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, "cannot write to a web location", hint)
        return Outcome(f"COPY {await context.export(self.query, location, self.options)}")


def is_export(statement: Statement) -> bool:
    """Return whether this is a COPY that PostgreSQL would refuse, and that must at least stay out of its log."""
    tokens = statement.tokens
    if not statement.begins("copy"):
        return False
    end = closing(tokens, 1) if statement.begins("copy", "(") else 0
    rest = tokens[end:] if end < len(tokens) else tokens
    first = next((index for index, token in enumerate(rest) if token.key in ("to", "from")), 0)
    places = (index for index in range(first, len(rest) - 1) if rest[index - 1].key != "similar")
    return any(_is_ours(rest[index : index + 5]) for index in places)


def _is_ours(tokens: Sequence[Token]) -> bool:
    first, second = tokens[:2]
    if first.key == "to":
        return second.kind is Kind.STRING and bool(_URL.match(second.value))
    if first.key == "format":
        return second.value.lower() in FORMATS and second.value.lower() != "csv"
    if first.key == "mode":
        return second.value.lower() in MODES
    if first.key == "connection":  # which may also be a column in the WHERE of a COPY FROM
        keys = [token.key for token in tokens[1:]]
        return keys[0:3:2] == ["(", "="] or (keys[:2] == ["=", "("] and keys[3:] == ["="])
    return first.key == "partition_by" and second.key == "("


def parse(statement: Statement) -> Export:
    reader = TokenReader(statement, USAGE)
    reader.expect("copy")
    query = _query(reader)
    reader.expect("to")
    location = reader.string("the location, in single quotes")
    given: dict[str, Any] = {}
    reader.accept("with")
    if reader.at("("):
        reader.parenthesised(lambda reader: _option(reader, given))
    reader.finish()
    connection = given.pop("connection", {})
    return Export(query, location, _export_options(location, given), connection)


def _query(reader: TokenReader) -> str:
    statement = reader.statement
    first = reader.index
    if not reader.accept("("):
        reader.dotted_name("a table, or a query in parentheses")
        table = text_of(statement, first, reader.index)
        names = ", ".join(map(identifier, _list(reader, _name))) if reader.at("(") else "*"
        return f"SELECT {names} FROM {table}"
    if not any(map(reader.at, _QUERIES)):
        raise reader.error("a query")
    reader.index = closing(statement.tokens, first)
    query = Statement(statement.script, statement.tokens[first + 1 : reader.index])
    reader.expect(")")
    if stray := next((token for token in query.tokens if token.kind is Kind.PARAMETER or token.key == ";"), None):
        message = "the query of COPY cannot hold a parameter or a semicolon"
        raise SqlError(SqlState.SYNTAX_ERROR, message, "Write one query, with its values.", position=stray.start + 1)
    return query.padded


def _list(reader: TokenReader, read: Callable[[TokenReader], T]) -> tuple[T, ...]:
    listed = reader.accept("(")
    items = [read(reader)]
    while listed and not reader.accept(")"):
        reader.expect(",")
        items.append(read(reader))
    return tuple(items)


def _name(reader: TokenReader) -> str:
    return reader.clipped_name("a column name")


def _partition(reader: TokenReader) -> Partition:
    """Spark writes days(at) and bucket(16, id). Trino writes day(at) and bucket(id, 16)."""
    if not (following := reader.peek(1)) or following.key != "(":
        return Partition(_name(reader))
    plurals = [f"{each}s" for each in _PERIODS if reader.at(f"{each}s")]
    transform = _choice(reader, plurals or (*_PERIODS, *_SIZED)).removesuffix("s")
    reader.expect("(")
    size = None
    if transform in _PERIODS:
        column = _name(reader)
    elif (first := reader.peek()) and first.kind is Kind.NUMBER:
        size = _size(reader)
        reader.expect(",")
        column = _name(reader)
    else:
        column = _name(reader)
        reader.expect(",")
        size = _size(reader)
    reader.expect(")")
    return Partition(column, transform, size)


def _size(reader: TokenReader) -> int:
    text = reader.take("a number", Kind.NUMBER).value
    if not re.fullmatch(r"\d{1,10}", text) or not 0 < int(text) <= _MAX_SIZE:
        raise _invalid(f"the size of a bucket or truncate cannot be {text}", "Give a positive integer.")
    return int(text)


def _option(reader: TokenReader, given: dict[str, Any]) -> None:
    known = [name for name in ("format", "partition_by", "mode", "connection", *_CSV_OPTIONS) if name not in given]
    if not any(map(reader.at, known)):
        raise reader.error(f"one of the options {', '.join(known).upper()}")
    name = reader.name()
    reader.accept("=")
    if name == "connection":
        reader.expect("(")
        given[name] = read_options(reader)
        reader.expect(")")
    elif name == "partition_by":
        given[name] = _list(reader, _partition)
    elif name == "header":
        given[name] = reader.at(",") or reader.at(")") or _BOOLEANS[_choice(reader, tuple(_BOOLEANS))]
    elif name in _CSV_OPTIONS:
        given[name] = reader.string()
    else:
        given[name] = _choice(reader, FORMATS if name == "format" else MODES)


def _choice(reader: TokenReader, choices: Sequence[str]) -> str:
    if not (token := reader.peek()) or token.value.lower() not in choices:
        raise reader.error(f"one of {', '.join(choices)}")
    reader.index += 1
    return token.value.lower()


def _export_options(location: str, given: dict[str, Any]) -> ExportOptions:
    extension = location.rpartition(".")[2].lower()
    if location.lower().startswith("iceberg://") and given.setdefault("format", "iceberg") != "iceberg":
        raise _invalid("a table in an Iceberg catalog has the format iceberg", "Leave FORMAT out.")
    if "format" not in given and extension not in ("parquet", "csv"):
        raise _invalid("the format is not given", "Add FORMAT parquet, iceberg, delta or csv.")
    options = replace(ExportOptions(extension), **given)
    if options.format != "csv" and (misplaced := [name for name in _CSV_OPTIONS if name in given]):
        raise _invalid(f"{misplaced[0].upper()} is only for the csv format", "Leave it out.")
    if options.format == "csv" and extension in ("gz", "zst", "bz2", "zip"):
        raise _invalid("CSV files are not written compressed", "Name a .csv file, or use FORMAT parquet.")
    if options.delimiter not in (",", ";", "|", "\t"):
        raise _invalid("DELIMITER must be a comma, a semicolon, a vertical bar or a tab", "Write E'\\t' for a tab.")
    if not re.fullmatch(r"\w*|\\N", options.null, re.ASCII):
        raise _invalid("NULL must be a word or \\N", "Leave it out to write NULL as nothing.")
    for item in options.partition_by:
        if options.format != "iceberg" and item.transform != "identity":
            raise _invalid(f"only the iceberg format can partition by {item}", "Select that value as a column.")
    kinds = {(each.column, "period" if each.transform in _PERIODS else each.transform) for each in options.partition_by}
    if len(kinds) < len(options.partition_by):
        raise _invalid("PARTITION_BY names a column twice", "Name each once. A day implies its month and its year.")
    return options


def _invalid(message: str, hint: str) -> SqlError:
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint)
