"""What attached tables point at."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from pgmoor.catalog import declared, secrets, storages
from pgmoor.catalog.connections import Pool
from pgmoor.catalog.declared import Declared
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.formats import open_table
from pgmoor.lake.plain import is_plain
from pgmoor.lake.snapshot import Column, Snapshot, Table
from pgmoor.storage.locations import Location
from pgmoor.storage.waiting import Lanes

T = TypeVar("T")

# One statement, so one snapshot: if it sees the attaching transaction as over, it sees any link that it committed.
_COLLECT = """
DELETE FROM pgmoor.sources
WHERE pg_visible_in_snapshot(attach_xid::text::xid8, pg_current_snapshot())
  AND id NOT IN (SELECT source FROM pgmoor.links)
"""
_SOURCE = """
SELECT format, location, options, ambient, fence, declared, column_ids, attacher, attacher_oid, base, version, storage
FROM pgmoor.sources WHERE id = %s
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
    declared: tuple[Declared, ...] | None = None  # if so, the columns do not follow the source

    @property
    def is_followed(self) -> bool:
        """Whether its link takes on the source's columns. A hidden table's never change."""
        return self.version is None and self.storage is None

    @property
    def has_comments(self) -> bool:
        """If not, the table's comments are a superuser's, and are left alone."""
        return not is_plain(self.format)

    def columns(self, snapshot: Snapshot) -> tuple[Column, ...]:
        if self.declared:
            comments = {column.id: column.comment for column in snapshot.columns}
            return tuple(replace(column, comment=comments.get(column.id)) for column in self.declared)
        if self.column_ids is None:
            return snapshot.columns
        return tuple(snapshot.by_id[each] for each in self.column_ids if each in snapshot.by_id)


class Sources:
    """The rows of pgmoor.sources. They never change, so they are read once in each life of the database."""

    def __init__(self, service: Pool) -> None:
        self._service = service
        self._known: dict[int, tuple[Source, Table]] = {}
        self._losses = service.losses
        self._tables: WeakValueDictionary[tuple[str, Location], Table] = WeakValueDictionary()
        self._lanes: WeakKeyDictionary[Table, Lanes] = WeakKeyDictionary()

    def table(self, format: str, location: Location) -> Table:
        """Sources with one location and the same credentials share what has been read."""
        key = format, location
        return self._tables.get(key) or self._tables.setdefault(key, open_table(format, location))

    async def add(self, source: Source, xid: int) -> int:
        """Commits at once. The row is kept while transaction `xid` is open, and then while a link names it."""
        location, options = source.location, dict(source.location.options)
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
        }
        source_id = await self._service.store("pgmoor.sources", row)
        self._known[source_id] = source, self.table(source.format, location)
        return source_id

    async def get(self, source_id: int) -> tuple[Source, Table]:
        if self._losses != self._service.losses:  # a restored database gives out the same ids again
            self._known, self._losses = {}, self._service.losses
        if source_id not in self._known:
            if not (rows := await self._service.fetch(_SOURCE, source_id)):
                message = f"pgmoor has no source number {source_id}"
                raise SqlError(SqlState.UNDEFINED_TABLE, message, "Drop the table and attach it again.")
            format, url, options, ambient, fence, columns, ids, *rest = rows[0]
            location = Location(url, tuple(secrets.unpack(options).items()), ambient, fence)
            if rest[-1] == storages.SAMPLES_ID:
                location = storages.reinstalled(location)
            source = Source(format, location, None if ids is None else tuple(ids), *rest)
            source = replace(source, declared=await declared.unpack(self._service, columns))
            self._known[source_id] = source, self.table(format, location)
        return self._known[source_id]

    async def read(self, source_id: int) -> Snapshot:
        source, table = await self.get(source_id)
        return await self._ask(table, table.snapshot, source.version)

    async def outlives(self, source_id: int, snapshot: Snapshot) -> bool:
        _, table = await self.get(source_id)
        return await self._ask(table, table.outlives, snapshot)

    async def _ask(self, table: Table, method: Callable[..., T], argument: object) -> T:
        return await (self._lanes.get(table) or self._lanes.setdefault(table, Lanes())).run(method, argument)

    async def collect(self, live: frozenset[int]) -> None:
        """Delete the rows that nothing can refer to any more, and forget all but the live ones."""
        self._known = {source_id: known for source_id, known in self._known.items() if source_id in live}
        await self._service.fetch(_COLLECT)
