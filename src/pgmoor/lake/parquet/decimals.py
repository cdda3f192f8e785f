"""PyArrow reads the decimals that are too wide for DuckDB, at the positions that DuckDB's scan has reached."""

import threading
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pgmoor.storage.files import open_input
from pgmoor.values.numerics import numeric_text


class _Chunk(NamedTuple):
    path: str
    start: int
    values: pa.Array


class WideDecimals:
    def __init__(self) -> None:
        # A thread of DuckDB's stays in a row group to its end, so one chunk for each thread and leaf is enough.
        self._chunks: dict[tuple[int, int], _Chunk] = {}

    def clear(self) -> None:
        """Call this between jobs, since the same path may hold another file by the next."""
        self._chunks.clear()

    def __call__(self, paths: Any, leaves: Any, rows: Any, subscripts: Any) -> pa.Array:
        """Return the values as text. All the rows have one leaf, and as many subscripts as it has lists around it."""
        leaf = leaves[0].as_py()
        numbers = rows.to_numpy()
        files = paths.combine_chunks().dictionary_encode()
        codes = files.indices.to_numpy()
        steps = pc.list_flatten(subscripts).to_numpy().reshape(len(numbers), -1) - 1
        pending = np.ones(len(numbers), bool)
        texts, places = [], []
        while pending.any():
            first = pending.argmax()
            _, start, values = self._chunk(files[first].as_py(), leaf, numbers[first])
            here = np.flatnonzero((codes == codes[first]) & (numbers >= start) & (numbers < start + len(values)))
            texts.append(numeric_text(_descend(values, numbers[here] - start, steps[here])))
            places.append(here)
            pending[here] = False
        return pa.concat_arrays(texts).take(np.argsort(np.concatenate(places)))

    def _chunk(self, path: str, leaf: int, row: int) -> _Chunk:
        key = threading.get_ident(), leaf
        chunk = self._chunks.get(key)
        if chunk is None or chunk.path != path or not 0 <= row - chunk.start < len(chunk.values):
            with open_input(path) as source:
                file = pq.ParquetFile(source)
                starts = np.cumsum([0, *(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))])
                group = int(np.searchsorted(starts, row, "right")) - 1
                table = file.reader.read_row_group(group, column_indices=[leaf], use_threads=False)
            chunk = self._chunks[key] = _Chunk(path, int(starts[group]), table.column(0).combine_chunks())
            if row >= chunk.start + len(chunk.values):
                raise ValueError("a row group of a Parquet file has fewer rows than its footer says")
        return chunk


def _descend(values: pa.Array, positions: Any, steps: Any) -> pa.Array:
    """Read alone, a leaf is wrapped only in lists and in structs of one member."""
    while values.type.num_fields:
        if pa.types.is_struct(values.type):
            (values,) = values.flatten()
            continue
        fixed = pa.types.is_fixed_size_list(values.type)
        starts = positions * values.type.list_size if fixed else values.offsets.to_numpy()[positions]
        values = values.values
        positions, steps = starts + steps[:, 0], steps[:, 1:]
    return values.take(positions)
