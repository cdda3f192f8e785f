"""The types that files hold, and the PostgreSQL type that each one is shown as."""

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
    """Written with no type, because every value was NULL."""


@dataclass(frozen=True)
class Variant:
    """Self-describing values, which DuckDB decodes."""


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
class Unreadable:
    reason: str


Stored = Scalar | Null | Variant | List | Struct | Map | Unreadable

_INTEGER_DIGITS = {INT2: 5, INT4: 10, INT8: 19}
_WIDER = {INT2: (INT4, INT8, FLOAT4, FLOAT8), INT4: (INT8, FLOAT8), FLOAT4: (FLOAT8,), VARCHAR: (TEXT,)}


def shown_as(stored: Stored) -> PgType | None:
    """None where the file does not say, so that another file may."""
    match stored:
        case Scalar(shown):
            return shown
        case List(Scalar(shown)):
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
    """The type that holds every value of both, if there is one."""
    if one == other or other.oid in _WIDER.get(one.oid, ()):
        return other
    if one.oid in _WIDER.get(other.oid, ()):
        return one
    if (left := element_of(one)) and (right := element_of(other)):
        element = common_type(left, right)
        return element and array_of(element)
    if (first := _digits(one)) and (second := _digits(other)):
        whole, scale = map(max, first, second)
        if whole + scale <= pgtypes.MAX_DECIMAL_WIDTH:
            return PgType(NUMERIC, pgtypes.numeric_typmod(whole + scale, scale))
    return None


def _digits(number: PgType) -> tuple[int, int] | None:
    """Before and after the point."""
    if number.oid == NUMERIC and (size := pgtypes.numeric_size(number.typmod)):
        return size[0] - size[1], size[1]
    return (_INTEGER_DIGITS[number.oid], 0) if number.oid in _INTEGER_DIGITS else None
