"""This module turns Fuse's blocks into data files.

A segment says which columns a block holds and in what order, which is all that pruning needs. DuckDB matches the files
of one scan by column name, though, and a block has the names of its time. So the footers of the blocks that a query
does read are inspected, once.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from pgmoor.lake.fuse import files
from pgmoor.lake.fuse.segments import Block, parse_segments
from pgmoor.lake.fuse.snapshots import FuseField
from pgmoor.lake.fuse.types import as_written
from pgmoor.lake.isolation import isolated
from pgmoor.lake.parquet.field_ids import read_shapes
from pgmoor.lake.snapshot import DataFile, FileField, Layout
from pgmoor.lake.types import leaves
from pgmoor.storage.files import shown
from pgmoor.storage.store import Store, batched

MAX_BLOCKS = 1_000_000
_SEGMENTS_AT_ONCE = 128

_Leaves = tuple[int, ...]
_Fields = tuple[FileField, ...]


class Blocks:
    """This holds one snapshot's blocks. What an earlier snapshot learnt of them is kept, and the rest let go."""

    def __init__(self, store: Store, members: Sequence[FuseField], earlier: "Blocks | None") -> None:
        self._store = store
        self._members = members
        self._earlier = earlier
        self._segments: dict[str, tuple[DataFile, ...]] = {}
        alike = earlier if earlier and earlier._members is members else None
        self._listed: dict[_Leaves, Layout] = dict(alike._listed) if alike else {}
        self._written: dict[tuple[Layout, _Fields], Layout] = {}
        self._inspected: dict[str, Layout] = {}

    def load(self, segments: Sequence[str]) -> tuple[DataFile, ...]:
        earlier, self._earlier = self._earlier, None
        known = earlier._segments if earlier and earlier._members is self._members else {}
        found: list[DataFile] = []
        for batch in batched(segments, _SEGMENTS_AT_ONCE):
            new = [path for path in batch if path not in known]
            parsed = dict(zip(new, self._parse(new), strict=True))
            for path in batch:
                self._segments[path] = tuple(map(self._file, parsed[path])) if path in parsed else known[path]
                found += self._segments[path]
                if len(found) > MAX_BLOCKS:
                    raise files.too_large(f'the Fuse table "{self._store.url("")}" has more than {MAX_BLOCKS:,} blocks')
        if earlier and known:
            self._written = dict(earlier._written)
            layouts = earlier._inspected
            self._inspected = {file.path: layouts[file.path] for file in found if file.path in layouts}
        return tuple(found)

    def inspect(self, wanted: Sequence[DataFile]) -> list[Layout]:
        new = [file for file in wanted if file.path not in self._inspected]
        for file, shape in zip(new, read_shapes(self._store, [file.path for file in new]), strict=True):
            self._inspected[file.path] = self._inspect(file, shape.fields)
        return [self._inspected[file.path] for file in wanted]

    def _parse(self, paths: list[str]) -> list[list[Block]]:
        contents = [*zip(map(self._store.url, paths), self._store.get_immutable(paths), strict=True)]
        return isolated(parse_segments, contents, self._members) if paths else []

    def _file(self, block: Block) -> DataFile:
        if block.leaves not in self._listed:
            stored = set(block.leaves)
            held = [member for member in self._members if member.id in stored]
            fields = tuple(FileField(member.column.id, member.type) for member in held)
            positions = {member.column.id: position for position, member in enumerate(held)}
            defaults = {member.column.id: member.default for member in self._members if member.id not in stored}
            self._listed[block.leaves] = Layout(fields, positions, defaults)
        path = self._store.engine_path(block.path, block.size, "fuse")  # a name is never used twice
        return DataFile(path, "fuse", block.size, block.rows, self._listed[block.leaves], block.statistics)

    def _inspect(self, file: DataFile, fields: _Fields) -> Layout:
        if (file.layout, fields) not in self._written:
            with files.parsing(shown(file.path)):
                self._written.setdefault((file.layout, fields), self._match(file.layout, fields))
        return self._written[file.layout, fields]

    def _match(self, listed: Layout, fields: _Fields) -> Layout:
        """A column is the field whose first leaf has its id."""
        ids = next(ids for ids, layout in self._listed.items() if layout is listed)
        *starts, total = accumulate((len([*leaves(field.type)]) for field in fields), initial=0)
        if total != len(ids):
            raise ValueError(f"it has {total} columns, and its segment lists {len(ids)}")
        places = {ids[start]: position for position, start in enumerate(starts)}
        typed = list(fields)
        positions = {}
        for member in self._members:
            if member.column.id in listed.positions and not member.column.problem:
                position = positions[member.column.id] = places[member.id]
                typed[position] = replace(fields[position], type=as_written(member.type, fields[position].type))
        return Layout(tuple(typed), positions, listed.constants)
