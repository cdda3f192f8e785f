"""The formats that can be attached."""

from collections.abc import Callable

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.listing import local_path
from pgmoor.lake.parquet import ParquetTable
from pgmoor.lake.snapshot import Table

_FORMATS: dict[str, Callable[[str], Table]] = {"parquet": ParquetTable}


def recognise(location: str) -> tuple[str, str]:
    """The format, and the location in a form that does not depend on the working folder."""
    return "parquet", local_path(location)


def open_table(format: str, location: str) -> Table:
    if format not in _FORMATS:
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, f'the format "{format}" is not supported', "Upgrade pgmoor.")
    return _FORMATS[format](location)
