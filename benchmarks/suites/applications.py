"""Selective queries, as an application sends them, on the TPC-H data. Each file in `benchmarks/` has its own mean."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.comparison import Comparison


def files() -> dict[str, dict[str, str]]:
    """The queries of each file by their names. A line is `SQL; -- name`, a comment or blank."""
    found = {}
    for path in sorted(Path(__file__).parents[1].glob("*app_queries.sql")):
        lines = [line for line in path.read_text().splitlines() if line.strip() and not line.startswith("--")]
        found[path.name] = {name: sql for sql, name in (line.rsplit("; -- ", 1) for line in lines)}
    return found


def run(bench: Bench) -> Iterator[str]:
    for name, queries in files().items():
        comparison = Comparison(bench, name, queries)
        comparison.run("cold", cold=True)
        bench.warm(list(queries.values()))
        comparison.run("warm", 3)
        yield f"`{name}`:"
        yield comparison.table()
