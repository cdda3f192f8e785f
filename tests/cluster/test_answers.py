"""With every query split over three nodes, the answers are still PostgreSQL's."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from pushdown.conftest import CASES
from pushdown.test_cases import cases
from support.generator.rounds import Round, Tally
from support.oracle import Twins, explain
from support.servers import wait_until

from benchmarks.nodes import working

FIRST, LAST = map(int, os.environ.get("PGMOOR_FUZZ", "1:1").split(":"))
TABLES = """
CREATE TABLE a AS SELECT n AS id, n % 7 AS k, nullif(n % 5, 0)::int8 AS j, (n % 11 / 4.0)::numeric(6,2) AS x,
  chr(97 + n % 4) AS t, (n % 9)::float8 AS f FROM generate_series(1, 90) n;
CREATE TABLE b AS SELECT n AS id, nullif(n % 6, 1)::int2 AS k, (n % 8 / 2.0)::numeric(9,1) AS x, chr(97 + n % 6) AS t
  FROM generate_series(1, 60) n;
CREATE TABLE c AS SELECT n AS k, 'name ' || n AS name FROM generate_series(0, 8) n"""

# Each with words that its plan must have.
SHAPES = {
    "SELECT count(*), sum(j), avg(x), avg(f), min(t), bool_or(k > 5) FROM a": "to each reader",
    "SELECT count(*), sum(j), max(x) FROM a WHERE id < 0 OR k + 1 < 0": "Split Tables: a",
    "SELECT t, count(j) FILTER (WHERE k > 2), stddev(x) FROM a GROUP BY t": "partitioned by t",
    "SELECT t, count(DISTINCT k), string_agg(id::text, ',' ORDER BY id) FROM a GROUP BY t": "partitioned by t",
    "SELECT t, k, grouping(t, k), count(*) FROM a GROUP BY ROLLUP (t, k)": "aggregate",
    "SELECT id FROM a ORDER BY x DESC, id LIMIT 5 OFFSET 3": "top-N",
    "SELECT x FROM a ORDER BY x FETCH FIRST 3 ROWS WITH TIES": "top-N",
    "SELECT DISTINCT ON (k) k, id FROM a ORDER BY k, x, id": "top-N",
    "SELECT name, sum(x) FROM a JOIN c USING (k) GROUP BY name": "Broadcast from PostgreSQL: c",
    "SELECT a.id, b.id FROM a JOIN b ON a.j = b.k": "partitioned by j",
    "SELECT count(*) FROM a JOIN b USING (x)": "partitioned by x",
    "SELECT count(*) FROM a JOIN b USING (k) JOIN a a2 ON a2.id = b.id JOIN c ON c.k = a2.k": "partitioned by id",
    "SELECT count(*) FROM a JOIN b ON a.id < b.id": "to each reader",
    "SELECT a.id, b.id FROM a LEFT JOIN b ON a.j = b.k AND b.id < 9": "partitioned by k",
    "SELECT name, count(id) FROM c LEFT JOIN b USING (k) GROUP BY name": "partitioned by k",
    "SELECT a.id, b.id FROM a FULL JOIN b ON a.j = b.k AND a.id = b.id": "partitioned by",
    "SELECT name FROM c WHERE NOT EXISTS (SELECT FROM b WHERE b.k = c.k)": "partitioned by k",
    "SELECT id FROM a WHERE x < (SELECT avg(x) FROM b WHERE b.k = a.j)": "partitioned by j",
    "SELECT id, (SELECT count(*) FROM b WHERE b.t = a.t) FROM (SELECT * FROM a ORDER BY x, id) a": "Whole Tables: b",
    "SELECT id FROM a WHERE k NOT IN (SELECT k FROM b WHERE id > 58)": "to each reader",
    "SELECT id, rank() OVER (PARTITION BY t ORDER BY x) FROM a": "partitioned by t",
    "SELECT id, sum(x) OVER (ORDER BY id) FROM a": "window",
    "SELECT t FROM b EXCEPT SELECT t FROM a": "partitioned by t",
    "SELECT k, count(*) FROM (SELECT k FROM a UNION ALL SELECT k FROM c) u GROUP BY k": "to one task",
    "WITH w AS (SELECT k, sum(x) s FROM a GROUP BY k) SELECT * FROM w WHERE s = (SELECT max(s) FROM w)": "Split",
    # Whichever row the LIMIT picks, every task must get the same.
    "SELECT count(*) FROM a JOIN (SELECT id % 3 AS r FROM b LIMIT 1) one ON a.id % 3 = r": "top-N",
    "SELECT to_hex(sum(id)) FROM a GROUP BY k": "Pushdown: partial",
}


@pytest.fixture(scope="module")
def shapes(moor, tmp_path_factory):
    with Twins(moor, tmp_path_factory.mktemp("shapes"), TABLES, ["a", "b"]) as made:
        yield made


@pytest.mark.parametrize("sql", SHAPES)
def test_each_shape_is_split(shapes, sql):
    assert shapes.check(sql).sqlstate is None
    assert SHAPES[sql] in explain(shapes.moored, sql)
    plan = explain(shapes.moored, sql, "ANALYZE")
    assert "RAY_CLUSTER" in plan and "Tasks: 3" in plan and "Bytes to Gateway" in plan, plan


def test_a_small_table_is_broadcast_and_a_small_query_stays_here(shapes):
    sql = "SELECT count(*) FROM a JOIN b USING (k)"
    with shapes.moored.transaction():
        shapes.moored.execute("SET LOCAL pgmoor.distribute = always")
        shapes.check(sql)
        assert "Whole Tables: b" in explain(shapes.moored, sql)
        shapes.moored.execute("SET LOCAL pgmoor.distribute = auto")
        assert "RAY_CLUSTER" not in explain(shapes.moored, sql)


def test_local_rows_are_the_callers_own_and_statements_take_the_result(shapes):
    with shapes.plain.transaction(force_rollback=True), shapes.moored.transaction(force_rollback=True):
        shapes.both("UPDATE c SET name = 'mine' WHERE k < 3")
        shapes.both("CREATE TABLE kept AS SELECT name, count(*) FROM a JOIN c USING (k) GROUP BY name")
        shapes.both("INSERT INTO kept SELECT t, count(*) FROM b GROUP BY t")
        assert len(shapes.check("TABLE kept").rows) == 11


@pytest.fixture
def losing_a_node(nodes, moor):
    """One is killed in mid-task, and replaced."""
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(lambda: nodes.replace(wait_until(lambda: working(nodes.raylets), 60)[0]))
        yield
        killing.result()


def test_the_known_cases(moor, tmp_path, losing_a_node):
    with Twins(moor, tmp_path, (CASES / "rows.sql").read_text(), ["lk"]) as twins:
        for case in (*cases("same_answer.sql"), *cases("same_error.sql")):
            if "current_schema" not in case.values[0]:
                twins.check(case.values[0])


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_generated_queries(moor, tmp_path, losing_a_node, seed):
    tally = Tally()
    with Round(moor, tmp_path, seed, tally, "tiny") as playing:
        playing.play(range(50))
    assert not tally.differences, "\n\n".join(tally.differences)
    assert not tally.shortfalls({"full or partial": 0.8})
