"""This module chooses the type that each column is written as, and converts its values. None is rounded or dropped."""

from collections.abc import Sequence
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.export.job import ExportColumn, ExportJob
from pgmoor.lake.parquet.footer import MARKED_TYPES, TYPE_MARK
from pgmoor.values.arrow import public
from pgmoor.values.buffers import is_text, plain
from pgmoor.values.lists import rebuild, take_apart
from pgmoor.values.numerics import declared_decimal
from pgmoor.values.scalars import ARROW_TYPES, from_hex
from pgmoor.values.text import to_text

_TYPES: Final = ARROW_TYPES | {
    pg.DATE: pa.date32(),
    pg.TIMESTAMP: pa.timestamp("us"),
    pg.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
}
_DIFFERENCES: Final = {
    "parquet": {pg.JSON: pa.json_(), pg.JSONB: pa.json_()},
    "iceberg": {pg.INT2: pa.int32(), pg.UUID: pa.uuid()},
    "delta": {},
}
# Spark reads neither of these from Parquet, nor a time from Iceberg. So only a column that has the type gets it.
_ON_DEMAND: Final = {pg.TIME: pa.time64("us"), pg.UUID: pa.uuid()}
_UNSEEN_SCALE: Final = 18
_LIMITS: Final = {
    pg.NUMERIC: "NaN, an infinity or a number of too many digits",
    pg.DATE: "an infinite date",
    pg.TIME: "the time 24:00:00",
    pg.TIMESTAMP: "a timestamp that is infinite or past the year 294246",
    pg.TIMESTAMPTZ: "a timestamp that is infinite or past the year 294246",
}


def schema_of(job: ExportJob, sample: Sequence[pa.Table]) -> pa.Schema:
    """Return the schema that a new table would have."""
    fields = []
    for place, column in enumerate(job.columns):
        field = pa.field(column.name, _type(column, job.options.format, [batch.column(place) for batch in sample]))
        mark = MARKED_TYPES.get(pg.ELEMENTS.get(column.oid, column.oid))
        fields.append(field.with_metadata({TYPE_MARK: mark}) if mark and job.options.format == "parquet" else field)
    return pa.schema(fields)


def require_key(field: pa.Field, hint: str) -> None:
    """Every reader takes a partition's value of these types alike."""
    if not (pa.types.is_integer(field.type) or _is_string(field.type) or field.type in (pa.bool_(), pa.date32())):
        message = f'cannot partition by column "{field.name}" of type {field.type}'
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint)


def _type(column: ExportColumn, format: str, sample: Sequence[pa.ChunkedArray]) -> pa.DataType:
    """A type that the format lacks is written as PostgreSQL's text."""
    if format == "csv":
        return pa.string()
    if element := pg.ELEMENTS.get(column.oid):
        elements = [take_apart(plain(array)).elements for array in sample if element == pg.NUMERIC]
        kind = _type(column._replace(oid=element), format, elements)
        return pa.list_(pa.field("element", pa.string() if kind == pa.json_() else kind))
    if column.oid != pg.NUMERIC:
        return _DIFFERENCES[format].get(column.oid, _TYPES.get(column.oid, pa.string()))
    declared = declared_decimal(column.typmod)
    if declared is not None and declared.precision <= pg.MAX_DECIMAL_WIDTH:  # Spark reads none that is wider
        return declared
    seen = (public(array, pg.NUMERIC) for array in sample if array.null_count < len(array))
    unseen = _UNSEEN_SCALE if declared is None else declared.scale
    scale = max((array.type.scale for array in seen if not is_text(array)), default=unseen)
    return pa.decimal128(pg.MAX_DECIMAL_WIDTH, min(scale, pg.MAX_DECIMAL_WIDTH))


def require_match(job: ExportJob, ours: pa.Schema, theirs: pa.Schema) -> None:
    hint = f"Select the columns {', '.join(f'{each.name} ({_shown(each)})' for each in theirs)}, or write elsewhere."
    oids = {column.name: column.oid for column in job.columns}
    for name in (*ours.names, *theirs.names):
        if name not in ours.names or name not in theirs.names:
            message = f'column "{name}" is not in the {"query" if name in theirs.names else "existing table"}'
            raise SqlError(SqlState.DATATYPE_MISMATCH, message, hint)
        old, new = ours.field(name), theirs.field(name)
        if not _assignable(old.type, new.type, oids[name]) or _mark(new) not in (None, _mark(old)):
            message = f'column "{name}" is of type {_shown(new)} in the existing table, and {_shown(old)} in the query'
            raise SqlError(SqlState.DATATYPE_MISMATCH, message, hint)


def _mark(field: pa.Field) -> bytes | None:
    return (field.metadata or {}).get(TYPE_MARK)


def _shown(field: pa.Field) -> str:
    if not (mark := _mark(field)):
        return str(field.type)
    name = mark.decode(errors="replace")
    return f"{name}[]" if is_list(field.type) else name


def _is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.json_())


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _assignable(old: pa.DataType, new: pa.DataType, oid: int) -> bool:
    """Return whether a cast either keeps the value or fails."""
    if is_list(old) and is_list(new):
        return _assignable(old.value_type, new.value_type, pg.ELEMENTS[oid])
    if oid in _ON_DEMAND:
        return new in (_ON_DEMAND[oid], pa.string(), pa.large_string())
    if pa.types.is_timestamp(old) and pa.types.is_timestamp(new):
        return (old.tz is None) == (new.tz is None)
    if pa.types.is_integer(old) or pa.types.is_decimal(old):
        return bool(pa.types.is_decimal(new) or (pa.types.is_integer(old) and pa.types.is_integer(new)))
    widens = (old, new) in ((pa.float32(), pa.float64()), (pa.binary(), pa.large_binary()))
    return old == new or widens or (_is_string(old) and _is_string(new) and new != pa.json_())


def convert(batch: pa.Table, job: ExportJob, schema: pa.Schema) -> pa.Table:
    arrays = {}
    for array, column in zip(batch.columns, job.columns, strict=True):
        arrays[column.name] = _values(plain(array), column, schema.field(column.name), job.options.format)
    return pa.Table.from_arrays([arrays[name] for name in schema.names], schema=schema)


def _values(array: pa.Array, column: ExportColumn, field: pa.Field, format: str) -> pa.Array:
    kind, oid = field.type, column.oid

    def refusal(what: str) -> SqlError:
        message = f'column "{column.name}" holds {what}, which the {format} format cannot hold'
        return SqlError(SqlState.DATA_EXCEPTION, message, "Leave those rows out, or cast the column to text.")

    if array.null_count and not field.nullable:
        message = f'column "{column.name}" holds NULL, which the existing table does not allow'
        raise SqlError(SqlState.NOT_NULL_VIOLATION, message, "Leave those rows out, or use coalesce.")
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if _is_string(kind):
        return to_text(array, oid).cast(kind)
    if is_list(kind):
        if (lists := take_apart(array)).shaped.any():
            raise refusal("an array that has several dimensions or does not start at 1")
        elements = _values(lists.elements, column._replace(oid=pg.ELEMENTS[oid]), kind.value_field, format)
        return rebuild(lists, elements).cast(kind)
    if oid == pg.UUID:
        return from_hex(pc.replace_substring(array, "-", "")).cast(pa.binary(16)).cast(kind)
    if is_text(array := public(array, oid, column.typmod)):
        raise refusal(_LIMITS[oid])
    if array.type == kind:
        return array
    try:
        if pa.types.is_decimal(kind):  # by way of the widest, since Arrow's checks miss an overflow in 128 bits
            array = array.cast(pa.decimal256(76, getattr(array.type, "scale", 0)))
        return array.cast(kind)
    except pa.ArrowInvalid:
        message = f'column "{column.name}" holds a value that does not fit {kind}, the type that it is written as'
        hint = "Cast the column to a type that holds every value, such as numeric(38, 10) or text, or round it."
        raise SqlError(SqlState.NUMERIC_VALUE_OUT_OF_RANGE, message, hint) from None
