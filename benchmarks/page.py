"""Writes docs/performance.md and its chart. Each suite's last figures are kept in a file, so one can be run alone."""

import json
import pkgutil
from pathlib import Path
from typing import NamedTuple

from benchmarks import chart, peer, report, suites
from benchmarks.bench import Goal

DOCS = Path(__file__).parents[1] / "docs"

_FIRST = ["tpch", "shop", "applications", "clients", "tpcds", "scale", "relay", "interfaces"]
_ALL = [module.name for module in pkgutil.iter_modules(suites.__path__)]
SUITES = [name for name in _FIRST if name in _ALL] + [name for name in _ALL if name not in _FIRST]
LONG = ("soak", "cluster", "footprint", "idle")  # run only when named
USUAL = [name for name in SUITES if name not in LONG]

_METHOD = f"""\
`python -m benchmarks --publish` measures all but the long suites `soak`, `cluster`, `footprint` and `idle`, and writes
this page. With the names of suites, which are the headings below, it replaces only their figures; without `--publish`
it only prints. It needs the `dev` extra, and keeps about 10 GB of generated data in the user's cache folder.

Each figure is measured beside its peer in the same run, through the wire protocol, with default settings unless a suite
says otherwise. Every answer is checked, and a suite with a wrong answer or an error publishes nothing. No result is
ever cached. Times are medians after a run that warms up, with the two sides taking turns. *The peer* is DuckDB
{peer.VERSION} with postgres_scanner. A figure such as 3x is the other's time over pgmoor's, so more is faster. A
*ratio* is pgmoor's time over the other's, so less is faster.

One machine runs PostgreSQL, pgmoor and the client together:"""


class Section(NamedTuple):
    setting: str
    blocks: list[str]
    goals: list[Goal]
    speedups: dict[str, dict[str, float]]


def publish(name: str, section: Section, folder: Path = DOCS) -> None:
    data = folder / "performance.json"
    kept = json.loads(data.read_text()) if data.exists() else {}
    kept[name] = section._asdict()
    kept = {suite: kept[suite] for suite in SUITES if suite in kept}
    data.write_text(json.dumps(kept, indent=1) + "\n")
    sections = {
        suite: Section(**fields | {"goals": [Goal(*goal) for goal in fields["goals"]]})
        for suite, fields in kept.items()
    }

    setting = next(iter(sections.values())).setting
    goals = [(suite, goal) for suite, each in sections.items() for goal in each.goals]
    blocks = ["# Performance", f"{_METHOD}\n{setting}", "## Goals", report.goals(goals)]
    if speedups := {suite: each.speedups for suite, each in sections.items() if each.speedups}:
        chart.draw(speedups, folder / "performance.svg")
        blocks.append("![The speed of each query, as a multiple of the peer's](performance.svg)")
    for suite, each in sections.items():
        blocks += [f"## {suite}", *each.blocks]
        if each.setting != setting:
            blocks.append(f"Measured on {each.setting}")
    (folder / "performance.md").write_text("\n\n".join(blocks) + "\n")
