"""Replays the queries of PostgreSQL's regression suite over attached tables, and fails on an unexplained difference."""

import argparse
import logging
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import platformdirs
from support.servers import Cluster, Moor

from pgmoor.server import binaries
from pgmoor.server.postgres import private_postgres
from regression import source
from regression.replay import explained, verdicts
from regression.replay.copies import Copies
from regression.replay.player import Player, connect

# The scripts that are about queries. The others are about DDL, storage or administration.
_TESTS = """
create_aggregate date time timetz timestamp timestamptz interval horology
boolean char name varchar text int2 int4 int8 oid float4 float8 bit numeric uuid enum money strings numerology
regex expressions unicode select select_distinct select_distinct_on select_implicit select_having subselect union case
join aggregates arrays groupingsets window with limit tsrf rowtypes rangefuncs json jsonb functional_deps equivclass
incremental_sort memoize domain polymorphism rangetypes inherit partition_join partition_aggregate
insert update delete hash_func select_into create_view create_function_sql updatable_views select_views matview rules
collate collate.icu.utf8 generated identity misc_functions tsearch jsonb_jsonpath xml returning fast_default
"""
_FIRST = "test_setup"
# Later scripts read what these make.
_SHARED = {_FIRST, "create_aggregate", "date", "time", "timetz", "timestamp", "timestamptz", "interval"}
_SHOWN_ROWS = 4


def main():
    parser = argparse.ArgumentParser(prog="python -m regression.replay", description=__doc__)
    parser.add_argument("tests", nargs="*", default=_TESTS.split(), help="the suite's scripts, such as join")
    parser.add_argument("--verbose", action="store_true", help="also show undecided queries and tables left local")
    parser.add_argument("--cache", type=Path, default=platformdirs.user_cache_path("pgmoor-regression"))
    arguments = parser.parse_args()
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # it warns of time zones that only PostgreSQL knows
    suite = source.suite(arguments.cache.absolute(), binaries.find(None))
    if unknown := [test for test in arguments.tests if not (suite / "sql" / f"{test}.sql").exists()]:
        parser.error(f"the suite has no script named {unknown[0]}")
    entries, levels, judged = explained.listed(), Counter(), Counter()
    for outcome in _outcomes(suite, dict.fromkeys([_FIRST, *arguments.tests]), arguments.verbose):
        verdict = outcome.verdict
        if not verdict and explained.reason(outcome, entries):
            verdict = "explained"
        levels[outcome.level] += 1
        judged[verdict] += 1
        if not verdict or (arguments.verbose and verdict == verdicts.UNSETTLED):
            _show(outcome)
    print(f"{levels.total()} comparisons. Planned levels: {', '.join(f'{n} {name}' for name, n in levels.items())}.")
    for verdict, count in judged.most_common():
        print(f"{count:7} {verdict or 'UNEXPLAINED'}")
    return 1 if judged[None] else 0


def _outcomes(suite, tests, verbose):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pgmoor-replay-")))
        folder.chmod(0o755)  # the server is another user if this is root
        postgres = stack.enter_context(private_postgres(folder / "postgres", {"fsync": "off"}))
        moor = Moor(folder, Cluster(postgres).create_database())
        stack.callback(moor.stop)
        direct = stack.enter_context(connect(moor.direct_url, 60, timezone="UTC", search_path="script,public"))
        direct.execute("CREATE TABLE public.one_row AS SELECT 1 AS one_row")
        copies = Copies(direct, stack.enter_context(connect(moor.url, 60)), folder)
        for test in tests:
            print(f"# {test}", file=sys.stderr, flush=True)
            direct.execute("CREATE SCHEMA script")
            yield from Player(moor, copies, "public" if test in _SHARED else "script,public").play(suite, test)
            copies.drop_all()
            direct.execute("DROP SCHEMA script CASCADE")
        if verbose:
            for table, why in copies.left_local.items():
                print(f"{table} stayed local: {why}")


def _show(outcome):
    print(f"--- {outcome.test}.sql:{outcome.line}: {outcome.verdict or 'UNEXPLAINED'}")
    print(f"{' '.join(outcome.sql.split())}\nattached: {', '.join(outcome.attached)}; level: {outcome.level}")
    expected, got = outcome.expected, outcome.got
    for name, one, other in ("PostgreSQL", expected, got), ("pgmoor", got, expected):
        if one.sqlstate:
            print(f"{name}: error {one.sqlstate}", flush=True)
            continue
        own_rows = list(Counter(one.rows) - Counter(other.rows)) or one.rows
        columns = f" with {one.columns}" if other.columns and one.columns != other.columns else ""
        print(f"{name}: {len(one.rows)} rows{columns}, such as {own_rows[:_SHOWN_ROWS]!s:.500}", flush=True)


sys.exit(main())
