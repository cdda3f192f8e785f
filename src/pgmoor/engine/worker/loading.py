"""Puts a job's local rows into DuckDB."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import duckdb
import pyarrow as pa

from pgmoor import pgtypes
from pgmoor.engine.inputs import TID
from pgmoor.engine.jobs import Estimates, InputColumn, Job, LocalInput, Spool
from pgmoor.engine.worker import held_seeds, unpack
from pgmoor.sql.quoting import identifier

STAND_IN = "local_row"
_GROWTH = 2  # a table takes about this many times the bytes of its spool
_LOAD_BYTES = 32 << 20  # decoded local rows held outside DuckDB's memory limit


def stand_in_sizes(job: Job) -> dict[str, int]:
    """Make the estimates distinct: in a plan, nothing else tells one stand-in from another."""
    sizes: dict[str, int] = {}
    estimates = job.local_rows.rows if isinstance(job.local_rows, Estimates) else {}
    for name, rows in estimates.items():
        while rows in sizes.values():
            rows += 1
        sizes[name] = rows
    return sizes


def _engine_type(column: InputColumn) -> str | None:
    return "INTEGER" if column.oid == TID else pgtypes.engine_type(column.oid, column.typmod)


def _stand_in(local: LocalInput, rows: int) -> str:
    """Define a view that can be planned but not read. The optimizer knows its size, and nothing of its values."""
    types = ((identifier(c.name), _engine_type(c)) for c in local.columns)
    columns = ", ".join(f"CAST(hex({STAND_IN}) AS {kind}) AS {name}" for name, kind in types) or "true"
    return f"CREATE TEMP VIEW {identifier(local.name)} AS SELECT {columns} FROM range({rows}) t({STAND_IN})"


def load(
    connection: duckdb.DuckDBPyConnection, job: Job, unordered: Callable[[], AbstractContextManager[None]]
) -> None:
    """Load into tables, not views of Arrow: tables can spill, and the optimizer gets their statistics."""
    if job.query:  # and not a side table of the job's, after which others may follow
        held_seeds.release(connection)
    stand_ins = stand_in_sizes(job)
    for local in job.inputs:
        if local.name in stand_ins:
            connection.execute(_stand_in(local, stand_ins[local.name]))
            continue
        connection.execute(f"CREATE TEMP TABLE {_definition(local)}")
    if not isinstance(job.local_rows, Estimates) and job.inputs:
        _fill(connection, job.local_rows, job.inputs, unordered)


def load_seed(connection: duckdb.DuckDBPyConnection, local: LocalInput, path: str) -> None:
    """Load a seed into a table that outlasts the connection, if there is room. A failure leaves nothing behind."""
    if held_seeds.reuse(connection, local.name):
        return
    size = os.path.getsize(path) * _GROWTH
    lasts = held_seeds.make_room(connection, size)
    connection.execute(f"BEGIN; CREATE OR REPLACE {'' if lasts else 'TEMP '}TABLE {_definition(local)}")
    _fill(connection, Spool(path, {local.name: 0}), [local], nullcontext)
    connection.execute("COMMIT")
    if lasts:
        held_seeds.hold(connection, local.name, size)


def _definition(local: LocalInput) -> str:
    columns = ", ".join(f"{identifier(c.name)} {_engine_type(c)}" for c in local.columns)
    return f"{identifier(local.name)} ({columns or 'nothing BOOLEAN'})"


def _fill(
    connection: duckdb.DuckDBPyConnection,
    spool: Spool,
    inputs: Sequence[LocalInput],
    unordered: Callable[[], AbstractContextManager[None]],
) -> None:
    pending: dict[str, list[pa.RecordBatch]] = defaultdict(list)
    ordered = {local.name for local in inputs if local.ordered}

    def insert() -> None:
        while pending:
            name, batches = pending.popitem()
            # Chunks come in no order, and keeping theirs more than doubles the time.
            with unordered() if len(batches) > 1 and name not in ordered else nullcontext():
                connection.register("pgmoor chunks", pa.Table.from_batches(batches).__arrow_c_stream__())
                connection.execute(f'INSERT INTO {identifier(name)} FROM "pgmoor chunks"')

    size = 0
    for local, batch in unpack.read_spool(spool, inputs):
        pending[local.name].append(batch)
        size += batch.get_total_buffer_size()
        if size >= _LOAD_BYTES:
            insert()
            size = 0
    insert()
