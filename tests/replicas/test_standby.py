"""A gateway on a standby gives exact answers, and writes nothing."""

import asyncio
import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from psycopg import errors
from support.lake import write
from support.oracle import answer, explain, level
from support.replicas import Node
from support.servers import Moor, wait_until, with_login

from pgmoor.catalog.install import install
from pgmoor.errors import SqlError
from pgmoor.scan.login import ScanLogin
from pgmoor.scan.route import Callers, Route, SocketEnds
from pgmoor.scan.server import ScanEndpoint
from pgmoor.server.postgres import free_port

JOIN = "SELECT city, sum(stock), count(*) FROM {} s JOIN shop ON shop.id = s.shop GROUP BY 1 ORDER BY 1"
QUERIES = [
    JOIN,
    "SELECT city, sum(stock) FROM {} s JOIN shop ON shop.id = s.shop AND shout(note) <> city GROUP BY 1 ORDER BY 1",
    "SELECT to_jsonb(t) -> 'stock', n FROM shop t JOIN (SELECT shop, count(*) n FROM {} GROUP BY 1) s ON id = s.shop"
    " ORDER BY id",
]
# Stock only moves between shops, so a statement that saw two snapshots would get another total.
TOTAL = """
SELECT (SELECT sum(stock) FROM shop WHERE id < 25 AND id IN (SELECT shop FROM sale))
     + (SELECT sum((to_jsonb(shop) ->> 'stock')::int8) FROM shop WHERE id BETWEEN 25 AND 49 AND random() < 2)"""
PORTS = "SELECT option_value FROM pg_foreign_server, pg_options_to_table(srvoptions) WHERE option_name = 'port'"


@pytest.fixture(scope="module")
def standby(primary, tmp_path_factory):
    """Its gateway shares a machine with the primary's, so it needs a port of its own."""
    port = free_port()
    primary.sql("INSERT INTO pgmoor.standby_endpoints VALUES ('127.0.0.1', %s)", port)
    with ExitStack() as stack:
        node = Node(tmp_path_factory.mktemp("standby") / "postgres", primary)
        stack.callback(node.stop)
        wait_until(lambda: str(port) in node.sql(PORTS)[0][0].split(","))
        node.moor = Moor(tmp_path_factory.mktemp("moor"), with_login(node.url, "moor", "pw"))
        stack.callback(node.moor.stop)
        yield node


def doctor(url, home, *flags):
    command = [sys.executable, "-m", "pgmoor", "doctor", "--home", home, "--postgres", url, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_answers_are_exact_under_writes_to_the_primary(primary, standby, connect):
    db, writer, done = connect(standby.moor), connect(primary), threading.Event()
    earlier = standby.errors()

    def move_stock():
        choices = random.Random(17)
        move = "UPDATE shop SET stock = stock + CASE id WHEN %s THEN 1 ELSE -1 END WHERE id IN (%s, %s)"
        while not done.wait(0.002):
            giver, taker = choices.sample(range(50), 2)
            writer.execute(move, [taker, taker, giver])

    standby.set("hot_standby_feedback", "on")
    assert [level(db, query.format("sale")) for query in QUERIES] == ["full", "full", "partial"]
    assert "Looked Up" in explain(db, QUERIES[1].format("sale"))
    db.execute("SET log_parameter_max_length_on_error = 1")  # so that fragments go by the scan endpoint
    seen = set()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(move_stock)
        try:
            for pushdown in ["full", "partial", "scan"] * 3:
                db.execute(f"SET pgmoor.pushdown = {pushdown}")
                assert db.execute(TOTAL).fetchone() == (5000,)
                db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
                for query in QUERIES:
                    expected = answer(db, query.format("sale_twin"))
                    assert expected.rows and answer(db, query.format("sale")) == expected
                db.execute("COMMIT")
                seen.add(tuple(expected.rows))
                standby.catch_up(primary)
        finally:
            done.set()
        writing.result()
    assert len(seen) > 1
    # The endpoint that the standby calls answers this, and only the standby's gateway has seen the queries.
    assert db.execute("SELECT sum(calls) FROM pgmoor.stat_statements").fetchone()[0] > 20
    assert standby.errors() == earlier


def test_what_the_primary_makes_later_shows_up(primary, standby, connect, sales):
    admin, db = connect(primary.moor), connect(standby.moor)
    admin.execute(f"ATTACH TABLE late '{sales}'; CREATE VIEW late_view AS TABLE late")
    admin.execute("CREATE PUBLIC ALIAS nickname FOR TABLE late; CREATE ROLE reader")
    standby.catch_up(primary)
    wait_until(lambda: level(db, "TABLE late_view") == "full")
    assert wait_until(lambda: answer(db, "SELECT note FROM nickname ORDER BY 1").rows) == [(b"a",), (b"b",)]
    db.execute("SET ROLE reader")
    for statement, sqlstate in ("GRANT SELECT ON late TO reader", None), ("REVOKE ALL ON late FROM reader", "42501"):
        admin.execute(statement)
        standby.catch_up(primary)
        assert answer(db, "TABLE late").sqlstate == sqlstate


def test_a_source_may_change_before_its_table_can(primary, standby, connect, tmp_path):
    admin, db = connect(primary.moor), connect(standby.moor)
    write_deltalake(folder := tmp_path / "t", pa.table({"a": ["a0"], "b": ["b0"]}))
    admin.execute(f"ATTACH TABLE changing '{folder}'")
    standby.catch_up(primary)
    wait_until(lambda: level(db, "TABLE changing") == "full")
    earlier = standby.errors()
    standby.sql("SELECT pg_wal_replay_pause()")
    try:
        shutil.rmtree(folder)
        write_deltalake(folder, pa.table({"c": ["c1"], "b": ["b1"], "a": ["a1"]}))
        for pushdown in "scan", "full":
            db.execute(f"SET pgmoor.pushdown = {pushdown}")
            assert db.execute("TABLE changing").fetchall() == [("a1", "b1")]
        assert admin.execute("TABLE changing").fetchall() == [("c1", "b1", "a1")]
    finally:
        standby.sql("SELECT pg_wal_replay_resume()")
    standby.catch_up(primary)
    assert db.execute("TABLE changing").fetchall() == [("c1", "b1", "a1")]
    assert standby.errors() == earlier

    past = "SELECT a FROM changing AT (VERSION => 0)"
    with pytest.raises(errors.ReadOnlySqlTransaction, match=r"(?s)past version on a standby.*HINT"):
        db.execute(past)
    admin.execute(past)
    standby.catch_up(primary)
    assert db.execute(past).fetchall() == [("a1",)]


def test_only_the_lake_can_be_written(standby, connect, sales, tmp_path):
    db = connect(standby.moor)
    for statement in (
        f"ATTACH TABLE t '{sales}'",
        "DROP TABLE sale",
        "ALTER FOREIGN TABLE sale RENAME TO other",
        "CREATE ALIAS a FOR TABLE sale",
        f"CREATE STORAGE s '{tmp_path}'",
        "CREATE CONNECTION c STORAGE_TYPE = 's3' REGION = 'us-east-1'",
        "GRANT USAGE ON STORAGE dfs TO moor",
    ):
        with pytest.raises(errors.ReadOnlySqlTransaction, match=r"(?s)on a standby.*HINT.*primary"):
            db.execute(statement)
    db.execute(f"COPY (SELECT count(*) AS n FROM sale) TO 'file://{tmp_path}/out.parquet'")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [{"n": 3000}]


def test_a_recovery_conflict_ends_only_its_own_session(primary, standby, connect):
    primary.sql("CREATE TABLE contested AS SELECT 1::int8 AS id")
    standby.catch_up(primary)
    standby.set("max_standby_streaming_delay", "0")
    holder, other = connect(standby.moor), connect(standby.moor)
    holder.execute("BEGIN; SELECT count(*) FROM sale JOIN contested USING (id)")
    primary.sql("DROP TABLE contested")
    standby.catch_up(primary)
    standby.set("max_standby_streaming_delay", "30s")
    with pytest.raises(psycopg.OperationalError, match="conflict with recovery"):
        holder.execute("SELECT count(*) FROM sale")
    assert other.execute("SELECT count(*) FROM sale").fetchone() == (3000,)


@pytest.mark.parametrize("sslmode", ["disable", "require"])
def test_libpq_goes_past_an_endpoint_that_serves_another_host(harness, sslmode):
    async def dialled():
        elsewhere = Callers(Route("0.0.0.0", "127.0.0.1"), SocketEnds("127.0.0.1", frozenset()), ())
        endpoints = [ScanEndpoint(harness.catalog, None, ScanLogin("pw", callers)) for callers in (elsewhere, None)]
        first, second = [await endpoint.start("127.0.0.1", 0) for endpoint in endpoints]
        options = f"host=127.0.0.1,127.0.0.1 port={first},{second} password=pw sslmode={sslmode} gssencmode=disable"
        libpq = psycopg.pq.PGconn.connect_start(options.encode())  # psycopg would try each host by itself
        while libpq.connect_poll() not in (psycopg.pq.PollingStatus.OK, psycopg.pq.PollingStatus.FAILED):
            await asyncio.sleep(0.005)
        assert (libpq.status, int(libpq.port)) == (psycopg.pq.ConnStatus.OK, second)
        libpq.finish()
        for endpoint in endpoints:
            await endpoint.close()

    harness.wait(dialled())


def test_doctor_checks_a_standby(standby, tmp_path):
    outcome = doctor(standby.moor.direct_url, tmp_path)
    assert outcome.returncode == 0 and "is a standby" in outcome.stdout and "reads from the running" in outcome.stdout
    outcome = doctor(standby.moor.direct_url, tmp_path, "--scan-port", "1")
    assert outcome.returncode == 1 and "INSERT INTO pgmoor.standby_endpoints VALUES ('127.0.0.1', 1)" in outcome.stdout


def test_a_missing_or_older_schema_is_the_primarys_to_mend(primary, standby):
    def refusal():
        standby.catch_up(primary)
        with pytest.raises(SqlError) as caught:
            asyncio.run(install(standby.url.removesuffix("postgres") + "other"))
        assert caught.value.sqlstate == "25006" and "on the primary" in caught.value.hint
        return caught.value.message

    primary.sql("CREATE DATABASE other")
    assert refusal() == "cannot install the schema pgmoor on a standby"
    asyncio.run(install(url := primary.url.removesuffix("postgres") + "other"))
    with psycopg.connect(url) as admin:
        admin.execute("UPDATE pgmoor.installation SET version = 2")
    assert refusal() == "cannot upgrade the schema pgmoor on a standby"


def test_it_needs_no_other_gateway_and_carries_on_when_promoted(primary, replicate, start_moor, connect, tmp_path):
    """The standby lists only a stopped gateway's endpoint, as if that ran on the loopback of another host."""
    primary.sql("CREATE DATABASE alone")
    path = write(tmp_path / "t/first.parquet", {"n": [1, 2]}).parent
    first = start_moor(primary.url.removesuffix("postgres") + "alone")
    with psycopg.connect(first.url) as admin:
        admin.execute(f"ATTACH TABLE t '{path}'")
    node = replicate(primary)
    db = connect(start_moor(url := node.url.removesuffix("postgres") + "alone"))

    # While that gateway runs on this machine, the standby calls it, and a transaction keeps to that one's snapshot.
    assert level(db, "SELECT sum(n) FROM t") == "full"
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert db.execute("SELECT sum(n) FROM t").fetchone() == (3,)
    more = write(tmp_path / "t/more.parquet", {"n": [4]})
    db.execute("SET pgmoor.pushdown = scan")
    assert db.execute("SELECT sum(n) FROM t").fetchone() == (3,)
    db.execute("COMMIT")
    first.stop()
    assert wait_until(lambda: answer(db, "SELECT sum(n) FROM t").rows) == [(b"7",)]

    node.promote()
    db.execute(f"ATTACH TABLE u '{more}'; CREATE ALIAS v FOR TABLE u")
    write(more, {"n": [5], "added": ["x"]})
    assert db.execute("TABLE v").fetchall() == [(5, "x")]
    with psycopg.connect(url, autocommit=True) as direct, psycopg.connect(first.direct_url) as old:
        wait_until(lambda: direct.execute(PORTS).fetchall() != old.execute(PORTS).fetchall())
        assert direct.execute("SELECT n FROM u").fetchall() == [(5,)]


def test_the_primarys_gateway_gets_its_scan_port_back(primary, standby, start_moor, tmp_path):
    primary.sql("CREATE DATABASE lending")
    urls = [node.url.removesuffix("postgres") + "lending" for node in (primary, standby)]
    flags = "--scan-port", free_port()
    first = start_moor(urls[0], *flags)
    with psycopg.connect(first.url) as admin:
        admin.execute(f"ATTACH TABLE t '{write(tmp_path / 't.parquet', {'n': [1, 2]})}'")
    first.stop()
    standby.catch_up(primary)
    with psycopg.connect(start_moor(urls[1]).url, autocommit=True) as db:
        db.execute("SET pgmoor.pushdown = scan")
        db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert db.execute("SELECT sum(n) FROM t").fetchone() == (3,)
        with psycopg.connect(start_moor(urls[0], *flags).url) as admin:
            admin.execute("SET pgmoor.pushdown = scan")
            assert admin.execute("SELECT sum(n) FROM t").fetchone() == (3,)
        assert db.execute("SELECT sum(n) FROM t").fetchone() == (3,)
    with pytest.raises(AssertionError, match="could not listen"):  # a port that is a gateway's own is not given up
        start_moor(urls[0], *flags)


def test_a_standbys_backend_with_a_clients_pid_has_its_own_snapshots(start_moor, tmp_path):
    moor = start_moor(None, "--scan-allow", "192.0.2.1")
    folder = write(tmp_path / "t/first.parquet", {"n": [1, 2]}).parent
    with psycopg.connect(moor.url, autocommit=True) as db, psycopg.connect(moor.direct_url, autocommit=True) as twin:
        db.execute(f"ATTACH TABLE t '{folder}'")
        db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert db.execute("SELECT sum(n) FROM t").fetchone() == (3,)
        write(folder / "more.parquet", {"n": [4]})
        pid = db.info.backend_pid
        twin.execute(f"SET postgres_fdw.application_name = 'pgmoor {pid} 60000000.{pid:x}'")
        assert twin.execute("SELECT sum(n) FROM t").fetchone() == (7,)
        db.execute("SET pgmoor.pushdown = scan")
        assert db.execute("SELECT sum(n) FROM t").fetchone() == (3,)
