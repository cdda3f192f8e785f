"""Every format boils down to a snapshot: a table's columns and data files at one moment."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, runtime_checkable

from pgmoor.errors import SqlError
from pgmoor.lake.types import NO_QUIRKS, Quirks, Stored
from pgmoor.storage.locations import Location
from pgmoor.storage.store import batched

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from pyroaring import AbstractBitMap

# Numbers as they are, text as UTF-8, dates as days and timestamps as microseconds since 1970.
Key = int | Decimal | bytes
Loader = Callable[[list[Any]], Sequence["AbstractBitMap"]]

_DELETES_AT_ONCE = 256
_T = TypeVar("_T")


@dataclass(frozen=True)
class Column:
    id: str  # short, lower case, and the same for as long as the source means the same column
    name: str  # valid in PostgreSQL and unique in the table
    oid: int
    typmod: int = -1
    source_name: str = ""
    problem: SqlError | None = None  # why it cannot be read; the other columns still can
    comment: str | None = None


@dataclass(frozen=True)
class FileField:
    name: str
    type: Stored
    quirks: Quirks = NO_QUIRKS


# A scalar is its ISO text, or bytes. A list or a struct is a tuple, and a map a tuple of pairs.
Value = str | bytes | tuple["Value", ...] | None


@dataclass(frozen=True)
class Constant:
    """A `Constant` is a column's value in all rows of a file that lacks it: a default, or a partition's key."""

    type: Stored  # with nothing Encoded
    value: Value
    problem: SqlError | None = None  # why the value is unknown; raised only if a query needs it


# For files that are not Parquet. Given the positions of the wanted fields: the text of a subquery before and after its
# list of files. The subquery calls those fields c0, c1 and so on, and has file_index too.
Reader = Callable[[Sequence[int]], tuple[str, str]]


@dataclass(frozen=True, eq=False)
class Layout:
    """A `Layout` says where a file keeps the table's columns. Files that share one are read together."""

    fields: tuple[FileField, ...]
    positions: Mapping[str, int]  # by column id
    constants: Mapping[str, Constant] = field(default_factory=dict)  # a column that is in neither reads as NULL
    reader: Reader | None = None

    @cached_property
    def shape(self) -> Hashable:
        """Layouts of one shape differ only in their constants. It is a set because a set remembers its hash."""
        return frozenset([(self.fields, self.reader, *self.positions.items())])


@dataclass(frozen=True, slots=True)
class Statistics:
    """These are bounds on one field's values in one file. None is unknown."""

    low: Key | None = None
    high: Key | None = None
    nulls: int | None = None


UNKNOWN = Statistics()


class Deleted:
    """This holds the positions, from 0, of a data file's deleted rows. Loaded when a query first reads the file.

    Those that share a `loader` are loaded together: it is given their descriptions, and returns a bitmap for each.
    """

    def __init__(self, loader: Loader, description: object, count: int | None = None) -> None:
        self._loader = loader
        self._description = description
        self._positions: AbstractBitMap | None = None
        self.count = count  # if the metadata says

    @staticmethod
    def load(wanted: Iterable["Deleted"]) -> None:
        pending: dict[Loader, list[Deleted]] = {}
        for each in wanted:
            if each._positions is None:
                pending.setdefault(each._loader, []).append(each)
        for loader, group in pending.items():
            for batch in batched(group, _DELETES_AT_ONCE):
                for each, positions in zip(batch, loader([each._description for each in batch]), strict=True):
                    each._positions = positions

    @property
    def positions(self) -> "AbstractBitMap":
        """This call blocks."""
        Deleted.load([self])
        assert self._positions is not None
        return self._positions


@dataclass(frozen=True, eq=False)
class KeyDelete:
    """A `KeyDelete` is a file of keys, which deletes the rows with those values from files of a lower sequence."""

    file: "DataFile"
    keys: tuple[Column, ...]
    sequence: int
    partition: int | None  # None for all


class Superseded(NamedTuple):
    """This says where a data file stands among the deletes by key, if any is later than it."""

    sequence: int
    partition: int
    deletes: Sequence[KeyDelete]  # all of its partition's, also the earlier ones


@dataclass(frozen=True, slots=True)
class DataFile:
    path: str
    identity: str  # changes whenever the content does
    size: int
    rows: int
    layout: Layout
    statistics: Sequence[Statistics]  # one for each field of the layout
    deleted: Deleted | None = None  # `rows` and the statistics still include these
    superseded: Superseded | None = None
    span: tuple[int, int | None] | None = None  # only the rows from this position, and before that one


@dataclass(frozen=True, eq=False)
class Snapshot:
    columns: tuple[Column, ...]
    files: tuple[DataFile, ...]
    version: str  # equal versions of one source have equal columns and rows; up to any +, an id from history()
    location: Location | None = None  # what the engine needs access to, to read the files
    comment: str | None = None
    # For a format whose metadata says which columns a file has, but not under which names: the layouts to read these
    # files by. Their own then serve only for pruning. Blocks.
    inspect: Callable[[Sequence[DataFile]], Sequence[Layout]] | None = None
    # For a format that hashes values to files: given a column's id and values, which files can hold one of them.
    may_equal: Callable[[str, Sequence[Key]], "NDArray[np.bool_]"] | None = None
    table_id: str | None = None  # another one means that the table was created again, and column ids mean other things
    definition: str = ""  # changes whenever the same files would give other rows, deletes aside

    @cached_property
    def rows(self) -> int:
        """Count the rows, which gives too many if some deletes are of unknown size."""
        deleted = sum(file.deleted.count or 0 for file in self.files if file.deleted)
        return sum(file.rows for file in self.files) - deleted

    @cached_property
    def has_deletes(self) -> bool:
        return any(file.deleted for file in self.files)

    @cached_property
    def layouts(self) -> frozenset[Layout]:
        return frozenset(file.layout for file in self.files)

    @cached_property
    def is_text(self) -> bool:
        return any(layout.reader for layout in self.layouts)

    @cached_property
    def by_id(self) -> Mapping[str, Column]:
        return {column.id: column for column in self.columns}


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Bound:
    """A `Bound` is a condition that every wanted row meets. It skips files; it filters no rows."""

    id: str
    operator: str  # "=" (any of the values), "<", "<=", ">", ">=", "is null" or "is not null"
    values: tuple[str, ...] = ()  # PostgreSQL's text, in ISO style and UTC; text compares bytewise


@dataclass(frozen=True)
class Version:
    id: str
    parent: str | None  # which may have been purged
    timestamp: datetime | None  # in UTC
    details: Mapping[str, int | str | None]  # in the format's own terms; for Fuse, FUSE_SNAPSHOT's other columns

    def answers_to(self, text: str) -> bool:
        """A UUID may be cut short. A number may not."""
        return self.id.startswith(text) if len(self.id) == 32 else self.id == text


def current_at(
    oldest_first: Sequence[_T], seconds: float, time_of: Callable[[_T], float], is_sorted: bool = False
) -> _T | None:
    """Return the last entry made by then. Times count from 1970, and few are asked for if they are sorted."""
    if is_sorted:
        place = bisect_right(oldest_first, seconds, key=time_of)
        return oldest_first[place - 1] if place else None
    return next((entry for entry in reversed(oldest_first) if time_of(entry) <= seconds), None)


def find_in_history(history: Sequence[Version], kind: str, point: str) -> Version | None:
    """Search a table's history by id if `kind` is "snapshot", and otherwise by seconds since 1970."""
    if kind == "snapshot":
        return next((version for version in history if version.answers_to(point)), None)
    times = [(version.timestamp.timestamp(), version) for version in reversed(history) if version.timestamp]
    found = current_at(times, float(point), lambda entry: entry[0])
    return found[1] if found else None


class LakeTable(Protocol):
    """A `LakeTable` reads one location in one format. It keeps what makes the next snapshot cheap."""

    def snapshot(self, version: str | None = None) -> Snapshot:
        """Return the table as it is now, or at a Version's exact id. It blocks, and any thread may call it."""

    def history(self) -> list[Version]:
        """Return the current version and its surviving ancestors, newest first. It blocks."""

    def outlives(self, old: Snapshot) -> bool:
        """Return whether an earlier snapshot can still be read. It blocks."""


@runtime_checkable
class Branching(Protocol):
    """Such a table finds a version by itself: it may have several lines of ancestors, or too many to list."""

    def find(self, kind: str, point: str) -> Version:
        """Find a version by "snapshot", "branch" or "tag", or else by seconds since 1970. It blocks."""


@runtime_checkable
class Renaming(Protocol):
    """Such a table's columns keep their ids when they are renamed."""

    def was_named(self, column_id: str, name: str) -> bool:
        """Return whether what remains of its history shows the column of that id under that name. It blocks."""
