"""kill -9 of pgmoor or PostgreSQL: what was committed stays, and the next start recovers by itself."""

import itertools
import random
import subprocess
import sys
import time
from urllib.parse import urlsplit

import psutil
import psycopg
from support.faults import kill
from support.running import alive, family
from support.servers import Moor, wait_until

from pgmoor.server.postgres import private_postgres

COUNT = "SELECT count(n) FROM {}"


def test_pgmoor_is_killed_amid_attachments_aliases_and_copies(cluster, tmp_path, numbers_file, connect, background):
    url, names, committed, rng = cluster.create_database(), itertools.count(), [], random.Random(8)

    def define(db):
        for number in names:
            db.execute(f"ATTACH TABLE t{number} '{numbers_file}'")
            committed.append(f"t{number}")
            db.execute(f"CREATE PUBLIC ALIAS a{number} FOR t{number}")
            committed.append(f"a{number}")

    for life in range(2):
        moor = Moor(tmp_path, url)
        try:
            db = connect(moor.url)
            assert len([*moor.home.glob("tmp/*")]) == 1 and len([*moor.home.glob("cache/objects/copies-*")]) <= 1
            attached = db.execute("SELECT foreign_table_name FROM information_schema.foreign_tables").fetchall()
            for name in {*committed, *(name for (name,) in attached if name[1:].isdecimal())}:
                assert db.execute(COUNT.format(name)).fetchall() == [(200_000,)]
            if life:
                break
            db.execute(f"ATTACH TABLE IF NOT EXISTS numbers '{numbers_file}'")
            export = f"COPY (SELECT a.n FROM numbers a, numbers b) TO '{tmp_path}/out/' (FORMAT parquet)"
            for _ in range(2):  # which makes it hot
                db.execute(COUNT.format("numbers"))
            running = [background(connect(moor.url).execute, export)]
            wait_until(lambda: [*moor.home.glob("tmp/*/*.export")])  # noqa: B023
            running.append(background(define, db))
            wait_until(lambda count=len(committed): len(committed) > count + 2)  # noqa: B008
            time.sleep(rng.random() / 20)
            processes = family(moor.process.pid)
            moor.process.kill()
            assert all(isinstance(each.exception(5), psycopg.OperationalError) for each in running)
            wait_until(lambda: not alive(processes), 10)  # noqa: B023
            assert not [*tmp_path.glob("out/**/*.parquet")]
        finally:
            moor.stop()


def test_pgmoor_outlives_postgresql(tmp_path, numbers_file, connect, background):
    """Only the postmaster is killed, so a busy backend stays behind."""
    folder, moor, survivors = tmp_path / "postgres", None, []
    script = (
        "import sys, pathlib, pgmoor.server.postgres as p; p.private_postgres(pathlib.Path(sys.argv[1])).__enter__()"
    )
    with subprocess.Popen([sys.executable, "-c", script, folder]) as first:
        wait_until(lambda: [*folder.glob("draft-*/PG_VERSION")])
        initdb = psutil.Process(first.pid).children()
        first.kill()
    try:
        with private_postgres(folder) as postgres:
            assert not alive(initdb) and not [*folder.glob("draft-*")]
            moor = Moor(tmp_path, postgres.url)
            db = connect(moor.url)
            db.execute(f"ATTACH TABLE numbers '{numbers_file}'")
            db.execute("CREATE PUBLIC ALIAS others FOR numbers")
            spinning = background(connect(postgres.url).execute, "DO 'BEGIN LOOP END LOOP; END'")
            waiting = background(db.execute, "SELECT max(a.n + b.n) FROM numbers a, numbers b")
            time.sleep(0.5)
            survivors = family(postgres.process.pid)
            postgres.process.kill()
            assert isinstance(waiting.exception(5), psycopg.OperationalError)
        with private_postgres(folder, {"port": str(urlsplit(postgres.url).port)}):
            assert spinning.exception(5)
            db = connect(moor.url)
            began = time.monotonic()
            db.execute(f"ATTACH TABLE later '{numbers_file}'")
            db.execute("CREATE PUBLIC ALIAS latest FOR later")
            for pushdown, name in itertools.product(["full", "scan"], ["others", "latest"]):
                db.execute(f"SET pgmoor.pushdown = {pushdown}")
                assert db.execute(COUNT.format(name)).fetchall() == [(200_000,)]
            assert time.monotonic() - began < 10
    finally:
        kill(survivors)
        if moor:
            moor.stop()
