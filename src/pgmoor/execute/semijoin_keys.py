"""Carries keys between the engines: from a probe's rows to PostgreSQL, and from fetched rows to the lake.

PyArrow is slow to import, so this module is imported only when first needed.
"""

import glob
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pgmoor import pgtypes
from pgmoor.engine.jobs import LocalInput, Spool
from pgmoor.engine.worker.unpack import read_spool
from pgmoor.query.algebra import Column
from pgmoor.values.chunks import Rows
from pgmoor.values.text import to_text
from pgmoor.values.zones import UTC

_TEXT_ARRAY = pgtypes.BUILTINS[pgtypes.TEXT].array


class ProbeRows:
    """Holds a probe's rows, and writes them to a Parquet file for the main job."""

    def __init__(self, chunks: Sequence[Rows], columns: Sequence[Column], path: Path) -> None:
        table = pa.concat_tables(pa.ipc.open_stream(chunk.data).read_all() for chunk in chunks)
        self._table = table.rename_columns([column.name for column in columns])
        self.pattern = glob.escape(str(path))
        self.count: int = table.num_rows
        self.has_nulls = any(column.null_count for column in table.columns)
        pq.write_table(self._table, path, compression="none", use_dictionary=False, write_statistics=False)

    def keys(self, columns: Sequence[Column]) -> tuple[int, list[str]]:
        """Count the distinct keys, and print an array for each column. Sorted, they visit an index in order."""
        names = list(dict.fromkeys(column.name for column in columns))
        distinct = self._table.select(names).drop_null().group_by(names, use_threads=False).aggregate([])
        distinct = distinct.sort_by([(name, "ascending") for name in names])
        texts = (to_text(distinct[column.name].combine_chunks(), column.ty.oid, UTC) for column in columns)
        return distinct.num_rows, list(map(array_text, texts))


def array_text(texts: pa.Array) -> str:
    """Print the values as one text[]."""
    whole = pa.ListArray.from_arrays([0, len(texts)], texts)
    return str(to_text(whole, _TEXT_ARRAY, UTC)[0].as_py())


def fetched_keys(spool: Spool, local: LocalInput, columns: Sequence[str], most: int) -> list[tuple[str, ...]] | None:
    """List the distinct values that were fetched of each of these columns, unless the input has too many rows."""
    found: dict[str, list[str]] = {column: [] for column in columns}
    for _, batch in read_spool(spool, [local]):
        most -= batch.num_rows
        if most < 0:
            return None
        for column, values in zip(local.columns, batch.columns, strict=True):
            if column.name in found:
                found[column.name] += to_text(pc.unique(values.drop_null()), column.oid, UTC).to_pylist()
    return [tuple(found[column]) for column in columns]
