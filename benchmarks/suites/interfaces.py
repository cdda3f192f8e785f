"""A small and a large result through each interface. PostgreSQL reads an ordinary table, DuckDB the Parquet file."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from psycopg import Cursor

import pgmoor
from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.report import table, versus
from benchmarks.timing import race, timed

LARGE = "SELECT l_orderkey, l_extendedprice, l_shipdate FROM lineitem"
QUERIES = {"one order": f"{LARGE} WHERE l_orderkey = 7", "every row": LARGE}


def run(bench: Bench) -> Iterator[str]:
    interfaces = [
        ("Wire protocol", "PostgreSQL", _wire),
        ("psql's `COPY TO STDOUT`", "PostgreSQL", _copy),
        ("Python's `.arrow()`", "DuckDB in process", _arrow),
        ("`pgmoor sql --format csv`", "`psql --csv` on PostgreSQL", _command_line),
    ]
    rows = []
    for interface, other, measure in interfaces:
        for size, sql in QUERIES.items():
            figures = ["failed", "", ""]
            with bench.measuring(f"{interface}, {size}"):
                figures = versus(*measure(bench, sql))
            rows.append([interface, size, other, *figures])
    yield table(["Interface", "Result", "Beside", "pgmoor, ms", "The other, ms", "Ratio"], rows, labels=3)


def _compare(
    bench: Bench, ours: Callable[[], Any], theirs: Callable[[], Any], digest: Callable[[Any], object]
) -> list[float]:
    """Rows come in any order. A digest of millions takes longer than the query, so only the first is checked."""

    def check(found: object, expected: object) -> None:
        answers.require("digest", digest(found), digest(expected))

    return race(bench.options.runs, timed(ours), timed(theirs), check=check, recheck=False)


def _wire(bench: Bench, sql: str) -> list[float]:
    def digest(cursor: Cursor[Any]) -> object:
        answer = answers.read(cursor.pgresult)
        return answer.columns, sum(map(hash, answer.rows))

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
    command = [sys.executable, "-m", "pgmoor", "sql", "--home", str(bench.gateway.home), "--format", "csv", sql]
    psql = _psql(bench, bench.plain_url, "--csv", f"--command={sql}")
    return _compare(bench, _program(bench, command), psql, _digest_lines)


def _psql(bench: Bench, url: str, *arguments: str) -> Callable[[], Path]:
    return _program(bench, [str(bench.postgres.binaries.folder / "psql"), "--no-psqlrc", *arguments, url])


def _program(bench: Bench, command: list[str]) -> Callable[[], Path]:
    """Runs the command with its output in a file."""
    output = bench.scratch / f"output-{hash(tuple(command))}"

    def start() -> Path:
        with open(output, "wb") as file:
            subprocess.run(command, stdout=file, check=True, timeout=bench.options.timeout)
        return output

    return start


def _digest_lines(path: Path) -> int:
    with open(path, "rb") as lines:
        return sum(map(hash, lines))
