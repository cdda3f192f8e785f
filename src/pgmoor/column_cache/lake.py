"""Caches attached tables' columns. A cached table serves every snapshot that has all its files and reads them alike."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, NamedTuple

from cachetools import TTLCache

from pgmoor import pgtypes
from pgmoor.column_cache.tables import CachedTable, CachedTables, Columns, Run, Store
from pgmoor.engine.jobs import Job
from pgmoor.lake.nested.reading import noted, noting
from pgmoor.lake.pruning import prune
from pgmoor.lake.reads import plan_scan
from pgmoor.lake.scanner import LakeScan, Wanted, may_doubt
from pgmoor.lake.snapshot import Bound, DataFile, Layout, Snapshot
from pgmoor.sql.quoting import identifier
from pgmoor.storage.reading import Read

MIN_ROWS = 1000  # caching pays even for so few: a job that reads any other file cannot keep its plan
# Files that came later are read beside the cached table, until they are so many or hold this share of its rows.
_MAX_LATER_FILES = 16
_MAX_LATER_SHARE = 0.1
_MAX_MEMBERS = 128
_MEMBERS_SECONDS = 3600
# A query that must parse text makes the copy itself, of files that hold at most this many bytes.
_MOST_PARSED_BYTES = 256 << 20
_FEW_PARSED_BYTES = 16 << 20  # it may parse so many even if it needs far fewer


class PlannedScan(NamedTuple):
    scan: LakeScan
    reads: tuple[Read, ...]
    cached: dict[str, str]  # as in a job


def _marks(snapshot: Snapshot) -> list[Hashable]:
    """List, for each file, what decides the rows that it gives."""

    @cache
    def described(layout: Layout) -> str:
        # How text is read depends on the table's other files.
        return snapshot.version if layout.reader else repr((layout.fields, layout.positions, layout.constants))

    return [
        (f.path, f.identity, f.size, snapshot.version if f.deleted or f.superseded else described(f.layout))
        for f in snapshot.files
    ]


def _restricted(snapshot: Snapshot, only: frozenset[str] | None) -> Snapshot:
    if only is None:
        return snapshot
    return replace(snapshot, files=tuple(file for file in snapshot.files if file.path in only), may_equal=None)


def _size(files: Iterable[DataFile]) -> int:
    return sum(file.size for file in files)


class _Files:
    def __init__(self, snapshot: Snapshot) -> None:
        marks = _marks(snapshot)
        self._marks = frozenset(marks)
        self._count = len(marks)
        self._last: tuple[str | None, Snapshot | None] = None, None

    def later(self, snapshot: Snapshot) -> Snapshot | None:
        """Return the snapshot without the cached files, or None unless it has them all."""
        if self._last[0] != snapshot.version:
            marks = _marks(snapshot)
            files = tuple(file for file, mark in zip(snapshot.files, marks, strict=True) if mark not in self._marks)
            whole = len(marks) - len(files) == self._count == len(self._marks.intersection(marks))
            self._last = snapshot.version, replace(snapshot, files=files, may_equal=None) if whole else None
        return self._last[1]


@dataclass(frozen=True)
class _Origin:
    source: int
    snapshot: Snapshot
    only: frozenset[str] | None = None  # the paths of the files to cache, if not all
    kind: ClassVar[str] = "lake"

    @property
    def key(self) -> Hashable:
        return self.kind, self.source

    @property
    def version(self) -> object:
        snapshot = self.snapshot
        columns = [(each.id, each.source_name, each.oid, each.typmod, not each.problem) for each in snapshot.columns]
        return snapshot.table_id, snapshot.definition, columns

    def estimated_bytes(self, columns: Columns) -> float:
        rows = _restricted(self.snapshot, self.only).rows
        return rows * sum(16 if column.oid in pgtypes.STRINGS else 4 for column in columns.values())

    async def refresh(self, columns: Columns, old: CachedTable | None, store: Store) -> CachedTable:
        later = old and old.validity.later(self.snapshot)
        read = _restricted(later or self.snapshot, self.only)
        if old and later and not read.files:
            return old
        names = {key: f"{column.id}_{number}" for number, (key, column) in enumerate(columns.items())}
        wanted = [replace(column, alias=names[key]) for key, column in columns.items()]
        scan, reads, cached = await _plan(read, wanted, (), "files", old if later else None, wanted)
        job = Job(scan.sql, (), reads=reads, side_tables=scan.masks, cached=cached)
        left_out = {file.path for file in (later or self.snapshot).files}.difference(file.path for file in read.files)
        held = tuple(file for file in self.snapshot.files if file.path not in left_out)
        return await store(job, names, _Files(replace(self.snapshot, files=held)))


class LakeCache:
    def __init__(self, tables: CachedTables) -> None:
        self._tables = tables
        self._members: TTLCache[int, frozenset[Hashable]] = TTLCache(1024, _MEMBERS_SECONDS)  # asked for, by source

    async def plan(
        self,
        source: int,
        snapshot: Snapshot,
        wanted: Sequence[Wanted],
        bounds: Sequence[Bound],
        alias: str,
        again: bool,
    ) -> PlannedScan:
        """Plan a scan that reads what it can from the cache. `again` is for a query's further scans of the table."""
        origin = _Origin(source, snapshot)
        kept = _as_kept(snapshot, wanted)
        columns = {_key(column): column for column in kept}
        cached = self._tables.find(origin, columns) if wanted else None
        later = cached and cached.validity.later(snapshot)
        planned = await _plan(later or snapshot, wanted, bounds, alias, cached if later else None, kept)
        if later:
            wants = len(later.files) > _MAX_LATER_FILES or later.rows > snapshot.rows * _MAX_LATER_SHARE
        else:  # a scan that skipped most files would gain little from caching all, unless it has to parse text
            reads_most = planned.scan.files_pruned <= planned.scan.files_read
            wants = snapshot.rows >= MIN_ROWS and (reads_most or snapshot.is_text)
        if wanted and wants and self._admits(source, wanted):
            self._tables.miss(origin, columns, again)
        return planned

    async def parse_once(
        self,
        source: int,
        snapshot: Snapshot,
        wanted: Sequence[Wanted],
        bounds: Sequence[Bound],
        drains: bool,
        run: Run,
    ) -> None:
        """Cache the text files that a scan is about to parse, since that costs little more than the scan would.

        `drains` says that the query gives no row until the scan has ended.
        """
        if not wanted or snapshot.rows < MIN_ROWS:
            return
        origin = _Origin(source, snapshot)
        columns = {_key(column): column for column in _as_kept(snapshot, wanted)}
        old = self._tables.find(origin, {})
        later = old and old.validity.later(snapshot)
        needed = prune(later if later and self._tables.find(origin, columns) else snapshot, bounds)
        if not needed:
            return
        # The new copy takes the old one's place, so it has that one's files too.
        left_out = {file.path for file in (later or snapshot).files}.difference(file.path for file in needed)
        files = [file for file in snapshot.files if file.path not in left_out]
        allowed = min(2 * _size(needed), _MOST_PARSED_BYTES) if drains else 0
        if _size(files) <= max(allowed, _FEW_PARSED_BYTES) and self._admits(source, wanted):
            await self._tables.make(replace(origin, only=frozenset(file.path for file in files)), columns, run)

    def _admits(self, source: int, wanted: Sequence[Wanted]) -> bool:
        """A table has only so many columns, but parameters can name any number of members."""
        members = self._members.get(source, frozenset()).union(_key(column) for column in wanted if column.member)
        if len(members) > _MAX_MEMBERS:
            return False
        self._members[source] = members
        return True


def _as_kept(snapshot: Snapshot, wanted: Sequence[Wanted]) -> list[Wanted]:
    """A copy is made of all rows, so it notes a doubt where a query would fail."""
    return [replace(column, settle=noting) if may_doubt(snapshot, column) else column for column in wanted]


async def _plan(
    files: Snapshot,
    wanted: Sequence[Wanted],
    bounds: Sequence[Bound],
    alias: str,
    cached: CachedTable | None,
    kept: Sequence[Wanted],
) -> PlannedScan:
    """Plan a scan of the cached rows and of these files. `kept` has the wanted columns as a copy holds them."""
    if not cached:
        return PlannedScan(*await plan_scan(files, wanted, bounds, alias), {})
    targets = (_target(cached, *pair) for pair in zip(wanted, kept, strict=True))
    sql = f"SELECT {', '.join(targets)} FROM {cached.name}.{cached.name}"
    if not files.files:
        return PlannedScan(LakeScan(sql, sql, 0, 0), (), cached.file)
    rest, reads = await plan_scan(files, wanted, bounds, alias)
    both = replace(rest, sql=f"{sql} UNION ALL {rest.sql}", display_sql=f"{sql} UNION ALL {rest.display_sql}")
    return PlannedScan(both if rest.files_read else replace(rest, sql=sql, display_sql=sql), reads, cached.file)


def _target(cached: CachedTable, column: Wanted, kept: Wanted) -> str:
    value = identifier(cached.columns[_key(kept)])
    if column.member and kept.settle is not column.settle:
        value = noted(value, column.member, column.settle)
    return f"{value} AS {identifier(column.alias)}"


def _key(column: Wanted) -> Hashable:
    return column.id, column.oid, column.typmod, column.member, column.settle is noting
