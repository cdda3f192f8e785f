"""A store that misbehaves and a cache that is damaged: the right answer or a clear error."""

import random
import time

import psycopg
import pytest
from support.faults import damage
from support.oracle import explain
from support.servers import wait_until

SQL = "SELECT count(n), sum(n) FROM remote"
RIGHT = [(200_000, 199_999 * 100_000)]


@pytest.mark.parametrize(("mode", "pushdown"), [("throttle", "scan"), ("cut", "full")])
def test_a_passing_fault_is_retried(db, store, remote, mode, pushdown):
    remote(db)
    db.execute(f"SET pgmoor.pushdown = {pushdown}")
    with store.failing(mode, most=2, only_data=True):
        assert db.execute(SQL).fetchall() == RIGHT
        assert store.struck > 2


@pytest.mark.parametrize(("mode", "pushdown"), [("cut", "scan"), ("shorten", "full")])
def test_a_lasting_fault_is_an_error_and_poisons_nothing(db, store, remote, mode, pushdown):
    remote(db)
    db.execute(f"SET pgmoor.pushdown = {pushdown}")
    with store.failing(mode, only_data=True), pytest.raises(psycopg.errors.IoError, match="could not read"):
        db.execute(SQL)
    assert db.execute(SQL).fetchall() == RIGHT


@pytest.mark.usefixtures("numbers")
def test_a_stalled_store_holds_up_no_other_table(moor, db, schema, store, remote, connect, background):
    remote(db)
    others = [connect(moor.url, options=f"-c search_path={schema}") for _ in range(12)]
    with store.failing("stall"):
        waiting = [background(other.execute, SQL) for other in others]
        wait_until(lambda: store.struck)
        time.sleep(0.2)
        assert background(db.execute, SQL.replace("remote", "numbers")).result(5).fetchall() == RIGHT
    assert all(each.result().fetchall() == RIGHT for each in waiting)


def test_damaged_cache_files_and_copies(start_moor, connect, remote):
    moor = start_moor()
    db = connect(moor.url)
    remote(db)
    rng = random.Random(1)
    for how in "flip", "truncate":
        assert db.execute(SQL).fetchall() == RIGHT
        # No job has opened the copy yet, so no worker holds its blocks.
        wait_until(lambda: "cached columns" in explain(db, SQL) or time.sleep(0.45))
        assert damage(moor.home / "cache/objects", how, rng) > 1
        for pushdown in "full", "scan", "full":
            db.execute(f"SET pgmoor.pushdown = {pushdown}")
            assert db.execute(SQL).fetchall() == RIGHT
