"""`Columns` holds a result by columns, from the gateway's Arrow streams or from PostgreSQL's text rows."""

import json
from dataclasses import dataclass
from typing import Any, Final

import pyarrow as pa
from psycopg.abc import Transformer
from psycopg.pq import Format
from psycopg.pq.abc import PGresult

from pgmoor import pgtypes
from pgmoor.client.loading import column_names, text_rows
from pgmoor.values.arrow import public_column
from pgmoor.values.narrowing import widen
from pgmoor.values.text import to_text
from pgmoor.values.zones import UTC, Zone

_BATCH_ROWS: Final = 65_536


@dataclass(frozen=True)
class Columns:
    table: pa.Table  # of engine values or PostgreSQL's text
    names: list[str]
    oids: list[int]
    typmods: list[int]
    zone: Zone = UTC

    def arrow(self) -> pa.Table:
        columns = zip(self.table.columns, self.oids, self.typmods, strict=True)
        return pa.Table.from_arrays([public_column(*column, self.zone) for column in columns], names=self.names)

    def rows(self, transformer: Transformer) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = []
        for batch in self.table.to_batches(_BATCH_ROWS):
            columns = [self._values(*column, transformer) for column in zip(batch.columns, self.oids, strict=True)]
            rows += zip(*columns, strict=True) if columns else [()] * batch.num_rows
        return rows

    def _values(self, array: pa.Array, oid: int, transformer: Transformer) -> list[Any]:
        if (oid in pgtypes.INTEGERS and pa.types.is_integer(array.type)) or pa.types.is_boolean(array.type):
            return _listed(array)
        text = to_text(array, oid, self.zone)
        if oid in pgtypes.STRINGS:
            return _listed(text)
        # By way of PostgreSQL's text, so that a value does not depend on where its query ran.
        load = transformer.get_loader(oid, Format.TEXT).load
        return [None if value is None else load(value) for value in _listed(text.cast(pa.large_binary()))]


def from_streams(result: PGresult) -> Columns:
    """Each row is an Arrow IPC stream, whose schema says what PostgreSQL would have called the columns."""
    metadata = pa.ipc.open_stream(result.get_value(0, 0)).schema.metadata
    fields = json.loads(metadata[b"pgmoor.fields"])
    names, oids, typmods = ([field[part] for field in fields] for part in range(3))
    transitions, offsets = json.loads(metadata[b"pgmoor.zone"])
    streams = (pa.ipc.open_stream(result.get_value(row, 0)) for row in range(result.ntuples))
    table = pa.Table.from_batches([widen(batch) for stream in streams for batch in stream])
    return Columns(table, names, oids, typmods, Zone(tuple(transitions), tuple(offsets)))


def from_text(result: PGresult, transformer: Transformer) -> Columns:
    indexes = range(result.nfields)
    rows = pa.array(text_rows(result, transformer), pa.struct([(str(index), pa.string()) for index in indexes]))
    table = pa.Table.from_struct_array(rows)
    return Columns(table, column_names(result), [result.ftype(i) for i in indexes], [result.fmod(i) for i in indexes])


def _listed(array: pa.Array) -> list[Any]:
    """NumPy builds Python objects faster than Arrow does, but would turn integers with NULLs into floats."""
    direct = array.null_count and pa.types.is_integer(array.type)
    values: list[Any] = array.to_pylist() if direct else array.to_numpy(zero_copy_only=False).tolist()
    return values
