"""Finds the cheapest way to fetch a plan's local rows, from PostgreSQL's estimates and the lake's metadata."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from pgmoor.backend.caller import Caller
from pgmoor.caching import BoundedCache
from pgmoor.catalog.pins import Pins
from pgmoor.column_cache.access import copyable
from pgmoor.column_cache.extents import busy_tables, measure
from pgmoor.lake.pruning import UNKNOWN_SHARE, expected_share, prune
from pgmoor.offloading import offload
from pgmoor.plan.analysis import Analysis
from pgmoor.plan.costs import AccessChooser, Estimate, Facts, probe_seconds
from pgmoor.plan.join_keys import JoinKey, JoinKeys
from pgmoor.plan.local import lookup_sql
from pgmoor.plan.lookups import Placer
from pgmoor.plan.passes import alternatives
from pgmoor.plan.probes import MAX_KEYS, Probe, find_probes
from pgmoor.plan.split import Plan
from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Declined
from pgmoor.query.equalities import row_source
from pgmoor.query.nodes import Trait
from pgmoor.query.printer import Printer
from pgmoor.translate.inputs import LakeRead, LocalRead
from pgmoor.translate.relations import Translation, translate
from pgmoor.translate.steps.limits import FIRST_ROWS
from pgmoor.translate.values import Environment

_FRESH_SECONDS = 60
_WORTH_REPLANNING = 0.04  # seconds
_DOUBT = 1.25  # estimates of joins and groups are the least sure
_GAMBLE_DOUBT = 2  # a lost gamble costs its fetch and its job
_MAX_PLANS = 16
_MAX_ESTIMATES = 512
_ESTIMATE_BYTES = 1024  # besides its SQL
_TINY_PAGES, _TINY_ROWS = 16, 2000  # such a table moves in less time than it takes to think about it
_GROUPS_AFTER_HAVING = 1000  # a hopeful guess, which the first run corrects


@dataclass
class Strategy:
    """A strategy says how local rows are best fetched. It learns from each run how many rows its probes give."""

    plan: Plan
    join_keys: JoinKeys
    reads: dict[ir.Rel, Estimate]
    facts: dict[ir.Scan, Facts] = field(default_factory=dict)
    usable: dict[ir.Scan, list[JoinKey]] = field(default_factory=dict)
    lake: dict[ir.Scan, LakeRead] = field(default_factory=dict)
    scanned: dict[Probe, float] = field(default_factory=dict)
    counts: dict[Probe, float] = field(default_factory=dict)
    probes: dict[Probe, float] = field(default_factory=dict)  # those worth running, with their counts
    seconds: float = 0
    _translations: dict[Probe, Translation] = field(default_factory=dict)
    _choices: dict[frozenset[tuple[Probe, float]], AccessChooser] = field(default_factory=dict)

    def translation(self, probe: Probe) -> Translation:
        if probe not in self._translations:
            environment = self.plan.fragments[0].context.environment
            self._translations[probe] = translate(probe.bounded(MAX_KEYS + 1), {}, environment)
        return self._translations[probe]

    def translate_probes(self) -> None:
        """Do ahead what `translation` would do on the event loop."""
        for probe in self.probes:
            with suppress(Declined):
                self.translation(probe)

    def choice(self, keys: Mapping[Probe, float]) -> AccessChooser:
        if (known := frozenset(keys.items())) not in self._choices:
            self._choices[known] = AccessChooser(self.usable, self.facts, keys)
        return self._choices[known]

    def learn(self, counts: Mapping[Probe, float]) -> None:
        def cost(keys: Mapping[Probe, float]) -> float:
            return sum(probe_seconds(p, self.scanned[p], n) for p, n in keys.items()) - self.choice(keys).saving

        self.counts |= counts
        self.probes = {}
        while True:
            taken = {probe.scan for probe in self.probes}
            more = (self.probes | {p: n} for p, n in self.counts.items() if n <= MAX_KEYS and p.scan not in taken)
            if (best := min([self.probes, *more], key=cost)) is self.probes:
                break
            self.probes = best
        reads = (read for fragment in self.plan.fragments for read in fragment.local)
        self.seconds = max(sum(map(self.fetch_seconds, reads)) + cost(self.probes), 0)

    def fetch_seconds(self, read: LocalRead) -> float:
        return self.reads[read.rel].seconds + self.reads[read.rel].transfer_seconds(len(read.columns))


class _Form:
    """A form is one of several ways to write the same query."""

    def __init__(self, query: ir.Query) -> None:
        self.join_keys = JoinKeys(query)
        self.probes = list(find_probes(self.join_keys))


class _Statement:
    """Holds what outlasts a change of constants."""

    def __init__(self, query: ir.Query) -> None:
        self.form = _Form(query)
        self.since = time.monotonic()
        self.estimates: BoundedCache[str, Estimate] = BoundedCache(_MAX_ESTIMATES)  # by SQL
        self.strategies: BoundedCache[tuple[Plan, frozenset[int]], list[Strategy]] = BoundedCache(_MAX_PLANS)
        self._other_forms: LRUCache[ir.Rel, list[_Form]] = LRUCache(_MAX_PLANS)

    def other_forms(self, pushed: ir.Rel) -> list[_Form]:
        if pushed not in self._other_forms:
            query = ir.Query(pushed, self.form.join_keys.query.ctes)
            self._other_forms[pushed] = list(map(_Form, alternatives(query)))
        return self._other_forms[pushed]


_statements: WeakKeyDictionary[Analysis, _Statement] = WeakKeyDictionary()


def scans(rel: ir.Rel) -> list[ir.Scan]:
    return [node for node in rel.walk() if isinstance(node, ir.Scan)]


def _is_tiny(rel: ir.Rel) -> bool:
    scan = row_source(rel)
    if not isinstance(scan, ir.Scan):
        return False
    return scan.table.plain and scan.table.pages < _TINY_PAGES and scan.table.rows < _TINY_ROWS


def _other_plans(plan: Plan, statement: _Statement, hides: bool) -> Iterator[tuple[Plan, _Form]]:
    """Yield plans with another form of the one fragment. If the query `hides` columns, their new ids are unknown."""
    given = plan.fragments[0]
    if len(plan.fragments) > 1 or plan.ctes or given.cached:
        return
    environment = given.context.environment
    environment = replace(environment, looks_up=environment.looks_up and not hides)
    for form in statement.other_forms(plan.pushed[0]):
        query = form.join_keys.query
        with suppress(Declined):
            other = Placer(query.ctes, environment, frozenset(), Trait.LOCAL).translate(query.rel)
            if other.printable == given.printable and not other.cached:
                yield replace(plan, fragments=(other,)), form


def _doubt(strategy: Strategy, given: Plan) -> float:
    if strategy.plan is given:
        return 1
    return _DOUBT if strategy.plan.assumed.isdisjoint(FIRST_ROWS.values()) else _GAMBLE_DOUBT


class Estimator:
    def __init__(self, caller: Caller, pins: Pins, analysis: Analysis, environment: Environment) -> None:
        self._caller = caller
        self._pins = pins
        self._analysis = analysis
        self._environment = environment
        self._characters = analysis.characters + environment.characters
        self._values = environment.values
        self._hidden = analysis.hidden
        self._hidden_keys = analysis.hidden_keys
        self._statement: _Statement

    async def strategy(self, plan: Plan) -> Strategy:
        """Return the cheapest strategy. Its plan may be another that gives the same rows."""
        analysis = self._analysis
        statement = _statements.get(analysis)
        if not statement or statement.since + _FRESH_SECONDS < time.monotonic():
            statement = _statements[analysis] = await offload(analysis.characters, partial(_Statement, analysis.query))
        self._statement = statement
        key = plan, await self._shown_whole(plan)
        if not (strategies := statement.strategies.get(key)):
            strategies = [await self._work_out(plan, self._statement.form, key[1])]
            if strategies[0].seconds > _WORTH_REPLANNING:
                others = await offload(self._characters, lambda: [*_other_plans(plan, statement, bool(self._hidden))])
                strategies += [await self._work_out(*other, key[1]) for other in others]
            size = sum(each.plan.held_bytes(self._environment) for each in strategies)
            statement.strategies.put(key, strategies, size)
        return min(strategies, key=lambda each: each.seconds * _doubt(each, plan))

    async def _shown_whole(self, plan: Plan) -> frozenset[int]:
        """Find the tables whose keys could restrict another's fetch, if only their policies hide no row right now."""
        fetched = {scan for fragment in plan.fragments for read in fragment.local for scan in scans(read.rel)}
        keys = (key for scan in fetched for key in self._statement.form.join_keys.into.get(scan, ()))
        tables = (key.source for key in keys if key.source in fetched)
        guarded = [scan for scan in tables if scan.table.pages and not (scan.table.readable or scan.table.lent)]
        if not guarded:
            return frozenset()
        return await copyable(await measure(guarded, self._caller.fetch, sample=False), self._caller.fetch)

    async def _work_out(self, plan: Plan, form: _Form, shown_whole: frozenset[int]) -> Strategy:
        join_keys = form.join_keys
        printer = Printer(join_keys.query.ctes, self._values)
        reads = [read for fragment in plan.fragments for read in fragment.local]
        strategy = Strategy(plan, join_keys, {})
        if not reads:
            return strategy
        for scan in (rel for rel in join_keys.rels if isinstance(rel, ir.Scan) and rel.table.attached and rel.columns):
            if len(found := [read for read in plan.lake if scan.columns[0].name in read.columns]) == 1:
                strategy.lake[scan] = found[0]
        if all(_is_tiny(read.rel) for read in reads):
            strategy.reads = {read.rel: Estimate(max(scans(read.rel)[0].table.rows, 1)) for read in reads}
            strategy.learn({})
            return strategy

        # Only a heap that the caller may read whole is sure to give the same rows twice in a statement.
        homes = {scan: read for read in reads for scan in scans(read.rel)}
        sources = {scan for scan in strategy.lake if self._hidden_keys.isdisjoint(scan.ids)}
        sources |= {scan for scan in homes if scan.table.readable and scan.table.pages}
        sources |= {scan for scan in homes if scan.table.oid in shown_whole and not scan.table.fetched_only}
        wanted: dict[ir.Scan, set[tuple[ir.Column, ...]]] = {}
        busy = await busy_tables((scan.table for scan in homes), self._caller.fetch)
        for scan, home in homes.items():
            for key in join_keys.into.get(scan, ()):
                if busy & {scan.table.oid, key.source.table.oid}:  # their estimates are made without the filters
                    continue
                if key.source in sources and homes.get(key.source) is not home:
                    strategy.usable.setdefault(scan, []).append(key)
                    wanted.setdefault(scan, set()).add(key.columns)
                    if key.source in homes:
                        wanted.setdefault(key.source, set()).add(key.keys)
        whole = await offload(self._characters, lambda: {read.rel: printer.statement(read.rel) for read in reads})
        bare = {scan: printer.statement(scan) for scan in wanted}
        filtered = await offload(
            self._characters, lambda: {scan: printer.statement(join_keys.filtered(scan)) for scan in wanted}
        )
        lookups = {scan: {key: lookup_sql(scan, key) for key in keys} for scan, keys in wanted.items()}
        keyed = (sql for each in lookups.values() for sql in each.values())
        known = await self._explain([*whole.values(), *bare.values(), *filtered.values(), *keyed])
        strategy.reads = {rel: known[sql] for rel, sql in whole.items()}
        for scan in wanted:
            own, home = known[filtered[scan]], homes[scan]
            scanning = sum(known[filtered[each]].seconds for each in scans(home.rel) if each in wanted)
            onward = max(strategy.fetch_seconds(home) - scanning, 0) / len(scans(home.rel))
            if strategy.reads[home.rel].seconds < own.seconds / 2:  # as under a LIMIT: most of the scan never runs
                strategy.usable.pop(scan, None)
            by_key = {key: known[sql] for key, sql in lookups[scan].items()}
            strategy.facts[scan] = Facts(known[bare[scan]].rows, own, onward, by_key)
        counts = {}
        for probe in form.probes:
            # A probe would read the lake on this machine.
            if probe.scan in sources and not plan.fragments[0].context.environment.spread:
                strategy.scanned[probe], counts[probe] = await self._lake_rows(probe, strategy)
        strategy.learn(counts)
        await offload(self._characters, strategy.translate_probes)
        return strategy

    async def _explain(self, statements: Iterable[str]) -> Mapping[str, Estimate]:
        kept, caller = self._statement.estimates, self._caller
        wanted = dict.fromkeys(statements)
        known = {sql: estimate for sql in wanted if (estimate := kept.get(sql))}
        if missing := [sql for sql in wanted if sql not in known]:
            messages = [message for sql in missing for message in caller.call(f"EXPLAIN (FORMAT JSON) {sql}")]
            for sql, (text,) in zip(missing, caller.values(await caller.exchange(messages)), strict=True):
                known[sql] = Estimate.of(json.loads(text or "")[0]["Plan"])
                kept.put(sql, known[sql], len(sql) + _ESTIMATE_BYTES)
        return known

    async def _lake_rows(self, probe: Probe, strategy: Strategy) -> tuple[float, float]:
        """Estimate how many rows the probe reads, and how many it gives."""
        read = strategy.lake[probe.scan]
        snapshot = await self._pins.snapshot(read.source)
        files = prune(snapshot, read.bounds)
        scanned = sum(file.rows for file in files)
        own = strategy.join_keys.filtered(probe.scan)
        unknown = max(len(own.conditions) - len(read.bounds), 0) if isinstance(own, ir.Filter) else 0
        rows = scanned * expected_share(snapshot, files, read.bounds) * UNKNOWN_SHARE**unknown
        if isinstance(probe.limit, ir.Const | ir.Slot):
            text = probe.limit.text if isinstance(probe.limit, ir.Const) else self._values[probe.limit.index]
            rows = min(rows, float(text or "inf"))
        elif probe.grouped:
            rows = min(rows, _GROUPS_AFTER_HAVING)
        return scanned, max(rows, 1)
