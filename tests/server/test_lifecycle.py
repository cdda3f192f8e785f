import os
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.running import PGMOOR, alive, family, pgmoor, processes_in
from support.servers import wait_until

from pgmoor import SqlError, connect
from pgmoor.server.home import LINGER_SECONDS, Home


@pytest.fixture(scope="module")
def made_home(tmp_path_factory):
    return tmp_path_factory.mktemp("lifecycle") / "my home"


@pytest.fixture
def home(made_home):
    yield made_home
    wait_until(lambda: not processes_in(made_home))


def test_the_last_close_stops_everything_and_the_url_lasts(home):
    with connect(home) as first:
        first.sql("CREATE TABLE kept AS SELECT 7 AS n")
        started = family(Home(home).published().pid)
        with connect(str(home)) as second:
            assert second.url == first.url
        assert first.sql("SELECT n FROM kept").fetchall() == [(7,)]
        assert (home / "server.json").stat().st_mode & 0o777 == 0o600
    assert alive(started) == []
    with connect(home) as again:
        assert again.url == first.url
        assert again.sql("SELECT n FROM kept").fetchall() == [(7,)]


def test_processes_race_for_a_new_folder(tmp_path):
    def run(number):
        return pgmoor("sql", "--home", tmp_path, "--format", "csv", f"SELECT {number} AS n").stdout

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, range(4))) == [f"n\n{number}\n" for number in range(4)]
    wait_until(lambda: not processes_in(tmp_path))


def test_another_drivers_connection_keeps_the_server(home):
    with connect(home) as db:
        other = psycopg.connect(db.url)
    with other:
        assert other.execute("SELECT 1").fetchone() == (1,)


def test_a_killed_client_lets_the_server_go(home):
    with subprocess.Popen([*PGMOOR, "sql", "--home", home, "SELECT pg_sleep(60)"]) as client:
        started = family(wait_until(Home(home).published).pid)
        client.kill()
    wait_until(lambda: not alive(started))


def test_a_killed_server_leaves_nothing_and_is_replaced(home):
    with connect(home) as db:
        db.sql("CREATE TABLE committed AS SELECT 1 AS n")
        started = family(Home(home).published().pid)
        started[0].kill()
        wait_until(lambda: not alive(started))
        with pytest.raises(SqlError) as lost:
            db.sql("SELECT 1")
        assert lost.value.sqlstate == "08006"
    with connect(home) as db:
        assert db.sql("SELECT n FROM committed").fetchall() == [(1,)]


def test_a_taken_port_is_given_up(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        Home(home)._port.write_text(str(taken.getsockname()[1]))
        with connect(home) as db:
            assert db.sql("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize("ending", ["stop", "idle"])
def test_url_starts_a_server_that_lingers(home, ending):
    done = pgmoor("url", "--home", home)
    try:
        assert "5 minutes" in done.stderr
        time.sleep(0.3)
        with psycopg.connect(done.stdout.strip()) as connection:
            assert connection.execute("SELECT 1").fetchone() == (1,)
        if ending == "idle":
            past = time.time() - LINGER_SECONDS
            wait_until(lambda: Home(home).published() is None or os.utime(home / "linger", (past, past)))
    finally:
        pgmoor("stop", "--home", home)
    assert Home(home).published() is None


def test_serve_owns_its_home_until_a_signal(home):
    command = [*PGMOOR, "serve", "--home", home, "--port", "0", "--memory-limit", "1GB"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = wait_until(Home(home).published).url
            started = family(server.pid)
            assert pgmoor("url", "--home", home).stdout == url + "\n"
            assert "already running" in pgmoor("serve", "--home", home, "--port", "0", status=1).stderr
            with connect(home) as db:
                assert db.sql("SELECT 1").fetchall() == [(1,)]
            assert server.poll() is None
        finally:
            server.send_signal(signal.SIGTERM)
        log = server.stderr.read()
    assert server.returncode == 0, log
    assert (home / "postgres/password").read_text() not in log
    assert alive(started) == []


def test_a_busy_port(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = pgmoor("serve", "--home", home, "--port", port, status=1).stderr
    assert str(port) in message and "Traceback" not in message
    assert Home(home).published() is None


@pytest.mark.parametrize("url", ["postgresql://me:hunter2@127.0.0.1:{port}/db", "postgresql://me:hunter2@[oops/db"])
def test_a_database_that_cannot_be_reached(tmp_path, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = url.format(port=closed.getsockname()[1])
        message = pgmoor("serve", "--home", tmp_path, "--port", 0, "--postgres", url, status=1).stderr
    assert "HINT" in message and "Traceback" not in message and "hunter2" not in message


def test_gateways_share_a_home_and_the_first_publishes(moor, start_moor):
    second = start_moor(None, "--home", moor.home)
    with connect(second.url) as db:
        assert db.sql("SELECT 1").fetchall() == [(1,)]
    second.stop()
    assert Home(moor.home).published().url == moor.url


def test_a_start_failure_reaches_the_client(tmp_path, monkeypatch):
    monkeypatch.setenv("PGMOOR_POSTGRES_BIN", str(tmp_path))
    with pytest.raises(SqlError, match="no PostgreSQL 15 to 19 was found"):
        connect(tmp_path)


def test_a_file_is_no_home(tmp_path):
    shutil.copy(__file__, tmp_path / "file")
    with pytest.raises(SqlError, match="as the home folder"):
        connect(tmp_path / "file")
