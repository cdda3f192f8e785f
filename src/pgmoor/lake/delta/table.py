"""This module reads a Delta table's folder. An unchanged table costs two requests, which are sent together."""

import threading
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.delta import log, schema
from pgmoor.lake.delta.files import AddedFiles
from pgmoor.lake.delta.history import Commits
from pgmoor.lake.delta.log import LogListing, LogState
from pgmoor.lake.keeping import PastSnapshots
from pgmoor.lake.snapshot import Snapshot, Version, digest
from pgmoor.storage.locations import Location
from pgmoor.storage.opening import store_for
from pgmoor.storage.store import Object

_COMMITS_AT_ONCE = 64
_MIRRORS = "delta.universalFormat.enabledFormats"

_witnesses: WeakKeyDictionary[Snapshot, Object] = WeakKeyDictionary()  # a snapshot may outlast its table's object


class _Loaded(NamedTuple):
    witness: Object
    state: LogState
    files: AddedFiles
    snapshot: Snapshot


class DeltaTable:
    def __init__(self, location: Location) -> None:
        self.location = location
        self._store = store_for(location)
        self._lock = threading.Lock()
        self._current: _Loaded | None = None
        self._past = PastSnapshots()
        self._commits = Commits(self._store)

    def snapshot(self, version: str | None = None) -> Snapshot:
        if version is not None:
            return self._past_snapshot(version)
        if (current := self._current) and self._is_latest(current):
            return current.snapshot
        with self._lock:
            listing = LogListing(self._store)
            if not self._current or self._current.witness != listing.witness(listing.latest):
                self._current = self._load(listing, listing.latest)
            return self._current.snapshot

    def history(self) -> list[Version]:
        return self._commits.history()

    def find(self, kind: str, point: str) -> Version:
        if kind in ("branch", "tag"):
            message = "a Delta table has no branches or tags"
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, "Only Iceberg tables have them.")
        return self._commits.numbered(point) if kind == "snapshot" else self._commits.at_time(float(point))

    def was_named(self, column_id: str, name: str) -> bool:
        """An id is made from a physical name, which is either unique or the column's first name."""
        return column_id in self.snapshot().by_id

    def is_mirrored(self) -> bool:
        """Return whether UniForm derives other formats' metadata from this log. It blocks."""
        self.snapshot()
        assert self._current and self._current.state.metadata
        return bool(dict(self._current.state.metadata.get("configuration") or ()).get(_MIRRORS))

    def outlives(self, old: Snapshot) -> bool:
        witness = _witnesses[old]
        return _same(witness, self._store.head(witness.path))

    def _is_latest(self, loaded: _Loaded) -> bool:
        """Commits are cleaned up oldest first, so while one is there, so is any that followed it."""
        paths = log.commit_path(loaded.state.version + 1), loaded.witness.path
        following, own = self._store.map(self._store.head, paths)
        return following is None and _same(loaded.witness, own)

    def _past_snapshot(self, version: str) -> Snapshot:
        number = int(version) if version.isascii() and version.isdecimal() and len(version) <= 20 else -1
        if (known := self._past.get(str(number))) and self.outlives(known):
            return known
        with self._lock:
            listing = LogListing(self._store)
            if number not in listing.readable():
                message = f'the Delta table "{self.location.url}" has no version {version!r}'
                raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "pgmoor.snapshots lists those that remain.")
            return self._past.keep(str(number), self._load(listing, number).snapshot)

    def _load(self, listing: LogListing, version: int) -> _Loaded:
        url = self._store.url(log.FOLDER)
        earlier = self._current
        if earlier and (
            earlier.state.version > version or listing.commits.get(earlier.state.version) != earlier.witness
        ):
            earlier = None
        state = self._replay(listing, version, earlier.state if earlier else LogState())
        with log.parsing(url):
            if state.protocol is None or state.metadata is None:
                raise ValueError(f"version {version} has no {'metadata' if state.protocol else 'protocol'}")
            schema.check_protocol(state.protocol, self.location.url)
            members = schema.members(state.protocol, state.metadata, self.location.url)
            table_id = str(state.metadata["id"]) if state.metadata.get("id") else None
            alike = earlier and (earlier.state.protocol, earlier.state.metadata) == (state.protocol, state.metadata)
            files = earlier.files if earlier and alike else AddedFiles(self._store, members, table_id)
            columns = tuple(member.column for member in members)
            found = files.describe(state.adds)
            comment = str(state.metadata["description"]) if state.metadata.get("description") else None
        witness = listing.witness(version)
        definition = digest([member.node for member in members])
        label = f"{version}+{digest(table_id, definition, witness.size, witness.identity)}"
        snapshot = Snapshot(
            columns, found, label, self.location, comment, files.inspect, table_id=table_id, definition=definition
        )
        _witnesses[snapshot] = witness
        return _Loaded(witness, state, files, snapshot)

    def _replay(self, listing: LogListing, version: int, earlier: LogState) -> LogState:
        """Replay the log from an earlier state, unless a checkpoint saves reading many commits."""
        state = replace(earlier, adds=dict(earlier.adds))
        checkpoint = max((each for each in listing.checkpoints if each <= version), default=-1)
        between = range(state.version + 1, checkpoint + 1)
        is_near = state.version >= 0 and len(between) <= _COMMITS_AT_ONCE
        if between and not (is_near and all(n in listing.commits for n in between)):
            state = LogState(checkpoint)
            state.apply(self._store, listing.checkpoints[checkpoint], True)
        numbers = range(state.version + 1, version + 1)
        for number in numbers:
            if number not in listing.commits:
                raise log.damaged(self._store.url(log.FOLDER), f"the commit of version {number} is missing")
        state.apply(self._store, [listing.commits[n] for n in numbers], False)
        state.version = version
        return state


def _same(listed: Object, found: Object | None) -> bool:
    """Compare without the time, which a listing may give more exactly than a HEAD does."""
    return found is not None and (found.size, found.identity) == (listed.size, listed.identity)
