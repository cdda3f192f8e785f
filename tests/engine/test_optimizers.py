"""The optimizers that are on give the rows that DuckDB gives without them, on tables and on Parquet, with threads."""

import random

import duckdb
import pytest

from pgmoor.engine.worker import optimizers
from pgmoor.engine.worker.database import DuckDatabase

TABLES = {
    "a": "SELECT i::INT id, nullif(i % 40, 7)::INT k, nullif(i % 11, 3)::INT v, 's' || i % 13 s FROM range(5000) t(i)",
    "b": "SELECT i::INT id, nullif(i % 50, 9)::INT k, nullif(i * 5 % 7, 2)::INT v, 's' || i % 5 s FROM range(60) t(i)",
}
# Each has the columns of the tables, so that they nest.
SHAPES = (
    "SELECT * FROM {0} WHERE v > 50",
    "SELECT * FROM {0} WHERE (k IN (1, 2, 3, 5, 8, 13, 21, 34) OR v IS NULL) AND s LIKE 's%' AND id <> 3",
    "SELECT id, k, v + k AS v, s FROM {0} WHERE NOT (v < 2 AND k > 3)",
    "SELECT id, coalesce(k, 0) k, (v + k) * (v + k) % 9 v, s FROM {0}",
    "SELECT x.id, y.k, y.v, x.s FROM {0} x JOIN {1} y ON x.k = y.id",
    "SELECT y.id, x.k, y.v, x.s FROM {0} x JOIN {0} y ON x.k = y.id AND x.v <> y.v",
    "SELECT x.id, y.k, coalesce(y.v, -1) v, x.s FROM {0} x LEFT JOIN {1} y ON x.k = y.id AND y.v > 1",
    "SELECT x.id, y.k, x.v, y.s FROM {0} x LEFT JOIN {1} y ON x.k = y.id WHERE y.v > 1",
    "SELECT x.* FROM {0} x LEFT JOIN {1} y ON x.k = y.id WHERE y.id IS NULL",
    "SELECT x.* FROM {0} x LEFT JOIN (SELECT k FROM {1} GROUP BY k) y ON x.k = y.k",
    "SELECT x.id, y.k, x.v, y.s FROM {0} x FULL JOIN {1} y ON x.id = y.id + 30",
    "SELECT * FROM {0} x WHERE EXISTS (FROM {1} y WHERE y.k = x.k AND y.v <> x.v)",
    "SELECT * FROM {0} x WHERE NOT EXISTS (FROM {1} y WHERE y.id = x.k)",
    "SELECT * FROM {0} WHERE k NOT IN (SELECT v FROM {1} WHERE v < 4) OR v = 1",
    "SELECT * FROM {0} WHERE k IN (SELECT x.k FROM b x, b y WHERE x.k = y.k AND x.v <> y.v)",
    "SELECT id, k, (SELECT count(*)::INT FROM {1} y WHERE y.k = x.k) v, s FROM {0} x",
    "SELECT * FROM {0} x WHERE v >= (SELECT max(v) FROM {0} y WHERE y.k = x.k)",
    "SELECT min(id) id, k, count(DISTINCT v)::INT v, max(s) s FROM {0} GROUP BY k HAVING count(*) > 0",
    "SELECT min(id) id, k, avg(v)::INT + count(v)::INT v, max(s) s FROM {0} GROUP BY k",
    "SELECT count(*)::INT id, k, max(v) v, s FROM {0} GROUP BY ROLLUP (k, s)",
    "SELECT count(*)::INT id, x.k, y.id v, min(x.s) s FROM {0} x JOIN {1} y ON x.k = y.id GROUP BY x.k, y.id",
    "SELECT count(*)::INT id, min(k) k, max(v) v, min(s) s FROM {0}",
    "SELECT id, k, max(v) OVER (PARTITION BY k) v, s FROM {0}",
    "SELECT * FROM {0} QUALIFY row_number() OVER (PARTITION BY k ORDER BY v, id, s) = 1",
    "SELECT * FROM {0} ORDER BY v DESC NULLS FIRST, id, k, s LIMIT 20",
    "SELECT * FROM {0} ORDER BY id, k, v, s LIMIT 20 OFFSET 3",
    "SELECT id, k, v, s FROM {0} UNION ALL SELECT k, id, v, s FROM {0}",
    "SELECT * FROM {0} EXCEPT SELECT * FROM {1}",
    "WITH w AS MATERIALIZED (FROM {0}) FROM w WHERE k = 1 UNION FROM w WHERE v = 2",
    "WITH w AS NOT MATERIALIZED (FROM {0}) SELECT x.* FROM w x, w y WHERE x.k = y.id AND y.v = 1",
    "SELECT id, k, u v, s FROM {0} x, (SELECT unnest([x.k, x.v]) u)",
)

# These are determined only over a table, where id is unique and ascending.
UNNESTED = (
    "SELECT * FROM {0} ORDER BY id DESC LIMIT 5",
    "SELECT * FROM {0} ORDER BY id LIMIT 5 OFFSET 4090",
    "SELECT id + 1, k, v, s FROM {0} LIMIT 5 OFFSET 2100",
    "SELECT x.id, y.k FROM {0} x JOIN (FROM {1} WHERE false) y ON x.k = y.id",
    "SELECT * FROM (FROM {0} WHERE k = 3) x JOIN {1} y ON x.k = y.id",
    "SELECT x.id, upper(y.s), y.k IS NULL AND y.v IS NULL FROM {0} x JOIN {1} y ON x.k = y.id",
)


def connect(folder):
    config = {"memory_limit": "500MB", "threads": 4, "autoinstall_known_extensions": False}
    connection = duckdb.connect(config=config)
    connection.execute("ATTACH ':memory:' AS small (ROW_GROUP_SIZE 2048); USE small")
    for name, sql in TABLES.items():
        connection.execute(f"CREATE TABLE {name} AS {sql}")
        connection.execute(f"COPY {name} TO '{folder}/{name}.parquet' (ROW_GROUP_SIZE 2048)")
        connection.execute(f"CREATE VIEW {name}_file AS FROM '{folder}/{name}.parquet'")
    return connection


def nested(draw, depth, tables):
    if not depth:
        return draw.choice(tables)
    inputs = nested(draw, depth - 1, tables), nested(draw, draw.randrange(depth), ("b", "b_file"))
    return f"({draw.choice(SHAPES).format(*inputs)})"


def rows(connection, sql, disabled):
    connection.execute(f"SET disabled_optimizers = '{disabled}'")
    return connection.execute(f"SELECT count(*), bit_xor(hash(t)), sum(hash(t)) FROM {sql} t").fetchall()


def differences(connection, queries):
    everything = ",".join(name for (name,) in connection.execute("SELECT name FROM duckdb_optimizers()").fetchall())
    unvetted = optimizers.unvetted(connection)
    plainly = everything.replace("filter_pushdown,", "", 1)  # which turns products into joins
    return [sql for sql in queries if rows(connection, sql, unvetted) != rows(connection, sql, plainly)]


def test_vetted_optimizers_change_no_rows(tmp_path):
    draw = random.Random(1)
    sources = (("a", "b"), ("a_file", "b_file"))
    queries = [f"({shape.format(*tables)})" for shape in SHAPES + UNNESTED for tables in sources]
    queries += [nested(draw, 2, ("a", "a_file")) for _ in range(50)]
    with connect(tmp_path) as connection:
        assert differences(connection, queries) == []


@pytest.mark.parametrize("newcomer", ["common_subplan", "top_n"])
def test_an_optimizer_that_is_not_listed_is_off(tmp_path, monkeypatch, newcomer):
    monkeypatch.setattr(optimizers, "VETTED", optimizers.VETTED - {newcomer})
    root = DuckDatabase(tmp_path, 1 << 28)._root
    ((disabled,),) = root.execute("SELECT current_setting('disabled_optimizers')").fetchall()
    names = {name for (name,) in root.execute("SELECT name FROM duckdb_optimizers()").fetchall()}
    assert newcomer in disabled.split(",")
    assert names - set(disabled.split(",")) == optimizers.VETTED
