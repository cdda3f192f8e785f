"""Encodes a query's result in chunks of bounded size."""

from collections.abc import Callable, Iterator

import duckdb
import pyarrow as pa

from pgmoor.engine.jobs import ArrowChunks, ArrowForm, CopyFormat, Job, RowOutput, Summary
from pgmoor.values.binary import to_binary
from pgmoor.values.chunks import Pieces, Rows
from pgmoor.values.narrowing import narrow
from pgmoor.values.rows import copy_block, copy_rows, data_rows
from pgmoor.values.text import to_text

CHUNK_ROWS = 32_768
CHUNK_BYTES = 2 << 20  # of Arrow data; a chunk stays under twice this, unless it is a single row
_READ_ROWS = 8192  # small, because nothing says how wide rows are until they have been read
_WIDTHS = {"boolean": 1, "smallint": 2, "integer": 4, "date": 4, "float": 4, "decimal": 16} | dict.fromkeys(
    ("bigint", "double", "time", "timestamp", "timestamp with time zone"), 8
)

# Arrow counts an interval's time in nanoseconds, and DuckDB lets that wrap around. The encoders can undo some of it.
_ARROW_HOURS = 2**63 // 3_600_000_000_000
_ENCODED_HOURS = 2**60 // 3_600_000_000


def send(relation: duckdb.DuckDBPyRelation, job: Job, output: RowOutput, emit: Callable[[Rows], None]) -> Summary:
    names = relation.columns
    types = tuple(map(str, relation.types))
    form = output.form if isinstance(output, ArrowChunks) else None
    if any(kind.startswith("INTERVAL") for kind in types):
        hours = _ARROW_HOURS if form in (ArrowForm.ENGINE, ArrowForm.NARROW) else _ENCODED_HOURS
        relation = relation.project(", ".join(_checked(f"#{n}", kind, hours) for n, kind in enumerate(types, 1)))
    reader = relation.to_arrow_reader(_whole_chunk_rows(relation) if form is ArrowForm.NARROW else _READ_ROWS)
    count = 0
    for batch in _gather(reader):
        count += batch.num_rows
        emit(_encode(batch, names, job, output))
    if form and not count:  # the receiver still needs the schema
        emit(_encode(pa.RecordBatch.from_pylist([], reader.schema), names, job, output))
    return Summary(count, types=types)


def _checked(sql: str, kind: str, hours: int) -> str:
    if kind == "INTERVAL[]":
        return f"list_transform({sql}, lambda e: {_checked('e', 'INTERVAL', hours)})"
    if kind == "INTERVAL":
        return f"CASE WHEN abs(hour({sql})) >= {hours} THEN error('interval out of range') ELSE {sql} END"
    return sql


def _whole_chunk_rows(relation: duckdb.DuckDBPyRelation) -> int:
    """Rows of a known width that will not grow by encoding are read a whole chunk at a time."""
    width = sum(_WIDTHS.get(kind.id, CHUNK_BYTES) + 1 for kind in relation.types)  # one more for the NULL bit
    return max(CHUNK_BYTES // width, _READ_ROWS)


def _gather(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    pending: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in reader:
        for piece, piece_size in _cut(batch):
            pending.append(piece)
            rows += piece.num_rows
            size += piece_size
            if size >= CHUNK_BYTES or rows > CHUNK_ROWS - _READ_ROWS:
                yield pa.concat_batches(pending) if len(pending) > 1 or piece is not batch else piece
                pending = []
                rows = size = 0
    if rows:
        yield pa.concat_batches(pending)


def _cut(batch: pa.RecordBatch, sliced: bool = False) -> Iterator[tuple[pa.RecordBatch, int]]:
    # `nbytes` is slow, and only a slice needs it.
    size = batch.nbytes if sliced else batch.get_total_buffer_size()
    if size <= CHUNK_BYTES or batch.num_rows <= 1:
        yield batch, size
    else:
        yield from _cut(batch.slice(0, batch.num_rows // 2), True)
        yield from _cut(batch.slice(batch.num_rows // 2), True)


def _encode(batch: pa.RecordBatch, names: list[str], job: Job, output: RowOutput) -> Rows:
    columns = list(zip(batch.columns if job.columns else (), job.columns, strict=True))
    if not isinstance(output, ArrowChunks):
        cells = [to_binary(data, out.oid) if out.binary else to_text(data, out.oid, job.zone) for data, out in columns]
        if not isinstance(output, CopyFormat):
            return data_rows(cells, batch.num_rows)
        if output.blocks:
            return copy_block(cells, batch.num_rows)
        return copy_rows(cells, batch.num_rows, output.name, output.delimiter, output.null)
    if not columns:
        batch = batch.select([])
    elif output.form is ArrowForm.TEXT:
        batch = pa.record_batch([to_text(data, out.oid, job.zone) for data, out in columns], names=names)
    else:
        batch = batch.rename_columns(names)
    batch = batch.replace_schema_metadata(output.metadata)
    if output.form is ArrowForm.NARROW:
        batch = narrow(batch)
    sink = Pieces()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return Rows(b"".join(sink), batch.num_rows, b"")
