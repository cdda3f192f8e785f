"""This module reads Iceberg's types, and its values as JSON and as Avro hold them."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from pgmoor import pgtypes as pg
from pgmoor.lake.snapshot import Value
from pgmoor.lake.types import List, Map, Null, Scalar, Stored, Struct, Unreadable, Variant, decimal, leaves, scalar_of

_PRIMITIVES = {
    "boolean": pg.BOOL,
    "int": pg.INT4,
    "long": pg.INT8,
    "float": pg.FLOAT4,
    "double": pg.FLOAT8,
    "date": pg.DATE,
    "time": pg.TIME,
    **dict.fromkeys(("timestamp", "timestamp_ns"), pg.TIMESTAMP),
    **dict.fromkeys(("timestamptz", "timestamptz_ns"), pg.TIMESTAMPTZ),
    "string": pg.TEXT,
    "uuid": pg.UUID,
    **dict.fromkeys(("binary", "fixed", "geometry"), pg.BYTEA),
}
_DECIMAL = re.compile(r"decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)")
_SUB_MICROSECOND = re.compile(r"\.\d{6}0*[1-9]")


@dataclass(frozen=True)
class IcebergField:
    """This is a field at any depth. A list's child is its element, and a map's are its key and its value."""

    id: int
    name: str
    kind: str  # the type's name, without parameters
    type: Stored
    children: tuple["IcebergField", ...] = ()
    default: Any = None  # as JSON: the value in files from before the field was added
    doc: str | None = None

    @property
    def unreadable(self) -> Unreadable | None:
        return next((leaf for leaf in leaves(self.type) if isinstance(leaf, Unreadable)), None)

    @property
    def scale(self) -> int:
        assert isinstance(self.type, Scalar)
        return (pg.numeric_size(self.type.shown.typmod) or (0, 0))[1]


def clean(text: object) -> str | None:
    """Return the text as PostgreSQL can hold it."""
    if not isinstance(text, str):
        return None
    return text.replace("\0", "").encode(errors="replace").decode() or None


def parse_fields(struct: Mapping[str, Any]) -> tuple[IcebergField, ...]:
    return tuple(
        _node(each["id"], clean(each["name"]) or "", each["type"], each.get("initial-default"), clean(each.get("doc")))
        for each in struct["fields"]
    )


def _node(id: int, name: str, type: Any, default: Any = None, doc: str | None = None) -> IcebergField:
    children: tuple[IcebergField, ...] = ()
    stored: Stored
    kind = re.split(r"[(\[]", type)[0] if isinstance(type, str) else type["type"]
    if kind == "struct":
        children = parse_fields(type)
        members = tuple((child.name, child.type) for child in children)
        stored = Struct(members) if members else Unreadable("it is a struct with no fields")
    elif kind == "list":
        children = (_node(type["element-id"], "element", type["element"]),)
        stored = List(children[0].type)
    elif kind == "map":
        children = tuple(_node(type[f"{part}-id"], part, type[part]) for part in ("key", "value"))
        stored = Map(children[0].type, children[1].type)
    elif kind in _PRIMITIVES:
        stored = scalar_of(_PRIMITIVES[kind])
    elif (size := _DECIMAL.fullmatch(str(type))) and int(size[2]) <= int(size[1]) <= pg.MAX_DECIMAL_WIDTH:
        stored = decimal(int(size[1]), int(size[2]))
    else:
        others: dict[str, Stored] = {"unknown": Null(), "variant": Variant()}
        stored = others.get(kind) or Unreadable(f"the Iceberg type {type!r} is not supported")
    return IcebergField(int(id), name, kind, stored, children, default, doc)


def from_json(node: IcebergField, value: Any) -> Value:
    """Convert a value, and raise ValueError if it cannot be read exactly."""
    if value is None:
        return None
    match node.kind:
        case "struct":
            return tuple(from_json(child, value.get(str(child.id), child.default)) for child in node.children)
        case "list":
            return tuple(from_json(node.children[0], item) for item in value)
        case "map":
            pairs = zip(value["keys"], value["values"], strict=True)
            return tuple(tuple(map(from_json, node.children, pair)) for pair in pairs)
        case "binary" | "fixed":
            return bytes.fromhex(value)
        case "geometry" | "variant":
            raise ValueError(f"a {node.kind} cannot be given in metadata")
        case "timestamp_ns" | "timestamptz_ns" if _SUB_MICROSECOND.search(value):
            raise ValueError("it has nanoseconds, and PostgreSQL keeps microseconds")
    return str(value).lower() if isinstance(value, bool) else str(value)


def unscale(node: IcebergField, data: bytes) -> Decimal:
    return Decimal(f"{int.from_bytes(data, signed=True)}e-{node.scale}")


def from_avro(node: IcebergField, value: Any) -> Value:
    """Convert a partition's value, which was read without its logical type."""
    if value is None or isinstance(value, str):
        return value
    match node.kind:
        case "binary" | "fixed":
            return bytes(value)
        case "decimal":
            return format(unscale(node, value), "f")
        case "uuid":
            return str(uuid.UUID(bytes=value))
        case "date":
            return str(np.datetime64(value, "D"))
        case "time":
            return str(np.datetime64(value, "us")).partition("T")[2]
        case "timestamp" | "timestamptz" | "timestamp_ns" | "timestamptz_ns":
            moment = np.datetime64(value, "ns") if node.kind.endswith("_ns") else np.datetime64(value, "us")
            value = f"{moment}+00:00" if "tz" in node.kind else str(moment)
    return from_json(node, value)
