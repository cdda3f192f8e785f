"""Sends jobs from the gateway to the cluster's driver process. It imports no Ray."""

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

from pgmoor.engine.channel import End, frame, read_frame
from pgmoor.engine.errors import ClusterError
from pgmoor.engine.jobs import ClusterJob, ClusterSize, DataRows, Explanation, Operator, Stage, Summary
from pgmoor.engine.pool import ResultStream
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage import cache
from pgmoor.storage.environment import whole_environment
from pgmoor.values.chunks import Rows

log = logging.getLogger(__name__)

_RESTART_SECONDS = 2
_START_SECONDS = 20  # that the server waits for the cluster, before it begins without
_SIZE_SECONDS = 1
_BUFFER_BYTES = 1 << 20


class _Request:
    """Stands where a worker's process would."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._bytes = 0
        self._job: ClusterJob | None = None

    async def send(self, request: ClusterJob | ClusterSize) -> None:
        self._streams = await asyncio.open_unix_connection(self._socket, limit=_BUFFER_BYTES)
        self._streams[1].write(frame(request))

    async def read(self) -> object:
        assert self._streams
        pickled = await read_frame(self._streams[0])
        self._bytes += len(pickled)
        return pickle.loads(pickled)

    async def start(self, job: ClusterJob) -> None:
        self._job = job
        if job.result.output == Explanation(analyze=False):
            return
        if job.result.output == Explanation(analyze=True):
            job = job.with_result(replace(job.result, output=DataRows()))
        with suppress(OSError):
            await self.send(job)

    async def receive(self) -> Rows | End:
        assert self._job
        output = self._job.result.output
        if output == Explanation(analyze=False):
            return End(Summary(0, _described(self._job)))
        message = None
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            message = self._streams and await self.read()
            while isinstance(message, Rows) and isinstance(output, Explanation):
                message = await self.read()
        if isinstance(message, End) and isinstance(summary := message.outcome, Summary):
            return End(replace(summary, plan=_described(self._job, summary.plan, self._bytes)))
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
                while not (size := await cluster.size()).nodes and time.monotonic() < deadline:
                    await asyncio.sleep(0.1)
                log.log(logging.INFO if size.nodes else logging.WARNING, "the Ray cluster has %d nodes", size.nodes)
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

    async def size(self) -> ClusterSize:
        """Ask the cluster for its size. It has no nodes if it cannot be reached."""
        with closing(_Request(self._socket)) as request, suppress(OSError, asyncio.IncompleteReadError):
            async with asyncio.timeout(_SIZE_SECONDS):
                await request.send(ClusterSize())
                size = await request.read()
                assert isinstance(size, ClusterSize)
                return size
        return ClusterSize()

    async def run(self, job: ClusterJob, backend_pid: int) -> ResultStream:
        """Run the job as Engine.run would. It has ended before its first row comes."""
        stream = ResultStream(self._temp_dir, lambda: False, backend_pid)

        async def pump() -> None:
            with closing(_Request(self._socket)) as request:
                await stream.pump(request, job)

        task = asyncio.create_task(pump())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        await stream.started()
        return stream


def _described(job: ClusterJob, counted: Operator | None = None, received: int = 0) -> Operator:
    """Describe the stages as a plan for EXPLAIN. `counted` has a child for each stage, with the rows that it gave."""
    rows = {each.name: each.actual_rows for each in counted.children} if counted else {}
    stages = {stage.name: stage for stage in job.stages}
    shown: set[str] = set()

    def describe(stage: Stage) -> Operator:
        if stage.name in shown:
            return Operator(stage.name.upper(), {"Shown": "elsewhere"}, ())
        shown.add(stage.name)
        sources = tuple(describe(stages[name]) for name in stage.sources)
        details = {"Tasks": str(len(stage.tasks)), **stage.details}
        return Operator(stage.name.upper(), details, sources, actual_rows=rows.get(stage.name))

    last = describe(job.stages[-1])
    details = {"Bytes to Gateway": str(received)} if counted else {}
    return Operator("RAY_CLUSTER", details, (last,), actual_rows=last.actual_rows)
