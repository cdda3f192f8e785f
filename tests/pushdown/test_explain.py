"""EXPLAIN, and Aurora's documented examples and table of casts."""

import json
import re
import subprocess
from xml.etree import ElementTree

import psycopg
import pytest
from support.lake import write
from support.oracle import explain, level

AURORA = "SET pgmoor.enable_implicit_casts = off"
UNCAST = "SELECT col1 FROM heap_table WHERE EXISTS (SELECT * FROM ft_a)"
CAST = 'SELECT col1::text COLLATE "C" FROM heap_table WHERE EXISTS (SELECT * FROM ft_a)'


@pytest.fixture
def tables(db, tmp_path):
    db.execute(f"ATTACH TABLE ft_a '{write(tmp_path / 'a.parquet', {'id': [1, 2, 3]})}'")
    db.execute("CREATE TABLE heap_table (col1 character(1)); INSERT INTO heap_table VALUES ('x'), ('y')")


@pytest.fixture(params=["psycopg", "psql"])
def run(request, tables, db, moor, cluster, schema):
    def through_psycopg(*statements):
        cursor = [db.execute(statement) for statement in statements][-1]
        return "\n".join(line for (line,) in cursor)

    def through_psql(*statements):
        flags = [f"--command={statement}" for statement in (f"SET search_path = {schema}", *statements)]
        command = [cluster.bin / "psql", "-XAtq", "-vON_ERROR_STOP=1", *flags, moor.url]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    return through_psycopg if request.param == "psycopg" else through_psql


def test_auroras_fallback_example(run, schema):
    plan = run(AURORA, f"EXPLAIN (VERBOSE, COSTS OFF) {UNCAST}")
    assert plan.startswith("Result\n  Output: heap_table.col1\n  One-Time Filter:")
    assert re.search(rf"->  Custom Scan on {schema}.ft_a\n(.*\n)? +Pushdown SQL: SELECT .*read_parquet\(\$", plan)
    assert re.search(r"->  READ_PARQUET\n +Table: ft_a", plan)
    assert f"->  Seq Scan on {schema}.heap_table" in plan
    hint = '   Hint: Write col1::text COLLATE "C" wherever the column appears.'
    assert plan.splitlines()[-8:] == [
        *("Pushdown: table-scan", "Unsupported Pushdown Expressions:"),
        *("1: Collation", "   Description: default", hint, "2: Type", "   Description: character(1)", hint),
    ]
    assert run(UNCAST) == "x\ny"


@pytest.mark.parametrize(("setting", "query"), [(AURORA, CAST), ("RESET ALL", UNCAST)])
def test_auroras_full_pushdown_example(run, setting, query, schema):
    plan = run(setting, f"SET search_path = {schema}", f"EXPLAIN (COSTS OFF) {query}")
    assert plan.startswith("Custom Scan\n  ->  ")
    assert re.search(r"->  POSTGRES_SCAN\n +Table: heap_table", plan)
    assert re.search(r"->  READ_PARQUET\n +Table: ft_a", plan)
    assert plan.endswith("\nPushdown: full")
    assert run(query) == "x\ny"


CURES = [
    *((kind, "'ab'", 'col::text COLLATE "C"') for kind in ("char(3)", "varchar(3)")),
    ("varchar(3)", "'ab'", 'col::varchar COLLATE "C"'),
    *(
        (f"{kind}(3)", "'2020-01-02 03:04:05.678+02'", f"col::{kind}")
        for kind in ("timestamp", "timestamptz", "time", "timetz")
    ),
    *((f"{kind}(3)", "'2020-01-02 03:04:05.678+02'", f"col::{kind}(6)") for kind in ("timestamp", "timetz")),
    *(("interval(3)", "'1 day 2.5 s'", cure) for cure in ("col::interval", "col::interval(6)")),
    *((kind, "B'101'", "col::varbit") for kind in ("bit(3)", "varbit(3)")),
    ("jsonb", """'{"b":1, "a":2}'""", "col::json"),
    ("text", "'ab'", 'col COLLATE "C"'),
    ("text", "'ab'", 'col COLLATE "en-US-x-icu"'),
]


@pytest.mark.parametrize(("kind", "value", "cure"), CURES)
def test_each_cast_cures_its_column(db, direct, tables, cluster, kind, value, cure):
    if "icu" in cure and not cluster.has_icu:
        pytest.skip("this PostgreSQL has no ICU")
    db.execute(f"CREATE TABLE t (id int, col {kind}); INSERT INTO t VALUES (1, {value}), (2, NULL)")
    query = "SELECT {} FROM t JOIN ft_a USING (id) ORDER BY id"
    assert level(db, query.format("col"), analyze=True) == "full"
    db.execute(AURORA)
    assert "Hint: Write col" in explain(db, query.format("col"))
    assert level(db, query.format("col")) == "table-scan"
    assert level(db, query.format(cure), analyze=True) == "full"
    assert db.execute(query.format(cure)).fetchall() == direct.execute(query.format(cure)).fetchall()


@pytest.mark.parametrize("kind", ["numeric", "numeric(40,2)", "money", "inet", "mood", "xml"])
def test_types_that_no_cast_cures_are_still_carried(db, tables, kind):
    db.execute(f"CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int, col {kind})")
    query = "SELECT col FROM t JOIN ft_a USING (id)"
    assert level(db, query) == "full"
    db.execute(AURORA)
    assert re.search(
        rf"table-scan\n.*\n1: Type\n   Description: {re.escape(kind)}.*\n   Hint: No cast", explain(db, query)
    )


@pytest.mark.parametrize(("cap", "expected"), [("full", "full"), ("partial", "partial"), ("scan", "table-scan")])
def test_the_setting_caps_the_level_in_every_format(db, tables, cap, expected):
    query = "SELECT count(*) FROM ft_a, heap_table"
    db.execute(f"SET pgmoor.pushdown = {cap}")
    assert db.execute("SHOW pgmoor.pushdown").fetchone() == (cap,)
    assert level(db, query, analyze=True) == expected
    ((document,),) = db.execute(f"EXPLAIN (VERBOSE, ANALYZE, FORMAT JSON) {query}").fetchone()
    assert document["Pushdown"] == expected
    assert "READ_PARQUET" in json.dumps(document)
    assert "a.parquet" not in json.dumps(document)
    assert ElementTree.fromstring(explain(db, query, "(FORMAT XML)")).find(".//{*}Pushdown").text == expected
    assert f'\n  Pushdown: "{expected}"' in explain(db, query, "(FORMAT YAML)")


@pytest.mark.parametrize(("setting", "sqlstate"), [("pushdown = most", "22023"), ("push_down = full", "42704")])
def test_a_mistaken_setting_is_refused(db, setting, sqlstate):
    with pytest.raises(psycopg.Error) as raised:
        db.execute(f"SET pgmoor.{setting}")
    assert raised.value.sqlstate == sqlstate


def test_views_and_functions_over_an_attached_table(db, direct, tables):
    db.execute("CREATE VIEW v AS SELECT id * 2 AS twice FROM ft_a WHERE id > 1")
    db.execute("CREATE MATERIALIZED VIEW m AS SELECT sum(twice) FROM v")
    db.execute(
        "CREATE FUNCTION f(n int) RETURNS int8 LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(id) + n FROM ft_a); END'"
    )
    assert level(db, "SELECT sum(twice) FROM v") == "full"
    for connection in (db, direct):
        connection.execute("REFRESH MATERIALIZED VIEW m")
        assert connection.execute("SELECT (SELECT sum(twice) FROM v), (TABLE m), f(1)").fetchone() == (10, 10, 7)


def test_available_features_lists_the_rules(db):
    listed = dict(db.execute("SELECT oid, feature_type FROM pgmoor.available_features()").fetchall())
    oids = db.execute("SELECT 'length(text)'::regprocedure::oid, '+(int,int)'::regoperator::oid, 23::oid").fetchone()
    assert [listed[oid] for oid in oids] == ["function", "operator", "type"]
