"""Starts a query's jobs, and hands on their rows. The client may cancel either."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace

from pgmoor.backend.caller import Caller, Retreat
from pgmoor.backend.cancellation import Interrupts
from pgmoor.backend.portals import RowSource
from pgmoor.catalog.statistics import Execution, StatementStatistics
from pgmoor.cluster.client import Cluster
from pgmoor.engine.jobs import ClusterJob, Job, Output, OutputColumn
from pgmoor.engine.pool import Engine, ResultStream
from pgmoor.engine.spooling import SpoolTooLarge
from pgmoor.lake.scanner import LakeScan
from pgmoor.storage.reading import Traffic
from pgmoor.translate.relations import Translation
from pgmoor.values.chunks import Rows


@dataclass(frozen=True)
class FromEngine:
    """The whole query is one fragment, and the worker encodes its rows for their destination."""

    output: Output
    columns: tuple[OutputColumn, ...] | None = None  # None for the fragment's own, in text format


@dataclass(frozen=True)
class FragmentJob:
    job: Job | ClusterJob
    translation: Translation
    display_sql: str
    scans: list[LakeScan]
    key_sources: frozenset[str] = frozenset()  # the local inputs that filter its scans
    # The rest is for EXPLAIN.
    notes: dict[str, str | int] = field(default_factory=dict)
    probed: Traffic = field(default_factory=Traffic)

    def giving(self, delivery: FromEngine) -> Job | ClusterJob:
        last = self.job.result if isinstance(self.job, ClusterJob) else self.job
        columns = last.columns if delivery.columns is None else delivery.columns
        last = replace(last, output=delivery.output, columns=columns)
        return self.job.with_result(last) if isinstance(self.job, ClusterJob) else last


class EngineRows:
    def __init__(self, stream: ResultStream, interrupts: Interrupts) -> None:
        self._stream = stream
        self._interrupts = interrupts
        self._timeout = interrupts.timeout  # for each later Execute too

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Heed cancels and timeouts. Around many reads it also covers a quick stream, none of whose waits is long."""
        self._interrupts.timeout = self._timeout
        try:
            async with self._interrupts.watching():
                yield
        except BaseException:
            self.close()
            raise

    async def read(self) -> Rows | None:
        async with self.watching():
            return await self._stream.read()

    def close(self) -> None:
        self._stream.close()


def watching(source: RowSource) -> AbstractAsyncContextManager[None]:
    """Heed cancels around many reads of the engine's rows. PostgreSQL heeds them itself for its own."""
    return source.watching() if isinstance(source, EngineRows) else nullcontext()


@dataclass
class CountedRows:
    """Feeds a result that the gateway serves into pgmoor.stat_statements."""

    source: RowSource
    statistics: StatementStatistics
    execution: Execution

    async def read(self) -> Rows | None:
        rows = await self.source.read()
        if rows is None:
            self.execution.sent(0, 0)
            self.finish()
        else:
            self.execution.sent(rows.count, len(rows.data))
        return rows

    def finish(self) -> None:
        self.statistics.end(self.execution)

    def close(self) -> None:
        self.finish()
        self.source.close()


@dataclass
class Executor:
    """Starts the jobs of one query, in a worker or on the cluster."""

    caller: Caller
    engine: Engine
    cluster: Cluster | None
    interrupts: Interrupts
    execution: Execution | None
    has_read_cache: bool = False

    async def start(
        self, job: Job | ClusterJob, hold_back: bool, repeatable: bool = False, most_held: int | None = None
    ) -> ResultStream:
        with ExitStack() as on_failure:
            async with self.interrupts.watching():
                if isinstance(job, ClusterJob):
                    assert self.cluster
                    stream = await self.cluster.run(job, self.caller.pid)
                else:
                    self.has_read_cache |= bool(job.cached)
                    stream = await self.engine.run(job, hold_back, self.caller.pid, repeatable, most_held)
                on_failure.callback(stream.close)
            on_failure.pop_all()
        if self.execution:
            self.execution.streams.append(stream)
        return stream

    async def rows(
        self, fragment: FragmentJob, delivery: FromEngine, repeatable: bool = False, most_held: int | None = None
    ) -> EngineRows:
        """Run the fragment. If it may fail where PostgreSQL would not, its rows are held back until it has ended."""
        risks = fragment.translation.context.risks
        try:
            stream = await self.start(fragment.giving(delivery), risks, repeatable, most_held)
        except SpoolTooLarge:
            raise Retreat("the rows that are held back would take too much of the disk") from None
        return EngineRows(stream, self.interrupts)
