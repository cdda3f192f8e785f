"""Users' functions: SQL ones are inlined, and stable ones without columns are evaluated first."""

import time

import psycopg
import pytest
from support.oracle import Twins, answer, explain, level
from support.servers import fresh_name

ROWS = """
CREATE TABLE lk AS SELECT i AS id, nullif(i % 5, 4) AS k, (ARRAY['é', 'E', 'e', NULL, 'Z'])[1 + i % 5] AS s,
    (i / 4.0)::numeric(6,2) AS n, date '2024-01-01' + i AS d FROM generate_series(1, 60) i;
CREATE TABLE lo AS SELECT i AS k, chr(97 + i) AS letter FROM generate_series(0, 3) i;
CREATE TABLE chosen AS SELECT 2 AS k;
CREATE TYPE pair AS (id int, s text);
CREATE FUNCTION net(qty int, price numeric, off numeric DEFAULT 0.5) RETURNS numeric LANGUAGE sql IMMUTABLE
    AS $$ SELECT net.qty * $2 - off; -- a comment $$;
CREATE FUNCTION careless(x int) RETURNS bigint LANGUAGE sql AS 'SELECT x * x';
CREATE FUNCTION stored(x int) RETURNS text LANGUAGE sql RETURN CASE x WHEN 1 THEN 'one' ELSE careless(x)::text END;
CREATE FUNCTION atomic_body(int) RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT $1 + 1; END;
CREATE FUNCTION picky(x int, unused text) RETURNS int LANGUAGE sql STRICT AS 'SELECT coalesce(x, 7)';
CREATE FUNCTION either(anycompatible, anycompatible) RETURNS anycompatible LANGUAGE sql AS 'SELECT coalesce($1, $2)';
CREATE FUNCTION early(a text, b text) RETURNS bool LANGUAGE sql AS 'SELECT a < b';
CREATE FUNCTION bytewise(a text) RETURNS text LANGUAGE sql AS 'SELECT a COLLATE "C"';
CREATE FUNCTION first_of(VARIADIC xs int[]) RETURNS int LANGUAGE sql AS 'SELECT xs[1]';
CREATE FUNCTION rounded(x numeric) RETURNS int LANGUAGE sql AS 'SELECT x';
CREATE FUNCTION down(x int) RETURNS int LANGUAGE sql IMMUTABLE
    AS 'SELECT CASE WHEN x > 0 THEN down(x - 1) + 2 ELSE 0 END';
CREATE FUNCTION hex(x int) RETURNS text LANGUAGE sql AS 'SELECT to_hex(x + 9)';
CREATE FUNCTION inverse(x int) RETURNS int LANGUAGE sql AS 'SELECT 12 / x';
CREATE FUNCTION plus(int, int) RETURNS int LANGUAGE sql AS 'SELECT $1 + $2';
CREATE OPERATOR @+ (leftarg = int, rightarg = int, function = plus);
CREATE FUNCTION letter(x int) RETURNS text LANGUAGE sql STABLE AS 'SELECT letter FROM lo WHERE k = x';
CREATE FUNCTION definer(x int) RETURNS int LANGUAGE sql IMMUTABLE SECURITY DEFINER AS 'SELECT x';
CREATE FUNCTION zoned(x date) RETURNS text LANGUAGE sql STABLE SET timezone = 'Asia/Tokyo'
    AS 'SELECT extract(epoch FROM x::timestamptz)::text';
CREATE FUNCTION twice(x int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 0; SELECT x';
CREATE FUNCTION alone(x int) RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT sum(x)';
CREATE FUNCTION unless_one(x int) RETURNS int LANGUAGE sql RETURN nullif(x, 1);
CREATE FUNCTION with_default(x int DEFAULT nullif(1, 1)) RETURNS int LANGUAGE sql AS 'SELECT x';
CREATE FUNCTION same(x float8) RETURNS bool LANGUAGE sql AS 'SELECT x = x';
CREATE FUNCTION tenant(shift int DEFAULT 0) RETURNS int LANGUAGE plpgsql STABLE
    AS 'BEGIN RETURN (SELECT k + shift FROM chosen); END';
CREATE FUNCTION failing() RETURNS int LANGUAGE plpgsql STABLE AS $$ BEGIN RAISE deadlock_detected; END $$;
SET check_function_bodies = off;
CREATE FUNCTION broken(x int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT missing(x)';
CREATE FUNCTION escaping(x int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT x) a, (SELECT 1';
CREATE FUNCTION mistyped(x text) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT length(x)::text';
RESET check_function_bodies"""
TABLE_FUNCTIONS = """
CREATE FUNCTION report(low int, high int DEFAULT 50) RETURNS TABLE (k bigint, total numeric) LANGUAGE sql STABLE
    AS 'SELECT k, sum(net(id, n)) FROM lk WHERE id BETWEEN low AND $2 GROUP BY k';
CREATE FUNCTION rows_of(k int) RETURNS SETOF lk LANGUAGE sql STABLE AS 'SELECT * FROM lk WHERE k = rows_of.k AND k = k';
CREATE FUNCTION pairs(x int) RETURNS SETOF pair LANGUAGE sql STABLE BEGIN ATOMIC
    WITH w AS (SELECT * FROM rows_of(x)) SELECT id, s COLLATE "C" FROM w WHERE id > (SELECT x + min(k) FROM lo); END;
CREATE FUNCTION top(x int) RETURNS SETOF int LANGUAGE sql STABLE AS 'SELECT id FROM lk ORDER BY id DESC LIMIT x';
CREATE FUNCTION strict_ids(x int) RETURNS SETOF int LANGUAGE sql STABLE STRICT AS 'SELECT id FROM lk';
CREATE VIEW reported AS SELECT * FROM report(5);
CREATE FUNCTION viewed(x int DEFAULT tenant()) RETURNS SETOF numeric LANGUAGE sql STABLE
    BEGIN ATOMIC SELECT total FROM reported WHERE k < careless(x); END"""


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    made = Twins(moor, tmp_path_factory.mktemp("functions"), ROWS, ["lk"], row_group_size=20)
    made.both(TABLE_FUNCTIONS)
    yield made
    made.drop()


def is_inlined(connection, sql):
    plan = explain(connection, sql)
    return "Pushdown: full" in plan and "Looked Up" not in plan


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT k, sum(net(id, n)), net(k, sum(n), 1), sum(net(off => n, price => 2, qty => id)) FROM lk GROUP BY k",
        "SELECT stored(k), count(*), sum(careless(atomic_body(id))) FROM lk GROUP BY stored(k)",
        "SELECT id, picky(k, 'x'), picky(id, s), picky(id, NULL), either(k, n), either(s, '?'), rounded(n) FROM lk",
        "SELECT id, first_of(k, id), id @+ k, either(k > 1, false) FROM lk WHERE k @+ 1 IN (SELECT plus(k, 1) FROM lo)",
        """SELECT id, early(s, 'a' COLLATE "C") FROM lk""",
        "SELECT id, CASE WHEN k > 0 THEN inverse(k) END, CASE plus(k, 1) WHEN 2 THEN stored(id) END FROM lk",
        "SELECT k, sum(careless(id)) FROM lk GROUP BY ROLLUP (k)",
        "SELECT * FROM report(10, 30)",
        "SELECT letter, total FROM report(high => 9, low => tenant()) JOIN lo USING (k)",
        "SELECT lo.k, r.id FROM lo, rows_of(lo.k + 1) r",
        "SELECT * FROM pairs(1)",
        "SELECT t FROM top(3) t",
        "SELECT * FROM reported",
        "SELECT * FROM viewed()",
    ],
)
def test_inlined(twins, sql):
    assert not twins.check(sql).sqlstate
    assert is_inlined(twins.moored, sql)


@pytest.mark.parametrize("call", ["hex(k)", "down(k)", "letter(k)", "definer(k)", "zoned(d)", "twice(k)", "alone(k)"])
def test_a_look_up_takes_the_rest(twins, call):
    sql = f"SELECT id, {call} FROM lk"
    assert not twins.check(sql).sqlstate
    assert "Looked Up" in explain(twins.moored, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM lk WHERE same(random() + id)",
        "SELECT k, k + 1, plus(k, 1), count(*) FROM lk GROUP BY ROLLUP (k, plus(k, 1))",
        "SELECT id FROM lk ORDER BY bytewise(s), id",
        "SELECT id FROM pairs(0) UNION ALL SELECT count(*) FROM pairs(1) WHERE s < 'a'",
        "SELECT count(*) FROM lk, strict_ids(NULL)",
        "SELECT * FROM top(2) WITH ORDINALITY",
        "SELECT inverse(k) FROM lk",
        *(f"SELECT sum({call}) FROM lk" for call in ("broken(k)", "escaping(k)", "mistyped(s)")),
        "SELECT sum(CASE WHEN id < 0 THEN failing() ELSE id END) FROM lk",
    ],
)
def test_what_must_not_change(twins, sql):
    twins.check(sql)


def test_a_body_that_fails_analysis_leaves_the_transaction_whole(twins):
    """In the guard, the body's aggregate is one of an outer query's column, which is an error."""
    _, session = twins.session()
    sql = "SELECT sum(alone(k)) FROM lk"
    with session.transaction():
        assert answer(session, sql) == answer(twins.plain, sql)
        assert level(session, sql, analyze=True) == "full"


def test_a_kept_analysis_follows_the_functions(twins):
    sql = "SELECT sum(outer_one(k)) FROM lk"
    sessions = twins.session()
    answers = []
    for change in (
        "CREATE FUNCTION inner_one(x bigint) RETURNS bigint LANGUAGE sql AS 'SELECT coalesce(x, 100)';"
        "CREATE FUNCTION outer_one(x int) RETURNS bigint LANGUAGE sql AS 'SELECT inner_one(x)'",
        "CREATE OR REPLACE FUNCTION inner_one(x bigint) RETURNS bigint LANGUAGE sql AS 'SELECT coalesce(x, 200)'",
        "ALTER FUNCTION inner_one(bigint) STRICT",
        "CREATE FUNCTION inner_one(x int) RETURNS bigint LANGUAGE sql AS 'SELECT 3'",
        "CREATE OR REPLACE FUNCTION outer_one(x int) RETURNS bigint LANGUAGE sql AS 'SELECT x * 5'",
    ):
        twins.both(change)
        expected, found = (answer(session, sql) for session in sessions)
        assert found == expected and expected not in answers[-1:]
        assert is_inlined(sessions[1], sql)
        answers.append(expected)


def test_a_prepared_statement_keeps_a_shadowed_function_whose_callee_is_replaced(twins):
    pair = twins.session()
    for connection in pair:
        connection.prepare_threshold = 0

    def both(sql):
        for connection, schema in zip(pair, twins.schemas, strict=True):
            connection.execute(sql.format(schema), prepare=False)

    both("SET search_path = {0}_front, {0}")
    callee = "CREATE OR REPLACE FUNCTION {{0}}.callee(int) RETURNS int LANGUAGE sql AS 'SELECT $1 * {}'"
    both(callee.format(2) + "; CREATE FUNCTION {0}.caller(int) RETURNS int LANGUAGE sql AS 'SELECT callee($1) + 1'")
    for change in "SELECT", "CREATE FUNCTION {0}_front.caller(int) RETURNS int RETURN 7", callee.format(3):
        both(change)
        expected, found = (each.execute("SELECT sum(caller(id)) FROM lk", prepare=True).fetchall() for each in pair)
        assert found == expected


def test_a_body_is_read_under_the_callers_search_path(twins):
    sessions = twins.session()
    before = answer(sessions[1], "SELECT sum(total) FROM report(1)")
    for session, schema in zip(sessions, twins.schemas, strict=True):
        session.execute(f"CREATE FUNCTION {schema}_front.net(int, numeric) RETURNS numeric LANGUAGE sql RETURN 1")
        session.execute(f"SET search_path = {schema}_front, {schema}")
    expected, found = (answer(session, "SELECT sum(total) FROM report(1)") for session in sessions)
    assert found == expected != before


@pytest.mark.parametrize("call", ["unless_one(k)", "k + with_default()"])
def test_a_stored_body_keeps_its_operators(twins, call):
    sessions = twins.session()
    for session, schema in zip(sessions, twins.schemas, strict=True):
        session.execute("BEGIN")
        session.execute(f"CREATE FUNCTION {schema}_aside.never(int, int) RETURNS bool LANGUAGE sql RETURN false")
        operator = f"{schema}_aside.= (leftarg = int, rightarg = int, function = {schema}_aside.never)"
        session.execute(f"CREATE OPERATOR {operator}; SET search_path = {schema}_aside, pg_catalog, {schema}")
    expected, found = (answer(session, f"SELECT count({call}) FROM lk") for session in sessions)
    for session in sessions:
        session.execute("ROLLBACK")
    assert found == expected and expected.rows


def test_privileges_are_checked_at_each_run(twins):
    role, schema = fresh_name("reader"), twins.schemas[1]
    twins.direct.execute(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA {schema} TO {role}")
    twins.direct.execute(f"GRANT SELECT ON lk TO {role}")
    _, session = twins.session()
    session.execute(f"SET ROLE {role}")
    sql = "SELECT sum(total) FROM report(1)"
    for right, holder in (
        ("EXECUTE ON FUNCTION report", "PUBLIC"),
        ("EXECUTE ON FUNCTION net", "PUBLIC"),
        ("SELECT ON lk", role),
    ):
        assert is_inlined(session, sql) and not answer(session, sql).sqlstate
        twins.direct.execute(f"REVOKE {right} FROM {holder}")
        assert answer(session, sql).sqlstate == "42501"
        twins.direct.execute(f"GRANT {right} TO {holder}")


def test_a_function_that_is_made_around_the_gateway_is_noticed(twins):
    name = fresh_name("around")
    twins.direct.execute(
        f"CREATE FUNCTION {name}() RETURNS SETOF int LANGUAGE sql STABLE BEGIN ATOMIC SELECT id FROM lk; END"
    )
    deadline = time.monotonic() + 30
    while level(twins.moored, f"SELECT count(*) FROM {name}()") != "full":
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM lk WHERE k = tenant($1)",
        "SELECT letter, count(*) FROM lk JOIN lo USING (k) WHERE lk.k <= (SELECT tenant($1)) GROUP BY 1",
    ],
)
def test_a_stable_function_is_a_slot(twins, sql):
    twins.check(sql, [1])
    assert is_inlined(twins.moored, sql.replace("$1", "1"))


def test_a_slot_and_the_fetch_see_one_snapshot(twins):
    """The function waits after it has read, while its table and the fetched one change together."""
    twins.direct.execute(
        """CREATE TABLE state AS SELECT 1 AS k;
        CREATE FUNCTION waiting() RETURNS int LANGUAGE plpgsql STABLE AS $$
            DECLARE seen int := (SELECT k FROM state);
            BEGIN PERFORM pg_advisory_xact_lock_shared(1616); RETURN seen; END $$;
        SELECT pg_advisory_lock(1616)"""
    )
    _, session = twins.session()
    session.pgconn.send_query(b"SELECT DISTINCT state.k, lk.k FROM lk, state WHERE lk.k = waiting()")
    waits = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 1616 AND NOT granted"
    deadline = time.monotonic() + 30
    while not twins.direct.execute(waits).fetchall():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    twins.direct.execute("UPDATE state SET k = 2")
    twins.direct.execute("SELECT pg_advisory_unlock(1616)")
    result = session.pgconn.get_result()
    assert result.status == psycopg.pq.ExecStatus.TUPLES_OK
    assert result.get_value(0, 0) == result.get_value(0, 1)
