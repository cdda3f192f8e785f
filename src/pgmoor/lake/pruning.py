"""Which files cannot hold a wanted row. In any doubt a file is kept."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from pgmoor import pgtypes
from pgmoor.lake.snapshot import Bound, DataFile, Key, Snapshot

_EPOCH = datetime(1970, 1, 1)
_EPOCHS = {pgtypes.TIMESTAMP: _EPOCH, pgtypes.TIMESTAMPTZ: _EPOCH.replace(tzinfo=UTC)}


def prune(snapshot: Snapshot, bounds: Sequence[Bound]) -> list[DataFile]:
    files = [file for file in snapshot.files if file.rows]
    for bound in bounds:
        column = snapshot.by_id.get(bound.id)
        if column and not column.problem:
            keys: list[Any] = [_key(value, column.oid) for value in bound.values]
            ordered = None if None in keys else sorted(keys)
            files = [file for file in files if _might_match(file, bound, ordered)]
    return files


def _key(text: str, oid: int) -> Key | None:
    """None for what statistics cannot be compared with: NaN, infinity, a year BC, a value of another type."""
    try:
        if oid in pgtypes.INTEGERS or oid == pgtypes.NUMERIC:
            return number if (number := Decimal(text)).is_finite() else None
        if oid == pgtypes.DATE:
            return (date.fromisoformat(text) - _EPOCH.date()).days
        if oid in _EPOCHS:
            return (datetime.fromisoformat(text) - _EPOCHS[oid]) // timedelta(microseconds=1)
        if oid == pgtypes.BOOL:
            return {"t": 1, "true": 1, "f": 0, "false": 0}.get(text)
        return text.encode() if oid in (pgtypes.TEXT, pgtypes.VARCHAR) else None
    except (ValueError, TypeError, ArithmeticError):
        return None


def _might_match(file: DataFile, bound: Bound, keys: list[Any] | None) -> bool:
    position = file.layout.positions.get(bound.id)
    if position is None:
        return bound.operator == "is null"
    statistics = file.statistics[position]
    if bound.operator == "is null":
        return statistics.nulls != 0
    if statistics.nulls == file.rows:
        return False
    low, high = statistics.low, statistics.high
    if not keys or low is None or high is None:
        return True
    match bound.operator:
        case "=":
            first = bisect_left(keys, low)
            return first < len(keys) and bool(keys[first] <= high)
        case "<":
            return bool(low < keys[-1])
        case "<=":
            return bool(low <= keys[-1])
        case ">":
            return bool(high > keys[0])
        case ">=":
            return bool(high >= keys[0])
    return True
