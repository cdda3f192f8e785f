"""Unpacks local rows into Arrow. inputs.py describes the format."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgmoor import pgtypes
from pgmoor.engine.errors import EngineError
from pgmoor.engine.inputs import IRREGULAR, SEPARATOR, TID
from pgmoor.engine.jobs import LocalInput, Spool
from pgmoor.errors import SqlState
from pgmoor.wire.framing import HEADER

_PLAIN = {
    pgtypes.BOOL: ("?", pa.bool_()),
    pgtypes.INT2: ("i2", pa.int16()),
    pgtypes.INT4: ("i4", pa.int32()),
    pgtypes.INT8: ("i8", pa.int64()),
    pgtypes.FLOAT4: ("f4", pa.float32()),
    pgtypes.FLOAT8: ("f8", pa.float64()),
    pgtypes.TIME: ("i8", pa.time64("us")),
}
_EPOCH_DAYS = 10_957  # PostgreSQL counts from 2000, DuckDB from 1970
_INSTANTS = {
    pgtypes.DATE: ("i4", pa.date32(), _EPOCH_DAYS),
    pgtypes.TIMESTAMP: ("i8", pa.timestamp("us"), _EPOCH_DAYS * 86_400_000_000),
    pgtypes.TIMESTAMPTZ: ("i8", pa.timestamp("us", "UTC"), _EPOCH_DAYS * 86_400_000_000),
}
_SENT_TID = np.dtype([("page", ">u4"), ("item", ">u2")])
_SENT_INTERVAL = np.dtype([("micros", ">i8"), ("days", ">i4"), ("months", ">i4")])
_ARROW_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanos", "i8")])
_MAX_INTERVAL_MICROS = np.iinfo(np.int64).max // 1000


def read_spool(spool: Spool, wanted: Sequence[LocalInput]) -> Iterator[tuple[LocalInput, pa.RecordBatch]]:
    """Yield each chunk of these inputs. An input without columns gets one of NULLs."""
    inputs = {spool.positions[local.name]: local for local in wanted}
    with open(spool.path, "rb") as file:
        while header := file.read(HEADER.size):
            fields = _fields(memoryview(file.read(HEADER.unpack(header)[1] - 4)))
            position, count = int.from_bytes(next(fields)), int.from_bytes(next(fields))
            if count and position in inputs:
                columns = zip(inputs[position].columns, fields, strict=False)
                arrays = [_column(data, count, c.oid, c.typmod, c.nullable) for c, data in columns] or [pa.nulls(count)]
                yield inputs[position], pa.record_batch(arrays, names=[f"c{index}" for index in range(len(arrays))])


def _fields(row: memoryview) -> Iterator[memoryview]:
    end = 2
    while end < len(row):
        start = end + 4
        end = start + int.from_bytes(row[end:start])
        yield row[start:end]


def _cannot_hold(what: str) -> EngineError:
    return EngineError(SqlState.FEATURE_NOT_SUPPORTED, f"the query engine cannot hold a local {what}")


def _column(data: memoryview, count: int, oid: int, typmod: int, nullable: bool) -> pa.Array:
    present = count
    if nullable:
        valid = np.frombuffer(data, np.uint8, count) == ord("1")
        data = data[count:]
        present = int(np.count_nonzero(valid))
    values = _values(data, present, oid, typmod)
    if len(values) != present:
        raise _cannot_hold("NULL in a column that was declared NOT NULL")
    return values if present == count else values.take(pa.array(np.cumsum(valid) - 1, mask=~valid))


def _values(data: memoryview, count: int, oid: int, typmod: int) -> pa.Array:
    if oid in _PLAIN:
        code, arrow_type = _PLAIN[oid]
        return pa.array(_numbers(data, code), arrow_type)
    if oid in _INSTANTS:
        return _instants(data, *_INSTANTS[oid])
    if oid == TID:
        return pa.array(np.frombuffer(data, _SENT_TID)["page"].astype("i4"))
    if oid == pgtypes.INTERVAL:
        return _intervals(data)
    if oid == pgtypes.UUID:  # DuckDB casts 16 bytes to a UUID
        return pa.Array.from_buffers(pa.binary(16), len(data) // 16, [None, pa.py_buffer(data)])
    if oid == pgtypes.BYTEA or oid in pgtypes.ELEMENTS:
        return _sized(data, count, oid, typmod)
    strings = _strings(data, count)
    if oid != pgtypes.NUMERIC:
        return strings
    try:
        return strings.cast(pa.decimal128(*pgtypes.numeric_size(typmod) or ()))
    except pa.ArrowInvalid:
        raise _cannot_hold("numeric that is NaN or does not fit its declared size") from None


def _numbers(data: memoryview, code: str) -> NDArray[Any]:
    return np.frombuffer(data, ">" + code).astype(code)


def _instants(data: memoryview, code: str, arrow_type: pa.DataType, shift: int) -> pa.Array:
    sent, limits = _numbers(data, code), np.iinfo(code)
    late, early = sent >= limits.max - shift, sent == limits.min
    if (sent[late] != limits.max).any():
        raise _cannot_hold("timestamp after the year 294246")
    sent += shift
    sent[late], sent[early] = limits.max, -limits.max  # the infinities
    return pa.array(sent).view(arrow_type)


def _intervals(data: memoryview) -> pa.Array:
    sent = np.frombuffer(data, _SENT_INTERVAL)
    if ((sent["micros"] > _MAX_INTERVAL_MICROS) | (sent["micros"] < -_MAX_INTERVAL_MICROS)).any():
        raise _cannot_hold("interval that is infinite or has more than 2562047 hours")
    parts = np.empty(len(sent), _ARROW_INTERVAL)
    parts["months"], parts["days"], parts["nanos"] = sent["months"], sent["days"], sent["micros"] * 1000
    return pa.Array.from_buffers(pa.month_day_nano_interval(), len(parts), [None, pa.py_buffer(parts.view(np.uint8))])


def _sized(data: memoryview, count: int, oid: int, typmod: int) -> pa.Array:
    sizes, data = _numbers(data[: 4 * count], "i4"), data[4 * count :]
    if (sizes == IRREGULAR).any():
        raise _cannot_hold("array that has several dimensions or does not start at 1")
    offsets = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, out=offsets[1:])
    if oid == pgtypes.BYTEA:
        return pa.Array.from_buffers(pa.binary(), len(sizes), [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    return pa.ListArray.from_arrays(offsets, _column(data, int(offsets[-1]), pgtypes.ELEMENTS[oid], typmod, True))


def _strings(data: memoryview, count: int) -> pa.Array:
    ends = pa.py_buffer(np.array([0, len(data)], np.int32))
    whole = pa.Array.from_buffers(pa.string(), min(count, 1), [None, ends, pa.py_buffer(data)])
    strings = pc.split_pattern(whole, chr(SEPARATOR)).values
    if len(strings) > count:
        raise _cannot_hold(f"string that contains the control character {SEPARATOR:#04x}")
    return strings
