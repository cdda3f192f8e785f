"""Shapes that defer, guard or rewrite columns, nested at random. DuckDB gives PostgreSQL's rows, and no error."""

import random

import pytest
from support.oracle import Twins, explain

SCRIPT = """
CREATE TABLE a AS SELECT i AS id, nullif(i % 5, 3) AS k, nullif(i * 7 % 4, 1) AS v FROM generate_series(1, 12) i;
CREATE TABLE b AS SELECT i AS id, nullif(i % 4, 2) AS k, i % 3 AS v FROM generate_series(0, 5) i"""
# Each has the columns of the tables, and fails on no row.
SHAPES = (
    "SELECT id, k + 1 AS k, coalesce(v - 1, 2) AS v FROM {0} x",
    "SELECT id + 0 AS id, greatest(k, v) AS k, CASE WHEN v <> 0 THEN id / v END AS v FROM {0} x",
    "SELECT id, k, (v <> 0 AND id / v > 2 OR k IS NULL)::int AS v FROM {0} x",
    "SELECT * FROM {0} x WHERE CASE WHEN v <> 0 THEN id / v END > 1 OR k + 1 > 1",
    "SELECT * FROM {0} x WHERE id + k > 2 AND v IS NOT NULL",
    "SELECT x.id, y.k, x.v + y.v AS v FROM {0} x JOIN {1} y ON x.k = y.id AND x.id + 1 > y.v",
    "SELECT x.id, y.k, y.v FROM {0} x LEFT JOIN {1} y ON x.k = y.k AND x.v + y.v < 4",
    "SELECT y.id, x.k, y.v FROM {0} x FULL JOIN {1} y ON x.id = y.id + 2",
    "SELECT x.id, y.k, y.v FROM {0} x, LATERAL (SELECT k, v + x.v AS v FROM {1} z WHERE z.id = x.k) y",
    "SELECT * FROM {0} x WHERE EXISTS (SELECT FROM {1} y WHERE y.k = x.k AND y.v + x.v > 0)",
    "SELECT id, k, CASE WHEN v <> 0 THEN (id / v IN (SELECT id FROM {1} y))::int END AS v FROM {0} x",
    "SELECT id, k, coalesce(v, (SELECT y.v FROM a y WHERE y.id = x.k)) AS v FROM {0} x",
    "SELECT min(id) AS id, k, (sum(id / v) FILTER (WHERE v <> 0))::int AS v FROM {0} x GROUP BY k",
    "SELECT id, k, (sum(v) OVER (PARTITION BY k))::int AS v FROM {0} x",
    "SELECT id, k, n::int AS v FROM (SELECT id, k, row_number() OVER (PARTITION BY k ORDER BY id DESC) AS n"
    " FROM {0} x) y WHERE n = 1",
    "SELECT * FROM {0} x UNION ALL SELECT * FROM {1} y",
    "SELECT * FROM {0} x ORDER BY id, k, v LIMIT 7",
)


@pytest.fixture(scope="module")
def tables(moor, tmp_path_factory):
    with Twins(moor, tmp_path_factory.mktemp("nesting"), SCRIPT, ["a"]) as made:
        yield made


def nested(draw, depth, table):
    if not depth:
        return table
    inputs = nested(draw, depth - 1, table), nested(draw, draw.randrange(depth), draw.choice("ab"))
    return f"({draw.choice(SHAPES).format(*inputs)})"


@pytest.mark.parametrize("seed", range(15))
def test_nested_shapes(tables, seed):
    sql = f"SELECT * FROM {nested(random.Random(seed), 3, 'a')} t"
    assert tables.check(sql).sqlstate is None
    plan = explain(tables.moored, sql, "ANALYZE")
    assert "Pushdown: full" in plan or "a branch that may not be taken" in plan, plan
    assert "deeply nested" not in plan
