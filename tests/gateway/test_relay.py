"""Ordinary traffic: a client sees through the gateway what it sees on a direct connection."""

import asyncio
import io
import os
from urllib.parse import urlsplit

import asyncpg
import psycopg
import pytest
from psycopg import errors
from support.drivers import (
    cancelling,
    connect,
    exchanges,
    outcome,
    results,
    run,
    statements,
    with_asyncpg,
    with_psql,
)
from support.servers import fresh_name, wait_until

from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import FLUSH, PORTAL, STATEMENT, SYNC, Bind, Execute, Parse, close, describe, query

TABLE = "CREATE TEMP TABLE t (id int PRIMARY KEY, note text)"
VALUES = r"""SELECT 1::int2, 2::int8, 1.50, 'NaN'::float8, 'né', '\x00ff'::bytea, NULL::date, '', ARRAY[1, NULL],
    timestamptz '2020-01-01 00:00Z', interval '1 mon -2 days', '{"a":  1}'::json, ROW(1, 'x')"""
COPY_DONE = Message(b"c", b"").encode()


@pytest.fixture
def same(moor):
    """Runs a scenario on both routes, and returns what it saw."""

    def compare(scenario):
        expected = scenario(moor.direct_url)
        assert scenario(moor.url) == expected
        return expected

    return compare


def copy_data(data):
    return Message(b"d", data).encode()


@pytest.mark.parametrize("options", [{}, {"prepare": True}, {"binary": True}], ids=["simple", "prepared", "binary"])
def test_statements(same, options):
    seen = same(
        statements(
            *[VALUES, TABLE, "INSERT INTO t VALUES (1, 'a'), (2, NULL) RETURNING *", "INSERT INTO t VALUES (1, 'b')"],
            *["BEGIN", "UPDATE t SET note = 'c'", "SELECT 1 / 0", "SELECT 1", "ROLLBACK", "TABLE t ORDER BY id"],
            *["", "-- nothing", "SELEC", "SELECT 'open", "SELECT", "SHOW timezone", "EXPLAIN (COSTS off) TABLE t"],
            *["SELECT 'ATTACH TABLE x ''y'''", "DROP TABLE t", "DROP TABLE t", "DROP TABLE IF EXISTS t"],
            **options,
        )
    )
    assert dict(seen)["SELECT 1"] == ("25P02", "INERROR")


@pytest.mark.parametrize(
    "script",
    [
        "INSERT INTO t VALUES (1); SELECT 1 / 0; INSERT INTO t VALUES (2)",
        "INSERT INTO t VALUES (1); COMMIT; INSERT INTO t VALUES (2); SELECT 1 / 0",
        "INSERT INTO t VALUES (1); COMMIT; SELEC",
        "INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2); ROLLBACK",
        "INSERT INTO t VALUES (1); DROP TABLE t; SELECT 1 / 0",
        "SELECT $$;$$; /* ; /* ; */ */ ;; SELECT ';' -- ;",
        "SELECT 1; VACUUM t",
    ],
)
def test_a_string_of_statements_is_one_transaction(same, script):
    same(exchanges(*((query(sql.encode()), b"Z") for sql in [TABLE, script, "TABLE t ORDER BY id"])))


def test_portals_descriptions_and_flush(same):
    prepare = Parse(b"s", b"SELECT generate_series(1, $1)", (23,)).encode() + describe(STATEMENT, b"s")
    fetch = Execute(b"p", 2).encode()
    seen = same(
        exchanges(
            (prepare + FLUSH, b"T"),
            (Bind(b"p", b"s", (1,), ((3).to_bytes(4),), (1,)).encode() + fetch + FLUSH, b"s"),
            (fetch + close(PORTAL, b"p") + fetch + run("SELECT 'skipped'") + SYNC, b"Z"),
            (prepare + SYNC + close(STATEMENT, b"s") + prepare + SYNC + SYNC, b"ZZZ"),
        )
    )
    assert [kind for kind, _ in seen].count(b"D") == 3


def test_pipeline_with_an_error(same):
    insert = "INSERT INTO t VALUES ($1)"
    failing = run(insert, b"1") + run(insert, b"x") + run(insert, b"2") + query(b"SELECT 'skipped'") + SYNC
    seen = same(
        exchanges((query(TABLE.encode()), b"Z"), (failing + run(insert, b"3") + SYNC + query(b"TABLE t"), b"ZZZ"))
    )
    assert seen[-2] == (b"C", b"SELECT 1\0")


def test_long_pipeline(db):
    db.execute(TABLE)
    cursor = db.cursor()
    cursor.executemany(
        "INSERT INTO t VALUES (%s, %s) RETURNING *", [(n, "x" * 500) for n in range(5000)], returning=True
    )
    assert [int(rows[0][0]) for _, rows, _ in results(cursor)] == list(range(5000))


@pytest.mark.parametrize("form", ["text", "csv", "binary"])
def test_copy_out_and_in(same, form):
    def scenario(url):
        with connect(url) as connection, connection.cursor() as cursor:
            cursor.execute(TABLE)
            source = r"SELECT n, nullif(repeat(E'é\t\n', n % 9), '') FROM generate_series(1, 20000) n"
            with cursor.copy(f"COPY ({source}) TO STDOUT (FORMAT {form})") as copy:
                data = b"".join(copy)
            with cursor.copy(f"COPY t FROM STDIN (FORMAT {form})") as copy:
                copy.write(data)
            return cursor.rowcount, data, outcome(connection, "SELECT sum(id), sum(length(note)) FROM t")

    assert same(scenario)[0] == 20000


@pytest.mark.parametrize("extended", [False, True], ids=["simple", "extended"])
@pytest.mark.parametrize(
    ("sent", "count"),
    [
        (copy_data(b"1\ta\n2") + copy_data(b"\tb\n") + COPY_DONE, 2),
        (copy_data(b"1\ta\n") + FLUSH + SYNC + COPY_DONE, 1),  # PostgreSQL ignores both during a COPY
        (copy_data(b"x\ta\n") + copy_data(b"2\tb\n") + COPY_DONE, 0),
        (copy_data(b"1\ta\n") + Message(b"f", b"gave up\0").encode(), 0),
    ],
    ids=["done", "stray sync", "bad row", "client fails"],
)
def test_copy_in(same, extended, sent, count):
    # As libpq does: one Sync with the statement, which the COPY swallows, and another after the data.
    start, end = (run("COPY t FROM STDIN") + SYNC, SYNC) if extended else (query(b"COPY t FROM STDIN"), b"")
    seen = same(exchanges((query(TABLE.encode()), b"Z"), (start, b"G"), (sent + end, b"Z"), (query(b"TABLE t"), b"Z")))
    assert seen[-2] == (b"C", b"SELECT %d\0" % count)


def test_copy_out_that_fails_midway(same):
    sql = "COPY (SELECT 6 / (3 - n) FROM generate_series(1, 5) n) TO STDOUT"
    seen = same(exchanges((query(sql.encode()), b"Z"), (run(sql) + SYNC, b"Z"), (query(b"SELECT 1"), b"Z")))
    assert [body for kind, body in seen if kind == b"d"] == [b"3\n", b"6\n"] * 2


def test_cancel(db):
    with pytest.raises(errors.QueryCanceled), cancelling(db):
        db.execute("SELECT pg_sleep(60)")
    assert db.execute("SELECT pg_backend_pid()").fetchone() == (db.info.backend_pid,)


def test_notices_errors_and_settings_keep_every_field(same):
    def scenario(url):
        seen = []

        def note(it):
            seen.append((it.severity, it.sqlstate, it.message_primary, it.message_detail, it.message_hint, it.context))

        with connect(url) as connection:
            connection.add_notice_handler(note)
            connection.execute(
                "SET client_min_messages = log; SET timezone = 'Asia/Tokyo'; SET client_encoding = latin1"
            )
            with pytest.raises(errors.RaiseException) as caught:
                connection.execute("DO $$BEGIN RAISE LOG 'é'; RAISE WARNING 'b' USING HINT = 'c'; RAISE 'd'; END$$")
            note(caught.value.diag)
            return seen, [connection.info.parameter_status(name) for name in ("TimeZone", "server_version")]

    assert [fields[2] for fields in same(scenario)[0]] == ["é", "b", "d"]


def test_notifications_reach_an_idle_client(db, direct, schema):
    db.execute(f"LISTEN {schema}")
    direct.execute(f"NOTIFY {schema}, 'né'")
    assert list(db.notifies(timeout=20, stop_after=1)) == [(schema, "né", direct.info.backend_pid)]


def test_large_messages_both_ways(db):
    blob = os.urandom(20 << 20)
    assert db.execute("SELECT %b", [blob], binary=True).fetchone() == (blob,)
    assert db.execute(f"SELECT length('{'x' * (5 << 20)}')").fetchone() == (5 << 20,)
    assert db.execute("SELECT generate_series(1, 200000)").fetchall() == [(n,) for n in range(1, 200001)]


def test_login_is_postgresqls(moor, direct):
    role = fresh_name("role")
    direct.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'right'")
    with connect(moor.url_for(role, "right"), application_name="né") as connection:
        assert connection.execute("SELECT session_user").fetchone() == (role,)
    for url in moor.url_for(role, "wrong"), moor.url_for("stranger", "right"):
        with pytest.raises(asyncpg.InvalidPasswordError):
            asyncio.run(asyncpg.connect(url))


def test_other_databases(moor, plain_url):
    def through_gateway(path):
        return urlsplit(moor.url)._replace(path=path).geturl()

    scenario = statements("SELECT current_database()", VALUES, "SELECT to_regnamespace('pgmoor')", "DROP TABLE absent")
    assert scenario(through_gateway(urlsplit(plain_url).path)) == scenario(plain_url)
    with pytest.raises(psycopg.OperationalError, match='database "absent" does not exist'):
        connect(through_gateway("absent"))


def test_either_end_closes_the_other(moor, db, direct):
    with connect(moor.url) as leaving:
        pid = leaving.info.backend_pid
    wait_until(lambda: not direct.execute("SELECT FROM pg_stat_activity WHERE pid = %s", [pid]).rowcount)
    with pytest.raises(errors.AdminShutdown):
        db.execute("SELECT pg_terminate_backend(pg_backend_pid())")


def test_asyncpg(same):
    async def work(connection):
        await connection.execute(TABLE)
        await connection.executemany("INSERT INTO t VALUES ($1, $2)", [(1, "a"), (2, None)])
        await connection.copy_records_to_table("t", records=[(3, "c")])
        await connection.copy_from_query("TABLE t ORDER BY id", output=(copied := io.BytesIO()))
        async with connection.transaction():
            rows = [tuple(row) async for row in connection.cursor("TABLE t ORDER BY id", prefetch=2)]
        with pytest.raises(TimeoutError):
            await connection.execute("SELECT pg_sleep(60)", timeout=0.3)
        return rows, copied.getvalue(), await connection.fetchval("SELECT $1::int[]", [1, None])

    assert same(with_asyncpg(work))[0] == [(1, "a"), (2, None), (3, "c")]


def test_psql(same, cluster):
    script = f"""{TABLE};
COPY t FROM STDIN;
1\tné
\\.
\\d+ pg_am
\\copy t TO STDOUT CSV
SELECT nothing FROM t;
{VALUES} \\gdesc
\\set FETCH_COUNT 1
{VALUES};
SELECT lo_from_bytea(0, 'large') AS object \\gset
\\lo_export :object {os.devnull}
"""
    output, messages, _ = same(with_psql(cluster, script))
    assert "1,né" in output and "lo_export" in output
    assert "LINE 1: SELECT nothing" in messages
