"""This module finds the current metadata without a catalog. Where the folder's files leave a doubt, it is refused."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg import versions
from pgmoor.lake.iceberg.metadata import Metadata, load_json
from pgmoor.lake.iceberg.paths import Paths, Reach, parts_of, split
from pgmoor.lake.iceberg.versions import SUFFIXES
from pgmoor.storage.local import file_errors
from pgmoor.storage.locations import Location
from pgmoor.storage.opening import store_for
from pgmoor.storage.store import Object

HINT = "version-hint.text"
_ONE_PAGE = 1000  # of a listing. A larger folder that has a hint is not listed for every query.
_LISTING_SECONDS = 30.0
_MAX_HINT_BYTES = 1024


class Current(NamedTuple):
    metadata: Metadata
    paths: Paths


def names_iceberg(location: Location) -> bool:
    return location.scheme == "iceberg" or location.path.endswith(SUFFIXES)


def has_hint(location: Location) -> bool:
    """Look for the version hint, for where there is no listing. It blocks."""
    return store_for(location).head(f"metadata/{HINT}") is not None


class TableFolder:
    def __init__(self, location: Location) -> None:
        parts = parts_of(location)
        self._location = location
        self._file = parts[-1] if parts[-1].endswith(SUFFIXES) else None
        self._parts = parts[:-1] if self._file else (*parts, "metadata")
        self._root = self._parts[:-1] if self._parts[-1] == "metadata" else self._parts
        self._reach = Reach(location, self._root)
        self._store = self._reach.store
        self._suffix = SUFFIXES[0]
        self._latest: tuple[tuple[object, Sequence[str]], Current] | None = None
        self._is_large = False
        self._next_listing = 0.0  # until then, a hint is trusted alone

    def current(self) -> Current:
        if self._file:
            return self._settle([self._require(self._file)], [])
        hint = self._store.get(self._path(HINT), _MAX_HINT_BYTES)
        text = (hint or b"").decode("utf-8-sig", errors="replace").strip()
        if text and time.monotonic() < self._next_listing and (hinted := self._hinted(text)):
            return self._settle([hinted], [])
        try:
            listed = self._list()
        except SqlError as error:  # a web server, or keys that may only get
            refused = error.sqlstate in (SqlState.UNDEFINED_FILE, SqlState.INSUFFICIENT_PRIVILEGE)
            hinted = self._hinted(text) if refused and text else None
            if not hinted:
                raise
            self._next_listing = time.monotonic() + _LISTING_SECONDS
            return self._settle([hinted], [])
        if not listed:
            message = f'there is no Iceberg metadata in "{self._location.url}"'
            raise SqlError(SqlState.UNDEFINED_FILE, message, "Name the folder that holds the folder metadata.")
        last, others = versions.candidates(self._location.url, [*listed], text)
        current = self._settle([listed[name] or self._require(name) for name in last], others, listed)
        if text and len(last) == 1 and versions.is_hinted(last[0], text) and self._is_large:
            self._next_listing = time.monotonic() + _LISTING_SECONDS
        return current

    def _settle(
        self, last: Sequence[Object], others: Sequence[str], listed: Mapping[str, Object | None] | None = None
    ) -> Current:
        """Return the one of the `last` files that follows the rest, unless any of the `others` casts a doubt on it."""
        seen = [(file.path, file.size, file.identity) for file in last], others
        latest = self._latest
        if latest and latest[0][0] == seen[0] and (not others or latest[0][1] == others):
            return latest[1]
        url = self._location.url
        metadata = versions.newest(url, [self._parse(file.path, self._store.require(file.path)) for file in last])
        # Only files that the newest does not name as its forerunners can be another table's.
        unnamed = [name for name in others if name not in metadata.earlier]
        strays = {name: (listed or {})[name] or self._store.head(self._path(name)) for name in unnamed}
        for name in versions.suspects({name: file.mtime for name, file in strays.items() if file}):
            if data := self._store.get(path := self._path(name)):  # it may just have been cleaned up
                versions.check_stray(url, metadata, self._parse(path, data))
        current = Current(metadata, self._paths(metadata))
        self._latest = seen, current
        return current

    def _path(self, name: str) -> str:
        return self._reach.path((*self._parts, name))

    def _parse(self, path: str, data: bytes) -> Metadata:
        url = self._store.url(path)
        return Metadata(url, load_json(url, data))

    def _paths(self, metadata: Metadata) -> Paths:
        recorded = split(metadata.location)
        commit = metadata.current or next(iter(metadata.commits.values()), None)
        if recorded == self._root or commit is None:
            return Paths(self._reach)
        sample = split(commit.manifest_list or next(iter(commit.manifests), ""))
        return Paths(self._reach, sample[:-1], self._parts)

    def _hinted(self, hint: str) -> Object | None:
        return self._numbered(int(hint)) if hint.isdecimal() else self._named(hint)

    def _require(self, name: str) -> Object:
        return self._store.require_head(self._path(name))

    def _named(self, hint: str) -> Object | None:
        names = [hint] if hint.endswith(SUFFIXES) else [hint + suffix for suffix in SUFFIXES]
        return next(filter(None, (self._store.head(self._path(name)) for name in names)), None)

    def _numbered(self, number: int) -> Object | None:
        """The hint is written after the commit, so it may lag. Then the listing decides."""
        for suffix in dict.fromkeys((self._suffix, *SUFFIXES)):
            paths = [self._path(f"v{each}{suffix}") for each in (number, number + 1)]
            hinted, later = self._store.map(self._store.head, paths)
            if hinted:
                self._suffix = suffix
                return None if later else hinted
        return None

    def _list(self) -> dict[str, Object | None]:
        """Return the metadata files by name. On disk, names alone are much quicker to get."""
        folder = "/".join(self._parts[1:])
        found: dict[str, Object | None]
        if self._location.is_local:
            with file_errors():
                path = self._store.url(folder)
                found = dict.fromkeys(sorted(os.listdir(path))) if os.path.isdir(path) else {}
        else:
            found = {file.path.rpartition("/")[2]: file for file in self._store.list(folder, recursive=False)}
        self._is_large = len(found) > _ONE_PAGE
        return {name: file for name, file in found.items() if name.endswith(SUFFIXES) and not name.startswith(".")}
