"""Everyday SQL on a shop with many tenants, in a libc en_US.UTF-8 database, as a role under row security.

The data generator and the queries are model-written, in the manner of analysts, BI tools and ORMs. At scale 1 the lake
has 4.2 million rows in Parquet, Iceberg, Delta and JSON, and the local tables 2.1 million. Each file in
`benchmarks/shop/` has its own mean. `manual.sql` draws on the function chapters of PostgreSQL's manual. Both files have
been used in tuning, so new queries are likely to gain less. PostgreSQL has the private server's settings, with at most
512 MB of shared buffers.

The *first* and *second* runs follow each other on a new connection, from empty caches and with no pause. *PostgreSQL*
is the second run with the lake in ordinary tables, which have no indexes, and it gives the answers. *Warm* runs may
read [copies of hot columns](pushdown.md#copies-of-hot-columns). *DuckDB* is pgmoor's own version, with every table in
Parquet and no PostgreSQL. It gets PostgreSQL's spelling wherever it takes that, and only its row count is checked.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import geometric_mean, median

import duckdb
import psycopg
import pyarrow as pa

from benchmarks import answers, shop
from benchmarks.answers import Answer, Connection
from benchmarks.bench import Bench
from benchmarks.report import table
from benchmarks.shop import data
from benchmarks.timing import Run, race, timed
from pgmoor.pgtypes import FIRST_USER_OID

log = logging.getLogger(__name__)
_HEADER = ["Query", "Pushdown", "First, ms", "Second, ms", "PostgreSQL, ms", "Warm, ms", "DuckDB, ms"]


class Shop(Bench):
    @cached_property
    def cluster(self) -> Path:
        return data.folder(self.options.scale) / "postgres"

    @cached_property
    def login_url(self) -> str:
        return data.in_database(self.postgres.url, data.MOORED)

    @cached_property
    def plain_url(self) -> str:
        return data.in_database(self.url, data.ALL_LOCAL)

    @cached_property
    def duckdb(self) -> duckdb.DuckDBPyConnection:
        return self.enter_context(data.duckdb_on_parquet(self.cluster.parent))

    def attach(self, admin: Connection) -> None:
        data.attach(admin, self.cluster.parent)

    def connect(self, url: str) -> Connection:
        connection = super().connect(url)
        connection.execute("SET ROLE analyst")
        return connection


@dataclass
class Figures:
    """One query's times, in seconds."""

    expected: Answer
    level: str
    first: float
    second: float
    postgres: float
    warm: float = 0
    duckdb: float = 0  # stays 0 if DuckDB has no spelling of the query


def run(outer: Bench) -> Iterator[str]:
    with Shop(outer.options) as bench:
        bench.faults, bench.goals = outer.faults, outer.goals
        for path in shop.query_files():
            yield f"`{path.name}`:"
            yield from _run_file(bench, path)


def _run_file(bench: Shop, path: Path) -> Iterator[str]:
    numbered = enumerate(shop.queries(path).items(), 1)
    queries = dict(query for number, query in numbered if not bench.options.queries or number in bench.options.queries)
    respelled = shop.duckdb_queries(path)
    figures: dict[str, Figures] = {}
    for name, sql in queries.items():
        with bench.measuring(name):
            figures[name] = _from_empty_caches(bench, sql)
    bench.warm([queries[name] for name in figures])
    for name in list(figures):
        with bench.measuring(f"{name}, warm"):
            _measure_warm(bench, queries[name], respelled[name], figures[name])

    figures = {name: each for name, each in figures.items() if each.warm}
    rows = [_row(name, each.level, [each]) for name, each in figures.items()]
    if figures and len(figures) == len(queries):  # a mean that left out a failed query would flatter
        rows.append(_row("**Geometric mean**", "", list(figures.values())))
        _set_goals(bench, f"Shop, {path.name}", list(figures.values()))
    yield table(_HEADER, rows, labels=2)
    if left_out := [name for name, each in figures.items() if not each.duckdb]:
        yield f"DuckDB has no spelling of these, so the warm mean leaves them out: {', '.join(left_out)}."


def _ask(connection: Connection, sql: str) -> Run[Answer]:
    """Each database has its own OIDs for the enums."""
    cursor, seconds = timed(connection.execute, sql)()
    columns, rows = answers.read(cursor.pgresult)
    return Run(Answer([(name, min(oid, FIRST_USER_OID)) for name, oid in columns], rows), seconds)


def _from_empty_caches(bench: Shop, sql: str) -> Figures:
    rounds = []
    for _ in range(bench.options.runs):
        # PostgreSQL runs after this, so that no copy is being made meanwhile.
        with psycopg.connect(bench.gateway.url, autocommit=True) as admin:
            admin.execute("SELECT pgmoor.clear_cache()")
        with bench.connect(bench.plain_url) as plain:
            plain.execute(sql)
            postgres = _ask(plain, sql)
        with bench.connect(bench.gateway.url) as moored:
            first, second = _ask(moored, sql), _ask(moored, sql)
        for ours in first, second:
            answers.check(sql, ours.result, postgres.result)
        rounds.append([first.seconds, second.seconds, postgres.seconds])
    with bench.connect(bench.gateway.url) as moored:
        level = answers.level(moored, f"ANALYZE {sql}")
    return Figures(postgres.result, level, *map(median, zip(*rounds, strict=True)))


def _measure_warm(bench: Shop, sql: str, respelled: str, figures: Figures) -> None:
    def count_in_duckdb() -> int | None:
        try:
            return pa.table(bench.duckdb.sql(respelled)).num_rows
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            log.info("DuckDB does not take the query: %s", error)
            return None

    counts = set()

    def check(ours: Answer, count: int | None) -> None:
        answers.check(sql, ours, figures.expected)
        counts.add(count)

    with bench.connect(bench.gateway.url) as moored:
        figures.warm, theirs = race(bench.options.runs, lambda: _ask(moored, sql), timed(count_in_duckdb), check=check)
    if counts == {len(figures.expected.rows)}:  # or else the same words mean something else to DuckDB
        figures.duckdb = theirs


def _set_goals(bench: Bench, title: str, figures: list[Figures]) -> None:
    gains = [each.postgres / each.second for each in figures]
    bench.goal(f"{title}, second runs", geometric_mean(gains), 5, "x all-local PostgreSQL")
    if warm_gains := [each.duckdb / each.warm for each in figures if each.duckdb]:
        bench.goal(f"{title}, warm", geometric_mean(warm_gains), 1, "x DuckDB on Parquet")
    bench.goal(f"{title}, slower than PostgreSQL", sum(gain < 1 for gain in gains), 2, "queries", at_most=True)
    scanned = sum(each.level == "table-scan" for each in figures)
    bench.goal(f"{title}, at table-scan", scanned, 0, "queries", at_most=True)


def _row(label: str, level: str, figures: list[Figures]) -> list[str]:
    """The geometric means of these queries' times."""

    def milliseconds(seconds: Iterator[float]) -> float:
        return geometric_mean(seconds) * 1000

    first = milliseconds(each.first for each in figures)
    second = milliseconds(each.second for each in figures)
    postgres = milliseconds(each.postgres for each in figures)
    cells = [label, level, f"{first:,.1f}", f"{second:,.1f} ({postgres / second:.2f}x)", f"{postgres:,.1f}"]
    shared = [each for each in figures if each.duckdb]
    warm = milliseconds(each.warm for each in shared or figures)
    if not shared:
        return [*cells, f"{warm:,.1f}", ""]
    theirs = milliseconds(each.duckdb for each in shared)
    return [*cells, f"{warm:,.1f} ({theirs / warm:.2f}x)", f"{theirs:,.1f}"]
