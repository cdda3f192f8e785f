"""This module finds the table that a folder belongs to. Only that table's metadata says which of the files in it count.

Reading them as plain files would bring deleted rows back, and removing any would damage the table.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.locations import Location
from pgmoor.storage.opening import store_for

READABLE = ("Delta", "Fuse", "Iceberg")
SPARK_SINK = "Spark streaming sink"

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_METADATA = r"(?:\.gz)?\.metadata\.json(?:\.gz)?$"  # not enough by itself: other tools name their sidecar files so
# What follows a table's folder in the path of a file that only such a table has. Some of these are also found in a
# partition's folder, which helps where the keys may not look above it.
_SIGNS = {
    "Delta": rf"_delta_log(?:/|$)|deletion_vector_{_UUID}\.bin$",
    "Iceberg": (
        rf"metadata/(?:(?:v?\d+(?:-[^/.]*)?|{_UUID}){_METADATA}|snap-[^/]*\.avro$|[^/]*-m\d+\.avro$)"
        rf"|(?:v\d+|\d+-{_UUID}){_METADATA}|[^/]*{_UUID}[^/]*-deletes\.(?:parquet|puffin)$"
    ),
    "Fuse": r"_ss(?:/|$)|last_snapshot_location_hint(?:_v2)?$",
    "Hudi": r"\.hoodie(?:/|$|_partition_metadata)",
    SPARK_SINK: r"_spark_metadata(?:/|$)",
    "Hive ACID": r"(?:base_0\d{6}|(?:delete_)?delta_0\d{6}_\d{7}(?:_\d{4})?)(?:_v\d+)?/|_orc_acid_version$",
    "Paimon": rf"snapshot/snapshot-\d+$|schema/schema-\d+$|bucket-\d+/data-{_UUID}-\d+\.\w+$",
    "DuckLake": rf"ducklake-{_UUID}(?:-delete)?\.parquet$",
    "Lance": r"_versions/\d+\.manifest$|_latest\.manifest$|(?:data/)?[^/]+\.lance(?:/|$)",
}
_SIGN = re.compile("/(?:" + "|".join(f"({sign})" for sign in _SIGNS.values()) + ")")
# Where to look in a folder that is not listed whole. A name that ends in a slash is listed.
_PROBES = {
    "Delta": "_delta_log/",
    "Iceberg": "metadata/",
    "Fuse": "_ss/",
    "Hudi": ".hoodie/hoodie.properties",
    SPARK_SINK: "_spark_metadata/",
    "Paimon": "schema/schema-0",
}
# Azure answers a token that is for another folder as it does a wrong one.
_DENIED = (SqlState.INSUFFICIENT_PRIVILEGE, SqlState.INVALID_AUTHORIZATION_SPECIFICATION)


class Owner(NamedTuple):
    format: str
    url: str  # of the table's folder, or of the folder in it that gave the table away

    def __str__(self) -> str:
        return f'the {self.format} table at "{self.url}"'

    def refusal(self, url: str) -> SqlError:
        """Return the error for an attempt to read the files at `url` without the table's metadata."""
        if self.format in READABLE:
            cure = "Attach the table's own folder, with no FORMAT, and filter its rows."
        else:
            cure = "pgmoor does not read that format. Have the table's writer copy it to Iceberg, Delta or Parquet."
        message = f'"{url}" cannot be read as plain files: they belong to a table in the {self.format} format'
        hint = f"{cure} To read the files anyway, name them with a glob."
        detail = f'The table is at "{self.url}". Its files may hold rows that were deleted, or never committed.'
        return SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint, detail)


def owner_of(location: Location) -> Owner | None:
    """Return the table that the location is, lies in or holds. It blocks, and lists all that is below the location."""
    paths = (each.path for each in store_for(location).list())
    return owner_among(location.url, paths) or owner_above(location)


def owner_among(url: str, paths: Iterable[str]) -> Owner | None:
    """Return the first table that these paths, relative to the folder `url`, give away. It sends no request."""
    for path in paths:
        if found := _SIGN.search(f"/{path}"):
            assert found.lastindex
            return Owner([*_SIGNS][found.lastindex - 1], f"{url.rstrip('/')}/{path[: found.start()]}".rstrip("/"))
    return None


def owner_above(location: Location) -> Owner | None:
    """Return the nearest table that the location lies in. It blocks for a round of five requests per folder above.

    It looks no further than a storage's folder, and takes what the keys may not see for nobody's.
    """
    root = _root(location)
    by_name = owner_among(root, [f"{location.url.rstrip('/')}/".removeprefix(root)])
    candidates = []
    for folder, child in _folders_above(location):  # Fuse keeps all its files in folders that begin with _
        candidates += [Owner(format, folder) for format in _PROBES if format != "Fuse" or child.startswith("_")]
    return by_name or next(iter(_existing(location, candidates)), None)


def formats_at(location: Location) -> list[str]:
    """Return the formats of the tables that have this very folder as theirs. It blocks for one round of requests."""
    candidates = [Owner(format, location.url.rstrip("/")) for format in _PROBES]
    return [owner.format for owner in _existing(location, candidates)]


def _root(location: Location) -> str:
    return "/" if location.is_local else f"{location.scheme}://{location.bucket}/"


def _folders_above(location: Location) -> Iterator[tuple[str, str]]:
    """Yield each folder above the location, with the name in it that leads there."""
    top = _root(location).removesuffix("/")
    spellings = [location.url]
    fences = [location.fence or top]
    if location.is_local:  # a symbolic link may lead into a table
        spellings = [os.path.normpath(location.url), os.path.realpath(location.url)]
        fences.append(os.path.realpath(location.fence) if location.fence else top)
    for url in dict.fromkeys(each.rstrip("/") for each in spellings):
        while any(url.startswith(fence.rstrip("/") + "/") for fence in fences):
            url, _, child = url.rpartition("/")
            yield url, child


def _existing(location: Location, candidates: Sequence[Owner]) -> list[Owner]:
    if location.scheme in ("http", "https", "iceberg"):
        return []
    root = _root(location)
    store = store_for(replace(location, url=root))

    def is_there(owner: Owner) -> bool:
        folder = f"{owner.url}/".removeprefix(root)
        probe = _PROBES[owner.format]
        try:
            if not probe.endswith("/"):
                return store.head(folder + probe) is not None
            listed = store.list(folder + probe.rstrip("/"), recursive=False)
        except SqlError as error:
            if error.sqlstate in _DENIED:
                return False
            raise
        return owner_among(owner.url, (probe + each.path.rpartition("/")[2] for each in listed)) == owner

    return [*compress(candidates, store.map(is_there, candidates))]
