"""Decides which part of a table scan DuckDB does, and which part is left to PostgreSQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pgmoor import pgtypes
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.pool import sql_errors
from pgmoor.engine.jobs import Job, OutputColumn
from pgmoor.lake.reads import plan_scan
from pgmoor.lake.scanner import Wanted
from pgmoor.lake.snapshot import Bound, Snapshot
from pgmoor.offloading import offload
from pgmoor.scan import remote
from pgmoor.scan.filters import push_filters
from pgmoor.scan.remote import TableScan, Values
from pgmoor.scan.screen import screened
from pgmoor.sql.macros import Macro
from pgmoor.sql.quoting import identifier
from pgmoor.storage.reading import Traffic


@dataclass(frozen=True)
class Filters:
    pushed: Sequence[str]  # in DuckDB's SQL
    bounds: Sequence[Bound]
    residual: Sequence[str]  # in PostgreSQL's
    macros: Sequence[Macro] = ()


@dataclass(frozen=True)
class PushedScan:
    """The query gives the scan's targets, then any other columns that the residual conditions need."""

    job: Job
    display_sql: str
    names: tuple[str, ...]
    files: Traffic


async def split_filters(catalog: Catalog, select: TableScan, conditions: Sequence[str], values: Values) -> Filters:
    if not conditions:
        return Filters((), (), ())
    renumbered, used = await offload(sum(map(len, conditions)), partial(remote.parameterized, conditions, values))
    with sql_errors():
        async with catalog.unprivileged() as connection:
            renumbered = [await screened(connection, each) for each in renumbered]
            split = await push_filters(connection, select.columns, renumbered, used)
    return Filters(split.sql, split.bounds, [conditions[index] for index in split.residual], split.macros)


async def pushdown(
    select: TableScan, snapshot: Snapshot, filters: Filters, limit: str | None, offset: str
) -> PushedScan:
    """LIMIT and OFFSET count rows that passed every condition, so they are left out if any is residual."""
    needed = await offload(sum(map(len, filters.residual)), partial(remote.words_in, filters.residual))
    needed -= set(select.targets)
    names = (*select.targets, *(alias for alias in select.columns if alias in needed))
    targets = ", ".join(name if name in select.columns else "NULL::VARCHAR" for name in names)
    alias = remote.table_alias(select.sources[0])
    wanted = [Wanted(name, column.id, column.oid, column.typmod) for name, column in select.columns.items()]
    source, reads = await plan_scan(snapshot, wanted, filters.bounds, alias)
    conditions = [f"({condition})" for condition in filters.pushed]
    if select.sample is not None:
        conditions.append(f"random() < {select.sample!r}")
    tail = f") AS {identifier(alias)}" + (f" WHERE {' AND '.join(conditions)}" if conditions else "")
    most_rows = None
    if not filters.residual:
        tail += (f" LIMIT {limit}" if limit else "") + (f" OFFSET {offset}" if offset != "0" else "")
        most_rows = int(limit) if limit and limit.isdecimal() and offset == "0" else None
    sql, display_sql = (f"SELECT {targets} FROM ({inner}{tail}" for inner in (source.sql, source.display_sql))
    outputs = (OutputColumn(select.columns[name].oid if name in select.columns else pgtypes.TEXT) for name in names)
    macros = tuple(filters.macros)
    job = Job(sql, tuple(outputs), most_rows=most_rows, reads=reads, side_tables=source.masks, macros=macros)
    return PushedScan(job, display_sql, names, Traffic(source.files_read, source.files_pruned))


def whole_columns(select: remote.Select, source: int) -> TableScan:
    """Make the scan that gives everything a statement needs from one of its tables."""
    columns = {alias: column for alias, column in select.columns.items() if column.source == source}
    return TableScan("", (source,), columns, tuple(columns) or ("NULL",), (), None, "", "")
