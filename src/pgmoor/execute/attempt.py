"""Where one attempt at a query gets its rows: on the cluster, from copies of local tables, or by a fetch."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pgmoor.backend.caller import Caller
from pgmoor.catalog.catalog import Catalog
from pgmoor.cluster.client import Cluster
from pgmoor.column_cache.lake import MIN_ROWS
from pgmoor.column_cache.local import MIN_PAGES, LocalCache
from pgmoor.commands.settings import read_settings
from pgmoor.execute import cluster_jobs
from pgmoor.execute.analyzer import Run
from pgmoor.execute.jobs import FragmentJobs
from pgmoor.plan.split import Level, Plan

_WORTH_WEIGHING = 0.005  # seconds, about what an estimate takes


@dataclass
class Chooser:
    """For one run. Whatever fails is taken away before the next attempt."""

    caller: Caller
    catalog: Catalog
    copies: LocalCache | None
    cluster: Cluster | None
    fragments: Callable[[Run], FragmentJobs]
    one_read: bool
    careful: bool = False

    async def choose(self, run: Run) -> tuple[Run, Plan]:
        if self.cluster and (setting := read_settings(run.settings).distribute) != "never":
            pins = self.catalog.pins(self.caller.pid)
            if spread := await cluster_jobs.choose(self.cluster, pins, await self._usual(run), setting):
                run = replace(run, environment=replace(run.environment, spread=spread))
                return run, await self._usual(run)  # without copies, which are on this machine
        if not self.careful:
            run = replace(run, copies={})
            if self.copies and await self._may_gain(run) and (found := await self._over(self.copies, run)):
                return found
        return run, await self._usual(run)

    async def _usual(self, run: Run) -> Plan:
        return await run.planned(self.careful, self.one_read)

    async def _may_gain(self, run: Run) -> bool:
        """Small tables are fetched quickly, but only a job that reads nothing but copies can keep its plan."""
        if not run.analysis or run.settings["transaction_isolation"] == "serializable":  # which must see the reads
            return False
        if not 0 < (pages := run.analysis.local_pages) < MIN_PAGES:
            return pages > 0
        pins = self.catalog.pins(self.caller.pid)
        sources = [read.source for fragment in (await self._usual(run)).fragments for read in fragment.lake]
        return bool(sources) and min([(await pins.snapshot(source)).rows for source in sources]) >= MIN_ROWS

    async def _over(self, copies: LocalCache, run: Run) -> tuple[Run, Plan] | None:
        """The plan that reads local tables from their copies, unless fetching is cheaper than checking those."""
        plan = await run.planned(one_read=self.one_read, copied=True)
        if plan.reads_twice and not run.repeatable:
            return None
        uses = await copies.find([read for fragment in plan.fragments for read in fragment.copies], self.caller.fetch)
        if not uses or (plan.level is not Level.FULL and (await self._usual(run)).level is Level.FULL):
            return None
        if uses.check_seconds > _WORTH_WEIGHING and (usual := await self._usual(run)).level is plan.level:
            seconds = await self.fragments(run).fetch_seconds(usual)
            if seconds < uses.check_seconds:
                uses.decline(seconds)
                return None
        return replace(run, local=uses), plan
