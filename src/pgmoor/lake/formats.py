"""The formats that can be attached."""

import glob
from collections.abc import Callable

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.fuse.table import FuseTable, is_fuse
from pgmoor.lake.parquet import ParquetTable
from pgmoor.lake.snapshot import Table
from pgmoor.storage.locations import Location

_FORMATS: dict[str, Callable[[Location], Table]] = {"fuse": FuseTable, "parquet": ParquetTable}


def detect(location: Location) -> str:
    """Blocks. Keys for one file or one glob may not allow looking around it, so those are taken at their word."""
    if location.path.lower().endswith(".parquet") or glob.has_magic(location.path.rpartition("/")[2]):
        return "parquet"
    return "fuse" if is_fuse(location) else "parquet"


def open_table(format: str, location: Location) -> Table:
    if format not in _FORMATS:
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, f'the format "{format}" is not supported', "Upgrade pgmoor.")
    return _FORMATS[format](location)
