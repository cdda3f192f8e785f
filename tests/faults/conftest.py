import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import psycopg
import pytest
from support.faults import FaultyStore
from support.lake import write
from support.running import family
from support.servers import fresh_name, wait_until


@pytest.fixture(scope="session")
def numbers_file(tmp_path_factory):
    """0 to 199,999."""
    return write(tmp_path_factory.mktemp("numbers") / "numbers.parquet", {"n": np.arange(200_000)})


@pytest.fixture
def numbers(db, numbers_file):
    db.execute(f"ATTACH TABLE numbers '{numbers_file}'")


@pytest.fixture
def store(s3):
    with FaultyStore(s3) as faulty:
        yield faulty


@pytest.fixture
def remote(s3, store, numbers_file):
    """Attaches the same numbers from the faulty store."""

    def attach(connection):
        url = s3.upload(numbers_file.parent, f"{fresh_name('faults')}/")
        connection.execute(f"ATTACH TABLE remote '{url}' CONNECTION = ({store.connection})")
        return url

    return attach


@pytest.fixture
def background():
    with ThreadPoolExecutor(32) as pool:
        yield pool.submit


class Stopper:
    """Stops a statement of `db`'s in one of the ways that there are, and sees that it ends at once."""

    def __init__(self, moor, db, direct, background):
        self.moor, self.db, self.direct, self.background = moor, db, direct, background
        self.pid = db.info.backend_pid

    def activity(self):
        sql = "SELECT state, wait_event, query FROM pg_stat_activity WHERE pid = %s"
        return self.direct.execute(sql, [self.pid]).fetchone()

    def _run(self, sql):
        if not sql.endswith("TO STDOUT"):
            return self.db.execute(sql)
        with self.db.cursor().copy(sql) as copy:
            for _ in copy:
                pass

    def check(self, how, sql, parks=True):
        if how == "timeout":
            self.db.execute("SET statement_timeout = 200")
        running = self.background(self._run, sql)
        try:
            time.sleep(0.2)
            if how.startswith("pg_") and parks:
                wait_until(lambda: self.activity()[:2] == ("active", "advisory"), 5)
            began = time.monotonic()
            if how == "cancel":
                self.db.cancel_safe()
            elif how != "timeout":
                self.direct.execute(f"SELECT {how}(%s)", [self.pid])
            error = running.exception(3)
        finally:
            if not running.done():
                self.direct.execute("SELECT pg_terminate_backend(%s)", [self.pid])
        assert time.monotonic() - began < 1.5  # one second, and some more for a busy machine
        assert error and error.sqlstate == ("57P01" if how == "pg_terminate_backend" else "57014"), error
        assert ("timeout" in str(error)) == (how == "timeout")
        if how != "pg_terminate_backend":
            self.db.execute("RESET statement_timeout")

    def require_rest(self, state="idle"):
        """Neither the server, its workers nor the backend goes on working."""

        def seconds():
            total = 0
            for process in family(self.moor.process.pid):
                with suppress(psutil.Error):
                    total += sum(process.cpu_times()[:2])
            return total

        def resting():
            before = seconds()
            time.sleep(0.1)
            return seconds() - before < 0.025 and (self.activity() or [state])[0] == state

        wait_until(resting, 3)


@pytest.fixture
def stopper(moor, db, direct, background):
    return Stopper(moor, db, direct, background)


@pytest.fixture
def connect():
    opened = []

    def open_one(url, **options):
        opened.append(psycopg.connect(url, autocommit=True, **options))
        return opened[-1]

    yield open_one
    for connection in opened:
        connection.close()
