"""An `ExportTarget` knows what may be at a format's location, where its files go, and how they become visible."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from pgmoor.errors import SqlError, SqlState
from pgmoor.export import columns
from pgmoor.export.destination import Destination
from pgmoor.export.job import ExportJob, Partition
from pgmoor.lake import ownership

Key = tuple[pa.Scalar, ...]  # a value for each item of PARTITION_BY


class WrittenStatistics(NamedTuple):
    """Bounds are as Parquet stores them, with decimals unscaled. They are None if unknown, and for floats (NaN)."""

    nulls: int
    low: int | bytes | None
    high: int | bytes | None


@dataclass(frozen=True)
class WrittenFile:
    path: str
    key: Key
    rows: int
    size: int
    statistics: dict[str, WrittenStatistics]


class ExportTarget(ABC):
    """Making a target checks the location, and changes nothing."""

    stores_keys = False  # the files hold the partition columns too
    is_one_file = False

    def __init__(self, job: ExportJob) -> None:
        self.job = job
        self.url = job.location.url
        self.id = uuid.uuid4().hex
        self.schema: pa.Schema | None = None  # that the rows must fit
        self.partition_by = job.options.partition_by
        self._destination = None if job.location.scheme == "iceberg" else Destination(job.location)

    @property
    def destination(self) -> Destination:
        assert self._destination, "the catalog has not placed the table"
        return self._destination

    @property
    def place(self) -> str | None:
        return self._destination.location.url if self._destination else None

    @property
    def key_columns(self) -> list[str]:
        return [each.column for each in self.partition_by]

    def catch_up(self) -> None:  # noqa: B027
        """Look at the location again, now that the first rows have come."""

    def schema_for(self, sample: Sequence[pa.Table]) -> pa.Schema:
        """Return the table's schema if there is one and the query's columns are its own, or else the query's."""
        schema = columns.schema_of(self.job, sample)
        if self.schema is not None:
            columns.require_match(self.job, schema, self.schema)
            schema = self.schema
        self.require_partitions()
        hint = "Partition by an integer, boolean, date or text column, such as a timestamp cast to date."
        for name in self.key_columns:
            columns.require_key(schema.field(name), hint)
        return schema

    def keys(self, rows: pa.Table) -> list[pa.ChunkedArray]:
        """Return each row's value for each item of PARTITION_BY."""
        return [rows[name] for name in self.key_columns]

    def key_from(self, texts: Sequence[str | None], schema: pa.Schema) -> Key | None:
        """Parse a partition that is spelled in text, where 06 and 6 are one. Return None if no row could be in it."""
        pairs = zip(texts, self.key_columns, strict=True)
        try:
            return tuple(pa.scalar(text, pa.string()).cast(schema.field(name).type) for text, name in pairs)
        except pa.ArrowInvalid:
            return None

    def discard(self) -> None:
        """Remove the files that no commit names."""
        if self._destination:
            self._destination.discard_uncommitted()

    def adopt(self, schema: pa.Schema) -> pa.Schema:
        """Return the schema of the rows, with whatever the format adds to it."""
        return schema

    @abstractmethod
    def path(self, key: Key, number: int) -> str:
        """Return the path of a new file, or refuse a key that the format cannot hold."""

    def store(self, file: Path, path: str) -> None:
        """Take a finished file, which no reader may see yet."""
        self.destination.add(file, path)

    @abstractmethod
    def commit(self, schema: pa.Schema, files: Sequence[WrittenFile]) -> None: ...

    def occupied(self) -> SqlError:
        hint = f"Write elsewhere, or add {'' if self.is_one_file else 'MODE append or '}MODE overwrite."
        return SqlError(SqlState.DUPLICATE_FILE, f'"{self.url}" already exists', hint)

    def unfit(self, reason: str, hint: str = "Write elsewhere.") -> SqlError:
        return SqlError(SqlState.WRONG_OBJECT_TYPE, f'cannot write to "{self.url}": {reason}', hint)

    def unsupported(self, feature: str, hint: str = "Write elsewhere, or use the table's own engine.") -> SqlError:
        return SqlError(SqlState.FEATURE_NOT_SUPPORTED, f'cannot write to "{self.url}", which uses {feature}', hint)

    def refuse_key(self, name: str, what: str) -> SqlError:
        message = f'column "{name}" holds {what}, which a partition in the {self.job.options.format} format cannot hold'
        return SqlError(SqlState.DATA_EXCEPTION, message, "Replace that value, or partition by another column.")

    def require_folder(self) -> None:
        if self.destination.file():
            raise self.unfit("it is a file, and a folder is needed")

    def require_outside_tables(self) -> None:
        location = self.destination.location
        path = location.path.lstrip("/")
        root = location.url.rstrip("/").removesuffix(path)
        if owner := ownership.owner_among(root, [path]) or ownership.owner_above(location):
            raise self.owned(f"it lies in {owner}", owner)

    def require_no_table(self, paths: Sequence[str]) -> None:
        if owner := ownership.owner_among(self.url, paths):
            raise self.owned(f"it holds {owner}", owner)

    def owned(self, reason: str, owner: ownership.Owner) -> SqlError:
        if owner.format not in ("Delta", "Iceberg"):
            return self.unfit(reason)
        hint = f"Write elsewhere, or to the table itself with FORMAT {owner.format.lower()}."
        return self.unfit(reason, f"{hint} MODE overwrite_partitions replaces some of its partitions.")

    def require_partitions(self) -> None:
        if self.job.options.mode == "overwrite_partitions" and not self.partition_by:
            message = f'"{self.url}" has no partitions to overwrite'
            hint = "Give PARTITION_BY for a new table. To replace all rows, use MODE overwrite."
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint)

    def require_partitioning(self, existing: Sequence[Partition]) -> None:
        if self.job.options.partition_by not in ((), tuple(existing)):
            message = f'"{self.url}" is partitioned by {", ".join(map(str, existing)) or "no column"}'
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Leave PARTITION_BY out, or write elsewhere.")
        self.partition_by = tuple(existing)
