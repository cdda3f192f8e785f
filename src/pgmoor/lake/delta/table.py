"""A Delta table's folder. An unchanged table costs two requests, which are sent together."""

import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.delta import log, schema
from pgmoor.lake.delta.files import Files
from pgmoor.lake.delta.log import Action, Listing, State
from pgmoor.lake.snapshot import Snapshot, Version
from pgmoor.storage.locations import Location
from pgmoor.storage.store import Object, Store, in_parallel

_PAST_SNAPSHOTS = 4  # kept, beside the current one
_COMMITS_AT_ONCE = 64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _Loaded(NamedTuple):
    witness: Object
    state: State
    files: Files
    snapshot: Snapshot


def is_delta(location: Location) -> bool:
    store = Store.open(location)
    if location.scheme in ("http", "https") or store.head(""):
        return False
    return bool(store.head(f"{log.FOLDER}/_last_checkpoint") or store.list(log.FOLDER, recursive=False))


class DeltaTable:
    def __init__(self, location: Location) -> None:
        self.location = location
        self._store = Store.open(location)
        self._lock = threading.Lock()
        self._current: _Loaded | None = None
        self._past: dict[int, _Loaded] = {}
        self._witnesses: WeakKeyDictionary[Snapshot, Object] = WeakKeyDictionary()
        self._infos: dict[Object, Action] = {}

    def snapshot(self, version: str | None = None) -> Snapshot:
        if version is not None:
            return self._past_snapshot(version)
        if (current := self._current) and self._is_latest(current):
            return current.snapshot
        with self._lock:
            listing = Listing(self._store)
            if not self._current or self._current.witness != listing.witness(listing.latest):
                self._current = self._load(listing, listing.latest)
            return self._current.snapshot

    def history(self) -> list[Version]:
        listing = Listing(self._store)
        objects = {version: listing.witness(version) for version in listing.readable()}
        infos = {each: self._infos[each] for each in objects.values() if each in self._infos}
        new = [each for version, each in objects.items() if each not in infos and version in listing.commits]
        for start in range(0, len(new), _COMMITS_AT_ONCE):
            batch = new[start : start + _COMMITS_AT_ONCE]
            infos.update(zip(batch, map(self._commit_info, batch, log.read(self._store, batch)), strict=True))
        self._infos = infos
        versions, previous = [], -1
        for version, each in objects.items():
            info = infos.get(each, {})
            with log.parsing(self._store.url(each.path)):
                # As Delta's own readers do: the file's time unless the commit holds one, and never running backwards.
                previous = info.get("inCommitTimestamp") or max(int(each.mtime * 1000), previous + 1)
                moment = _EPOCH + timedelta(milliseconds=previous)
            details = {name: info.get(key) for name, key in (("operation", "operation"), ("engine", "engineInfo"))}
            versions.append(Version(str(version), str(version - 1) if version else None, moment, details))
        return versions[::-1]

    def outlives(self, old: Snapshot) -> bool:
        witness = self._witnesses[old]
        return _same(witness, self._store.head(witness.path))

    def _commit_info(self, commit: Object, data: bytes) -> Action:
        with log.parsing(url := self._store.url(commit.path)):
            actions = log.json_actions(url, data, b'"commitInfo"')
            found: Action = next(filter(None, (action.get("commitInfo") for action in actions)), {})
            return {key: found.get(key) for key in ("inCommitTimestamp", "operation", "engineInfo")}

    def _is_latest(self, loaded: _Loaded) -> bool:
        """Commits are cleaned up oldest first, so while one is there, so is any that followed it."""
        paths = log.commit_path(loaded.state.version + 1), loaded.witness.path
        following, own = (
            map(self._store.head, paths) if self.location.is_local else in_parallel(self._store.head, paths)
        )
        return following is None and _same(loaded.witness, own)

    def _past_snapshot(self, version: str) -> Snapshot:
        number = int(version) if version.isascii() and version.isdecimal() and len(version) <= 20 else -1
        if (loaded := self._past.get(number)) and self.outlives(loaded.snapshot):
            return loaded.snapshot
        with self._lock:
            listing = Listing(self._store)
            if number not in listing.readable():
                message = f'the Delta table "{self.location.url}" has no version {version!r}'
                raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "pgmoor.snapshots lists those that remain.")
            loaded = self._load(listing, number)
            self._past = dict([*self._past.items(), (number, loaded)][-_PAST_SNAPSHOTS:])
            return loaded.snapshot

    def _load(self, listing: Listing, version: int) -> _Loaded:
        url, earlier = self._store.url(log.FOLDER), self._current
        if earlier and (
            earlier.state.version > version or listing.commits.get(earlier.state.version) != earlier.witness
        ):
            earlier = None
        state = self._replay(listing, version, earlier.state if earlier else State())
        with log.parsing(url):
            if state.protocol is None or state.metadata is None:
                raise ValueError(f"version {version} has no {'metadata' if state.protocol else 'protocol'}")
            schema.check_protocol(state.protocol, self.location.url)
            members = schema.members(state.protocol, state.metadata, self.location.url)
            alike = earlier and (earlier.state.protocol, earlier.state.metadata) == (state.protocol, state.metadata)
            files = earlier.files if earlier and alike else Files(self._store, members)
            columns, found = tuple(member.column for member in members), files.describe(state.adds)
            comment = state.metadata.get("description")
        snapshot = Snapshot(
            columns, found, str(version), self.location, str(comment) if comment else None, files.inspect
        )
        self._witnesses[snapshot] = listing.witness(version)
        return _Loaded(listing.witness(version), state, files, snapshot)

    def _replay(self, listing: Listing, version: int, earlier: State) -> State:
        """From an earlier state, unless a checkpoint saves reading many commits."""
        state = replace(earlier, adds=dict(earlier.adds))
        checkpoint = max((each for each in listing.checkpoints if each <= version), default=-1)
        between = range(state.version + 1, checkpoint + 1)
        if between and not (
            state.version >= 0 and len(between) <= _COMMITS_AT_ONCE and all(n in listing.commits for n in between)
        ):
            state = State(checkpoint)
            state.apply(self._store, listing.checkpoints[checkpoint], True)
        numbers = range(state.version + 1, version + 1)
        if (missing := next((n for n in numbers if n not in listing.commits), None)) is not None:
            raise log.damaged(self._store.url(log.FOLDER), f"the commit of version {missing} is missing")
        state.apply(self._store, [listing.commits[n] for n in numbers], False)
        state.version = version
        return state


def _same(listed: Object, found: Object | None) -> bool:
    """Not by the time, which a listing may give more exactly than a HEAD does."""
    return found is not None and (found.size, found.identity) == (listed.size, listed.identity)
