"""A `ResultStream` carries a job's rows from its worker to its reader, who may be slower."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pgmoor.engine.backlog import ShelvingBacklog
from pgmoor.engine.channel import End
from pgmoor.engine.errors import convert
from pgmoor.engine.given import rows_changed
from pgmoor.engine.jobs import Summary
from pgmoor.engine.rerun import Rerun
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.reading import Traffic
from pgmoor.values.chunks import Rows

_STOP = SqlError(SqlState.QUERY_CANCELED, "the job was stopped while its reader was idle")  # never raised

Work = TypeVar("Work", contravariant=True)


class Worker(Protocol[Work]):
    async def start(self, job: Work) -> None: ...

    async def receive(self) -> Rows | End: ...

    def interrupt(self, reason: SqlError) -> None: ...


class ResultStream:
    """A stream holds one job's result. Read it to the end or close it.

    The worker pauses while the backlog is full, unless `must_drain` says that the rows should go to disk.
    """

    def __init__(self, temp_dir: Path, must_drain: Callable[[], bool], backend_pid: int) -> None:
        self.backend_pid = backend_pid
        # The rest is for whoever runs the job.
        self.backlog = ShelvingBacklog(temp_dir)
        self.outcome: Summary | SqlError | None = None
        self.last_read = time.monotonic()
        self.on_pause: Callable[[], None] = lambda: None
        self.rerun: Rerun | None = None  # as long as the job could be stopped, and run again
        self.stopped = False
        self._finishing = False
        self._resume: Callable[[], None] | None = None
        self._must_drain = must_drain
        self._worker: Worker[Any] | None = None
        self._changed = asyncio.Event()

    @property
    def summary(self) -> Summary:
        assert isinstance(self.outcome, Summary), "the job has not finished"
        return self.outcome

    @property
    def traffic(self) -> Traffic:
        """Say what the job has read, which is unknown if it was cut short."""
        return self.outcome.traffic if isinstance(self.outcome, Summary) else Traffic()

    @property
    def catching_up(self) -> bool:
        return bool(self.rerun and self.rerun.given.catching_up)

    @property
    def has_rows(self) -> bool:
        return bool(self.backlog) and not self.catching_up

    async def read(self) -> Rows | None:
        """Return the next chunk, or None at the end. A failure is raised after the chunks that came before it."""
        await self.wait(lambda: self.has_rows or self._resume is not None)
        if self._resume and not self.backlog:
            self._start_again()
            await self.wait(lambda: self.has_rows)
        self.last_read = time.monotonic()
        if self.backlog:
            self._changed.set()
            return self.backlog.pop()
        if isinstance(self.outcome, SqlError):
            raise self.outcome
        return None

    async def started(self) -> None:
        """Wait for the first chunk or the end, and raise what has failed by then."""
        await self.wait(lambda: self.has_rows)
        if isinstance(self.outcome, SqlError):
            raise self.outcome

    async def finish(self) -> None:
        """Hold the remaining rows back until the job has ended, and raise what has failed."""
        self._finishing = True
        self._changed.set()
        await self.wait(lambda: self._resume is not None)
        self._start_again()
        await self.wait(lambda: False)
        if isinstance(self.outcome, SqlError):
            raise self.outcome

    def _start_again(self) -> None:
        resume, self._resume = self._resume, None
        if resume:
            resume()

    def close(self) -> None:
        self.abort(SqlError(SqlState.QUERY_CANCELED, "canceling statement due to user request"))

    def abort(self, reason: SqlError) -> None:
        if self.outcome is None and self._worker and not self.stopped:
            self._worker.interrupt(reason)
        if self.outcome is None or self.backlog:  # lost rows must not pass for the end
            self.outcome = reason
        self.backlog.clear()
        self._resume = None
        self.forgo_rerun()
        self._changed.set()

    def allow_rerun(self, rerun: Rerun) -> None:
        """Call this before the first read."""
        try:
            rerun.hold_files()
            for rows in self.backlog:
                rerun.given.keep(rows)
        except (SqlError, OSError):
            rerun.close()
        else:
            self.rerun = rerun

    @property
    def can_stop(self) -> bool:
        return bool(self.rerun and self._worker) and self.has_rows and not (self.stopped or self._finishing)

    def stop(self) -> None:
        """End this run of a job that can run again. The backlog stays."""
        assert self._worker
        self.stopped = True
        self._worker.interrupt(_STOP)
        self._changed.set()

    def rest(self, resume: Callable[[], None]) -> None:
        """Call this once a stopped run has ended. `resume` is called when the reader wants more than the backlog."""
        self._resume = resume
        self._changed.set()

    def forgo_rerun(self) -> None:
        if self.rerun:
            self.rerun.close()
            self.rerun = None

    def reconsider(self) -> None:
        """Say that `must_drain` may have changed."""
        self._changed.set()

    async def wait(self, ready: Callable[[], bool]) -> None:
        """Wait for the condition or the job's end."""
        try:
            while self.outcome is None and not ready():
                self._changed.clear()
                await self._changed.wait()
        except asyncio.CancelledError:
            self.close()
            raise

    async def pump(self, worker: Worker[Work], job: Work) -> bool:
        """Run the job to its End, even once nobody wants its rows. Say whether the worker can be used again."""
        await worker.start(job)
        self._worker = worker
        self.stopped = False
        if self.rerun:
            self.rerun.given.begin()
        if isinstance(self.outcome, SqlError):
            worker.interrupt(self.outcome)
        while not isinstance(message := await worker.receive(), End):
            if not self._may_go_on():
                self.on_pause()
                await self.wait(self._may_go_on)
            if self.outcome is None and not self.stopped:
                try:
                    await self._accept(message)
                except (SqlError, OSError) as error:
                    self.abort(convert(error))
                self._changed.set()
        self._worker = None
        if self.catching_up:
            self.abort(message.outcome if isinstance(message.outcome, SqlError) else rows_changed())
        elif not self.stopped:
            self.outcome = self.outcome or message.outcome
            self.forgo_rerun()
        self._changed.set()
        return message.reusable

    def _may_go_on(self) -> bool:
        return not self.backlog.full or self.stopped or self.catching_up or self._finishing or self._must_drain()

    async def _accept(self, rows: Rows) -> None:
        if self.rerun and self.catching_up:
            rows = await self.rerun.given.strike(rows)
        if self.outcome is not None:
            return
        if rows.count or not self.rerun:
            self.backlog.push(rows)
        if self.rerun and rows.count and not self.rerun.given.full:
            self.rerun.given.keep(rows)
        if self.rerun and self.rerun.given.full and not self.catching_up:
            self.forgo_rerun()
