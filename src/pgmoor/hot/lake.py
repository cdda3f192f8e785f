"""Copies of an attached table's columns. A snapshot never changes, so its copy is good for as long as it is read."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from pgmoor import pgtypes
from pgmoor.engine.jobs import Job
from pgmoor.hot.copies import Columns, Copies, Copy, Store
from pgmoor.lake.reads import plan_scan
from pgmoor.lake.scanner import Scan, Wanted
from pgmoor.lake.snapshot import Snapshot
from pgmoor.sql.quoting import identifier

MIN_ROWS = 1000  # a copy pays even for so few: a job that reads any other file cannot keep its plan


@dataclass(frozen=True)
class _Origin:
    source: int
    snapshot: Snapshot
    kind: ClassVar[str] = "lake"

    @property
    def key(self) -> Hashable:
        return self.kind, self.source

    @property
    def version(self) -> str:
        return self.snapshot.version

    def estimated_bytes(self, columns: Columns) -> float:
        return self.snapshot.rows * sum(16 if column.oid in pgtypes.STRINGS else 4 for column in columns.values())

    async def refresh(self, columns: Columns, old: Copy | None, store: Store) -> Copy:
        if old:
            return old
        names = {key: f"{column.id}_{number}" for number, (key, column) in enumerate(columns.items())}
        wanted = [replace(column, alias=names[key]) for key, column in columns.items()]
        found, reads = await plan_scan(self.snapshot, wanted, (), "files")
        return await store(Job(found.sql, (), reads=reads, masks=found.masks), names, None)


class LakeCopies:
    def __init__(self, copies: Copies) -> None:
        self._copies = copies

    def find(self, source: int, snapshot: Snapshot, wanted: Sequence[Wanted]) -> tuple[Copy, Scan] | None:
        columns = _columns(wanted)
        if not wanted or not (copy := self._copies.find(_Origin(source, snapshot), columns)):
            return None
        targets = (f"{identifier(copy.columns[_key(column)])} AS {identifier(column.alias)}" for column in wanted)
        sql = f"SELECT {', '.join(targets)} FROM {copy.name}.{copy.name}"
        return copy, Scan(sql, sql, 0, 0)

    def note(self, source: int, snapshot: Snapshot, wanted: Sequence[Wanted], scan: Scan, again: bool) -> None:
        """A scan has read the files. One that skipped most of them would gain little from a copy of all."""
        if snapshot.rows < MIN_ROWS or not wanted or scan.files_pruned > scan.files_read:
            return
        self._copies.miss(_Origin(source, snapshot), _columns(wanted), again)


def _key(column: Wanted) -> Hashable:
    return column.id, column.oid, column.typmod


def _columns(wanted: Sequence[Wanted]) -> Columns:
    return {_key(column): column for column in wanted}
