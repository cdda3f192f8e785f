"""Gives estimates to PostgreSQL's planner, and finds the DuckDB SQL behind a `Remote SQL:` line."""

import math
from collections.abc import Mapping
from functools import partial

from pgmoor import pgtypes
from pgmoor.catalog.catalog import Catalog
from pgmoor.lake.snapshot import Snapshot
from pgmoor.offloading import offload
from pgmoor.scan import remote
from pgmoor.scan.pushdown import Filters, pushdown, split_filters, whole_columns
from pgmoor.scan.remote import Select, TableScan

# In the planner's units, where handling a row costs 0.01.
_START_COST = 1000.0  # analysing the filters and opening the files, paid again by every rescan
_READ_COST = 0.002  # a row that DuckDB reads
_SEND_COST = 0.01
_LIMIT_DISCOUNT = 0.9  # without it, a LIMIT here would only tie with one in PostgreSQL
_PROHIBITIVE = 1e18

_WIDTHS = {pgtypes.BOOL: 1, pgtypes.INT2: 2, pgtypes.INT4: 4, pgtypes.FLOAT4: 4, pgtypes.DATE: 4}
_WIDTHS |= dict.fromkeys((pgtypes.INT8, pgtypes.FLOAT8, pgtypes.TIME, pgtypes.TIMESTAMP, pgtypes.TIMESTAMPTZ), 8)
_OTHER_WIDTH = 32

# The first that occurs in a condition decides. The figures are near PostgreSQL's own for a column without statistics.
_SELECTIVITIES = (
    ("or", 0.5),
    ("not null", 0.995),
    ("< >", 0.995),
    ("is null", 0.005),
    ("<", 1 / 3),
    (">", 1 / 3),
    ("= any", 0.05),
    ("=", 0.005),
    ("! ~", 0.9),
    ("~", 0.1),
)


def estimate(select: Select, snapshots: Mapping[int, Snapshot]) -> str:
    """Write the one line of EXPLAIN that postgres_fdw reads. It believes the row count even of a rejected join."""
    stored = max(snapshot.rows for snapshot in snapshots.values())
    rows = stored * math.prod(map(_selectivity, select.conditions))
    sent = (column for name, column in select.columns.items() if name in select.targets)
    width = sum(_WIDTHS.get(column.oid, _OTHER_WIDTH) for column in sent)
    start = total = _PROHIBITIVE
    if isinstance(select, TableScan):
        start = _START_COST + (stored * _READ_COST if select.conditions else 0)
        if (limit := select.limit.removesuffix("::bigint")).isdecimal():
            start *= _LIMIT_DISCOUNT
            rows = min(rows, int(limit))
        total = start + rows * _SEND_COST
    return f"Scan  (cost={start:.2f}..{total:.2f} rows={max(rows, 1):.0f} width={width or _OTHER_WIDTH})"


def _selectivity(condition: str) -> float:
    words = f" {' '.join(remote.words(condition))} "
    return next((share for pattern, share in _SELECTIVITIES if f" {pattern} " in words), 0.5)


async def pushdown_sql(catalog: Catalog, backend_pid: int, remote_sql: str) -> str:
    """Return what DuckDB would run, without file paths. A comment gives whatever else decides the rows."""
    select = await offload(len(remote_sql), partial(remote.parse, remote_sql))
    pins = catalog.pins(backend_pid)
    if not isinstance(select, TableScan):
        scans = [
            await pushdown(whole_columns(select, source), await pins.snapshot(source), Filters((), (), ()), None, "0")
            for source in select.sources
        ]
        return "; ".join(scan.display_sql for scan in scans) + f" /* then in PostgreSQL: {select.sql} */"
    unknown = await offload(len(remote_sql), lambda: list(filter(remote.parameters, select.conditions)))
    filters = await split_filters(catalog, select, [each for each in select.conditions if each not in unknown], ())
    limit, offset = (count.removesuffix("::bigint") for count in (select.limit, select.offset))
    sql = (await pushdown(select, await pins.snapshot(select.sources[0]), filters, limit, offset or "0")).display_sql
    notes = (("with each run's values", unknown), ("then in PostgreSQL", filters.residual))
    return sql + "".join(f" /* {label}: {' AND '.join(conditions)} */" for label, conditions in notes if conditions)
