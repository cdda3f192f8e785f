"""This module describes a writer's job, as plain data that is light enough for the gateway's process to import."""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.locations import Location

FORMATS: Final = ("parquet", "iceberg", "delta", "csv")
MODES: Final = ("append", "overwrite", "overwrite_partitions")
# In binary these need no parsing, and no setting of the session can round or reorder them.
_BINARY: Final = {pg.BOOL, pg.BYTEA, pg.DATE, pg.TIME, pg.TIMESTAMP, pg.TIMESTAMPTZ, *pg.INTEGERS, *pg.FLOATS}


class ExportColumn(NamedTuple):
    name: str
    oid: int
    typmod: int


class Partition(NamedTuple):
    """A `Partition` is an item of PARTITION_BY."""

    column: str
    transform: str = "identity"  # in Iceberg's words
    size: int | None = None  # the number of buckets, or the width to truncate to

    def __str__(self) -> str:
        if self.transform == "identity":
            return self.column
        return f"{self.transform}({self.size}, {self.column})" if self.size else f"{self.transform}({self.column})"


@dataclass(frozen=True)
class ExportOptions:
    """`ExportOptions` holds the options of the COPY statement."""

    format: str
    mode: str | None = None  # None: there must be nothing at the location
    partition_by: tuple[Partition, ...] = ()
    header: bool = True
    delimiter: str = ","
    null: str = ""

    @property
    def overwrites(self) -> bool:
        return self.mode in ("overwrite", "overwrite_partitions")

    def is_binary(self, oid: int) -> bool:
        """Return whether PostgreSQL should send values of this type in binary."""
        return self.format != "csv" and oid in _BINARY


@dataclass(frozen=True)
class ExportJob:
    location: Location = field(repr=False)
    options: ExportOptions
    columns: tuple[ExportColumn, ...]
    codec: str  # of PostgreSQL's text
    spool: str  # a folder for files in the making


def check_columns(columns: tuple[ExportColumn, ...], options: ExportOptions) -> None:
    fold = str.lower if options.format == "delta" else str
    seen = set()
    for column in columns:
        if fold(column.name) in seen:
            message = f'column "{column.name}" specified more than once'
            raise SqlError(SqlState.DUPLICATE_COLUMN, message, "Give each column a name of its own, with AS.")
        seen.add(fold(column.name))
    for name in (each.column for each in options.partition_by):
        if name not in (column.name for column in columns):
            message = f'column "{name}" named in PARTITION_BY does not exist'
            raise SqlError(SqlState.UNDEFINED_COLUMN, message, "Add it to the query's columns.")
    if len(columns) <= [each.transform for each in options.partition_by].count("identity"):
        message = "the query has no column besides those in PARTITION_BY" if columns else "the query has no column"
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Select at least one more column.")


def conflict(url: str) -> SqlError:
    message = f'could not commit to "{url}", because another writer changed it'
    return SqlError(SqlState.SERIALIZATION_FAILURE, message, "No row was written. Run it again, in a new transaction.")


def outcome_unknown(url: str, cause: str, trace: str = "the rows") -> SqlError:
    message = f'the commit to "{url}" may or may not have happened'
    hint = f"Look for {trace} there first: writing the rows a second time could double them."
    return SqlError(SqlState.STATEMENT_COMPLETION_UNKNOWN, message, hint, f"{cause[:1].upper()}{cause[1:]}.")
