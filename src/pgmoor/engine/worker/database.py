"""Holds a worker's DuckDB, and runs one job at a time in it."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import assert_never

import duckdb

from pgmoor.engine import jobs
from pgmoor.engine.errors import convert
from pgmoor.engine.jobs import Job, Summary
from pgmoor.engine.worker import explain, held_seeds, optimizers, output, prepared
from pgmoor.engine.worker.cached_tables import Attachments, store
from pgmoor.engine.worker.loading import load
from pgmoor.engine.worker.replaced import Emit
from pgmoor.lake import functions
from pgmoor.sql.macros import Macro
from pgmoor.storage.files import RangeFile, shown
from pgmoor.storage.filesystem import EnginePaths
from pgmoor.storage.reader import FileReader
from pgmoor.storage.remote import SCHEME

_CONFIG = {
    **dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions", "allow_community_extensions"), False),
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "allocator_background_threads": True,  # gives an idle worker's memory back
}
# Some versions of parquet-mr index pages without statistics as all NULL, and filters would skip their rows.
# parquet_metadata_cache stays off: it trusts modification times, which `cp -p` and rsync carry over.
# GeoParquet's columns are shown as the bytes that they are, and DuckDB would refuse a file of an early version.
PARQUET_SETTINGS = """
SET GLOBAL parquet_can_have_nan = true; SET GLOBAL parquet_use_page_index = false;
SET GLOBAL enable_geoparquet_conversion = false"""
# No user's text becomes DuckDB's SQL. Should some, it can load no extension and change no other setting than these.
_ADJUSTABLE = (
    *("memory_limit", "threads", "disabled_optimizers", "preserve_insertion_order", "parquet_prefetch_column_gap"),
    "enable_progress_bar",
)
_LOCK = f"""
SET GLOBAL allowed_configs = {list(_ADJUSTABLE)}; SET GLOBAL allowed_directories = ['/', '{SCHEME}://', 'pgmoor-text://'];
SET GLOBAL enable_external_access = false; SET GLOBAL lock_configuration = true"""


class _RemoteFiles(EnginePaths):
    """DuckDB reads remote files through this filesystem."""

    reader: FileReader  # the current job's

    def size(self, path: str) -> int:
        return self.reader.size(path)

    def open(self, path: str, mode: str = "rb") -> RangeFile:
        return self.reader.open(path)


class DuckDatabase:
    def __init__(self, spill: Path, memory_limit: int) -> None:
        self._memory_limit = memory_limit
        limited = {"memory_limit": f"{memory_limit}B", "temp_directory": str(spill)}
        self._root = duckdb.connect(config={**limited, **_CONFIG})
        self._root.execute(f"SET GLOBAL TimeZone = 'UTC'; {PARQUET_SETTINGS}")
        self._unvetted = optimizers.unvetted(self._root)
        self._set("disabled_optimizers", self._unvetted)
        self._clear_functions = functions.register(self._root)
        self._remote_files = _RemoteFiles()
        self._root.register_filesystem(self._remote_files)  # first, or the lock takes its scheme for a folder's name
        self._root.execute(_LOCK)
        self._attachments = Attachments(self._root)
        ((self._threads,),) = self._root.execute("SELECT current_setting('threads')").fetchall()
        self._limits = {"memory_limit": f"{memory_limit}B", "threads": str(self._threads)}  # in force
        self._restore: dict[str, str] = {}  # settings that the current job changed
        self._lock = threading.Lock()  # keeps an interrupt off a connection that is being closed
        self._macros: dict[str, Macro] = {}  # those that outlast a connection, by name
        self._plans = prepared.PreparedPlans(self._root)
        self._plan: prepared.PreparedPlan | None = None  # the last job's, if it ran well
        self._connection = self._fresh = self._connect()

    def _connect(self) -> duckdb.DuckDBPyConnection:
        return self._root.cursor().execute("SET enable_progress_bar = false")

    def interrupt(self) -> None:
        with self._lock:
            self._connection.interrupt()

    def reset(self) -> None:
        """Drop the last job's tables and unread result, which go with its connection."""
        with self._lock:
            used = self._connection
            if used is self._fresh:
                self._fresh = self._connect()
            self._connection = self._fresh
        if plan := self._plan:
            self._plan = None
            self._plans.keep(plan)
        else:
            used.close()
        self._clear_functions()
        while self._restore:
            self._set(*self._restore.popitem())

    def rest(self) -> None:
        """Give back the memory that plans and seeds hold."""
        self._plans.clear()
        held_seeds.release(self._root, 0)

    def run(self, job: Job, emit: Emit) -> Summary:
        memory_limit = min(job.memory_limit or self._memory_limit, self._memory_limit)
        self._plans.trim(memory_limit)
        self._limit("memory_limit", f"{memory_limit}B")
        self._limit("threads", str(min(job.threads or self._threads, self._threads)))
        try:
            self._attachments.attach(job.cached)
            return self._run_remote(job, emit)
        except Exception as failure:
            if job.cached and convert(failure).sqlstate.startswith(("58", "XX")):
                raise self._attachments.discard(job.cached) from failure
            raise

    def _run_remote(self, job: Job, emit: Emit) -> Summary:
        if not job.reads:
            return self._run(job, emit)
        # Left to adapt to a slow source, DuckDB would also fetch the columns between the wanted ones.
        self._limit("parquet_prefetch_column_gap", "0")
        with closing(FileReader(job.reads)) as reader:
            self._remote_files.reader = reader
            try:
                return replace(self._run(job, emit), traffic=replace(reader.traffic))
            except Exception as failure:
                error = reader.failure or convert(failure)
                detail = error.detail and shown(error.detail)
                raise type(error)(error.sqlstate, shown(error.message), error.hint, detail) from None

    def _run(self, job: Job, emit: Emit) -> Summary:
        match job.output:
            case jobs.CacheFile(name, path):
                self._set_up(job)
                store(self._connection, job.sql, name, path)
                return Summary(0)
            case jobs.Explanation(analyze):
                self._set_up(job)
                if job.inputs and isinstance(job.local_rows, jobs.Estimates) and not analyze:
                    # From empty tables' statistics the optimizer would prove the whole plan empty.
                    self._override("disabled_optimizers", f"{self._unvetted},statistics_propagation", self._unvetted)
                plan = explain.Explainer(self._connection, job).plan(analyze)
                return Summary(plan.actual_rows or 0, plan)
            case jobs.DataRows() | jobs.CopyFormat() | jobs.ArrowChunks():
                return self._query(job, job.output, emit)
            case _:
                assert_never(job.output)

    def _set_up(self, job: Job) -> None:
        for macro in job.macros:
            if self._macros.get(macro.name) != macro:
                self._connection.execute(macro.definition)
                if macro.lasting:
                    self._macros[macro.name] = macro
        for statement in job.setup:
            self._connection.execute(statement)
        for table in job.side_tables:
            table.create(self._connection)
        load(self._connection, job, self._unordered)

    def _query(self, job: Job, wanted: jobs.RowOutput, emit: Emit) -> Summary:
        key = prepared.key_of(job)
        if key and (kept := self._plans.take(key)):
            with self._lock:
                self._connection = kept.connection
            summary = output.send(prepared.execute(kept.connection), job, wanted, emit)
            self._plan = kept
            return summary
        self._set_up(job)
        # Streaming binds the SQL twice, so a result that is known to be small comes from a prepared plan.
        is_limited = job.most_rows is not None and job.most_rows <= prepared.FEW_ROWS
        if is_limited or (key and self._plans.is_brief(key)):
            prepared.prepare(self._connection, job.sql)
            summary = output.send(prepared.execute(self._connection), job, wanted, emit)
            self._plan = prepared.PreparedPlan.of(key, job, self._connection) if key else None
            return summary
        summary = output.send(self._connection.sql(job.sql), job, wanted, emit)
        if key:
            self._plans.note(key, summary.rows)
        return summary

    def _set(self, name: str, value: str) -> None:
        self._root.execute(f"SET GLOBAL {name} = '{value}'")

    def _limit(self, name: str, value: str) -> None:
        """A limit stays until a job wants another, since a change of threads restarts them all."""
        if self._limits.get(name) != value:
            self._set(name, value)
            self._limits[name] = value

    def _override(self, name: str, value: str, usual: str) -> None:
        self._restore[name] = usual
        self._set(name, value)

    @contextmanager
    def _unordered(self) -> Iterator[None]:
        self._override("preserve_insertion_order", "false", "true")
        yield
        self._set("preserve_insertion_order", self._restore.pop("preserve_insertion_order"))
