"""PyArrow, in the worker, streams to DuckDB the valid Parquet that its own reader cannot decode.

The stream has the columns that read_parquet would give, with the same types, so the rest of a scan is no different.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.parquet import footer
from pgmoor.lake.snapshot import FileField
from pgmoor.lake.types import Encoded, Scalar, Stored, Variant, leaves
from pgmoor.pgtypes import MAX_DECIMAL_WIDTH
from pgmoor.storage.files import leaf_owners, open_input

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

_BATCH_BYTES = 8 << 20
_MAX_BATCH_ROWS = 65_536
_BUFFER_BYTES = 1 << 20  # for each leaf, which would otherwise be fetched a whole chunk at a time


@dataclass(frozen=True)
class ArrowScan:
    """This stands in for a read_parquet call. Its columns are c0, c1 and so on, and DuckDB's own three."""

    name: str
    paths: tuple[str, ...]
    positions: tuple[int, ...]

    def create(self, connection: "DuckDBPyConnection") -> None:
        connection.register(self.name, _Source(self))


class _Source:
    """DuckDB asks it for a new stream each time that it scans."""

    def __init__(self, stream: ArrowScan) -> None:
        import pyarrow as pa

        self._stream = stream
        fields, arrow = footer.read_schema(stream.paths[0])
        columns = []
        for position in stream.positions:
            field = fields[position]
            _check(field)
            columns.append((f"c{position}", _as_duckdb(arrow.field(position).type, leaves(field.type))))
        virtual = [("filename", pa.dictionary(pa.int8(), pa.string())), ("file_index", pa.uint64())]
        self._schema = pa.schema([*columns, *virtual, ("file_row_number", pa.int64())])

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator["pa.RecordBatch"]:
        import numpy as np
        import pyarrow as pa

        for index, path in enumerate(self._stream.paths):
            start = 0
            try:
                for batch in _read(path, self._stream.positions):
                    count = batch.num_rows
                    columns = [*map(_cast, batch.columns, self._schema.types)]
                    columns.append(pa.DictionaryArray.from_arrays(np.zeros(count, np.int8), [path]))
                    columns += [np.full(count, index, np.uint64), np.arange(start, start + count)]
                    yield pa.record_batch(columns, schema=self._schema)
                    start += count
            except (pa.ArrowInvalid, OSError) as error:
                raise footer.unreadable(path, str(error)) from error


def _read(path: str, positions: tuple[int, ...]) -> Iterator["pa.RecordBatch"]:
    import pyarrow.parquet as pq

    with open_input(path) as source:
        file = pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us")
        wanted = [leaf for leaf, owner in enumerate(leaf_owners(file.schema_arrow)) if owner in positions]
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            size = sum(group.column(leaf).total_uncompressed_size for leaf in wanted)
            rows = min(max(_BATCH_BYTES * group.num_rows // max(size, 1), 1), _MAX_BATCH_ROWS)
            yield from file.reader.iter_batches(rows, [number], column_indices=wanted, use_threads=False)


def _check(field: FileField) -> None:
    """These types have no Arrow form that DuckDB takes as it does their Parquet form."""
    for leaf in leaves(field.type):
        if isinstance(leaf, Variant) or (isinstance(leaf, Scalar) and leaf.engine in ("INTERVAL", "GEOMETRY")):
            message = "cannot be read together with a rare Parquet encoding or a map without values"
            hint = "Leave the column out, or rewrite the file."
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, f'column "{field.name}" {message}', hint)


def _as_duckdb(kind: Any, stored: Iterator[Stored]) -> Any:
    """Return the Arrow type that DuckDB takes as the type its own reader gives. `stored` has each leaf's."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        return pa.struct([(member.name, _as_duckdb(member.type, stored)) for member in kind])
    if pa.types.is_map(kind):
        return pa.map_(_as_duckdb(kind.key_type, stored), _as_duckdb(kind.item_type, stored))
    if kind.num_fields:
        return pa.list_(_as_duckdb(kind.value_type, stored))
    leaf = next(stored)
    leaf = leaf.decoded if isinstance(leaf, Encoded) else leaf
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_decimal(kind):  # a wide one is fetched again by its decoder
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= MAX_DECIMAL_WIDTH else pa.float64()
    types = {
        "FLOAT": pa.float32(),
        "VARCHAR": pa.large_string(),
        "JSON": pa.json_(),
        "BLOB": pa.large_binary(),
        "UUID": pa.uuid(),
        "DATE": pa.date32(),
        "INTERVAL": pa.int64(),  # a duration, before its decoder
        "TIMESTAMP": pa.timestamp("us"),
        "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
    }
    return types.get(leaf.engine, kind) if isinstance(leaf, Scalar) else kind


def _cast(array: "pa.Array", kind: Any) -> "pa.Array":
    import pyarrow as pa

    return (array.storage if isinstance(array, pa.ExtensionArray) else array).cast(kind)
