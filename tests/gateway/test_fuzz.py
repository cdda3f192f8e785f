"""Damaged messages, damaged statements and odd scripts, sent to a running gateway."""

import os
import socket
from contextlib import suppress

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.drivers import connect
from support.fuzzing import fuzz, mutations
from support.lake import write
from support.servers import Moor
from support.statements import OURS, PIECES

from pgmoor.wire.backend import read_report
from pgmoor.wire.framing import Framer, Message
from pgmoor.wire.frontend import FLUSH, PORTAL, STATEMENT, SYNC, Bind, Execute, Parse, close, describe, query


@pytest.fixture(scope="module")
def gateway(cluster, tmp_path_factory):
    """Its own, since the statements may change anything."""
    folder = tmp_path_factory.mktemp("fuzz")
    server = Moor(folder, cluster.create_database())
    try:
        with connect(server.url) as db:
            db.execute(f"ATTACH TABLE sales '{write(folder / 'sales.parquet', {'id': [1, 2]})}'")
            db.execute("CREATE PUBLIC ALIAS nick FOR sales; CREATE TABLE t (id int PRIMARY KEY)")
        yield server
    finally:
        server.stop()


REQUESTS = [
    Parse(b"s", b"SELECT sum(id) FROM nick WHERE id > $1", (23,)).encode(),
    describe(STATEMENT, b"s"),
    Bind(b"p", b"s", (0,), (b"0",), (1,)).encode(),
    describe(PORTAL, b"p"),
    Execute(b"p", 1).encode(),
    FLUSH,
    close(PORTAL, b"p"),
    SYNC,
    query(b"SELECT count(*) FROM sales; SHOW CONNECTIONS"),
    Parse(b"", b"SHOW CONNECTIONS").encode(),
    Bind(b"", b"", (), (), (1,)).encode(),
    describe(PORTAL, b""),
    Execute(b"").encode(),
]
BYTES = st.binary(max_size=3) | st.sampled_from([b"\0", b"\0\2", b"\xff\xff", b"\xff" * 4])
KINDS = st.sampled_from([bytes([kind]) for kind in b"PBDECQSHdcfF\0z"])


@st.composite
def conversations(draw):
    messages = [Message(data[:1], data[5:]) for data in REQUESTS]
    for place in draw(st.lists(st.integers(0, len(messages) - 1), min_size=1, max_size=2)):
        kind, body = messages[place]
        damaged = mutations(body, BYTES).map(lambda body, kind=kind: Message(kind, body))
        messages[place] = draw(
            st.one_of(damaged, damaged, st.sampled_from(messages), st.builds(Message, KINDS, st.just(body)))
        )
    return b"".join(message.encode() for message in messages)


@fuzz(60)
@given(data=conversations())
def test_damaged_messages_end_in_answers_or_errors(gateway, data):
    framer = Framer()
    with connect(gateway.url, sslmode="disable") as login, socket.socket(fileno=os.dup(login.fileno())) as wire:
        wire.settimeout(20)
        with suppress(ConnectionError):
            wire.sendall(data + SYNC + Message(b"X", b"").encode())
            while received := wire.recv(1 << 16):
                framer.feed(received)
        login.close()
    errors = [read_report(body) for kind, body in iter(framer.next, None) if kind == b"E"]
    assert not [error for error in errors if b"pgmoor" in error[b"M"] and error[b"C"] == b"XX000"]
    assert "Traceback" not in gateway.log.read_text()


# These would reach for a store, write files or outlast the transaction.
LOCAL = [words for words in OURS if not any("/" in word for word in words) and "SYSTEM" not in words]


@fuzz(200)
@given(
    words=st.sampled_from(LOCAL).flatmap(
        lambda words: mutations(words, PIECES.filter(lambda new: "/" not in "".join(new)))
    )
)
def test_damaged_statements_cost_no_connection(gateway, words):
    with psycopg.connect(gateway.url) as db:
        with suppress(psycopg.Error):
            db.pgconn.exec_(b"BEGIN")
            state = db.pgconn.exec_(" ".join(words).encode()).error_field(ord("C"))
            assert state != b"XX000"
        assert db.pgconn.status == psycopg.pq.ConnStatus.OK
        db.close()


STEPS = [
    *("BEGIN", "COMMIT", "ROLLBACK", "START TRANSACTION READ ONLY", "COMMIT AND CHAIN", "ABORT AND NO CHAIN", "END"),
    *("SAVEPOINT a", "ROLLBACK TO a", "RELEASE a", "SELECT 1 / 0", "SELEC", "TABLE missing", "VACUUM t", "LOCK t"),
    *("INSERT INTO t VALUES (1)", "INSERT INTO t SELECT id + 5 FROM sales", "SELECT count(*) FROM t, sales"),
    *("SET LOCAL timezone = 'UTC'", "SET timezone = 'CET'", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"),
    *("DECLARE c CURSOR FOR SELECT id FROM sales ORDER BY 1", "FETCH c", "SELECT nothing FROM sales", "DISCARD ALL"),
    *("BEGIN ISOLATION LEVEL REPEATABLE READ", "ROLLBACK AND CHAIN", "INSERT INTO d VALUES (1), (1)"),
]


def observe(url, scripts):
    seen, notices = [], []
    with connect(url) as db:
        db.execute("TRUNCATE t; CREATE TEMP TABLE d (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        db.add_notice_handler(lambda notice: notices.append(notice.sqlstate))
        for script in (*scripts, ["ROLLBACK"], ["TABLE t ORDER BY 1"]):
            db.pgconn.send_query("; ".join(script).encode())
            db.pgconn.nonblocking = 0
            for result in iter(db.pgconn.get_result, None):
                rows = [result.get_value(row, 0) for row in range(result.ntuples)]
                seen.append((result.command_status, rows, [result.error_field(code) for code in b"CP"]))
            seen.append((db.info.transaction_status.name, db.info.parameter_status("TimeZone")))
    return seen, notices


@fuzz(60)
@given(
    scripts=st.lists(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), min_size=1, max_size=2),
    at=st.integers(0, 4),
)
def test_scripts_behave_as_on_a_direct_connection(gateway, scripts, at):
    scripts = [*scripts[:-1], [*scripts[-1][:at], "SELECT sum(id) FROM sales", *scripts[-1][at:]]]
    assert observe(gateway.url, scripts) == observe(gateway.direct_url, scripts)


@pytest.mark.parametrize(
    "script",
    [
        ["TABLE sales", "BEGIN ISOLATION LEVEL REPEATABLE READ"],
        ["TABLE sales", "INSERT INTO d VALUES (1), (1)"],
        ["INSERT INTO d VALUES (1), (1)", "SELECT sum(id) FROM sales"],
        ["COMMIT", "DECLARE c CURSOR FOR SELECT id FROM sales ORDER BY 1"],
    ],
)
def test_scripts_that_end_oddly(gateway, script):
    assert observe(gateway.url, [script]) == observe(gateway.direct_url, [script])
