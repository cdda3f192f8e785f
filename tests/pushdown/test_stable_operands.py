"""Stable expressions skip files at every level, also in a statement that PostgreSQL runs itself."""

import re

import psycopg
import pytest
from support.oracle import Twins, answer, explain, export, unordered

from pgmoor.rewrite.comparisons import comparisons
from pgmoor.sql.lexer import tokenize

# A row for each day, well away from any bound below, so that the clock may move between two runs.
ROWS = """
CREATE TABLE days AS SELECT i AS id, i / 20 AS tenant, current_date - i AS d, current_date - i + time '00:00' AS t,
    (current_date - i)::timestamptz AS tz FROM generate_series(0, 59) i;
CREATE TABLE marks AS SELECT i AS id, 0 AS seen FROM generate_series(0, 59) i;
CREATE FUNCTION current_tenant() RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN RETURN 1; END';
CREATE FUNCTION noon() RETURNS timestamptz LANGUAGE plpgsql STABLE
    AS $$ BEGIN RETURN current_date + time '12:00'; END $$;
CREATE FUNCTION marked() RETURNS int LANGUAGE sql STABLE AS 'SELECT min(id) FROM marks';
CREATE FUNCTION today() RETURNS text LANGUAGE plpgsql STABLE AS 'BEGIN RETURN current_date; END';
CREATE FUNCTION chosen() RETURNS int LANGUAGE sql STABLE
    RETURN coalesce(nullif(current_setting('app.tenant', true), ''), '1')::int;
CREATE SEQUENCE counter"""


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stable")
    made = Twins(moor, folder, ROWS, [], settings={"timezone": "Asia/Tokyo"})
    for part in range(3):
        made.plain.execute(f"CREATE TABLE part{part} AS SELECT * FROM days WHERE tenant = {part}")
        export(made.plain, f"part{part}", folder / f"{part}.parquet", 20)
    made.direct.execute("DROP TABLE days")
    made.moored.execute(f"ATTACH TABLE days '{folder}/*.parquet'")
    made.both("CREATE VIEW mine AS SELECT * FROM days WHERE tenant = current_tenant()")
    yield made
    made.drop()


def files_read(connection, sql):
    return int(re.search(r"Files Read: (\d+)", explain(connection, sql, "ANALYZE"))[1])


@pytest.mark.parametrize(
    "condition",
    [
        "tenant = current_tenant()",
        "tenant = chosen()",
        "id >= 0 AND (x.tenant IN (current_tenant(), 7))",
        "tz > noon() - interval '7 days'",
        "noon() - interval '7' day <= tz",
        "tz BETWEEN current_date - 9 AND current_date - 2",
        "tz = current_date - 30",
        "d > current_date - 7",
        "d >= date_trunc('day', noon()) - '7 days'::interval",
        "t < CAST(noon() AS timestamp with time zone) - make_interval(days => 50)",
    ],
)
@pytest.mark.parametrize("cap", ["full", "scan"])
def test_files_are_skipped(twins, condition, cap):
    sql = f"SELECT id, now() > tz FROM days AS x WHERE {condition}"
    twins.moored.execute(f"SET pgmoor.pushdown = {cap}")
    assert unordered(answer(twins.moored, sql)) == unordered(answer(twins.plain, sql))
    assert files_read(twins.moored, sql) == 1


def test_an_optional_filter_skips_files(twins):
    sql = "SELECT id FROM days WHERE {0} IS NULL OR tenant = {0}"
    twins.moored.execute("RESET pgmoor.pushdown")
    for value, files in ("1", 1), ("NULL::int", 3):
        assert twins.check(sql.format(value)).rows
        assert files_read(twins.moored, sql.format(value)) == files


def test_a_condition_in_a_view_skips_files(twins):
    sql = "SELECT id, random() < 2 FROM mine"
    twins.check(sql)
    assert files_read(twins.moored, sql) == 1


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE marks SET seen = 1 FROM days WHERE days.id = marks.id AND tz > noon() - $1::interval RETURNING *",
        "DELETE FROM marks WHERE id IN (SELECT id FROM days WHERE tz > noon() - $1::interval) RETURNING id",
    ],
)
def test_writes(twins, sql):
    for connection in (twins.plain, twins.moored):
        connection.execute("BEGIN")
    try:
        expected = unordered(answer(twins.plain, sql, ["3 days"]))
        assert expected.rows and unordered(answer(twins.moored, sql, ["3 days"])) == expected
        plan = explain(twins.moored, sql.replace("$1", "'1 day'"), "VERBOSE")
        assert re.search(r'Remote SQL: .*"tz[^"]*" > \$1', plan)
    finally:
        twins.both("ROLLBACK")


@pytest.mark.parametrize(
    "condition",
    [
        # postgres_fdw evaluates its parameters under its own search path and styles.
        "tenant = marked()",
        "tenant = strpos(current_date::text, '.') - 2",
        "tenant = strpos(today(), '.') - 2",
        "tenant = strpos(current_setting('DateStyle'), 'German')",
        # No wider condition fits these.
        "d BETWEEN SYMMETRIC noon() AND noon() - interval '30 days'",
        "d BETWEEN noon() - interval '30 days' AND noon() IS NOT TRUE",
        "t < current_date + 300000000",
    ],
)
def test_an_edit_never_changes_the_rows(twins, condition):
    sql = f"DELETE FROM marks USING days WHERE days.id = marks.id AND {condition} RETURNING marks.id"
    twins.both("BEGIN; SET LOCAL DateStyle = German")
    try:
        expected = unordered(answer(twins.plain, sql))
        assert expected.rows and unordered(answer(twins.moored, sql)) == expected
    finally:
        twins.both("ROLLBACK")


@pytest.mark.parametrize(
    "rows", ["(SELECT id, tenant AS d FROM days) x", "days x (id, d, other)", "days AS x (id, d, other)"]
)
def test_a_name_may_mean_another_column(twins, rows):
    sql = f"UPDATE marks SET seen = seen FROM {rows} WHERE x.id = marks.id AND d < current_tenant() RETURNING x.id"
    expected = unordered(answer(twins.plain, sql))
    assert expected.rows and unordered(answer(twins.moored, sql)) == expected


def test_a_volatile_operand_runs_for_each_row(twins):
    twins.check("SELECT count(*) FROM days WHERE tenant < current_tenant() + nextval('counter')")
    assert twins.moored.execute("SELECT currval('counter')").fetchone() == (60,)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1 FROM days WHERE d > noon() - interval 'never'",
        "SELECT 1 FROM days WHERE d > noon() AND missing",
        "SELECT 1 FROM days WHERE id > noon()",
        "SELECT 1 FROM days WHERE tz > noon(1)",
        "UPDATE marks SET seen = 1 FROM days WHERE tz > noon() RETURNING missing",
    ],
)
@pytest.mark.parametrize("binary", [False, True])
def test_errors_keep_their_places(twins, sql, binary):
    reports = []
    for connection in (twins.plain, twins.moored):
        with pytest.raises(psycopg.Error) as raised:
            connection.execute(sql, binary=binary)
        reports.append((raised.value.diag.message_primary, raised.value.diag.statement_position))
    assert reports[0] == reports[1]


def test_a_stored_query_is_not_edited(twins):
    twins.moored.execute("CREATE VIEW kept AS SELECT id FROM days WHERE tz > now()")
    assert twins.direct.execute("SELECT pg_get_viewdef('kept')").fetchone()[0].count("SELECT") == 1


@pytest.mark.parametrize(
    "text",
    [
        "WHERE NOT a > now()",
        "WHERE a > now() IS TRUE",
        "WHERE a > f(b)",
        "WHERE a > date + f()",
        "WHERE a = ANY (f())",
        "WHERE a = (f(), 1)",
        'WHERE a = f() COLLATE "C"',
        "WHERE a = f() LIKE ('x')",
        "WHERE b BETWEEN 1 AND a > now()",
        "WHERE CASE WHEN b AND a > now() AND c THEN true END",
        "WHERE a > now() +",
        "WHERE a IN (SELECT f())",
        pytest.param(f"WHERE {'(' * 999}a > now(){')' * 999}", id="deeply nested"),
        "FILTER (WHERE a > now())",
        "ON CONFLICT (a) WHERE a > f() DO NOTHING",
    ],
)
def test_what_is_no_operand(text):
    assert not [found for found in comparisons(list(tokenize(f"x {text}"))) if found.functions]
