"""This module turns the log's `add` actions into data files.

The log says nothing of which columns a file has, or under which types, so the footers of the files that a query does
read are inspected, once.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.delta import log, statistics, vectors
from pgmoor.lake.delta.log import Action
from pgmoor.lake.delta.schema import DeltaColumn, as_written, find
from pgmoor.lake.isolation import isolated
from pgmoor.lake.parquet.field_ids import FileSchema, Ids, read_shapes
from pgmoor.lake.parquet.footer import read_footer
from pgmoor.lake.snapshot import Constant, DataFile, Deleted, FileField, Layout, digest
from pgmoor.storage.files import shown
from pgmoor.storage.store import Store

_ZONELESS = re.compile(r"[\d-]+[ T][\d:.]+")


class AddedFiles:
    """This describes the files of one schema. What it learns of a file serves every version that has the file."""

    def __init__(self, store: Store, members: Sequence[DeltaColumn], table_id: str | None) -> None:
        self._store = store
        self._table_id = table_id
        self._load_vectors = partial(vectors.load, store)
        self._stored = [member for member in members if not member.is_partition]
        self._partitions = [member for member in members if member.is_partition]
        self._nodes = [member.node for member in self._stored]
        fields = tuple(FileField(node.physical, node.type) for node in self._nodes)
        self._plain = Layout(fields, {member.column.id: place for place, member in enumerate(self._stored)})
        self._listed: dict[tuple[str | None, ...], Layout] = {}
        self._matched: dict[object, Layout] = {}
        self._written: dict[tuple[Layout, Layout], Layout] = {}
        self._inspected: dict[tuple[str, str, Layout], Layout] = {}
        self._known: dict[str, tuple[Action, DataFile]] = {}

    def describe(self, adds: Mapping[str, Action]) -> tuple[DataFile, ...]:
        known = {}
        for path, add in adds.items():
            old = self._known.get(path)
            known[path] = old if old and old[0] == add else (add, self._file(path, add))
        uncounted = [path for path, (_, file) in known.items() if file.rows < 0]
        if uncounted:
            counts = isolated(_count_rows, self._store, [known[path][1].path for path in uncounted])
            for path, rows in zip(uncounted, counts, strict=True):
                known[path] = adds[path], replace(known[path][1], rows=rows)
        self._known = known
        files = tuple(file for _, file in known.values())
        if len(self._inspected) > 2 * len(files):
            earlier = self._inspected
            self._inspected = {key: earlier[key] for key in map(_key, files) if key in earlier}
        return files

    def inspect(self, files: Sequence[DataFile]) -> list[Layout]:
        inspected = self._inspected
        new = [file for file in files if _key(file) not in inspected]
        for file, shape in zip(new, read_shapes(self._store, [file.path for file in new]), strict=True):
            inspected[_key(file)] = self._inspect(file, shape)
        return [inspected[_key(file)] for file in files]

    def _file(self, path: str, add: Action) -> DataFile:
        """Describe the file, with -1 rows if the log does not count them."""
        rows, entries = statistics.parse(add, self._nodes)
        size = int(add["size"])
        identity = f"delta-{digest(self._table_id, add.get('modificationTime'))}"
        deleted = None
        if vector := add.get("deletionVector"):
            deleted = Deleted(self._load_vectors, vector, int(vector["cardinality"]))
        engine_path = self._store.engine_path(path, size, identity)
        if "\\" in engine_path and re.search(r"[*?[]", engine_path):  # DuckDB would split it as a pattern
            message = f'"{engine_path}" cannot be read under that name'
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "It cannot hold a backslash and one of * ? [.")
        layout = self._layout(add) if self._partitions else self._plain
        return DataFile(engine_path, identity, size, -1 if rows is None else rows, layout, entries, deleted)

    def _layout(self, add: Action) -> Layout:
        given = {name.lower(): value for name, value in dict(add["partitionValues"]).items()}
        values = tuple(given.get(member.node.physical.lower()) for member in self._partitions)
        if values not in self._listed:
            pairs = zip(self._partitions, values, strict=True)
            constants = {member.column.id: _constant(member, value) for member, value in pairs}
            self._listed[values] = replace(self._plain, constants=constants)
        return self._listed[values]

    def _inspect(self, file: DataFile, found: FileSchema) -> Layout:
        if not (matched := self._matched.get(found)):
            with log.parsing(shown(file.path)):
                matched = self._matched.setdefault(found, self._match(*found))
        return self._written.setdefault((matched, file.layout), replace(matched, constants=file.layout.constants))

    def _match(self, fields: tuple[FileField, ...], ids: tuple[Ids, ...]) -> Layout:
        names = [field.name for field in fields]
        numbers = [each.id for each in ids]
        typed = list(fields)
        positions = {}
        for member in self._stored:
            if not member.column.problem and (at := find(member.node, names, numbers)) is not None:
                positions[member.column.id] = at
                typed[at] = replace(fields[at], type=as_written(member.node, fields[at].type, ids[at]))
        return Layout(tuple(typed), positions)


def _count_rows(store: Store, paths: Sequence[str]) -> Sequence[int]:
    return store.map(lambda path: read_footer(store.location.confine(path)).rows, paths)


def _key(file: DataFile) -> tuple[str, str, Layout]:
    return file.path, file.identity, file.layout


def _constant(member: DeltaColumn, text: str | None) -> Constant:
    """An empty value is NULL, whatever the type."""
    if not text:
        return Constant(member.node.type, None)
    if member.column.oid == pg.BYTEA:
        return Constant(member.node.type, text.encode())
    zoneless = member.column.oid == pg.TIMESTAMPTZ and _ZONELESS.fullmatch(text)  # the log has no record of the zone
    return Constant(member.node.type, f"{text}+00:00" if zoneless else text)
