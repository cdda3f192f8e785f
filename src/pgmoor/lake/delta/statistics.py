"""This module reads the log's statistics of a file, loosened wherever a writer may have rounded or cut them."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.lake.delta.log import Action
from pgmoor.lake.delta.schema import DeltaField
from pgmoor.lake.snapshot import UNKNOWN, Key, Statistics
from pgmoor.lake.types import PgType, Scalar

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIE_BREAKERS = ("\x7f", "\ufffd", "\U0010ffff")  # what Spark puts after a maximum that it has cut short
_DOUBLE_DIGITS = 15


def parse(add: Action, nodes: list[DeltaField]) -> tuple[int | None, tuple[Statistics, ...]]:
    """Return the row count and an entry for each node. Statistics are optional, so damaged ones count as absent."""
    try:
        found = json.loads(add["stats"], parse_float=Decimal) if add.get("stats") else add["stats_parsed"]
        rows = found.get("numRecords")
        parts = [found.get(name) or {} for name in ("minValues", "maxValues", "nullCount")]
        entries = tuple(_entry(node, *(part.get(node.physical) for part in parts)) for node in nodes)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return None, (UNKNOWN,) * len(nodes)
    return rows if type(rows) is int and rows >= 0 else None, entries


def _entry(node: DeltaField, low: Any, high: Any, nulls: Any) -> Statistics:
    if not isinstance(node.type, Scalar):
        return UNKNOWN
    nulls = nulls if type(nulls) is int else None
    try:
        return Statistics(_key(low, node.type.shown, -1), _key(high, node.type.shown, 1), nulls)
    except (ValueError, ArithmeticError):
        return Statistics(nulls=nulls)


def _key(value: Any, shown: PgType, outward: int) -> Key | None:
    """Floats are left out: their statistics omit NaN."""
    oid = shown.oid
    if isinstance(value, int) and (oid in pg.INTEGERS or oid == pg.BOOL):
        return int(value)
    if isinstance(value, int | Decimal) and oid == pg.NUMERIC:
        if (pg.numeric_size(shown.typmod) or (0, 0))[0] <= _DOUBLE_DIGITS:
            return value
        # delta-rs passes decimals through a double, or through a 64-bit integer that saturates.
        size = Decimal(value).copy_abs()
        return value + outward * size * Decimal("1e-14") if size < 9 * 10**18 else None
    if not isinstance(value, str):
        return None
    if oid == pg.TEXT:
        if outward < 0:
            return value.encode()
        return (value[:-2] if value.endswith(_TIE_BREAKERS) else value).encode() + b"\xff"
    if oid == pg.DATE:
        return (date.fromisoformat(value) - _EPOCH.date()).days
    if oid in (pg.TIMESTAMP, pg.TIMESTAMPTZ):
        moment = datetime.fromisoformat(value)
        slack = 60_001_000 if moment.utcoffset() else 1000  # cut to milliseconds, and an offset to minutes
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) + outward * slack
    return None
