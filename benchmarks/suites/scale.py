"""The TPC-H queries on ten times the data, under `--memory-limit 4GB`, with the caches off by `--cache-size 1MB`.

At scale 10 each query runs once, with the files in the operating system's cache. Plain PostgreSQL would take too long
to judge there, so the answers are compared with the peer's: exactly, except for its floating-point quotients. Memory is
the peak resident size of all pgmoor's processes, without PostgreSQL's.
"""

import hashlib
import json
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from psycopg import Cursor

from benchmarks import answers, cache, tpch
from benchmarks.bench import Bench
from benchmarks.comparison import ask
from benchmarks.report import table
from benchmarks.suites.tpch import chosen
from benchmarks.timing import memory_samples, race, timed

FACTOR, BUDGET_GB = 10, 4
FLAGS = ("--memory-limit", f"{BUDGET_GB}GB", "--cache-size", "1MB")


class Large(Bench):
    @cached_property
    def cluster(self) -> Path:
        return tpch.cluster_folder(self.options.scale, plain=False)

    def peer_answer(self, sql: str) -> Any:
        def fill(folder: Path) -> None:
            (folder / "answer").write_text(json.dumps(self.peer.run(sql).result))

        name = f"{self.name}/peer-answers/{hashlib.sha256(sql.encode()).hexdigest()[:16]}"
        return json.loads((cache.cached(name, fill) / "answer").read_text())

    def read_files(self) -> None:
        for path in [self.lineitem, *self.cluster.glob("data/base/*/*")]:
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass


def run(bench: Bench) -> Iterator[str]:
    queries, small, large, peaks = chosen(bench), {}, {}, {}
    with bench.serving(*FLAGS), bench.connect(bench.gateway.url) as connection:
        for name, sql in queries.items():
            check = partial(_check, sql, bench.oracle(sql))
            with memory_samples(bench.gateway.pid):  # sampling takes 4% of a core, so both scales bear it
                (small[name],) = race(bench.options.runs, timed(ask, connection, sql), check=check)

    options = bench.options._replace(scale=bench.options.scale * FACTOR, timeout=bench.options.timeout * FACTOR)
    with Large(options) as big, big.serving(*FLAGS):
        expected = {name: big.peer_answer(sql) for name, sql in queries.items()}
        big.read_files()
        for name, sql in queries.items():
            with bench.measuring(f"{name} at scale {options.scale:g}"), big.connect(big.gateway.url) as connection:
                with memory_samples(big.gateway.pid) as samples:
                    cursor, seconds = timed(connection.execute, sql)()
                answers.check_numerically(cursor.fetchall(), expected[name])
                large[name], peaks[name] = seconds, max(samples)

    rows = [_row(name, small[name], large[name], peaks[name]) for name in large]
    if len(large) == len(queries):  # a mean that left out a failed query would flatter
        before, after, peak = geometric_mean(small.values()), geometric_mean(large.values()), max(peaks.values())
        rows.append(_row("**Geometric mean**, and the peak of all", before, after, peak))
        work = f"TPC-H at scale {options.scale:g} under {BUDGET_GB} GB, caches off"
        bench.goal(work, after / before, 12, f"x the time at scale {bench.options.scale:g}", at_most=True)
        bench.goal(f"{work}, peak memory", peak / 2**30, BUDGET_GB, "GB", at_most=True)
    scales = [f"Scale {scale:g}, ms" for scale in (bench.options.scale, options.scale)]
    yield table(["Query", *scales, "Ratio", "Peak memory, MB"], rows)


def _check(sql: str, allowed: answers.Answer, cursor: Cursor[Any]) -> None:
    answers.check(sql, answers.read(cursor.pgresult), allowed)


def _row(label: str, small: float, large: float, peak: int) -> list[str]:
    return [label, f"{small * 1000:,.0f}", f"{large * 1000:,.0f}", f"{large / small:.1f}", f"{peak >> 20:,}"]
