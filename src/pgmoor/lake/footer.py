"""One Parquet file's footer: its fields as DuckDB will read them, and their statistics.

PyArrow supplies the nesting. Leaf types come from Parquet's own annotations, because DuckDB ignores the Arrow schema
that some writers embed.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeVar

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import limits
from pgmoor.lake.snapshot import Field, Key, Statistics
from pgmoor.lake.types import (
    Encoded,
    List,
    Map,
    Null,
    PgType,
    Scalar,
    Stored,
    Struct,
    Unreadable,
    Variant,
    parquet_decimal,
)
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
_INTEGERS = {
    (8, True): Scalar(PgType(pg.INT2), "TINYINT"),
    (16, True): Scalar(PgType(pg.INT2), "SMALLINT"),
    (32, True): Scalar(PgType(pg.INT4), "INTEGER"),
    (64, True): Scalar(PgType(pg.INT8), "BIGINT"),
    (8, False): Scalar(PgType(pg.INT2), "UTINYINT"),
    (16, False): Scalar(PgType(pg.INT4), "USMALLINT"),
    (32, False): Scalar(PgType(pg.INT8), "UINTEGER"),
    (64, False): Scalar(PgType(pg.NUMERIC, pg.numeric_typmod(20, 0)), "UBIGINT"),
}
_CLOCKS = {
    ("Time", False): (pg.TIME, "TIME"),
    ("Time", True): (pg.TIMETZ, "TIMETZ"),
    ("Timestamp", False): (pg.TIMESTAMP, "TIMESTAMP"),
    ("Timestamp", True): (pg.TIMESTAMPTZ, "TIMESTAMPTZ"),
}
_NANOSECONDS = {"milliseconds": 1_000_000, "microseconds": 1000, "nanoseconds": 1}
_ORDERED = pg.INTEGERS | {pg.NUMERIC, pg.TEXT, pg.VARCHAR, pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ, pg.BOOL}
_GEOMETRY = Scalar(PgType(pg.BYTEA), "GEOMETRY")  # shown as well-known binary
# A filter must not reach DuckDB's reader, which would look for a four-byte float in a bloom filter of two-byte ones.
_FLOAT16 = Encoded("invoke(lambda half: half, {value})", Scalar(PgType(pg.FLOAT4), "FLOAT"))
_UNKNOWN = Statistics()
_T = TypeVar("_T")


@dataclass(frozen=True)
class Footer:
    rows: int
    fields: tuple[Field, ...]
    statistics: tuple[Statistics, ...]


def read_footer(path: str) -> Footer:
    return _read(path, _describe)


def read_fields(path: str) -> tuple[Field, ...]:
    """Quicker than the whole footer, for a format that keeps its own statistics."""
    return _read(path, lambda metadata: _describe(metadata, with_groups=False)).fields


def read_schema(path: str) -> tuple[tuple[Field, ...], Any]:
    """With the Arrow schema, which has the field ids."""
    return _read(path, lambda metadata: (_describe(metadata, False).fields, metadata.schema.to_arrow_schema()))


def _read(path: str, describe: Callable[[Any], _T]) -> _T:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_input(path) as file:
        try:
            tail = footer_bytes(file)
            claimed = int.from_bytes(tail[-8:-4], "little")
            if tail.endswith(b"PAR1") and limits.MAX_DECODED_BYTES < claimed < file.seek(0, os.SEEK_END):
                raise limits.too_large(shown(path), "Write it as several files, or with larger row groups.")
            return describe(pq.read_metadata(pa.BufferReader(tail)))
        except (pa.ArrowException, OSError, UnicodeError, RecursionError) as error:
            raise SqlError(
                SqlState.DATA_CORRUPTED,
                f'"{shown(path)}" is not a readable Parquet file',
                "It may be damaged, encrypted or still being written. Replace it, or set FORMAT in ATTACH TABLE.",
                str(error).strip(),
            ) from error


def _describe(metadata: Any, with_groups: bool = True) -> Footer:
    schema = metadata.schema
    numbers = range(metadata.num_row_groups if with_groups else 0)
    groups = [group for group in map(metadata.row_group, numbers) if group.num_rows]
    leaves = iter(range(metadata.num_columns))
    geometries = _geometries(metadata.metadata or {})
    fields, statistics = [], []
    for field in schema.to_arrow_schema():
        used: list[int] = []
        stored = _stored(field, schema, leaves, used)
        if field.name in geometries and stored == Scalar(PgType(pg.BYTEA), "BLOB"):
            stored = _GEOMETRY
        fields.append(Field(sys.intern(field.name), stored))
        is_scalar = isinstance(stored, Scalar)
        statistics.append(_statistics(stored, schema, groups, used[0]) if is_scalar else _UNKNOWN)
    return Footer(sum(group.num_rows for group in groups), tuple(fields), tuple(statistics))


def _geometries(properties: dict[bytes, bytes]) -> set[str]:
    """The binary columns that GeoParquet's metadata makes DuckDB read as geometry."""
    try:
        columns = json.loads(properties[b"geo"])["columns"]
        return {name for name, column in columns.items() if column["encoding"] == "WKB"}
    except (KeyError, ValueError, TypeError, AttributeError):
        return set()


def _stored(field: Any, schema: Any, leaves: Iterator[int], used: list[int]) -> Stored:
    """Takes the field's leaves, which Parquet numbers depth first, and notes them in `used`."""
    import pyarrow as pa

    arrow = getattr(field.type, "storage_type", field.type)
    if pa.types.is_struct(arrow) and not arrow.num_fields:
        return Unreadable("it is a group with no fields")
    if not arrow.num_fields:
        used.append(next(leaves))
        return _leaf(schema.column(used[-1]), used[-1])
    children = [arrow.field(index) for index in range(arrow.num_fields)]
    types = [_stored(child, schema, leaves, used) for child in children]
    names = [child.name for child in children]
    # PyArrow shows a group's annotation only in the schema's text.
    if "metadata" in names and f" {field.name} (Variant(" in str(schema):
        return Variant()
    if unreadable := next((each for each in types if isinstance(each, Unreadable)), None):
        return unreadable
    if pa.types.is_struct(arrow):
        return Struct(tuple(zip(names, types, strict=True)))
    if pa.types.is_map(arrow) and isinstance(entry := types[0], Struct):
        return Map(entry.members[0][1], entry.members[1][1])
    return List(types[0])


def _annotation(leaf: Any) -> dict[str, Any]:
    annotation: dict[str, Any] = json.loads(leaf.logical_type.to_json())
    return annotation


def _leaf(leaf: Any, number: int) -> Stored:
    annotation = _annotation(leaf)
    match kind := annotation["Type"]:
        case "Null":
            return Null()
        case "Int":
            return _INTEGERS[annotation["bitWidth"], annotation["isSigned"]]
        case "Decimal":
            return parquet_decimal(annotation["precision"], annotation["scale"], number)
        case "Time" | "Timestamp":
            # The older annotations cannot say "no zone", and PyArrow reports them all as adjusted to UTC.
            zoned = annotation["isAdjustedToUTC"] and not annotation.get("is_from_converted_type")
            oid, engine = _CLOCKS[kind, zoned]
            return Scalar(PgType(oid), engine + "_NS" * (annotation["timeUnit"] == "nanoseconds"))
        case "Geometry" | "Geography":
            return _GEOMETRY
        case "Float16":
            return _FLOAT16
        case "BSON":
            return Unreadable(f"the Parquet type {kind} is not supported")
    oid, engine = _LOGICAL.get(kind) or _PHYSICAL[leaf.physical_type]
    return Scalar(PgType(oid), engine)


def _statistics(stored: Stored, schema: Any, groups: list[Any], leaf: int) -> Statistics:
    chunks = [group.column(leaf).statistics for group in groups]
    if any(chunk is None for chunk in chunks):
        return _UNKNOWN
    nulls = sum(chunk.null_count for chunk in chunks) if all(chunk.has_null_count for chunk in chunks) else None
    filled = [
        chunk
        for chunk, group in zip(chunks, groups, strict=True)
        if not chunk.has_null_count or chunk.null_count < group.num_rows
    ]
    # Floats are left out: their statistics omit NaN, which PostgreSQL sorts above every number.
    ordered = isinstance(stored, Scalar) and stored.shown.oid in _ORDERED
    if not (ordered and filled and all(chunk.has_min_max and chunk.physical_type != "INT96" for chunk in filled)):
        return Statistics(nulls=nulls)
    annotation = _annotation(schema.column(leaf))
    lows: list[Any] = [_key(chunk.min_raw, annotation, upper=False) for chunk in filled]
    highs: list[Any] = [_key(chunk.max_raw, annotation, upper=True) for chunk in filled]
    return Statistics(min(lows), max(highs), nulls)


def _key(raw: int | bytes, annotation: dict[str, Any], upper: bool) -> Key:
    if annotation["Type"] == "Decimal":
        unscaled = int.from_bytes(raw, signed=True) if isinstance(raw, bytes) else raw
        return Decimal(f"{unscaled}e-{annotation['scale']}")
    if isinstance(raw, bytes):
        return raw
    if annotation["Type"] == "Timestamp":
        return (raw * _NANOSECONDS[annotation["timeUnit"]] + 999 * upper) // 1000
    return raw if annotation.get("isSigned", True) else raw % (1 << annotation["bitWidth"])
