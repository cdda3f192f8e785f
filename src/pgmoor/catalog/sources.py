"""This module keeps what attached tables point at."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from pgmoor.catalog import declared, secrets, storages
from pgmoor.catalog.declared import Declared
from pgmoor.catalog.pool import Pool
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.declared.given import retyped
from pgmoor.lake.formats import open_table
from pgmoor.lake.keeping import held_bytes
from pgmoor.lake.lineage import Lineage
from pgmoor.lake.snapshot import Column, LakeTable, Renaming, Snapshot
from pgmoor.query.remote import ColumnRef
from pgmoor.storage.locations import Location
from pgmoor.storage.waiting import Lanes

T = TypeVar("T")
_IDLE_BYTES = 256 << 20  # of what has been read of all sources that are not in use

# One statement, so one snapshot: if it sees the attaching transaction as over, it sees any table that it committed.
_COLLECT = """
DELETE FROM pgmoor.sources
WHERE pg_visible_in_snapshot(attach_xid::text::xid8, pg_current_snapshot())
  AND id NOT IN (SELECT source FROM pgmoor.links)
"""
_SOURCE = """
SELECT format, location, options, ambient, fence, declared, column_ids, attacher, attacher_oid, base, version, storage
FROM pgmoor.sources WHERE id = %s
"""
# A lineage is kept in PostgreSQL, as a table may be created again while no gateway runs.
_LINEAGE = "SELECT lineage, column_ids, pg_is_in_recovery() FROM pgmoor.sources WHERE id = %s"
_ADVANCE = "UPDATE pgmoor.sources SET lineage = %s WHERE id = %s AND lineage IS NOT DISTINCT FROM %s RETURNING id"
_COLUMNS = """
SELECT retired, attname, option_value
FROM pgmoor.links JOIN pg_attribute ON attrelid = relation, pg_options_to_table(attfdwoptions)
WHERE source = %s AND NOT attisdropped AND option_name = 'column_name' ORDER BY relation, attnum
"""


@dataclass(frozen=True)
class Source:
    format: str
    location: Location
    column_ids: tuple[str, ...] | None  # None: whatever columns the source has
    attacher: str
    attacher_oid: int
    base: int | None = None  # for time travel: the source of which this is a past version
    version: str | None = None
    storage: int | None = None  # the one in which a statement named it
    declared: tuple[Declared, ...] | None = None  # those of the columns that do not follow the source

    @property
    def is_followed(self) -> bool:
        """Return whether its foreign table takes on the source's columns. A hidden table's never change."""
        return self.version is None and self.storage is None

    def columns(self, snapshot: Snapshot) -> tuple[Column, ...]:
        if self.column_ids is None:
            return snapshot.columns
        return declared.listed(self.column_ids, self.declared or (), snapshot)


@dataclass
class _Seen:
    """A `_Seen` holds a source's latest snapshot, and the same under the foreign table's column ids."""

    lineage: Lineage
    snapshot: Snapshot
    renumbered: Snapshot
    is_stored: bool  # on a standby the lineage may be ahead of the primary's, which has the last word


class Sources:
    """`Sources` caches pgmoor.sources. Only a row's lineage changes, so the rest is read once in a database's life."""

    def __init__(self, service: Pool) -> None:
        self._service = service
        self._known: dict[int, tuple[Source, LakeTable]] = {}
        self._seen: dict[int, _Seen] = {}
        self._originals: WeakKeyDictionary[Snapshot, Snapshot] = WeakKeyDictionary()  # of renumbered snapshots
        self._retyped: dict[int, tuple[Source, Snapshot, Snapshot]] = {}  # the latest, before and after
        self._last_reads: dict[int, tuple[float, int]] = {}  # when, and the size of what was read
        self._losses = service.losses
        self._tables: WeakValueDictionary[tuple[str, Location], LakeTable] = WeakValueDictionary()
        self._lanes: WeakKeyDictionary[LakeTable, Lanes] = WeakKeyDictionary()

    def table(self, format: str, location: Location) -> LakeTable:
        """Sources with one location and the same credentials share what has been read."""
        key = format, location
        return self._tables.get(key) or self._tables.setdefault(key, open_table(format, location))

    async def add(self, source: Source, columns: Sequence[Column], xid: int) -> int:
        """Commit a row at once. It is kept while transaction `xid` is open, and then while a foreign table names it."""
        location = source.location
        options = dict(location.options)
        table = self.table(source.format, location)
        lineage = None
        if isinstance(table, Renaming):
            initial = Lineage.of({column.id: column.name for column in columns})
            snapshot = await self._ask(table, table.snapshot, source.version)
            lineage = (await self._ask(table, initial.follow, snapshot, table.was_named)).pack()
        row: dict[str, tuple[str, object]] = {
            "format": ("text", source.format),
            "location": ("text", location.url),
            "options": ("bytea", secrets.pack(options)),
            "ambient": ("bool", location.ambient),
            "shown_options": ("text", secrets.masked(options)),
            "column_ids": ("text[]", None if source.column_ids is None else list(source.column_ids)),
            "declared": ("text", declared.pack(source.declared)),
            "attacher": ("name", source.attacher),
            "attacher_oid": ("oid", source.attacher_oid),
            "base": ("int8", source.base),
            "version": ("text", source.version),
            "storage": ("int8", source.storage),
            "fence": ("text", location.fence),
            "attach_xid": ("int8", xid),
            "lineage": ("text", lineage),
        }
        source_id = await self._service.store("pgmoor.sources", row)
        self._known[source_id] = source, table
        self._seen.pop(source_id, None)
        return source_id

    async def get(self, source_id: int) -> tuple[Source, LakeTable]:
        if found := await self.find(source_id):
            return found
        message = f"pgmoor has no source number {source_id}"
        raise SqlError(SqlState.UNDEFINED_TABLE, message, "Drop the table and attach it again.")

    async def find(self, source_id: int) -> tuple[Source, LakeTable] | None:
        """Return none once the source's tables have been dropped and its row collected."""
        if self._losses != self._service.losses:  # a restored database gives out the same ids again
            self._known.clear()
            self._seen.clear()
            self._losses = self._service.losses
        if source_id not in self._known:
            if not (rows := await self._service.fetch(_SOURCE, source_id)):
                return None
            format, url, options, ambient, fence, columns, ids, *rest = rows[0]
            location = Location(url, tuple(secrets.unpack(options).items()), ambient, fence)
            if rest[-1] == storages.SAMPLES_ID:
                location = storages.reinstalled(location)
            source = Source(format, location, None if ids is None else tuple(ids), *rest)
            source = replace(source, declared=await declared.unpack(self._service, columns))
            self._known[source_id] = source, self.table(format, location)
        return self._known[source_id]

    async def read(self, source_id: int) -> Snapshot:
        """Read the current snapshot, with the types that the source's columns were declared to have."""
        source, _ = await self.get(source_id)
        snapshot = await self._read(source_id)
        self._last_reads[source_id] = time.monotonic(), held_bytes(snapshot)
        if not source.declared:
            return snapshot
        read_for, before, after = self._retyped.get(source_id, (None, None, snapshot))
        if read_for is not source or before is not snapshot:
            after = retyped(snapshot, source.declared)
            self._retyped[source_id] = source, snapshot, after
            self._originals[after] = self._originals.get(snapshot, snapshot)
        return after

    async def _read(self, source_id: int) -> Snapshot:
        """Read the current snapshot, with the column ids that the source's foreign tables know."""
        source, table = await self.get(source_id)
        snapshot = await self._ask(table, table.snapshot, source.version)
        if not isinstance(table, Renaming):
            return snapshot
        if (seen := self._seen.get(source_id)) and seen.is_stored and seen.snapshot is snapshot:
            return seen.renumbered

        async def follow(old: Lineage) -> Lineage:
            if source.version and old.table_id and old.table_id != snapshot.table_id:
                message = f'"{source.location.url}" was created again, so its version {source.version} is gone'
                raise SqlError(SqlState.UNDEFINED_FILE, message, "Choose one that pgmoor.snapshots lists.")
            return await self._ask(table, old.follow, snapshot, table.was_named)

        if seen and seen.is_stored and seen.lineage.describes(snapshot):
            lineage, is_stored = seen.lineage, True
        else:
            lineage, is_stored = await _advance_lineage(self._service, source_id, follow)
        if seen and seen.snapshot is snapshot and seen.lineage == lineage:
            renumbered = seen.renumbered
        else:
            renumbered = await self._ask(table, lineage.renumber, snapshot)
        if renumbered is not snapshot:
            self._originals[renumbered] = snapshot
        self._seen[source_id] = _Seen(lineage, snapshot, renumbered, is_stored)
        return renumbered

    async def past(self, source_id: int, version: str) -> tuple[Source, Snapshot]:
        """Return a new source for a past version of this one, with the same choice of columns."""
        source, table = await self.get(source_id)
        snapshot = await self._ask(table, table.snapshot, version)
        past = replace(source, base=source_id, version=version)
        if source.column_ids is None:
            return past, snapshot
        if (await self.read(source_id)).table_id != snapshot.table_id:
            message = f'"{source.location.url}" was created again while it was being read'
            raise SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the statement again.")
        own = {known: id for id, known in self._seen[source_id].lineage.ids.items()}
        present = await declared.with_enums(self._service, source_id, source.declared or ())
        columns = tuple(replace(each, id=own[each.id]) for each in present if each.id in own)
        ids = tuple(own[id] for id in source.column_ids if id in own)
        return replace(past, column_ids=ids, declared=columns or None), snapshot

    async def outlives(self, source_id: int, snapshot: Snapshot) -> bool:
        _, table = await self.get(source_id)
        return await self._ask(table, table.outlives, self._originals.get(snapshot, snapshot))

    async def _ask(self, table: LakeTable, method: Callable[..., T], *arguments: object) -> T:
        return await (self._lanes.get(table) or self._lanes.setdefault(table, Lanes())).run(method, *arguments)

    def keep_only(self, live: frozenset[int]) -> None:
        self._known = {source_id: known for source_id, known in self._known.items() if source_id in live}
        self._seen = {source_id: seen for source_id, seen in self._seen.items() if source_id in live}
        self._retyped = {source_id: each for source_id, each in self._retyped.items() if source_id in live}
        self._last_reads = {source_id: each for source_id, each in self._last_reads.items() if source_id in live}

    def shed(self, idle_seconds: float, most_bytes: int = _IDLE_BYTES) -> None:
        """Of the sources that have not been read for so long, keep the latest that fit. The rest are opened anew."""
        before = time.monotonic() - idle_seconds
        for source_id, (moment, size) in sorted(self._last_reads.items(), key=lambda item: item[1], reverse=True):
            if moment > before:
                continue
            if size <= most_bytes:
                most_bytes -= size
            else:
                for kept in (self._known, self._seen, self._retyped, self._last_reads):
                    kept.pop(source_id, None)

    async def collect(self) -> None:
        """Delete the rows that nothing can refer to any more."""
        await self._service.fetch(_COLLECT)


async def _advance_lineage(
    service: Pool, source_id: int, step: Callable[[Lineage], Awaitable[Lineage]]
) -> tuple[Lineage, bool]:
    """Take one step from the stored lineage, and store the result. Another gateway may have got there first.

    Also return whether it is stored, which a standby cannot bring about.
    """
    while True:
        rows = await service.fetch(_LINEAGE, source_id)
        stored, listed, on_standby = rows[0] if rows else (None, None, False)
        old = Lineage.unpack(stored) if stored else await _from_foreign_tables(service, source_id, listed or ())
        new = await step(old)
        if not rows or new.pack() == stored:
            return new, True
        if on_standby or await service.fetch(_ADVANCE, new.pack(), source_id, stored):
            return new, not on_standby


async def _from_foreign_tables(service: Pool, source_id: int, listed: Sequence[str]) -> Lineage:
    """Work out the lineage of a source from schema version 2. Its column list may hold ids whose names are lost."""
    present: dict[str, str] = {}
    former = dict.fromkeys(listed, "")
    for retired, name, option in await service.fetch(_COLUMNS, source_id):
        if column := ColumnRef.parse(option):
            (former if retired else present)[column.id] = name
    return Lineage.of(present, former)
