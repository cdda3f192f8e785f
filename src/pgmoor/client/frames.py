"""Polars takes less than Arrow holds: no two columns of one name, no calendar intervals, no wide decimals."""

import polars as pl
import pyarrow as pa

from pgmoor import pgtypes
from pgmoor.values.text import to_text


def to_polars(table: pa.Table) -> pl.DataFrame:
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        unique = name
        suffix = 0
        while unique in columns or (suffix and unique in table.column_names):
            suffix += 1
            unique = f"{name}_{suffix}"
        columns[unique] = _acceptable(column)
    return pl.DataFrame(pa.table(columns))


def _acceptable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    element = column.type.value_type if is_list else column.type
    if pa.types.is_decimal256(element):
        return column.cast(pa.list_(pa.string()) if is_list else pa.string())
    if element == pa.month_day_nano_interval():
        return to_text(column, pgtypes.BUILTINS[pgtypes.INTERVAL].array if is_list else pgtypes.INTERVAL)
    return column
