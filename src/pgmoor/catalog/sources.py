"""What attached tables point at, and the snapshots that each transaction has pinned."""

import asyncio
from dataclasses import dataclass
from weakref import WeakValueDictionary

from pgmoor.catalog.connections import Pool
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.formats import open_table
from pgmoor.lake.snapshot import Column, Snapshot, Table

# One statement, so one snapshot: if it sees the attaching transaction as over, it sees any link that it committed.
_COLLECT = """
DELETE FROM pgmoor.sources
WHERE pg_visible_in_snapshot(attach_xid, pg_current_snapshot()) AND id NOT IN (SELECT source FROM pgmoor.links)
"""


@dataclass(frozen=True)
class Source:
    format: str
    location: str
    column_ids: tuple[str, ...] | None  # None: whatever columns the source has
    attacher: str
    attacher_oid: int

    def columns(self, snapshot: Snapshot) -> tuple[Column, ...]:
        if self.column_ids is None:
            return snapshot.columns
        return tuple(snapshot.by_id[each] for each in self.column_ids if each in snapshot.by_id)


class Sources:
    """The rows of pgmoor.sources. They never change, so they are read once."""

    def __init__(self, service: Pool) -> None:
        self._service = service
        self._known: dict[int, tuple[Source, Table]] = {}
        self._tables: WeakValueDictionary[tuple[str, str], Table] = WeakValueDictionary()

    def table(self, format: str, location: str) -> Table:
        """Sources at one location share what has been read from it."""
        return self._tables.setdefault((format, location), open_table(format, location))

    async def add(self, source: Source, xid: int) -> int:
        """Commits at once. The row is kept while transaction `xid` is open, and then while a link names it."""
        [(source_id,)] = await self._service.fetch(
            "INSERT INTO pgmoor.sources (format, location, column_ids, attacher, attacher_oid, attach_xid)"
            " VALUES (%s, %s, %s, %s, %s, %s::xid8) RETURNING id",
            source.format,
            source.location,
            None if source.column_ids is None else list(source.column_ids),
            source.attacher,
            source.attacher_oid,
            str(xid),
        )
        self._known[source_id] = source, self.table(source.format, source.location)
        return int(source_id)

    async def get(self, source_id: int) -> tuple[Source, Table]:
        if source_id not in self._known:
            rows = await self._service.fetch(
                "SELECT format, location, column_ids, attacher, attacher_oid FROM pgmoor.sources WHERE id = %s",
                source_id,
            )
            if not rows:
                message = f"pgmoor has no source number {source_id}"
                raise SqlError(SqlState.UNDEFINED_TABLE, message, "Drop the table and attach it again.")
            format, location, ids, *attacher = rows[0]
            source = Source(format, location, None if ids is None else tuple(ids), *attacher)
            self._known[source_id] = source, self.table(format, location)
        return self._known[source_id]

    async def collect(self, live: frozenset[int]) -> None:
        """Delete the rows that nothing can refer to any more, and forget all but the live ones."""
        self._known = {source_id: known for source_id, known in self._known.items() if source_id in live}
        await self._service.fetch(_COLLECT)


class Pins:
    """One backend's snapshots, so that the gateway and the scan endpoint read the same files."""

    def __init__(self, sources: Sources, backend_pid: int) -> None:
        self.backend_pid = backend_pid
        self._sources = sources
        self._snapshots: dict[int, Snapshot] = {}

    async def snapshot(self, source_id: int) -> Snapshot:
        pinned = self._snapshots  # a load that ends after clear() must not pin for the next transaction
        if source_id not in pinned:
            _, table = await self._sources.get(source_id)
            pinned.setdefault(source_id, await asyncio.to_thread(table.snapshot))
        return pinned[source_id]

    async def readable_snapshot(self, source_id: int) -> Snapshot:
        """For the start of a statement. Once a pinned file is overwritten its statistics lie, so pin anew."""
        if old := self._snapshots.get(source_id):
            _, table = await self._sources.get(source_id)
            if not await asyncio.to_thread(table.outlives, old):
                self._snapshots.pop(source_id, None)
        return await self.snapshot(source_id)

    def clear(self) -> None:
        self._snapshots = {}
