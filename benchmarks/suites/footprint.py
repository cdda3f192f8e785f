"""The memory that pgmoor takes in PostgreSQL and in the gateway. It runs only when named.

PostgreSQL's is the peak private memory of all its processes, less what they held when idle, with `work_mem` at 4 MB.
The gateway's is the resident size of the server's process, without its workers."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.guest_rig import SALES, SIZES, Guest, connect, connect_plain, guest
from benchmarks.report import table

log = logging.getLogger(__name__)

ROWS = 3_000_000  # about 500 MB
JOIN = f"SELECT count(*), max(s), sum(v) FROM sale JOIN big ON sale.id = big.id % {SALES}"
CONNECTIONS, STATEMENTS, VALUES = 50, 64, 1000
_MB = 2**20
_COPY_SECONDS = 600


def run(bench: Bench) -> Iterator[str]:
    lines = []
    for factor in SIZES.values():
        with guest(bench) as rig:
            lines += _large_table(bench, rig, round(ROWS * factor * bench.options.scale))
    yield table(["Local table", "While", "PostgreSQL, MB over idle", "The gateway, MB over idle"], lines, 2)
    lines = []
    for factor in SIZES.values():
        with guest(bench) as rig:
            lines.append(_idle_connections(bench, rig, round(VALUES * factor * bench.options.scale)))
    yield f"{CONNECTIONS} connections each run {STATEMENTS} statements with different IN lists, and then stay idle."
    yield table(["Values in a list", "The gateway before, MB", "After, MB", "PostgreSQL, MB more"], lines)


def _private(pids: list[int]) -> int:
    total = 0
    for pid in pids:
        with suppress(OSError, IndexError):  # it has ended
            total += int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) * 1024
    return total


def _memory(rig: Guest) -> tuple[int, int]:
    backends = [child.pid for child in psutil.Process(rig.postgres.process.pid).children()]
    return _private(backends), psutil.Process(rig.moor.process.pid).memory_info().rss


def _watch(rig: Guest, idle: tuple[int, int], work: Callable[[], object]) -> tuple[float, float]:
    """The peak MB over `idle` of PostgreSQL and of the gateway, while the work runs."""
    samples = [idle]
    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(work)
        while not working.done():
            samples.append(_memory(rig))
            time.sleep(0.02)
        working.result()
    postgres, gateway = ((max(sizes) - sizes[0]) / _MB for sizes in zip(*samples, strict=True))
    return postgres, gateway


def _large_table(bench: Bench, rig: Guest, rows: int) -> list[list[str]]:
    with connect_plain(rig) as plain:
        plain.execute(
            "CREATE TABLE public.big AS SELECT i::int8 AS id, i % 1000 AS k, repeat(md5(i::text), 4) AS s"
            f" FROM generate_series(1, {rows}) i"
        )
        plain.execute("VACUUM ANALYZE big")
        [(size,)] = plain.execute("SELECT pg_size_pretty(pg_table_size('big'))")
    expected = []

    def ask_plain() -> None:
        with connect_plain(rig) as plain:
            expected.extend(plain.execute(JOIN))

    def join() -> None:
        with connect(rig.moor.url) as moored:
            answers.require("the join's level", answers.level(moored, JOIN), "full")
            answers.require("the join", moored.execute(JOIN).fetchall(), expected)

    def copy() -> None:
        join()
        deadline = time.monotonic() + _COPY_SECONDS
        with connect(rig.moor.url) as moored:
            while sum("cached columns" in line for (line,) in moored.execute(f"EXPLAIN {JOIN}")) < 2:
                answers.require("the copy is made in time", time.monotonic() < deadline, True)
                time.sleep(0.5)
        join()

    idle, lines = _memory(rig), []
    phases = {"plain PostgreSQL joins it": ask_plain, "pgmoor joins it": join, "pgmoor joins and copies it": copy}
    for phase, work in phases.items():
        postgres, gateway = _watch(rig, idle, work)
        lines.append([size, phase, f"{postgres:,.0f}", f"{gateway:,.0f}"])
        if work is not ask_plain:
            bench.goal(f"PostgreSQL's memory with a table of {size}, while {phase}", postgres, 150, "MB more", True)
    return lines


def _idle_connections(bench: Bench, rig: Guest, values: int) -> list[str]:
    def use(number: int) -> None:
        for start in range(number * STATEMENTS, (number + 1) * STATEMENTS):
            listed = ", ".join(map(str, range(start, start + 2 * values, 2)))
            found = connections[number].execute(f"SELECT count(*) FROM sale WHERE id IN ({listed})").fetchall()
            answers.require("the count", found, [(values,)])

    with ExitStack() as stack:
        connections = [stack.enter_context(connect(rig.moor.url)) for _ in range(CONNECTIONS)]
        before = _memory(rig)
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(use, range(CONNECTIONS)))
        after = _memory(rig)
    work = f"The gateway's memory with {CONNECTIONS} idle connections, after IN lists of {values:,} values"
    bench.goal(work, after[1] / _MB, 500, "MB", at_most=True)
    sizes = before[1], after[1], after[0] - before[0]
    return [f"{values:,}", *(f"{size / _MB:,.0f}" for size in sizes)]
