"""Rare constructs keep their meaning from the tree to the algebra, and from there back to PostgreSQL's SQL."""

from pathlib import Path

import pytest
from support.oracle import LEVELS, answer, level, unordered
from support.trees import analyse

from pgmoor.plan.passes import normalize
from pgmoor.query.blockers import Declined
from pgmoor.query.build import build
from pgmoor.query.objects import Objects
from pgmoor.query.printer import Printer

CONSTRUCTS = Path(__file__).parent / "constructs"
QUERIES = [line.rpartition(" -- ") for line in (CONSTRUCTS / "queries.sql").read_text().splitlines()]
RESTART = "SELECT setval('ticket', 1, false)"
DRAWN = "SELECT last_value, is_called FROM ticket"


@pytest.fixture(scope="module")
def tables(twins):
    twins.plain.execute("CREATE SCHEMA extras; CREATE EXTENSION citext SCHEMA extras")
    for connection, schema in zip((twins.plain, twins.moored), twins.schemas, strict=True):
        connection.execute(f"SET search_path = {schema}, extras; SET statement_timeout = '20s'")
    twins.both((CONSTRUCTS / "setup.sql").read_text())
    yield twins
    twins.plain.execute("DROP SCHEMA extras CASCADE")


def printed(connection, sql):
    """The whole query as pgmoor would hand it to PostgreSQL, or None if it would forward the text."""
    tree, found, source = analyse(connection, sql)
    try:
        query = build(tree, Objects(found), source)
        normalize(query)
    except Declined as declined:
        assert "unknown" not in declined.blocker.description
        return None
    return Printer(query.ctes).statement(query.rel)


def values(result):
    return [column[1] for column in result.columns], unordered(result).rows, result.sqlstate


@pytest.mark.parametrize("sql", [pytest.param(sql, id=kind) for sql, _, kind in QUERIES])
def test_same_answer(tables, sql):
    """A remainder that fails gives way to table-scan, which would hide the printer's slip. So it is run alone too."""
    draws = "nextval" in sql
    if draws:
        tables.both(RESTART)
    expected = tables.check(sql)
    if draws:
        assert answer(tables.moored, DRAWN) == answer(tables.plain, DRAWN)
        tables.plain.execute(RESTART)
    if not expected.sqlstate and (again := printed(tables.plain, sql)):
        assert values(answer(tables.plain, again)) == values(expected)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT unnest(arr) = ANY ('{}'::int[]), unnest(arr) + 1 FROM lk", "full"),
        ("SELECT id FROM member JOIN lk USING (id) WHERE (org, email) > (1, 'ann@x')", "full"),
        ("SELECT id FROM member JOIN lk USING (id) WHERE (org, email) IN (SELECT org, email FROM banned)", "partial"),
        ("SELECT s.info, s.spot, count(*) FROM shop s JOIN lk USING (id) GROUP BY s.id", "partial"),
        ("SELECT r, p, count(*) FROM legacy JOIN lk USING (id) GROUP BY r, p", "full"),
        (
            "WITH RECURSIVE up(k) AS (SELECT 1 UNION ALL SELECT id + 1 FROM up JOIN lk ON id = k) "
            "SELECT id FROM lk WHERE id IN (SELECT k FROM up) AND EXISTS (SELECT FROM up WHERE k = id)",
            "full",
        ),
        (
            "WITH w AS (SELECT id FROM lo ORDER BY b LIMIT 3) "
            "SELECT count(*) FROM lk, w WHERE w.id > 0 AND lk.id IN (SELECT id FROM w WHERE id < 99)",
            "full",
        ),
    ],
)
def test_what_is_exact_is_still_pushed_down(tables, sql, expected):
    assert level(tables.moored, sql, analyze=True) == expected


def test_a_condition_that_may_fail_stays_behind_the_one_that_protects_it(tables):
    sql = "SELECT a.id FROM lk a JOIN lk b ON a.b = b.b WHERE differ(a.id, b.id) AND 100 / (a.id - b.id) > 1"
    body = "LANGUAGE plpgsql IMMUTABLE COST 1 AS 'BEGIN RETURN $1 <> $2; END'"
    tables.both(f"CREATE FUNCTION differ(int, int) RETURNS bool {body}")
    assert tables.check(sql).rows
    assert level(tables.moored, sql, analyze=True) == "full"


def test_a_search_for_one_row_ends_a_walk_around_a_cycle(tables):
    sql = """WITH RECURSIVE walk(k) AS (SELECT 1 UNION ALL SELECT id % 3 + 1 FROM walk JOIN lk ON id = k)
             SELECT EXISTS (SELECT FROM walk WHERE k = 3)"""
    assert tables.check(sql).rows == [(b"t",)]


@pytest.mark.parametrize(
    ("total", "fragments"),
    [("sum(id::float8 / 3)", 1), ("array_length(array_agg(id), 1)", 1), ("sum(id)", 2)],
)
def test_a_cte_that_could_come_out_differently_is_computed_once(tables, total, fragments):
    sql = f"""WITH w AS (SELECT b, {total} AS total FROM lk GROUP BY b)
              SELECT count(*) FROM w WHERE total = (SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY total)
                                                    FILTER (WHERE random() < 2) FROM w)"""
    assert tables.check(sql).rows != [(b"0",)]
    plan = [line for (line,) in tables.moored.execute(f"EXPLAIN {sql}")]
    assert sum("READ_PARQUET" in line for line in plan) == fragments


@pytest.mark.parametrize(
    "condition",
    ["email IS DISTINCT FROM upper(email)::citext", "(org, email) > (1, 'ann@x')", "nullif(email, 'BOB@X') IS NULL"],
)
def test_a_views_operators_need_not_be_on_the_readers_path(tables, condition):
    tables.both(f"CREATE OR REPLACE VIEW found AS SELECT id FROM member JOIN lk USING (id) WHERE {condition}")
    with tables.plain.transaction(), tables.moored.transaction():
        tables.both("SELECT set_config('search_path', current_schema, true)")
        tables.check("SELECT id FROM found")


@pytest.mark.parametrize(
    ("setting", "sql"),
    [
        ("array_nulls", "SELECT lk.id, arr, gcd(lk.id, doc.id), words FROM lk JOIN doc ON doc.id = lk.id % 2 + 1"),
        ("array_nulls", "SELECT ARRAY[1, NULL], ARRAY['NULL', NULL], gcd(count(*), 2) FROM lk"),
        ("array_nulls", "SELECT id FROM lk JOIN doc USING (id) WHERE words = ARRAY['a', NULL, 'NULL']"),
        ("array_nulls", "SELECT ns, gcd(lk.id, l.id) FROM lk JOIN legacy l USING (id)"),
        ("standard_conforming_strings", r"""SELECT id FROM lk JOIN doc USING (id) WHERE body @> '{"a": "x\\ny"}'"""),
    ],
)
def test_settings_that_change_how_literals_are_read(tables, cluster, setting, sql):
    if setting == "standard_conforming_strings" and cluster.major >= 19:
        pytest.skip("it is always on since PostgreSQL 19")
    with tables.plain.transaction(), tables.moored.transaction():
        tables.both(f"SET LOCAL {setting} = off")
        assert tables.check(sql).rows


def test_a_cursors_nulls_survive_without_array_nulls(tables):
    with tables.plain.transaction(), tables.moored.transaction():
        tables.both("SET LOCAL array_nulls = off")
        tables.both("DECLARE names CURSOR FOR SELECT t, max(i2) FROM lk GROUP BY t")
        assert unordered(answer(tables.moored, "FETCH ALL names")) == unordered(answer(tables.plain, "FETCH ALL names"))


@pytest.mark.parametrize("check", ["(VALUE > 1) NOT VALID", "(VALUE > current_setting('shop.least')::int)"])
def test_a_domain_is_not_checked_again(tables, check):
    sql = "SELECT size, random() < 2 AS always FROM lk JOIN box USING (id)"
    tables.both("SET shop.least = 0; CREATE DOMAIN size AS int; CREATE TABLE box AS SELECT 1 AS id, 1::size")
    try:
        assert tables.check(sql).rows
        assert level(tables.moored, sql) == "partial"
        tables.both(f"ALTER DOMAIN size ADD CHECK {check}")
        tables.both("SET shop.least = 5")
        assert tables.check(sql, levels=LEVELS).rows
        tables.both(f"CREATE TABLE kept AS {sql}")
        assert tables.check("SELECT size, pg_typeof(size)::text FROM kept").rows == [(b"1", b"size")]
    finally:
        tables.both("DROP TABLE IF EXISTS box, kept; DROP DOMAIN size")


def test_ignore_nulls_is_left_to_postgresql(tables, cluster):
    if cluster.major < 19:
        pytest.skip("it came with PostgreSQL 19")
    sql = "SELECT lag(i2) IGNORE NULLS OVER (ORDER BY id) FROM lk"
    assert level(tables.moored, sql) == "table-scan"
    assert level(tables.moored, sql.replace("IGNORE", "RESPECT")) == "full"
