"""This module lists PostgreSQL's built-in types, and the DuckDB type that holds each one without loss."""

from dataclasses import dataclass
from typing import Final

BOOL: Final = 16
BYTEA: Final = 17
NAME: Final = 19
INT8: Final = 20
INT2: Final = 21
INT4: Final = 23
TEXT: Final = 25
JSON: Final = 114
FLOAT4: Final = 700
FLOAT8: Final = 701
UNKNOWN: Final = 705
BPCHAR: Final = 1042
VARCHAR: Final = 1043
DATE: Final = 1082
TIME: Final = 1083
TIMESTAMP: Final = 1114
TIMESTAMPTZ: Final = 1184
INTERVAL: Final = 1186
TIMETZ: Final = 1266
BIT: Final = 1560
VARBIT: Final = 1562
NUMERIC: Final = 1700
UUID: Final = 2950
ANYENUM: Final = 3500  # stands for any enum in a scan, which carries its labels as text
JSONB: Final = 3802

FIRST_USER_OID: Final = 16384
DEFAULT_COLLATION: Final = 100
MAX_DECIMAL_WIDTH: Final = 38
MICROSECOND_DIGITS: Final = 6
FLOAT_DIGITS: Final = {FLOAT4: 6, FLOAT8: 15}  # that survive in any float, and that a cast to numeric keeps
_HEADER: Final = 4  # a type modifier counts the length word too


@dataclass(frozen=True)
class Builtin:
    name: str  # pg_type.typname
    array: int
    engine: str | None


BUILTINS: Final = {
    BOOL: Builtin("bool", 1000, "BOOLEAN"),
    BYTEA: Builtin("bytea", 1001, "BLOB"),
    INT2: Builtin("int2", 1005, "SMALLINT"),
    INT4: Builtin("int4", 1007, "INTEGER"),
    INT8: Builtin("int8", 1016, "BIGINT"),
    FLOAT4: Builtin("float4", 1021, "FLOAT"),
    FLOAT8: Builtin("float8", 1022, "DOUBLE"),
    NUMERIC: Builtin("numeric", 1231, None),
    TEXT: Builtin("text", 1009, "VARCHAR"),
    VARCHAR: Builtin("varchar", 1015, "VARCHAR"),
    BPCHAR: Builtin("bpchar", 1014, "VARCHAR"),
    DATE: Builtin("date", 1182, "DATE"),
    TIME: Builtin("time", 1183, "TIME"),
    TIMESTAMP: Builtin("timestamp", 1115, "TIMESTAMP"),
    TIMESTAMPTZ: Builtin("timestamptz", 1185, "TIMESTAMPTZ"),
    INTERVAL: Builtin("interval", 1187, "INTERVAL"),
    UUID: Builtin("uuid", 2951, "UUID"),
    TIMETZ: Builtin("timetz", 1270, None),
    JSON: Builtin("json", 199, "VARCHAR"),
    JSONB: Builtin("jsonb", 3807, None),
}
ELEMENTS: Final = {builtin.array: oid for oid, builtin in BUILTINS.items()}
INTEGERS: Final = frozenset({INT2, INT4, INT8})
FLOATS: Final = frozenset({FLOAT4, FLOAT8})
STRINGS: Final = frozenset({TEXT, VARCHAR, BPCHAR})
CLOCKS: Final = frozenset({TIME, TIMESTAMP, TIMESTAMPTZ})  # their modifier counts the digits after the second


def element(oid: int) -> int:
    """Return the type of an array's elements, or the type itself if it is no array."""
    return ELEMENTS.get(oid, oid)


def numeric_typmod(precision: int, scale: int) -> int:
    return (precision << 16 | scale & 0x7FF) + _HEADER


def numeric_size(typmod: int) -> tuple[int, int] | None:
    """Return the precision and scale, or None for an unconstrained numeric."""
    if typmod < _HEADER:
        return None
    return (typmod - _HEADER) >> 16, ((typmod - _HEADER) & 0x7FF ^ 0x400) - 0x400


def string_typmod(length: int) -> int:
    return length + _HEADER


def string_length(typmod: int) -> int | None:
    """Return the n of char(n) or varchar(n)."""
    return typmod - _HEADER if typmod >= _HEADER else None


def type_sql(oid: int, typmod: int = -1) -> str:
    """Spell a type of BUILTINS, or an array of one, in PostgreSQL's SQL."""
    if oid in ELEMENTS:
        return type_sql(ELEMENTS[oid], typmod) + "[]"
    if oid == ANYENUM:
        return type_sql(TEXT)
    name = f'pg_catalog."{BUILTINS[oid].name}"'
    if oid == NUMERIC and (size := numeric_size(typmod)):
        return f"{name}({size[0]},{size[1]})"
    if oid in STRINGS and (length := string_length(typmod)):
        return f"{name}({length})"
    if oid in CLOCKS and typmod >= 0:
        return f"{name}({typmod})"
    return name


def engine_type(oid: int, typmod: int = -1) -> str | None:
    """Return the DuckDB type for these values, or None if DuckDB can only carry their text, as VARCHAR."""
    if oid in ELEMENTS:
        item = engine_type(ELEMENTS[oid], typmod)
        return f"{item}[]" if item else None
    if oid == NUMERIC:
        size = numeric_size(typmod)
        return f"DECIMAL({size[0]},{size[1]})" if size and 0 <= size[1] <= size[0] <= MAX_DECIMAL_WIDTH else None
    return BUILTINS[oid].engine if oid in BUILTINS else None
