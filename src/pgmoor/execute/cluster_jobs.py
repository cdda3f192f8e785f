"""Decides whether a query goes to the cluster, and makes a job for each task of its stages."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pgmoor.catalog.pins import Pins
from pgmoor.cluster.client import Cluster
from pgmoor.engine.jobs import Encoding, Job, OutputColumn, Stage
from pgmoor.execute.semijoin import Narrowing
from pgmoor.lake.pruning import prune
from pgmoor.lake.reads import plan_scan
from pgmoor.lake.scanner import LakeScan, Wanted
from pgmoor.lake.shares import deal
from pgmoor.lake.snapshot import Bound, Snapshot
from pgmoor.plan.costs import spreading_pays
from pgmoor.plan.split import Plan
from pgmoor.sql.ctes import with_ctes
from pgmoor.translate.exchanges import StageSql
from pgmoor.translate.inputs import LakeRead
from pgmoor.translate.relations import Translation
from pgmoor.translate.values import Spread

BROADCAST_ROWS = 2_000_000
_TASK_ROWS = 30_000_000  # a task may have to hold as many in memory, on their way to the next stage
_MAX_TASKS = 512  # a shuffle makes an object for each pair


async def choose(cluster: Cluster, pins: Pins, plan: Plan, setting: str) -> Spread | None:
    """None if the query should run here."""
    reads = [(read, await pins.snapshot(read.source)) for fragment in plan.fragments for read in fragment.lake]
    # Another machine may have another file at the same path.
    if not reads or not all(cluster.shared_disk or (s.location and not s.location.is_local) for _, s in reads):
        return None
    scanned = [sum(file.rows for file in prune(snapshot, read.bounds)) for read, snapshot in reads]
    values = sum(rows * len(read.columns) for rows, (read, _) in zip(scanned, reads, strict=True))
    if setting == "auto" and not spreading_pays(values, math.inf):  # spares a small query the question
        return None
    shape = await cluster.shape()
    if not shape.nodes or (setting == "auto" and not spreading_pays(values, shape.nodes * shape.cpus)):
        return None
    waves = max(math.ceil(max(scanned) / _TASK_ROWS / shape.nodes), 1)
    # Rounded, so that a growing table keeps its plans.
    rows = tuple(sorted({read.table.oid: 1 << snapshot.rows.bit_length() for read, snapshot in reads}.items()))
    return Spread(rows, 0 if setting == "shuffle" else BROADCAST_ROWS, min(shape.nodes * waves, _MAX_TASKS))


class ClusterJobs:
    """`job` has all the translation's local inputs, and there is a narrowing for each of its lake reads."""

    def __init__(self, translation: Translation, job: Job, narrowings: Sequence[Narrowing], pins: Pins) -> None:
        assert translation.context.environment.spread
        self._translation = translation
        self._job = job
        self._pins = pins
        self._count = translation.context.environment.spread.tasks
        self._narrowings = {read.name: each for read, each in zip(translation.lake, narrowings, strict=True)}
        self.scans: list[LakeScan] = []  # only for their counts of files

    async def job(self, rows: bool) -> Job:
        """Without `rows`, for a plan: if its stages are run after all, they read nothing."""
        *earlier, last = self._translation.stages
        stages = []
        for each in earlier:
            outputs = (OutputColumn(0),) * each.width
            tasks = (replace(job, outputs=outputs, encoding=Encoding.ARROW) for job in await self._tasks(each))
            jobs = tuple(job if rows else replace(job, sql=f"FROM ({job.sql}) LIMIT 0") for job in tasks)
            partitions = self._count if each.partitioned else None
            stages.append(Stage(each.name, jobs, partitions, each.repeatable, self._details(each)))
        (job,) = await self._tasks(last)
        return replace(job, stages=tuple(stages), details=self._details(last), spool=self._job.spool)

    def _details(self, stage: StageSql) -> dict[str, str]:
        lake = [(read.table.name, read.split) for read in self._translation.lake if read.name in stage.reads]
        details = {
            "Steps": ", ".join(stage.steps),
            "Split Tables": ", ".join(name for name, split in lake if split),
            "Whole Tables": ", ".join(name for name, split in lake if not split),
            "Broadcast from PostgreSQL": ", ".join(self._job.tables[n] for n in stage.reads if n in self._job.tables),
            "Output": stage.output,
        }
        return {label: text for label, text in details.items() if text}

    async def _tasks(self, stage: StageSql) -> list[Job]:
        whole, count = self._job, self._count if stage.spread else 1
        reads = [read for read in self._translation.lake if read.name in stage.reads]
        needed = {*stage.reads, *(name for read in reads for name in self._narrowings[read.name].inputs)}
        own = [place for place, local in enumerate(whole.inputs) if local.name in needed]
        job = replace(
            whole,
            sql=stage.sql,
            spool=None,
            inputs=tuple(whole.inputs[place] for place in own),
            positions=tuple(whole.positions[place] for place in own) if whole.positions else (),
            sources=tuple(other.name for other in self._translation.stages if other.name in stage.reads),
        )
        jobs = [job] * count
        for read in reads:
            snapshot, bounds = await self._pins.snapshot(read.source), self._bounds(read)
            kept = len(prune(snapshot, bounds))
            self.scans.append(LakeScan("", "", kept, len(snapshot.files) - kept))
            shares = deal(snapshot, bounds, count) if read.split else [snapshot] * count
            jobs = [await self._reading(job, read, share) for job, share in zip(jobs, shares, strict=True)]
        return jobs

    def _bounds(self, read: LakeRead) -> tuple[Bound, ...]:
        return *read.bounds, *self._narrowings[read.name].bounds

    async def _reading(self, job: Job, read: LakeRead, snapshot: Snapshot) -> Job:
        """A task gets the credentials of only those files that it reads."""
        wanted = [Wanted(name, ref.id, ref.oid, ref.typmod) for name, ref in read.columns.items()]
        found, reads = await plan_scan(snapshot, wanted, self._bounds(read), f"{read.name}_files")
        rows = self._narrowings[read.name].around(found.sql)
        sql = with_ctes([f"{read.name} AS NOT MATERIALIZED ({rows})"], job.sql)
        return replace(job, sql=sql, reads=job.reads + reads, masks=job.masks + found.masks)
