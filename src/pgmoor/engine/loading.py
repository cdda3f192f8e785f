"""Puts a job's local rows into DuckDB."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import duckdb
import pyarrow as pa

from pgmoor import pgtypes
from pgmoor.engine import unpack
from pgmoor.engine.jobs import Job
from pgmoor.sql.quoting import identifier

_LOAD_BYTES = 32 << 20  # decoded local rows held outside DuckDB's memory limit


def load(
    connection: duckdb.DuckDBPyConnection, job: Job, unordered: Callable[[], AbstractContextManager[None]]
) -> None:
    """Into tables, not views of Arrow: they can spill, and the optimizer gets their statistics."""
    for local in job.inputs:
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
