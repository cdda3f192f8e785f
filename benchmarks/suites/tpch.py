"""TPC-H with lineitem in Parquet and the rest in PostgreSQL, beside DuckDB with postgres_scanner."""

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
    rows, times = [], {}
    for number in bench.options.queries or queries:
        if number not in queries:
            bench.faults.append(f"Q{number} is not among the queries that read lineitem: {list(queries)}")
            continue
        level, figures = "", ["failed", "", ""]
        with bench.measuring(f"Q{number}"), bench.connect(bench.gateway.url) as connection:
            level = answers.level(connection, queries[number])
            times[number] = measure(bench, connection, queries[number])
            figures = versus(*times[number])
        rows.append([f"Q{number}", level, *figures])

    # A mean that left out a failed query would flatter.
    for name, members in {", ".join(f"Q{n}" for n in CORE): CORE, f"all {len(queries)}": list(queries)}.items():
        if all(number in times for number in members):
            means = map(geometric_mean, zip(*(times[number] for number in members), strict=True))
            rows.append([f"Geometric mean of {name}", "", *versus(*means)])
    yield table(["Query", "Pushdown", "pgmoor, ms", f"DuckDB {peer.VERSION}, ms", "Ratio"], rows, labels=2)


def measure(bench: Bench, connection: answers.Connection, sql: str, peer_agrees: bool = True) -> list[float]:
    allowed = bench.oracle(sql)

    def ask() -> Cursor[Any]:
        cursor = connection.execute(sql)
        cursor.fetchall()  # the peer, too, makes Python values
        return cursor

    def check(ours: Cursor[Any], theirs: list[object]) -> None:
        answers.check(sql, answers.read(ours.pgresult), allowed)
        if peer_agrees:
            answers.require("the peer's row count", len(theirs), ours.rowcount)

    return race(bench.options.runs, timed(ask), partial(bench.peer.run, sql), check=check)
