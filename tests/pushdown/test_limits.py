"""A top-N reads little: of an indexed local table, of rows that tie, and of a subquery's keys."""

import pytest
from support.oracle import Twins, explain

ROWS = """
CREATE TABLE lo AS SELECT i AS id, i / 3000 AS shelf, repeat('x', 20) || i AS note FROM generate_series(1, 400000) i;
ALTER TABLE lo ADD PRIMARY KEY (id);
CREATE INDEX ON lo (shelf);
ANALYZE lo;
CREATE TABLE lk AS SELECT i AS n, 1 + i * 7 AS id, i % 3 AS k, (ARRAY['é', 'Чай', 'z', 'Z'])[1 + i % 4] || i % 9 AS s
FROM generate_series(0, 9999) i"""


@pytest.fixture(scope="module")
def moor(libc_moor):
    return libc_moor


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    with Twins(moor, tmp_path_factory.mktemp("limits"), ROWS, ["lk"], row_group_size=2000) as made:
        yield made


@pytest.mark.parametrize(
    ("sql", "fills"),
    [
        ("SELECT id, note, n FROM lo JOIN lk USING (id) ORDER BY lo.id LIMIT 20 OFFSET 5", True),
        ("SELECT id, note, n FROM lo LEFT JOIN lk USING (id) ORDER BY lo.id DESC LIMIT 9 OFFSET 1", True),
        ("SELECT id, note, n FROM lo JOIN lk USING (id) ORDER BY shelf, n DESC LIMIT 20", True),
        ("SELECT shelf, count(note) FROM lo LEFT JOIN lk USING (id) GROUP BY 1 ORDER BY 1 LIMIT 1", True),
        ("SELECT id, note FROM lo WHERE NOT EXISTS (SELECT FROM lk WHERE lk.id = lo.id) ORDER BY id LIMIT 30", True),
        # The first rows have no match, or too few.
        ("SELECT id, note, n FROM lo JOIN lk USING (id) ORDER BY lo.id DESC LIMIT 20", False),
        ("SELECT id, note, n FROM lo JOIN lk USING (id) ORDER BY lo.id LIMIT 200 OFFSET 100", False),
        # The lake decides the order.
        ("SELECT id, note, n FROM lo JOIN lk USING (id) ORDER BY n DESC, lo.id LIMIT 20", False),
    ],
)
def test_a_limit_fetches_the_first_rows_of_a_local_table(twins, sql, fills):
    assert twins.check(sql).rows
    twins.moored.execute("SELECT pgmoor.clear_cache()")  # a copy of the table would be read instead
    assert ("count(filled)" in explain(twins.moored, sql, "VERBOSE")) is fills


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n, s FROM lk ORDER BY n / 50 DESC, s, n LIMIT 70 OFFSET 10",
        "SELECT n, s FROM lk ORDER BY k, s DESC, n LIMIT 5",  # thousands tie
        "SELECT k FROM lk ORDER BY k FETCH FIRST 2 ROWS WITH TIES",
        "SELECT n / 10 FROM lk ORDER BY 1 DESC FETCH FIRST 12 ROWS WITH TIES",
    ],
)
def test_duckdb_picks_the_rows_that_tie_on_the_keys_that_it_can_sort(twins, sql):
    assert twins.check(sql).rows
    plan = explain(twins.moored, sql, "VERBOSE")
    assert "rank() OVER" in plan and "Looked Up" not in plan, plan


@pytest.mark.parametrize(
    ("sql", "carried"),
    [
        ("SELECT count(*) FROM lo WHERE id < 4321 AND NOT EXISTS (SELECT FROM lk WHERE lk.id = lo.id)", True),
        ("SELECT sum(n), count(*) FROM lo LEFT JOIN lk USING (id) WHERE lo.id < 4321", True),
        ("SELECT sum((SELECT max(n) FROM lk WHERE lk.id = lo.id)) FROM lo WHERE id < 4321", True),
        ("SELECT count(*), count(note) FROM lk LEFT JOIN lo ON lo.id = lk.id AND lo.id < 4321", False),
        ("SELECT count(*) FROM lk WHERE NOT EXISTS (SELECT FROM lo WHERE lk.id = lo.id AND lo.id < 4321)", False),
        ("SELECT count(*) FROM lo WHERE id < 4321 AND id NOT IN (SELECT nullif(id, 7001) FROM lk)", False),
    ],
)
def test_a_keys_range_reaches_the_other_side(twins, sql, carried):
    twins.check(sql)
    twins.moored.execute("SELECT pgmoor.clear_cache()")
    assert ("4321" in explain(twins.moored, sql, "VERBOSE").partition("Pushdown SQL")[2].partition("\n")[0]) is carried
