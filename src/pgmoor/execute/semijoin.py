"""Carries out a strategy: probes the lake, restricts the local reads, and narrows the lake's by the fetched keys.

Keys from the lake come from the pinned snapshot. Keys from local tables never leave the one statement that fetches the
rows: it applies them to its other reads itself, and the lake gets them from its result.
"""

import asyncio
import logging
import math
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pgmoor import pgtypes
from pgmoor.catalog.pins import Pins
from pgmoor.engine.errors import EngineError
from pgmoor.engine.jobs import Encoding, Job, LocalInput
from pgmoor.engine.pool import ResultStream
from pgmoor.execute.analyzer import Run
from pgmoor.plan.strategy import Strategy
from pgmoor.plan.strategy import scans
from pgmoor.lake.scanner import LakeScan
from pgmoor.lake.snapshot import Bound
from pgmoor.plan.costs import Access
from pgmoor.plan.join_keys import JoinKey
from pgmoor.plan.local import CHUNK_BYTES, FEW_ROWS, MAX_CHUNKS, column_name, local_input, restriction
from pgmoor.plan.probes import MAX_KEYS, MAX_PROBE_BYTES, Probe
from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Declined
from pgmoor.query.nodes import Trait
from pgmoor.query.printer import Printer
from pgmoor.sql.quoting import duck_literal
from pgmoor.storage.reading import Traffic
from pgmoor.translate.inputs import LakeRead, LocalRead
from pgmoor.translate.relations import Translation, translate
from pgmoor.values.chunks import Rows

if TYPE_CHECKING:
    from pgmoor.execute.semijoin_keys import Probed

log = logging.getLogger(__name__)

Start = Callable[[Job, bool], Awaitable[ResultStream]]
MakeJob = Callable[[Translation], Awaitable[tuple[Job, Sequence[LakeScan]]]]

_PRUNING_KEYS = 5000  # more would hit nearly every file, and take long to compare with their bounds
_SELECTIVE = 0.2  # a filter that keeps more of a lake's rows costs more than it saves
_WORTH_FILTERING = 10_000  # rows of the lake


@dataclass
class Narrowing:
    """What keys do to one read of the lake."""

    bounds: list[Bound] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)  # the local ones that the conditions read
    instead: LakeScan | None = None  # a probe has read all the rows that matter
    setup: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)  # those that `setup` makes

    def around(self, sql: str) -> str:
        return f"SELECT * FROM ({sql}) t WHERE {' AND '.join(self.conditions)}" if self.conditions else sql


class SemiJoins:
    def __init__(self, strategy: Strategy, run: Run, pins: Pins, folder: Path, files: ExitStack) -> None:
        self._strategy = strategy
        self._run = run
        self._pins = pins
        self._folder = folder
        self._files = files
        self._probed: dict[ir.Scan, tuple[Probe, Probed, LakeScan]] = {}
        self._accesses: dict[ir.Scan, Access] = {}
        self._keys: dict[JoinKey, Sequence[str]] = {}
        self._counts: dict[JoinKey, int] = {}
        self._traffic: dict[ir.Scan, Traffic] = {}
        self._to_lake: dict[int, list[JoinKey]] = {}  # by the id of the translation

    async def probe(self, make_job: MakeJob, start: Start | None) -> None:
        """Settles how each local table is read. Without `start` nothing runs, and the estimates stand."""
        strategy = self._strategy
        counts = dict(strategy.probes)
        for probe in list(counts) if start else ():
            assert start
            found = await self._run_probe(probe, make_job, start)
            counts[probe] = found.rows if found else math.inf
        if start and counts:
            strategy.learn(counts)
        self._accesses = strategy.choice({probe: n for probe, n in counts.items() if n <= MAX_KEYS}).accesses
        for link in {link for access in self._accesses.values() for link in access.links()}:
            if link.source in self._probed:
                self._counts[link], self._keys[link] = self._probed[link.source][1].keys(link.keys)
            elif link.source.table.attached:
                expected = next(count for probe, count in counts.items() if probe.scan is link.source)
                self._counts[link], self._keys[link] = round(expected), ["{}"] * len(link.keys)

    async def _run_probe(self, probe: Probe, make_job: MakeJob, start: Start) -> "Probed | None":
        """None if it gives too much, or fails: the main job may well skip the row that it fails on."""
        from pgmoor.execute.semijoin_keys import Probed

        chunks: list[Rows] = []
        try:
            job, (scan,) = await make_job(self._translation(probe))
            with closing(await start(replace(job, encoding=Encoding.ARROW), True)) as stream:
                self._traffic[probe.scan] = stream.traffic
                while chunk := await stream.read():
                    chunks.append(chunk)
                    if sum(len(each.data) for each in chunks) > MAX_PROBE_BYTES:
                        return None
            if sum(chunk.count for chunk in chunks) > MAX_KEYS:
                return None
            file = self._files.enter_context(tempfile.NamedTemporaryFile(dir=self._folder, suffix=".parquet"))  # noqa: SIM115
            found = await asyncio.to_thread(Probed, chunks, probe.columns, Path(file.name))
        except (Declined, EngineError, OSError) as failure:
            log.debug("a probe gave way: %s", failure)
            return None
        self._probed[probe.scan] = probe, found, scan
        return found

    def _translation(self, probe: Probe) -> Translation:
        known = self._strategy.translations
        if probe not in known:
            known[probe] = translate(
                probe.bounded(MAX_KEYS + 1), {}, self._strategy.plan.fragments[0].context.environment
            )
        return known[probe]

    def _restricted(self, read: LocalRead) -> list[Access]:
        return [access for scan in scans(read.rel) if (access := self._accesses.get(scan)) and access.steps]

    def _share(self, read: LocalRead) -> float:
        return min((access.share for access in self._restricted(read)), default=1)

    def rows(self, read: LocalRead) -> int:
        return max(round(self._strategy.reads[read.rel].rows * self._share(read)), 1)

    def input(self, read: LocalRead) -> LocalInput:
        values, links = self._run.environment.values, self._strategy.links
        restrictions = {a.scan: restriction(a, links, values, self._keys) for a in self._restricted(read)}
        return local_input(read, Printer(self._strategy.links.query.ctes, values), self._chunks(read), restrictions)

    def _chunks(self, read: LocalRead) -> int:
        """Page ranges bound PostgreSQL's memory and let it pack in parallel, but keep it from using an index."""
        accesses, rows = self._restricted(read), self.rows(read)
        estimate = self._strategy.reads[read.rel]
        if accesses or Trait.SUBQUERY in read.rel.traits:  # each range works out the keys anew
            alone = bool(accesses) and (accesses[0].indexed or estimate.indexed)
            return min(rows * max(estimate.width, 1) // CHUNK_BYTES + (1 if alone else 2), MAX_CHUNKS)
        return 1 if rows < FEW_ROWS and any(isinstance(node, ir.Filter) for node in read.rel.walk()) else MAX_CHUNKS

    async def narrow(self, translation: Translation, job: Job) -> list[Narrowing]:
        """One for each of its reads of the lake. The job has its local rows, unless it is only to be explained."""
        narrowings = {id(read): Narrowing() for read in translation.lake}
        used = self._to_lake[id(translation)] = []
        for scan, read in self._strategy.lake.items():
            if not (narrowing := narrowings.get(id(read))):
                continue
            if scan in self._probed:
                _keep_to(*self._probed[scan], f"{read.name}_probed", narrowing)
            if not narrowing.instead:
                for link, local, carriers in self._local_sources(scan, translation):
                    used += [link] * await self._send(link, local, carriers, read, job, narrowing)
        return list(narrowings.values())

    def _local_sources(self, scan: ir.Scan, translation: Translation) -> Iterator[tuple[JoinKey, LocalRead, list[str]]]:
        """Links from rows that the job has, with the names of their keys there."""
        for link in self._strategy.links.into.get(scan, ()):
            homes = [read for read in translation.local if link.source in scans(read.rel)]
            for local in homes if len(homes) == 1 else ():
                native = [c for c, sent in zip(local.rel.columns, local.columns, strict=True) if c.ty.oid == sent.oid]
                names = [next((c.name for c in native if c.id in way), "") for way in link.carriers]
                if all(names):
                    yield link, local, names

    async def _send(
        self, link: JoinKey, local: LocalRead, names: list[str], read: LakeRead, job: Job, narrowing: Narrowing
    ) -> bool:
        snapshot, rows = await self._pins.snapshot(read.source), self.rows(local)
        prunes = len(snapshot.files) > 1 and rows <= _PRUNING_KEYS
        if prunes and job.spool:
            from pgmoor.execute.semijoin_keys import fetched_keys

            found = await asyncio.to_thread(fetched_keys, job, local.name, names, _PRUNING_KEYS)
            prunes = found is not None
            for column, keys in zip(link.columns, found or (), strict=False):
                narrowing.bounds.append(Bound(read.columns[column.name].id, "=", keys))
        filters = not link.direct and snapshot.rows >= _WORTH_FILTERING and rows <= _SELECTIVE * link.source.table.rows
        if filters:
            narrowing.conditions.append(_among(link.columns, local.name, names, "="))
            narrowing.inputs.append(local.name)
        return prunes or filters

    def traffic(self, translation: Translation) -> Traffic:
        """What the probes of its reads took from object storage."""
        total = Traffic()
        for scan, traffic in self._traffic.items():
            if any(read is self._strategy.lake[scan] for read in translation.lake):
                total.add(traffic)
        return total

    def notes(self, translation: Translation) -> tuple[tuple[str, str | int], ...]:
        links = dict.fromkeys(link for read in translation.local for a in self._restricted(read) for link in a.links())
        sent = {(link.source, link.keys): self._counts[link] for link in links if link in self._counts}
        notes: dict[str, str | int] = {
            "Keys Sent to PostgreSQL" if self._probed else "Keys Expected for PostgreSQL": sum(sent.values())
        }
        shown = {"Key Filters in PostgreSQL": links, "Key Filters in the Lake": self._to_lake[id(translation)]}
        lists = {label: ", ".join(dict.fromkeys(map(_describe, each))) for label, each in shown.items() if each}
        return tuple(((notes if sent else {}) | lists).items())


def _keep_to(probe: Probe, found: "Probed", scan: LakeScan, name: str, narrowing: Narrowing) -> None:
    casts = (f"CAST({c.name} AS {pgtypes.engine_type(c.ty.oid, c.ty.typmod)}) AS {c.name}" for c in probe.columns)
    source = f"read_parquet({duck_literal(found.pattern)}, hive_partitioning = false)"
    narrowing.setup.append(f"CREATE TEMP TABLE {name} AS SELECT {', '.join(casts)} FROM {source}")
    narrowing.tables.append(name)
    if probe.replaces_scan:
        narrowing.instead = LakeScan(f"FROM {name}", scan.display_sql, scan.files_read, scan.files_pruned)
    else:
        operator = "IS NOT DISTINCT FROM" if found.has_nulls else "="
        narrowing.conditions.append(_among(probe.columns, name, [column.name for column in probe.columns], operator))


def _among(columns: Sequence[ir.Column], table: str, keys: Sequence[str], operator: str) -> str:
    if len(columns) == 1 and operator == "=":
        return f"t.{columns[0].name} IN (SELECT k.{keys[0]} FROM {table} k)"
    tests = (f"t.{column.name} {operator} k.{key}" for column, key in zip(columns, keys, strict=True))
    return f"EXISTS (FROM {table} k WHERE {' AND '.join(tests)})"


def _describe(link: JoinKey) -> str:
    sides = ((link.target, link.columns), (link.source, link.keys))
    return " from ".join(f"{scan.table.name} ({', '.join(column_name(scan, c) for c in own)})" for scan, own in sides)
