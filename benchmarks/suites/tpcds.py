"""TPC-DS at a tenth of the scale: facts in Parquet, and dimensions with char(n) columns in an en-US database."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from statistics import geometric_mean

from psycopg.conninfo import make_conninfo

from benchmarks import answers, peer, tpcds
from benchmarks.bench import Bench
from benchmarks.report import table, versus
from benchmarks.suites.tpch import measure
from benchmarks.tpch import PLAIN_SCHEMA


class Store(Bench):
    """The scale is small because plain PostgreSQL, the judge, takes hours over the correlated queries at scale 1."""

    @cached_property
    def name(self) -> str:
        return f"tpcds-{self.options.scale / 10:g}"

    @cached_property
    def lake(self) -> dict[str, Path]:
        return {name: self.cluster.parent / f"{name}.parquet" for name in tpcds.FACTS}

    @cached_property
    def cluster(self) -> Path:
        return tpcds.folder(self.options.scale / 10) / "postgres"

    @cached_property
    def login_url(self) -> str:
        return tpcds.in_database(self.postgres.url)

    @cached_property
    def plain_url(self) -> str:
        return make_conninfo(self.url, options=f"-c search_path={PLAIN_SCHEMA},public -c enable_nestloop=off")


def run(outer: Bench) -> Iterator[str]:
    with Store(outer.options) as bench:
        bench.faults, bench.goals = outer.faults, outer.goals
        yield from _run(bench)


def _run(bench: Bench) -> Iterator[str]:
    queries = bench.peer.queries("tpcds")
    rows, levels, times = [], Counter[str](), []
    chosen = bench.options.queries or list(queries)
    bench.warm([queries[number] for number in chosen])
    for number in chosen:
        with bench.measuring(f"Q{number}"), bench.connect(bench.gateway.url) as connection:
            times.append(measure(bench, connection, queries[number], peer_agrees=False))  # it divides otherwise
            level = answers.level(connection, f"ANALYZE {queries[number]}")
            levels[level] += 1
            rows.append([f"Q{number}", level, *versus(*times[-1])])
    if len(times) == len(chosen):  # a mean that left out a failed query would flatter
        ours, theirs = map(geometric_mean, zip(*times, strict=True))
        rows.append(["Geometric mean", "", *versus(ours, theirs)])
        bench.goal("TPC-DS, facts attached", theirs / ours, 2, "x the peer's speed")
    yield table(["Query", "Pushdown", "pgmoor, ms", f"DuckDB {peer.VERSION}, ms", "Ratio"], rows, labels=2)
    counts = ", ".join(f"{count} at {level}" for level, count in levels.most_common())
    yield f"{len(times)} of {len(chosen)} answers are exact: {counts}."
