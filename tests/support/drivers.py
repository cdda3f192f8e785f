"""What a client can observe, in forms that compare equal between two servers."""

import asyncio
import os
import socket
import subprocess
import threading
from contextlib import contextmanager

import asyncpg
import psycopg

from pgmoor.wire import frontend
from pgmoor.wire.framing import Body, Framer


def in_schema(url, schema):
    return f"{url}?options=-c%20search_path%3D{schema}"


def connect(url, **options):
    return psycopg.connect(url, autocommit=True, **options)


def results(cursor):
    """Each result's columns, undecoded values and command tag."""
    found = []
    while True:
        result = cursor.pgresult
        fields = range(result.nfields)
        columns = [(result.fname(n), result.ftype(n), result.fmod(n), result.fformat(n)) for n in fields]
        rows = [[result.get_value(row, n) for n in fields] for row in range(result.ntuples)]
        found.append((columns, rows, result.command_status))
        if not cursor.nextset():
            return found


def outcome(connection, sql, params=None, **options):
    """The results or the SQLSTATE, and the state that the transaction is left in."""
    try:
        found = results(connection.execute(sql, params, **options))
    except psycopg.Error as error:
        found = error.sqlstate or repr(error)
    return found, connection.info.transaction_status.name


def statements(*texts, **options):
    """A scenario that sends each text in turn."""

    def scenario(url):
        with connect(url) as connection:
            return [(text, outcome(connection, text, **options)) for text in texts]

    return scenario


def with_asyncpg(work):
    """A scenario from a coroutine function of a connection."""

    async def scenario(url):
        connection = await asyncpg.connect(url)
        try:
            return await work(connection)
        finally:
            await connection.close()

    return lambda url: asyncio.run(scenario(url))


def with_psql(cluster, script):
    def scenario(url):
        done = subprocess.run([cluster.bin / "psql", "-X", url], input=script, capture_output=True, text=True)
        return done.stdout, done.stderr, done.returncode

    return scenario


def run(sql, *values, binary=False):
    """The messages that run a statement in the unnamed portal."""
    bind = frontend.Bind(b"", b"", (), values, (int(binary),))
    describe = frontend.describe(frontend.PORTAL, b"")
    return frontend.Parse(b"", sql.encode()).encode() + bind.encode() + describe + frontend.Execute(b"").encode()


def exchanges(*steps):
    """A scenario in raw messages. A step is the bytes to send and the kinds of the replies to wait for, in order."""
    return lambda url: converse(url, steps)


def converse(url, steps):
    """The replies to such steps, each of which is taken only when the last has been answered."""
    replies, framer = [], Framer()
    with connect(url, sslmode="disable") as login, socket.socket(fileno=os.dup(login.fileno())) as wire:
        wire.settimeout(20)
        for data, awaited in steps:
            wire.sendall(data)
            while awaited:
                while (message := framer.next()) is None:
                    framer.feed(received := wire.recv(1 << 16))
                    assert received, f"the connection closed after {replies}"
                replies.append(_comparable(message))
                awaited = awaited.removeprefix(message.kind)
        login.close()
    return replies


def _comparable(message):
    if message.kind == b"T":  # without the OID of each column's table
        body = Body(message.body)
        return b"T", [(body.string(), body.take(18)[6:]) for _ in range(body.number(2))]
    if message.kind in b"EN":
        return message.kind, [field for field in message.body.split(b"\0") if field[:1] in (b"V", b"C", b"P")]
    return tuple(message)


@contextmanager
def cancelling(connection):
    """Cancels until the block ends, since a request that comes before its statement is ignored."""
    done = threading.Event()

    def cancel():
        while not done.wait(0.3):
            connection.cancel_safe()

    thread = threading.Thread(target=cancel)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
