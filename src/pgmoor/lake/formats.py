"""This module detects and opens the formats that can be attached."""

import glob
from collections.abc import Callable

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.delta.table import DeltaTable
from pgmoor.lake.fuse.table import FuseTable, is_fuse
from pgmoor.lake.iceberg.folder import has_hint, names_iceberg
from pgmoor.lake.iceberg.table import IcebergTable
from pgmoor.lake.ownership import READABLE, SPARK_SINK, formats_at
from pgmoor.lake.plain import formats
from pgmoor.lake.snapshot import LakeTable
from pgmoor.storage.locations import Location

_FORMATS: dict[str, Callable[[Location], LakeTable]] = {"delta": DeltaTable, "fuse": FuseTable, "iceberg": IcebergTable}


def detect(location: Location) -> str:
    """Return the format's name. It blocks. A named file or glob is trusted, as its keys may not see around it."""
    if names_iceberg(location):
        return "iceberg"
    if named := formats.by_name(location):
        return named
    if glob.has_magic(location.path.rpartition("/")[2]):
        return formats.by_listing(location)
    if is_fuse(location):
        return "fuse"
    found = [name for name in formats_at(location) if name != SPARK_SINK]  # a sink is only ever converted from
    if found == ["Delta"] or ("Delta" in found and DeltaTable(location).is_mirrored()):
        return "delta"
    if len(found) > 1 and (readable := [name.lower() for name in found if name in READABLE]):
        message = f'"{location.url}" holds the metadata of several formats, and does not show which is kept up to date'
        hint = f"Say which to read, with {' or '.join(f'FORMAT = {name}' for name in readable)} in ATTACH TABLE."
        raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint, f"They are {' and '.join(found)}.")
    return "iceberg" if "Iceberg" in found or has_hint(location) else formats.by_listing(location)


def open_table(format: str, location: Location) -> LakeTable:
    if formats.is_plain(format):
        return formats.open_plain(format, location)
    if format not in _FORMATS:
        hint = f"The formats are {', '.join(sorted([*_FORMATS, *formats.NAMES]))}."
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, f'the format "{format}" is not supported', hint)
    return _FORMATS[format](location)
