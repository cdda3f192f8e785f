"""Starts a query's jobs, and hands on their rows. The client may cancel either."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace

from pgmoor.backend.caller import Caller, Retreat
from pgmoor.backend.cancellation import Clock, Interrupts
from pgmoor.backend.fallback import Fallback
from pgmoor.backend.portals import RowSource
from pgmoor.catalog.statistics import Execution, StatementStatistics
from pgmoor.cluster.client import Cluster
from pgmoor.engine.errors import EngineError
from pgmoor.engine.jobs import ClusterJob, Job, Output, OutputColumn, Summary
from pgmoor.engine.pool import Engine, ResultStream
from pgmoor.engine.spooling import SpoolTooLarge
from pgmoor.errors import SqlError, SqlState
from pgmoor.execute.requests import Request
from pgmoor.lake.scanner import LakeScan
from pgmoor.storage.reading import Traffic
from pgmoor.translate.relations import Translation
from pgmoor.values.chunks import Rows

_MENDABLE = SqlState.OUT_OF_MEMORY, SqlState.DISK_FULL, SqlState.PROGRAM_LIMIT_EXCEEDED  # PostgreSQL may not meet these


@dataclass(frozen=True)
class FromEngine:
    """The whole query is one fragment, and the worker encodes its rows for their destination."""

    output: Output
    columns: tuple[OutputColumn, ...] | None = None  # None for the fragment's own, in text format
    request: Request | None = None  # with which PostgreSQL itself would give the same messages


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
    def __init__(self, stream: ResultStream, interrupts: Interrupts, clock: Clock) -> None:
        self._stream = stream
        self._interrupts = interrupts
        self._clock = clock
        self._is_handed_over = False

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Heed cancels and timeouts. Around many reads it also covers a quick stream, none of whose waits is long."""
        self._interrupts.resume(self._clock)
        try:
            async with self._interrupts.watching():
                yield
        except TakenOver:
            raise
        except BaseException:
            self.close()
            raise

    async def read(self) -> Rows | None:
        async with self.watching():
            return await self._stream.read()

    def hand_over(self) -> ResultStream:
        """Give the stream to a reader outside this statement, who heeds cancels and closes it."""
        self._is_handed_over = True
        return self._stream

    def close(self) -> None:
        if not self._is_handed_over:
            self._stream.close()


class TakenOver(Exception):
    """PostgreSQL gives the remaining rows. Read on, but no longer inside `watching`."""


class InsuredRows(EngineRows):
    """Streams the rows of a job that gambles: see backend/fallback.py. `on_loss` hears of a gamble that was lost."""

    def __init__(self, stream: ResultStream, interrupts: Interrupts, clock: Clock, fallback: Fallback) -> None:
        super().__init__(stream, interrupts, clock)
        self.taken_over = False
        self.on_loss: Callable[[], None] = lambda: None
        self._fallback = fallback
        self._lost = False

    async def read(self) -> Rows | None:
        if self.taken_over:
            return await self._read_fallback()
        async with self.watching():
            try:
                return await self._read_stream()
            except SqlError as error:
                self._lost = isinstance(error, EngineError)
                if not self._lost and error.sqlstate not in _MENDABLE:
                    raise
                self._stream.close()
                self._fallback.given.begin()
                self.taken_over = True
                raise TakenOver from None

    async def _read_stream(self) -> Rows | None:
        given = self._fallback.given
        if given.full or self._stream.outcome is not None:
            await self._stream.finish()
            return await self._stream.read()
        if rows := await self._stream.read():
            given.keep(rows)
        return rows

    async def _read_fallback(self) -> Rows | None:
        self._interrupts.resume(self._clock)
        self._interrupts.check()
        with self._interrupts.timing():
            rows = await self._fallback.read()
        if rows is None and self._lost:  # so the failure was not the statement's own
            self.on_loss()
        return rows

    async def release(self) -> None:
        """Call this after the last row, outside `watching`."""
        await self._fallback.release()

    def close(self) -> None:
        super().close()
        self._fallback.close()


def watching(source: RowSource) -> AbstractAsyncContextManager[None]:
    """Heed cancels around many reads of the engine's rows. PostgreSQL heeds them itself for its own."""
    if isinstance(source, InsuredRows) and source.taken_over:
        return nullcontext()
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
    clock: Clock = field(default_factory=Clock)

    async def start(
        self, job: Job | ClusterJob, hold_back: bool, repeatable: bool = False, if_short: bool = False
    ) -> ResultStream:
        with ExitStack() as on_failure:
            async with self.interrupts.watching():
                if isinstance(job, ClusterJob):
                    assert self.cluster
                    stream = await self.cluster.run(job, self.caller.pid)
                else:
                    self.has_read_cache |= bool(job.cached)
                    stream = await self.engine.run(job, hold_back, self.caller.pid, repeatable, if_short)
                on_failure.callback(stream.close)
            on_failure.pop_all()
        if self.execution:
            self.execution.streams.append(stream)
        return stream

    async def rows(self, fragment: FragmentJob, delivery: FromEngine, repeatable: bool = False) -> EngineRows:
        """Run the fragment. If it may fail where PostgreSQL would not, its rows are held back until it has ended.

        A long result streams all the same if the delivery has a request, with which PostgreSQL can take over.
        """
        job, risks = fragment.giving(delivery), fragment.translation.context.risks
        request = delivery.request if risks and repeatable and isinstance(job, Job) else None
        try:
            stream = await self.start(job, risks, repeatable, if_short=request is not None)
            if request and not isinstance(stream.outcome, Summary):
                return await self._insured(stream, request)
        except SpoolTooLarge:
            raise Retreat("the rows that are held back would take too much of the disk") from None
        return EngineRows(stream, self.interrupts, self.clock)

    async def _insured(self, stream: ResultStream, request: Request) -> EngineRows:
        fallback = Fallback(self.caller, self.engine.temp_dir)
        rows: EngineRows = InsuredRows(stream, self.interrupts, self.clock, fallback)
        with ExitStack() as on_failure:
            on_failure.callback(rows.close)
            try:
                async with self.caller.attempt():
                    await fallback.bind(request.sql, request.types, request.bind)
            except Retreat:  # as when PostgreSQL cannot reach the scan endpoint
                fallback.close()
                rows = EngineRows(stream, self.interrupts, self.clock)
                async with self.interrupts.watching():
                    await stream.finish()
            on_failure.pop_all()
        return rows
