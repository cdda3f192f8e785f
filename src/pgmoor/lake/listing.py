"""The files at a location on the server's own disk."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import unquote

from pgmoor.errors import SqlError, SqlState

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_MAGIC = re.compile(r"[*?[]")
# Reading the data files of these without their metadata would bring deleted rows back.
_TABLE_MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_ss": "Fuse"}


class Entry(NamedTuple):
    path: str
    size: int
    identity: str


def local_path(location: str) -> str:
    """The absolute path or glob for a plain path or a file:// URL."""
    path = location
    if scheme := _SCHEME.match(location):
        if scheme[1].lower() != "file":
            raise SqlError(
                SqlState.FEATURE_NOT_SUPPORTED,
                f"{scheme[0]} locations are not supported",
                "Give a path on the server, or a file:// URL.",
            )
        path = unquote(location[scheme.end() :]).removeprefix("localhost")
        if not path.startswith("/"):
            raise SqlError(
                SqlState.INVALID_PARAMETER_VALUE, "a file:// URL needs an absolute path", "Write file:///path/to/data."
            )
    if not path or "\0" in path:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "the location is not a path", "Name a file, folder or glob.")
    return str(PurePath(os.getcwd(), path))


def entry(path: str) -> Entry | None:
    """None unless a regular file is there: opening a pipe would hang."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    identity = f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    return Entry(path, status.st_size, identity) if stat.S_ISREG(status.st_mode) else None


def list_files(location: str) -> list[Entry]:
    """In path order. A location that exists as written is never taken for a glob."""
    paths = {path for match in _matches(location) for path in (_walk(match) if os.path.isdir(match) else [match])}
    return [found for path in sorted(paths) if (found := entry(path))]


def _matches(location: str) -> list[str]:
    if os.path.exists(location) or not _MAGIC.search(location):
        return [location]
    root = next(parent for parent in PurePath(location).parents if os.path.isdir(parent))
    pattern = PurePath(location).relative_to(root)
    spelled_out = {part for part in pattern.parts if part[0] in "._"}
    return [
        os.path.join(root, match)
        for match in glob.iglob(str(pattern), root_dir=root, recursive=True)
        if pattern.name.startswith("_") or not any(map(_is_marker, set(PurePath(match).parts) - spelled_out))
    ]


def _is_marker(name: str) -> bool:
    """What writers leave beside their data: _SUCCESS, _temporary, checksums. _key=value is a partition."""
    return name.startswith(".") or name.endswith(".crc") or (name.startswith("_") and "=" not in name)


def _walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a symbolic link to a parent
        return
    with os.scandir(folder) as listing:
        children = list(listing)
    for child in children:
        if kind := _TABLE_MARKERS.get(child.name) or (child.name.endswith(".metadata.json") and "Iceberg"):
            raise SqlError(
                SqlState.FEATURE_NOT_SUPPORTED,
                f'"{folder}" belongs to a table in the {kind} format, which is not supported',
                "Its Parquet files may hold deleted rows. To read them anyway, name them with a glob.",
            )
        if not _is_marker(child.name):
            yield from _walk(child.path, above | {real}) if child.is_dir() else [child.path]
