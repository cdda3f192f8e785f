"""Generated queries against plain PostgreSQL. PGMOOR_FUZZ=first:last runs those seeds, a hundred queries each."""

import os
import re
from collections import Counter

import pytest
from support.generator import LAKE, Generator, data_sql
from support.oracle import Twins, answer, unordered

FIRST, LAST = map(int, os.environ.get("PGMOOR_FUZZ", "1:3").split(":"))
QUERIES = 100


def outcome(connection, sql):
    """Without type modifiers: PostgreSQL itself reports different ones before and after it folds a CASE."""
    result = answer(connection, sql)
    result = result._replace(columns=[column[:2] for column in result.columns])
    return result if re.search(r"\) z ORDER BY x0[^()]*$", sql) else unordered(result)


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_generated_queries(moor, tmp_path, seed):
    check_seed(moor, tmp_path, seed)


def check_seed(moor, tmp_path, seed):
    outcomes, differences = Counter(), []
    with Twins(moor, tmp_path, data_sql(seed), LAKE) as twins:
        twins.both("SET jit = off")
        for number in range(seed * QUERIES, (seed + 1) * QUERIES):
            sql = Generator(number).statement()
            expected = outcome(twins.plain, sql)
            # The rules matter most, and a capped level costs several times more to run.
            for cap in ("full", *{0: ["partial"], 1: ["scan"]}.get(number % 10, [])):
                twins.moored.execute(f"SET pgmoor.pushdown = {cap}")
                actual = outcome(twins.moored, sql)
                if actual == expected:
                    outcomes["error" if expected.sqlstate else "rows"] += 1
                elif all((result.sqlstate or "22").startswith("22") for result in (actual, expected)) and (
                    actual.sqlstate or expected.sqlstate
                ):
                    outcomes["an error in a row that a plan may skip"] += 1
                else:
                    differences.append(f"query {number} at {cap}: {sql}\n  {expected}\n  {actual}")
    assert not differences, "\n".join(differences)
    assert outcomes["rows"] > 0.9 * outcomes.total(), outcomes
