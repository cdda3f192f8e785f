"""Runs jobs in a pool of worker processes under one memory budget. It imports neither DuckDB nor PyArrow.

A job that has had to wait for its reader is *paced*. Its worker is no longer counted, and another is kept ready for the
next job. The pool gets that one in the cheapest way: it starts one of its usual number, stops a job that can run again
(`rerun.py`), or starts one more while there is memory. Failing that, paced jobs drain to disk. A job that
could not be stopped is not left with the last worker.
"""

import asyncio
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from pgmoor.engine import scratch
from pgmoor.engine.budget import WORKER_BYTES, Budget, Claim, default_memory_limit
from pgmoor.engine.errors import convert
from pgmoor.engine.jobs import DecodeRequest, Job
from pgmoor.engine.process import WATCH_SECONDS, WorkerProcess
from pgmoor.engine.rerun import Rerun, can_rerun
from pgmoor.engine.stream import ResultStream
from pgmoor.engine.workers import Workers
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.reading import Traffic

__all__ = ["Engine", "ResultStream"]

_SPARE_SECONDS = 2  # starting a worker would noticeably slow a job that is shorter than this
_IDLE_SECONDS = 0.05  # a reader that takes longer over a chunk is not worth a worker that others need
_BRIEF_SECONDS = 0.1
_COSTLY_SECONDS = 2  # a job that takes longer to give its first rows runs twice at most
_QUIET_SECONDS = 1  # with no job at work and no read for so long, rows drain before anyone needs their worker
_CROWD = 2  # so many paced jobs that cannot be stopped may take even the last worker
_GIVE_WAY = SqlError(SqlState.QUERY_CANCELED, "the job gave way to others")  # never raised: the job starts again


class _Run:
    def __init__(self, job: Job | DecodeRequest, temp_dir: Path, backend_pid: int, drains: bool) -> None:
        self.job = job
        self.drains = drains
        self.stream = ResultStream(temp_dir, lambda: self.drains, backend_pid)
        self.task: asyncio.Task[None] | None = None
        self.cost = 0.0  # the seconds that it took until it first waited for its reader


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
        self._max_workers = max_workers
        self._held = 0  # the workers' resident bytes, when they were last measured
        self._last_end = self._last_pause = 0.0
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
            run.stream.abort(self._closed)
        for worker in self._busy.values():
            worker.kill(self._closed)
        with self._scratch:
            await self._spare.close(self._closed)

    async def run(
        self,
        job: Job | DecodeRequest,
        hold_back: bool = False,
        backend_pid: int = 0,
        repeatable: bool = False,
        if_short: bool = False,
    ) -> ResultStream:
        """Return at the first chunk or the end; with `hold_back`, at the end. Raise what has failed by then.

        A `repeatable` job gives the same rows at each run, in any order. With `if_short`, holding back ends as soon
        as the rows would go to disk.
        """
        claim = self._budget.claim(backend_pid, job.memory_limit)
        repeatable = repeatable and isinstance(job, Job) and can_rerun(job)
        while not self._closed:
            run = _Run(job, self.temp_dir, backend_pid, drains=hold_back and not if_short)
            stream = run.stream
            await self._try(claim, run, hold_back)
            if not hold_back and not repeatable and not claim.large and self._is_crowded(least_idle=1):
                await self._give_way_if_large(claim, stream)
            error = stream.outcome
            if not isinstance(error, SqlError):
                self._deliver(claim, run, repeatable)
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

    async def _try(self, claim: Claim, run: _Run, hold_back: bool) -> None:
        backlog = run.stream.backlog
        self._runs[claim] = run
        self._budget.waiting.append(claim)
        try:
            self._dispatch()
            await run.stream.wait(lambda: not run.drains and (backlog.full if hold_back else bool(backlog)))
        finally:
            if claim in self._budget.waiting:
                self._budget.waiting.remove(claim)
            if not run.task:
                self._runs.pop(claim, None)

    def _is_crowded(self, least_idle: int) -> bool:
        lasting = sum(claim.paced and not self._runs[claim].stream.rerun for claim in self._busy)
        return lasting >= _CROWD and len(self._spare.idle) < least_idle

    async def _give_way_if_large(self, claim: Claim, stream: ResultStream) -> None:
        await stream.wait(lambda: stream.backlog.full or claim.long)
        if stream.outcome is None and not claim.long:
            claim.large = True
            stream.abort(_GIVE_WAY)

    def _deliver(self, claim: Claim, run: _Run, repeatable: bool) -> None:
        stream = run.stream
        claim.delivered = True
        if stream.outcome is None:
            stream.last_read = time.monotonic()
            stream.on_pause = partial(self._paused, claim, run)
            if repeatable and isinstance(run.job, Job):
                stream.allow_rerun(Rerun(run.job, self.temp_dir))
            if stream.backlog.full:
                self._paused(claim, run)
        self._dispatch()

    def _paused(self, claim: Claim, run: _Run) -> None:
        if claim.paced:
            return
        if run.cost > _COSTLY_SECONDS:
            run.stream.forgo_rerun()
        claim.paced = True
        self._last_pause = time.monotonic()
        run.cost = self._last_pause - claim.started
        self._dispatch()

    def _resume(self, claim: Claim, run: _Run) -> None:
        """Queue a stopped job again."""
        if self._closed:
            run.stream.abort(self._closed)
            return
        assert run.stream.rerun
        run.job, run.drains = run.stream.rerun.job, False
        self._runs[claim] = run
        self._budget.requeue(claim)
        self._dispatch()

    def _dispatch(self) -> None:
        if self._closed:
            return
        while (ready := self._ready()) and (worker := self._spare.take()):
            claim = ready[0]
            self._budget.start(claim)
            self._busy[claim] = worker
            self._runs[claim].task = self._spare.launch(self._serve(claim, worker))
        if paced := [self._runs[claim] for claim in self._busy if claim.paced]:
            kept_out = self._budget.crowded and any(claim.large for claim in self._budget.waiting)
            self._make_room(paced, len(ready) + (2 if kept_out else 0))  # its own, and the last
        else:
            self._keep_spare(len(ready))
        if self._runs and not self._watchdog:
            self._watchdog = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._watch)

    def _ready(self) -> list[Claim]:
        self._budget.crowded = self._is_crowded(least_idle=2)
        return self._budget.ready()

    def _make_room(self, paced: list[_Run], ready: int) -> None:
        """Find workers for the jobs that are ready, or else for the next one, although paced jobs hold some."""
        budget, now = self._budget, time.monotonic()
        # A job that has only just started will most likely give its worker back in a moment.
        is_lent = any(not claim.paced and now - claim.started < _BRIEF_SECONDS for claim in self._busy)
        wanted = ready or (0 if is_lent else 1)
        spawned = wanted if ready or self._held + WORKER_BYTES < budget.tight else 0
        self._keep_spare(spawned)
        going_on = [run for run in paced if not (run.stream.stopped or run.stream.outcome)]
        going_on.sort(key=lambda run: (run.cost > _COSTLY_SECONDS, run.stream.last_read))
        ending = len(paced) - len(going_on)
        # A worker that is still starting is slower to come than one whose job is stopped.
        lacking = wanted - len(self._spare.idle if ready else self._spare) - ending
        if self._held > budget.tight:
            lacking = max(lacking, 1 - ending)
        for run in going_on:
            patience = _IDLE_SECONDS if ready or self._held > budget.limit else max(run.cost, _IDLE_SECONDS)
            if lacking > 0 and run.stream.can_stop and now - run.stream.last_read > patience:
                run.stream.stop()
                lacking -= 1
        lasting = [run for run in going_on if not run.stream.rerun]
        extra = min(len(lasting), len(self._busy) + len(self._spare) - budget.workers + max(self._room, 0))
        self._keep_spare(spawned, max(extra, 0))
        if (ready > len(self._spare) + ending) or (self._held > budget.limit and not ending):
            self._drain(lasting, lasting, budget.cores)
        elif self._room < 1 and len(self._spare) < 2 and self._is_quiet:
            self._drain(lasting, [run for run in lasting if now - run.stream.last_read > _QUIET_SECONDS], 1)
        else:
            self._drain(lasting, [], 0)

    @staticmethod
    def _drain(runs: list[_Run], candidates: list[_Run], count: int) -> None:
        """Have only a few of the runs drain, and keep to those, since a worker comes free only at its job's end."""
        chosen = sorted(candidates, key=lambda run: -run.stream.backlog.size)[:count]
        for run in runs:
            if run.drains != (run in chosen):
                run.drains = run in chosen
                run.stream.reconsider()

    @property
    def _room(self) -> int:
        """Count the workers that may still be started."""
        if self._max_workers:
            return self._max_workers - len(self._busy) - len(self._spare)
        return (self._budget.tight - self._held) // WORKER_BYTES - len(self._spare.starting)

    @property
    def _is_quiet(self) -> bool:
        at_work = self._budget.waiting or not all(claim.paced for claim in self._busy)
        return not at_work and time.monotonic() - max(self._last_end, self._last_pause) > _QUIET_SECONDS

    def _keep_spare(self, count: int, extra: int = 0) -> None:
        try:
            while len(self._spare) < min(count, self._budget.workers + extra - len(self._busy)):
                self._spare.spawn()
        except SqlError as error:
            self._started(error)

    def _started(self, error: SqlError | None) -> None:
        """A worker that cannot start fails one job, or the pool would try for ever."""
        if error:
            if not (ready := self._budget.ready()):
                return
            self._budget.waiting.remove(ready[0])
            self._runs.pop(ready[0]).stream.abort(error)
        asyncio.get_running_loop().call_soon(self._dispatch)

    async def _serve(self, claim: Claim, worker: WorkerProcess) -> None:
        run = self._runs[claim]
        job, stream = run.job, run.stream
        reusable = False
        try:
            threads = min(job.threads or claim.threads, claim.threads)
            reusable = await stream.pump(worker, replace(job, memory_limit=claim.memory, threads=threads))
        except Exception as error:
            stream.abort(convert(error))
        finally:
            del self._runs[claim], self._busy[claim]
            self._budget.running.remove(claim)
            self._last_end = time.monotonic()
            self._spare.give_back(worker, reusable, last_choice=stream.stopped)
            if stream.outcome is None:
                stream.rest(partial(self._resume, claim, run))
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
        self._held = held
        if any(self._runs[claim].stream.outcome or self._runs[claim].stream.stopped for claim in self._busy):
            pass  # a job is ending, which may be enough
        elif held > budget.limit and (claim := budget.outgrown(resident)):
            self._runs[claim].stream.abort(_GIVE_WAY)
            self._busy[claim].kill(_GIVE_WAY)  # a live process would be slow to give its memory back
        elif claim := budget.blocking():
            self._runs[claim].stream.abort(_GIVE_WAY)
        elif all(claim.started < settled for claim in resident) and held + WORKER_BYTES < budget.tight:
            self._keep_spare(1)  # for the next job, which would otherwise wait for a process to start
        self._dispatch()
