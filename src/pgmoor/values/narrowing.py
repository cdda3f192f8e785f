"""Batches for the Python library hold each column of integers, dates or decimals in as few bytes as its values need.

Moving a byte through two sockets costs several times as much as narrowing and widening it.
"""

from typing import Final

import numpy as np
import pyarrow as pa

from pgmoor.values.buffers import from_numbers, numbers

_SCHEMA: Final = b"pgmoor.schema"  # in the metadata: the types before narrowing
_WIDTHS: Final = [(np.iinfo(name), pa.type_for_alias(name)) for name in ("int8", "int16", "int32", "int64")]
_INT64_DIGITS: Final = 18


def narrow(batch: pa.RecordBatch) -> pa.RecordBatch:
    original = batch.schema.remove_metadata().serialize().hex()
    metadata = (batch.schema.metadata or {}) | {_SCHEMA: original}
    return pa.record_batch([_narrow(array) for array in batch.columns], batch.schema.names, metadata=metadata)


def widen(batch: pa.RecordBatch) -> pa.RecordBatch:
    schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(batch.schema.metadata[_SCHEMA].decode())))
    return pa.record_batch(list(map(_widen, batch.columns, schema.types)), schema=schema)


def _narrow(array: pa.Array) -> pa.Array:
    kind = array.type
    if pa.types.is_decimal128(kind) and kind.precision <= _INT64_DIGITS:
        values = np.ascontiguousarray(numbers(array, "(2,)i8")[:, 0])
    elif pa.types.is_signed_integer(kind) or pa.types.is_date32(kind):
        values = numbers(array, f"i{kind.byte_width}")
    else:
        return array
    low = int(values.min(initial=0))
    high = int(values.max(initial=0))
    limits, narrower = next(width for width in _WIDTHS if width[0].min <= low and high <= width[0].max)
    return from_numbers(values.astype(limits.dtype, copy=False), narrower, array)


def _widen(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if pa.types.is_decimal128(kind):
        words = array if array.type == pa.int64() else array.cast(pa.int32())
        decimal = pa.decimal64(_INT64_DIGITS, kind.scale) if words.type == pa.int64() else pa.decimal32(9, kind.scale)
        return words.view(decimal).cast(kind, safe=False)  # unchecked, so it only extends the sign
    return array.cast(pa.int32()).view(kind) if pa.types.is_date32(kind) else array.cast(kind)
