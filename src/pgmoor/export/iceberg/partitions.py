"""This module turns PARTITION_BY into a partition spec, and finds the partitions of rows under a spec."""

from collections.abc import Sequence
from typing import Any, Final
from uuid import UUID

import pyarrow as pa
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import parse_transform
from pyiceberg.typedef import Record

from pgmoor.errors import SqlError, SqlState
from pgmoor.export.job import Partition
from pgmoor.export.target import Key
from pgmoor.values.buffers import plain

TRANSFORMS: Final = ("identity", "year", "month", "day", "hour", "bucket", "truncate", "void")
_FIRST_ID: Final = 1000
_TAKES: Final = {
    **dict.fromkeys(("year", "month", "day"), "a date or a timestamp"),
    "hour": "a timestamp",
    "bucket": "an integer, a numeric, a date, a timestamp, text, a uuid or a bytea",
    "truncate": "an integer, a numeric, text or a bytea",
}


def spec_of(items: Sequence[Partition], schema: Schema) -> PartitionSpec:
    fields: list[PartitionField] = []
    for number, item in enumerate(items, _FIRST_ID):
        source = schema.find_field(item.column)
        transform = parse_transform(f"{item.transform}[{item.size}]" if item.size else item.transform)
        name = item.column
        if item.transform != "identity":
            if not transform.can_transform(source.field_type):
                message = f'cannot partition by {item}, since "{item.column}" is of type {source.field_type}'
                raise SqlError(SqlState.DATATYPE_MISMATCH, message, f"{item.transform} takes {_TAKES[item.transform]}.")
            name = f"{name}_{'trunc' if item.transform == 'truncate' else item.transform}"
            while name in schema.column_names:
                name += "_"
        fields.append(PartitionField(source.field_id, number, transform, name))
    return PartitionSpec(*fields)


def item_of(field: PartitionField, schema: Schema) -> Partition:
    name, _, size = str(field.transform).removesuffix("]").partition("[")
    return Partition(schema.find_column_name(field.source_id) or "", name, int(size) if size.isdecimal() else None)


def values(field: PartitionField, schema: Schema, rows: pa.Table) -> pa.Array:
    if str(field.transform) == "void":  # its column may be gone
        return pa.nulls(rows.num_rows, pa.int32())
    source = schema.find_field(field.source_id)
    array = plain(rows[source.name])
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    return field.transform.pyarrow_transform(source.field_type)(array)


def stored(key: Key) -> tuple[Any, ...]:
    """Return the key as manifests hold it, with dates and times as numbers."""
    return tuple(value.value if value.is_valid and pa.types.is_temporal(value.type) else value.as_py() for value in key)


def read(record: Record) -> tuple[Any, ...]:
    """Return a manifest's partition, in the form that `stored` gives."""
    parts = (record[place] for place in range(len(record)))
    return tuple(part.bytes if isinstance(part, UUID) else part for part in parts)
