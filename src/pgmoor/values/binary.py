"""This module encodes columns as PostgreSQL's send functions do."""

from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmoor import pgtypes
from pgmoor.errors import SqlError, SqlState
from pgmoor.values import datetimes
from pgmoor.values.buffers import Vector, concat, flags, numbers, packed, plain
from pgmoor.values.formats import has_binary
from pgmoor.values.lists import list_binary, take_apart
from pgmoor.values.numerics import decimal_binary, numeric_binary
from pgmoor.values.scalars import ARROW_TYPES, from_hex, typed
from pgmoor.values.text import to_text

_JSONB_VERSION: Final = b"\x01"


def to_binary(array: pa.Array | pa.ChunkedArray, oid: int) -> pa.Array:
    """Return a binary array, from engine values or from PostgreSQL's text."""
    if not has_binary(oid):
        message = f"cannot send the type with OID {oid} in binary format"
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Ask for the column in text format.")
    array = plain(array)
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.binary())
    if (element := pgtypes.ELEMENTS.get(oid)) is not None:
        lists = take_apart(array)
        return list_binary(lists, to_binary(lists.elements, element), element)
    if fields := _fixed_fields(array, oid):
        return packed(*((f">{field.dtype.char}", field) for field in fields), count=len(array), nulls=array)
    match oid:
        case pgtypes.BYTEA:
            return typed(array, oid)
        case pgtypes.NUMERIC:
            return decimal_binary(array) if pa.types.is_decimal(array.type) else numeric_binary(to_text(array, oid))
        case pgtypes.UUID:
            return from_hex(pc.replace_substring(array, "-", ""))
        case pgtypes.JSONB:
            return concat(_JSONB_VERSION, to_text(array, oid).view(pa.binary()))
    return to_text(array, oid).view(pa.binary())


def _fixed_fields(array: pa.Array, oid: int) -> list[Vector]:
    """Return the numbers that a type of fixed width is sent as, and none for any other type."""
    match oid:
        case pgtypes.BOOL:
            return [flags(typed(array, oid))]
        case pgtypes.INT2 | pgtypes.INT4 | pgtypes.INT8:
            return [numbers(typed(array, oid), f"i{ARROW_TYPES[oid].byte_width}")]
        case pgtypes.FLOAT4 | pgtypes.FLOAT8:
            values = numbers(typed(array, oid), f"f{ARROW_TYPES[oid].byte_width}")
            # PostgreSQL makes only one NaN, but negating it shows in the sign bit.
            return [np.where(np.isnan(values), np.copysign(np.nan, values), values)]
        case pgtypes.DATE:
            return [datetimes.days(array)]
        case pgtypes.TIME:
            return [datetimes.times(array)]
        case pgtypes.TIMESTAMP | pgtypes.TIMESTAMPTZ:
            return [datetimes.instants(array)]
        case pgtypes.INTERVAL:
            months, days, micros = datetimes.intervals(array)
            return [micros, days, months]
    return []
