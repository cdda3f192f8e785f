"""A lineage says which of a table's columns is meant by each id that PostgreSQL's catalog holds.

Column lists, views and grants hang on a foreign table's ids. A table's own ids follow a column through renames, but a
table that is created again gives the same ids to other columns. Its columns then take over those ids by name, and
no id is ever given to a column of another name.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache

from pgmoor.lake.naming import id_from_name
from pgmoor.lake.snapshot import Column, DataFile, KeyDelete, Layout, Snapshot, Superseded

WasNamed = Callable[[str, str], bool]  # see Renaming.was_named


@dataclass(frozen=True)
class Lineage:
    table_id: str | None = None  # of the table that was last seen, if it is known
    names: Mapping[str, str] = field(default_factory=dict)  # the last name of every catalog id ever used, oldest first
    ids: Mapping[str, str] = field(default_factory=dict)  # the catalog's id for each id that this table has had
    present: tuple[str, ...] = ()  # the table's ids for the columns that it had then

    @classmethod
    def of(cls, present: Mapping[str, str], former: Mapping[str, str] | None = None) -> "Lineage":
        """Build it from a foreign table's names by id, where nothing says which table those were made for."""
        names = {id: name for id, name in (former or {}).items() if id not in present} | dict(present)
        return cls(None, names, {id: id for id in names}, tuple(present))

    def pack(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def unpack(cls, text: str) -> "Lineage":
        stored = json.loads(text)
        return cls(stored["table_id"], stored["names"], stored["ids"], tuple(stored["present"]))

    def describes(self, snapshot: Snapshot) -> bool:
        columns = [(id, self.names[self.ids[id]]) for id in self.present]
        return self.table_id == snapshot.table_id and columns == [(each.id, each.name) for each in snapshot.columns]

    def follow(self, snapshot: Snapshot, was_named: WasNamed) -> "Lineage":
        """Return the lineage with this snapshot as the last one seen. It blocks."""
        ids = dict(self.ids) if self._is_same_table(snapshot, was_named) else self._by_name(snapshot)
        for column in snapshot.columns:
            if column.id not in ids:
                ids[column.id] = self._fresh_id(snapshot, column)
        current = {ids[column.id]: column.name for column in snapshot.columns}
        names = {id: name for id, name in self.names.items() if id not in current} | current
        return Lineage(snapshot.table_id, names, ids, tuple(column.id for column in snapshot.columns))

    def _is_same_table(self, snapshot: Snapshot, was_named: WasNamed) -> bool:
        if snapshot.by_id.keys().isdisjoint(self.present):  # REPLACE TABLE may keep the table's id and no column's
            return False
        has_ids = bool(self.table_id and snapshot.table_id)
        if has_ids and self.table_id != snapshot.table_id:
            return False
        # A table that is put back to older metadata keeps its id, and gives out column ids again. So its history has to
        # account for every rename, and with no id to go by, for every drop too.
        for id, catalog_id in self.ids.items():
            name = self.names[catalog_id]
            column = snapshot.by_id.get(id)
            if column is None:
                is_in_doubt = id in self.present and not has_ids
            else:
                is_in_doubt = name not in (column.name, column.source_name)
            if is_in_doubt and not was_named(id, name):
                return False
        return True

    def _by_name(self, snapshot: Snapshot) -> dict[str, str]:
        holders = {name: id for id, name in self.names.items()}  # of several, the latest
        ids = {each.id: holders.pop(each.name) for each in snapshot.columns if each.name in holders}
        for column in snapshot.columns:  # a declared column may be spelled as the source spells it
            if column.id not in ids and column.source_name in holders:
                ids[column.id] = holders.pop(column.source_name)
        return ids

    def _fresh_id(self, snapshot: Snapshot, column: Column) -> str:
        id = column.id
        attempt = 0
        while id in self.names:
            attempt += 1
            id = id_from_name(f"{column.name} {snapshot.table_id} {column.id}", attempt)
        return id

    def renumber(self, snapshot: Snapshot) -> Snapshot:
        ids = {id: self.ids[id] for id in self.present}
        return _renumbered(snapshot, ids) if any(old != new for old, new in ids.items()) else snapshot


def _renumbered(snapshot: Snapshot, ids: Mapping[str, str]) -> Snapshot:
    own_ids = {catalog_id: id for id, catalog_id in ids.items()}

    def new_id(id: str) -> str:
        return ids.get(id) or f"~{id}"  # a dropped column, which deletes may still compare

    def new_columns(columns: Sequence[Column]) -> tuple[Column, ...]:
        return tuple(replace(column, id=new_id(column.id)) for column in columns)

    @cache
    def new_layout(layout: Layout) -> Layout:
        positions = {new_id(id): position for id, position in layout.positions.items()}
        return replace(layout, positions=positions, constants={new_id(id): c for id, c in layout.constants.items()})

    @cache
    def new_delete(delete: KeyDelete) -> KeyDelete:
        return replace(delete, file=new_file(delete.file), keys=new_columns(delete.keys))

    deletes: dict[int, Sequence[KeyDelete]] = {}  # by partition

    def new_superseded(old: Superseded) -> Superseded:
        if old.partition not in deletes:
            deletes[old.partition] = tuple(map(new_delete, old.deletes))
        return old._replace(deletes=deletes[old.partition])

    originals: dict[tuple[str, Layout], DataFile] = {}

    def new_file(old: DataFile) -> DataFile:
        superseded = new_superseded(old.superseded) if old.superseded else None
        new = replace(old, layout=new_layout(old.layout), superseded=superseded)
        originals[new.path, new.layout] = old
        return new

    def inspect(files: Sequence[DataFile]) -> list[Layout]:
        assert snapshot.inspect
        return [*map(new_layout, snapshot.inspect([originals[file.path, file.layout] for file in files]))]

    may_equal = snapshot.may_equal
    columns = new_columns(snapshot.columns)
    files = tuple(map(new_file, snapshot.files))
    new_inspect = inspect if snapshot.inspect else None
    new_may_equal = (lambda id, keys: may_equal(own_ids[id], keys)) if may_equal else None
    return replace(snapshot, columns=columns, files=files, inspect=new_inspect, may_equal=new_may_equal)
