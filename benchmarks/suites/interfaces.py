"""Results through each interface, and start-up. PostgreSQL reads an ordinary table, DuckDB the Parquet file."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from psycopg import Cursor
from psycopg.adapt import Transformer

import pgmoor
from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.report import table, versus
from benchmarks.timing import race, timed
from pgmoor.client.loading import text_rows

_COLUMNS = "SELECT l_orderkey, l_extendedprice, l_shipdate FROM lineitem"
ONE, SOME, EVERY = "one order", "100,000 orders", "every row"
QUERIES = {ONE: f"{_COLUMNS} WHERE l_orderkey = 7", SOME: f"{_COLUMNS} WHERE l_orderkey <= 400000", EVERY: _COLUMNS}


def run(bench: Bench) -> Iterator[str]:
    yield _results(bench)
    yield _start_up(bench)


def _results(bench: Bench) -> str:
    # An interface with a target is measured on every row. The others take too long for that.
    interfaces = [
        ("Wire protocol", "PostgreSQL", _wire, None),
        ("psql's `COPY TO STDOUT`", "PostgreSQL", _copy, 1),
        ("Python's `.arrow()`", "DuckDB", _arrow, 2),
        ("`pgmoor sql --format csv`", "`psql --csv`", _command_line, None),
    ]
    rows = []
    bench.warm([QUERIES[SOME]])  # or the caches would fill in the midst of a measurement
    for interface, other, measure, target in interfaces:
        for size in ONE, EVERY if target else SOME:
            figures = ["failed", "", ""]
            with bench.measuring(f"{interface}, {size}"):
                ours, theirs = measure(bench, QUERIES[size])
                figures = versus(ours, theirs)
                if target and size == EVERY:
                    work = f"every row of `lineitem` to {interface}"
                    bench.goal(work, ours / theirs, target, f"x {other}'s time", at_most=True)
            rows.append([interface, size, other, *figures])
    return table(["Interface", "Result", "Beside", "pgmoor, ms", "The other, ms", "Ratio"], rows, labels=3)


def _start_up(bench: Bench) -> str:
    """A server that the command starts also stops before it returns, which the time includes."""

    def select_one(home: Path) -> Callable[[], Any]:
        return timed(_pgmoor_sql(bench, home, "select 1"))

    def check(output: Path) -> None:
        answers.require("output", output.read_text(), "?column?\n1\n")

    rows, private = [], bench.scratch / "private-home"
    with bench.measuring("start-up"):
        (up,) = race(bench.options.runs, select_one(bench.gateway.home), check=check)
        output, first = select_one(private)()
        check(output)
        (stopped,) = race(bench.options.runs, select_one(private), check=check)
        for state, seconds, target in ("with the server up", up, 0.3), ("from stopped", stopped, 2):
            bench.goal(f'`pgmoor sql "select 1"` {state}', seconds, target, "s", at_most=True)
            rows.append([state, f"{seconds:.2f}"])
        rows.append(["in a new home folder, with `initdb` (one run)", f"{first:.2f}"])
    return table(['`pgmoor sql "select 1"`', "Seconds"], rows)


def _compare(
    bench: Bench, ours: Callable[[], Any], theirs: Callable[[], Any], digest: Callable[[Any], object]
) -> list[float]:
    """Rows come in any order. A digest of millions takes longer than the query, so only the first is checked."""

    def check(found: object, expected: object) -> None:
        answers.require("digest", digest(found), digest(expected))

    return race(bench.options.runs, timed(ours), timed(theirs), check=check, recheck=False)


def _wire(bench: Bench, sql: str) -> list[float]:
    def digest(cursor: Cursor[Any]) -> object:
        assert cursor.pgresult
        columns = [tuple(column) for column in cursor.description or ()]
        return columns, sum(map(hash, text_rows(cursor.pgresult, Transformer(cursor))))

    with bench.connect(bench.gateway.url) as moored, bench.connect(bench.plain_url) as plain:
        return _compare(bench, lambda: moored.execute(sql), lambda: plain.execute(sql), digest)


def _arrow(bench: Bench, sql: str) -> list[float]:
    def digest(result: pa.Table) -> object:
        return result.schema.types, duck.from_arrow(result).aggregate("count(*), sum(hash(*COLUMNS(*)))").fetchall()

    config: dict[str, Any] = {"memory_limit": "4GB", "autoinstall_known_extensions": False}
    with pgmoor.connect(bench.gateway.url) as moored, duckdb.connect(config=config) as duck:
        moored.sql(f"SET statement_timeout = '{bench.options.timeout}s'")
        duck.read_parquet(str(bench.lineitem)).create_view("lineitem")
        return _compare(bench, lambda: moored.sql(sql).arrow(), lambda: duck.sql(sql).to_arrow_table(), digest)


def _copy(bench: Bench, sql: str) -> list[float]:
    copy = f"--command=COPY ({sql}) TO STDOUT"
    return _compare(bench, _psql(bench, bench.gateway.url, copy), _psql(bench, bench.plain_url, copy), _digest_lines)


def _command_line(bench: Bench, sql: str) -> list[float]:
    psql = _psql(bench, bench.plain_url, "--csv", f"--command={sql}")
    return _compare(bench, _pgmoor_sql(bench, bench.gateway.home, sql), psql, _digest_lines)


def _pgmoor_sql(bench: Bench, home: Path, sql: str) -> Callable[[], Path]:
    return _program(bench, [sys.executable, "-m", "pgmoor", "sql", "--home", str(home), "--format", "csv", sql])


def _psql(bench: Bench, url: str, *arguments: str) -> Callable[[], Path]:
    return _program(bench, [str(bench.postgres.binaries.folder / "psql"), "--no-psqlrc", *arguments, url])


def _program(bench: Bench, command: list[str]) -> Callable[[], Path]:
    """Runs the command with its output in a file."""
    output = bench.scratch / f"output-{hash(tuple(command))}"
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode

    def start() -> Path:
        with open(output, "wb") as file:
            # With a pipe to wait on, the timeout does not make `run` poll, which would add up to 50 ms.
            timeout = bench.options.timeout
            subprocess.run(command, stdout=file, stderr=subprocess.PIPE, env=environment, check=True, timeout=timeout)
        return output

    return start


def _digest_lines(path: Path) -> int:
    with open(path, "rb") as lines:
        return sum(map(hash, lines))
