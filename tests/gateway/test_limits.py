"""Very large messages and statements through a running gateway."""

import os
import socket
from contextlib import suppress

import psutil
import psycopg
import pytest
from support.drivers import connect
from support.servers import Moor

from pgmoor.wire.framing import HEADER, MAX_HELD_BYTES

MB = 1 << 20


@pytest.fixture(scope="module")
def gateway(cluster, tmp_path_factory):
    server = Moor(tmp_path_factory.mktemp("limits"), cluster.create_database())
    try:
        with connect(server.url) as db:
            db.execute("CREATE TABLE t AS SELECT 7 AS n; CREATE PUBLIC ALIAS nick FOR t")
        yield server
    finally:
        server.stop()


@pytest.fixture
def db(gateway):
    with connect(gateway.url, sslmode="disable") as connection:
        yield connection


def peak(gateway):
    with open(f"/proc/{gateway.process.pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


@pytest.mark.skipif(not psutil.LINUX, reason="reads the peak from /proc")
def test_what_is_only_relayed_is_never_held_whole(gateway, db):
    before, value = peak(gateway), os.urandom(64 * MB)
    assert db.execute("SELECT %b", [value], binary=True).fetchone() == (value,)
    db.execute("CREATE TEMP TABLE wide (note text)")
    with db.cursor().copy("COPY wide FROM STDIN"):
        db.pgconn.put_copy_data(b"x" * (64 * MB) + b"\n")
    with db.cursor().copy("COPY wide TO STDOUT") as copy:
        assert sum(map(len, copy)) == 64 * MB + 1
    assert peak(gateway) - before < 32 * MB


def test_a_long_parameter_or_literal_beside_an_alias(db):
    text = "y" * (3 * MB)
    assert db.execute("SELECT n, length(%s) FROM nick", [text]).fetchone() == (7, len(text))
    assert db.execute(f"SELECT length('{text}'), n FROM nick").fetchone() == (len(text), 7)
    assert db.execute(f"SELECT length('{text}') + %s", [1]).fetchone() == (len(text) + 1,)


def test_a_statement_too_long_to_hold(db):
    with socket.socket(fileno=os.dup(db.fileno())) as wire:
        wire.settimeout(20)
        with suppress(ConnectionError):
            wire.sendall(HEADER.pack(b"Q", MAX_HELD_BYTES + 1) + b" " * (MB + 1))
        assert b"C54000\0" in wire.recv(1000)
    db.close()


def test_nesting_past_the_limit_is_left_to_postgresql_or_refused(db):
    deep = "(" * 1001 + "n" + ")" * 1001
    assert db.execute(f"SELECT {deep[1:-1]} FROM nick").fetchone() == (7,)
    assert db.execute(f"SELECT {deep} AS alias FROM t").fetchone() == (7,)
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="1,000 levels"):
        db.execute(f"SELECT {deep} FROM nick")
    assert db.execute("TABLE nick").fetchone() == (7,)


@pytest.mark.parametrize("before", [1, 1000])
def test_errors_late_in_a_script_keep_their_position(db, before):
    script = "SELECT 1; " * before + "SELECT FROM nick WHERE missing"
    with pytest.raises(psycopg.errors.UndefinedColumn) as caught:
        db.execute(script)
    assert int(caught.value.diag.statement_position) == script.index("missing") + 1
