"""The column definitions of CREATE and ALTER FOREIGN TABLE, checked against the source."""

from dataclasses import dataclass

from pgmoor import pgtypes
from pgmoor.catalog.declared import Declared
from pgmoor.commands.base import Caller
from pgmoor.commands.session import fetch_row
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.scanner import converts
from pgmoor.lake.snapshot import Column
from pgmoor.lake.types import PgType
from pgmoor.sql.lexer import Kind
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import Reader

_AFTER_TYPE = ("collate", "not", "null", "default", "check", "constraint", "options", "using", "generated", "primary")
_TIMES = (pgtypes.TIME, pgtypes.TIMETZ, pgtypes.TIMESTAMP, pgtypes.TIMESTAMPTZ, pgtypes.INTERVAL)
_INTERVAL_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_TYPE = "SELECT $1::pg_catalog.text::pg_catalog.regtype::pg_catalog.oid"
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

    async def declare(self, caller: Caller, column: Column) -> Declared:
        [oid] = await fetch_row(caller, _TYPE, self.type)
        wanted = self._with_modifiers(int(oid))
        check_conversion(self.name, column, wanted, self.type)
        assert wanted
        collation_oid, collation = "0", None
        if self.collation:
            if pgtypes.ELEMENTS.get(wanted.oid, wanted.oid) not in pgtypes.STRINGS:
                raise SqlError(SqlState.DATATYPE_MISMATCH, f"collations are not supported by type {self.type}")
            collation_oid, collation = await fetch_row(caller, _COLLATION, self.collation)
        if self.not_null:
            caller.notice(f'NOT NULL is ignored for column "{self.name}", since its values are the source\'s')
        return Declared(column.id, self.name, *wanted, collation=collation, collation_oid=int(collation_oid))

    def _with_modifiers(self, oid: int) -> PgType | None:
        """None for a type that no source has, or that would round or cut values."""
        element = pgtypes.ELEMENTS.get(oid, oid)
        if element not in pgtypes.BUILTINS:
            return None
        if element == pgtypes.INTERVAL and any(field in self.type.lower() for field in _INTERVAL_FIELDS):
            return None
        if not self.modifiers or element in pgtypes.FLOATS or (element in _TIMES and self.modifiers[0] >= 6):
            return PgType(oid)
        precision, scale, *_ = *self.modifiers, 0
        return PgType(oid, pgtypes.numeric_typmod(precision, scale)) if element == pgtypes.NUMERIC else None


def check_conversion(name: str, column: Column, wanted: PgType | None, written: object) -> None:
    if column.problem:
        raise SqlError(*column.problem.args)
    actual = PgType(column.oid, column.typmod)
    if not wanted or not converts(actual, wanted):
        message = f'column "{name}" is {actual} in the source, which does not convert exactly to {written}'
        raise SqlError(SqlState.DATATYPE_MISMATCH, message, f"Declare it as {actual}, and cast it in a query or view.")


def read_definition(reader: Reader, name: str) -> Definition:
    """What follows a column's name."""
    first, depth, sign, modifiers = reader.index, 0, 1, []
    while (token := reader.peek()) and (depth or token.key not in (",", ")", "cascade", "restrict", *_AFTER_TYPE)):
        depth += (token.key == "(") - (token.key == ")")
        if depth and token.kind in (Kind.NUMBER, Kind.STRING):
            if not (token.value.isascii() and token.value.isdecimal() and len(token.value) < 10):
                raise reader.error("a whole number")
            modifiers.append(sign * int(token.value))
        sign = -1 if token.key == "-" else 1
        reader.index += 1
    if not (tokens := reader.statement.tokens[first : reader.index]):
        raise reader.error("a type")
    collation, not_null = None, False
    while (token := reader.peek()) and token.key in _AFTER_TYPE:
        if reader.accept("collate"):
            collation = identifier(*reader.dotted_name("a collation"))
        elif reader.accept("not", "null"):
            not_null = True
        elif not reader.accept("null"):
            message = f"{token.key.upper()} is not supported for a column of an attached table"
            hint = "A column takes a type and a COLLATE clause."
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint, position=token.start + 1)
    written = reader.statement.script[tokens[0].start : tokens[-1].end]
    return Definition(name, written, tuple(modifiers), collation, not_null)
