"""This module prints columns as PostgreSQL's output functions do.

Assumes DateStyle ISO, IntervalStyle postgres, extra_float_digits of 1 or more, bytea_output hex and UTF8.
"""

import pyarrow as pa
import pyarrow.compute as pc

from pgmoor import pgtypes
from pgmoor.errors import SqlError, SqlState
from pgmoor.values.buffers import holding, is_text, plain
from pgmoor.values.datetime_text import date_text, interval_text, time_text, timestamp_text
from pgmoor.values.floats import float_text
from pgmoor.values.lists import list_text, take_apart
from pgmoor.values.numerics import numeric_text
from pgmoor.values.scalars import bytea_text, typed, uuid_text
from pgmoor.values.zones import UTC, Zone


def to_text(array: pa.Array | pa.ChunkedArray, oid: int, zone: Zone = UTC) -> pa.Array:
    """Print engine values as strings. Strings are taken to be PostgreSQL's text already, whatever the type."""
    array = plain(array)
    if is_text(array):
        if holding(array, b"\0").any():
            message = 'invalid byte sequence for encoding "UTF8": 0x00'
            hint = "PostgreSQL's text cannot hold a NUL character. Read the column as bytea."
            raise SqlError(SqlState.CHARACTER_NOT_IN_REPERTOIRE, message, hint)
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.string())
    if oid in pgtypes.ELEMENTS:
        lists = take_apart(array)
        return list_text(lists, to_text(lists.elements, pgtypes.ELEMENTS[oid], zone))
    match oid:
        case pgtypes.BOOL:
            return pc.if_else(array, "t", "f")
        case pgtypes.INT2 | pgtypes.INT4 | pgtypes.INT8:
            return array.cast(pa.string())
        case pgtypes.FLOAT4 | pgtypes.FLOAT8:
            return float_text(typed(array, oid))
        case pgtypes.NUMERIC:
            return numeric_text(array)
        case pgtypes.BYTEA:
            return bytea_text(array)
        case pgtypes.UUID:
            return uuid_text(array)
        case pgtypes.DATE:
            return date_text(array)
        case pgtypes.TIME:
            return time_text(array)
        case pgtypes.TIMESTAMP:
            return timestamp_text(array, None)
        case pgtypes.TIMESTAMPTZ:
            return timestamp_text(array, zone)
        case pgtypes.INTERVAL:
            return interval_text(array)
    raise TypeError(f"Arrow's {array.type} does not hold values of type {oid}")
