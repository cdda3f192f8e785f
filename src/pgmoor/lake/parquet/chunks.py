"""This module reads what a Parquet footer says of each leaf's column chunks, and how much of that can be believed.

DuckDB believes any bounds that it finds, and PyArrow some that it should not. The rules here are those of
parquet.thrift, with the faults of old writers.
"""

import json
import math
import re
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from pgmoor.lake.parquet import thrift
from pgmoor.lake.snapshot import Key, Statistics

# Numbers of fields in parquet.thrift.
_ROW_GROUPS, _COLUMN_ORDERS = 4, 7  # of FileMetaData
_COLUMNS = 1  # of RowGroup
_META_DATA, _CRYPTO_METADATA = 3, 8  # of ColumnChunk
_STATISTICS = 12  # of ColumnMetaData
_SUCCESSORS = {1: 5, 2: 6}  # of Statistics: the deprecated max and min, to max_value and min_value
_TYPE_ORDER, _IEEE_754_TOTAL_ORDER = 1, 2  # of ColumnOrder

_LAST_ORDERS = re.compile(rb"(?:[\x1c\x2c\x3c]\0\0)+\0")
_WRITER = re.compile(r"(parquet-mr|parquet-cpp)(?: version (\d+)\.(\d+))?(?![\w-])")
_UNSIGNED_SINCE = {"parquet-mr": (1, 10), "parquet-cpp": (1, 3)}
_NANOSECONDS = {"milliseconds": 1_000_000, "microseconds": 1000, "nanoseconds": 1}
_annotation = lru_cache(maxsize=256)(json.loads)


class Chunks:
    """This holds all of a file's column chunks. `footer` is the bytes that PyArrow made `metadata` of."""

    def __init__(self, metadata: Any, footer: bytes) -> None:
        self._footer = footer
        self._schema = metadata.schema
        self.groups = [group for group in map(metadata.row_group, range(metadata.num_row_groups)) if group.num_rows]
        self.writer, self.orders_as_signed = _writer(metadata.created_by or "")
        # An ordinary footer ends with an order for each leaf. What tells of encryption would follow those.
        last = footer[-3 * metadata.num_columns - 1 :]
        self._is_ordinary = bool(_LAST_ORDERS.fullmatch(last))
        self.orders: list[int | None]
        if self._is_ordinary:
            self.orders = [header >> 4 for header in last[:-1:3]]
        else:
            listed = [min(order, default=0) for order in self._parsed.get(_COLUMN_ORDERS, ())]
            self.orders = [*listed, *[None] * (metadata.num_columns - len(listed))]

    @cached_property
    def _parsed(self) -> dict[int, Any]:
        return thrift.Parser(self._footer).struct()

    def leaf(self, number: int) -> "Leaf":
        return Leaf(self, self._schema.column(number), number)

    def is_encrypted(self, number: int) -> bool:
        return not self._is_ordinary and any(_CRYPTO_METADATA in chunk for chunk in self._as_written(number))

    def has_deprecated_bounds(self, number: int) -> bool:
        """Return whether it has deprecated bounds that differ from those that have replaced them."""
        found = (chunk.get(_META_DATA, {}).get(_STATISTICS, {}) for chunk in self._as_written(number))
        return any(old in each and each[old] != each.get(new) for each in found for old, new in _SUCCESSORS.items())

    def _as_written(self, number: int) -> list[dict[int, Any]]:
        return [group[_COLUMNS][number] for group in self._parsed[_ROW_GROUPS]]


class Leaf:
    """A `Leaf` is one Parquet column in all row groups. Looking into an encrypted one makes PyArrow abort."""

    def __init__(self, file: Chunks, column: Any, number: int) -> None:
        self._file = file
        self.number = number
        self.physical: str = column.physical_type
        self.annotation: dict[str, Any] = _annotation(column.logical_type.to_json())

    @property
    def is_undecodable(self) -> bool:
        is_fixed = self.physical == "FIXED_LEN_BYTE_ARRAY"
        return is_fixed and any("BYTE_STREAM_SPLIT" in chunk.encodings for chunk in self._chunks)

    @cached_property
    def misleads(self) -> bool:
        """Return whether its bounds may leave out some of its values."""
        file = self._file
        kind = self.annotation["Type"]
        order = self._file.orders[self.number]
        if self.physical in ("FLOAT", "DOUBLE"):  # a writer that lets NaN into one bound has spoilt the other too
            known = order in (None, _TYPE_ORDER, _IEEE_754_TOTAL_ORDER)
            return not known or any(math.isnan(each.min_raw) or math.isnan(each.max_raw) for each in self._bounded)
        if order not in (None, _TYPE_ORDER) or self.physical == "INT96" or kind == "Undefined":
            return True
        is_bytes = self.physical.endswith("BYTE_ARRAY")
        if not is_bytes and self.annotation.get("isSigned", True):
            return False  # every writer has compared these as signed numbers, which they are
        if file.orders_as_signed or (kind == "Decimal" and file.writer == "parquet-cpp"):  # PARQUET-686 and -1655
            return True
        if order is None and kind in ("Decimal", "Int"):
            return True
        # Where PyArrow finds no bounds of the declared order, DuckDB falls back on the deprecated ones.
        in_doubt = order is None or any(each is not None and not each.has_min_max for each in self._filled)
        return in_doubt and file.has_deprecated_bounds(self.number)

    @property
    def nulls(self) -> int | None:
        if all(each is not None and each.has_null_count and each.null_count >= 0 for each in self._statistics):
            return sum(each.null_count for each in self._statistics)
        return None

    def statistics(self) -> Statistics:
        """Return the statistics of a leaf whose values can be a Key."""
        if self.misleads or not self._filled or len(self._bounded) < len(self._filled):
            return Statistics(nulls=self.nulls)
        lows: list[Any] = [self._key(each.min_raw, upper=False) for each in self._bounded]
        highs: list[Any] = [self._key(each.max_raw, upper=True) for each in self._bounded]
        return Statistics(min(lows), max(highs), self.nulls)

    @cached_property
    def _chunks(self) -> list[Any]:
        return [group.column(self.number) for group in self._file.groups]

    @cached_property
    def _statistics(self) -> list[Any]:
        return [chunk.statistics for chunk in self._chunks]

    @cached_property
    def _filled(self) -> list[Any]:
        """Return the statistics of the chunks that may hold a value."""
        chunks = zip(self._statistics, [chunk.num_values for chunk in self._chunks], strict=True)
        return [each for each, count in chunks if each is None or not each.has_null_count or each.null_count < count]

    @cached_property
    def _bounded(self) -> list[Any]:
        return [each for each in self._filled if each is not None and each.has_min_max]

    def _key(self, raw: int | bytes, upper: bool) -> Key:
        annotation = self.annotation
        if annotation["Type"] == "Decimal":
            unscaled = int.from_bytes(raw, signed=True) if isinstance(raw, bytes) else raw
            return Decimal(f"{unscaled}e-{annotation['scale']}")
        if isinstance(raw, bytes):
            return raw
        if annotation["Type"] == "Timestamp":
            nanoseconds = raw * _NANOSECONDS[annotation["timeUnit"]]
            return (nanoseconds + 999) // 1000 if upper else nanoseconds // 1000
        return raw if annotation.get("isSigned", True) else raw % (1 << annotation["bitWidth"])


def _writer(created_by: str) -> tuple[str, bool]:
    """Return the writer's name if it has known faults, and whether it compared every type as signed."""
    if not (found := _WRITER.match(created_by)):
        return "", False
    version = int(found[2] or 0), int(found[3] or 0)
    return found[1], version < _UNSIGNED_SINCE[found[1]]
