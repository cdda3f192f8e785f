"""A table's protocol and metadata say whether it can be read, what its columns are, and how files hold them."""

import json
import re
from dataclasses import dataclass
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import types
from pgmoor.lake.delta.log import Action
from pgmoor.lake.naming import column_names, id_from_name, unreadable_column
from pgmoor.lake.parquet.field_ids import Ids
from pgmoor.lake.snapshot import Column
from pgmoor.lake.types import Encoded, List, Map, Null, Scalar, Stored, Struct, Unreadable, Variant, scalar_of

MAX_DEPTH = 16
READER_FEATURES = frozenset(
    {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
    | {name + stage for name in ("typeWidening", "variantType", "variantShredding") for stage in ("", "-preview")}
)
_TYPES: dict[str, Stored] = {
    "boolean": scalar_of(pg.BOOL),
    "byte": scalar_of(pg.INT2),
    "short": scalar_of(pg.INT2),
    "integer": scalar_of(pg.INT4),
    "long": scalar_of(pg.INT8),
    "float": scalar_of(pg.FLOAT4),
    "double": scalar_of(pg.FLOAT8),
    "string": scalar_of(pg.TEXT),
    "binary": scalar_of(pg.BYTEA),
    "date": scalar_of(pg.DATE),
    "timestamp": scalar_of(pg.TIMESTAMPTZ),
    "timestamp_ntz": scalar_of(pg.TIMESTAMP),
    "variant": Variant(),
    "void": Null(),
}
_DECIMAL = re.compile(r"decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)")
# Whatever a file says of the zone (INT96 says nothing), it holds a count since 1970.
_CLOCKS = {pg.TIMESTAMPTZ: "make_timestamptz(epoch_us({value}))", pg.TIMESTAMP: "make_timestamp(epoch_us({value}))"}


@dataclass(frozen=True)
class DeltaField:
    type: Stored
    name: str = ""
    physical: str = ""  # its name in files, statistics and partition values
    field_id: int | None = None  # if files are matched by it
    children: tuple["DeltaField", ...] = ()


@dataclass(frozen=True)
class DeltaColumn:
    column: Column
    node: DeltaField
    is_partition: bool


def check_protocol(protocol: Action, url: str) -> None:
    version = protocol["minReaderVersion"]
    features = protocol.get("readerFeatures") or ()
    if not 1 <= version <= 3:
        raise _unsupported(url, f"reader version {version}")
    if lacking := sorted(set(features) - READER_FEATURES):
        raise _unsupported(url, f"the reader feature{'s' if len(lacking) > 1 else ''} {', '.join(lacking)[:200]}")


def members(protocol: Action, metadata: Action, url: str) -> tuple[DeltaColumn, ...]:
    if (provider := metadata["format"].get("provider", "parquet")) != "parquet":
        raise _unsupported(url, f"data files in the format {provider[:60]!r}")
    mapped = protocol["minReaderVersion"] == 2 or "columnMapping" in (protocol.get("readerFeatures") or ())
    mode = dict(metadata.get("configuration") or ()).get("delta.columnMapping.mode", "none") if mapped else "none"
    if (mode := mode.lower()) not in ("none", "name", "id"):
        raise _unsupported(url, f"the column mapping mode {mode[:60]!r}")
    fields = json.loads(metadata["schemaString"])["fields"]
    nodes = [_field(each, mode, 0) for each in fields]
    if len({node.physical for node in nodes}) < len(nodes):
        raise ValueError("two columns have one name")
    partitions = {name.lower() for name in metadata.get("partitionColumns") or ()}
    found = []
    for field, node, name in zip(fields, nodes, column_names([node.name for node in nodes]), strict=True):
        reasons = [leaf.reason for leaf in types.leaves(node.type) if isinstance(leaf, Unreadable)]
        problem = unreadable_column(name, reasons[0]) if reasons else None
        shown = types.shown_as(node.type) or types.PgType(pg.JSONB if isinstance(node.type, List) else pg.TEXT)
        comment = (field.get("metadata") or {}).get("comment")
        # A physical name outlasts a rename, and is the old name when mapping is turned on later.
        column = Column(id_from_name(node.physical), name, *shown, node.name, problem, comment and str(comment))
        found.append(DeltaColumn(column, node, node.name.lower() in partitions))
    return tuple(found)


def _unsupported(url: str, what: str) -> SqlError:
    hint = "Have the table's writer drop the feature, or copy the table without it."
    return SqlError(SqlState.FEATURE_NOT_SUPPORTED, f'the Delta table "{url}" needs {what}, which pgmoor lacks', hint)


def _field(field: Any, mode: str, depth: int) -> DeltaField:
    node = _node(field["type"], mode, depth)
    physical = field["name"] if mode == "none" else field["metadata"]["delta.columnMapping.physicalName"]
    field_id = field["metadata"]["delta.columnMapping.id"] if mode == "id" else None
    return DeltaField(node.type, field["name"], physical, field_id, node.children)


def _node(kind: Any, mode: str, depth: int) -> DeltaField:
    if depth > MAX_DEPTH:
        return DeltaField(Unreadable(f"its type is nested more than {MAX_DEPTH} deep"))
    match kind:
        case str() if kind in _TYPES:
            return DeltaField(_TYPES[kind])
        case str() if (size := _DECIMAL.fullmatch(kind)) and max(int(size[2]), 1) <= int(size[1]) <= 38:
            return DeltaField(types.decimal(int(size[1]), int(size[2])))
        case {"type": "array"}:
            element = _node(kind["elementType"], mode, depth + 1)
            return DeltaField(List(element.type), children=(element,))
        case {"type": "map"}:
            key, value = (_node(kind[part], mode, depth + 1) for part in ("keyType", "valueType"))
            return DeltaField(Map(key.type, value.type), children=(key, value))
        case {"type": "struct", "fields": [_, *_] as fields}:
            children = tuple(_field(each, mode, depth + 1) for each in fields)
            return DeltaField(Struct(tuple((child.name, child.type) for child in children)), children=children)
        case {"type": "udt", "sqlType": inner}:
            return _node(inner, mode, depth + 1)
    return DeltaField(Unreadable(f"the Delta type {json.dumps(kind)[:60]} is not supported"))


def find(node: DeltaField, names: list[str], ids: list[int | None]) -> int | None:
    """Return the node's place among a file's fields or a struct's members. Spark ignores case."""
    if node.field_id is not None and any(each is not None for each in ids):
        return ids.index(node.field_id) if node.field_id in ids else None
    if node.physical in names:
        return names.index(node.physical)
    return next((place for place, name in enumerate(names) if name.lower() == node.physical.lower()), None)


def as_written(node: DeltaField, found: Stored, ids: Ids) -> Stored:
    """Return the type to read a file's field as. It may date from before a type was widened or a struct changed."""
    match node.type, found:
        case (_, Null()) | (Null(), _):
            return Null()
        case List(), List(element):
            return List(as_written(node.children[0], element, ids.children[0]))
        case Map(), Map(key, value):
            return Map(*map(as_written, node.children, (key, value), ids.children))
        case Struct(), Struct():
            return _struct(node, found, ids)
        case Variant(), Variant():
            return found
        case Variant(), Struct(parts) if sorted(names := [name for name, _ in parts]) == ["metadata", "value"]:
            data = " || ".join(f"struct_extract_at({{value}}, {names.index(name) + 1})" for name in sorted(names))
            return Encoded(f"variant_bytes_to_variant({data})", Variant())
        case Scalar(wanted), Scalar(shown, engine):
            if wanted.oid in _CLOCKS and shown.oid in _CLOCKS and wanted != shown:
                return Encoded(_CLOCKS[wanted.oid], node.type)
            if (wanted.oid, engine) == (pg.TEXT, "BLOB"):
                return Encoded("decode({value})", node.type)
            if (wanted.oid, engine) == (pg.BYTEA, "VARCHAR"):
                return Encoded("encode({value})", node.type)
            if _widens(shown, wanted):
                return Scalar(wanted, engine)
    raise ValueError(f'its column "{node.name}" does not have the type that the log gives it')


def _widens(old: types.PgType, new: types.PgType) -> bool:
    if (old.oid, new.oid) in ((pg.DATE, pg.TIMESTAMP), (pg.JSON, pg.TEXT)) or types.common_type(old, new) == new:
        return True
    return old.oid in pg.INTEGERS and new.oid in {*pg.INTEGERS, pg.NUMERIC}  # a cast is exact, or raises an error


def _struct(node: DeltaField, found: Struct, ids: Ids) -> Stored:
    names = [name for name, _ in found.members]
    numbers = [each.id for each in ids.children]
    places = [find(child, names, numbers) for child in node.children]
    members = []
    for child, at in zip(node.children, places, strict=True):
        stored = Null() if at is None else as_written(child, found.members[at][1], ids.children[at])
        members.append((child.name, stored))
    struct = Struct(tuple(members))
    if all(at in (None, place) for place, at in enumerate(places)):
        return struct
    picks = ("NULL" if at is None else f"struct_extract_at({{value}}, {at + 1})" for at in places)
    packed = ", ".join(f"m{place} := {pick}" for place, pick in enumerate(picks))
    return Encoded(f"CASE WHEN {{value}} IS NOT NULL THEN struct_pack({packed}) END", struct)
