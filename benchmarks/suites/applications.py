"""Selective queries, as an application sends them, on the TPC-H data, beside DuckDB with postgres_scanner."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.suites.tpch import cold_and_warm


def run(bench: Bench) -> Iterator[str]:
    lines = (Path(__file__).parents[1] / "app_queries.sql").read_text().splitlines()
    return cold_and_warm(bench, {name: sql for sql, _, name in (line.partition("; -- ") for line in lines)}, {})
