"""Measure pgmoor beside its peers, check its answers, and print Markdown tables."""

import argparse
import logging
import pkgutil
import signal
import sys
from importlib import import_module

from benchmarks import cache, report, suites
from benchmarks.bench import Bench, Options

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor (default: 1)")
    parser.add_argument("--runs", type=int, default=5, help="warm runs of each measurement (default: 5)")
    parser.add_argument("--queries", type=numbers, default=[], metavar="3,5", help="only these queries")
    parser.add_argument("--timeout", type=int, default=30, metavar="SECONDS", help="for a statement (default: 30)")
    given = parser.parse_args()
    if unknown := [name for name in given.suites if name not in SUITES]:
        parser.error(f"no suite named {unknown[0]}: choose from {', '.join(SUITES)}")
    if min(given.scale, given.runs, given.timeout) <= 0:
        parser.error("--scale, --runs and --timeout must be positive")

    logging.basicConfig(format="%(message)s", level=logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that the servers stop
    with cache.exclusive(), Bench(Options(given.scale, given.runs, given.queries, given.timeout)) as bench:
        print(report.setting(bench), end="\n\n", flush=True)
        for name in given.suites or SUITES:
            suite = import_module(f"{suites.__name__}.{name}")
            print(f"## {name}\n\n{suite.__doc__}", end="\n\n", flush=True)
            for block in suite.run(bench):
                print(block, end="\n\n", flush=True)
        for fault in bench.faults:
            print(f"**Fault:** {fault}\n")
        return bool(bench.faults)


sys.exit(main())
