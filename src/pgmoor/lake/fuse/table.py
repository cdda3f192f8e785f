"""This module reads a Fuse table's folder. Only the hint ever changes, so an unchanged table costs one request."""

import re
import threading
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.fuse import files
from pgmoor.lake.fuse.blocks import Blocks
from pgmoor.lake.fuse.files import HINT, OLD_HINT, Hint
from pgmoor.lake.fuse.snapshots import SnapshotFile, parse_snapshot
from pgmoor.lake.isolation import isolated
from pgmoor.lake.keeping import PastSnapshots
from pgmoor.lake.snapshot import Snapshot, Version, digest
from pgmoor.storage.locations import Location
from pgmoor.storage.opening import store_for
from pgmoor.storage.store import Store, in_parallel

MAX_HISTORY = 100_000
_MAX_HINT_BYTES = 16 << 20
_ANCESTORS_AT_ONCE = 256
_IDS = re.compile(r"(?:^|/)(\d+/\d+)$")


class _Loaded(NamedTuple):
    hint: Hint
    file: SnapshotFile
    blocks: Blocks
    snapshot: Snapshot


class _Ancestor(NamedTuple):
    version: Version
    parent: str | None
    names: frozenset[tuple[str, str]]  # of its columns, with their ids


def is_fuse(location: Location) -> bool:
    """A folder with no hint counts too if it is named as a table's and nothing else explains it, for a better error."""
    store = store_for(location)
    if store.head(HINT) or store.head(OLD_HINT):
        return True
    if location.scheme in ("http", "https") or not _IDS.search(location.path):
        return False
    return bool(store.list("_ss")) or not store.list()


class FuseTable:
    def __init__(self, location: Location) -> None:
        self.location = location
        self._store = store_for(location)
        self._folder = f"{ids[1]}/" if (ids := _IDS.search(location.path)) else ""
        self._lock = threading.Lock()
        self._old_hint = False
        self._current: _Loaded | None = None
        self._past = PastSnapshots()
        self._chain: dict[str, _Ancestor] = {}

    def snapshot(self, version: str | None = None) -> Snapshot:
        if version is not None:
            return self._past_snapshot(version)
        hint = self._hint()
        try:
            return self._current_snapshot(hint)
        except SqlError as error:  # a commit and a purge may both have come since the hint was read
            if error.sqlstate != SqlState.UNDEFINED_FILE or (again := self._hint()) == hint:
                raise
        return self._current_snapshot(again)

    def history(self) -> list[Version]:
        chain = self._chain = dict(self._ancestors())
        # Caches remember what has been purged since. A purge takes the oldest first.
        alive = bisect_left([*chain], True, key=lambda path: not self._store.head(path))
        return [ancestor.version for ancestor in chain.values()][:alive]

    def was_named(self, column_id: str, name: str) -> bool:
        return any((column_id, name) in ancestor.names for _, ancestor in self._ancestors())

    def _ancestors(self) -> Iterator[tuple[str, _Ancestor]]:
        known = dict(self._chain)
        seen = set[str]()
        count = 2
        path: str | None = self._hint().snapshot
        while path and path not in seen:
            if len(seen) == MAX_HISTORY:
                raise files.too_large(f'the Fuse table "{self.location.url}" has more than {MAX_HISTORY:,} snapshots')
            if path not in known:
                known |= isolated(_read_ancestors, self._store, self._folder, path, count)
                count = min(2 * count, _ANCESTORS_AT_ONCE)  # a table that is known has few new ones
            if path not in known:  # the oldest survivor of a purge still names its parent
                if not seen:
                    raise self._store.missing(path)
                return
            seen.add(path)
            yield path, known[path]
            path = known[path].parent

    def outlives(self, old: Snapshot) -> bool:
        return self._store.head(files.snapshot_path(old.version)) is not None

    def _hint(self) -> Hint:
        """The newer file wins, since an upgraded writer leaves the older one behind. So it is always asked for."""

        def get(name: str) -> bytes | None:
            return self._store.get(name, _MAX_HINT_BYTES)

        if self._old_hint:
            new, old = in_parallel(get, (HINT, OLD_HINT))
        else:
            new = get(HINT)
            old = get(OLD_HINT) if new is None else None
        self._old_hint = new is None
        data = old if new is None else new
        if data is None:
            message = f'there is no snapshot hint file in "{self.location.url}"'
            hint = "Check the path. Databend writes the hint with a table's first rows, and on later changes"
            hint += " while enable_last_snapshot_location_hint is 1."
            raise SqlError(SqlState.UNDEFINED_FILE, message, hint, f"Neither {HINT} nor {OLD_HINT} exists.")
        return files.parse_hint(self._store.url(OLD_HINT if new is None else HINT), data)

    def _current_snapshot(self, hint: Hint) -> Snapshot:
        if (current := self._current) and current.hint == hint:
            return current.snapshot
        with self._lock:
            if not self._current or self._current.hint != hint:
                self._current = self._load(hint)
            return self._current.snapshot

    def _past_snapshot(self, version: str) -> Snapshot:
        if not re.fullmatch("[0-9a-f]{32}", version):
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f"{version!r} is not a snapshot id", "See FUSE_SNAPSHOT.")
        with self._lock:
            known = self._past.get(version)
            return known or self._past.keep(version, self._load(Hint(files.snapshot_path(version))).snapshot)

    def _load(self, hint: Hint) -> _Loaded:
        (data,) = self._store.get_immutable([hint.snapshot])
        file = isolated(parse_snapshot, self._store.url(hint.snapshot), data, self._folder + hint.snapshot)
        earlier = self._current
        if earlier and earlier.file.schema == file.schema:
            file = replace(file, members=earlier.file.members)
        for path, version in file.segments:
            files.check_version(self._store.url(path), version)
        blocks = Blocks(self._store, file.members, earlier.blocks if earlier else None)
        found = blocks.load([path for path, _ in file.segments])
        comments = dict(enumerate(hint.field_comments))
        columns = tuple(replace(each.column, comment=comments.get(n) or None) for n, each in enumerate(file.members))
        comment = hint.comment or None
        schema = digest(file.schema)
        snapshot = Snapshot(columns, found, file.version.id, self.location, comment, blocks.inspect, definition=schema)
        return _Loaded(hint, file, blocks, snapshot)


def _read_ancestors(store: Store, folder: str, newest: str, count: int) -> dict[str, _Ancestor]:
    ancestors: dict[str, _Ancestor] = {}
    schemas: dict[str, frozenset[tuple[str, str]]] = {}
    path: str | None = newest
    while path and path not in ancestors and len(ancestors) < count:
        try:
            (data,) = store.get_immutable([path])
        except SqlError as error:
            if error.sqlstate == SqlState.UNDEFINED_FILE:
                break
            raise
        file = parse_snapshot(store.url(path), data, folder + path)
        columns = [member.column for member in file.members]
        names = frozenset((each.id, name) for each in columns for name in (each.name, each.source_name))
        ancestors[path] = _Ancestor(file.version, file.parent, schemas.setdefault(file.schema, names))
        path = file.parent
    return ancestors
