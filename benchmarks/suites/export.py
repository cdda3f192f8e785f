"""COPY of lineitem to each format, beside DuckDB's own COPY to Parquet. Then the memory that 60M rows take."""

import shutil
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.dataset as ds

from benchmarks import answers, tpch
from benchmarks.bench import Bench
from benchmarks.report import table, versus
from benchmarks.timing import Run, memory_samples, race, timed
from pgmoor.sql.quoting import duck_literal, pg_literal

LARGE_ROWS = 60_000_000
_FORMATS = ("parquet", "iceberg", "delta")


def _totals(*paths: Path) -> tuple[int, Decimal]:
    """The number of rows and the sum of a column, as PyArrow reads them."""
    rows, total = 0, Decimal(0)
    for batch in ds.dataset(list(map(str, paths))).to_batches(columns=["l_extendedprice"]):
        rows, total = rows + batch.num_rows, total + (pc.sum(batch.column(0)).as_py() or 0)
    return rows, total


def run(bench: Bench) -> Iterator[str]:
    out, (rows, total) = bench.scratch / "exported", _totals(bench.lineitem)
    copies = -(-LARGE_ROWS // rows)

    def written() -> tuple[int, Decimal]:
        try:
            return _totals(*out.rglob("*.parquet"))
        finally:
            shutil.rmtree(out)

    def ours(source: str, options: str) -> Run[object]:
        seconds = timed(db.execute, f"COPY {source} TO {pg_literal(str(out))} ({options})")().seconds
        return Run(written(), seconds)

    def theirs() -> Run[object]:
        out.mkdir()
        seconds = bench.peer.run(f"COPY lineitem TO {duck_literal(f'{out}/a.parquet')} (COMPRESSION zstd)").seconds
        return Run(written(), seconds)

    def check(*results: object) -> None:
        answers.require("the written rows", results, ((rows, total),) * len(results))

    with bench.measuring("COPY"), bench.connect(bench.gateway.url) as db:
        db.execute("SET statement_timeout = 0")
        contenders = [lambda format=format: ours("lineitem", f"FORMAT {format}") for format in _FORMATS]
        *times, peer = race(max(1, bench.options.runs // 2), *contenders, theirs, check=check)
        lines = [[format, *versus(seconds, peer)] for format, seconds in zip(_FORMATS, times, strict=True)]
        yield table(["Format", "pgmoor, ms", "DuckDB to Parquet, ms", "Ratio"], lines)

        large = f"({' UNION ALL '.join(['SELECT * FROM lineitem'] * copies)})"
        lines = []
        for source, count, options in (
            (large, copies, "FORMAT iceberg, PARTITION_BY (l_shipmode)"),
            (f"{tpch.PLAIN_SCHEMA}.lineitem", 1, "FORMAT parquet"),
        ):
            with memory_samples(bench.gateway.pid) as samples:
                result, seconds = ours(source, options)
            answers.require("the written rows", result, (rows * count, total * count))
            origin = "the lake" if source == large else "PostgreSQL"
            lines.append([origin, options, f"{rows * count:,}", f"{seconds:,.1f}", f"{max(samples) / 1e6:,.0f}"])
        yield table(["From", "Options", "Rows", "Once, s", "Peak of all pgmoor's processes, MB"], lines, labels=2)
