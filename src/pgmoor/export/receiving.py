"""This module decodes rows from the engine or from PostgreSQL into columns of engine values or of text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.export.job import ExportColumn, ExportJob
from pgmoor.values import datetimes
from pgmoor.values.buffers import Vector, contents, from_contents, from_numbers, keep_nulls
from pgmoor.values.chunks import Rows
from pgmoor.values.scalars import ARROW_TYPES

_ROW_HEADER: Final = 7  # a DataRow's kind, length and number of values
_BATCH_BYTES: Final = 2 << 20
_FIXED: Final = {
    **{oid: (ARROW_TYPES[oid], "i", 0) for oid in pg.INTEGERS},
    **{oid: (ARROW_TYPES[oid], "f", 0) for oid in pg.FLOATS},
    pg.BOOL: (pa.int8(), "i", 0),
    pg.TIME: (pa.time64("us"), "i", 0),
    pg.DATE: (pa.date32(), "i", datetimes.EPOCH_DAYS),
    pg.TIMESTAMP: (pa.timestamp("us"), "i", datetimes.EPOCH_MICROS),
    pg.TIMESTAMPTZ: (pa.timestamp("us", "UTC"), "i", datetimes.EPOCH_MICROS),
}


def decode(chunks: Iterable[Rows], job: ExportJob) -> Iterator[pa.Table]:
    """DataRow messages come in short runs, which say where each message ends. An Arrow stream does not."""
    runs = []
    size = 0
    for rows in chunks:
        if not rows.ends:
            yield pa.ipc.open_stream(rows.data).read_all()
            continue
        runs.append(rows)
        size += len(rows.data)
        if size >= _BATCH_BYTES:
            yield _from_messages(runs, job)
            runs = []
            size = 0
    if runs:
        yield _from_messages(runs, job)


def _from_messages(runs: Sequence[Rows], job: ExportJob) -> pa.Table:
    data = b"".join(run.data for run in runs)
    sizes = np.concatenate([np.diff(np.frombuffer(run.ends, np.int32), prepend=0) for run in runs])
    positions = np.cumsum(sizes) - sizes + _ROW_HEADER
    arrays = []
    for column in job.columns:
        lengths = _numbers_at(data, positions, "i4")
        starts = positions + 4
        nulls = pa.array(lengths, mask=lengths < 0)
        positions = starts + np.maximum(lengths, 0)
        binary = job.options.is_binary(column.oid)
        if binary and column.oid in _FIXED:
            arrays.append(_fixed(data, np.where(lengths < 0, 0, starts), nulls, column))
        else:
            values = slices(data, starts, positions)
            arrays.append(keep_nulls(values if binary else _utf8(values, job.codec, column), nulls))
    return pa.Table.from_arrays(arrays, [column.name for column in job.columns])


def slices(data: bytes, starts: Vector, ends: Vector) -> pa.Array:
    """Return a binary array of these parts of the data, which are in order."""
    parts_and_gaps = from_contents(np.column_stack([starts, ends]).ravel(), data)
    return parts_and_gaps.take(np.arange(0, len(parts_and_gaps), 2))


def _numbers_at(data: bytes, positions: Vector, code: str) -> Vector:
    kind = np.dtype(">" + code)
    everywhere: Vector = np.ndarray((max(len(data) - kind.itemsize + 1, 0),), kind, data, strides=(1,))
    return everywhere[positions].astype(code)


def _fixed(data: bytes, starts: Vector, nulls: pa.Array, column: ExportColumn) -> pa.Array:
    kind, letter, epoch = _FIXED[column.oid]
    values = _numbers_at(data, starts, f"{letter}{kind.byte_width}")
    if epoch:  # what has no place since 1970 becomes the engine's infinity, which is refused later
        values[np.asarray(nulls.is_null())] = 0
        limits = np.iinfo(values.dtype)
        values = np.where((values == limits.min) | (values >= limits.max - epoch), limits.max, values + epoch)
    array = from_numbers(values, kind, nulls)
    return array.cast(pa.bool_()) if column.oid == pg.BOOL else array


def _utf8(values: pa.Array, codec: str, column: ExportColumn) -> pa.Array:
    try:
        if codec == "utf-8":
            return values.cast(pa.string())
        # No text holds a NUL, so one can part the values while all are converted at once.
        joined = contents(pc.binary_join_element_wise(values, b"", b"\0"))[1].tobytes()
        return pc.split_pattern(pa.array([joined[:-1].decode(codec)]), "\0").flatten()
    except (ValueError, LookupError):
        message = f'column "{column.name}" holds text that cannot be converted to UTF-8'
        hint = "SET client_encoding = 'UTF8', or convert the column to bytea."
        raise SqlError(SqlState.CHARACTER_NOT_IN_REPERTOIRE, message, hint) from None
