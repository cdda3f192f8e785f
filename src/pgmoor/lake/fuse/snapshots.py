"""A snapshot file holds the schema, the list of segments, and its place in the history."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pgmoor import pgtypes
from pgmoor.lake.fuse import files
from pgmoor.lake.fuse.defaults import default
from pgmoor.lake.fuse.files import count, expect
from pgmoor.lake.fuse.types import declared
from pgmoor.lake.naming import column_names, unreadable_column
from pgmoor.lake.snapshot import Column, Constant, Version
from pgmoor.lake.types import PgType, Stored, Unreadable, leaves, shown_as

_SIZES = {
    "block_count": "block_count",
    "row_count": "row_count",
    "bytes_uncompressed": "uncompressed_byte_size",
    "bytes_compressed": "compressed_byte_size",
    "index_size": "index_size",
    **{f"{kind}_index_size": f"{kind}_index_size" for kind in ("bloom", "ngram", "inverted", "vector")},
    "virtual_column_size": "virtual_column_size",
}


@dataclass(frozen=True)
class FuseField:
    id: int  # of its first leaf
    column: Column
    type: Stored
    default: Constant


@dataclass(frozen=True)
class SnapshotFile:
    version: Version
    parent: str | None  # its path, unless it is in a format too old to follow
    members: tuple[FuseField, ...]
    schema: str  # equal for equal members
    segments: tuple[tuple[str, int], ...]  # path and version


def parse_snapshot(path: str, data: bytes, location: str) -> SnapshotFile:
    """`path` is for errors. `location` is as Databend shows it, from db_id/table_id on."""
    with files.parsing(path):
        body = files.unpack(path, data, 1)
        fields = expect(body["schema"]["fields"], list)
        members = tuple(map(_member, fields, column_names([expect(field["name"], str) for field in fields])))
        if len({member.id for member in members}) < len(members):
            raise ValueError("two columns have one id")
        segments = tuple((files.resolve(name, "_sg"), count(version)) for name, version in body["segments"])
        parent_id, parent_version = body.get("prev_snapshot_id") or (None, None)
        parent = None if parent_id is None else _id(parent_id)
        sizes = {name: body["summary"].get(key) for name, key in _SIZES.items()}
        details: dict[str, int | str | None] = {
            "snapshot_location": location,
            "format_version": files.VERSION,
            "segment_count": len(segments),
            **{name: None if size is None else count(size) for name, size in sizes.items()},
        }
        timestamp = datetime.fromisoformat(body["timestamp"]).astimezone(UTC) if body.get("timestamp") else None
        version = Version(_id(body["snapshot_id"]), parent, timestamp, details)
        parent_path = files.snapshot_path(parent) if parent and parent_version == files.VERSION else None
        return SnapshotFile(version, parent_path, members, repr(fields), segments)


def _id(uuid: object) -> str:
    if not isinstance(uuid, bytes) or len(uuid) != 16:
        raise ValueError("a snapshot id is not a UUID")
    return uuid.hex()


def _member(field: Any, name: str) -> FuseField:
    stored = declared(field["data_type"])
    reasons = [leaf.reason for leaf in leaves(stored) if isinstance(leaf, Unreadable)]
    if (computed := field.get("computed_expr")) and files.choice(computed)[0] != "Stored":
        reasons.append("it is a virtual computed column, whose values Databend does not store")
    problem = unreadable_column(name, reasons[0]) if reasons else None
    leaf = count(field["column_id"])
    column = Column(str(leaf), name, *(shown_as(stored) or PgType(pgtypes.TEXT)), field["name"], problem)
    # A stored computed column has no constant to stand in for it: its expression is reported as the default.
    expression = files.choice(computed)[1] if computed else field.get("default_expr")
    constant = default(name, field["data_type"], None if expression is None else expect(expression, str))
    return FuseField(leaf, column, stored, constant)
