"""What DuckDB cannot do costs only that step, and local columns of awkward types cost nothing."""

import threading

import psycopg
import pytest
from support.oracle import LEVELS, explain, level

SETUP = """
CREATE FUNCTION shout(t text) RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN upper(t) || $$!$$; END';
CREATE TYPE size AS ENUM ('small', 'large', 'huge');
CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
CREATE COLLATION posix_like (provider = libc, locale = 'C.utf8');
CREATE TABLE odd AS SELECT id, chr(97 + id % 3)::char(3) AS c, repeat('v', id % 3)::varchar(5) AS v,
    (enum_range(NULL::size))[id % 3 + 1] AS e, (id % 3 + 1)::positive AS p, md5((id % 3)::text)::uuid AS u,
    (id % 3 * 1.5)::money AS m, ('10.0.0.' || id % 3)::inet AS a,
    id % 3 * 1.25 AS x, jsonb_build_object('k', id % 3) AS j, point(id, 1) AS spot
FROM generate_series(1, 10) id"""


@pytest.fixture(scope="module")
def tables(twins):
    twins.both(SETUP)
    return twins


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT shout(b::text), avg(n) FROM lk GROUP BY b",
        "SELECT t, count(*) FROM lk GROUP BY t ORDER BY t COLLATE posix_like",
        "SELECT jsonb_build_object('n', count(*)) - 'x' FROM lk",
        "SELECT ln(stddev(i2)), stddev_pop(id) FROM lk",
        "SELECT count(*)::text FROM lk UNION ALL SELECT shout(t) FROM lk",
        "SELECT shout(t) FROM lk WHERE id > (SELECT avg(id) FROM lk)",
        "SELECT p, pg_typeof(p)::text, spot FROM lk LEFT JOIN odd USING (id) ORDER BY id",
        "WITH w AS (SELECT b, count(*) n FROM lk GROUP BY b) SELECT shout((x.n * y.n)::text) FROM w x, w y",
    ],
)
def test_the_heavy_part_still_runs_in_duckdb(tables, sql):
    assert tables.check(sql, levels=LEVELS).rows
    assert level(tables.moored, sql, analyze=True) == "partial"
    assert "Fragment 1" in explain(tables.moored, sql)


@pytest.mark.parametrize("column", ["c", "v", "e", "p", "u", "m", "a", "x", "j ->> 'k'"])
def test_local_columns_group_join_and_filter(tables, column):
    one, two = f"one.{column}", f"two.{column}"
    sql = f"""
        SELECT {one}, count(*), sum(lk.n) FROM lk JOIN odd one USING (id) JOIN odd two ON {one} = {two}
        WHERE {one} <> (SELECT {column} FROM odd WHERE id = 3) OR lk.b GROUP BY {one}"""
    assert tables.check(sql).rows
    tables.check(sql, binary=True)
    assert level(tables.moored, sql, analyze=True) == "full"


def test_an_overflow_in_duckdb_alone_still_gives_the_answer(tables):
    sql = "SELECT sum(i8::numeric * i8 * i8), sum(n * n * n) FROM lk"
    assert tables.check(sql).rows
    with tables.moored.transaction():  # the failed attempts leave the transaction usable
        assert tables.check(sql).rows


@pytest.mark.parametrize("setting", ["DateStyle = German", "IntervalStyle = iso_8601", "extra_float_digits = -2"])
def test_the_sessions_styles_are_honoured(tables, setting):
    sql = "SELECT id, d, f8 / 3, ts::text, id * interval '1 day' FROM lk WHERE id < 3 ORDER BY id"
    try:
        tables.both(f"SET {setting}")
        assert tables.check(sql, levels=LEVELS).rows
    finally:
        tables.both(f"RESET {setting.split()[0]}")


@pytest.mark.parametrize("total", ["{}", "gcd({}, 0)"])
def test_two_local_tables_are_read_under_one_snapshot(tables, moor, total):
    """With gcd, DuckDB gets one table and PostgreSQL's remainder reads the other."""
    tables.direct.execute("DROP TABLE IF EXISTS here, there")
    tables.direct.execute("CREATE TABLE here AS SELECT 1 id, 100 cash; CREATE TABLE there AS SELECT 1 id, 0 cash")
    held = total.format("(SELECT sum(cash) + 1000000 FROM here JOIN lk USING (id))")
    sql, stop = f"SELECT {held} - 1000000 + (SELECT sum(cash) FROM there)", threading.Event()

    def transfer():
        with psycopg.connect(moor.direct_url, autocommit=True, options=f"-c search_path={tables.schemas[1]}") as writer:
            while not stop.wait(0.001):
                writer.execute("UPDATE here SET cash = cash - 1; UPDATE there SET cash = cash + 1")

    thread = threading.Thread(target=transfer)
    thread.start()
    try:
        assert {tables.moored.execute(sql).fetchone()[0] for _ in range(25)} == {100}
    finally:
        stop.set()
        thread.join()
    assert tables.direct.execute("SELECT cash FROM there").fetchone()[0] > 0
