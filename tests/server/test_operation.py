"""Settings, logs, metrics, health and draining."""

import json
import re
import signal
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.running import pgmoor
from support.servers import wait_until

from pgmoor import SqlError
from pgmoor.server.settings import load


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    text = 'port = 1\r\nScan-Port = "2"\r\nmemory_limit = "1.5 GB"\r\ntls_key = "a.key"\r\nallow_endpoint = ["x", "y"]'
    (tmp_path / "pgmoor.toml").write_text(f'{text}\nhost = ""', "utf-8-sig")
    monkeypatch.delenv("PGMOOR_ALLOW_ENDPOINT")
    monkeypatch.setenv("PGMOOR_PORT", "3")
    monkeypatch.setenv("PGMOOR_SCAN_PORT", "4")
    found = load(tmp_path, {"port": 0, "host": None})
    assert (found.port, found.scan_port, found.memory_limit, found.host) == (0, 4, 3 << 29, "127.0.0.1")
    assert (found.tls_key, found.allow_endpoint) == (tmp_path / "a.key", ("x", "y"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prot = 1", 'unknown setting "prot"'),
        ("[server]\nport = 1", 'unknown setting "server"'),
        ("port = 70000", "not a port"),
        ("port = true", "text or a number"),
        ("memory_limit = 4", "such as 512MB"),
        ("postgres = postgresql://me:hunter2@host/db", "line 1"),
    ],
)
def test_a_bad_file_names_its_mistake(tmp_path, text, words):
    (tmp_path / "my.toml").write_text(text)
    message = pgmoor("serve", "--home", tmp_path, "--config", tmp_path / "my.toml", status=1).stderr
    assert words in message and "F0000" in message and "HINT" in message and "hunter2" not in message


def test_a_bad_variable_or_a_missing_file(tmp_path, monkeypatch):
    with pytest.raises(SqlError, match="No such file"):
        load(tmp_path, {}, tmp_path / "absent.toml")
    monkeypatch.setenv("PGMOOR_LOG_FORMAT", "xml")
    with pytest.raises(SqlError, match="invalid PGMOOR_LOG_FORMAT"):
        load(tmp_path, {})


@pytest.fixture
def watched(start_moor):
    moor = start_moor(None, "--metrics-port", 0, "--log-format", "json", "--drain-seconds", 30)
    port = re.search(r'"metrics_port": (\d+)', moor.log.read_text())[1]

    def get(path):
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port}{path}"
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    return moor, get


def test_metrics_count_queries_and_health_follows_postgresql(watched, sales, pg):
    moor, get = watched
    with psycopg.connect(moor.url, autocommit=True) as db:
        db.execute(f"ATTACH TABLE sales '{sales}'")
        db.execute("TABLE sales")
        db.execute("SELECT pgmoor.stat_statements_reset()")
        db.execute("TABLE sales")
        families = text_string_to_metric_families(get("/metrics")[1])
        found = {(sample.name, sample.labels.get("level")): sample.value for f in families for sample in f.samples}
        name = db.info.dbname
    assert (found["pgmoor_queries_total", "full"], found["pgmoor_result_rows_total", "full"]) == (2, 4)
    assert found["pgmoor_connections", None] == 1
    assert 0 < found["pgmoor_engine_memory_bytes", None] < found["pgmoor_engine_memory_limit_bytes", None]
    assert (get("/health"), get("/other")[0]) == ((200, "ok\n"), 404)
    pg.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    pg.execute("SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity WHERE datname = %s", [name])
    assert get("/health")[0] == 503
    pg.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    wait_until(lambda: get("/health")[0] == 200)


def test_sigterm_lets_transactions_finish(watched, sales):
    moor, get = watched
    idle, busy, writing = (psycopg.connect(moor.url, autocommit=True) for _ in range(3))
    with idle, busy, writing, ThreadPoolExecutor() as pool:
        idle.execute(f"ATTACH TABLE sales '{sales}'")
        writing.execute("BEGIN; CREATE TABLE kept AS SELECT 1 AS n")
        slow = pool.submit(busy.execute, "SELECT count(pg_sleep(0.5)::text) FROM sales")
        wait_until(lambda: idle.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").rowcount)
        moor.process.send_signal(signal.SIGTERM)
        wait_until(lambda: get("/health") == (503, "draining\n"))
        with pytest.raises(psycopg.OperationalError, match="refused"):
            psycopg.connect(moor.url)
        with pytest.raises(psycopg.errors.AdminShutdown):
            idle.execute("SELECT 1")
        assert slow.result().fetchone() == (2,)
        writing.execute("SET pgmoor.pushdown = scan; INSERT INTO kept SELECT count(*) FROM sales; COMMIT")
        assert moor.process.wait(10) == 0
    with psycopg.connect(moor.direct_url) as direct:
        assert direct.execute("TABLE kept").fetchall() == [(1,), (2,)]
    events = [json.loads(line) for line in moor.log.read_text().splitlines()]
    assert [each["event"] for each in events if "event" in each] == ["ready", "draining", "stopped"]


def test_draining_has_a_deadline(start_moor):
    moor = start_moor(None, "--drain-seconds", 1)
    with psycopg.connect(moor.url, autocommit=True) as db:
        db.execute("BEGIN")
        moor.process.terminate()
        assert moor.process.wait(10) == 0
        with pytest.raises(psycopg.OperationalError):
            db.execute("COMMIT")
