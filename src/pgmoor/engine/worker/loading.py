"""Puts a job's local rows into DuckDB."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import duckdb
import pyarrow as pa

from pgmoor import pgtypes
from pgmoor.engine.jobs import Job, LocalInput
from pgmoor.engine.worker import unpack
from pgmoor.sql.quoting import identifier

STAND_IN = "local_row"
_LOAD_BYTES = 32 << 20  # decoded local rows held outside DuckDB's memory limit


def stand_in_sizes(job: Job) -> dict[str, int]:
    """The estimates, made distinct: in a plan, nothing else tells one stand-in from another."""
    sizes: dict[str, int] = {}
    for name, rows in job.estimates.items():
        while rows in sizes.values():
            rows += 1
        sizes[name] = rows
    return sizes


def _stand_in(local: LocalInput, rows: int) -> str:
    """A view that can be planned but not read. The optimizer knows its size, and nothing of its values."""
    types = ((identifier(c.name), pgtypes.engine_type(c.oid, c.typmod)) for c in local.columns)
    columns = ", ".join(f"CAST(hex({STAND_IN}) AS {kind}) AS {name}" for name, kind in types) or "true"
    return f"CREATE TEMP VIEW {identifier(local.name)} AS SELECT {columns} FROM range({rows}) t({STAND_IN})"


def load(
    connection: duckdb.DuckDBPyConnection, job: Job, unordered: Callable[[], AbstractContextManager[None]]
) -> None:
    """Into tables, not views of Arrow: they can spill, and the optimizer gets their statistics."""
    for local in job.inputs:
        if local.name in job.estimates:
            connection.execute(_stand_in(local, stand_in_sizes(job)[local.name]))
            continue
        columns = ", ".join(f"{identifier(c.name)} {pgtypes.engine_type(c.oid, c.typmod)}" for c in local.columns)
        connection.execute(f"CREATE TEMP TABLE {identifier(local.name)} ({columns or 'nothing BOOLEAN'})")
    if job.spool is None:
        return
    pending: dict[str, list[pa.RecordBatch]] = defaultdict(list)

    def insert() -> None:
        while pending:
            name, batches = pending.popitem()
            # Chunks come in no order, and keeping theirs more than doubles the time.
            with unordered() if len(batches) > 1 else nullcontext():
                connection.register("pgmoor chunks", pa.Table.from_batches(batches).__arrow_c_stream__())
                connection.execute(f'INSERT INTO {identifier(name)} FROM "pgmoor chunks"')

    size = 0
    positions = job.positions or range(len(job.inputs))
    for local, batch in unpack.read_spool(job.spool, dict(zip(positions, job.inputs, strict=True))):
        pending[local.name].append(batch)
        size += batch.get_total_buffer_size()
        if size >= _LOAD_BYTES:
            insert()
            size = 0
    insert()
