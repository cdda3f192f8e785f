"""Cancels, lost nodes and credentials."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import psycopg
import pytest
from support.lake import write
from support.oracle import explain
from support.servers import fresh_name, wait_until

from benchmarks.nodes import working

ROWS = 300_000
# A shuffle, then seconds of work in every task.
SLOW = """SELECT count(*), sum(a.id + b.id) FROM big a JOIN big b ON a.k = b.k
WHERE md5(a.id || ' ' || b.id) < 'g' AND a.id < {0} AND b.id < {0}"""


@pytest.fixture
def big(db, tmp_path):
    write(tmp_path / "big.parquet", {"id": np.arange(ROWS), "k": np.arange(ROWS) % 100})
    db.execute(f"ATTACH TABLE big '{tmp_path}/big.parquet'")


def busy_seconds(processes):
    """Of the next 0.3."""
    before = sum(process.cpu_times().user for process in processes)
    time.sleep(0.3)
    return sum(process.cpu_times().user for process in processes) - before


@pytest.mark.parametrize("how", ["cancel", "timeout", "vanish"])
def test_an_interrupt_reaches_the_tasks(nodes, db, big, how):
    db.execute("SELECT count(*) FROM big")
    db.execute(f"SET statement_timeout = {4000 if how == 'timeout' else 0}")
    db.pgconn.send_query(SLOW.format(ROWS).encode())
    wait_until(lambda: working(nodes.raylets, "stage_3"))
    if how == "vanish":
        db.close()
    else:
        if how == "cancel":
            db.cancel_safe()
        assert db.pgconn.get_result().error_field(psycopg.pq.DiagnosticField.SQLSTATE) == b"57014"
        assert db.pgconn.get_result() is None
    wait_until(lambda: not working(nodes.raylets), 3)
    workers = [child for raylet in nodes.raylets for child in psutil.Process(raylet).children()]
    wait_until(lambda: busy_seconds(workers) < 0.1, 3)


def test_a_lost_nodes_work_is_redone(nodes, moor, db, big):
    size = 40_000
    ids = np.arange(size)
    expected = (size * size // 100, 2 * int(ids.sum()) * size // 100)
    before = moor.log.stat().st_size
    with ThreadPoolExecutor() as pool:
        query = pool.submit(db.execute, SLOW.format(size))
        victim = wait_until(lambda: working(nodes.raylets, "stage_3"))[0]
        nodes.kill(victim)
        assert not query.done()
        assert query.result().fetchone() == expected
    assert not re.search(b"gave way|on this machine", moor.log.read_bytes()[before:])  # the cluster answered
    wait_until(lambda: "Tasks: 2" in explain(db, "SELECT count(*) FROM big"))
    nodes.add()
    wait_until(lambda: "Tasks: 3" in explain(db, "SELECT count(*) FROM big"))


def test_queries_run_here_while_the_driver_is_gone(nodes, moor, db, big):
    sql = "SELECT sum(id) FROM big"
    (driver,) = (p for p in psutil.Process(moor.process.pid).children() if "pgmoor.cluster.driver" in p.cmdline())
    with ThreadPoolExecutor() as pool:
        query = pool.submit(db.execute, SLOW.format(20_000))
        wait_until(lambda: working(nodes.raylets))
        driver.kill()
        assert query.result().fetchone()[0] == 20_000**2 // 100
    assert "a query runs on this machine" in moor.log.read_text()
    wait_until(lambda: "RAY_CLUSTER" in explain(db, sql) or time.sleep(0.3), 60)
    assert db.execute(sql).fetchone() == (ROWS * (ROWS - 1) // 2,)


def test_nodes_read_a_store_keep_their_caches_warm_and_log_no_secret(nodes, moor, db, s3, tmp_path):
    rng, prefix, sql = np.random.default_rng(1), fresh_name("spread"), "SELECT sum(n) FROM remote"
    values = rng.integers(0, 1000, (12, 5000))
    for number, part in enumerate(values):
        write(tmp_path / f"remote/{number}.parquet", {"n": part})
    s3.upload(tmp_path / "remote", prefix)
    db.execute(f"ATTACH TABLE remote '{s3.url(prefix)}/' CONNECTION = ({s3.connection})")
    assert db.execute(sql).fetchone() == (int(values.sum()),)
    plan = explain(db, sql, "(ANALYZE, VERBOSE)")
    assert "Split Tables: remote" in plan and "Remote Bytes: 0" in plan, plan
    logs = [moor.log, *(path for path in nodes.folder.rglob("*") if path.is_file())]
    assert not [path for path in logs if s3.secret.encode() in path.read_bytes()] and s3.secret not in plan


def test_the_gateways_own_files_stay_with_it_unless_the_disk_is_shared(nodes, start_moor, sales):
    with psycopg.connect(start_moor(None, "--ray", nodes.address).url, autocommit=True) as db:
        db.execute(f"ATTACH TABLE sales '{sales}'; SET pgmoor.distribute = always")
        assert "RAY_CLUSTER" not in explain(db, "SELECT count(*) FROM sales")
