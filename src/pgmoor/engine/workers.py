"""Keeps the workers that have no job. One is offered once it has started, so a job takes whichever is free first."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path

from pgmoor.engine.channel import End
from pgmoor.engine.jobs import Job
from pgmoor.engine.process import WorkerProcess
from pgmoor.errors import SqlError, SqlState

IDLE_SECONDS = 60  # how long a worker beyond the first two is kept without work
_KEPT = 2
_START_SECONDS = 30


class Workers:
    """`on_start` is called when a worker has started, or with the reason why it could not."""

    def __init__(self, temp_dir: Path, memory_limit: int, on_start: Callable[[SqlError | None], None]) -> None:
        self.starting: set[WorkerProcess] = set()
        self.idle: dict[WorkerProcess, asyncio.TimerHandle] = {}  # the most recently used comes last
        self._temp_dir = temp_dir
        self._memory_limit = memory_limit
        self._on_start = on_start
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    def __len__(self) -> int:
        return len(self.starting) + len(self.idle)

    def spawn(self) -> None:
        try:
            worker = WorkerProcess(self._temp_dir, self._memory_limit)
        except OSError as error:
            hint = f"Check the machine's free memory and that {self._temp_dir} is writable."
            raise SqlError(SqlState.SYSTEM_ERROR, f"could not start the query engine: {error}", hint) from error
        self.starting.add(worker)
        self.launch(self._warm(worker))

    async def _warm(self, worker: WorkerProcess) -> None:
        late = SqlError(SqlState.SYSTEM_ERROR, "the query engine did not start in time", "Check the machine's load.")
        deadline = asyncio.get_running_loop().call_later(_START_SECONDS, worker.kill, late)
        await worker.start(Job("SELECT 1", ()))
        while not isinstance(end := await worker.receive(), End):
            pass
        deadline.cancel()
        self.starting.remove(worker)
        error = end.outcome if isinstance(end.outcome, SqlError) else None
        self.give_back(worker, reusable=not error, last_choice=True)
        self._on_start(error)

    def take(self) -> WorkerProcess | None:
        """Take the most recently used, which is the likeliest to hold the blocks that a job needs."""
        while self.idle:
            worker, timer = self.idle.popitem()
            timer.cancel()
            if worker.alive:
                return worker
            self.launch(worker.close())
        return None

    def give_back(self, worker: WorkerProcess, reusable: bool, last_choice: bool = False) -> None:
        """A worker is the `last_choice` if any other is likelier to know the next job's tables."""
        if reusable and not self._closed:
            self.idle[worker] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, worker)
            if last_choice:
                self.idle = {worker: self.idle[worker]} | self.idle
        else:
            self.launch(worker.close())

    def fit(self, room: int) -> int:
        """End idle workers, the largest first, until the rest hold at most `room` bytes. Return what they hold."""
        sizes = {worker: worker.resident() for worker in [*self.idle, *self.starting]}
        for worker in sorted(self.idle, key=sizes.__getitem__, reverse=True):
            if sum(sizes.values()) > room:
                self._end(worker)
                del sizes[worker]
        return sum(sizes.values())

    def _retire(self, worker: WorkerProcess) -> None:
        if len(self.idle) > _KEPT:
            self._end(worker)

    def _end(self, worker: WorkerProcess) -> None:
        self.idle.pop(worker).cancel()
        self.launch(worker.close())

    def launch(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self, reason: SqlError) -> None:
        self._closed = True
        for worker in self.starting:
            worker.kill(reason)
        for worker in list(self.idle):
            self._end(worker)
        while self._tasks:
            await asyncio.wait(self._tasks)
