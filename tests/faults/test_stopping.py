"""Each way of stopping a statement, wherever the statement is."""

import time
from itertools import product

import psycopg
import pytest
from support.oracle import explain, level
from support.servers import wait_until

pytestmark = pytest.mark.usefixtures("numbers")

WAYS = ["cancel", "timeout", "pg_cancel_backend", "pg_terminate_backend"]
ENDLESS = "SELECT max(a.n + b.n) FROM numbers a, numbers b"
STREAM = "SELECT a.n, b.n FROM numbers a, numbers b"
SUM = [(199_999 * 100_000,)]


@pytest.mark.parametrize(("pushdown", "how"), [*product(["full", "scan"], WAYS), ("partial", "pg_cancel_backend")])
def test_at_every_level(db, stopper, pushdown, how):
    db.execute(f"SET pgmoor.pushdown = {pushdown}")
    sql = ENDLESS.replace(" FROM", ", md5(max(a.n)::text)::uuid FROM") if pushdown == "partial" else ENDLESS
    assert level(db, sql) == pushdown.replace("scan", "table-scan")
    stopper.check(how, sql, parks=pushdown != "scan")
    stopper.require_rest()
    assert db.closed or db.execute("SELECT sum(n) FROM numbers").fetchall() == SUM


def test_a_stream_that_never_waits_long(db, stopper):
    assert level(db, STREAM) == "full"
    stopper.check("pg_cancel_backend", STREAM)
    stopper.require_rest()


def test_while_a_probe_waits_for_the_store(db, stopper, store, remote):
    remote(db)
    db.execute("CREATE TABLE shop AS SELECT generate_series(1, 200000)::int8 id")
    db.execute("CREATE INDEX ON shop (id); ANALYZE shop")
    sql = "SELECT id FROM shop JOIN (SELECT n FROM remote ORDER BY n DESC LIMIT 1) r ON id = n"
    assert "Keys Expected for PostgreSQL" in explain(db, sql)
    db.execute("SELECT pgmoor.clear_cache()")
    with store.failing("stall", only_data=True):
        stopper.check("pg_cancel_backend", sql)
        assert store.struck
    assert db.execute(sql).fetchall() == [(199_999,)]


def test_an_export_leaves_nothing(moor, stopper, tmp_path):
    stopper.check("pg_cancel_backend", f"COPY ({STREAM.replace('b.n', 'b.n m')}) TO '{tmp_path}/out/' (FORMAT parquet)")
    stopper.require_rest()
    assert not [*tmp_path.rglob("*.parquet"), *moor.home.glob("tmp/*/*.export")]


def test_while_queued(moor, db, schema, stopper, connect, background):
    others = [connect(moor.url, options=f"-c search_path={schema}") for _ in range(6)]
    running = [background(other.execute, ENDLESS) for other in others]
    try:
        time.sleep(0.1)
        stopper.check("pg_cancel_backend", ENDLESS)
    finally:
        for other in others:
            other.cancel_safe()
    assert {each.exception(3).sqlstate for each in running} == {"57014"}


def test_a_long_wait_is_neither_idle_nor_a_lock_timeout(db, direct, stopper, store, remote, background):
    remote(db)
    db.execute("SET idle_in_transaction_session_timeout = 300; SET lock_timeout = 50")
    with db.transaction():
        with store.failing("stall", only_data=True):
            running = background(db.execute, "SELECT sum(n)\nFROM remote")
            wait_until(lambda: stopper.activity()[:2] == ("active", "advisory"))
            time.sleep(0.5)
            assert "SELECT sum(n) FROM remote" in stopper.activity()[2]
        assert running.result().fetchall() == SUM
        assert db.execute("SHOW lock_timeout").fetchone() == ("50ms",)
    wait_until(lambda: not direct.execute("SELECT FROM pg_locks WHERE locktype = 'advisory'").rowcount, 5)


def test_a_savepoint_outlives_a_cancelled_wait(db, direct, stopper, background):
    db.execute("BEGIN; CREATE TABLE kept AS SELECT 1 n; SAVEPOINT s")
    running = background(db.execute, ENDLESS)
    wait_until(lambda: stopper.activity()[1] == "advisory")
    direct.execute("SELECT pg_cancel_backend(%s)", [stopper.pid])
    assert isinstance(running.exception(3), psycopg.errors.QueryCanceled)
    db.execute("ROLLBACK TO s; COMMIT")
    assert direct.execute("TABLE kept").fetchall() == [(1,)]


def test_a_vanished_client(db, stopper):
    db.pgconn.send_query(ENDLESS.encode())
    wait_until(lambda: stopper.activity()[1] == "advisory")
    db.close()
    wait_until(lambda: not stopper.activity(), 1.5)
    stopper.require_rest()
