"""What one client's work costs the others, at a usual size and at ten times it."""

import multiprocessing
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection as Pipe
from statistics import mean, median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import answers
from benchmarks.answers import Connection
from benchmarks.bench import Bench
from benchmarks.guest_rig import SIZES, Guest, connect, connect_plain, guest, sales
from benchmarks.report import table, versus
from benchmarks.timing import timed

SMALL = "SELECT count(*), sum(v) FROM sale WHERE k < 500"
UNRELATED = "SELECT sum(balance) FROM sale JOIN account USING (id)"
CURSORS, FILE_ROWS, FILES = 20, 500_000, 10
READERS = 3
_PHASE_SECONDS = 4


def run(bench: Bench) -> Iterator[str]:
    with guest(bench) as rig:
        yield "A bystander sends `SELECT 1` every 2 ms while another client runs one statement:"
        header = ["Statement", "Longest wait, ms", "On a direct connection, ms", "The statement, s"]
        yield table(header, [line for factor in SIZES.values() for line in _bystanders(bench, rig, factor)])

        yield f"The mean time of a small lake query, from the moment that {CURSORS} cursors have given 100 rows each:"
        header = ["Rows in each cursor", "Behind the cursors, ms", "Usual, ms", "Ratio", "Median time to open one, ms"]
        yield table(header, [_idle_cursors(bench, rig, factor) for factor in SIZES.values()])

        yield (
            "A source gains a column while an open transaction has read it, and other clients go on reading it. "
            "The mean time of a join of two other tables:"
        )
        header = ["Readers of the source", "Meanwhile, ms", "Usual, ms", "Ratio"]
        yield table(header, [_new_column(bench, rig, factor) for factor in SIZES.values()])


def _statements(factor: int) -> dict[str, tuple[str, list[object] | None]]:
    many, some = 100_000 * factor, 10_000 * factor
    keys = list(range(0, 2 * many, 2))
    array, listed = "{" + ",".join(map(str, keys)) + "}", ", ".join(map(str, keys[:some]))
    rows = ", ".join(f"({key})" for key in keys[:some])
    count = "SELECT count(*) FROM sale"
    return {
        f"An array parameter of {many:,} integers": (f"{count} WHERE id = ANY (%s::int8[])", [array]),
        f"The same {many:,}, in binary": (f"{count} WHERE id = ANY (%b::int8[])", [keys]),
        f"An array parameter of {many:,} texts": (f"{count} WHERE code = ANY (%s::text[])", [array]),
        f"An array literal of {many:,} integers": (f"{count} WHERE id = ANY ('{array}')", None),
        f"An IN list of {some:,} values": (f"{count} WHERE id IN ({listed})", None),
        f"A join with {some:,} rows of VALUES": (f"{count} JOIN (VALUES {rows}) given (id) USING (id)", None),
        f"A string of {factor} MB": (f"{count} WHERE code < '{'5' * factor * 10**6}'", None),
        f"A result of {factor * 100_000:,} rows": (f"SELECT id, n FROM sale, generate_series(1, {factor}) n", None),
    }


def _stand_by(url: str, pipe: Pipe) -> None:
    longest = 0.0
    with connect(url) as connection:
        pipe.send("ready")
        while not pipe.poll(0.002):
            longest = max(longest, timed(connection.execute, "SELECT 1")().seconds)
    pipe.send(longest)


@contextmanager
def _bystander(url: str, waits: dict[str, float]) -> Iterator[None]:
    """In a process of its own, so that the other client's work in Python is not taken for a wait."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_stand_by, args=[url, theirs])
    process.start()
    ours.recv()
    try:
        yield
    finally:
        ours.send("stop")
        waits[url] = ours.recv()
        process.join()


def _bystanders(bench: Bench, rig: Guest, factor: int) -> list[list[str]]:
    lines, longest = [], 0.0
    with connect(rig.moor.url) as moored, connect_plain(rig) as plain:
        moored.execute(SMALL)
        for name, statement in _statements(factor).items():
            waits: dict[str, float] = {}
            with _bystander(rig.moor.url, waits), _bystander(rig.moor.direct_url, waits):
                cursor, seconds = timed(moored.execute, *statement)()
            answers.require(name, sorted(cursor) == sorted(plain.execute(*statement)), True)
            longest = max(longest, waits[rig.moor.url])
            ours, direct = (f"{waits[url] * 1000:,.0f}" for url in (rig.moor.url, rig.moor.direct_url))
            lines.append([name, ours, direct, f"{seconds:.2f}"])
    bench.goal(f"A bystander's longest wait, with arrays of {100_000 * factor:,}", longest * 1000, 100, "ms", True)
    return lines


def _mean_time(connection: Connection, sql: str, expected: object, between: Callable[[], object]) -> float:
    """The mean, since a median would hide one long stall."""
    times, deadline = [], time.monotonic() + _PHASE_SECONDS
    while time.monotonic() < deadline:
        cursor, seconds = timed(connection.execute, sql)()
        answers.require(sql, cursor.fetchall(), expected)
        times.append(seconds)
        between()
    return mean(times)


def _idle_cursors(bench: Bench, rig: Guest, factor: int) -> list[str]:
    ids = np.arange(FILE_ROWS)
    amounts = pa.array(ids % 1000, "int32").cast(pa.decimal128(12, 2))
    rig.attach(
        f"large_{factor}", pa.table({"id": ids, "amount": amounts, "s": ["x" * 200] * FILE_ROWS}), FILES * factor
    )
    with ExitStack() as stack:
        moored = stack.enter_context(connect(rig.moor.url))
        expected = stack.enter_context(connect_plain(rig)).execute(SMALL).fetchall()
        for _ in range(2):  # the first warms up
            usual = _mean_time(moored, SMALL, expected, lambda: time.sleep(0.02))
        opening = []
        for number in range(CURSORS):
            idler = stack.enter_context(connect(rig.moor.url))
            amount = "amount / 3" if number % 2 else "amount"
            idler.execute("BEGIN")
            began = time.perf_counter()
            idler.execute(f"DECLARE idle CURSOR FOR SELECT id, s, {amount} FROM large_{factor}")
            answers.require("a cursor's first rows", idler.execute("FETCH 100 FROM idle").rowcount, 100)
            opening.append(time.perf_counter() - began)
        behind = _mean_time(moored, SMALL, expected, lambda: time.sleep(0.02))
    rows = f"{FILE_ROWS * FILES * factor:,}"
    bench.goal(
        f"A small query behind {CURSORS} idle cursors of {rows} rows", behind / usual, 2, "x its usual time", True
    )
    return [rows, *versus(behind, usual), f"{median(opening) * 1000:,.0f}"]


def _new_column(bench: Bench, rig: Guest, factor: int) -> list[str]:
    name, readers, done = f"changing_{factor}", READERS * factor, threading.Event()
    folder = rig.attach(name, sales().slice(0, 10_000))

    def read(seed: int) -> None:
        rng = random.Random(seed)
        with connect(rig.moor.url) as reader:
            while not done.wait(rng.random()):
                answers.require("the source", reader.execute(f"SELECT max(id) FROM {name}").fetchall(), [(9999,)])

    with ExitStack() as stack:
        moored, holder = (stack.enter_context(connect(rig.moor.url)) for _ in range(2))
        plain = stack.enter_context(connect_plain(rig))
        plain.execute(
            "DROP TABLE IF EXISTS account, tick; CREATE TABLE public.tick (n int); CREATE TABLE public.account AS"
            " SELECT i::int8 AS id, i AS balance FROM generate_series(0, 59999) i; ANALYZE account"
        )
        expected = plain.execute(UNRELATED).fetchall()

        def write() -> None:
            plain.execute("INSERT INTO tick VALUES (1)")  # as in a database that is in use
            time.sleep(0.05)

        threads = stack.enter_context(ThreadPoolExecutor(readers))
        stack.callback(done.set)
        reading = [threads.submit(read, seed) for seed in range(readers)]
        for _ in range(2):  # the first warms up
            usual = _mean_time(moored, UNRELATED, expected, write)
        holder.execute(f"BEGIN; SELECT count(*) FROM {name}")
        pq.write_table(sales().slice(0, 1).append_column("extra", pa.array([1])), folder / "wider.parquet")
        meanwhile = _mean_time(moored, UNRELATED, expected, write)
    for reader in reading:
        reader.result()
    work = f"An unrelated join while a source with {readers} readers changes shape"
    bench.goal(work, meanwhile / usual, 2, "x its usual time", at_most=True)
    return [str(readers), *versus(meanwhile, usual)]
