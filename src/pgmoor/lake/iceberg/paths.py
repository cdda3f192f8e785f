"""This module leads from the paths that metadata records to the files that may be read.

A table reaches no further than its bucket, or on the server's disk its warehouse, and never out of a named storage.
"""

import os
import re
from dataclasses import replace
from urllib.parse import unquote

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.locations import Location
from pgmoor.storage.opening import store_for

Parts = tuple[str, ...]  # the first is "scheme://bucket", or "" for an absolute local path

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?://([^/]*))?(/.*)?", re.DOTALL)
_SCHEMES = {"s3a": "s3", "s3n": "s3", "gs": "gcs"} | dict.fromkeys(("abfs", "abfss", "wasb", "wasbs"), "azblob")


def split(path: str) -> Parts:
    origin: Parts = ("",) if path.startswith("/") else ()
    if url := _URL.fullmatch(path):
        scheme = url[1].lower()
        host = url[2] or ""
        path = url[3] or ""
        scheme = _SCHEMES.get(scheme, scheme)
        if scheme == "file":  # writers put a relative path's first folder in the place of the host
            origin = ("" if host == "localhost" else host,)
        else:
            origin = (f"{scheme}://{host.partition('@')[0] if scheme == 'azblob' else host}",)
        if scheme in ("http", "https"):
            path = unquote(path)
    return (*origin, *(part for part in path.split("/") if part not in ("", ".")))


def spelled(prefix: str) -> str:
    """Return the beginning of a URL, as a location would spell it."""
    if "://" not in prefix:
        return _SCHEMES.get(prefix, prefix)
    return "/".join(split(prefix)) + ("/" if prefix.endswith("/") and not prefix.endswith("://") else "")


def parts_of(location: Location) -> Parts:
    return split(os.path.realpath(location.url) if location.is_local and "/.." in location.url else location.url)


class Reach:
    """A `Reach` bounds what one table's metadata may name. The store is that of the whole bucket or disk."""

    def __init__(self, location: Location, folder: Parts, warehouse: Parts | None = None) -> None:
        self.store = store_for(replace(location, url=folder[0] + "/"))
        if location.fence:
            self._limit = split(location.fence)
        elif not location.is_local:
            self._limit = folder[:1]
        else:  # Hive's layout is warehouse/database.db/table
            self._limit = warehouse or (folder[:-2] if len(folder) > 3 and folder[-2].endswith(".db") else folder)

    def path(self, parts: Parts) -> str:
        if parts[: len(self._limit)] != self._limit or ".." in parts:
            limit = "/".join(self._limit)
            message = f'the Iceberg table names the file {"/".join(parts)!r}, which is outside "{limit}/"'
            hint = "Copy the file into the table's folder, or rewrite the table so that it holds all its files."
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, hint)
        return "/".join(parts[1:])


class Paths:
    """This follows a table that was copied: its metadata folder was at `recorded`, and is at `actual`."""

    def __init__(self, reach: Reach, recorded: Parts = (), actual: Parts = ()) -> None:
        while recorded and actual and recorded[-1] == actual[-1]:
            recorded, actual = recorded[:-1], actual[:-1]
        self.store = reach.store
        self.move = recorded, actual
        self._reach = reach
        self._tidied: set[str] = set()

    def resolve(self, recorded: str) -> str:
        parts = split(recorded)
        old, new = self.move
        is_relative = bool(parts[0]) and "://" not in parts[0]
        if parts[: len(old)] == old and (old or is_relative):
            parts = (*new, *parts[len(old) :])
        path = self._reach.path(parts)
        if "//" in recorded.partition("://")[2] and not self.store.location.is_local:
            self._require_tidy(recorded, path)
        return path

    def _require_tidy(self, recorded: str, path: str) -> None:
        """Hadoop stores a//b as a/b. Other writers keep the key as it is, and obstore cannot ask for that."""
        folder = recorded.rpartition("//")[0]
        if folder not in self._tidied and self.store.head(path) is None:
            message = f'the Iceberg table names the file {recorded!r}, and a key that holds "//" cannot be read'
            hint = "Remove the slash at the end of the table's location, and have its writer rewrite the files."
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint)
        self._tidied.add(folder)
