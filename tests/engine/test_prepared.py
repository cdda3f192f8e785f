"""Kept plans: a repeated job over cached tables reuses one, and nothing that can change ever does."""

import re
from dataclasses import replace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pgmoor import pgtypes
from pgmoor.engine.jobs import ArrowChunks, CacheFile, Job, OutputColumn
from pgmoor.engine.worker import prepared
from pgmoor.engine.worker.database import DuckDatabase

ROWS = 150_000


@pytest.fixture
def database(tmp_path):
    return DuckDatabase(tmp_path / "spill", 1 << 30)


@pytest.fixture
def cached(database, tmp_path):
    sql = f"SELECT i AS id_1, i * 7919 % 1000 AS g_2, 'c' || i % 50 AS s_3 FROM range({ROWS}) t(i)"
    rows(database, Job(sql, (), CacheFile("one", str(tmp_path / "one"))))
    return {"one": str(tmp_path / "one")}


@pytest.fixture
def made(monkeypatch):
    """The SQL of each plan that has been made."""
    made, prepare = [], prepared.prepare
    monkeypatch.setattr(prepared, "prepare", lambda connection, sql: made.append(sql) or prepare(connection, sql))
    return made


def job(sql, cached, **options):
    limit = re.search(r" LIMIT (\d+)$", sql)
    facts = {"most_rows": limit and int(limit[1]), "reads_files": "read_parquet" in sql}
    return Job(sql, (OutputColumn(pgtypes.INT8),), ArrowChunks(), cached=cached, **facts, **options)


def rows(database, job):
    chunks = []
    try:
        database.run(job, chunks.append)
    finally:
        database.reset()
    return [value for chunk in chunks for value in pa.ipc.open_stream(chunk.data).read_all()[0].to_pylist()]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id_1 FROM one.one ORDER BY g_2 DESC, id_1 LIMIT 200",
        "SELECT a.id_1 FROM one.one a JOIN one.one b ON a.g_2 = b.id_1 WHERE b.s_3 = 'c7' ORDER BY 1 DESC LIMIT 9",
        "SELECT count(DISTINCT s_3) FROM one.one GROUP BY ROLLUP (g_2 % 7, g_2 % 3) ORDER BY 1",
        "SELECT count(*) FROM one.one a FULL JOIN (FROM one.one WHERE g_2 < 5) b ON a.id_1 = b.id_1 * 2",
        "SELECT count(*) FROM one.one a WHERE id_1 > (SELECT avg(id_1) FROM one.one b WHERE b.g_2 = a.g_2)",
        "SELECT count(*) FROM one.one WHERE g_2 NOT IN (SELECT id_1 FROM one.one WHERE s_3 = 'c3')",
        "WITH w AS MATERIALIZED (FROM one.one WHERE g_2 < 9) SELECT count(*) FROM w a, w b WHERE a.id_1 < b.g_2",
        "SELECT id_1 FROM one.one QUALIFY rank() OVER (PARTITION BY s_3 ORDER BY id_1 DESC) = 2 ORDER BY 1",
        "WITH RECURSIVE r(n) AS (SELECT 1::BIGINT UNION SELECT g_2 FROM r, one.one WHERE id_1 = n) FROM r ORDER BY 1",
        "SELECT g_2 FROM one.one WHERE id_1 < 90 EXCEPT SELECT id_1 FROM one.one WHERE s_3 = 'c1' ORDER BY 1",
    ],
)
def test_a_kept_plan_gives_the_same_rows_each_time(database, cached, made, sql):
    with duckdb.connect(config={"memory_limit": "256MB"}) as plain:
        expected = [value for (value,) in plain.execute(f"ATTACH '{cached['one']}' (READ_ONLY); {sql}").fetchall()]
    assert expected
    for threads in (None, None, None, 1, None):
        assert rows(database, job(sql, cached, threads=threads)) == expected
    assert made == [sql]


def test_duckdb_does_not_plan_a_kept_plan_again():
    """Its statistics go stale, which is why only cached tables may be read."""
    with duckdb.connect(config={"memory_limit": "64MB"}) as connection:
        connection.execute("CREATE TABLE t AS FROM range(100) t(x)")
        prepared.prepare(connection, "SELECT x FROM t WHERE x = 200")
        connection.execute("INSERT INTO t VALUES (200)")
        assert prepared.execute(connection).fetchall() == []


def test_sessions_share_a_plan_whatever_their_aliases(database, cached, made):
    sql = """SELECT "c{0}" FROM (SELECT id_1 c{0}, g_2 c{1} FROM one.one WHERE s_3 = '{2}') ORDER BY c{3} LIMIT 1"""
    assert rows(database, job(sql.format(1, 2, "c1", 1), cached)) == [1]
    assert rows(database, job(sql.format(70, 9, "c1", 70), cached)) == [1]
    assert len(made) == 1
    assert rows(database, job(sql.format(2, 3, "c2", 2), cached)) == [2]
    assert rows(database, job(sql.format(1, 2, "c1", 2), cached)) != [1]


def test_a_file_that_is_replaced_is_planned_again(database, cached, tmp_path):
    sql = f"SELECT max(x) FROM read_parquet(['{tmp_path / 'f'}']) f, one.one WHERE x = id_1 LIMIT 1"
    for value in (1, 500, 7):
        pq.write_table(pa.table({"x": [value]}), tmp_path / "f")
        assert rows(database, job(sql, cached)) == [value]


def test_a_large_result_is_streamed(database, cached, made):
    for _ in range(3):
        assert len(rows(database, job(f"SELECT id_1 FROM one.one LIMIT {ROWS}", cached))) == ROWS
    assert not made


def test_a_failed_run_leaves_no_plan(database, cached):
    for _ in range(2):
        with pytest.raises(duckdb.Error, match="zero"):
            rows(database, job("SELECT sum(id_1 // g_2) FROM one.one LIMIT 1", cached))
    assert len(database._plans) == 0


def test_plans_are_bounded_and_go_with_their_copies(database, cached, tmp_path, monkeypatch):
    monkeypatch.setattr(prepared, "MAX_PLANS", 3)
    sorting = job(
        "SELECT id_1 FROM one.one QUALIFY lag(s_3) OVER (ORDER BY g_2, id_1) < s_3 ORDER BY 1 LIMIT 1", cached
    )
    rows(database, replace(sorting, memory_limit=64 << 20))
    assert len(database._plans) == 0, "its sorted rows are too large a part of that memory"
    for limit in range(1, 6):
        rows(database, job(f"SELECT id_1 FROM one.one LIMIT {limit}", cached))
    assert len(database._plans) == 3
    (tmp_path / "one").unlink()
    rows(database, job("SELECT 1", {}))
    assert len(database._plans) == 0
