"""The Ray driver runs as `python -m pgmoor.cluster.driver ADDRESS SOCKET FOLDER CACHE_BYTES`, until its input ends.

Ray ends a driver's process when its node or the head is lost, so this is not the gateway's process. Each connection to
the socket brings one request, and gets a worker's kind of answer. Closing it cancels the work.
"""

import asyncio
import logging
import os
import pickle
import sys
import time
import uuid
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pgmoor.cluster import tasks
from pgmoor.cluster.stopping import Board
from pgmoor.engine.backlog import Backlog
from pgmoor.engine.channel import End, frame, read_frame
from pgmoor.engine.errors import ClusterError, convert
from pgmoor.engine.jobs import ClusterJob, ClusterSize, Operator, Spool, Stage, Summary
from pgmoor.errors import SqlError
from pgmoor.storage import addresses
from pgmoor.storage.reading import Traffic
from pgmoor.values.chunks import Rows

ATTEMPTS = 3  # of a task, and of a query whose lost rows cannot be made again
_NODES_SECONDS = 1.0
_exchange: Any = ray.remote(tasks.exchange)
_result: Any = ray.remote(tasks.result)


class Driver:
    def __init__(self, folder: Path, cache_bytes: int) -> None:
        self._folder = folder
        self._cache_bytes = cache_bytes
        self._nodes: dict[str, int] = {}
        self._nodes_until = 0.0
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._board: Any = ray.remote(Board).options(num_cpus=0, max_restarts=-1, scheduling_strategy=here).remote()

    async def nodes(self) -> dict[str, int]:
        """Return the CPUs of each node, in a lasting order."""
        if time.monotonic() > self._nodes_until:
            found = sorted(await asyncio.to_thread(ray.nodes), key=lambda node: node["NodeID"])
            cpus = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in found if node["Alive"]}
            self._nodes = {node: count for node, count in cpus.items() if count}
            self._nodes_until = time.monotonic() + _NODES_SECONDS
        return self._nodes

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            request = pickle.loads(await read_frame(reader))
            if isinstance(request, ClusterSize):
                nodes = await self.nodes()
                writer.write(frame(ClusterSize(len(nodes), min(nodes.values(), default=0))))
                return
            racers = [*map(asyncio.create_task, [self._answer(request, writer), reader.read(), self._until_empty()])]
            await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
            for racer in racers:
                racer.cancel()
            await asyncio.gather(*racers, return_exceptions=True)

    async def _until_empty(self) -> None:
        """Ray would keep the tasks waiting for a node for ever."""
        while await self.nodes():
            await asyncio.sleep(_NODES_SECONDS)

    async def _answer(self, work: ClusterJob, writer: asyncio.StreamWriter) -> None:
        """No row is handed on before the last has come, so the query can always start again."""
        backlog = Backlog(self._folder)
        try:
            outcome = await self._persist(work, backlog)
            while backlog:
                writer.write(frame(backlog.pop()))
                await writer.drain()
            writer.write(frame(End(outcome)))
        except Exception as error:
            writer.write(frame(End(convert(error))))
        finally:
            backlog.clear()

    async def _persist(self, work: ClusterJob, backlog: Backlog) -> Summary:
        local_rows = work.result.local_rows  # the same for every task
        spool = ray.put(np.fromfile(local_rows.path, np.uint8)) if isinstance(local_rows, Spool) else None
        for _ in range(ATTEMPTS):
            try:
                return await self._run(work, spool, backlog)
            except RayError as error:
                backlog.clear()
                self._nodes_until = 0
                lost = type(getattr(error, "cause", error)).__name__
        raise ClusterError(f"the cluster lost this query's work {ATTEMPTS} times: {lost}")

    async def _run(self, work: ClusterJob, spool: Any, backlog: Backlog) -> Summary:
        if not (nodes := await self.nodes()):
            raise ClusterError("the cluster has no node with a CPU")
        stages = {stage.name: stage for stage in work.stages}
        outputs: dict[str, list[list[Any]]] = {}  # by stage and task: a summary, then the partitions
        *earlier, last = work.stages
        query = uuid.uuid4().hex
        cpus = min(nodes.values())
        settings = tasks.versions(), self._cache_bytes, addresses.configuration()

        def submit(function: Any, stage: Stage, number: int, **options: object) -> Any:
            places = {name: 1 + number if stages[name].partitions else 1 for name in stage.sources}
            sources = [(name, refs[places[name]]) for name in stage.sources for refs in outputs[name]]
            job = replace(stage.tasks[number], threads=cpus)
            names = tuple(name for name, _ in sources)
            task = tasks.Task(job, names, stage.partitions, query, self._board, *settings)
            if len(stage.tasks) > 1:
                node = list(nodes)[number % len(nodes)]
                options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=True)
            remote = function.options(name=f"pgmoor {stage.name}", num_cpus=cpus, **options).remote
            return remote(task, spool if job.inputs else None, *(ref for _, ref in sources))

        waits: dict[str, list[asyncio.Task[Any]]] = {}
        try:
            for stage in earlier:
                retries = ATTEMPTS if stage.repeatable else 0
                options = {"num_returns": 1 + (stage.partitions or 1), "max_retries": retries}
                outputs[stage.name] = [submit(_exchange, stage, n, **options) for n in range(len(stage.tasks))]
                waits[stage.name] = [asyncio.create_task(_checked(refs[0])) for refs in outputs[stage.name]]
            chunks = submit(_result, last, 0, max_retries=0)
            await asyncio.gather(*chain(*waits.values()))
            async for ref in chunks:
                if isinstance(message := await _checked(ref), Rows):
                    backlog.push(message)
        except BaseException:
            self._board.stop.remote(query)
            for waiting in chain(*waits.values()):
                waiting.cancel()
            raise
        summaries = {name: [waiting.result() for waiting in each] for name, each in waits.items()}
        return _summed(summaries | {last.name: [message]})


async def _checked(ref: Any) -> Any:
    if isinstance(value := await ref, SqlError):
        raise value
    return value


def _summed(summaries: dict[str, list[Summary]]) -> Summary:
    """Add up the summaries. The result's plan has only the stages' row counts."""
    traffic = Traffic()
    for summary in chain(*summaries.values()):
        traffic.add(summary.traffic)
    counts = [Operator(name, {}, (), actual_rows=sum(s.rows for s in each)) for name, each in summaries.items()]
    return Summary(counts[-1].actual_rows or 0, Operator("", {}, tuple(counts)), traffic)


async def _serve(socket: str, folder: str, cache_bytes: int) -> None:
    await asyncio.start_unix_server(Driver(Path(folder), cache_bytes).serve, socket)
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)


def main(address: str, socket: str, folder: str, cache_bytes: str) -> None:
    ray.init(address, log_to_driver=False, logging_level=logging.WARNING)
    asyncio.run(_serve(socket, folder, int(cache_bytes)))


if __name__ == "__main__":
    main(*sys.argv[1:])
