"""Runs PostgreSQL's regression suite through the gateway and around it, and fails on any unlisted difference."""

import argparse
import re
import sys
import time
from collections import Counter
from pathlib import Path

import platformdirs

from pgmoor.server import binaries
from regression import differences, runs, source

MODES = {"plain": ("around", "through"), "forced": ("forced-around", "forced-through")}


def main():
    parser = argparse.ArgumentParser(prog="python -m regression", description=__doc__)
    parser.add_argument("runs", nargs="*", help=f"of {', '.join(runs.RUNS)}; the others' last results are reused")
    parser.add_argument("--tests", nargs="+", default=(), help="in place of the whole schedule; begin with test_setup")
    parser.add_argument("--cache", type=Path, default=platformdirs.user_cache_path("pgmoor-regression"))
    arguments = parser.parse_args()
    if unknown := set(arguments.runs) - set(runs.RUNS):
        parser.error(f"there is no run named {unknown.pop()}")
    suite = source.suite(arguments.cache.absolute(), binaries.find(None))
    results = suite.with_name(f"{suite.name}-{'some' if arguments.tests else 'all'}")
    chosen = arguments.runs or [*runs.RUNS]
    for name in chosen:
        started = time.monotonic()
        runs.run(name, suite, results / name, arguments.tests)
        summary = (results / name / "summary").read_text()
        failed = re.findall(r"(\S+) +\.\.\. (?:FAILED|failed)", summary) + re.findall(
            r"not ok \d+ +[-+] (\S+)", summary
        )
        print(f"{name} ({time.monotonic() - started:.0f} s) differs from upstream in: {' '.join(failed) or 'nothing'}")
    unlisted = 0
    for mode, pair in MODES.items():
        if set(pair) & set(chosen) and all((results / name).exists() for name in pair):
            unlisted += _compare(mode, *(results / name for name in pair))
    print(f"The outputs are in {results}.")
    return 1 if unlisted else 0


def _compare(mode, around, through):
    listed, causes, unequal = differences.exceptions(), Counter(), set()
    for difference in differences.between(around, through):
        cause = differences.cause(difference, mode, listed)
        causes[cause] += 1
        unequal.add(difference.test)
        if not cause:
            print(f"--- {mode}: {difference.test}\n{difference.lines}", end="")
    total = len([*around.glob("*.out")])
    print(f"{mode}: {total - len(unequal)} of {total} tests give the same output through the gateway as around it")
    for cause, count in causes.items():
        print(f"  {count} differences: {cause or 'NOT LISTED'}")
    return causes[None]


sys.exit(main())
