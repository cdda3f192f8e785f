"""This module detects and opens the formats that are only files, with no metadata beside them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import foreign
from pgmoor.lake.plain import options, parquet
from pgmoor.lake.plain.listing import ListedFile, Listing
from pgmoor.lake.plain.partitions import DRILL_COLUMN
from pgmoor.lake.snapshot import LakeTable
from pgmoor.lake.text import suffixes
from pgmoor.storage.files import open_input, shown
from pgmoor.storage.locations import Location

NAMES = ("parquet", "csv", "tsv", "json")
_PARQUET = (b"PAR1", b"PARE")
_MAX_OPENED = 8


def is_plain(format: str) -> bool:
    return options.unpack(format)[0] in NAMES


def by_name(location: Location) -> str | None:
    return "parquet" if location.path.lower().endswith(".parquet") else suffixes.text_format(location.path)


def by_listing(location: Location) -> str:
    """Choose Parquet, unless the files are named as text and none could be Parquet. It blocks."""
    listing = Listing(location)
    names = {entry: listing.relative(entry).rpartition("/")[2].lower() for entry in listing.entries()}
    if any(name.endswith(parquet.SUFFIXES) for name in names.values()):
        return "parquet"
    names = {entry: name for entry, name in names.items() if entry.size and not suffixes.is_notice(name)}
    found = {format for name in names.values() if (format := suffixes.text_format(name))}
    unnamed = [entry for entry, name in names.items() if not suffixes.split(name)[0]]
    if unnamed and _start(unnamed[0]).startswith(_PARQUET):
        return "parquet"
    if "json" in found and len(found) > 1:
        message = f'"{location.url}" holds both JSON and delimited files'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, "Choose with a glob, or with FORMAT in ATTACH TABLE.")
    if found:
        return min(found)
    if names and all(suffixes.split(name)[0] == "txt" for name in names.values()):
        return "csv"
    _refuse_others(location, names)
    return "parquet"


def _refuse_others(location: Location, names: Mapping[ListedFile, str]) -> None:
    """Raise an error that says what the files are, where their names say neither Parquet nor text."""
    starts = {entry: _start(entry) for entry in islice(names, _MAX_OPENED)}
    if not starts or any(start.startswith(_PARQUET) for start in starts.values()):
        return
    for entry, start in starts.items():
        foreign.refuse_suffix(shown(entry.path), suffixes.split(names[entry])[0])
        foreign.refuse_start(shown(entry.path), start)
    if len(starts) == len(names) and all(suffixes.split(name)[0] in suffixes.NEUTRAL for name in names.values()):
        message = f'there is no Parquet file at "{location.url}", and no suffix says what else is there'
        raise SqlError(SqlState.UNDEFINED_FILE, message, "Add FORMAT = csv or FORMAT = json to ATTACH TABLE.")


def _start(entry: ListedFile) -> bytes:
    with open_input(entry.path) as file:
        return file.read(foreign.START_BYTES)


def with_path_columns(format: str, words: Iterable[str]) -> str:
    """Return the format for a query in a storage, which gets those of Drill's columns that are among its words."""
    name, given = options.unpack(format)
    named = " ".join(sorted(set(filter(DRILL_COLUMN.fullmatch, words))))
    return options.pack(name, replace(given, path_columns=named)) if name in NAMES else format


def open_plain(format: str, location: Location) -> LakeTable:
    name, given = options.unpack(format)
    if name == "parquet":
        return parquet.ParquetTable(location, given)
    from pgmoor.lake.text.table import TextTable

    return TextTable(name, location, given)
