"""The cluster's nodes run the engine's own jobs, one at a time in each Ray worker."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache as once
from importlib.metadata import version
from pathlib import Path
from typing import Any

import platformdirs
import pyarrow as pa

from pgmoor.cluster.stopping import heeding
from pgmoor.engine import scratch
from pgmoor.engine.backlog import Backlog
from pgmoor.engine.budget import default_memory_limit
from pgmoor.engine.errors import SPOILERS, ClusterError, convert
from pgmoor.engine.jobs import Job, Spool, Summary
from pgmoor.engine.worker import exchanges
from pgmoor.engine.worker.database import DuckDatabase
from pgmoor.engine.worker.replaced import Emit, run_checked
from pgmoor.errors import SqlError
from pgmoor.storage import addresses, cache
from pgmoor.values.chunks import Rows

_for_life = ExitStack()
_idle: list[DuckDatabase] = []  # this worker's, unless its last job may have left it invalid or bloated


@dataclass(frozen=True)
class Task:
    job: Job
    sources: tuple[str, ...]  # for each table that comes with it, the stage that made it
    partitions: int | None
    query: str
    board: Any  # where to ask whether the query has been stopped
    versions: str
    cache_bytes: int
    endpoints: tuple[str, ...]  # that the gateway allows


@once
def versions() -> str:
    return f"pgmoor {version('pgmoor')} with DuckDB {version('duckdb')}"


@once
def _node_folder() -> Path:
    """The node's workers share the cache there."""
    os.umask(0o077)
    return platformdirs.user_cache_path("pgmoor") / "node"


@once
def _own_folder() -> Path:
    return scratch.claim(_node_folder() / "tmp", _for_life)


def _run(task: Task, spool: Any, tables: Sequence[pa.Table | SqlError], emit: Emit) -> Summary | SqlError:
    """An error is a value like any other: Ray would log an exception, and with it the data that it quotes."""
    if task.versions != versions():
        return ClusterError(f"a node of the cluster has {versions()}, and the gateway has {task.versions}")
    received: dict[str, list[pa.Table]] = {}
    for name, table in zip(task.sources, tables, strict=True):
        if isinstance(table, SqlError):
            return table
        received.setdefault(name, []).append(table)
    addresses.configure(task.endpoints)
    cache.configure(_node_folder(), task.cache_bytes)
    database = _idle.pop() if _idle else DuckDatabase(Path(tempfile.mkdtemp(dir=_own_folder())), default_memory_limit())
    outcome: Summary | SqlError
    try:
        with tempfile.NamedTemporaryFile(dir=_own_folder()) as file:
            stages = [exchanges.Received(name, parts) for name, parts in received.items()]
            job = replace(task.job, side_tables=(*task.job.side_tables, *stages))
            if spool is not None and isinstance(job.local_rows, Spool):
                file.write(spool)
                file.flush()
                job = replace(job, local_rows=replace(job.local_rows, path=file.name))
            with heeding(task.board, task.query, database.interrupt):
                outcome = run_checked(database.run, job, emit)
    except Exception as failure:
        outcome = convert(failure)
    if not isinstance(outcome, SqlError) or outcome.sqlstate not in SPOILERS:
        database.reset()
        _idle.append(database)
    return outcome


def exchange(task: Task, spool: Any, *tables: pa.Table | SqlError) -> list[Summary | pa.Table | SqlError]:
    """Return the summary, then the rows: whole, or each partition."""
    chunks: list[Rows] = []
    outcome = _run(task, spool, tables, chunks.append)
    if isinstance(outcome, SqlError):
        return [outcome] * (1 + (task.partitions or 1))
    table = exchanges.table_of(chunks, outcome.types)
    return [outcome, *(exchanges.partition(table, task.partitions) if task.partitions else [table])]


def result(task: Task, spool: Any, *tables: pa.Table | SqlError) -> Iterator[Rows | Summary | SqlError]:
    backlog = Backlog(_own_folder())
    try:
        outcome = _run(task, spool, tables, backlog.push)
        while backlog and isinstance(outcome, Summary):
            yield backlog.pop()
        yield outcome
    finally:
        backlog.clear()
