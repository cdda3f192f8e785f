"""This module gives columns the types in which the Python library hands them to users.

A column with a value that its Arrow type cannot hold (an infinite date, 24:00:00, a numeric NaN, an array of two
dimensions) comes whole as PostgreSQL's text. So convert a result's column at once, not batch by batch.
"""

from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmoor import pgtypes
from pgmoor.values import datetimes
from pgmoor.values.buffers import Vector, from_numbers, is_text, plain
from pgmoor.values.lists import rebuild, take_apart
from pgmoor.values.numerics import declared_decimal, to_decimal
from pgmoor.values.scalars import ARROW_TYPES, typed
from pgmoor.values.text import to_text
from pgmoor.values.zones import UTC, Zone

_MAX_INTERVAL_MICROS: Final = (2**63 - 1) // 1000
_MOMENTS: Final = (pgtypes.DATE, pgtypes.TIMESTAMP, pgtypes.TIMESTAMPTZ)


def public_column(column: pa.ChunkedArray, oid: int, typmod: int, zone: Zone) -> pa.Array | pa.ChunkedArray:
    """Convert as `public` does, but leave a column that needs no change in the memory where it arrived."""
    if column.type == (declared_decimal(typmod) if oid == pgtypes.NUMERIC else ARROW_TYPES.get(oid)):
        return column
    if oid in _MOMENTS and pa.types.is_temporal(column.type):
        extremes = pa.array(list(pc.min_max(column).values()), column.type)
        if (native := _native(extremes, oid, typmod, zone)) is not None:  # so all between them fit too
            return column.cast(native.type)
    return public(column, oid, typmod, zone)


def public(array: pa.Array | pa.ChunkedArray, oid: int, typmod: int = -1, zone: Zone = UTC) -> pa.Array:
    """Return the same type and values from engine values as from PostgreSQL's text. Unknown types remain strings."""
    array = plain(array)
    if not is_text(array) and array.null_count == len(array):
        array = pa.nulls(len(array), pa.string())  # DuckDB may give a bare NULL any type
    native = _native(array, oid, typmod, zone)
    return to_text(array, oid, zone) if native is None else native


def _native(array: pa.Array, oid: int, typmod: int, zone: Zone) -> pa.Array | None:
    if oid in ARROW_TYPES:
        return typed(array, oid)
    if oid in pgtypes.ELEMENTS:
        lists = take_apart(array)
        if lists.shaped.any():
            return None
        return rebuild(lists, public(lists.elements, pgtypes.ELEMENTS[oid], typmod, zone))
    match oid:
        case pgtypes.NUMERIC:
            return _decimals(array, typmod)
        case pgtypes.DATE:
            return _since_1970(array, datetimes.days(array), datetimes.EPOCH_DAYS, pa.date32())
        case pgtypes.TIMESTAMP | pgtypes.TIMESTAMPTZ:
            arrow_type = pa.timestamp("us", "UTC" if oid == pgtypes.TIMESTAMPTZ else None)
            return _since_1970(array, datetimes.instants(array), datetimes.EPOCH_MICROS, arrow_type)
        case pgtypes.TIME:
            micros = datetimes.times(array)
            return None if (micros == datetimes.DAY).any() else from_numbers(micros, pa.time64("us"), array)
        case pgtypes.INTERVAL:
            return _intervals(array)
    return None


def _decimals(array: pa.Array, typmod: int) -> pa.Array | None:
    declared = declared_decimal(typmod)
    if declared is not None and array.type == declared:
        return array
    if declared is None and pa.types.is_decimal128(array.type):
        return array.view(pa.decimal128(pgtypes.MAX_DECIMAL_WIDTH, array.type.scale))
    return to_decimal(to_text(array, pgtypes.NUMERIC), typmod)


def _since_1970(array: pa.Array, values: Vector, epoch: int, arrow_type: pa.DataType) -> pa.Array | None:
    if datetimes.is_infinite(values).any() or (values >= np.iinfo(values.dtype).max - epoch).any():
        return None
    return from_numbers(values + epoch, arrow_type, array) if is_text(array) else array.cast(arrow_type)


def _intervals(array: pa.Array) -> pa.Array | None:
    months, days, micros = datetimes.intervals(array)
    if ((micros > _MAX_INTERVAL_MICROS) | (micros < -_MAX_INTERVAL_MICROS)).any():
        return None
    if not is_text(array):
        return array
    values = np.empty(len(array), datetimes.MONTH_DAY_NANO)
    values["months"] = months
    values["days"] = days
    values["nanos"] = micros * 1000
    return from_numbers(values, pa.month_day_nano_interval(), array)
