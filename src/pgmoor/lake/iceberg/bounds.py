"""This module reads what a manifest says of a file's values: its columns' bounds, and its partition."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmoor.lake.iceberg.manifests import ManifestEntry
from pgmoor.lake.iceberg.schema import IcebergField, unscale
from pgmoor.lake.snapshot import Key, Statistics
from pgmoor.lake.types import DAY_MICROS

_UNITS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}
_BUCKET = re.compile(r"bucket\[([1-9]\d{0,9})\]")
_TRUNCATE = re.compile(r"truncate\[(\d{1,10})\]")
_Range = tuple[Key | None, Key | None]


@dataclass(eq=False, slots=True)
class FileStatistics(Sequence[Statistics]):
    """These are decoded on demand, since few of a table's columns are ever filtered on."""

    _entry: ManifestEntry
    _nodes: Sequence[IcebergField]

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, position: Any) -> Any:
        entry = self._entry
        node = self._nodes[position]
        nulls = None if node.children or node.kind == "variant" else entry.nulls.get(node.id)
        low, high = _bound(node, entry.lows.get(node.id), False), _bound(node, entry.highs.get(node.id), True)
        if low is not None and high is not None:
            return Statistics(low, high, nulls)
        for field, value in zip(entry.spec, entry.partition[1:], strict=True):
            if field.source == node.id:
                if field.transform == "identity":
                    nulls = entry.rows if value is None else 0
                if low is None or high is None:
                    low, high = _partition_range(node, field.transform, value)
        return Statistics(low, high, nulls)


def _bound(node: IcebergField, data: bytes | None, upper: bool) -> Key | None:
    """Floats are left out: their bounds omit NaN. A promoted column's older bounds have the older width."""
    if data is None or node.kind == "string":
        return data
    if node.kind == "decimal":
        return None if node.unreadable or not data else unscale(node, data)
    number = int.from_bytes(data, "little", signed=True)
    if node.kind.startswith("timestamp") and len(data) == 4:
        return number * DAY_MICROS
    return _number(node, number, upper) if len(data) in (1, 4, 8) else None


def _number(node: IcebergField, number: int, upper: bool) -> int | None:
    if node.kind in ("timestamp_ns", "timestamptz_ns"):
        return (number + 999) // 1000 if upper else number // 1000
    return number if node.kind in ("boolean", "int", "long", "date", "timestamp", "timestamptz") else None


def _partition_range(node: IcebergField, transform: str, value: Any) -> _Range:
    if transform == "identity":
        if isinstance(value, int):
            return _number(node, int(value), False), _number(node, int(value), True)
        data = value.encode() if isinstance(value, str) else value
        key = _bound(node, data, False) if node.kind in ("string", "decimal") and isinstance(data, bytes) else None
        return key, key
    if width := _TRUNCATE.fullmatch(transform):
        if node.kind in ("int", "long") and isinstance(value, int) and value + int(width[1]) < 2**31:
            return value, value + int(width[1]) - 1  # nearer the top, the value may be a low one that wrapped around
        if node.kind == "string" and isinstance(value, str):
            return value.encode(), value.encode() + b"\xff"
    # Early writers were off by one before 1970.
    is_temporal = node.kind == "date" or node.kind.startswith("timestamp")
    if transform in _UNITS and is_temporal and isinstance(value, int) and 0 < value < 2**20:
        edges = np.array([value, value + 1], f"datetime64[{_UNITS[transform]}]")
        start, end = edges.astype("datetime64[h]").astype(np.int64).tolist()
        if node.kind == "date":
            return start // 24, (end - 1) // 24
        return start * DAY_MICROS // 24, end * DAY_MICROS // 24 - 1
    return None, None


class Buckets:
    """This finds which files can hold given values of a column that the table is hashed by."""

    def __init__(self, entries: Sequence[ManifestEntry], nodes: Sequence[IcebergField]) -> None:
        self._entries = entries
        self._nodes = {str(node.id): node for node in nodes}
        self._indexes: dict[str, dict[int, NDArray[np.int64]]] = {}

    def __call__(self, column: str, keys: Sequence[Key]) -> NDArray[np.bool_]:
        import mmh3

        node = self._nodes[column]
        kept = np.ones(len(self._entries), bool)
        if column not in self._indexes:
            self._indexes[column] = self._index(node)
        for count, buckets in self._indexes[column].items():
            encoded = [_hashed_bytes(node, key) for key in keys]
            if None not in encoded:
                wanted = [(mmh3.hash(data) & 0x7FFFFFFF) % count for data in encoded if data is not None]
                kept &= np.isin(buckets, [-1, *wanted])
        return kept

    def _index(self, node: IcebergField) -> dict[int, NDArray[np.int64]]:
        """Return, for each number of buckets, every file's bucket or -1."""
        index: dict[int, NDArray[np.int64]] = {}
        for position, entry in enumerate(self._entries):
            for field, value in zip(entry.spec, entry.partition[1:], strict=True):
                if field.source == node.id and type(value) is int and (found := _BUCKET.fullmatch(field.transform)):
                    if (count := int(found[1])) not in index:
                        index[count] = np.full(len(self._entries), -1)
                    index[count][position] = value
        return index


def _hashed_bytes(node: IcebergField, key: Key) -> bytes | None:
    if isinstance(key, bytes):
        return key
    if node.kind == "decimal":
        if abs(Decimal(key).adjusted()) > 100:
            return None
        top, bottom = key.as_integer_ratio()
        unscaled: int = top * 10**node.scale // bottom
        magnitude = ~unscaled if unscaled < 0 else unscaled
        return unscaled.to_bytes(magnitude.bit_length() // 8 + 1, signed=True)
    return key.to_bytes(8, "little", signed=True) if isinstance(key, int) and -(2**63) <= key < 2**63 else None
