"""A bounded pool of worker processes, one job in each. Imports neither DuckDB nor PyArrow."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Self

import psutil

from pgmoor.engine.backlog import Backlog
from pgmoor.engine.channel import End
from pgmoor.engine.errors import convert
from pgmoor.engine.jobs import Job, Summary
from pgmoor.engine.process import WorkerProcess
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.reading import Traffic
from pgmoor.values.chunks import Rows

IDLE_SECONDS = 60  # how long a worker beyond the first is kept without work


def default_memory_limit() -> int:
    """Half of what the machine or its container has: PostgreSQL may be running there too."""
    total = int(psutil.virtual_memory().total)
    with contextlib.suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total // 2


class Stream:
    """One job's result. Read it to the end or close it."""

    def __init__(self, temp_dir: Path, must_drain: Callable[[], bool], backend_pid: int) -> None:
        self.backend_pid = backend_pid
        self._backlog = Backlog(temp_dir)
        self._must_drain = must_drain
        self._outcome: Summary | SqlError | None = None
        self._worker: WorkerProcess | None = None
        self._changed = asyncio.Event()

    @property
    def summary(self) -> Summary:
        assert isinstance(self._outcome, Summary), "the job has not finished"
        return self._outcome

    @property
    def traffic(self) -> Traffic:
        """Nothing for a job that was cut short."""
        return self._outcome.traffic if isinstance(self._outcome, Summary) else Traffic()

    async def read(self) -> Rows | None:
        """The next chunk, or None at the end. A failure is raised after the chunks that came before it."""
        await self._wait(lambda: bool(self._backlog))
        if self._backlog:
            self._changed.set()
            return self._backlog.pop()
        if isinstance(self._outcome, SqlError):
            raise self._outcome
        return None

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

    async def _pump(self, worker: WorkerProcess, job: Job) -> bool:
        """Run the job to its End, even once nobody wants its rows. Says whether the worker can be used again."""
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


class Engine:
    """`memory_limit` is in bytes, for each job."""

    def __init__(self, temp_dir: Path, memory_limit: int | None = None, max_workers: int | None = None) -> None:
        self.temp_dir = temp_dir
        self.memory_limit = memory_limit or default_memory_limit()
        self.tallies: dict[int, Traffic] = {}  # by backend pid, while EXPLAIN ANALYZE counts its table scans
        self._slots = asyncio.Semaphore(max_workers or max(4, os.cpu_count() or 0))
        self._waiting = 0
        self._last_end = 0.0
        self._idle: dict[WorkerProcess, asyncio.TimerHandle] = {}  # the most recently used comes last
        self._running: dict[Stream, WorkerProcess] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed: SqlError | None = None

    async def __aenter__(self) -> Self:
        self.temp_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._park(self._spawn())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = SqlError(SqlState.ADMIN_SHUTDOWN, "pgmoor is shutting down", "Connect again later.")
        for stream, worker in self._running.items():
            stream._abort(self._closed)
            worker.kill(self._closed)
        for worker in list(self._idle):
            self._launch(self._unpark(worker).close())
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def run(self, job: Job, hold_back: bool = False, backend_pid: int = 0) -> Stream:
        """Returns at the first chunk or the end; with `hold_back`, at the end. Raises what has failed by then."""
        worker = await self._acquire()
        stream = Stream(self.temp_dir, lambda: hold_back or self._waiting > 0, backend_pid)
        self._running[stream] = worker
        self._launch(self._serve(stream, worker, job))
        await stream._wait(lambda: not hold_back and bool(stream._backlog))
        if isinstance(error := stream._outcome, SqlError):
            stream.close()
            raise error
        return stream

    @property
    def idle_seconds(self) -> float:
        return 0 if self._running or self._waiting else time.monotonic() - self._last_end

    def memory(self, backend_pid: int) -> int:
        """The resident bytes of the workers that are running this backend's jobs."""
        return sum(worker.resident() for stream, worker in self._running.items() if stream.backend_pid == backend_pid)

    async def _acquire(self) -> WorkerProcess:
        self._waiting += 1
        try:
            if self._slots.locked():  # paused streams now drain to disk, which frees their workers
                for stream in self._running:
                    stream._changed.set()
            await self._slots.acquire()
        finally:
            self._waiting -= 1
        try:
            if self._closed:
                raise self._closed
            while self._idle:
                worker = self._unpark(next(reversed(self._idle)))
                if worker.alive:
                    return worker
                self._launch(worker.close())
            return self._spawn()
        except BaseException:
            self._slots.release()
            raise

    async def _serve(self, stream: Stream, worker: WorkerProcess, job: Job) -> None:
        reusable = False
        try:
            reusable = await stream._pump(worker, job)
        except Exception as error:
            stream._abort(convert(error))
        finally:
            del self._running[stream]
            self._last_end = time.monotonic()
            if reusable and not self._closed:
                self._park(worker)
            else:
                self._launch(worker.close())
            self._slots.release()

    def _spawn(self) -> WorkerProcess:
        try:
            return WorkerProcess(self.temp_dir, self.memory_limit)
        except OSError as error:
            hint = f"Check the machine's free memory and that {self.temp_dir} is writable."
            raise SqlError(SqlState.SYSTEM_ERROR, f"could not start the query engine: {error}", hint) from error

    def _park(self, worker: WorkerProcess) -> None:
        self._idle[worker] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, worker)

    def _unpark(self, worker: WorkerProcess) -> WorkerProcess:
        self._idle.pop(worker).cancel()
        return worker

    def _retire(self, worker: WorkerProcess) -> None:
        if len(self._idle) > 1:
            self._launch(self._unpark(worker).close())

    def _launch(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
