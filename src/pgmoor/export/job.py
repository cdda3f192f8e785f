"""What a writer is asked to do. Plain data, light enough for the gateway's process to import."""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.locations import Location

FORMATS: Final = ("parquet", "iceberg", "delta", "csv")
MODES: Final = ("append", "overwrite")
# In binary these need no parsing, and no setting of the session can round or reorder them.
_BINARY: Final = {pg.BOOL, pg.BYTEA, pg.DATE, pg.TIME, pg.TIMESTAMP, pg.TIMESTAMPTZ, *pg.INTEGERS, *pg.FLOATS}


class Column(NamedTuple):
    name: str
    oid: int
    typmod: int


@dataclass(frozen=True)
class Layout:
    """The options of the statement."""

    format: str
    mode: str | None = None  # None: there must be nothing at the location
    partition_by: tuple[str, ...] = ()
    header: bool = True
    delimiter: str = ","
    null: str = ""

    def is_binary(self, oid: int) -> bool:
        """Whether PostgreSQL should send values of this type in binary."""
        return self.format != "csv" and oid in _BINARY


@dataclass(frozen=True)
class Job:
    location: Location = field(repr=False)
    layout: Layout
    columns: tuple[Column, ...]
    codec: str  # of PostgreSQL's text
    spool: str  # a folder for files in the making


def check_columns(columns: tuple[Column, ...], layout: Layout) -> None:
    fold = str.lower if layout.format == "delta" else str
    seen = set()
    for column in columns:
        if fold(column.name) in seen:
            message = f'column "{column.name}" specified more than once'
            raise SqlError(SqlState.DUPLICATE_COLUMN, message, "Give each column a name of its own, with AS.")
        seen.add(fold(column.name))
    for name in layout.partition_by:
        if name not in (column.name for column in columns):
            message = f'column "{name}" named in PARTITION_BY does not exist'
            raise SqlError(SqlState.UNDEFINED_COLUMN, message, "Add it to the query's columns.")
    if len(columns) <= len(layout.partition_by):
        message = "the query has no column" + " besides those in PARTITION_BY" * bool(columns)
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Select at least one more column.")
