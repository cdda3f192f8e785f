"""Makes a job for each task of a fragment's stages, for the cluster."""

from collections.abc import Sequence
from dataclasses import replace

from pgmoor.catalog.pins import Pins
from pgmoor.engine.jobs import ArrowChunks, ClusterJob, Job, OutputColumn, Stage
from pgmoor.execute.results import FragmentJob
from pgmoor.execute.semijoin import LakeFilter
from pgmoor.lake.pruning import prune
from pgmoor.lake.reads import plan_scan
from pgmoor.lake.scanner import LakeScan
from pgmoor.lake.shares import deal
from pgmoor.lake.snapshot import Bound, Snapshot
from pgmoor.sql.quoting import with_ctes
from pgmoor.translate.exchanges import StageSql
from pgmoor.translate.inputs import LakeRead
from pgmoor.translate.relations import Translation


class ClusterJobs:
    def __init__(self, translation: Translation, job: Job, filters: Sequence[LakeFilter], pins: Pins) -> None:
        """`job` has all the translation's local inputs, and there is a filter for each of its reads of the lake."""
        assert translation.context.environment.spread
        self._translation = translation
        self._job = job
        self._pins = pins
        self._count = translation.context.environment.spread.tasks
        self._filters = {read.name: each for read, each in zip(translation.lake, filters, strict=True)}
        self._scans: list[LakeScan] = []  # only for their counts of files

    async def fragment(self, rows: bool) -> FragmentJob:
        """Without `rows` the job is for a plan: if its stages are run after all, they read nothing."""
        *earlier, last = self._translation.stages
        stages = []
        for each in earlier:
            job = replace(self._job, columns=(OutputColumn(0),) * each.width, output=ArrowChunks(), most_rows=None)
            tasks = await self._tasks(each, job)
            if not rows:
                tasks = [job.without_rows() for job in tasks]
            partitions = self._count if each.partitioned else None
            stages.append(replace(self._stage(each, tasks), partitions=partitions, repeatable=each.repeatable))
        stages.append(self._stage(last, await self._tasks(last, self._job)))
        shown = "; ".join(f"{stage.name}: {with_ctes(stage.ctes, stage.sql)}" for stage in self._translation.stages)
        return FragmentJob(ClusterJob(tuple(stages)), self._translation, shown, self._scans)

    def _stage(self, stage: StageSql, tasks: Sequence[Job]) -> Stage:
        sources = tuple(other.name for other in self._translation.stages if other.name in stage.reads)
        lake = [(read.table.name, read.split) for read in self._translation.lake if read.name in stage.reads]
        details = {
            "Steps": ", ".join(stage.steps),
            "Split Tables": ", ".join(name for name, split in lake if split),
            "Whole Tables": ", ".join(name for name, split in lake if not split),
            "Broadcast from PostgreSQL": ", ".join(self._job.tables[n] for n in stage.reads if n in self._job.tables),
            "Output": stage.output,
        }
        return Stage(stage.name, tuple(tasks), sources, {label: text for label, text in details.items() if text})

    async def _tasks(self, stage: StageSql, whole: Job) -> list[Job]:
        count = self._count if stage.spread else 1
        reads = [read for read in self._translation.lake if read.name in stage.reads]
        needed = {*stage.reads, *(name for read in reads for name in self._filters[read.name].inputs)}
        inputs = tuple(local for local in whole.inputs if local.name in needed)
        jobs = [replace(whole, query=stage.sql, ctes=stage.ctes, inputs=inputs)] * count
        for read in reads:
            snapshot = await self._pins.snapshot(read.source)
            bounds = self._bounds(read)
            kept = len(prune(snapshot, bounds))
            self._scans.append(LakeScan("", "", kept, len(snapshot.files) - kept))
            shares = deal(snapshot, bounds, count) if read.split else [snapshot] * count
            jobs = [await self._reading(job, read, share) for job, share in zip(jobs, shares, strict=True)]
        return jobs

    def _bounds(self, read: LakeRead) -> tuple[Bound, ...]:
        return *read.bounds, *self._filters[read.name].bounds

    async def _reading(self, job: Job, read: LakeRead, snapshot: Snapshot) -> Job:
        """A task gets the credentials of only those files that it reads."""
        scan, reads = await plan_scan(snapshot, read.wanted, self._bounds(read), read.files_alias)
        ctes = (self._filters[read.name].definition(read.name, scan.sql), *job.ctes)
        return replace(job, ctes=ctes, reads=job.reads + reads, side_tables=job.side_tables + scan.masks)
