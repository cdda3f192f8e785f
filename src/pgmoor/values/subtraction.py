"""This module takes one multiset of encoded rows away from the chunks of another."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgmoor.values.chunks import NO_ROWS, Pieces, Rows
from pgmoor.values.rows import data_rows


class Subtraction:
    """The chunks hold one message for each row or, with `arrow`, are Arrow streams of texts."""

    def __init__(self, unwanted: Sequence[Rows], arrow: bool) -> None:
        self._arrow = arrow
        self._unwanted = pa.concat_arrays([self._keys(rows) for rows in unwanted if rows.count])

    def apply(self, rows: Rows) -> Rows:
        """Return the chunk less the unwanted rows. Each of those strikes one row: the first that equals it."""
        keys = self._keys(rows)
        both = pa.concat_arrays([self._unwanted, keys]).dictionary_encode()
        old, new = np.split(both.indices.to_numpy(), [len(self._unwanted)])
        distinct = len(both.dictionary)
        self._unwanted = self._unwanted.filter(_in_excess(old, new, distinct))
        kept = _in_excess(new, old, distinct)
        if kept.all():
            return rows
        if self._arrow:
            return _arrow_chunk(pa.ipc.open_stream(rows.data).read_all().filter(kept))
        return _messages(keys.filter(kept))

    def _keys(self, rows: Rows) -> pa.Array:
        if self._arrow:
            table = pa.ipc.open_stream(rows.data).read_all()
            rows = data_rows([column.combine_chunks() for column in table.columns], rows.count)
        ends = np.frombuffer(rows.ends, np.int32)
        offsets = np.concatenate([[0], ends - (ends[-1] - len(rows.data))], dtype=np.int64)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(rows.data)]
        return pa.Array.from_buffers(pa.large_binary(), rows.count, buffers)


def _in_excess(codes: NDArray[np.int32], others: NDArray[np.int32], distinct: int) -> NDArray[np.bool_]:
    """Mark each code that has already occurred as often as it does among the others."""
    order = np.argsort(codes, kind="stable")
    ordered = codes[order]
    earlier = np.empty(len(codes), np.int64)
    earlier[order] = np.arange(len(codes)) - np.searchsorted(ordered, ordered)
    return earlier >= np.bincount(others, minlength=distinct)[codes]


def _messages(keys: pa.Array) -> Rows:
    if not len(keys):
        return NO_ROWS
    _, offsets, data = keys.buffers()
    ends = np.frombuffer(offsets, np.int64, len(keys) + 1)[1:]
    return Rows(data[: ends[-1]].to_pybytes(), len(keys), ends.astype(np.int32).tobytes())


def _arrow_chunk(table: pa.Table) -> Rows:
    sink = Pieces()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return Rows(b"".join(sink), table.num_rows, b"")
