"""Rows deleted by position. A job carries them compressed, and its worker unpacks them into one bit for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.snapshot import DataFile
from pgmoor.sql.quoting import identifier
from pgmoor.storage.files import shown
from pgmoor.storage.store import in_parallel

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_ROWS = 2**31 - 1  # DuckDB numbers bits with an INTEGER


@dataclass(frozen=True)
class Mask:
    """For the files of one read_parquet call, in its order."""

    name: str
    rows: tuple[int, ...]
    deleted: tuple[bytes, ...]  # Roaring bitmaps

    def condition(self, alias: str) -> str:
        """Holds for the rows that remain."""
        position = identifier(alias, "file_row_number")
        if len(self.rows) > 1:
            starts = [0, *accumulate(_padded(rows) for rows in self.rows[:-1])]
            position += f" + {starts}[CAST({identifier(alias, 'file_index')} AS BIGINT) + 1]"
        return f"get_bit((SELECT bits FROM {identifier(self.name)}), CAST({position} AS INTEGER)) = 0"

    def create(self, connection: "DuckDBPyConnection") -> None:
        import numpy as np
        from pyroaring import BitMap

        parts = []
        for rows, deleted in zip(self.rows, self.deleted, strict=True):
            flags = np.zeros(rows, bool)
            flags[np.asarray(BitMap.deserialize(deleted).to_array())] = True
            parts.append(np.packbits(flags).tobytes())
        table = identifier(self.name)
        connection.execute(f"CREATE TEMP TABLE {table} AS SELECT CAST(? AS BIT) AS bits", [b"".join(parts)])


def load(files: Sequence[DataFile]) -> None:
    """Fetches the deletes that are not yet known. Blocks."""
    pending = [file.deleted for file in files if file.deleted and not file.deleted.is_loaded]
    in_parallel(lambda deleted: deleted.positions, pending)


def split(files: Sequence[DataFile]) -> Iterator[list[DataFile]]:
    """The files that have lost no row, which need no mask, and then as many of the others at a time as fit in one."""
    if whole := [file for file in files if not _has_lost_rows(file)]:
        yield whole
    batch: list[DataFile] = []
    size = 0
    for file in filter(_has_lost_rows, files):
        if batch and size + file.rows > MAX_ROWS:
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += _padded(file.rows)
    if batch:
        yield batch


def mask_of(files: Sequence[DataFile], name: str) -> Mask | None:
    """For one of split()'s lists."""
    bitmaps = []
    for file in files:
        if not file.deleted or not (positions := file.deleted.positions):
            return None
        if positions.max() >= file.rows:
            message = f'row {positions.max()} of "{shown(file.path)}" is deleted, but the file has {file.rows} rows'
            raise SqlError(SqlState.DATA_CORRUPTED, message, "Check the table with the system that wrote it.")
        bitmaps.append(positions.serialize())
    return Mask(name, tuple(file.rows for file in files), tuple(bitmaps))


def _has_lost_rows(file: DataFile) -> bool:
    return bool(file.deleted and file.deleted.positions)


def _padded(rows: int) -> int:
    """Each file's bits begin a byte."""
    return -(-rows // 8) * 8
