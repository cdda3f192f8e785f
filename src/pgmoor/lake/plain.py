"""The formats that are only files, with no metadata beside them."""

from collections.abc import Iterable
from dataclasses import replace

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import options, parquet
from pgmoor.lake.listing import Listing
from pgmoor.lake.partitions import DRILL_COLUMN
from pgmoor.lake.snapshot import Table
from pgmoor.lake.text import suffixes
from pgmoor.storage.locations import Location

NAMES = ("parquet", "csv", "tsv", "json")


def is_plain(format: str) -> bool:
    return options.unpack(format)[0] in NAMES


def by_name(location: Location) -> str | None:
    """Where the last part of the location says it."""
    return "parquet" if location.path.lower().endswith(".parquet") else suffixes.text_format(location.path)


def by_listing(location: Location) -> str:
    """Parquet, unless the files are named as text and none could be Parquet. Blocks."""
    listing = Listing(location)
    paths = [listing.relative(entry) for entry in listing.entries()]
    names = [path.rpartition("/")[2].lower() for path in paths]
    if any(
        name.endswith(parquet.SUFFIXES) or ("." not in name and name not in ("readme", "license")) for name in names
    ):
        return "parquet"
    found = {format for name in names if (format := suffixes.text_format(name))}
    if "json" in found and len(found) > 1:
        message = f'"{location.url}" holds both JSON and delimited files'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, "Choose with a glob, or with FORMAT in ATTACH TABLE.")
    return min(found, default="csv" if names and all(suffixes.split(name)[0] == "txt" for name in names) else "parquet")


def with_path_columns(format: str, words: Iterable[str]) -> str:
    """The format for a query in a storage, which gets those of Drill's columns that are among its words."""
    name, given = options.unpack(format)
    named = " ".join(sorted(set(filter(DRILL_COLUMN.fullmatch, words))))
    return options.pack(name, replace(given, path_columns=named)) if name in NAMES else format


def open_plain(format: str, location: Location) -> Table:
    name, given = options.unpack(format)
    if name == "parquet":
        return parquet.ParquetTable(location, given)
    from pgmoor.lake.text.table import TextTable

    return TextTable(name, location, given)
