"""This module reads partition values under the table's present types.

A manifest keeps the types of its time. Deletes find their data files by equal partitions, so a value must read the same
before and after its column is promoted.
"""

import json
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pgmoor.lake.iceberg.metadata import PartitionField
from pgmoor.lake.types import DAY_MICROS


def reader(
    spec: Sequence[PartitionField], kinds: Mapping[int, str], avro_schema: str
) -> Callable[[Iterable[Any]], tuple[Any, ...]]:
    """Return a reader of one manifest's partitions. `kinds` are the types of their sources, by field id."""
    dates = _dates(json.loads(avro_schema))
    keeps_type = [field.transform == "identity" or field.transform.startswith("truncate") for field in spec]
    wanted = [kinds.get(field.source or 0, "") if keeps else "" for field, keeps in zip(spec, keeps_type, strict=True)]

    def read(values: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(_promoted(value, wanted[place], place in dates) for place, value in enumerate(values))

    return read


def _dates(entry: Any) -> set[int]:
    fields = _member(_member(entry, "data_file"), "partition").get("fields", ())
    return {place for place, field in enumerate(fields) if _not_null(field["type"]).get("logicalType") == "date"}


def _member(record: Any, name: str) -> Any:
    return next((_not_null(field["type"]) for field in record.get("fields", ()) if field["name"] == name), {})


def _not_null(schema: Any) -> Any:
    """Return the type without its null branch, or an empty one if it is primitive."""
    return next((each for each in (schema if isinstance(schema, list) else [schema]) if isinstance(each, dict)), {})


def _promoted(value: Any, kind: str, is_date: bool) -> Any:
    match value:
        case float():
            return repr(value)  # so that NaN equals NaN
        case bytes() if kind == "decimal":  # its width grows with the precision
            unscaled = int.from_bytes(value, signed=True)
            return unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)
        case int() if is_date and kind.startswith("timestamp"):
            return value * DAY_MICROS * (1000 if kind.endswith("_ns") else 1)
        case str() if kind == "binary":
            return value.encode()
        case bytes() if kind == "string":
            return value.decode()
        case str() if kind == "uuid":
            return uuid.UUID(value).bytes
    return value
