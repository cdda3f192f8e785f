"""Pruning finds the files that cannot hold a wanted row. In any doubt a file is kept."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from pgmoor import pgtypes
from pgmoor.lake.declared.given import Given
from pgmoor.lake.parquet.footer import BadFile
from pgmoor.lake.snapshot import Bound, Column, DataFile, Key, Snapshot, Statistics

_EPOCH = datetime(1970, 1, 1)
_EPOCHS = {pgtypes.TIMESTAMP: _EPOCH, pgtypes.TIMESTAMPTZ: _EPOCH.replace(tzinfo=UTC)}
UNKNOWN_SHARE = 1 / 3  # of rows that meet a condition on which the statistics say nothing
_EQUAL_SHARE = 0.05
_SAMPLED_FILES = 32
_Mask = NDArray[np.bool_]


class _Ranges:
    """These arrays hold one column's statistics in every file. Keys stay objects, so that comparing them is exact."""

    def __init__(self, files: Sequence[DataFile], column: Column) -> None:
        found = [_statistics(file, column) for file in files]
        self.has_nulls = np.array([each.nulls != 0 for each in found], bool)
        self.has_values = np.array([each.nulls != file.rows for each, file in zip(found, files, strict=True)], bool)
        self.known = np.array([each.low is not None and each.high is not None for each in found], bool)
        self.lows = np.array([each.low for each in found], object)[self.known]
        self.highs = np.array([each.high for each in found], object)[self.known]

    def might_match(self, operator: str, keys: list[Any]) -> _Mask:
        if operator == "is null":
            return self.has_nulls
        matches = self.has_values.copy()
        if keys and None not in keys:
            matches[self.known] &= self._overlap(operator, np.array(sorted(keys), object))
        return matches

    def _overlap(self, operator: str, keys: NDArray[np.object_]) -> Any:
        match operator:
            case "=":
                return np.searchsorted(keys, self.lows) < np.searchsorted(keys, self.highs, "right")
            case "<":
                return self.lows < keys[-1:]
            case "<=":
                return self.lows <= keys[-1:]
            case ">":
                return self.highs > keys[:1]
            case ">=":
                return self.highs >= keys[:1]
        return True


_INDEXES: WeakKeyDictionary[Snapshot, tuple[_Mask, dict[str, _Ranges]]] = WeakKeyDictionary()


def prune(snapshot: Snapshot, bounds: Sequence[Bound]) -> list[DataFile]:
    if snapshot not in _INDEXES:
        _INDEXES[snapshot] = np.array([file.rows > 0 for file in snapshot.files], bool), {}
    kept, ranges = _INDEXES[snapshot]
    for bound in bounds:
        column = snapshot.by_id.get(bound.id)
        if column and not column.problem:
            if column.oid == pgtypes.ANYENUM and bound.operator.startswith(("<", ">")):
                continue  # labels are not in the order of their text
            if column.id not in ranges:
                ranges[column.id] = _Ranges(snapshot.files, column)
            keys = [_column_key(value, column) for value in bound.values]
            kept = kept & ranges[column.id].might_match(bound.operator, keys)
            if snapshot.may_equal and bound.operator == "=" and keys and None not in keys:
                kept &= snapshot.may_equal(column.id, [key for key in keys if key is not None])
    return [snapshot.files[index] for index in np.flatnonzero(kept).tolist()]


def expected_share(snapshot: Snapshot, files: Sequence[DataFile], bounds: Sequence[Bound]) -> float:
    """Guess the share of these files' rows that meet the bounds, as if values were spread evenly."""
    share = 1.0
    sample = files[:: len(files) // _SAMPLED_FILES + 1]
    for id_ in {bound.id for bound in bounds} & snapshot.by_id.keys():
        own = [bound for bound in bounds if bound.id == id_]
        column = snapshot.by_id[id_]
        kept = sum(file.rows * _share(_statistics(file, column), file.rows, column, own) for file in sample)
        share *= kept / max(sum(file.rows for file in sample), 1)
    return share


def _share(known: Statistics, rows: int, column: Column, bounds: Sequence[Bound]) -> float:
    share = 1.0
    numbers = isinstance(known.low, int | Decimal) and isinstance(known.high, int | Decimal)
    step = 10.0 ** -(pgtypes.numeric_size(column.typmod) or (0, 0))[1] if column.oid == pgtypes.NUMERIC else 1
    first, last = low, high = (float(known.low or 0), float(known.high or 0) + step) if numbers else (0, 1)
    for bound in bounds:
        key = _column_key(bound.values[0], column) if bound.values else None
        if bound.operator == "=":
            each = max(step / max(last - first, step), 1 / max(rows, 1)) if numbers else _EQUAL_SHARE
            share *= min(len(bound.values) * each, 1)
        elif not bound.values:
            nulls = _EQUAL_SHARE if known.nulls is None else known.nulls / max(rows, 1)
            share *= nulls if bound.operator == "is null" else 1 - nulls
        elif not numbers or not isinstance(key, int | Decimal):
            share *= UNKNOWN_SHARE
        elif bound.operator.startswith("<"):
            high = min(high, float(key) + step if bound.operator == "<=" else float(key))
        else:
            low = max(low, float(key) + step if bound.operator == ">" else float(key))
    return share * max(high - low, 0) / (last - first) if last > first else share


def _statistics(file: DataFile, column: Column) -> Statistics:
    if (position := file.layout.positions.get(column.id)) is not None:
        known = file.statistics[position]
        return column.statistics(file.layout.fields[position].type, known) if isinstance(column, Given) else known
    constant = file.layout.constants.get(column.id)
    is_unknown = constant.problem is not None if constant else isinstance(file.layout.reader, BadFile)
    if is_unknown:
        return Statistics()
    if constant is None or constant.value is None:
        return Statistics(nulls=file.rows)
    if isinstance(column, Given) and not column.is_spelled_by(constant):
        return Statistics()
    key = _column_key(constant.value, column) if isinstance(constant.value, str) else None
    return Statistics(key, key, 0)


def _column_key(text: str, column: Column) -> Key | None:
    comparable = column.comparable(text) if isinstance(column, Given) else (text, column.oid)
    return _key(*comparable) if comparable else None


def _key(text: str, oid: int) -> Key | None:
    """Return None for what statistics cannot be compared with: NaN, infinity, a year BC, another type's value."""
    try:
        if oid in pgtypes.INTEGERS and len(text) < 20 and text.isdecimal():  # the commonest, and much faster so
            return int(text)
        if oid in pgtypes.INTEGERS or oid == pgtypes.NUMERIC:
            if not (number := Decimal(text)).is_finite():
                return None
            return int(number) if number.adjusted() < 20 and number == int(number) else number
        if oid == pgtypes.DATE:
            return (date.fromisoformat(text) - _EPOCH.date()).days
        if oid in _EPOCHS:
            return (datetime.fromisoformat(text) - _EPOCHS[oid]) // timedelta(microseconds=1)
        if oid == pgtypes.BOOL:
            return {"t": 1, "true": 1, "f": 0, "false": 0}.get(text)
        return text.encode() if oid in (pgtypes.TEXT, pgtypes.VARCHAR) else None
    except (ValueError, TypeError, ArithmeticError):
        return None
