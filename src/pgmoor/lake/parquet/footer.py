"""This module reads one Parquet file's footer: its fields as DuckDB will read them, and their statistics.

PyArrow supplies the nesting. Leaf types come from Parquet's own annotations, because DuckDB ignores the Arrow schema
that some writers embed. A bad footer can abort the process, so these functions are called through `isolated`.
"""

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import foreign, limits, types
from pgmoor.lake.parquet.calendars import Calendar
from pgmoor.lake.parquet.chunks import Chunks, Leaf
from pgmoor.lake.snapshot import UNKNOWN, FileField, Statistics
from pgmoor.lake.types import Encoded, List, Map, Null, Scalar, Stored, Struct, Unreadable, Variant, scalar_of
from pgmoor.storage.files import footer_bytes, open_input, shown

_PHYSICAL = {
    "BOOLEAN": (pg.BOOL, "BOOLEAN"),
    "INT32": (pg.INT4, "INTEGER"),
    "INT64": (pg.INT8, "BIGINT"),
    "INT96": (pg.TIMESTAMP, "TIMESTAMP"),
    "FLOAT": (pg.FLOAT4, "FLOAT"),
    "DOUBLE": (pg.FLOAT8, "DOUBLE"),
    "BYTE_ARRAY": (pg.BYTEA, "BLOB"),
    "FIXED_LEN_BYTE_ARRAY": (pg.BYTEA, "BLOB"),
}
_LOGICAL = {
    "String": (pg.TEXT, "VARCHAR"),
    "Enum": (pg.VARCHAR, "VARCHAR"),
    "JSON": (pg.JSON, "JSON"),
    "UUID": (pg.UUID, "UUID"),
    "Date": (pg.DATE, "DATE"),
    "Interval": (pg.INTERVAL, "INTERVAL"),
}
_CLOCKS = {
    ("Time", False): (pg.TIME, "TIME"),
    ("Time", True): (pg.TIMETZ, "TIMETZ"),
    ("Timestamp", False): (pg.TIMESTAMP, "TIMESTAMP"),
    ("Timestamp", True): (pg.TIMESTAMPTZ, "TIMESTAMPTZ"),
}
# Parquet has no type for Arrow's durations, which are stored as bare integers.
_DURATIONS = {
    f"duration[{unit}]": Encoded(f"to_microseconds({{value}}{scaling})", scalar_of(pg.INTERVAL))
    for unit, scaling in (("s", " * 1000000"), ("ms", " * 1000"), ("us", ""), ("ns", " // 1000"))
}
# Spark reads neither type from Parquet, so COPY writes them as text, and names the type in the Arrow field's metadata.
TYPE_MARK = b"pgmoor.type"
MARKED_TYPES = {pg.UUID: b"uuid", pg.TIME: b"time"}
_MARKED = {
    b"uuid": Encoded("CAST({value} AS UUID)", scalar_of(pg.UUID)),
    b"time": Encoded("CAST({value} AS TIME)", scalar_of(pg.TIME)),
}
_ORDERED = pg.INTEGERS | {pg.NUMERIC, pg.TEXT, pg.VARCHAR, pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ, pg.BOOL}
_GEOMETRY = Scalar(types.PgType(pg.BYTEA), "GEOMETRY")  # shown as well-known binary
# DuckDB would look for a four-byte float in a bloom filter of two-byte ones.
_FLOAT16 = Encoded(types.OPAQUE, scalar_of(pg.FLOAT4))
# In a schema's text, which indents by two spaces: a map whose repeated group has a single member.
_MAP_WITHOUT_VALUES = re.compile(
    r"^( *)\w+ group field_id=-?\d+ (?P<name>.*) \(Map\) \{\n\1  repeated .*\{\n\1    .*\n(?:\1    [ }].*\n)*\1  \}",
    re.MULTILINE,
)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Footer:
    rows: int
    fields: tuple[FileField, ...]
    statistics: tuple[Statistics, ...]


@dataclass(frozen=True, eq=False)
class BadFile:
    """This is the Reader of a file whose footer is unreadable. Its rows may hold anything, and a scan fails."""

    problem: SqlError
    is_partitioned: bool

    def __call__(self, positions: Sequence[int]) -> tuple[str, str]:
        raise SqlError(*self.problem.args)


def read_footer(path: str) -> Footer:
    return _read(path, _Schema.footer)


def read_schema(path: str) -> tuple[tuple[FileField, ...], Any]:
    """Return the fields with the Arrow schema, which has the field ids."""
    return _read(path, lambda schema: (schema.fields, schema.arrow))


def _read(path: str, describe: Callable[["_Schema"], _T]) -> _T:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_input(path) as file:
        try:
            tail = footer_bytes(file)
            claimed = int.from_bytes(tail[-8:-4], "little")
            if tail.endswith(b"PARE"):
                message = f'"{shown(path)}" is an encrypted Parquet file, which is not supported'
                raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Attach a decrypted copy.")
            if not tail.endswith(b"PAR1"):
                file.seek(0)
                foreign.refuse_start(shown(path), file.read(foreign.START_BYTES))
            elif limits.MAX_DECODED_BYTES < claimed < file.seek(0, os.SEEK_END):
                raise limits.too_large(shown(path), "Write it as several files, or with larger row groups.")
            return describe(_Schema(pq.read_metadata(pa.BufferReader(tail)), tail[-8 - claimed : -8]))
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise unreadable(path, str(error).strip()) from error


def unreadable(path: str, detail: str) -> SqlError:
    message = f'"{shown(path)}" is not a readable Parquet file'
    hint = "It may be damaged or still being written. Replace it, or set FORMAT in ATTACH TABLE."
    return SqlError(SqlState.DATA_CORRUPTED, message, hint, detail)


class _Schema:
    def __init__(self, metadata: Any, footer: bytes) -> None:
        self._metadata = metadata
        self._chunks = Chunks(metadata, footer)
        self._calendar = Calendar(metadata.metadata or {})
        self._leaves: list[Leaf] = []  # those met so far; Parquet numbers them depth first
        self._firsts: list[int] = []  # each field's first
        self._has_bare_keys = False
        self.arrow = metadata.schema.to_arrow_schema()
        self.fields = tuple(map(self._field, self.arrow))

    def footer(self) -> Footer:
        rows = sum(group.num_rows for group in self._chunks.groups)
        fields = tuple(map(_as_marked, self.fields, self.arrow))
        return Footer(rows, fields, tuple(map(self._statistics, fields, self._firsts)))

    def _statistics(self, field: FileField, first: int) -> Statistics:
        if not isinstance(field.type, Scalar):
            return UNKNOWN
        # Floats are left out: their statistics omit NaN, which PostgreSQL sorts above every number.
        if field.type.shown.oid in _ORDERED and not field.quirks.rebased:
            return self._leaves[first].statistics()
        return Statistics(nulls=self._leaves[first].nulls)

    def _field(self, field: Any) -> FileField:
        name = sys.intern(field.name)
        first = len(self._leaves)
        self._firsts.append(first)
        self._has_bare_keys = False
        stored, own = self._stored(field)
        leaves = self._leaves[first:]
        if any(self._chunks.is_encrypted(leaf.number) for leaf in leaves):
            return FileField(name, Unreadable(f'column "{name}" is encrypted', "Select only the other columns."))
        quirks = types.Quirks(
            misleading=any(leaf.misleads for leaf in leaves),
            rebased=self._calendar.rebased(stored, own),
            undecodable=any(leaf.is_undecodable for leaf in leaves),
            unopenable=self._has_bare_keys,
        )
        return FileField(name, stored, types.NO_QUIRKS if quirks == types.NO_QUIRKS else quirks)

    def _stored(self, field: Any) -> tuple[Stored, list[Leaf]]:
        """Return the type, with a leaf of the file for each leaf of the type."""
        import pyarrow as pa

        arrow = getattr(field.type, "storage_type", field.type)
        if pa.types.is_struct(arrow) and not arrow.num_fields:
            return Unreadable("it is a group with no fields"), []
        if not arrow.num_fields:
            leaf = self._chunks.leaf(len(self._leaves))
            self._leaves.append(leaf)
            return _DURATIONS[str(arrow)] if pa.types.is_duration(arrow) else _leaf(leaf), [leaf]
        children = [arrow.field(index) for index in range(arrow.num_fields)]
        found = [self._stored(child) for child in children]
        names = [child.name for child in children]
        parts = [stored for stored, _ in found]
        leaves = [leaf for _, own in found for leaf in own]
        if "metadata" in names and f" {field.name} (Variant(" in self._text:
            return Variant(), leaves[:1]
        if unreadable := next((each for each in parts if isinstance(each, Unreadable)), None):
            return unreadable, leaves
        if pa.types.is_struct(arrow):
            return Struct(tuple(zip(names, parts, strict=True))), leaves
        if pa.types.is_map(arrow) and isinstance(entry := parts[0], Struct):
            return Map(entry.members[0][1], entry.members[1][1]), leaves
        if field.name in self._bare_maps:  # PyArrow gives a list of its keys
            self._has_bare_keys = True
        return List(parts[0]), leaves

    @cached_property
    def _bare_maps(self) -> set[str]:
        return {found["name"] for found in _MAP_WITHOUT_VALUES.finditer(self._text)}

    @cached_property
    def _text(self) -> str:
        """This text is the only place where PyArrow shows a group's annotation."""
        return str(self._metadata.schema)


def _as_marked(field: FileField, arrow: Any) -> FileField:
    """Apply the type's mark. Only plain files need it, since a table format has a schema of its own."""
    meant = _MARKED.get((arrow.metadata or {}).get(TYPE_MARK, b""))
    if meant and field.type in (types.TEXT_SCALAR, List(types.TEXT_SCALAR)):
        return replace(field, type=meant if field.type == types.TEXT_SCALAR else List(meant))
    return field


def _leaf(leaf: Leaf) -> Stored:
    annotation = leaf.annotation
    match kind := annotation["Type"]:
        case "Null":
            return Null()
        case "Int":
            return types.INTEGERS[annotation["bitWidth"], annotation["isSigned"]]
        case "Decimal":
            decimal = types.decimal(annotation["precision"], annotation["scale"])
            if annotation["precision"] <= pg.MAX_DECIMAL_WIDTH:
                return decimal
            # DuckDB would round a wide one to a double, so its value is fetched again, by position in the file.
            return Encoded(f"pgmoor_decimal({{file}}, {leaf.number}, {{row}}, {{subscripts}})", decimal)
        case "Time" | "Timestamp":
            # The older annotations cannot say "no zone", and PyArrow reports them all as adjusted to UTC.
            zoned = annotation["isAdjustedToUTC"] and not annotation.get("is_from_converted_type")
            oid, engine = _CLOCKS[kind, zoned]
            return Scalar(types.PgType(oid), f"{engine}_NS" if annotation["timeUnit"] == "nanoseconds" else engine)
        case "Geometry" | "Geography":
            return _GEOMETRY
        case "Float16":
            return _FLOAT16
        case "BSON":
            return Unreadable(f"the Parquet type {kind} is not supported")
    oid, engine = _LOGICAL.get(kind) or _PHYSICAL[leaf.physical]
    return Scalar(types.PgType(oid), engine)
