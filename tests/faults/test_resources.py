"""Workers that die, and memory and disk that run out."""

import asyncio
import shutil
import subprocess
import sys
import time
import weakref
from pathlib import Path

import psutil
import psycopg
import pytest
from support.faults import kill, workers
from support.oracle import level
from support.servers import wait_until

from pgmoor.backend.cancellation import Interrupts
from pgmoor.server.home import Home

COUNT = "SELECT count(*) FROM numbers WHERE n >= 0"


@pytest.mark.usefixtures("numbers")
def test_a_killed_worker_fails_one_statement_of_a_transaction(moor, db, stopper, background):
    db.execute("BEGIN; SAVEPOINT s")
    running = background(db.execute, "SELECT max(a.n + b.n) FROM numbers a, numbers b")
    wait_until(lambda: stopper.activity()[1] == "advisory")
    wait_until(lambda: running.done() or kill(workers(moor.process.pid)))
    assert running.exception().sqlstate == "58000"
    db.execute("ROLLBACK TO s")
    assert db.execute(COUNT).fetchall() == [(200_000,)]
    db.execute("COMMIT")


@pytest.mark.usefixtures("numbers")
def test_a_reader_that_stops_holds_bounded_memory(moor, db, stopper):
    sql = "SELECT a.n, b.n FROM numbers a, numbers b"
    assert level(db, sql) == "full"
    server = psutil.Process(moor.process.pid)
    before = server.memory_info().rss
    db.pgconn.send_query(sql.encode())
    time.sleep(0.3)
    stopper.require_rest(state="active")
    assert server.memory_info().rss - before < 64 << 20
    db.close()


def test_a_transports_context_does_not_keep_its_session():
    async def begin():
        (interrupts := Interrupts()).begin()
        watched = weakref.ref(interrupts)
        del interrupts
        return watched()

    assert asyncio.run(begin()) is None


def test_a_full_disk(cluster, tmp_path, numbers_file, remote, connect):
    """The server gets a mount namespace of its own, whose small disk goes with it."""
    private = ["unshare", "--map-root-user", "--mount"]
    mount = ["sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*private, *mount, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs in a user namespace")
    serve = [
        "serve",
        "--postgres",
        cluster.create_database(),
        "--home",
        tmp_path,
        "--port",
        "0",
        "--memory-limit",
        "1GB",
    ]
    with subprocess.Popen([*private, *mount, sys.executable, "-m", "pgmoor", *serve]) as server:
        try:
            disk = Path(f"/proc/{server.pid}/root{tmp_path}")
            db = connect(wait_until(Home(disk).published).url)
            remote(db)
            db.execute(f"ATTACH TABLE numbers '{numbers_file}'")
            db.execute("CREATE TABLE few AS SELECT generate_series(1, 5000)::int8 n; ANALYZE few")
            joined = "SELECT count(*) FROM numbers JOIN few USING (n)"
            with open(disk / "filler", "wb", buffering=0) as filler:
                filler.write(bytes(2 << 20))
            assert not shutil.disk_usage(disk).free
            assert db.execute("SELECT sum(n) FROM remote").fetchall() == [(199_999 * 100_000,)]
            with pytest.raises(psycopg.errors.DiskFull):
                db.execute(joined)
            db.execute("SET pgmoor.query_mem = '64MB'")
            with pytest.raises(psycopg.errors.DiskFull):
                db.execute("SELECT a.n * 100 + b.n FROM numbers a, numbers b WHERE b.n < 100 ORDER BY 1 DESC")
            (disk / "filler").unlink()
            assert db.execute(joined).fetchall() == [(5000,)]
        finally:
            server.terminate()
