"""These functions print as PostgreSQL does where DuckDB differs, for a column that was given a text type."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from pgmoor import pgtypes
from pgmoor.values.text import to_text

_TYPES = (*pgtypes.FLOATS, *pgtypes.CLOCKS, pgtypes.DATE, pgtypes.INTERVAL)


def _printer(oid: int) -> Callable[[pa.ChunkedArray], pa.Array]:
    return lambda values: to_text(values, oid)


FUNCTIONS: dict[str, tuple[Any, Any, Any]] = {
    f"pgmoor_{pgtypes.BUILTINS[oid].name}_text": (_printer(oid), [pgtypes.engine_type(oid)], "VARCHAR")
    for oid in _TYPES
}
