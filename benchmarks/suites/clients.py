"""16 clients work through the application queries, warm: connections to pgmoor, or threads with cursors in the peer.

Memory is the peak resident size of all pgmoor's processes, or of the peer's, without PostgreSQL's.
"""

import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, islice
from statistics import quantiles
from typing import Any

from psycopg import Cursor

from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.comparison import PEER, ask
from benchmarks.report import table
from benchmarks.suites.applications import files
from benchmarks.timing import Run, memory_samples, timed
from pgmoor.engine.budget import default_memory_limit

CLIENTS = 16
WORK = 160  # queries. pgmoor does them several times over, since it would otherwise be timed for too short a while


def run(bench: Bench) -> Iterator[str]:
    queries = [sql for each in files().values() for sql in each.values()]
    allowed = {sql: bench.oracle(sql) for sql in queries}
    work = list(islice(cycle(queries), WORK // len(queries) * len(queries)))
    repeated = work * 2 * bench.options.runs
    with bench.serving():  # a new gateway, whose memory is this suite's alone
        bench.warm(queries)
        _crowd(bench, work)
        with memory_samples(bench.gateway.pid) as our_memory:
            ours = _crowd(bench, repeated)
    for sql, (cursor, _) in zip(repeated, ours.result, strict=True):
        answers.check(sql, answers.read(cursor.pgresult), allowed[sql])
    bench.peer.crowd(queries, CLIENTS)
    with memory_samples(bench.peer.pid) as their_memory:
        theirs = bench.peer.crowd(work, CLIENTS)
    counts = [cursor.rowcount for cursor, _ in ours.result[: len(work)]]
    answers.require("the peer's row counts", [count for count, _ in theirs.result], counts)

    rows, rates = [], []
    for name, (outcomes, seconds), memory in ("pgmoor", ours, our_memory), ("The peer", theirs, their_memory):
        rates.append(len(outcomes) / seconds)
        cuts = quantiles([each.seconds * 1000 for each in outcomes], n=100)
        rows.append([name, f"{rates[-1]:,.1f}", *(f"{each:,.0f}" for each in (cuts[49], cuts[98], max(memory) >> 20))])
    bench.goal(f"{CLIENTS} clients on the application queries, throughput", rates[0] / rates[1], 3, PEER)
    budget = round(default_memory_limit() / 2**30, 1)
    bench.goal(
        f"{CLIENTS} clients, peak memory, within the default budget", max(our_memory) / 2**30, budget, "GB", True
    )
    yield table(["", "Queries/s", "Median, ms", "99th percentile, ms", "Peak memory, MB"], rows)


def _crowd(bench: Bench, queries: list[str]) -> Run[list[Run[Cursor[Any]]]]:
    connections: queue.SimpleQueue[answers.Connection] = queue.SimpleQueue()

    def one(sql: str) -> Run[Cursor[Any]]:
        connection = connections.get()
        try:
            return timed(ask, connection, sql)()
        finally:
            connections.put(connection)

    with ExitStack() as stack, ThreadPoolExecutor(CLIENTS) as threads:
        for _ in range(CLIENTS):
            connections.put(stack.enter_context(bench.connect(bench.gateway.url)))
        return timed(lambda: list(threads.map(one, queries)))()
