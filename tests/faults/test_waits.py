"""Stopping a statement that waits for a store's metadata, or that PostgreSQL is running for a client that has gone."""

import time

import pytest
from support.servers import wait_until

pytestmark = pytest.mark.usefixtures("numbers")


@pytest.mark.parametrize("how", ["cancel", "timeout", "pg_cancel_backend", "pg_terminate_backend"])
def test_while_the_store_stalls(db, stopper, store, remote, how):
    url = remote(db)
    with store.failing("stall"):
        if how != "pg_terminate_backend":
            stopper.check(how, f"ATTACH TABLE again '{url}' CONNECTION = ({store.connection})")
        stopper.check(how, "SELECT sum(n) FROM remote")


def test_copy_to_the_client(stopper):
    stopper.check("pg_cancel_backend", "COPY (SELECT a.n, b.n FROM numbers a, numbers b) TO STDOUT")


def test_each_statement_of_a_script_has_its_own_timeout(db):
    db.execute("SELECT count(*) FROM numbers; SET statement_timeout = 600")
    cursor = db.execute("SELECT pg_sleep(0.35); SELECT pg_sleep(0.35); SELECT count(*) FROM numbers")
    assert cursor.set_result(-1).fetchall() == [(200_000,)]


@pytest.mark.parametrize(
    ("pushdown", "sql"),
    [
        ("scan", "SELECT max(a.n + b.n) FROM numbers a, numbers b"),
        ("full", "SELECT count(*) FROM numbers JOIN slow USING (n) WHERE crawl(slow.n)"),
    ],
)
def test_a_client_vanishes_while_postgresql_works(db, stopper, pushdown, sql):
    db.execute("CREATE TABLE slow AS SELECT 1::int8 n")
    db.execute("CREATE FUNCTION crawl(int8) RETURNS bool STABLE LANGUAGE sql AS 'SELECT pg_sleep(20) IS NOT NULL'")
    db.execute(f"SET pgmoor.pushdown = {pushdown}; SET statement_timeout = '20s'")
    db.pgconn.send_query(sql.encode())
    time.sleep(0.3)
    assert stopper.activity()[0] == "active"
    db.close()
    wait_until(lambda: not stopper.activity(), 1.5)


def test_a_wait_parks_only_after_the_endpoint_has_been_claimed(db, direct, stopper, background):
    """Both use the client's connection while a fragment's job starts, and would take each other's replies."""
    db.execute("SET pgmoor.pushdown = partial; SET log_min_duration_statement = '1h'")  # so the rows go by the endpoint
    sql = "SELECT sum(a.n # b.n), random() FROM numbers a, numbers b"
    with direct.transaction(force_rollback=True):
        direct.execute("ALTER FOREIGN TABLE pgmoor.fragments ALTER token DROP DEFAULT")  # for its lock
        running = background(db.execute, sql)
        wait_until(
            lambda: direct.execute("SELECT FROM pg_locks WHERE pid = %s AND NOT granted", [stopper.pid]).rowcount
        )
        time.sleep(0.2)  # past the moment at which it would park
    try:
        wait_until(lambda: stopper.activity()[:2] == ("active", "advisory"), 10)
    finally:
        db.cancel_safe()
    assert running.exception(10).sqlstate == "57014"
