"""Queries that need tables, settings or a history of their own. In cases/scenarios.toml, each has:

tables          statements that make its tables, of which those in `lake` are then attached
row_group_size  of their files
warm            true to run the query before the change too
change          statements to run ahead of the query
query, params   what is compared with plain PostgreSQL, which must give `sqlstate` or no error
pipeline        true to send it after another statement, with no Sync between them
runs            how often, where threads race
cached          true to run it over copies too
until           the last major version of PostgreSQL that allows it
"""

import time
import tomllib
from contextlib import nullcontext
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.generator.sessions import SEARCH_PATH, Request
from support.oracle import Twins, explain
from support.servers import wait_until

SCENARIOS = tomllib.loads((Path(__file__).parent / "cases/scenarios.toml").read_text())
SETTINGS = {"TimeZone": "UTC", "statement_timeout": "10s"}


@pytest.fixture
def make_twins(moor, tmp_path):
    made = []

    def make(script, lake=(), row_group_size=3):
        made.append(Twins(moor, tmp_path, script, lake, row_group_size, SETTINGS))
        return made[-1]

    yield make
    for twins in made:
        twins.drop()


def on_both(twins, statements):
    for sql in statements:
        for connection, schema in zip((twins.plain, twins.moored), twins.schemas, strict=True):
            connection.execute(sql.format(schema=schema))


def reads_copies(connection, sql):
    """Copies are made for a query that has come twice, once the engine is idle."""
    plans = [explain(connection, sql) for _ in range(2)]
    if "Source: cached columns" in plans[-1]:
        return True
    time.sleep(0.45)
    return False


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(make_twins, cluster, name):
    case = SCENARIOS[name]
    if cluster.major > case.get("until", cluster.major):
        pytest.skip("this version of PostgreSQL refuses it")
    twins = make_twins("; ".join(case["tables"]), case["lake"], case.get("row_group_size", 3))
    sql, params = case["query"], tuple(case.get("params", ()))
    request = Request(sql, params, pipeline=True, before=("SET work_mem = '8MB'",))
    if not case.get("pipeline"):
        request = Request(sql, params)

    def compare(runs=1):
        expected = request.send(twins.plain)
        assert expected.sqlstate == case.get("sqlstate"), expected.message
        for _ in range(runs):
            with nullcontext() if expected.sqlstate else twins.watching(sql):
                actual = request.send(twins.moored)
                assert actual.matches(expected, ordered="ORDER BY" in sql.rpartition(")")[2]), actual.against(expected)

    on_both(twins, [SEARCH_PATH])
    if case.get("warm"):
        compare(2)
    on_both(twins, case.get("change", ()))
    compare(case.get("runs", 1))
    if case.get("cached"):
        wait_until(lambda: reads_copies(twins.moored, sql))
        compare(case.get("runs", 1))


def attach_instead(twins, table, path):
    twins.direct.execute(f"DROP TABLE {table}")
    twins.moored.execute(f"ATTACH TABLE {table} '{path}'")


def test_a_correlated_subquery_tells_equal_intervals_apart(make_twins, tmp_path):
    rows = "SELECT * FROM (VALUES (1, interval '1 month'), (2, interval '30 days')) AS v (id, term)"
    twins = make_twins(f"CREATE TABLE plan AS {rows}; CREATE TABLE start AS SELECT date '2024-01-31' AS day")
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "memory_limit": "200MB"}
    with duckdb.connect(config=config) as writer:  # PyArrow writes no intervals
        writer.sql(rows).write_parquet(str(tmp_path / "plan.parquet"))
    attach_instead(twins, "plan", tmp_path / "plan.parquet")
    first, second = twins.check("SELECT (SELECT min(s.day + p.term) FROM start s) FROM plan p").rows
    assert first != second


def test_a_bloom_filter_of_half_floats_loses_no_row(make_twins, tmp_path):
    twins = make_twins("CREATE TABLE weight (h real); INSERT INTO weight VALUES (1.5), (2), (3)")
    halves = pa.table({"h": pa.array([1.5, 2, 3], pa.float32()).cast(pa.float16())})
    pq.write_table(halves, tmp_path / "weight.parquet", bloom_filter_options={"h": {"ndv": 10}})
    attach_instead(twins, "weight", tmp_path / "weight.parquet")
    assert twins.check("SELECT count(*) FROM weight WHERE h = 1.5::real").rows == [(b"1",)]
