"""The files that a file name, folder or glob stands for."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.local import describe, file_errors
from pgmoor.storage.locations import Location
from pgmoor.storage.remote import resolve
from pgmoor.storage.store import Store

_MAGIC = re.compile(r"[*?[]")
# Reading the data files of these without their metadata would bring deleted rows back.
_TABLE_MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_ss": "Fuse"}


class Entry(NamedTuple):
    path: str  # the engine's
    size: int
    identity: str


class Listing:
    """A location that exists as written is never taken for a glob."""

    def __init__(self, location: Location) -> None:
        self.location = self.root = location  # the root is what has to be readable
        self._pattern: list[str] = []
        parts = location.path.split("/")
        first = next((index for index, part in enumerate(parts) if _MAGIC.search(part)), None)
        if first is not None and location.scheme not in ("fs", "http", "https"):
            self._pattern = parts[first:]
            self.root = replace(location, url=f"{location.scheme}://{location.bucket}/{'/'.join(parts[:first])}")
        self._store = Store.open(self.root)
        self._is_folder = location.url.endswith("/") or bool(self._pattern)

    def entries(self) -> list[Entry]:
        """In path order."""
        if self.location.is_local:
            with file_errors():
                return _local_entries(self.location)
        store = self._store
        found = [single] if not self._is_folder and (single := store.head("")) else []
        if not found:
            objects = store.list()
            chosen = self._choose([each.path for each in objects])
            found = [each for each in objects if each.path in chosen]
        return [Entry(store.engine_path(each.path, each.size, each.identity), *each[1:3]) for each in found]

    def relative(self, entry: Entry) -> str:
        """The path below the folder, or below the last one that a glob spells out. A lone file's is its name."""
        if not self.location.is_local:
            return resolve(entry.path)[1].path or self.location.path.rpartition("/")[2]
        root = self.location.url.rstrip("/")
        while not entry.path.startswith(f"{root}/") and root:
            root = root.rpartition("/")[0]
        return entry.path[len(root) + 1 :]

    def _choose(self, paths: list[str]) -> set[str]:
        exact = "/".join(self._pattern)
        literal = any(f"{path}/".startswith(f"{exact}/") for path in paths)
        pattern = [glob.escape(part) for part in self._pattern] if literal else self._pattern
        spelled_out = {part for part in self._pattern if part[0] in "._"}
        chosen = set()
        for path in paths:
            parts = path.split("/")
            if (depth := _matched(parts, pattern)) is None:
                continue
            for index in range(depth, len(parts)):
                _refuse_table(self._store.url("/".join(parts[:index])), parts[index])
            named = literal or not pattern or pattern[-1].startswith("_")
            if not any(map(_is_marker, [*parts[depth:], *(() if named else set(parts[:depth]) - spelled_out)])):
                chosen.add(path)
        # Some writers mark a folder with an empty object of its name.
        return chosen - {path[: match.start()] for path in paths for match in re.finditer("/", path)}


def _matched(parts: Sequence[str], pattern: Sequence[str]) -> int | None:
    """How many leading parts name a file or folder that the glob matches, at the least."""
    reached = {0}
    for each in pattern:
        if each == "**":
            reached = set(range(min(reached), len(parts))) if reached else reached
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatch.fnmatchcase(parts[at], each)}
    return min(reached, default=None)


def _local_entries(location: Location) -> list[Entry]:
    matches = map(location.confine, _matches(location))
    paths = {path for match in matches for path in (_walk(location, match) if os.path.isdir(match) else [match])}
    return [Entry(*found[:3]) for path in sorted(paths) if (found := describe(path, path))]


def _matches(location: Location) -> list[str]:
    url = location.confine(location.url)
    if os.path.exists(url) or not _MAGIC.search(url):
        return [url]
    root = next(parent for parent in PurePath(url).parents if os.path.isdir(parent))
    pattern = PurePath(url).relative_to(root)
    if location.fence:  # level by level, so that the glob never looks into a folder outside
        for depth in range(1, len(pattern.parts) + (pattern.name == "**")):
            for folder in glob.iglob(os.path.join(*pattern.parts[:depth], ""), root_dir=root, recursive=True):
                location.confine(os.path.join(root, folder))
    spelled_out = {part for part in pattern.parts if part[0] in "._"}
    return [
        os.path.join(root, match)
        for match in glob.iglob(str(pattern), root_dir=root, recursive=True)
        if pattern.name.startswith("_") or not any(map(_is_marker, set(PurePath(match).parts) - spelled_out))
    ]


def _is_marker(name: str) -> bool:
    """What writers leave beside their data: _SUCCESS, _temporary, checksums. _key=value is a partition."""
    return name.startswith(".") or name.endswith(".crc") or (name.startswith("_") and "=" not in name)


def _refuse_table(folder: str, child: str) -> None:
    if kind := _TABLE_MARKERS.get(child) or (child.endswith(".metadata.json") and "Iceberg"):
        raise SqlError(
            SqlState.FEATURE_NOT_SUPPORTED,
            f'"{folder}" belongs to a table in the {kind} format, and cannot be read as plain files',
            "Its Parquet files may hold deleted rows. To read them anyway, name them with a glob.",
        )


def _walk(location: Location, folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a symbolic link to a parent
        return
    with os.scandir(folder) as listing:
        children = list(listing)
    for child in children:
        _refuse_table(folder, child.name)
        if not _is_marker(child.name):
            if child.is_symlink():
                location.confine(child.path)
            yield from _walk(location, child.path, above | {real}) if child.is_dir() else [child.path]
