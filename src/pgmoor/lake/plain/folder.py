"""This module reads a file, folder or glob of plain files as a table, whatever their format."""

import hashlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.plain.listing import ListedFile, Listing
from pgmoor.lake.plain.merging import Fields, merge
from pgmoor.lake.plain.options import DEFAULTS, ReadOptions
from pgmoor.lake.plain.partitions import Constants, path_columns
from pgmoor.lake.snapshot import DataFile, FileField, Layout, Reader, Snapshot, Statistics, Version
from pgmoor.sql.lexer import fold
from pgmoor.storage.files import shown
from pgmoor.storage.locations import Location

Found = TypeVar("Found")


class Contents(NamedTuple):
    rows: int
    fields: Fields
    statistics: tuple[Statistics, ...]
    reader: Reader | None = None


class FolderTable(ABC, Generic[Found]):
    """What is found in a file is kept by its identity, so an unchanged table costs one listing."""

    kind: str  # for messages

    def __init__(self, location: Location | str, options: ReadOptions = DEFAULTS) -> None:
        self.location = location if isinstance(location, Location) else Location(location)
        self.options = options
        self._listing = Listing(self.location)
        self._lock = threading.Lock()
        self._found: dict[ListedFile, Found | None] = {}
        self._latest: tuple[list[ListedFile], Snapshot] | None = None

    @abstractmethod
    def _examine(self, entries: list[ListedFile]) -> Sequence[Found | None]:
        """Examine each file, giving None for one that is not part of the table."""

    @abstractmethod
    def _contents(self, found: list[Found]) -> Sequence[Contents]:
        """Return the contents of all the table's files."""

    def snapshot(self, version: str | None = None) -> Snapshot:
        if version is not None:
            raise self._no_history()
        entries = self._listing.entries()
        with self._lock:
            if self._latest is None or self._latest[0] != entries:
                self._latest = entries, self._describe(entries)
            return self._latest[1]

    def history(self) -> list[Version]:
        raise self._no_history()

    def outlives(self, old: Snapshot) -> bool:
        return {(file.path, file.size, file.identity) for file in old.files} <= set(self._listing.entries())

    def _no_history(self) -> SqlError:
        message = f"a table of plain {self.kind} files has no earlier versions"
        hint = "Snapshots and time travel need a Fuse, Iceberg or Delta table."
        return SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint)

    def _describe(self, entries: list[ListedFile]) -> Snapshot:
        known = self._found = {each: self._found[each] for each in entries if each in self._found}
        new = [each for each in entries if each not in known]
        known.update(zip(new, self._examine(new), strict=True))
        found = {each: examined for each in entries if (examined := known[each])}
        if entries and not any(each.size for each in entries):
            raise SqlError(SqlState.DATA_EXCEPTION, f'"{self.location.url}" is empty', "Its columns cannot be known.")
        if not found:
            hint = "Check the path."
            if self.location.is_local:
                hint += " It is read on the machine where pgmoor runs."
            raise SqlError(SqlState.UNDEFINED_FILE, f'there is no {self.kind} file at "{self.location.url}"', hint)
        contents = self._contents([*found.values()])
        constants = path_columns([self._listing.relative(each) for each in found], self.options.path_columns)
        # Hashing fields is slow, so each file's are hashed once.
        shapes: dict[tuple[Fields, Reader | None, Fields], tuple[int, str]] = {}
        numbers = []
        for each, it, given in zip(found, contents, constants, strict=True):
            number, _ = shapes.setdefault((it.fields, it.reader, _as_fields(given)), (len(shapes), each.path))
            numbers.append(number)
        united = [_united(fields, extra) for fields, _, extra in shapes]
        examples = {fields: shown(path) for fields, (_, path) in zip(united, shapes.values(), strict=True)}
        columns, merged = merge(examples)
        wholes = [merged[fields] for fields in united]
        layouts: dict[tuple[int, Constants], Layout] = {}
        files = []
        for each, it, given, number in zip(found, contents, constants, numbers, strict=True):
            if (layout := layouts.get((number, given))) is None:
                layout = layouts[number, given] = _layout(wholes[number], it, given)
            files.append(DataFile(each.path, each.identity, each.size, it.rows, layout, it.statistics))
        version = hashlib.sha256(ascii(entries).encode()).hexdigest()[:32]
        return Snapshot(columns, tuple(files), version, self._listing.root)


def _as_fields(constants: Constants) -> Fields:
    return tuple(FileField(name, constant.type) for name, constant in constants)


def _united(stored: Fields, from_path: Fields) -> Fields:
    """A column that the file itself has wins."""
    names = {fold(field.name) for field in stored}
    return (*stored, *(field for field in from_path if field.name not in names))


def _layout(whole: Layout, contents: Contents, constants: Constants) -> Layout:
    count = len(contents.fields)
    values = dict(constants)
    fields = whole.fields[:count] if constants else whole.fields
    positions = {column: at for column, at in whole.positions.items() if at < count}
    from_path = {column: values[whole.fields[at].name] for column, at in whole.positions.items() if at >= count}
    return Layout(fields, positions, from_path, contents.reader)


def check_name(path: str) -> None:
    """DuckDB takes UTF-8 only, and splits a pattern at backslashes."""
    printable = os.fsencode(path).decode(errors="replace")
    if printable != path or ("\\" in path and any(character in path for character in "*?[")):
        message = f'"{printable}" cannot be read under that name'
        hint = "Rename it. A path must be UTF-8, and cannot hold both a backslash and one of * ? [."
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint)
