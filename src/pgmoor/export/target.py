"""What differs between formats: what may be at the location, where files go, and how they become visible."""

import random
import re
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, NamedTuple

import pyarrow as pa

from pgmoor.errors import SqlError, SqlState
from pgmoor.export.destination import Destination
from pgmoor.export.job import Job

Key = tuple[pa.Scalar, ...]  # a value for each column of PARTITION_BY

_ATTEMPTS: Final = 10


class Statistics(NamedTuple):
    """Bounds are as Parquet stores them, with decimals unscaled. None if unknown, and for floats, which may be NaN."""

    nulls: int
    low: int | bytes | None
    high: int | bytes | None


@dataclass(frozen=True)
class Written:
    path: str
    key: Key
    rows: int
    size: int
    statistics: dict[str, Statistics]


class Target(ABC):
    """Making one checks the location, and changes nothing."""

    stores_keys = False  # the files hold the partition columns too
    is_one_file = False

    def __init__(self, job: Job, destination: Destination) -> None:
        self.job = job
        self.destination = destination
        self.url = job.location.url
        self.id = uuid.uuid4().hex
        self.schema: pa.Schema | None = None  # that the rows must fit
        self.partition_by = job.layout.partition_by

    def adopt(self, schema: pa.Schema) -> pa.Schema:
        """The schema of the rows, with whatever the format adds to it."""
        return schema

    @abstractmethod
    def path(self, key: Key, number: int) -> str:
        """Of a new file. Refuses a key that the format cannot hold."""

    @abstractmethod
    def store(self, file: Path, path: str) -> None:
        """Takes a finished file, which no reader may see yet."""

    @abstractmethod
    def commit(self, schema: pa.Schema, files: Sequence[Written]) -> None: ...

    def occupied(self) -> SqlError:
        hint = f"Write elsewhere, or add {'MODE append or ' * (not self.is_one_file)}MODE overwrite."
        return SqlError(SqlState.DUPLICATE_FILE, f'"{self.url}" already exists', hint)

    def unfit(self, reason: str) -> SqlError:
        return SqlError(SqlState.WRONG_OBJECT_TYPE, f'cannot write to "{self.url}": {reason}', "Write elsewhere.")

    def unsupported(self, feature: str) -> SqlError:
        message = f'cannot write to "{self.url}", which uses {feature}'
        return SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Write elsewhere, or use the table's own engine.")

    def refuse_key(self, name: str, what: str) -> SqlError:
        message = f'column "{name}" holds {what}, which a partition in the {self.job.layout.format} format cannot hold'
        return SqlError(SqlState.DATA_EXCEPTION, message, "Replace that value, or partition by another column.")

    def require_folder(self) -> None:
        if not self.url.endswith("/") and self.destination.store.head(""):
            raise self.unfit("it is a file, and a folder is needed")

    def require_partitioning(self, existing: Sequence[str]) -> None:
        if self.partition_by not in ((), tuple(existing)):
            message = f'"{self.url}" is partitioned by {", ".join(existing) or "no column"}'
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Leave PARTITION_BY out, or write elsewhere.")
        self.partition_by = tuple(existing)


class Table(Target):
    """A format whose commit is the creation of one numbered file, which only one writer can win."""

    leftovers: str  # matches what a writer that was killed before the table's first commit may have left

    def __init__(self, job: Job, destination: Destination) -> None:
        super().__init__(job, destination)
        self.require_folder()
        self._definition = self.load()
        if self._definition is None:
            paths = (path for path in destination.paths() if not path.rpartition("/")[2].startswith("."))
            if any(not re.search(self.leftovers, path) for path in paths):
                raise self.unfit(f"it holds files, and is no {job.layout.format} table")
        elif job.layout.mode is None:
            raise self.occupied()
        else:
            self.follow()

    @abstractmethod
    def load(self) -> object | None:
        """Reads the table as it is now. Gives all that its files depend on, or None if there is no table."""

    @abstractmethod
    def follow(self) -> None:
        """Takes the schema and partitioning of the loaded table, or refuses it."""

    @abstractmethod
    def try_commit(self, schema: pa.Schema, files: Sequence[Written]) -> bool:
        """On top of what was loaded. False if another writer came first."""

    def path(self, key: Key, number: int) -> str:
        """The metadata holds the key, so the folders only hint at it, in characters that no reader unescapes."""
        pairs = zip(self.partition_by, (value.cast(pa.string()).as_py() for value in key), strict=True)
        folders = ("=".join(re.sub(r"[^\w-]", "_", str(part), flags=re.ASCII)[:40] for part in pair) for pair in pairs)
        return "/".join([*folders, f"{self.job.layout.format}-{self.id}-{number:05}.parquet"])

    def store(self, file: Path, path: str) -> None:
        self.destination.add(file, path)

    def commit(self, schema: pa.Schema, files: Sequence[Written]) -> None:
        for attempt in range(_ATTEMPTS):
            if self.load() != self._definition:
                break
            self.destination.keep()
            if self.try_commit(schema, files):
                return
            time.sleep(random.uniform(0, 0.05 * (attempt + 1)))
        for file in files:
            self.destination.delete(file.path)
        message = f'could not commit to "{self.url}", because another writer changed the table'
        raise SqlError(SqlState.SERIALIZATION_FAILURE, message, "Nothing was committed. Run the statement again.")
