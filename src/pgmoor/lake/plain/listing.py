"""This module lists the files that a file name, folder or glob stands for."""

import fnmatch
import glob
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.ownership import Owner, owner_above, owner_among
from pgmoor.lake.plain import commits, databricks
from pgmoor.storage.local import describe, file_errors
from pgmoor.storage.locations import Location
from pgmoor.storage.opening import store_for
from pgmoor.storage.remote import resolve

_RECHECK_SECONDS = 60
_MOST_LISTINGS = 10


class ListedFile(NamedTuple):
    path: str  # the engine's
    size: int
    identity: str


class Listing:
    """A location that exists as written is never taken for a glob.

    A folder that belongs to a table is refused. Files that are named, or matched by a glob, are taken at their word.
    """

    def __init__(self, location: Location) -> None:
        self.location = self.root = location  # the root is what has to be readable
        self._pattern: list[str] = []
        parts = location.path.split("/")
        first = next((index for index, part in enumerate(parts) if glob.has_magic(part)), None)
        if first is not None and location.scheme not in ("fs", "http", "https"):
            self._pattern = parts[first:]
            self.root = replace(location, url=f"{location.scheme}://{location.bucket}/{'/'.join(parts[:first])}")
        self._store = store_for(self.root)
        self._is_folder = location.url.endswith("/") or bool(self._pattern)
        self._last: tuple[object, set[str]] | None = None  # what was there, and the paths chosen from it

    def entries(self) -> list[ListedFile]:
        """List the files in path order."""
        for _ in range(_MOST_LISTINGS):
            with suppress(commits.MovedOn):
                if not self.location.is_local:
                    return self._remote_entries()
                with file_errors():
                    return self._local_entries()
        message = f'"{self.location.url}" was being written to each time that it was listed'
        raise SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the transaction again.")

    def _remote_entries(self) -> list[ListedFile]:
        store = self._store
        single = None if self._is_folder else store.head("")
        if single:
            found = [single]
        else:
            objects = store.list()
            paths = [each.path for each in objects]
            chosen = self._unless_known(paths, lambda: self._choose(paths))
            found = [*commits.visible([each for each in objects if each.path in chosen], paths, store.get)]
        return [ListedFile(store.engine_path(each.path, each.size, each.identity), *each[1:3]) for each in found]

    def relative(self, entry: ListedFile) -> str:
        """Return the path below the folder, or below the last one that a glob spells out, or a lone file's name."""
        if not self.location.is_local:
            return resolve(entry.path)[1].path or self.location.path.rpartition("/")[2]
        root = self.location.url.rstrip("/")
        while not entry.path.startswith(f"{root}/") and root:
            root = root.rpartition("/")[0]
        return entry.path[len(root) + 1 :]

    def _unless_known(self, listed: object, choose: Callable[[], set[str]]) -> set[str]:
        if (last := self._last) is None or last[0] != listed:
            last = self._last = listed, choose()
        return last[1]

    def _choose(self, paths: list[str]) -> set[str]:
        exact = "/".join(self._pattern)
        literal = any(f"{path}/".startswith(f"{exact}/") for path in paths)
        pattern = [glob.escape(part) for part in self._pattern] if literal else self._pattern
        spelled_out = {part for part in self._pattern if part[0] in "._"}
        named = literal or not pattern or pattern[-1].startswith("_")
        chosen = set()
        folders = set()
        below: dict[str, str] = {}  # each with the part of its path that a walk would see
        for path in paths:
            parts = path.split("/")
            if (depth := _matched(parts, pattern)) is None:
                continue
            if not named and any(map(_is_marker, set(parts[:depth]) - spelled_out)):
                continue
            marker = next((at for at in range(depth, len(parts)) if _is_marker(parts[at])), None)
            if depth < len(parts):
                below[path] = path if marker is None else "/".join(parts[: marker + 1])
                folders.add(self._store.url("/".join(parts[:depth])).rstrip("/") + "/")
            if marker is None:
                chosen.add(path)
        if folders:
            self._refuse_tables(paths, below, folders)
        # Some writers mark a folder with an empty object of its name.
        chosen -= {path[: match.start()] for path in paths for match in re.finditer("/", path)}
        return chosen - databricks.uncommitted([*below], self._store.get_immutable)

    def _refuse_tables(self, paths: list[str], below: Mapping[str, str], folders: set[str]) -> None:
        """`below` are those of the listed paths that lie in the matched folders."""
        url = self.root.url
        _refuse(self.location, owner_among(url, below.values()))
        for owner in {owner_among(url, [path]) for path in set(paths).difference(below)}:
            if owner and any(folder.startswith(f"{owner.url}/") for folder in folders):
                _refuse(self.location, owner)
        _refuse_inside_table(self.root, time.monotonic() // _RECHECK_SECONDS)

    def _local_entries(self) -> list[ListedFile]:
        location = self.location
        matches = [*map(location.confine, _matches(location))]
        walked = {match: sorted(_walk(location, match)) for match in matches if os.path.isdir(match)}
        in_folders = self._unless_known(walked, lambda: self._choose_local(walked))
        paths = in_folders.union(match for match in matches if match not in walked)
        files = [found for path in sorted(paths) if (found := describe(path, path))]
        below = (path for each in walked.values() for path in each)
        return [ListedFile(*found[:3]) for found in commits.visible(files, below, self._read_marker)]

    def _read_marker(self, path: str) -> bytes | None:
        try:
            return store_for(replace(self.location, url="/")).get(path[1:])
        except SqlError as error:
            if error.sqlstate != SqlState.UNDEFINED_FILE:
                raise
            return None

    def _choose_local(self, walked: Mapping[str, list[str]]) -> set[str]:
        location = self.location
        below = [path[1:] for paths in walked.values() for path in paths]
        _refuse(location, owner_among("/", below))
        for folder in {os.path.dirname(folder): folder for folder in walked}.values():
            _refuse(location, owner_above(replace(location, url=folder)))
        hidden = databricks.uncommitted(below, store_for(replace(location, url="/")).get_immutable)
        return {f"/{path}" for path in below if path not in hidden and not _is_marker(path.rpartition("/")[2])}


@lru_cache(maxsize=4096)
def _refuse_inside_table(folder: Location, _period: float) -> None:
    """It costs requests, so a folder that is nobody's is not asked about again in the same period."""
    _refuse(folder, owner_above(folder))


def _refuse(location: Location, owner: Owner | None) -> None:
    if owner:
        raise owner.refusal(location.url)


def _matched(parts: Sequence[str], pattern: Sequence[str]) -> int | None:
    """Count how many leading parts name a file or folder that the glob matches, at the least."""
    reached = {0}
    for each in pattern:
        if each == "**":
            reached = set(range(min(reached), len(parts))) if reached else reached
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatch.fnmatchcase(parts[at], each)}
    return min(reached, default=None)


def _matches(location: Location) -> list[str]:
    url = location.confine(location.url)
    if os.path.exists(url) or not glob.has_magic(url):
        return [url]
    root = next(parent for parent in PurePath(url).parents if os.path.isdir(parent))
    pattern = PurePath(url).relative_to(root)
    if location.fence:  # level by level, so that the glob never looks into a folder outside
        levels = len(pattern.parts) if pattern.name == "**" else len(pattern.parts) - 1
        for depth in range(1, levels + 1):
            for folder in glob.iglob(os.path.join(*pattern.parts[:depth], ""), root_dir=root, recursive=True):
                location.confine(os.path.join(root, folder))
    spelled_out = {part for part in pattern.parts if part[0] in "._"}
    matches = glob.glob(str(pattern), root_dir=root, recursive=True)
    if not pattern.name.startswith("_"):
        matches = [match for match in matches if not any(map(_is_marker, set(PurePath(match).parts) - spelled_out))]
    return [os.path.join(root, match) for match in matches]


def _is_marker(name: str) -> bool:
    """Writers leave markers beside their data: _SUCCESS, _temporary, checksums. _key=value is a partition."""
    return name.startswith(".") or name.endswith(".crc") or (name.startswith("_") and "=" not in name)


def _walk(location: Location, folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield the files, and the markers among them. A marker that is a folder is not entered."""
    real = os.path.realpath(folder)
    if real in above:  # a symbolic link to a parent
        return
    with os.scandir(folder) as listing:
        children = list(listing)
    for child in children:
        if _is_marker(child.name):
            yield child.path
            continue
        if child.is_symlink():
            location.confine(child.path)
        yield from _walk(location, child.path, above | {real}) if child.is_dir() else [child.path]
