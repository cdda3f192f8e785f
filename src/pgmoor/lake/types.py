"""This module defines the types that files hold, and the PostgreSQL type that each one is shown as."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pgmoor import pgtypes
from pgmoor.pgtypes import FLOAT4, FLOAT8, INT2, INT4, INT8, JSONB, NUMERIC, TEXT, VARCHAR


class PgType(NamedTuple):
    oid: int
    typmod: int = -1

    def __str__(self) -> str:
        return pgtypes.type_sql(*self).removeprefix("pg_catalog.").replace('"', "")


@dataclass(frozen=True)
class Scalar:
    shown: PgType
    engine: str  # the type that DuckDB's reader gives


@dataclass(frozen=True)
class Null:
    """The field was written with no type, because every value was NULL."""


@dataclass(frozen=True)
class Variant:
    """The values describe their own types, and DuckDB decodes them."""


@dataclass(frozen=True)
class List:
    element: "Stored"


@dataclass(frozen=True)
class Struct:
    members: tuple[tuple[str, "Stored"], ...]


@dataclass(frozen=True)
class Map:
    key: "Stored"
    value: "Stored"


@dataclass(frozen=True)
class Encoded:
    """An `Encoded` is a leaf that DuckDB's reader does not give as the value that it means.

    `decoder` is a DuckDB expression that does. It may name the leaf's {value}, and where that is: the {file}, the {row}
    and the list of {subscripts} that leads from the row to the leaf.
    """

    decoder: str
    decoded: "Stored"


@dataclass(frozen=True)
class Unreadable:
    reason: str
    hint: str | None = None  # with one, the reason is a whole message


Stored = Scalar | Null | Variant | List | Struct | Map | Encoded | Unreadable


@dataclass(frozen=True)
class Quirks:
    """Quirks say why DuckDB's reader cannot be trusted with one field of a Parquet file, whatever it is read as."""

    misleading: bool = False  # its bounds may leave out some of its values
    rebased: str | None = None  # a DuckDB expression that moves the {value} out of the legacy calendar
    undecodable: bool = False  # PyArrow must read the file, if this field is wanted
    unopenable: bool = False  # PyArrow must read the file, whichever fields are wanted

    def mended(self, value: str) -> str:
        """Return a DuckDB expression of the same type that corrects for the quirks."""
        if self.misleading:
            value = OPAQUE.format(value=value)
        return self.rebased.format(value=value) if self.rebased else value


NO_QUIRKS = Quirks()
DAY_MICROS = 86_400_000_000
TEXT_SCALAR = Scalar(PgType(TEXT), "VARCHAR")
INTEGERS = {  # by their width in bits, and whether they are signed
    (8, True): Scalar(PgType(INT2), "TINYINT"),
    (16, True): Scalar(PgType(INT2), "SMALLINT"),
    (32, True): Scalar(PgType(INT4), "INTEGER"),
    (64, True): Scalar(PgType(INT8), "BIGINT"),
    (8, False): Scalar(PgType(INT2), "UTINYINT"),
    (16, False): Scalar(PgType(INT4), "USMALLINT"),
    (32, False): Scalar(PgType(INT8), "UINTEGER"),
    (64, False): Scalar(PgType(NUMERIC, pgtypes.numeric_typmod(20, 0)), "UBIGINT"),
}
# DuckDB cannot see through a lambda, so it applies neither a file's bounds nor its bloom filters to the result.
OPAQUE = "invoke(lambda opaque: opaque, {value})"

_INTEGER_DIGITS = {INT2: 5, INT4: 10, INT8: 19}
_WIDER = {INT2: (INT4, INT8, FLOAT4, FLOAT8), INT4: (INT8, FLOAT8), FLOAT4: (FLOAT8,), VARCHAR: (TEXT,)}


def scalar_of(oid: int, typmod: int = -1) -> Scalar:
    """Return the type as the engine holds it, which is as text if DuckDB has no such type or none so wide."""
    return Scalar(PgType(oid, typmod), pgtypes.engine_type(oid, typmod) or "VARCHAR")


def decimal(precision: int, scale: int) -> Scalar:
    return scalar_of(NUMERIC, pgtypes.numeric_typmod(precision, scale))


def leaves(stored: Stored) -> Iterator[Stored]:
    """Yield the leaves depth first, as Parquet numbers them."""
    match stored:
        case List(element):
            yield from leaves(element)
        case Struct(members):
            for _, member in members:
                yield from leaves(member)
        case Map(key, value):
            yield from leaves(key)
            yield from leaves(value)
        case _:
            yield stored


def decoded(stored: Stored) -> Stored:
    match stored:
        case Encoded(_, inner):
            return inner
        case List(element):
            return List(decoded(element))
        case Struct(members):
            return Struct(tuple((name, decoded(member)) for name, member in members))
        case Map(key, value):
            return Map(decoded(key), decoded(value))
        case _:
            return stored


def shown_as(stored: Stored) -> PgType | None:
    """Return None where the file does not say, so that another file may."""
    match decoded(stored):
        case Scalar(shown):
            return shown
        case List(Scalar(shown)) if shown.oid != JSONB:
            return array_of(shown)
        case Null() | List(Null()) | Unreadable():
            return None
        case _:
            return PgType(JSONB)


def array_of(element: PgType) -> PgType:
    return PgType(pgtypes.BUILTINS[element.oid].array, element.typmod)


def element_of(array: PgType) -> PgType | None:
    return PgType(pgtypes.ELEMENTS[array.oid], array.typmod) if array.oid in pgtypes.ELEMENTS else None


def common_type(one: PgType, other: PgType) -> PgType | None:
    if one == other or other.oid in _WIDER.get(one.oid, ()):
        return other
    if one.oid in _WIDER.get(other.oid, ()):
        return one
    if (left := element_of(one)) and (right := element_of(other)):
        element = common_type(left, right)
        return array_of(element) if element else None
    if (first := _digits(one)) and (second := _digits(other)):
        whole, scale = map(max, first, second)
        if whole + scale <= pgtypes.MAX_DECIMAL_WIDTH:
            return PgType(NUMERIC, pgtypes.numeric_typmod(whole + scale, scale))
    return None


def _digits(number: PgType) -> tuple[int, int] | None:
    """Count the digits before and after the point."""
    if number.oid == NUMERIC and (size := pgtypes.numeric_size(number.typmod)):
        return size[0] - size[1], size[1]
    return (_INTEGER_DIGITS[number.oid], 0) if number.oid in _INTEGER_DIGITS else None
