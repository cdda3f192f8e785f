"""Idle cursors, results that stream in spite of a gamble, and a timeout for the whole statement."""

import asyncio
import os
import select
import socket
from collections import Counter
from contextlib import AsyncExitStack
from decimal import Decimal

import asyncpg
import psycopg
import pyarrow as pa
import pytest
from support.lake import write
from support.oracle import level

from pgmoor.wire.frontend import PORTAL, SYNC, Bind, Execute, Parse, close

pytestmark = pytest.mark.usefixtures("numbers")

ENDLESS = "SELECT a.n, b.n FROM numbers a, numbers b"
PADDING = "x" * 100


@pytest.fixture
def sessions(moor, schema):
    """Runs a scenario, which gets a function that opens a portal with a row limit in a session of its own."""

    async def run(scenario):
        async with AsyncExitStack() as stack, asyncio.timeout(60):

            async def open_portal(sql):
                connection = await asyncpg.connect(moor.url, server_settings={"search_path": schema})
                stack.callback(connection.terminate)
                await connection.transaction().start()
                return await connection.cursor(sql)

            await scenario(open_portal)

    return lambda scenario: asyncio.run(run(scenario))


def test_idle_portals_hold_up_nobody_and_keep_their_snapshots(db, direct, sessions):
    db.execute(f"CREATE TABLE labels AS SELECT k::int8, '{PADDING}' || k label FROM generate_series(0, 9) k")
    sql = "SELECT n, label FROM numbers JOIN labels ON k = n % 10"
    assert level(db, sql) == "full"
    expected = Counter(direct.execute(sql.replace("numbers", "generate_series(0, 199999) n")).fetchall())

    async def scenario(open_portal):
        joined = await open_portal(sql)
        rows = await joined.fetch(100)
        for _ in range(6):
            assert len(await (await open_portal(ENDLESS)).fetch(100)) == 100
        db.execute("UPDATE labels SET label = 'changed'; SET statement_timeout = '20s'")
        assert db.execute("SELECT count(*) FROM numbers").fetchall() == [(200_000,)]
        rows += await joined.fetch(300_000)
        assert Counter(map(tuple, rows)) == expected

    sessions(scenario)


def test_an_endless_result_with_a_gamble_streams(db, sessions):
    sql = "SELECT a.n, b.n, abs(a.n / (b.n + 3.0)) FROM numbers a, numbers b"
    assert level(db, sql) == "full"

    async def scenario(open_portal):
        for a, b, quotient in await (await open_portal(sql)).fetch(5):
            assert db.execute("SELECT %s::int8 / (%s::int8 + 3.0)", [a, b]).fetchone() == (quotient,)

    sessions(scenario)


@pytest.mark.parametrize("last_divisor", ["9999999999999999", "0"])
def test_postgresql_takes_over_when_a_gamble_is_lost_in_mid_result(db, direct, tmp_path, sessions, last_divisor):
    count = 60_000
    divisors = pa.array([7] * (count - 1) + [Decimal(last_divisor)], pa.decimal128(18, 0))
    path = write(tmp_path / "rates.parquet", {"n": range(count), "divisor": divisors})
    db.execute(f"ATTACH TABLE rates '{path}'")
    sql = f"SELECT n, abs(n / divisor), '{PADDING * 3}' || n FROM rates"
    assert level(db, sql) == "full"
    divisor = f"CASE n WHEN {count - 1} THEN {last_divisor} ELSE 7::numeric END"
    twin = f"(SELECT n, {divisor} divisor FROM generate_series(0, {count - 1}) n) t"

    async def scenario(open_portal):
        portal = await open_portal(sql)
        rows = await portal.fetch(100)
        assert await portal._connection.fetchval("SELECT count(*) FROM pg_cursors WHERE name LIKE 'pgmoor fallback%'")
        if last_divisor == "0":
            with pytest.raises(asyncpg.DivisionByZeroError) as raised:
                await portal.fetch(count)
            assert raised.value.server_source_filename == "numeric.c"
            return
        rows += await portal.fetch(count)
        expected = direct.execute(sql.replace("rates", twin)).fetchall()
        assert sorted((n, str(quotient), text) for n, quotient, text in rows) == [
            (n, str(q), t) for n, q, t in expected
        ]

    sessions(scenario)


@pytest.mark.parametrize(
    ("statement", "extended"),
    [
        ("SELECT pg_sleep(0.4) IS NULL, count(*) FROM numbers JOIN slow USING (n)", True),
        ("INSERT INTO target SELECT pg_sleep(0.4) IS NULL, count(*) FROM numbers JOIN slow USING (n)", False),
        ("SELECT count(*) FROM numbers JOIN failing USING (n)", False),  # which is forwarded after its fetch
    ],
)
def test_the_timeout_bounds_the_whole_statement(db, statement, extended):
    """Each phase in PostgreSQL is shorter than the timeout."""
    db.execute("""
        CREATE TABLE one AS SELECT 1::int8 n; CREATE TABLE target (slept bool, n int8);
        CREATE FUNCTION crawl(int8) RETURNS bool STABLE LANGUAGE sql AS 'SELECT pg_sleep(0.4) IS NOT NULL';
        CREATE VIEW slow AS SELECT n FROM one WHERE crawl(n);
        CREATE VIEW failing AS SELECT n FROM one WHERE 1 / (crawl(n)::int - 1) = 0;
        SET statement_timeout = 750""")
    with pytest.raises(psycopg.errors.QueryCanceled, match="statement timeout"):
        db.execute(statement, binary=extended)
    assert db.execute("RESET statement_timeout; SELECT count(*) FROM target").set_result(-1).fetchone() == (0,)


def test_a_declared_cursor_gives_rows_before_its_job_has_ended(db):
    db.execute("CREATE TABLE labels AS SELECT k::int8, 'n' || k label FROM generate_series(0, 9) k")
    db.execute("SET statement_timeout = '20s'")
    with db.transaction():
        db.execute("DECLARE c CURSOR FOR SELECT a.n, b.n, label FROM numbers b, numbers a JOIN labels ON k = a.n % 10")
        assert all(label == f"n{n % 10}" for n, _, label in db.execute("FETCH 100 c"))
        assert db.execute("MOVE 500000 c").rowcount == 500_000


@pytest.mark.parametrize("kind", ["CURSOR", "SCROLL CURSOR WITH HOLD"])
def test_a_declared_cursor_goes_on_exactly_after_its_job_was_stopped(db, sessions, kind):
    db.execute(f"CREATE TABLE labels AS SELECT k::int8, '{PADDING}' || k label FROM generate_series(0, 9) k")

    async def crowd(open_portal):
        for _ in range(5):
            await (await open_portal(ENDLESS)).fetch(100)

    with db.transaction():
        db.execute(f"DECLARE c {kind} FOR SELECT n, label FROM numbers JOIN labels ON k = n % 10")
        rows = db.execute("FETCH 100 c").fetchall()
        db.execute("DELETE FROM labels")
        sessions(crowd)
        if "HOLD" not in kind:
            rows += db.execute("FETCH ALL c").fetchall()
    if "HOLD" in kind:
        rows += db.execute("FETCH ALL c").fetchall()
    assert sorted(rows) == [(n, f"{PADDING}{n % 10}") for n in range(200_000)]


def test_a_closed_portal_lets_go_of_its_local_tables(db):
    db.execute("CREATE TABLE labels AS SELECT k::int8 FROM generate_series(0, 9) k")
    sql = f"SELECT abs(n / 7.0), '{PADDING}' || n FROM numbers JOIN labels ON k = n % 10"
    with db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        with socket.socket(fileno=os.dup(db.fileno())) as wire:
            opening = Parse(b"", sql.encode(), ()).encode() + Bind(b"c", b"").encode() + Execute(b"c", 1).encode()
            wire.sendall(opening + close(PORTAL, b"c") + SYNC)
            replies = b""
            while not replies.endswith(b"Z\0\0\0\5T"):
                assert select.select([wire], [], [], 20)[0]
                replies += wire.recv(1 << 16)
        db.execute("TRUNCATE labels")
