"""Turns a plan's fragments into the engine's jobs: it runs the probes, fetches the local rows and lists the files."""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

from pgmoor.catalog.pins import Pins
from pgmoor.column_cache.lake import LakeCache, PlannedScan
from pgmoor.engine.errors import EngineError
from pgmoor.engine.jobs import ArrowChunks, Estimates, Job, OutputColumn
from pgmoor.engine.pool import ResultStream
from pgmoor.execute.cluster_jobs import ClusterJobs
from pgmoor.execute.local_fetch import fetched
from pgmoor.execute.lookups import explained, looked_up
from pgmoor.execute.results import Executor, FragmentJob, FromEngine
from pgmoor.execute.semijoin import LakeFilter, Probed, SemiJoins
from pgmoor.lake.reads import plan_scan
from pgmoor.lake.snapshot import Bound
from pgmoor.plan.draining import drains, may_stop_early
from pgmoor.plan.planner import PlannedQuery
from pgmoor.plan.probes import MAX_KEYS, MAX_PROBE_BYTES, Probe
from pgmoor.plan.rechecks import recheck
from pgmoor.plan.strategy import Estimator, Strategy, scans
from pgmoor.query.blockers import Declined
from pgmoor.sql.quoting import with_ctes
from pgmoor.storage.reading import Traffic
from pgmoor.translate.inputs import LakeRead
from pgmoor.translate.relations import Translation
from pgmoor.values.chunks import Rows

log = logging.getLogger(__name__)


class JobBuilder:
    def __init__(self, executor: Executor, cache: LakeCache, pins: Pins, planned: PlannedQuery, copies: bool) -> None:
        """With `copies`, the query caches the text that it has to parse."""
        self._copies = copies and planned.lake_cache
        self._executor = executor
        self._cache = cache
        self._pins = pins
        self._planned = planned
        self._query = planned.query
        self._scanned: set[int] = set()  # the sources that the cache has been told of

    @asynccontextmanager
    async def prepare(self, fetch: bool) -> AsyncIterator[list[FragmentJob]]:
        """Give a job for each fragment. Each must start within the context, which keeps its temporary files.

        Without `fetch` nothing is read, and the jobs can only be explained.
        """
        caller, folder = self._executor.caller, self._executor.engine.temp_dir
        estimator = Estimator(caller, self._pins, self._query.analysis, self._query.environment)
        strategy = await estimator.strategy(self._planned.plan)
        fragments = strategy.plan.fragments
        with ExitStack() as files:
            probed = None
            if fetch:
                probed = {probe: await self._probe(strategy, probe, files) for probe in list(strategy.probes)}
            semijoins = SemiJoins(strategy, probed, self._pins)
            await semijoins.send_keys(caller)
            unfetched = [(self._with_inputs(each, semijoins, fetch), each.cached) for each in fragments]
            if self._planned.plan.rechecks_slots and not self._query.settings.keeps_snapshot:
                check = recheck(self._query.analysis.query.slots, self._query.environment.values)
                unfetched.append((Job("", (), inputs=(check,)), ()))  # it never runs
            async with fetched(caller, folder, self._planned, unfetched, fetch) as jobs:
                # The lake comes last, since the fetched keys may rule out most of its files.
                pairs = zip(fragments, jobs, strict=False)
                finished = [await self._finished(fragment, job, semijoins, fetch) for fragment, job in pairs]
                yield [await self._with_lookups(fragment, files, fetch) for fragment in finished]

    async def _with_lookups(self, fragment: FragmentJob, files: ExitStack, fetch: bool) -> FragmentJob:
        if not fragment.translation.lookups:
            return fragment
        if not fetch:
            return explained(fragment, self._query)
        rows = max([(await self._pins.snapshot(read.source)).rows for read in fragment.translation.lake], default=0)
        return await looked_up(self._executor, fragment, self._query, rows, files)

    async def _probe(self, strategy: Strategy, probe: Probe, files: ExitStack) -> Probed | Traffic:
        """Run a probe. It gives way if it finds too much, or fails: the main job may skip the row that it fails on."""
        from pgmoor.execute.semijoin_keys import ProbeRows

        traffic = Traffic()
        chunks: list[Rows] = []
        try:
            translation = strategy.translation(probe)
            fragment = await self._with_lake(translation, self._job(translation), [LakeFilter()])
            with closing(await self._executor.start(fragment.giving(FromEngine(ArrowChunks())), True)) as stream:
                traffic = stream.traffic
                while chunk := await stream.read():
                    chunks.append(chunk)
                    if sum(len(each.data) for each in chunks) > MAX_PROBE_BYTES:
                        return traffic
            if sum(chunk.count for chunk in chunks) > MAX_KEYS:
                return traffic
            folder = self._executor.engine.temp_dir
            file = files.enter_context(tempfile.NamedTemporaryFile(dir=folder, suffix=".parquet"))  # noqa: SIM115
            rows = await asyncio.to_thread(ProbeRows, chunks, probe.columns, Path(file.name))
        except (Declined, EngineError, OSError) as failure:
            log.debug("a probe gave way: %s", failure)
            return traffic
        return Probed(rows, fragment.scans[0], traffic)

    def _job(self, translation: Translation) -> Job:
        """Make the fragment's job, as yet with neither its local inputs nor its scans of the lake."""
        tables = {}
        for read in translation.local:
            tables[read.name] = ", ".join(dict.fromkeys(scan.table.name for scan in scans(read.rel))) or "(subquery)"
        return Job(
            translation.sql,
            tuple(OutputColumn(column.ty.oid) for column in translation.columns),
            zone=self._query.environment.zone,
            ctes=translation.ctes,
            most_rows=translation.limit,
            tables=tables,
            conceals=self._query.analysis.conceals,
            macros=tuple(translation.context.macros.values()),
            memory_limit=self._query.settings.pgmoor.memory,
        )

    def _with_inputs(self, translation: Translation, semijoins: SemiJoins, fetch: bool) -> Job:
        inputs = tuple(semijoins.input(read, self._planned.extents) for read in translation.local)
        job = replace(self._job(translation), inputs=inputs)
        if fetch:
            return job
        return replace(job, local_rows=Estimates({read.name: semijoins.rows(read) for read in translation.local}))

    async def _finished(self, translation: Translation, job: Job, semijoins: SemiJoins, fetch: bool) -> FragmentJob:
        filters = await semijoins.lake_filters(translation, job)
        if translation.stages:
            fragment = await ClusterJobs(translation, job, filters, self._pins).fragment(fetch)
        else:
            fragment = await self._with_lake(translation, job, filters)
        return replace(fragment, notes=semijoins.notes(translation), probed=semijoins.traffic(translation))

    async def _with_lake(self, translation: Translation, job: Job, filters: Sequence[LakeFilter]) -> FragmentJob:
        """Give the job a CTE for each of its reads of the lake."""
        for read, keys in zip(translation.lake, filters, strict=True):
            if self._copies and not keys.instead:
                await self._parse_once(read, (*read.bounds, *keys.bounds))
        lake, definitions, displayed = [], [], []
        for read, keys in zip(translation.lake, filters, strict=True):
            scan, reads, cached = await self._scan(read, keys)
            tables = dict.fromkeys((read.files_alias, *keys.tables, *cached), read.table.name)
            job = replace(
                job,
                tables=job.tables | tables,
                cached=job.cached | cached,
                setup=(*job.setup, *keys.setup),
                reads=(*job.reads, *reads),
                side_tables=(*job.side_tables, *scan.masks),
            )
            lake.append(scan)
            definitions.append(keys.definition(read.name, scan.sql))
            displayed.append(keys.definition(read.name, scan.display_sql))
        job = replace(job, ctes=(*definitions, *job.ctes), reads_files=any(scan.files_read for scan in lake))
        shown = with_ctes([*displayed, *translation.ctes], translation.sql)
        return FragmentJob(job, translation, shown, lake, frozenset(name for keys in filters for name in keys.inputs))

    async def _parse_once(self, read: LakeRead, bounds: Sequence[Bound]) -> None:
        """One copy serves all the query's reads of a table."""
        snapshot, query = await self._pins.snapshot(read.source), self._query.analysis.query
        if not snapshot.is_text or may_stop_early(query):
            return
        reads = [read, *(each for each in self._planned.plan.lake if each.source == read.source)]
        wanted = [column for each in reads for column in each.wanted]
        await self._cache.parse_once(read.source, snapshot, wanted, bounds, drains(query), self._run_to_end)

    async def _run_to_end(self, job: Job) -> ResultStream:
        return await self._executor.start(replace(job, memory_limit=self._query.settings.pgmoor.memory), hold_back=True)

    async def _scan(self, read: LakeRead, keys: LakeFilter) -> PlannedScan:
        snapshot = await self._pins.snapshot(read.source)
        if keys.instead:
            return PlannedScan(keys.instead, (), {})
        bounds = (*read.bounds, *keys.bounds)
        if not self._planned.lake_cache:
            return PlannedScan(*await plan_scan(snapshot, read.wanted, bounds, read.files_alias), {})
        again = read.source in self._scanned
        self._scanned.add(read.source)
        return await self._cache.plan(read.source, snapshot, read.wanted, bounds, read.files_alias, again)
