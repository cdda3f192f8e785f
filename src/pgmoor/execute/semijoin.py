"""Carries out a strategy's semi-joins: the probes' keys restrict the local reads, and the fetched keys the lake's.

Keys from the lake come from the pinned snapshot. Keys from local tables never leave the one statement that fetches the
rows: it applies them to its other reads itself, and the lake gets them from its result.
"""

import asyncio
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pgmoor import pgtypes
from pgmoor.backend.caller import Caller
from pgmoor.catalog.pins import Pins
from pgmoor.column_cache.extents import Extent
from pgmoor.engine.jobs import Job, LocalInput, Spool
from pgmoor.lake.scanner import LakeScan
from pgmoor.lake.snapshot import Bound
from pgmoor.plan.costs import Access
from pgmoor.plan.join_keys import JoinKey
from pgmoor.plan.local import CHUNK_BYTES, FEW_ROWS, MAX_CHUNKS, Expected, column_name, local_input
from pgmoor.plan.probes import MAX_KEYS, Probe
from pgmoor.plan.strategy import Strategy, scans
from pgmoor.query import algebra as ir
from pgmoor.query.nodes import Trait
from pgmoor.query.objects import Table
from pgmoor.query.printer import Printer
from pgmoor.sql.quoting import duck_literal, identifier
from pgmoor.storage.reading import Traffic
from pgmoor.translate.inputs import LakeRead, LocalRead
from pgmoor.translate.relations import Translation

if TYPE_CHECKING:
    from pgmoor.execute.semijoin_keys import ProbeRows

_PRUNING_KEYS = 5000  # more would hit nearly every file, and take long to compare with their bounds
_SELECTIVE = 0.2  # a filter that keeps more of a lake's rows costs more than it saves
_WORTH_FILTERING = 10_000  # rows of the lake
_LISTED_KEYS = 100_000  # PostgreSQL takes about 700 bytes for each key of a list, and joins to more within work_mem
_SET_SQL = "SELECT WHERE pg_catalog.set_config($1, $2, true) IS NULL"


@dataclass
class LakeFilter:
    """Holds what the keys of other tables do to one read of the lake."""

    bounds: list[Bound] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)  # the local ones that the conditions read
    instead: LakeScan | None = None  # a probe has read all the rows that matter
    setup: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)  # those that `setup` makes

    def definition(self, name: str, sql: str) -> str:
        """Write the CTE that gives the rows of this scan which pass the filter."""
        if self.conditions:
            sql = f"SELECT * FROM ({sql}) t WHERE {' AND '.join(self.conditions)}"
        return f"{name} AS NOT MATERIALIZED ({sql})"


@dataclass(frozen=True)
class Probed:
    rows: "ProbeRows"
    scan: LakeScan
    traffic: Traffic


class SemiJoins:
    def __init__(self, strategy: Strategy, probed: Mapping[Probe, Probed | Traffic] | None, pins: Pins) -> None:
        """A probe that gave way has only its traffic. If none has run, `probed` is None and the estimates stand."""
        self._strategy = strategy
        self._pins = pins
        self._probed: dict[ir.Scan, tuple[Probe, Probed]] = {}
        self._traffic: dict[ir.Scan, Traffic] = {}
        self._keys: dict[JoinKey, Sequence[str]] = {}  # the SQL of an array for each column
        self._settings: dict[str, str] = {}  # those that hold the arrays
        self._counts: dict[JoinKey, int] = {}
        self._to_lake: dict[int, list[JoinKey]] = {}  # by the id of the translation
        counts = dict(strategy.probes) if probed is None else {}
        for probe, outcome in (probed or {}).items():
            if isinstance(outcome, Probed):
                self._probed[probe.scan] = probe, outcome
                self._traffic[probe.scan], counts[probe] = outcome.traffic, outcome.rows.count
            else:
                self._traffic[probe.scan], counts[probe] = outcome, math.inf
        if probed:
            strategy.learn(counts)
        self._accesses = strategy.choice({probe: n for probe, n in counts.items() if n <= MAX_KEYS}).accesses
        for key in {key for access in self._accesses.values() for key in access.join_keys()}:
            if key.source in self._probed:
                self._counts[key], texts = self._probed[key.source][1].rows.keys(key.keys)
                self._keys[key] = list(map(self._array, texts, key.keys))
            elif key.source.table.attached:
                self._counts[key] = round(next(n for probe, n in counts.items() if probe.scan is key.source))
                self._keys[key] = [f"'{{}}'::{pgtypes.type_sql(column.ty.oid)}[]" for column in key.keys]

    def _array(self, text: str, column: ir.Column) -> str:
        """Keep the keys out of the fetch's text, which the server logs if the fetch is slow or fails."""
        name = f"pgmoor.keys_{len(self._settings)}"
        self._settings[name] = text
        return f"pgmoor.planned_array('{name}', NULL::{pgtypes.type_sql(column.ty.oid)}[])"

    async def send_keys(self, caller: Caller) -> None:
        """Give PostgreSQL the probes' keys, before it plans the fetch."""
        messages = [message for pair in self._settings.items() for message in caller.call(_SET_SQL, *pair, keep=True)]
        if messages:
            await caller.exchange(messages)

    def _restricted(self, read: LocalRead) -> list[Access]:
        return [access for scan in scans(read.rel) if (access := self._accesses.get(scan)) and access.steps]

    def _share(self, read: LocalRead) -> float:
        return min((access.share for access in self._restricted(read)), default=1)

    def rows(self, read: LocalRead) -> int:
        return max(round(self._strategy.reads[read.rel].rows * self._share(read)), 1)

    def input(self, read: LocalRead, extents: Mapping[Table, Extent]) -> LocalInput:
        join_keys = self._strategy.join_keys
        values = self._strategy.plan.fragments[0].context.environment.values
        restrictions = {a.scan: self._restriction(a, values) for a in self._restricted(read)}
        expected = Expected(self.rows(read), extents)
        return local_input(read, Printer(join_keys.query.ctes, values), self._chunks(read), restrictions, expected)

    def _restriction(self, access: Access, values: Sequence[str | None]) -> str:
        """Write the access as a condition on its table's columns."""
        terms = []
        for join_key, source in access.steps:
            if source:
                printer = Printer({}, values)
                printer.restrictions = {source.scan: self._restriction(source, values)} if source.steps else {}
                pairs = zip(join_key.keys, join_key.columns, strict=True)
                outputs = [printer.under(key, own.ty.collation) for key, own in pairs]
                rows = printer.statement(self._strategy.join_keys.filtered(source.scan), outputs)
            else:
                arrays = self._keys[join_key]
                rows = "SELECT " + ", ".join(f"pg_catalog.unnest({a})" for a in arrays)
                if len(arrays) == 1 and self._counts[join_key] <= _LISTED_KEYS:
                    rows = arrays[0]
            names = ", ".join(identifier(column_name(access.scan, column)) for column in join_key.columns)
            terms.append(f"({names}) OPERATOR(pg_catalog.=) ANY ({rows})")
        return " AND ".join(terms)

    def _chunks(self, read: LocalRead) -> int:
        """Page ranges bound PostgreSQL's memory and let it pack in parallel, but keep it from using an index."""
        accesses, rows = self._restricted(read), self.rows(read)
        estimate = self._strategy.reads[read.rel]
        if accesses or Trait.SUBQUERY in read.rel.traits:  # each range works out the keys anew
            alone = bool(accesses) and (accesses[0].indexed or estimate.indexed)
            return min(rows * max(estimate.width, 1) // CHUNK_BYTES + (1 if alone else 2), MAX_CHUNKS)
        return 1 if rows < FEW_ROWS and any(isinstance(node, ir.Filter) for node in read.rel.walk()) else MAX_CHUNKS

    async def lake_filters(self, translation: Translation, job: Job) -> list[LakeFilter]:
        """Make a filter for each read of the lake. The job has its local rows, unless it is only to be explained."""
        filters = {id(read): LakeFilter() for read in translation.lake}
        used = self._to_lake[id(translation)] = []
        for scan, read in self._strategy.lake.items():
            if not (into := filters.get(id(read))):
                continue
            if scan in self._probed:
                _keep_to(*self._probed[scan], read, into)
            if not into.instead:
                for key, local, carriers in self._local_sources(scan, translation):
                    if await self._send(key, local, carriers, read, job, into):
                        used.append(key)
        return list(filters.values())

    def _local_sources(self, scan: ir.Scan, translation: Translation) -> Iterator[tuple[JoinKey, LocalRead, list[str]]]:
        """Yield the join keys whose source the job fetches, with their columns' names there."""
        for key in self._strategy.join_keys.into.get(scan, ()):
            homes = [read for read in translation.local if key.source in scans(read.rel)]
            if len(homes) == 1:
                (local,) = homes
                native = [c for c, sent in zip(local.rel.columns, local.columns, strict=True) if c.ty.oid == sent.oid]
                names = [next((c.name for c in native if c.id in way), "") for way in key.carriers]
                if all(names):
                    yield key, local, names

    async def _send(
        self, key: JoinKey, local: LocalRead, names: list[str], read: LakeRead, job: Job, into: LakeFilter
    ) -> bool:
        snapshot = await self._pins.snapshot(read.source)
        rows = self.rows(local)
        prunes = len(snapshot.files) > 1 and rows <= _PRUNING_KEYS
        if prunes and isinstance(job.local_rows, Spool):
            from pgmoor.execute.semijoin_keys import fetched_keys

            fetched = next(each for each in job.inputs if each.name == local.name)
            found = await asyncio.to_thread(fetched_keys, job.local_rows, fetched, names, _PRUNING_KEYS)
            prunes = found is not None
            for column, keys in zip(key.columns, found or (), strict=False):
                into.bounds.append(Bound(read.columns[column.name].id, "=", keys))
        is_selective = (
            not key.direct and snapshot.rows >= _WORTH_FILTERING and rows <= _SELECTIVE * key.source.table.rows
        )
        if is_selective:
            into.conditions.append(_among(key.columns, local.name, names, "="))
            into.inputs.append(local.name)
        return prunes or is_selective

    def traffic(self, translation: Translation) -> Traffic:
        """Add up what the probes of its reads took from object storage."""
        total = Traffic()
        for scan, traffic in self._traffic.items():
            if any(read is self._strategy.lake[scan] for read in translation.lake):
                total.add(traffic)
        return total

    def notes(self, translation: Translation) -> dict[str, str | int]:
        join_keys = dict.fromkeys(
            key for read in translation.local for a in self._restricted(read) for key in a.join_keys()
        )
        sent = {(key.source, key.keys): self._counts[key] for key in join_keys if key in self._counts}
        notes: dict[str, str | int] = {}
        if sent:
            notes["Keys Sent to PostgreSQL" if self._probed else "Keys Expected for PostgreSQL"] = sum(sent.values())
        shown = {"Key Filters in PostgreSQL": join_keys, "Key Filters in the Lake": self._to_lake[id(translation)]}
        return notes | {label: ", ".join(dict.fromkeys(map(_describe, each))) for label, each in shown.items() if each}


def _keep_to(probe: Probe, probed: Probed, read: LakeRead, into: LakeFilter) -> None:
    """Restrict a read of the lake to the rows that its probe has found."""
    found, scan, name = probed.rows, probed.scan, f"{read.name}_probed"
    casts = (f"CAST({c.name} AS {pgtypes.engine_type(c.ty.oid, c.ty.typmod)}) AS {c.name}" for c in probe.columns)
    source = f"read_parquet({duck_literal(found.pattern)}, hive_partitioning = false)"
    into.setup.append(f"CREATE TEMP TABLE {name} AS SELECT {', '.join(casts)} FROM {source}")
    into.tables.append(name)
    if probe.replaces_scan and not any(column.member for column in read.wanted):
        into.instead = LakeScan(f"FROM {name}", scan.display_sql, scan.files_read, scan.files_pruned)
    else:
        operator = "IS NOT DISTINCT FROM" if found.has_nulls else "="
        into.conditions.append(_among(probe.columns, name, [column.name for column in probe.columns], operator))


def _among(columns: Sequence[ir.Column], table: str, keys: Sequence[str], operator: str) -> str:
    if len(columns) == 1 and operator == "=":
        return f"t.{columns[0].name} IN (SELECT k.{keys[0]} FROM {table} k)"
    tests = (f"t.{column.name} {operator} k.{key}" for column, key in zip(columns, keys, strict=True))
    return f"EXISTS (FROM {table} k WHERE {' AND '.join(tests)})"


def _describe(key: JoinKey) -> str:
    sides = ((key.target, key.columns), (key.source, key.keys))
    return " from ".join(f"{scan.table.name} ({', '.join(column_name(scan, c) for c in own)})" for scan, own in sides)
