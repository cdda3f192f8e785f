"""Runs jobs in a pool of worker processes under one memory budget. It imports neither DuckDB nor PyArrow."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from pgmoor.engine import scratch
from pgmoor.engine.backlog import Backlog
from pgmoor.engine.budget import WORKER_BYTES, Budget, Claim, default_memory_limit
from pgmoor.engine.channel import End
from pgmoor.engine.errors import convert
from pgmoor.engine.jobs import DecodeRequest, Job, Summary
from pgmoor.engine.process import WATCH_SECONDS, WorkerProcess
from pgmoor.engine.workers import Workers
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.reading import Traffic
from pgmoor.values.chunks import Rows

_SPARE_SECONDS = 2  # starting a worker would noticeably slow a job that is shorter than this
_GIVE_WAY = SqlError(SqlState.QUERY_CANCELED, "the job gave way to others")  # never raised: the job starts again

Work = TypeVar("Work", contravariant=True)


class Worker(Protocol[Work]):
    async def start(self, job: Work) -> None: ...

    async def receive(self) -> Rows | End: ...

    def interrupt(self, reason: SqlError) -> None: ...


class ResultStream:
    """A stream holds one job's result. Read it to the end or close it."""

    def __init__(self, temp_dir: Path, must_drain: Callable[[], bool], backend_pid: int) -> None:
        self.backend_pid = backend_pid
        self._backlog = Backlog(temp_dir)
        self._must_drain = must_drain
        self._outcome: Summary | SqlError | None = None
        self._worker: Worker[Any] | None = None
        self._changed = asyncio.Event()

    @property
    def summary(self) -> Summary:
        assert isinstance(self._outcome, Summary), "the job has not finished"
        return self._outcome

    @property
    def traffic(self) -> Traffic:
        """Say what the job has read, which is unknown if it was cut short."""
        return self._outcome.traffic if isinstance(self._outcome, Summary) else Traffic()

    async def read(self) -> Rows | None:
        """Return the next chunk, or None at the end. A failure is raised after the chunks that came before it."""
        await self._wait(lambda: bool(self._backlog))
        if self._backlog:
            self._changed.set()
            return self._backlog.pop()
        if isinstance(self._outcome, SqlError):
            raise self._outcome
        return None

    async def started(self) -> None:
        """Wait for the first chunk or the end, and raise what has failed by then."""
        await self._wait(lambda: bool(self._backlog))
        if isinstance(self._outcome, SqlError):
            raise self._outcome

    def close(self) -> None:
        self._abort(SqlError(SqlState.QUERY_CANCELED, "canceling statement due to user request"))

    def _abort(self, reason: SqlError) -> None:
        if self._outcome is None and self._worker:
            self._worker.interrupt(reason)
        if self._outcome is None or self._backlog:  # lost rows must not pass for the end
            self._outcome = reason
        self._backlog.clear()
        self._changed.set()

    async def _wait(self, ready: Callable[[], bool]) -> None:
        try:
            while self._outcome is None and not ready():
                self._changed.clear()
                await self._changed.wait()
        except asyncio.CancelledError:
            self.close()
            raise

    async def pump(self, worker: Worker[Work], job: Work) -> bool:
        """Run the job to its End, even once nobody wants its rows. Say whether the worker can be used again."""
        await worker.start(job)
        self._worker = worker
        if isinstance(self._outcome, SqlError):
            worker.interrupt(self._outcome)
        while not isinstance(message := await worker.receive(), End):
            await self._wait(lambda: not self._backlog.full or self._must_drain())
            if self._outcome is None:
                try:
                    self._backlog.push(message)
                except (SqlError, OSError) as error:
                    self._abort(convert(error))
                self._changed.set()
        self._outcome = self._outcome or message.outcome
        self._changed.set()
        return message.reusable


@dataclass
class _Run:
    job: Job | DecodeRequest
    stream: ResultStream
    task: asyncio.Task[None] | None = None


class Engine:
    """`memory_limit` is in bytes, for all workers together."""

    def __init__(self, temp_dir: Path, memory_limit: int | None = None, max_workers: int | None = None) -> None:
        self.temp_dir = temp_dir
        self.memory_limit = memory_limit or default_memory_limit()
        self.tallies: dict[int, Traffic] = {}  # by backend pid, while EXPLAIN ANALYZE counts its table scans
        self._budget = Budget(self.memory_limit, os.cpu_count() or 1, max_workers)
        self._scratch = ExitStack()
        self._runs: dict[Claim, _Run] = {}
        self._busy: dict[Claim, WorkerProcess] = {}
        self._last_end = 0.0
        self._watchdog: asyncio.TimerHandle | None = None
        self._closed: SqlError | None = None

    async def __aenter__(self) -> Self:
        self.temp_dir = scratch.claim(self.temp_dir, self._scratch)
        self._spare = Workers(self.temp_dir, self.memory_limit, self._started)
        self._spare.spawn()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = SqlError(SqlState.ADMIN_SHUTDOWN, "pgmoor is shutting down", "Connect again later.")
        self._budget.waiting.clear()
        for run in self._runs.values():
            run.stream._abort(self._closed)
        for worker in self._busy.values():
            worker.kill(self._closed)
        with self._scratch:
            await self._spare.close(self._closed)

    async def run(self, job: Job | DecodeRequest, hold_back: bool = False, backend_pid: int = 0) -> ResultStream:
        """Return at the first chunk or the end; with `hold_back`, at the end. Raise what has failed by then."""
        claim = self._budget.claim(backend_pid, job.memory_limit)
        while not self._closed:
            stream = ResultStream(self.temp_dir, lambda: hold_back or self._short_of_workers, backend_pid)
            run = _Run(job, stream)
            await self._try(claim, run, hold_back)
            error = stream._outcome
            if not isinstance(error, SqlError):
                claim.delivered = True
                self._dispatch()
                return stream
            stream.close()
            enlarged = error.sqlstate == SqlState.OUT_OF_MEMORY and self._budget.enlarge(claim)
            if error is not _GIVE_WAY and not enlarged:
                raise error
            assert run.task
            await asyncio.wait([run.task])  # two runs must not write the same file
        raise self._closed

    @property
    def idle_seconds(self) -> float:
        return 0 if self._runs else time.monotonic() - self._last_end

    @property
    def load(self) -> tuple[int, int]:
        """Count the jobs that are running, and those that are waiting."""
        return len(self._budget.running), len(self._budget.waiting)

    def resident(self) -> int:
        return sum(worker.resident() for worker in (*self._busy.values(), *self._spare.idle))

    def memory(self, backend_pid: int) -> int:
        """Add up the resident bytes of the workers that are running this backend's jobs."""
        return sum(worker.resident() for claim, worker in self._busy.items() if claim.session == backend_pid)

    @property
    def _short_of_workers(self) -> bool:
        return len(self._budget.waiting) > len(self._spare.starting)

    async def _try(self, claim: Claim, run: _Run, hold_back: bool) -> None:
        self._runs[claim] = run
        self._budget.waiting.append(claim)
        try:
            self._dispatch()
            await run.stream._wait(lambda: not hold_back and bool(run.stream._backlog))
        finally:
            if claim in self._budget.waiting:
                self._budget.waiting.remove(claim)
            if not run.task:
                del self._runs[claim]

    def _dispatch(self) -> None:
        if self._closed:
            return
        while (ready := self._budget.ready()) and (worker := self._spare.take()):
            claim = ready[0]
            self._budget.start(claim)
            self._busy[claim] = worker
            self._runs[claim].task = self._spare.launch(self._serve(claim, worker))
        self._keep_spare(len(ready))
        if self._short_of_workers:  # paused streams now drain to disk, which frees their workers
            for claim in self._busy:
                self._runs[claim].stream._changed.set()
        if self._runs and not self._watchdog:
            self._watchdog = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._watch)

    def _keep_spare(self, count: int) -> None:
        try:
            while len(self._spare) < min(count, self._budget.workers - len(self._busy)):
                self._spare.spawn()
        except SqlError as error:
            self._started(error)

    def _started(self, error: SqlError | None) -> None:
        """A worker that cannot start fails one job, or the pool would try for ever."""
        if error and (ready := self._budget.ready()):
            self._budget.waiting.remove(ready[0])
            self._runs[ready[0]].stream._abort(error)
        asyncio.get_running_loop().call_soon(self._dispatch)

    async def _serve(self, claim: Claim, worker: WorkerProcess) -> None:
        job, stream = self._runs[claim].job, self._runs[claim].stream
        reusable = False
        try:
            threads = min(job.threads or claim.threads, claim.threads)
            reusable = await stream.pump(worker, replace(job, memory_limit=claim.memory, threads=threads))
        except Exception as error:
            stream._abort(convert(error))
        finally:
            del self._runs[claim], self._busy[claim]
            self._budget.running.remove(claim)
            self._last_end = time.monotonic()
            self._spare.give_back(worker, reusable)
            self._dispatch()

    def _watch(self) -> None:
        self._watchdog = None
        if self._closed:
            return
        budget = self._budget
        settled = time.monotonic() - _SPARE_SECONDS
        budget.age()
        resident = {claim: worker.resident() for claim, worker in self._busy.items()}
        held = sum(resident.values())
        held += self._spare.fit(budget.tight - held)
        if any(self._runs[claim].stream._outcome for claim in self._busy):
            pass  # a job is ending, which may be enough
        elif held > budget.limit and (claim := budget.outgrown(resident)):
            self._runs[claim].stream._abort(_GIVE_WAY)
            self._busy[claim].kill(_GIVE_WAY)  # a live process would be slow to give its memory back
        elif claim := budget.blocking():
            self._runs[claim].stream._abort(_GIVE_WAY)
        elif all(claim.started < settled for claim in resident) and held + WORKER_BYTES < budget.tight:
            self._keep_spare(1)  # for the next job, which would otherwise wait for a process to start
        self._dispatch()
