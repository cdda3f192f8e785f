"""Markdown."""

import os
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version

import psutil

from benchmarks.bench import Bench, Goal
from pgmoor.server import binaries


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
        f"pgmoor {version('pgmoor')}, DuckDB {version('duckdb')}, PostgreSQL {binaries.find().major}, "
        f"Python {platform.python_version()}. "
        f"TPC-H scale {bench.options.scale:g}, `--runs {bench.options.runs}`."
    )


def goals(entries: Iterable[tuple[str, Goal]]) -> str:
    """Each with the name of its suite."""
    rows = [
        [
            f"[{goal.work}](#{suite})",
            f"{'at most' if goal.at_most else 'at least'} {_amount(f'{goal.target:,g}', goal.unit)}",
            _amount(f"{goal.measured:,.2f}", goal.unit.split()[0] if goal.unit.startswith("x ") else goal.unit),
            "yes" if goal.met else "**no**",
        ]
        for suite, goal in entries
    ]
    return table(["Work", "Target", "Measured", "Met"], rows, labels=2)


def _amount(figure: str, unit: str) -> str:
    return f"{figure}{unit}" if unit.split()[:1] == ["x"] else f"{figure} {unit}"
