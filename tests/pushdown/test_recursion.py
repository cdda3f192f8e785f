"""PostgreSQL never starts a recursion whose branch is not taken, so that one need not end."""

import pytest
from support.oracle import level

START = "WITH RECURSIVE up(node, depth) AS (SELECT id, 1 FROM lk WHERE id = 1"
ENDLESS = f"{START} UNION ALL SELECT node, depth FROM up WHERE node > 0)"
BRANCH = "SELECT id FROM lk WHERE id IS NULL OR id > -99 OR id IN (SELECT node FROM up)"


@pytest.fixture(autouse=True)
def impatient(twins):
    twins.both("SET statement_timeout = '20s'")
    yield
    twins.both("RESET statement_timeout")


@pytest.mark.parametrize(
    "sql",
    [
        f"{ENDLESS} {BRANCH}",
        f"{ENDLESS} SELECT id FROM lk WHERE id IN (SELECT node FROM up) OR 1 = 1",
        f"{ENDLESS} SELECT CASE WHEN id < -99 THEN (SELECT max(node) FROM up) END FROM lk",
        f"{ENDLESS} SELECT coalesce(id % 1 + 1, id + 1, 0, (SELECT max(node) FROM up)) FROM lk",
        f"{ENDLESS} SELECT sum(id + (SELECT max(node) FROM up)) FILTER (WHERE id < -99) FROM lk",
        f"{START} UNION SELECT node, depth + 1 FROM up WHERE node > 0) {BRANCH}",
        f"{START} UNION ALL SELECT node, node + 1 FROM up WHERE depth < 5) {BRANCH}",
        f"{START} UNION ALL SELECT node, depth + 1 FROM up LEFT JOIN lk ON depth < 5 AND id = node) {BRANCH}",
    ],
)
def test_an_endless_recursion_in_a_branch_that_is_not_taken(twins, sql):
    assert twins.check(sql).rows


@pytest.mark.parametrize(
    "sql",
    [
        f"{START} UNION SELECT id, depth FROM up JOIN lk ON id = node + 1) {BRANCH}",
        f"{START} UNION ALL SELECT id, depth + 1 FROM up JOIN lk ON id = node WHERE depth < 5) {BRANCH}",
        f"{START} UNION ALL SELECT id, depth FROM up JOIN lk ON id = node + 1) "
        "SELECT coalesce((SELECT max(node) FROM up), 0)",
    ],
)
def test_one_that_must_end_or_must_run_is_pushed_down(twins, sql):
    assert twins.check(sql).rows
    assert level(twins.moored, sql) == "full"
