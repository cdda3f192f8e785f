"""TPC-H on a Ray cluster on this machine, with `pgmoor.distribute = always`, in a network namespace of its own.

Each node has one CPU, and is kept to a core of its own for the timings. PostgreSQL, the gateway and Ray's head share
those cores. *Scan-heavy* are the queries that join `lineitem` with nothing larger than `part`. They run at ten times
the scale, where the answers are checked as in `scale`.

Before that, on three nodes, all 17 queries are checked against plain PostgreSQL with every join partitioned, and one of
the nodes is killed during every fourth query.
"""

import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean

from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.comparison import ask
from benchmarks.nodes import Nodes, running_nodes, working
from benchmarks.report import table
from benchmarks.suites.scale import FACTOR, Large
from benchmarks.suites.tpch import chosen
from benchmarks.timing import race, timed

SCAN_HEAVY = ["Q1", "Q6", "Q14", "Q15", "Q17", "Q19"]
_STORE_BYTES = 3 << 30
_NOTHING = "SELECT l_returnflag, count(*) FROM lineitem WHERE l_orderkey = 7 GROUP BY 1"


def run(bench: Bench) -> Iterator[str]:
    queries = chosen(bench)
    heavy = {name: sql for name, sql in queries.items() if name in SCAN_HEAVY}
    options = bench.options._replace(scale=bench.options.scale * FACTOR, timeout=bench.options.timeout * FACTOR)
    with running_nodes(_STORE_BYTES) as nodes:
        flags = "--ray", nodes.address, "--ray-disk", "shared"
        for _ in range(3):
            nodes.add()
        with bench.serving(*flags):
            killed = _survive(bench, nodes, queries)
            for raylet in [*nodes.raylets]:
                nodes.kill(raylet)
            for core in sorted(os.sched_getaffinity(0))[:2]:
                nodes.add(core)
            with _connect(bench, "always", 2) as connection:
                small = {name: _bytes(connection, sql) for name, sql in heavy.items()}
                (least,) = race(9, timed(ask, connection, _NOTHING), check=lambda _: None)
        yield f"All {len(queries)} answers were exact, with {killed} nodes killed in mid-query."
        with Large(options) as big, big.serving(*flags):
            big.read_files()
            two, large = _time(big, heavy, 2)
            nodes.kill(nodes.raylets[1])
            one, _ = _time(big, heavy, 1)

    speedup = geometric_mean(one[name] / two[name] for name in heavy)
    bench.goal(f"Scan-heavy TPC-H at scale {options.scale:g} on two one-core nodes", speedup, 1.6, "x one node")
    rows = [[name, *_times(one[name], two[name]), f"{small[name]:,}", f"{large[name]:,}"] for name in heavy]
    rows.append(["**Geometric mean**", *_times(geometric_mean(one.values()), geometric_mean(two.values())), "", ""])
    received = [f"Bytes to the gateway at scale {scale:g}" for scale in (bench.options.scale, options.scale)]
    yield table(["Query", "One node, ms", "Two nodes, ms", "Speed-up", *received], rows)
    yield f"A query of three stages that reads almost nothing takes {least * 1000:.0f} ms on two nodes."


def _times(one: float, two: float) -> list[str]:
    return [f"{one * 1000:,.0f}", f"{two * 1000:,.0f}", f"{one / two:.2f}x"]


def _connect(bench: Bench, setting: str, nodes: int) -> answers.Connection:
    """Once the gateway knows of just so many nodes."""
    connection = bench.connect(bench.gateway.url)
    connection.execute(f"SET pgmoor.distribute = {setting}")
    waves = -(-int(bench.options.scale * 6e6) // (31_000_000 * nodes))
    deadline = time.monotonic() + 60
    time.sleep(3)
    while f"Tasks: {nodes * waves}\n" not in _plan(connection, "SELECT sum(l_tax) FROM lineitem"):
        answers.require("the cluster settling in time", time.monotonic() < deadline, True)
        time.sleep(0.2)
    return connection


def _plan(connection: answers.Connection, sql: str) -> str:
    return "\n".join(line for (line,) in connection.execute(f"EXPLAIN {sql}"))


def _bytes(connection: answers.Connection, sql: str) -> int:
    found = re.search(r"Bytes to Gateway: (\d+)", _plan(connection, f"ANALYZE {sql}"))
    answers.require("running on the cluster", bool(found), True)
    return int(found[1]) if found else 0


def _survive(bench: Bench, nodes: Nodes, queries: dict[str, str]) -> int:
    killed = 0
    with ThreadPoolExecutor() as pool, _connect(bench, "shuffle", 3) as connection:
        for number, (name, sql) in enumerate(queries.items()):
            answers.require(f"{name} being split", "Split Tables" in _plan(connection, sql), True)
            query = pool.submit(ask, connection, sql)
            while number % 4 == 0 and not query.done():
                if busy := working(nodes.raylets):
                    nodes.kill(busy[0])
                    killed += not query.done()
                    nodes.add()
                    break
            answers.check(sql, answers.read(query.result().pgresult), bench.oracle(sql))
        levels = connection.execute("SELECT DISTINCT level FROM pgmoor.stat_statements").fetchall()
        answers.require("the levels reached", levels, [("full",)])
    return killed


def _time(big: Large, queries: dict[str, str], nodes: int) -> tuple[dict[str, float], dict[str, int]]:
    times, received = {}, {}
    with _connect(big, "always", nodes) as connection:
        for name, sql in queries.items():
            received[name] = _bytes(connection, sql)  # which also warms up
            runs = [timed(connection.execute, sql)() for _ in range(big.options.runs)]
            for cursor, _ in runs:
                answers.check_numerically(cursor.fetchall(), big.peer_answer(sql))
            times[name] = sorted(seconds for _, seconds in runs)[len(runs) // 2]
    return times, received
