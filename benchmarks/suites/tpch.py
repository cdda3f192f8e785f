"""TPC-H with lineitem in Parquet and the rest in an idle PostgreSQL, beside DuckDB with postgres_scanner."""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

from psycopg import Cursor

from benchmarks import answers, peer
from benchmarks.bench import Bench
from benchmarks.report import table, versus
from benchmarks.timing import race, timed

CORE = [3, 5, 6, 10, 12]


def run(bench: Bench) -> Iterator[str]:
    queries = {number: sql for number, sql in bench.peer.queries("tpch").items() if "lineitem" in sql}
    chosen = bench.options.queries or list(queries)
    if unknown := [number for number in chosen if number not in queries]:
        bench.faults.append(f"Q{unknown[0]} is not among the queries that read lineitem: {list(queries)}")
        return
    core = [f"Q{number}" for number in CORE]
    yield from cold_and_warm(bench, {f"Q{number}": queries[number] for number in chosen}, {", ".join(core): core})


def cold_and_warm(bench: Bench, queries: dict[str, str], subsets: dict[str, list[str]]) -> Iterator[str]:
    means = subsets | {f"all {len(queries)}": list(queries)}
    yield "With the caches emptied before each run:"
    yield _table(bench, queries, means, cold=True)
    bench.warm(list(queries.values()))
    yield "Warm, with the copies of hot columns made:"
    yield _table(bench, queries, means, cold=False)


def _table(bench: Bench, queries: dict[str, str], means: dict[str, list[str]], cold: bool) -> str:
    rows, times = [], {}
    for name, sql in queries.items():
        level, figures = "", ["failed", "", ""]
        with bench.measuring(name), bench.connect(bench.gateway.url) as connection:
            level = answers.level(connection, sql)
            times[name] = measure(bench, connection, sql, cold=cold)
            figures = versus(*times[name])
        rows.append([name, level, *figures])

    # A mean that left out a failed query would flatter.
    for label, members in means.items():
        if all(name in times for name in members):
            mean = map(geometric_mean, zip(*(times[name] for name in members), strict=True))
            rows.append([f"Geometric mean of {label}", "", *versus(*mean)])
    return table(["Query", "Pushdown", "pgmoor, ms", f"DuckDB {peer.VERSION}, ms", "Ratio"], rows, labels=2)


def measure(
    bench: Bench, connection: answers.Connection, sql: str, peer_agrees: bool = True, cold: bool = False
) -> list[float]:
    allowed = bench.oracle(sql)

    def ask() -> Cursor[Any]:
        cursor = connection.execute(sql)
        cursor.fetchall()  # the peer, too, makes Python values
        return cursor

    def check(cursor: Cursor[Any], theirs: list[object]) -> None:
        answers.check(sql, answers.read(cursor.pgresult), allowed)
        if peer_agrees:
            answers.require("the peer's row count", len(theirs), cursor.rowcount)

    return race(bench.options.runs, (bench.cold if cold else timed)(ask), partial(bench.peer.run, sql), check=check)
