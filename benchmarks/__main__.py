"""Measure pgmoor beside its peers, check its answers, and print Markdown tables."""

import argparse
import inspect
import logging
import os
import signal
import sys
import time
from importlib import import_module

from benchmarks import cache, nodes, page, report, suites
from benchmarks.bench import Bench, Options
from benchmarks.page import LONG, SUITES, USUAL, Section
from benchmarks.peer import running_peer

log = logging.getLogger(__name__)


def numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def measure(bench: Bench, name: str) -> Section:
    suite = import_module(f"{suites.__name__}.{name}")
    blocks, started = [inspect.getdoc(suite) or ""], time.monotonic()
    bench.goals.clear()
    bench.speedups.clear()
    print(f"## {name}\n\n{blocks[0]}", end="\n\n", flush=True)
    with bench.measuring(name):
        for block in suite.run(bench):
            print(block, end="\n\n", flush=True)
            blocks.append(block)
    log.info("%s took %.0f s", name, time.monotonic() - started)
    return Section(report.setting(bench), blocks, list(bench.goals), dict(bench.speedups))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)} (default: all but {', '.join(LONG)})"
    )
    parser.add_argument("--publish", action="store_true", help="write these suites' figures to docs/performance.md")
    parser.add_argument("--scale", type=float, default=1, help="scale factor of the data (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="runs of each measurement (default: 3)")
    parser.add_argument("--queries", type=numbers, default=[], metavar="3,5", help="only these queries")
    parser.add_argument("--timeout", type=int, default=30, metavar="SECONDS", help="for a statement (default: 30)")
    parser.add_argument("--soak", type=int, default=1800, metavar="SECONDS", help="soak's length (default: 1800)")
    given = parser.parse_args()
    if unknown := [name for name in given.suites if name not in SUITES]:
        parser.error(f"no suite named {unknown[0]}: choose from {', '.join(SUITES)}")
    if min(given.scale, given.runs, given.timeout, given.soak) <= 0:
        parser.error("--scale, --runs, --timeout and --soak must be positive")
    if given.publish and (given.queries or given.scale != 1):
        parser.error("the goals are set for every query at scale 1: use --publish without --queries or --scale")

    logging.basicConfig(format="%(message)s", level=logging.INFO)
    if "cluster" in given.suites and not nodes.is_isolated():
        if not (prefix := nodes.isolating()):
            parser.error("the suite cluster needs a network namespace, with unshare and ip")
        with cache.exclusive(), running_peer():  # it may have to be downloaded first
            pass
        os.execvp(prefix[0], [*prefix, sys.executable, "-m", "benchmarks", *sys.argv[1:]])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that the servers stop
    options = Options(given.scale, given.runs, given.queries, given.timeout, given.soak)
    with cache.exclusive(), Bench(options) as bench:
        print(report.setting(bench), end="\n\n", flush=True)
        goals = []
        for name in given.suites or USUAL:
            faults = len(bench.faults)
            section = measure(bench, name)
            if len(bench.faults) > faults:
                log.error("%s had a fault, so its figures do not count", name)
                continue
            goals += [(name, goal) for goal in section.goals]
            if given.publish:
                page.publish(name, section)
        if goals:
            print(f"## Goals\n\n{report.goals(goals)}\n")
        for fault in bench.faults:
            print(f"**Fault:** {fault}\n")
        return bool(bench.faults)


sys.exit(main())
