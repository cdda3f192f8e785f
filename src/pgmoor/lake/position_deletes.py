"""Rows deleted by position travel compressed in a job, and its worker unpacks them into a table of 64-bit words.

One long bit string or list would be simpler, but DuckDB copies such a value for every vector of rows that it reads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.snapshot import DataFile, Deleted
from pgmoor.sql.quoting import identifier
from pgmoor.storage.files import shown

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

_FILE_SHIFT = 32  # a word's key is its file's index, then its number in the file


@dataclass(frozen=True)
class Mask:
    """A `Mask` holds the deleted rows of the files of one read_parquet call, in the call's order."""

    name: str
    deleted: tuple[bytes, ...]  # Roaring bitmaps

    def join(self, alias: str) -> str:
        """Return the SQL that follows the call, to leave only the rows that remain."""
        file, row = identifier(alias, "file_index"), identifier(alias, "file_row_number")
        key, word = identifier(self.name, "key"), identifier(self.name, "word")
        same_word = f"{key} = CAST({file} AS BIGINT) * {1 << _FILE_SHIFT} + ({row} >> 6)"
        return f" ANTI JOIN {identifier(self.name)} ON {same_word} AND (({word} >> ({row} & 63)) & 1) = 1"

    def create(self, connection: "DuckDBPyConnection") -> None:
        import pyarrow as pa

        words = pa.concat_tables([_words(index, deleted) for index, deleted in enumerate(self.deleted)])
        connection.register("pgmoor words", words.__arrow_c_stream__())
        connection.execute(f'CREATE TEMP TABLE {identifier(self.name)} AS FROM "pgmoor words"')


def _words(file: int, deleted: bytes) -> "pa.Table":
    import numpy as np
    import pyarrow as pa
    from pyroaring import BitMap

    rows = np.asarray(BitMap.deserialize(deleted).to_array())
    numbers = rows >> 6
    starts = np.flatnonzero(np.append(True, numbers[1:] != numbers[:-1]))
    words = np.bitwise_or.reduceat(np.uint64(1) << (rows & 63), starts).view(np.int64)
    return pa.table({"key": numbers[starts].astype(np.int64) + (file << _FILE_SHIFT), "word": words})


def load(files: Sequence[DataFile]) -> None:
    """Fetch the deletes that are not yet known. It blocks."""
    Deleted.load(file.deleted for file in files if file.deleted)


def split(files: Sequence[DataFile]) -> Iterator[list[DataFile]]:
    """Yield the files that have lost no row, which need no mask, and then the others."""
    for lost in (False, True):
        if some := [file for file in files if bool(file.deleted and file.deleted.positions) == lost]:
            yield some


def mask_of(files: Sequence[DataFile], name: str) -> Mask | None:
    """Return the mask for one of the lists that `split` yields."""
    bitmaps = []
    for file in files:
        if not file.deleted or not (positions := file.deleted.positions):
            return None
        if positions.max() >= file.rows:
            message = f'row {positions.max()} of "{shown(file.path)}" is deleted, but the file has {file.rows} rows'
            raise SqlError(SqlState.DATA_CORRUPTED, message, "Check the table with the system that wrote it.")
        bitmaps.append(positions.serialize())
    return Mask(name, tuple(bitmaps))
