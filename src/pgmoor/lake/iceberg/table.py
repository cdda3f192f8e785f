"""This module reads an Iceberg table. While its metadata stays the same, so does the Snapshot."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg.bounds import Buckets, FileStatistics
from pgmoor.lake.iceberg.deletes import Deletes
from pgmoor.lake.iceberg.failures import parsing
from pgmoor.lake.iceberg.folder import Current, TableFolder
from pgmoor.lake.iceberg.manifests import DATA, Listed, ManifestEntry, read_manifests
from pgmoor.lake.iceberg.metadata import Commit, Metadata
from pgmoor.lake.iceberg.projection import Projection
from pgmoor.lake.keeping import PastSnapshots
from pgmoor.lake.snapshot import DataFile, Snapshot, Version, current_at, digest, find_in_history
from pgmoor.storage.locations import Location
from pgmoor.storage.store import Store

_anchors: WeakKeyDictionary[Snapshot, tuple[Store, str]] = WeakKeyDictionary()  # it may outlast its table's object


class _Loaded(NamedTuple):
    current: Current
    commit: Commit | None
    kinds: dict[int, str]  # by which its partitions' values were read
    manifests: Listed
    projection: Projection
    deletes: Deletes
    snapshot: Snapshot


class IcebergTable:
    """A version is a snapshot's id. Under another schema than the snapshot's own, it is `id+schema`."""

    def __init__(self, location: Location) -> None:
        self._current: Callable[[], Current]
        if location.scheme == "iceberg":
            from pgmoor.lake.iceberg.catalogs import CatalogTable

            self._current = CatalogTable(location).current
        else:
            self._current = TableFolder(location).current
        self._lock = threading.Lock()
        self._latest: _Loaded | None = None
        self._past = PastSnapshots()
        self._grounds: WeakKeyDictionary[Snapshot, object] = WeakKeyDictionary()  # of past snapshots

    def snapshot(self, version: str | None = None) -> Snapshot:
        current = self._current()
        if version is not None:
            return self._past_snapshot(current, version)
        if (latest := self._latest) and latest.current is current:
            return latest.snapshot
        with self._lock:
            if not self._latest or self._latest.current is not current:
                self._latest = self._load(current, current.metadata.current, current.metadata.schema_id)
            return self._latest.snapshot

    def history(self) -> list[Version]:
        return self._current().metadata.history()

    def find(self, kind: str, point: str) -> Version:
        metadata = self._current().metadata
        found: str | None = point
        if kind in ("branch", "tag"):
            found = metadata.refs.get((kind, point))
        elif kind != "snapshot" and metadata.log:  # the log says what was current when, also across a rollback
            entry = current_at(metadata.log, float(point), lambda entry: entry[0] / 1000)
            found = entry[1] if entry else None
        elif kind != "snapshot":
            version = find_in_history(metadata.history(), kind, point)
            found = version.id if version else None
        if (commit := metadata.commits.get(found or "")) is None:
            raise _unknown(metadata, kind, point)
        # As in Spark, a branch has the table's present columns, and anything else those of its time.
        if kind == "branch" and commit.schema != metadata.schema_id:
            return replace(commit.version, id=f"{commit.version.id}+{metadata.schema_id}")
        return commit.version

    def was_named(self, column_id: str, name: str) -> bool:
        return self._current().metadata.was_named(column_id, name)

    def outlives(self, old: Snapshot) -> bool:
        anchor = _anchors.get(old)
        return anchor is None or anchor[0].head(anchor[1]) is not None

    def _past_snapshot(self, current: Current, version: str) -> Snapshot:
        id, _, schema = version.partition("+")
        commit = current.metadata.commits.get(id)
        if commit is None or (schema and not (schema.isdecimal() and int(schema) in current.metadata.schemas)):
            raise _unknown(current.metadata, "snapshot", version)
        with self._lock:
            grounds = _reading(current), commit
            if (known := self._past.get(version)) and self._grounds[known] == grounds:
                return known
            snapshot = self._load(current, commit, int(schema or commit.schema)).snapshot
            self._grounds[snapshot] = grounds
            return self._past.keep(version, snapshot)

    def _load(self, current: Current, commit: Commit | None, schema_id: int) -> _Loaded:
        metadata, paths = current
        earlier = self._latest
        store = paths.store
        with parsing(metadata.url):
            definition = *metadata.fields(schema_id), metadata.name_mapping
            kinds = metadata.partition_kinds(schema_id)
        if earlier and (_reading(earlier.current), earlier.kinds) != (_reading(current), kinds):
            earlier = None
        manifests = read_manifests(metadata, commit, schema_id, paths, earlier.manifests if earlier else {})
        entries = [entry for listed in manifests.values() for entry in listed]
        by_path = {entry.engine_path: entry for entry in entries}
        if earlier and earlier.projection.definition == definition:
            projection = earlier.projection.forget_all_but(by_path)
        else:
            projection = Projection(store, *definition)

        def describe(entry: ManifestEntry, deletes: Deletes | None = None) -> DataFile:
            statistics = FileStatistics(entry, projection.nodes)
            deleted = deletes.by_position(entry) if deletes else None
            superseded = deletes.by_key(entry) if deletes else None
            return DataFile(
                entry.engine_path,
                entry.identity,
                entry.size,
                entry.rows,
                projection.listed,
                statistics,
                deleted,
                superseded,
            )

        data = [entry for entry in entries if entry.content == DATA]
        deletes = Deletes(store, entries, projection, describe, earlier.deletes if earlier else None)
        snapshot = Snapshot(
            projection.columns,
            tuple(describe(entry, deletes) for entry in data),
            f"{commit.version.id if commit else ''}+{digest(metadata.uuid, definition, commit)}",
            store.location,
            metadata.comment,
            partial(projection.inspect, by_path),
            may_equal=Buckets(data, projection.nodes),
            table_id=metadata.uuid,
            definition=digest(definition),
        )
        if commit and commit.manifest_list:  # expiring a snapshot deletes this file
            _anchors[snapshot] = store, paths.resolve(commit.manifest_list)
        return _Loaded(current, commit, kinds, manifests, projection, deletes, snapshot)


def _reading(current: Current) -> object:
    """Nothing that was read of a table is used once this has changed."""
    return current.metadata.uuid, current.metadata.name_mapping, current.paths.store, current.paths.move


def _unknown(metadata: Metadata, kind: str, point: str) -> SqlError:
    if kind in ("branch", "tag"):
        names = ", ".join(repr(name) for each, name in metadata.refs if each == kind) or "none"
        message, hint = f"the table has no {kind} {point!r}", f"It has: {names}."
    else:
        message = "no historical data found at the given point"
        hint = "pgmoor.snapshots() lists the snapshots that remain. Give an id in full."
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint)
