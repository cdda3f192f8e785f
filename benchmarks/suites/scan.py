"""Table-scan pushdown: three columns of every lineitem row travel to PostgreSQL, which aggregates them."""

from collections.abc import Iterator
from typing import Any

from psycopg import Cursor

from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.report import table, versus
from benchmarks.timing import memory_samples, race, timed

QUERY = "SELECT count(*), sum(l_orderkey), sum(l_extendedprice), max(l_shipdate) FROM lineitem"
HEADER = ["Rows", "Rows/s", "pgmoor, ms", "Ordinary table, ms", "Ratio", "Memory before, MB", "Peak memory, MB"]


def run(bench: Bench) -> Iterator[str]:
    expected = bench.oracle(QUERY)
    count = int(expected.rows[0][0] or 0)

    def check(ours: Cursor[Any], _: object) -> None:
        answers.check(QUERY, answers.read(ours.pgresult), expected)

    with bench.measuring("scan"), bench.connect(bench.gateway.url) as moored, bench.connect(bench.plain_url) as plain:
        moored.execute("SET pgmoor.pushdown = scan")
        answers.require("level", answers.level(moored, QUERY), "table-scan")
        with memory_samples(bench.gateway.pid) as samples:
            times = race(bench.options.runs, timed(moored.execute, QUERY), timed(plain.execute, QUERY), check=check)
        memory = [f"{size / 2**20:,.0f}" for size in (samples[0], max(samples))]
        yield table(HEADER, [[f"{count:,}", f"{count / times[0]:,.0f}", *versus(*times), *memory]], labels=0)
        yield "Memory is the resident size of all pgmoor's processes, without PostgreSQL's."
