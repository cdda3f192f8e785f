"""Chooses the plan for one attempt at a query: on the cluster, over cached local tables, or with a fetch."""

import math
import time
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary

from pgmoor.backend.caller import Caller
from pgmoor.caching import BoundedCache
from pgmoor.catalog.pins import Pins
from pgmoor.cluster.client import Cluster
from pgmoor.column_cache.access import copyable
from pgmoor.column_cache.conditions import lasting_conditions
from pgmoor.column_cache.extents import Extent, measure
from pgmoor.column_cache.lake import MIN_ROWS
from pgmoor.column_cache.local import MIN_PAGES, CacheUses, LocalCache, Outdated, wanted_pages
from pgmoor.lake.pruning import prune
from pgmoor.offloading import offload
from pgmoor.plan.analysis import Analysis
from pgmoor.plan.costs import spreading_pays
from pgmoor.plan.seeding import ALLOWANCE, WORTH_SEEDING, parsing_seconds, seeds_within
from pgmoor.plan.settings import SessionSettings
from pgmoor.plan.split import Level, Plan
from pgmoor.plan.strategy import Estimator, scans
from pgmoor.query.blockers import Blocker
from pgmoor.query.objects import Table
from pgmoor.translate.values import Environment, Spread

BROADCAST_ROWS = 2_000_000
_TASK_ROWS = 30_000_000  # a task may have to hold as many in memory, on their way to the next stage
_MAX_TASKS = 512  # a shuffle makes an object for each pair
_WORTH_WEIGHING = 0.005  # seconds, about what an estimate takes
_FRESH_SECONDS = 60
_MAX_PLANS = 16  # of one analysis
# PostgreSQL's parts of a plan are printed on the event loop, and parsed once for each estimate and each chunk.
MAX_PRINTED = 1 << 20
_LONG_CONSTANTS = Blocker("SQL syntax", f"over {MAX_PRINTED >> 20} MB of constants in what PostgreSQL would evaluate")

Extents = Mapping[Table, Extent]
_extents: WeakKeyDictionary[Analysis, tuple[float, Extents]] = WeakKeyDictionary()  # with the time of measuring
_plans: WeakKeyDictionary[Analysis, BoundedCache[Hashable, Plan]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Attempt:
    """An attempt says what the planner may use. Whatever fails is taken away before the next one."""

    one_read: bool = False  # a single statement must read all local rows
    careful: bool = False  # no gambles and no column cache
    lost: frozenset[str] = frozenset()  # single gambles that it must do without
    local_cache: bool = True
    cluster: bool = True
    repins: int = 0  # how often files have vanished under the query so far


@dataclass(frozen=True)
class AnalysedQuery:
    """An analysed query has this run's settings and constants, and the caller's right to run it has been checked."""

    analysis: Analysis
    settings: SessionSettings
    environment: Environment
    converts: bool = False  # PostgreSQL must print the rows, to convert them to the client's encoding

    @property
    def characters(self) -> int:
        """Measure the work that planning it takes, as `offload` does."""
        return self.analysis.characters + self.environment.characters


@dataclass(frozen=True)
class PlannedQuery:
    query: AnalysedQuery
    plan: Plan
    lake_cache: bool = False  # its scans of the lake may read cached tables
    local_cache: CacheUses | None = None
    extents: Extents = field(default_factory=dict)


@dataclass(frozen=True)
class Planner:
    caller: Caller
    pins: Pins
    cache: LocalCache | None
    cluster: Cluster | None
    attempt: Attempt
    _made: dict[Hashable, Plan] = field(default_factory=dict)  # also those that are too large to keep

    async def plan(self, query: AnalysedQuery) -> PlannedQuery:
        extents = await self._extents(query)
        planned = None
        if spread := await self._spread(query):
            query = replace(query, environment=replace(query.environment, spread=spread))
        elif not self.attempt.careful:
            with suppress(Outdated):
                planned = await self._over_cache(query, extents)
            planned = planned or PlannedQuery(query, await self._split(query), lake_cache=True)
        return replace(planned or PlannedQuery(query, await self._split(query)), extents=extents)

    async def _extents(self, query: AnalysedQuery) -> Extents:
        analysis = query.analysis
        if not (analysis.local_pages or analysis.needs_copies) or query.settings.pgmoor.pushdown == "scan":
            return {}
        known = _extents.get(analysis)
        if not known or known[0] + _FRESH_SECONDS < time.monotonic():
            rels = analysis.query.rel, *analysis.query.ctes.values()
            found = await offload(analysis.characters, lambda: [scan for rel in rels for scan in scans(rel)])
            # Under SERIALIZABLE, a sample's reads could conflict with others' writes.
            sample = query.settings["transaction_isolation"] != "serializable"
            known = _extents[analysis] = time.monotonic(), await measure(found, self.caller.fetch, sample)
        return known[1]

    async def _split(self, query: AnalysedQuery, cached: frozenset[int] = frozenset()) -> Plan:
        """Split the query between DuckDB and PostgreSQL. Each result is kept with the analysis, if there is room."""
        chosen = query.settings.pgmoor
        cap = Level.SCAN if chosen.pushdown == "scan" else Level(chosen.pushdown)
        environment = replace(query.environment, careful=self.attempt.careful, lost=self.attempt.lost, cached=cached)
        environment = replace(environment, looks_up=not query.converts and not environment.spread)
        options = environment, cap, chosen.implicit_casts, self.attempt.one_read, query.converts
        analysis = query.analysis
        if (kept := _plans.get(analysis)) is None:
            kept = _plans[analysis] = BoundedCache(_MAX_PLANS)

        def plan() -> Plan:
            if found := self._made.get(options) or kept.get(options):
                return found
            made = analysis.plan(*options)
            if made.printed_characters(environment) > MAX_PRINTED:
                made = Plan(Level.SCAN, (*made.blockers, _LONG_CONSTANTS))
            kept.put(options, made, made.held_bytes(environment))
            self._made[options] = made
            return made

        return await offload(query.characters, plan)

    async def _over_cache(self, query: AnalysedQuery, extents: Extents) -> PlannedQuery | None:
        """Plan to read local tables from the cache, or to seed it, unless a plain fetch is the better way."""
        cache, caller = self.cache, self.caller
        if not cache or not self.attempt.local_cache or not await self._cache_may_pay(query, extents):
            return None
        plan = await self._split(query, await copyable(extents, caller.fetch))
        reads = [read for each in plan.fragments for read in each.cached]
        if not reads or (plan.reads_twice and not query.settings.keeps_snapshot):
            return None
        if plan.level is not Level.FULL and (await self._split(query)).level is Level.FULL:
            return None
        lasting = partial(lasting_conditions, query.analysis.query, query.environment.values)
        wanted = wanted_pages(reads, extents, await offload(query.characters, lasting))
        found = [cache.find(pages) for pages in wanted]
        missing = [pages for pages, use in zip(wanted, found, strict=True) if not use]
        uses = CacheUses(cache, [use for use in found if use])
        estimator = Estimator(caller, self.pins, query.analysis, query.environment)
        # What a view lends can only be read from a copy.
        parsing = 0 if query.analysis.needs_copies else parsing_seconds(query.analysis.query, reads, wanted)
        if missing:
            seconds = (await estimator.strategy(await self._split(query))).seconds
            if seconds < WORTH_SEEDING:
                return None
            await uses.look(caller.fetch)
            seconds = seconds * ALLOWANCE - uses.check_seconds - parsing - (await estimator.strategy(plan)).seconds
            if not (seeds := await seeds_within(seconds, missing, cache, caller, query.settings.keeps_snapshot)):
                return None
            return PlannedQuery(query, plan, lake_cache=True, local_cache=replace(uses, seeds=seeds))
        await uses.look(caller.fetch)
        extra = uses.check_seconds + parsing
        if extra > _WORTH_WEIGHING and (fetching := await self._split(query)).level is plan.level:
            strategy = await estimator.strategy(fetching)
            if strategy.seconds < extra:
                uses.decline(strategy.seconds)
                return None
        return PlannedQuery(query, plan, lake_cache=True, local_cache=uses)

    async def _cache_may_pay(self, query: AnalysedQuery, extents: Extents) -> bool:
        """Small tables are fetched quickly, but only a job that reads nothing but the cache can keep its plan."""
        if not extents or query.settings["transaction_isolation"] == "serializable":  # which must see the reads
            return False
        if query.analysis.needs_copies or any(extent.all_pages >= MIN_PAGES for extent in extents.values()):
            return True
        sizes = [(await self.pins.snapshot(source)).rows for source in (await self._split(query)).sources]
        return min(sizes, default=0) >= MIN_ROWS

    async def _spread(self, query: AnalysedQuery) -> Spread | None:
        """Decide how the cluster shares the work, or return None if the query should run here."""
        distribute = query.settings.pgmoor.distribute
        if not self.cluster or not self.attempt.cluster or distribute == "never":
            return None
        if query.analysis.conceals or query.analysis.needs_copies:  # its stages would be explained; it has no copies
            return None
        plan = await self._split(query)
        reads = [(read, await self.pins.snapshot(read.source)) for read in plan.lake]
        has_local_files = any(not snapshot.location or snapshot.location.is_local for _, snapshot in reads)
        # Another machine may have another file at the same path.
        if not reads or (has_local_files and not self.cluster.shared_disk):
            return None
        scanned = [sum(file.rows for file in prune(snapshot, read.bounds)) for read, snapshot in reads]
        values = sum(rows * len(read.columns) for rows, read in zip(scanned, plan.lake, strict=True))
        if distribute == "auto" and not spreading_pays(values, math.inf):  # spares a small query the question
            return None
        size = await self.cluster.size()
        if not size.nodes or (distribute == "auto" and not spreading_pays(values, size.nodes * size.cpus)):
            return None
        waves = max(math.ceil(max(scanned) / _TASK_ROWS / size.nodes), 1)
        # Rounded, so that a growing table keeps its plans.
        rows = tuple(sorted({read.table.oid: 1 << snapshot.rows.bit_length() for read, snapshot in reads}.items()))
        return Spread(rows, 0 if distribute == "shuffle" else BROADCAST_ROWS, min(size.nodes * waves, _MAX_TASKS))
