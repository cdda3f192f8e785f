"""PgBouncer between the clients and the gateway."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from support.drivers import cancelling, connect, outcome
from support.programs import program
from support.servers import wait_until

TOTALS = "SELECT city, avg(amount) FROM sale JOIN shop ON shop.id = shop WHERE sale.id > %s GROUP BY 1 ORDER BY 1"
ROWS = "SELECT * FROM sale WHERE id < %s ORDER BY id"
ENDLESS = "SELECT count(*) FROM sale a, sale b, sale c, sale d, sale e WHERE a.id + b.id + c.id + d.id > e.id"
CONFIG = """
[databases]
session = host=127.0.0.1 port={0.port} dbname={1} pool_mode=session
transaction = host=127.0.0.1 port={0.port} dbname={1} pool_mode=transaction
[pgbouncer]
unix_socket_dir = {2}
auth_type = scram-sha-256
auth_file = {2}/users
default_pool_size = 1
"""


@pytest.fixture
def bouncer(pair):
    """Gives the URL for a pool mode. All its clients share one connection to the gateway."""
    command, parts = program("pgbouncer"), urlsplit(pair.moor.url)
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users").write_text(f'"{parts.username}" "{parts.password}"\n')
        Path(folder, "ini").write_text(CONFIG.format(parts, parts.path[1:], folder))
        if user:
            shutil.chown(folder, user)
        with subprocess.Popen([command, "-q", f"{folder}/ini"], user=user) as process:
            try:
                wait_until(Path(folder, ".s.PGSQL.6432").exists)
                yield lambda mode: f"postgresql://{parts.username}:{parts.password}@/{mode}?host={folder}&port=6432"
            finally:
                process.kill()


def test_session_pooling(pair, bouncer):
    def scenario(url):
        found = []
        for style in ("German", None, "SQL"):  # DISCARD ALL comes between these
            with connect(url, prepare_threshold=0) as connection:
                if style:
                    connection.execute(f"SET DateStyle = {style}")
                found += [outcome(connection, sql, [n]) for n in (5, 6) for sql in (ROWS, TOTALS)]
        return found

    pair.pushed(scenario, bouncer("session"))


def test_transaction_pooling(pair, bouncer):
    def scenario(url):
        found = []
        with ExitStack() as stack:
            clients = [stack.enter_context(connect(url, prepare_threshold=None)) for _ in range(3)]
            clients[1].execute("SET DateStyle = German; SET TimeZone = 'Asia/Tokyo'")
            clients[2].execute("SET client_encoding = LATIN1")
            for number, client in enumerate(clients * 3):
                found += [outcome(client, ROWS, [6]), outcome(client, TOTALS, [number])]
                with client.transaction(force_rollback=True):
                    client.execute("DELETE FROM shop WHERE id = %s", [number % 3])
                    found.append(outcome(client, TOTALS, [number]))
        return found

    assert all(not isinstance(result, str) for result, _ in pair.pushed(scenario, bouncer("transaction")))


def test_cancel_reaches_the_engine(pair, bouncer):
    with connect(bouncer("transaction")) as connection:
        with pytest.raises(psycopg.errors.QueryCanceled), cancelling(connection):
            connection.execute(ENDLESS)
        assert connection.execute("SELECT count(*) FROM sale").fetchone() == (300,)
