"""This module gives DuckDB the functions that decoders and casts call, and the filesystem for text files."""

from collections.abc import Callable
from typing import Any

import duckdb
import pyarrow as pa

from pgmoor import pgtypes
from pgmoor.lake.fuse import decoders
from pgmoor.lake.parquet.decimals import WideDecimals
from pgmoor.lake.text.filesystem import TidyFiles
from pgmoor.values.text import to_text


def _printer(oid: int) -> Callable[[pa.ChunkedArray], pa.Array]:
    """Print as PostgreSQL does where DuckDB differs, for a column that was given a text type."""
    return lambda values: to_text(values, oid)


def register(connection: duckdb.DuckDBPyConnection) -> Callable[[], None]:
    """Register them, and return what to call after each query to drop what they kept for it."""
    connection.register_filesystem(TidyFiles())
    decimals = WideDecimals()
    functions: dict[str, tuple[Any, Any, Any]] = {
        "pgmoor_decimal": (decimals.__call__, ["VARCHAR", "INTEGER", "BIGINT", "BIGINT[]"], "VARCHAR"),
        "pgmoor_fuse_variant": (decoders.variants, ["BLOB"], "VARCHAR"),
        "pgmoor_fuse_bitmap": (decoders.bitmaps, ["BLOB"], "UBIGINT[]"),
        "pgmoor_fuse_geography": (decoders.geographies, ["BLOB"], "BLOB"),
    }
    for oid in (*pgtypes.FLOATS, *pgtypes.CLOCKS, pgtypes.DATE, pgtypes.INTERVAL):
        functions[f"pgmoor_{pgtypes.BUILTINS[oid].name}_text"] = _printer(oid), [pgtypes.engine_type(oid)], "VARCHAR"
    options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
    for name, (function, parameters, result) in functions.items():
        connection.create_function(name, function, parameters, result, **options)
    return decimals.clear
