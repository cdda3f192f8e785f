"""The gateway's side of the cluster. Imports no Ray."""

import asyncio
import logging
import pickle
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from pgmoor.cluster.reports import described
from pgmoor.engine.channel import End, frame, read_frame
from pgmoor.engine.errors import ClusterError
from pgmoor.engine.jobs import ClusterSize, Encoding, Job, Summary
from pgmoor.engine.pool import ResultStream
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage import cache
from pgmoor.storage.environment import whole_environment
from pgmoor.values.chunks import Rows

log = logging.getLogger(__name__)

_RESTART_SECONDS = 2
_START_SECONDS = 20  # that the server waits for the cluster, before it begins without
_SHAPE_SECONDS = 1
_BUFFER_BYTES = 1 << 20


class _Request:
    """Stands where a worker's process would."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._bytes = 0
        self._job: Job | None = None

    async def send(self, request: Job | ClusterSize) -> None:
        self._streams = await asyncio.open_unix_connection(self._socket, limit=_BUFFER_BYTES)
        self._streams[1].write(frame(request))

    async def read(self) -> object:
        assert self._streams
        pickled = await read_frame(self._streams[0])
        self._bytes += len(pickled)
        return pickle.loads(pickled)

    async def start(self, job: Job) -> None:
        self._job = job
        if job.encoding is not Encoding.PLAN:
            with suppress(OSError):
                await self.send(replace(job, encoding=Encoding.DATA_ROWS) if job.encoding is Encoding.PROFILE else job)

    async def receive(self) -> Rows | End:
        assert self._job
        if self._job.encoding is Encoding.PLAN:
            return End(Summary(0, described(self._job)))
        message = None
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            message = self._streams and await self.read()
            while isinstance(message, Rows) and self._job.encoding is Encoding.PROFILE:
                message = await self.read()
        if isinstance(message, End) and isinstance(summary := message.outcome, Summary):
            return End(replace(summary, plan=described(self._job, summary.plan, self._bytes)))
        if isinstance(message, Rows | End):
            return message
        return End(ClusterError("lost the connection to the cluster"))

    def interrupt(self, reason: SqlError) -> None:
        self.close()

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()


class Cluster:
    def __init__(self, socket: Path, temp_dir: Path, shared_disk: bool) -> None:
        self.shared_disk = shared_disk
        self._socket = socket
        self._temp_dir = temp_dir
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    @asynccontextmanager
    async def joined(cls, address: str, temp_dir: Path, shared_disk: bool) -> AsyncIterator["Cluster"]:
        if not find_spec("ray"):
            hint = "Install the extra: pip install 'pgmoor[ray]'."
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, "--ray needs Ray, which is not installed", hint)
        with tempfile.TemporaryDirectory(prefix="pgmoor-") as folder:  # a socket's path must be short
            cluster = cls(Path(folder, "driver"), temp_dir, shared_disk)
            keeper = asyncio.create_task(cluster._keep_driver(address))
            try:
                deadline = time.monotonic() + _START_SECONDS
                while not (shape := await cluster.shape()).nodes and time.monotonic() < deadline:
                    await asyncio.sleep(0.1)
                log.log(logging.INFO if shape.nodes else logging.WARNING, "the Ray cluster has %d nodes", shape.nodes)
                yield cluster
            finally:
                keeper.cancel()
                await asyncio.wait([keeper])

    async def _keep_driver(self, address: str) -> None:
        arguments = [address, str(self._socket), str(self._temp_dir), str(cache.configuration()[1])]
        while True:
            driver = await asyncio.create_subprocess_exec(
                *[sys.executable, "-P", "-m", "pgmoor.cluster.driver", *arguments],
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.DEVNULL,  # where Ray repeats its nodes' logs
                env={"RAY_USAGE_STATS_ENABLED": "0", "RAY_IGNORE_UNHANDLED_ERRORS": "1"} | whole_environment(),
                start_new_session=True,
            )
            try:
                log.warning("the Ray driver ended with status %d: queries run here meanwhile", await driver.wait())
            finally:
                with suppress(ProcessLookupError):
                    driver.kill()
            await asyncio.sleep(_RESTART_SECONDS)

    async def shape(self) -> ClusterSize:
        """No nodes, if the cluster cannot be reached."""
        with closing(_Request(self._socket)) as request, suppress(OSError, asyncio.IncompleteReadError):
            async with asyncio.timeout(_SHAPE_SECONDS):
                await request.send(ClusterSize())
                shape = await request.read()
                assert isinstance(shape, ClusterSize)
                return shape
        return ClusterSize()

    async def run(self, job: Job, backend_pid: int) -> ResultStream:
        """Like Engine.run. The job has ended before its first row comes."""
        stream = ResultStream(self._temp_dir, lambda: False, backend_pid)

        async def pump() -> None:
            with closing(_Request(self._socket)) as request:
                await stream.pump(request, job)

        self._tasks.add(task := asyncio.create_task(pump()))
        task.add_done_callback(self._tasks.discard)
        await stream.started()
        return stream
