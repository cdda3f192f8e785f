"""Markdown."""

import os
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version

import psutil

from benchmarks.bench import Bench


def table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """The columns after the first `labels` hold figures."""
    rule = ["---" if number < labels else "---:" for number in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def versus(ours: float, theirs: float) -> list[str]:
    """Two times in milliseconds, and their ratio. Below 1, pgmoor is the faster."""
    return [f"{ours * 1000:,.1f}", f"{theirs * 1000:,.1f}", f"{ours / theirs:.2f}"]


def setting(bench: Bench) -> str:
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GB of memory. "
        f"pgmoor {version('pgmoor')}, DuckDB {version('duckdb')}, PostgreSQL {bench.postgres.binaries.major}, "
        f"Python {platform.python_version()}.\n"
        f"TPC-H scale {bench.options.scale:g}. Times are medians of {bench.options.runs} warm runs, taken in turns. "
        "A ratio is pgmoor's time over the other's."
    )
