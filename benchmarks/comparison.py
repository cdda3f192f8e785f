"""A set of queries beside the peer, under one condition after another."""

from functools import partial
from statistics import geometric_mean
from typing import Any

from psycopg import Cursor

from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.report import table
from benchmarks.timing import race, timed

PEER = "x the peer"


def ask(connection: answers.Connection, sql: str) -> Cursor[Any]:
    cursor = connection.execute(sql)
    cursor.fetchall()  # the peer, too, makes Python values
    return cursor


def measure(
    bench: Bench, connection: answers.Connection, sql: str, peer_agrees: bool = True, cold: bool = False
) -> list[float]:
    allowed = bench.oracle(sql)

    def check(cursor: Cursor[Any], theirs: list[object]) -> None:
        answers.check(sql, answers.read(cursor.pgresult), allowed)
        if peer_agrees:
            answers.require("the peer's row count", len(theirs), cursor.rowcount)

    ours = (bench.cold if cold else timed)(ask, connection, sql)
    return race(bench.options.runs, ours, partial(bench.peer.run, sql), check=check)


class Comparison:
    def __init__(self, bench: Bench, title: str, queries: dict[str, str]) -> None:
        self._bench = bench
        self._title = title
        self._queries = queries
        self._times: dict[str, dict[str, list[float]]] = {}  # by condition and query: ours and the peer's

    def run(self, condition: str, target: float | None = None, cold: bool = False) -> dict[str, float]:
        """Each query's speed as a multiple of the peer's. The target is for their geometric mean."""
        bench, label = self._bench, f"{self._title}, {condition}"
        times = self._times[condition] = {}
        for name, sql in self._queries.items():
            with bench.measuring(f"{name}, {condition}"), bench.connect(bench.gateway.url) as connection:
                if cold:
                    connection.execute("SELECT pgmoor.clear_cache()")
                times[name] = measure(bench, connection, sql, cold=cold)
        if len(times) < len(self._queries):  # a mean that left out a failed query would flatter
            return {}
        speedups = bench.speedups[label] = {name: theirs / ours for name, (ours, theirs) in times.items()}
        if target:
            bench.goal(label, geometric_mean(speedups.values()), target, PEER)
        return speedups

    def table(self, *means: list[str]) -> str:
        """With the mean of all, and of each list of names."""
        groups = {name: [name] for name in self._queries}
        groups |= {f"Mean of {', '.join(names)}": names for names in means if set(names) <= set(self._queries)}
        groups["**Geometric mean**"] = list(self._queries)
        rows = []
        for label, names in groups.items():
            cells = {condition: _mean(times, names) for condition, times in self._times.items()}
            peer = f"{cells['warm'][1] * 1000:,.1f}" if cells["warm"] else ""
            ours = [
                f"{each[0] * 1000:,.1f} ({each[1] / each[0]:.2f}x)" if each else "failed" for each in cells.values()
            ]
            rows.append([label, peer, *ours])
        return table(["Query", "Peer, idle, ms", *(f"{each.capitalize()}, ms" for each in self._times)], rows)


def _mean(times: dict[str, list[float]], names: list[str]) -> list[float]:
    if not set(names) <= set(times):
        return []
    return [geometric_mean(side) for side in zip(*(times[name] for name in names), strict=True)]
