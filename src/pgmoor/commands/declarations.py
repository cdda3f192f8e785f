"""This module checks the column lists of ATTACH TABLE and of CREATE and ALTER FOREIGN TABLE against the source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pgmoor import pgtypes
from pgmoor.catalog.declared import Declared
from pgmoor.catalog.sources import Source
from pgmoor.commands.base import CommandCaller, CommandContext
from pgmoor.commands.session import fetch_row
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.declared import given
from pgmoor.lake.plain import options
from pgmoor.lake.plain.formats import is_plain
from pgmoor.lake.plain.merging import Disagreement
from pgmoor.lake.snapshot import Column, Snapshot
from pgmoor.lake.types import PgType
from pgmoor.sql.brackets import closing
from pgmoor.sql.embedding import text_of
from pgmoor.sql.lexer import Kind
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import TokenReader, clip
from pgmoor.storage.waiting import in_thread

_AFTER_TYPE = ("collate", "not", "null", "default", "check", "constraint", "options", "using", "generated", "primary")
_INTERVAL_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_TYPE = """
SELECT oid, typtype, pg_catalog.has_type_privilege(oid, 'USAGE') FROM pg_catalog.pg_type
WHERE oid OPERATOR(pg_catalog.=) $1::pg_catalog.text::pg_catalog.regtype::pg_catalog.oid
"""
_COLLATION = """
SELECT oid, pg_catalog.format('%s.%I', collnamespace::pg_catalog.regnamespace, collname) FROM pg_catalog.pg_collation
WHERE oid OPERATOR(pg_catalog.=) $1::pg_catalog.text::pg_catalog.regcollation::pg_catalog.oid
"""


@dataclass(frozen=True)
class Definition:
    name: str
    type: str  # as written
    modifiers: tuple[int, ...] = ()  # the numbers in its parentheses
    collation: str | None = None
    not_null: bool = False

    async def declare(self, caller: CommandCaller, column: Column) -> Declared:
        oid, kind, may_use = await fetch_row(caller, _TYPE, self.type)
        if may_use != "t":
            message = f"permission denied for type {self.type}"
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, "A column's type needs USAGE.")
        if kind == "d":
            reason = "a domain's checks are a user's code, which pgmoor does not run"
            raise self._refusal(reason, "Give it the domain's base type, and cast it in a view.")
        wanted = PgType(pgtypes.ANYENUM) if kind == "e" else self._builtin(int(oid))
        enum = int(oid) if kind == "e" else 0
        collation_oid, collation = "0", None
        if self.collation:
            if pgtypes.ELEMENTS.get(wanted.oid, wanted.oid) not in pgtypes.STRINGS:
                raise SqlError(SqlState.DATATYPE_MISMATCH, f"collations are not supported by type {self.type}")
            collation_oid, collation = await fetch_row(caller, _COLLATION, self.collation)
        if self.not_null:
            caller.notice(f'NOT NULL is ignored for column "{self.name}", since its values are the source\'s')
        return Declared(column.id, self.name, *wanted, collation=collation, collation_oid=int(collation_oid), enum=enum)

    def _builtin(self, oid: int) -> PgType:
        element = pgtypes.ELEMENTS.get(oid, oid)
        modifiers = self.modifiers
        if element not in pgtypes.BUILTINS or oid == pgtypes.BUILTINS[pgtypes.BPCHAR].array:
            raise self._refusal("pgmoor cannot check values of that type", "Give it text, and cast it in a view.")
        if element == pgtypes.NUMERIC and modifiers:
            precision, scale, *_ = *modifiers, 0
            return PgType(oid, pgtypes.numeric_typmod(precision, scale))
        if element == pgtypes.BPCHAR and not modifiers:
            if "bpchar" in self.type.lower():
                raise self._refusal("it has no length", "Give it text or char(n).")
            modifiers = (1,)
        if element in pgtypes.STRINGS and modifiers:
            return PgType(oid, pgtypes.string_typmod(modifiers[0]))
        if element in pgtypes.CLOCKS and modifiers:
            return PgType(oid, min(modifiers[0], pgtypes.MICROSECOND_DIGITS))
        has_fields = element == pgtypes.INTERVAL and any(field in self.type.lower() for field in _INTERVAL_FIELDS)
        if has_fields or (element not in pgtypes.FLOATS and modifiers and modifiers[0] < pgtypes.MICROSECOND_DIGITS):
            raise self._refusal("its fields and precision cannot be limited", "Leave those out.")
        return PgType(oid)

    def _refusal(self, reason: str, hint: str) -> SqlError:
        message = f'column "{self.name}" cannot have the type {self.type}: {reason}'
        return SqlError(SqlState.DATATYPE_MISMATCH, message, hint)


def find_column(snapshot: Snapshot, name: str) -> Column:
    """Find a column by the source's own spelling, or else by the name that PostgreSQL will show."""
    matches = [column for column in snapshot.columns if column.source_name == name]
    matches += [column for column in snapshot.columns if column.name == clip(name)]
    if not matches:
        known = ", ".join(identifier(column.name) for column in snapshot.columns)
        message = f'column "{name}" does not exist in the source'
        raise SqlError(SqlState.UNDEFINED_COLUMN, message, f"Its columns are {known}.")
    return matches[0]


async def with_columns(
    context: CommandContext, source: Source, snapshot: Snapshot, columns: Sequence[Column]
) -> tuple[Source, Snapshot]:
    """Return the source with this column list, in which some columns may be Declared."""
    for index, column in enumerate(columns):
        if any(column.id == other.id or column.name == other.name for other in columns[:index]):
            raise SqlError(SqlState.DUPLICATE_COLUMN, f'column "{column.name}" specified more than once')
    declared = tuple(column for column in columns if isinstance(column, Declared))
    if (format := _typed_format(source.format, declared)) != source.format:
        snapshot = await in_thread(context.catalog.sources.table(format, source.location).snapshot)
    for column in columns:
        found = snapshot.by_id.get(column.id, column)
        if found.problem and not (isinstance(column, Declared) and isinstance(found.problem, Disagreement)):
            raise SqlError(*found.problem.args)
        if isinstance(column, Declared):
            given.check(snapshot, found, column.target)
    ids = tuple(column.id for column in columns)
    return replace(source, format=format, column_ids=ids, declared=declared or None), snapshot


def _typed_format(format: str, declared: Sequence[Declared]) -> str:
    """The reader of text files must not guess at the columns that have a type."""
    name, reading = options.unpack(format)
    if not is_plain(format) or name == "parquet":
        return format
    typed = " ".join(f"{column.id}:{_reading(column.oid)}" for column in declared)
    return options.pack(name, replace(reading, typed_columns=typed))


def _reading(oid: int) -> str:
    if oid in pgtypes.STRINGS:
        return "text"
    if oid in pgtypes.INTEGERS | pgtypes.FLOATS | {pgtypes.NUMERIC}:
        return "number"
    if oid in (pgtypes.DATE, pgtypes.TIMESTAMP, pgtypes.TIMESTAMPTZ):
        return "moment"
    return "json" if oid in (pgtypes.JSON, pgtypes.JSONB) else "value"


def read_definition(reader: TokenReader, name: str) -> Definition:
    """Read what follows a column's name."""
    first = reader.index
    modifiers: list[int] = []
    while (token := reader.peek()) and token.key not in (",", ")", "cascade", "restrict", *_AFTER_TYPE):
        if token.key == "(":
            modifiers += _read_modifiers(reader)
        else:
            reader.index += 1
    if not (written := text_of(reader.statement, first, reader.index)):
        raise reader.error("a type")
    collation = None
    not_null = False
    while (token := reader.peek()) and token.key in _AFTER_TYPE:
        if reader.accept("collate"):
            collation = identifier(*reader.dotted_name("a collation"))
        elif reader.accept("not", "null"):
            not_null = True
        elif not reader.accept("null"):
            message = f"{token.key.upper()} is not supported for a column of an attached table"
            hint = "A column takes a type and a COLLATE clause."
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint, position=token.start + 1)
    return Definition(name, written, tuple(modifiers), collation, not_null)


def _read_modifiers(reader: TokenReader) -> Iterator[int]:
    """Consume a type's parentheses, and yield the numbers in them."""
    tokens = reader.statement.tokens
    for token in tokens[reader.index : closing(tokens, reader.index) + 1]:
        if token.kind in (Kind.NUMBER, Kind.STRING):
            if not (token.value.isascii() and token.value.isdecimal() and len(token.value) < 10):
                raise reader.error("a whole number")
            yield -int(token.value) if tokens[reader.index - 1].key == "-" else int(token.value)
        reader.index += 1
