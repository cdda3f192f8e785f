"""Chooses, for each local scan, the semi-joins that PostgreSQL should apply before the rows move.

Costs are seconds on two cores. They need only be right in proportion, since every choice gives the same answer.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pgmoor.plan.join_keys import JoinKey
from pgmoor.plan.probes import Probe
from pgmoor.query.algebra import Column, Scan

_PLANNER_UNIT = 1.8e-6  # one of PostgreSQL's units of cost
_VALUE, _BYTE = 70e-9, 2e-9  # to pack, send, unpack and load
_HASH_BUILD, _HASH_PROBE = 150e-9, 90e-9
_GROUPING = 100e-9
_DESCENT, _HEAP_FETCH = 1.5e-6, 1.0e-6  # of an index lookup
_SENT_KEY = 0.7e-6  # to print, parse and plan
_STEP = 2e-3  # to plan one more condition, and for the chance that the estimates are wrong
_JOB, _CLUSTER = 6e-3, 0.25
_LAKE_VALUE, _LAKE_GROUPING, _KEPT_VALUE = 3e-9, 20e-9, 60e-9
_WASTE = 0.25  # the share of a probe's scan that is lost, on average, although the main job reuses its rows
_MAX_DEPTH = 3
_MAX_OFFERS = 2000  # bounds the search in a join of very many tables


@dataclass(frozen=True)
class Estimate:
    rows: float
    seconds: float = 0  # for PostgreSQL to produce them
    width: int = 0
    indexed: bool = False

    @classmethod
    def of(cls, top: dict[str, Any]) -> "Estimate":
        """Read the top node of EXPLAIN's JSON."""
        nodes = [top]
        for node in nodes:
            nodes += node.get("Plans", ())
        # The planner takes hashing for several times cheaper than it is.
        per_row = {"Hash Join": _HASH_PROBE, "Hash": _HASH_BUILD, "Aggregate": _GROUPING}
        hashing = sum(per_row.get(n["Node Type"], 0) * n["Plans"][0]["Plan Rows"] for n in nodes if n.get("Plans"))
        cost = top["Total Cost"]
        if top["Node Type"] == "Gather":  # rows are packed where they are read, and not passed on one by one
            cost = top["Startup Cost"] + top["Plans"][-1]["Total Cost"]
        seconds = min(cost, top["Total Cost"]) * _PLANNER_UNIT + hashing
        return cls(max(top["Plan Rows"], 1), seconds, top["Plan Width"], any("Index Cond" in node for node in nodes))

    def transfer_seconds(self, columns: int) -> float:
        return self.rows * (columns * _VALUE + self.width * _BYTE)


@dataclass(frozen=True)
class Facts:
    """These are what PostgreSQL's planner expects of one scan."""

    total: float  # rows in the table
    filtered: Estimate  # under its own conditions
    onward: float  # the seconds that those rows then cost, until they are in DuckDB
    lookups: Mapping[tuple[Column, ...], Estimate] = field(default_factory=dict)  # of one key in the whole table

    def distinct(self, columns: tuple[Column, ...]) -> float:
        return max(self.total / self.lookups[columns].rows, 1) if columns in self.lookups else max(self.total, 1)


@dataclass(frozen=True)
class Access:
    """An access is a way to read a scan. Each step has the access to its source, or None for a probe's keys."""

    scan: Scan
    seconds: float
    share: float = 1  # of the filtered rows that are left
    steps: tuple[tuple[JoinKey, "Access | None"], ...] = ()
    indexed: bool = False  # the first step looks its keys up

    def total(self, onward: float) -> float:
        return self.seconds + self.share * onward

    def join_keys(self) -> Iterator[JoinKey]:
        for key, source in self.steps:
            yield key
            if source:
                yield from source.join_keys()


def probe_seconds(probe: Probe, scanned: float, rows: float) -> float:
    """Estimate what a probe adds to the query, if it reads so many rows of the lake and gives so many."""
    seconds = scanned * (len(probe.scan.columns) * _LAKE_VALUE + (_LAKE_GROUPING if probe.grouped else 0))
    if probe.replaces_scan or probe.grouped:
        seconds *= _WASTE
    return _JOB + seconds + rows * len(probe.columns) * _KEPT_VALUE


class AccessChooser:
    """Finds the cheapest access to each scan. `keys` says how many keys each probe gives."""

    def __init__(
        self, join_keys: Mapping[Scan, list[JoinKey]], facts: Mapping[Scan, Facts], keys: Mapping[Probe, float]
    ) -> None:
        self._join_keys = join_keys
        self._facts = facts
        self._probes = {probe.scan: (probe, count) for probe, count in keys.items()}
        self._offers = 0
        self.accesses = {}
        for scan in sorted(facts, key=lambda scan: -facts[scan].onward):
            self.accesses[scan] = self._best(scan, facts[scan].onward, ())
        self.saving = sum(
            facts[scan].filtered.seconds + facts[scan].onward - access.total(facts[scan].onward)
            for scan, access in self.accesses.items()
        )

    def _best(self, scan: Scan, onward: float, path: tuple[Scan, ...]) -> Access:
        best = Access(scan, self._facts[scan].filtered.seconds)
        if len(path) >= _MAX_DEPTH or best.total(onward) < 2 * _STEP:
            return best
        offers = list(self._offered(scan, best.total(onward), (*path, scan)))
        while offers:
            chosen = min((self._step(best, *offer) for offer in offers), key=lambda access: access.total(onward))
            if chosen.total(onward) > 0.9 * best.total(onward):
                break
            best = chosen
            # Two sources of the same column's keys mostly rule out the same rows.
            offers = [offer for offer in offers if set(offer[0].columns).isdisjoint(best.steps[-1][0].columns)]
        return best

    def _offered(
        self, scan: Scan, stake: float, path: tuple[Scan, ...]
    ) -> Iterator[tuple[JoinKey, Access | None, float, float]]:
        """Yield each join key with the way to its keys, their number, and the share of rows that have one."""
        for key in self._join_keys.get(scan, ()):
            self._offers += 1
            distinct = self._facts[scan].distinct(key.columns)
            if key.source in self._probes:
                probe, count = self._probes[key.source]
                if set(key.keys) <= set(probe.columns):
                    yield key, None, count, min(count / distinct, 1)
            elif key.source in self._facts and key.source not in path and self._offers < _MAX_OFFERS:
                facts = self._facts[key.source]
                own = facts.distinct(key.keys)
                kept = min(facts.filtered.rows / max(facts.total, 1), 1)
                source = self._best(key.source, stake * kept, path)
                count = own * (1 - (1 - kept * source.share) ** max(facts.total / own, 1))
                yield key, source, count, count / max(own, distinct)

    def _step(self, access: Access, key: JoinKey, source: Access | None, count: float, share: float) -> Access:
        facts = self._facts[access.scan]
        seconds = access.seconds + count * _HASH_BUILD + facts.filtered.rows * access.share * _HASH_PROBE
        lookup = facts.lookups.get(key.columns)
        indexed = access.indexed
        if lookup and lookup.indexed and not access.steps:
            looking = count * (_DESCENT + lookup.rows * _HEAP_FETCH)
            seconds, indexed = min(seconds, looking), looking < seconds
        seconds += _STEP + (source.seconds if source else count * len(key.keys) * _SENT_KEY)
        return Access(access.scan, seconds, access.share * share, (*access.steps, (key, source)), indexed)


def spreading_pays(values: float, cpus: float) -> bool:
    """Say whether a cluster with so many CPUs would read so many of the lake's values sooner than this machine."""
    return values * _LAKE_VALUE * 2 * (1 / (os.cpu_count() or 1) - 1 / cpus) > _CLUSTER
