"""This module spreads rows over files by partition and size. Each is made in the spool, then handed to the target."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pgmoor.errors import SqlError, SqlState
from pgmoor.export.columns import is_list
from pgmoor.export.job import ExportJob, ExportOptions
from pgmoor.export.receiving import slices
from pgmoor.export.target import ExportTarget, Key, WrittenFile, WrittenStatistics
from pgmoor.values.buffers import contents, plain
from pgmoor.values.rows import copy_rows

FILE_BYTES: Final = 256 << 20
MAX_PARTITIONS: Final = 10_000
_OPEN_FILES: Final = 200
_OPEN_CHUNKS: Final = 100_000  # a Parquet writer keeps about 1 kB for each column of each row group
_ROW_GROUP_ROWS: Final = 1 << 18  # readers share a file among threads by row group
_MESSAGE_HEADER: Final = 5
_LONGEST_BOUND: Final = 64
# Spark 3 refuses dates before 1582 and timestamps before 1900, unless this says that they are in today's calendar.
_GREGORIAN: Final = {"org.apache.spark.version": "3.0.0"}


def csv_lines(rows: pa.RecordBatch, options: ExportOptions) -> memoryview:
    """Print the rows as PostgreSQL's COPY does."""
    messages = copy_rows(list(map(plain, rows.columns)), rows.num_rows, "csv", options.delimiter, options.null)
    ends = np.frombuffer(messages.ends, np.int32)
    return contents(slices(messages.data, np.concatenate([[0], ends[:-1]]) + _MESSAGE_HEADER, ends))[1].data


def csv_header(names: list[str], options: ExportOptions) -> bytes:
    return bytes(csv_lines(pa.record_batch([[name] for name in names], names), options)) if options.header else b""


def _settings(schema: pa.Schema) -> dict[str, Any]:
    """Spark's Iceberg reader fails on a uuid's dictionary, misorders its bounds, and takes no pages of version 2."""
    ordinary = []
    for field in schema:
        if field.type != pa.uuid():
            ordinary.append(f"{field.name}.list.element" if is_list(field.type) else field.name)
    return {
        "compression": "zstd",
        "data_page_version": "1.0",
        "store_decimal_as_integer": True,
        "use_dictionary": ordinary,
        "write_statistics": ordinary,
    }


class _File:
    def __init__(self, spooled: Path, path: str, schema: pa.Schema, options: ExportOptions) -> None:
        self.spooled = spooled
        self.path = path
        self.rows = self.chunks = 0
        self._options = options
        self._footers: list[pq.FileMetaData] = []
        self._sink = pa.OSFile(str(spooled), "wb")
        self._parquet = None
        if options.format == "csv":
            self._sink.write(csv_header(schema.names, options))
        else:
            self._parquet = pq.ParquetWriter(self._sink, schema, metadata_collector=self._footers, **_settings(schema))

    @property
    def size(self) -> int:
        return int(self._sink.tell())

    def write(self, rows: pa.Table) -> None:
        self.rows += rows.num_rows
        if self._parquet:
            groups = -(-rows.num_rows // _ROW_GROUP_ROWS)
            self.chunks += groups * rows.num_columns
            self._parquet.write_table(rows, -(-rows.num_rows // groups))
        else:
            for batch in rows.to_batches():
                self._sink.write(csv_lines(batch, self._options))

    def close(self, key: Key) -> WrittenFile:
        if self._parquet:
            self._parquet.add_key_value_metadata(_GREGORIAN)
            self._parquet.close()
        size = self.size
        self._sink.close()
        return WrittenFile(self.path, key, self.rows, size, _statistics(self._footers[0]) if self._footers else {})


class FileWriters:
    def __init__(self, job: ExportJob, target: ExportTarget, schema: pa.Schema) -> None:
        self.schema = schema
        self.written: list[WrittenFile] = []
        self._job = job
        self._target = target
        self._stored = pa.schema(each for each in schema if target.stores_keys or each.name not in target.key_columns)
        self._open: dict[Key, _File] = {}  # the one last written to comes last
        self._keys: set[Key] = set()
        self._numbers = count()
        self._chunks = 0

    def write(self, rows: pa.Table) -> None:
        if not rows.num_rows:
            return
        for key, part in self._partitions(rows):
            file = self._open[key] = self._open.pop(key) if key in self._open else self._begin(key)
            self._chunks -= file.chunks
            file.write(part.select(self._stored.names))
            self._chunks += file.chunks
            if self._target.is_one_file:
                continue
            if file.size >= FILE_BYTES:
                self._end(key)
            while len(self._open) > _OPEN_FILES or self._chunks > _OPEN_CHUNKS:
                self._end(next(reversed(self._open)))  # keys come round in turn, so the oldest is needed soonest

    def finish(self) -> None:
        # Without a table's metadata, only a file can say what the columns are.
        if not self._keys and not self._target.partition_by and self._job.options.format in ("parquet", "csv"):
            self._open[()] = self._begin(())
        for key in list(self._open):
            self._end(key)

    def _partitions(self, rows: pa.Table) -> Iterator[tuple[Key, pa.Table]]:
        if not (values := self._target.keys(rows)):
            yield (), rows
            return
        keys = [str(place) for place in range(len(values))]
        numbered = pa.table([*values, np.arange(rows.num_rows)], [*keys, "row"])
        groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
        self._check_count(groups.num_rows)
        rows = rows.combine_chunks()  # or each take would
        for members, *key in zip(groups["row_list"], *(groups[name] for name in keys), strict=True):
            yield tuple(key), rows.take(members.values)

    def _check_count(self, partitions: int) -> None:
        if partitions > MAX_PARTITIONS:
            message = f"the rows fall into more than {MAX_PARTITIONS} partitions"
            raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Partition by columns with fewer values.")

    def _begin(self, key: Key) -> _File:
        self._keys.add(key)
        self._check_count(len(self._keys))
        number = next(self._numbers)
        spooled = Path(self._job.spool, str(number))
        return _File(spooled, self._target.path(key, number), self._stored, self._job.options)

    def _end(self, key: Key) -> None:
        file = self._open.pop(key)
        self._chunks -= file.chunks
        self.written.append(file.close(key))
        self._target.store(file.spooled, file.path)


def _statistics(footer: pq.FileMetaData) -> dict[str, WrittenStatistics]:
    found = {}
    for place in range(footer.num_columns):
        column = footer.schema.column(place)
        groups = [footer.row_group(number).column(place).statistics for number in range(footer.num_row_groups)]
        if column.max_repetition_level or not all(each is not None and each.has_null_count for each in groups):
            continue
        filled = [each for each in groups if each.num_values]
        bounds: list[Any] = []
        if column.physical_type not in ("FLOAT", "DOUBLE") and all(each.has_min_max for each in filled):
            bounds = [bound for each in filled for bound in (each.min_raw, each.max_raw)]
        if column.logical_type.type == "DECIMAL":
            bounds = [int.from_bytes(bound, signed=True) if isinstance(bound, bytes) else bound for bound in bounds]
        low, high = min(bounds, default=None), max(bounds, default=None)
        if isinstance(low, bytes) and isinstance(high, bytes) and max(len(low), len(high)) > _LONGEST_BOUND:
            low = high = None
        found[column.name] = WrittenStatistics(sum(each.null_count for each in groups), low, high)
    return found
