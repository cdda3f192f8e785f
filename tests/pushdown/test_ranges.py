"""Whole rows, samples, system columns and functions that return records."""

import pytest
from support.oracle import LEVELS, Twins, answer, level

SCRIPT = """
CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE TABLE lk (id int, k int, n numeric(6,2), f float8, t text, at timestamptz);
INSERT INTO lk VALUES (1, 1, 1.5, 0, 'a "b"', '2024-01-01'), (2, 1, 1.5, '-0', '', NULL),
  (3, NULL, NULL, 'NaN', 'é', NULL), (3, NULL, NULL, 'NaN', 'é', NULL),
  (4, 9, 0, NULL, NULL, '2020-02-29'), (NULL, NULL, NULL, NULL, NULL, NULL);
CREATE TABLE big AS SELECT n AS id, n % 5 AS k, n / 7.0::float8 AS f, date '2020-01-01' + n % 99 AS d,
  timestamptz '2024-01-01' + n * interval '1.5 s' AS at, 'x' || n % 3 AS t FROM generate_series(1, 4000) n;
CREATE TABLE lo (id int PRIMARY KEY, gone int, name varchar(5), tags text[]);
ALTER TABLE lo DROP gone;
INSERT INTO lo VALUES (1, 'one', '{a,NULL}'), (2, NULL, NULL), (7, 'seven', '{}');
CREATE TABLE moody AS SELECT n AS id, 'ok'::mood AS m FROM generate_series(1, 2) n;
CREATE TABLE many AS SELECT n AS id FROM generate_series(1, 2000) n;
CREATE VIEW lv AS SELECT id, t AS label FROM lk;
CREATE VIEW odd AS SELECT id FROM lo, XMLTABLE('/a' PASSING '<a/>' COLUMNS n FOR ORDINALITY);
"""
FULL = [
    "SELECT count(x), count(x.*), count(DISTINCT x), count(DISTINCT (k, n)), count(DISTINCT (k, f)) FROM lk x",
    "SELECT lo.id, count(x), count(DISTINCT x), count(DISTINCT (x.k, x.t)) FROM lo LEFT JOIN lk x"
    " ON x.k = lo.id GROUP BY 1",
    "SELECT count(lo), count(lk), count(DISTINCT (lo.id, lk.t)) FILTER (WHERE lk.id > 1)"
    " FROM lo FULL JOIN lk USING (id)",
    "SELECT id, count(lk) OVER (PARTITION BY k) FROM lk",
    "SELECT id, lk IS NULL, lk IS NOT NULL FROM lk",
    "SELECT lk.id FROM lk LEFT JOIN lo ON lo.id = lk.k WHERE lo IS NULL",
    "SELECT count(s) FROM (SELECT k FROM lk GROUP BY k) s",
    "SELECT id FROM lk WHERE (k, t) IN ((1, ''), (9, NULL)) OR (id, k) > (3, 1)",
    "SELECT id FROM lk WHERE (id, k) IN (SELECT id, id FROM lo)",
    "SELECT m, lk.id FROM lk LEFT JOIN moody m ON m.id = lk.k",
    "SELECT lo.tableoid::regclass::text, lo.ctid, lk.id FROM lk JOIN lo ON lo.id = lk.k",
    "SELECT count(*) FROM lk JOIN odd USING (id)",
    'SELECT e.value, count(*) FROM lk JOIN jsonb_each_text(\'{"1": "a", "9": 2}\') e ON e.key::int = k GROUP BY 1',
    "SELECT k, count(*) FROM big JOIN many TABLESAMPLE BERNOULLI (30) REPEATABLE (1) USING (id) GROUP BY 1",
    "SELECT count(*) FROM big, lo TABLESAMPLE SYSTEM (100)",
    'SELECT (SELECT max(name COLLATE "C") FROM lo WHERE id = k), count(*) FROM lk GROUP BY 1 HAVING count(*) > 1',
    "SELECT lo.*, (SELECT max(id) FROM lk WHERE k = lo.id), count(*) FROM lo, lk GROUP BY lo.id, 4",
    "WITH RECURSIVE r(n) AS (SELECT id FROM lo UNION ALL SELECT n % 3 + 1 FROM r WHERE n < 9)"
    " CYCLE n SET seen USING path SELECT r.n, seen, count(*) FROM r JOIN lk ON k = r.n GROUP BY 1, 2",
]
PUSHED = [
    "SELECT DISTINCT (k, n, 1), t FROM lk ORDER BY 1, 2",
    "WITH RECURSIVE r(n) AS (SELECT max(k) FROM lk UNION ALL SELECT n - 4 FROM r WHERE n > 0) SEARCH DEPTH FIRST BY n"
    " SET path SELECT *, to_json(path) FROM r ORDER BY path",
    "SELECT x, to_jsonb(x), row_to_json(x) FROM lk x ORDER BY id LIMIT 5",
    "SELECT lk, lo, to_json(lo), to_json(lk) FROM lo FULL JOIN lk USING (id)",
    'SELECT json_agg(t ORDER BY k) FROM (SELECT k, sum(n) AS "a ""b\\", 1 AS t, count(*) FROM lk GROUP BY k) t',
    "SELECT s, to_json(s) FROM lo LEFT JOIN (SELECT k, max(id) FROM lk GROUP BY k) s(a) ON s.a = lo.id",
    "WITH c AS (SELECT k, count(*) AS true FROM lk GROUP BY k) SELECT row_to_json(a), b FROM c a JOIN c b USING (k)",
    "SELECT to_json(lv) FROM lv JOIN lo USING (id)",
    "SELECT to_json(lo), (SELECT json_agg(x ORDER BY x.id) FROM lk x WHERE x.k = lo.id) FROM lo JOIN lk USING (id)",
    "SELECT to_jsonb(lo), count(*) FROM lo JOIN lk ON lk.k = lo.id GROUP BY lo.id",
    "SELECT a, count(*) FROM lk a JOIN lk b USING (id) WHERE a IS NOT DISTINCT FROM b GROUP BY a",
    "SELECT e.key, e.ordinality FROM (SELECT max(id) m FROM lk) s, json_each(to_json(s)) WITH ORDINALITY e",
]


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    made = Twins(moor, tmp_path_factory.mktemp("ranges"), SCRIPT.partition("CREATE VIEW")[0], ["lk", "big"], 500)
    made.both("".join(SCRIPT.partition("CREATE VIEW")[1:]))
    yield made
    made.drop()


@pytest.mark.parametrize("sql", FULL + PUSHED)
def test_same_answer(twins, sql):
    assert twins.check(sql, levels=LEVELS[:2]).rows
    assert level(twins.moored, sql, analyze=True) in (["full"] if sql in FULL else ["full", "partial"])


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT to_json(j) FROM (lk JOIN lo USING (id)) j",
        "WITH RECURSIVE r(m) AS (SELECT max(k) FROM lk UNION ALL SELECT m - 4 FROM r WHERE m > 0)"
        " SEARCH BREADTH FIRST BY m SET path SELECT m FROM r ORDER BY path",
        "SELECT count(lk.tableoid) FROM lk JOIN lo USING (id)",
    ],
)
def test_what_is_left_to_postgresql(twins, sql):
    assert twins.check(sql).rows
    assert level(twins.moored, sql) == "table-scan"


def test_a_subquery_that_is_repeated_from_group_by(twins, cluster):
    """From version 18 on, the tree says that it is the same one."""
    key = "(SELECT min(id) FROM lo) + k % 2"
    sql = f"SELECT name FROM lo, lk GROUP BY lo.id, {key} HAVING {key} > 0"
    assert twins.check(sql).rows
    assert level(twins.moored, sql) == ("full" if cluster.major >= 18 else "table-scan")


def sample(twins, sql, params=None, cap="full"):
    twins.moored.execute(f"SET pgmoor.pushdown = {cap}")
    result = answer(twins.moored, sql, params)
    twins.moored.execute("RESET pgmoor.pushdown")
    assert not result.sqlstate
    return {int(row[0]) for row in result.rows}


@pytest.mark.parametrize("method", ["BERNOULLI", "system"])
def test_a_sample_of_an_attached_table(twins, method):
    sql = f"SELECT b.a FROM ONLY big AS b (a) TABLESAMPLE {method} ($1) WHERE a > 2000"
    first, second, third = (sample(twins, sql, [25], cap) for cap in LEVELS)
    assert all(350 < len(each) < 650 and min(each) > 2000 for each in (first, second, third))
    assert first != second
    assert [len(sample(twins, sql, [percent])) for percent in (0, 100)] == [0, 2000]
    assert level(twins.moored, sql, analyze=True, params=[25]) == "full"


def test_a_sample_is_drawn_once(twins):
    sql = "WITH s AS (SELECT id FROM big TABLESAMPLE BERNOULLI (50)) SELECT count(*) FROM (TABLE s EXCEPT TABLE s) t"
    assert sample(twins, sql) == {0}
    assert level(twins.moored, sql) == "full"
    assert level(twins.moored, "SELECT count(*) FROM big WHERE random() < 0.5") == "table-scan"  # setseed() decides


def test_a_repeatable_sample_is_the_same_at_every_level(twins):
    sql = "SELECT big.id FROM big TABLESAMPLE BERNOULLI ({}) REPEATABLE ({})"
    first, *others = (sample(twins, sql.format(25, 7), cap=cap) for cap in LEVELS)
    assert others == [first, first]
    assert 850 < len(first) < 1150
    assert first != sample(twins, sql.format(25, 8))
    assert [len(sample(twins, sql.format(percent, 7))) for percent in (0, 100)] == [0, 4000]
    assert level(twins.moored, sql.format(25, 7), analyze=True) == "full"


@pytest.mark.parametrize(
    "clause", ["SYSTEM (101)", "BERNOULLI (NULL)", "SYSTEM (1) REPEATABLE (NULL)", "SYSTEM (1, 2)"]
)
def test_bad_arguments_are_postgresqls_errors(twins, clause):
    assert twins.check(f"SELECT count(*) FROM big TABLESAMPLE {clause}").sqlstate
