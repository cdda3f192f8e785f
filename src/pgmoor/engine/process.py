"""Starts, feeds and watches one worker process for the pool."""

import asyncio
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from pgmoor.engine.channel import End, frame, read_frame
from pgmoor.engine.errors import out_of_memory
from pgmoor.engine.jobs import DecodeRequest, Job
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage import cache
from pgmoor.storage.environment import whole_environment
from pgmoor.values.chunks import Rows

GRACE_SECONDS = 0.75  # from an interrupt to a kill
WATCH_SECONDS = 0.05
_OVERHEAD_BYTES = 384 << 20  # Python, the libraries and rows in transit, none of which DuckDB counts
_BUFFER_BYTES = 1 << 20


def _ceiling(memory_limit: int) -> int:
    return memory_limit + memory_limit // 4 + _OVERHEAD_BYTES


class WorkerProcess:
    def __init__(self, temp_dir: Path, memory_limit: int) -> None:
        self._memory_limit = memory_limit
        self._spill = tempfile.mkdtemp(prefix="spill-", dir=temp_dir)
        self._socket, theirs = socket.socketpair()
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        with theirs:
            arguments = [str(theirs.fileno()), self._spill, str(memory_limit), *map(str, cache.configuration())]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "pgmoor.engine.worker", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=whole_environment() | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        self._usage = psutil.Process(self._process.pid)
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._killed_for: SqlError | None = None

    @property
    def alive(self) -> bool:
        return self._killed_for is None and self._process.poll() is None

    async def start(self, job: Job | DecodeRequest) -> None:
        if self._streams is None:
            self._streams = await asyncio.open_unix_connection(sock=self._socket, limit=_BUFFER_BYTES)
        ceiling = _ceiling(self._memory_limit)
        if job.memory_limit is not None:  # memory that earlier jobs left behind is not this job's doing
            ceiling = min(ceiling, self.resident() + _ceiling(job.memory_limit))
        self._send(job)
        self._watchdog = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._watch, ceiling)

    async def receive(self) -> Rows | End:
        """A worker's death is the End of its job."""
        assert self._streams is not None
        reader = self._streams[0]
        message: Rows | End
        try:
            message = pickle.loads(await read_frame(reader))
        except (asyncio.IncompleteReadError, ConnectionError):
            hint = "Run the statement again. If it fails again, narrow it or check the machine's memory."
            crash = SqlError(SqlState.SYSTEM_ERROR, "the query engine's process ended unexpectedly", hint)
            message = End(self._killed_for or crash, reusable=False)
        if isinstance(message, End):
            self._stop_timers()
        return message

    def interrupt(self, reason: SqlError) -> None:
        self._send(None)
        self._deadline = asyncio.get_running_loop().call_later(GRACE_SECONDS, self.kill, reason)

    def kill(self, reason: SqlError) -> None:
        self._killed_for = self._killed_for or reason
        self._process.kill()

    async def close(self) -> None:
        self._stop_timers()
        self._process.kill()
        (self._streams[1] if self._streams else self._socket).close()
        await asyncio.to_thread(self._clean_up)

    def _clean_up(self) -> None:
        self._process.wait()
        shutil.rmtree(self._spill, ignore_errors=True)

    def _send(self, message: Job | DecodeRequest | None) -> None:
        if self._streams and not self._streams[1].is_closing():
            self._streams[1].write(frame(message))

    def _stop_timers(self) -> None:
        for timer in (self._watchdog, self._deadline):
            if timer:
                timer.cancel()

    def resident(self) -> int:
        try:
            return int(self._usage.memory_info().rss)
        except psutil.NoSuchProcess:
            return 0

    def _watch(self, ceiling: int) -> None:
        """DuckDB's own limit misses some of its allocations."""
        if self.resident() > ceiling:
            self.kill(out_of_memory(f"The engine's process grew past {ceiling >> 20} MB."))
        else:
            self._watchdog = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._watch, ceiling)
