"""Turns a plan's fragments into engine jobs: passes keys between the two sides, and spools the local rows."""

from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace

from pgmoor.backend.caller import Caller
from pgmoor.catalog.pins import Pins
from pgmoor.column_cache.lake import LakeCache
from pgmoor.commands.settings import read_settings
from pgmoor.engine.jobs import Job, OutputColumn
from pgmoor.engine.pool import Engine
from pgmoor.execute.analyzer import Run
from pgmoor.execute.cluster_jobs import ClusterJobs
from pgmoor.plan.strategy import Estimator
from pgmoor.plan.strategy import scans
from pgmoor.execute.local_fetch import fetched
from pgmoor.execute.semijoin import Narrowing, SemiJoins, Start
from pgmoor.lake.reads import plan_scan
from pgmoor.lake.scanner import LakeScan, Wanted
from pgmoor.plan.split import Plan
from pgmoor.sql.ctes import with_ctes
from pgmoor.storage.reading import Read, Traffic
from pgmoor.translate.relations import Translation


@dataclass(frozen=True)
class FragmentJob:
    job: Job
    translation: Translation
    scans: tuple[LakeScan, ...]
    display_sql: str
    notes: tuple[tuple[str, str | int], ...]  # for EXPLAIN
    probed: Traffic  # before the job


class FragmentJobs:
    def __init__(self, caller: Caller, engine: Engine, hot: LakeCache, pins: Pins, run: Run, start: Start) -> None:
        self.hot = hot
        self.caller = caller
        self.engine = engine
        self.pins = pins
        self.run = run
        self._start = start
        self._noted: set[int] = set()

    async def fetch_seconds(self, plan: Plan) -> float:
        """The estimated cost of getting the plan's local rows into DuckDB in the best way."""
        return (await Estimator(self.caller, self.pins, self.run).strategy(plan)).seconds

    @asynccontextmanager
    async def prepare(self, plan: Plan, fetch: bool = True) -> AsyncIterator[list[FragmentJob]]:
        """The spool lasts as long as the context, by when each job must have started."""
        strategy = await Estimator(self.caller, self.pins, self.run).strategy(plan)
        plan = strategy.plan
        with ExitStack() as files:
            passing = SemiJoins(strategy, self.run, self.pins, self.engine.temp_dir, files)
            await passing.probe(self._probe_job, self._start if fetch else None)
            given = [(self._job(each, passing, fetch), each.copies) for each in plan.fragments]
            async with fetched(self.caller, self.engine.temp_dir, self.run, given, fetch) as jobs:
                # The lake comes last, since the fetched keys may rule out most of its files.
                fragments = []
                for translation, job in zip(plan.fragments, jobs, strict=True):
                    narrowings = await passing.narrow(translation, job)
                    if translation.stages:
                        fragments.append(await self._staged(translation, job, narrowings, passing, fetch))
                    else:
                        fragments.append(await self._with_lake(translation, job, narrowings, passing))
                yield fragments

    async def _staged(
        self, translation: Translation, job: Job, narrowings: Sequence[Narrowing], passing: SemiJoins, rows: bool
    ) -> FragmentJob:
        spreader = ClusterJobs(translation, job, narrowings, self.pins)
        job = await spreader.job(rows)
        shown = "; ".join(f"{stage.name}: {stage.sql}" for stage in translation.stages)
        return FragmentJob(job, translation, tuple(spreader.scans), shown, passing.notes(translation), Traffic())

    async def _probe_job(self, translation: Translation) -> tuple[Job, Sequence[LakeScan]]:
        fragment = await self._with_lake(translation, self._job(translation), [Narrowing() for _ in translation.lake])
        return fragment.job, fragment.scans

    def _job(self, translation: Translation, passing: SemiJoins | None = None, fetch: bool = True) -> Job:
        """As yet without its scans of the lake."""
        local = translation.local
        tables = {read.name: ", ".join({scan.table.name: 0 for scan in scans(read.rel)}) for read in local}
        return Job(
            with_ctes(translation.ctes, translation.sql),
            tuple(OutputColumn(column.ty.oid) for column in translation.columns),
            zone=self.run.environment.zone,
            inputs=tuple(map(passing.input, local)) if passing else (),
            estimates={read.name: passing.rows(read) for read in local} if passing and not fetch else {},
            tables={name: shown or "(subquery)" for name, shown in tables.items()},
            memory_limit=read_settings(self.run.settings).memory,
            setup=tuple(translation.context.macros.values()),
        )

    async def _with_lake(
        self, translation: Translation, job: Job, narrowings: Sequence[Narrowing], passing: SemiJoins | None = None
    ) -> FragmentJob:
        counted: list[LakeScan] = []
        remote: list[Read] = []
        definitions, displayed, setup, masks = [], [], [*job.setup], [*job.masks]
        tables, files, copies = dict(job.tables), dict(job.copies), self.run.copies
        for read, narrowing in zip(translation.lake, narrowings, strict=True):
            wanted = [Wanted(name, ref.id, ref.oid, ref.typmod) for name, ref in read.columns.items()]
            snapshot = await self.pins.snapshot(read.source)
            tables |= dict.fromkeys(narrowing.tables, read.table.name)
            setup += narrowing.setup
            alias, bounds, copy = f"{read.name}_files", (*read.bounds, *narrowing.bounds), None
            if narrowing.instead:
                found, reads = narrowing.instead, tuple[Read, ...]()
            elif copies is None:
                found, reads = await plan_scan(snapshot, wanted, bounds, alias)
            else:
                again = read.source in self._noted
                found, reads, copy = await self.hot.plan(read.source, snapshot, wanted, bounds, alias, again)
                self._noted.add(read.source)
            if copy and copies is not None:
                copies[copy.name], tables[copy.name], files[copy.name] = copy, read.table.name, str(copy.path)
            remote += reads
            tables[alias] = read.table.name
            counted.append(found)
            masks += found.masks
            definitions.append(f"{read.name} AS NOT MATERIALIZED ({narrowing.around(found.sql)})")
            displayed.append(f"{read.name} AS NOT MATERIALIZED ({narrowing.around(found.display_sql)})")
        job = replace(job, tables=tables, copies=files, reads=tuple(remote), masks=tuple(masks), setup=tuple(setup))
        return FragmentJob(
            replace(job, sql=with_ctes(definitions, job.sql)),
            translation,
            tuple(counted),
            with_ctes([*displayed, *translation.ctes], translation.sql),
            passing.notes(translation) if passing else (),
            passing.traffic(translation) if passing else Traffic(),
        )
