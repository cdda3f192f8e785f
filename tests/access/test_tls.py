"""Logins on loopback, with and without TLS on each leg."""

import asyncio
import os
import shutil
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import asyncpg
import psutil
import psycopg
import pytest
from support.drivers import cancelling
from support.hosts import ask, own_cluster
from support.running import pgmoor
from support.servers import Moor, wait_until

from pgmoor.auth import local_peer
from pgmoor.auth.admission import MIN_STRANGERS
from pgmoor.backend.connect import Upstream, _verifying
from pgmoor.errors import SqlError
from pgmoor.network.addresses import address
from pgmoor.network.tls import Identity
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import SSL_REQUEST

REQUEST = Message(b"", SSL_REQUEST).encode()
ON_TLS = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
RULES = (
    "local all old md5",
    "local all clear password",
    "local all trusted trust",
    "local all all scram-sha-256",
    "hostssl all pgmoor all cert",
    "host all old all md5",
    "host all clear all password",
    "host all trusted all trust",
    "host all all all scram-sha-256",
)


def startup(user):
    return Message(b"", b"\0\3\0\0user\0%s\0database\0postgres\0\0" % user.encode()).encode()


def dial(moor):
    return socket.create_connection(("127.0.0.1", moor.port), timeout=10)


def client_context(*protocols):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(protocols)
    return context


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`plain` and `secured` show clients a certificate of their own, and `twin` shows PostgreSQL's.

    `plain` reaches PostgreSQL by its Unix socket, and the others on TLS.
    """
    folder = tmp_path_factory.mktemp("tls")
    sockets = folder / "pg"
    with own_cluster(sockets, unix_socket_directories=str(sockets)) as cluster, ExitStack() as stack:
        cluster.start_tls()
        cluster.hba(*RULES)
        cluster.admin.execute(
            "CREATE ROLE ann LOGIN PASSWORD 'pw'; CREATE ROLE clear LOGIN PASSWORD 'pw'; CREATE ROLE trusted LOGIN;"
            "CREATE ROLE pgmoor LOGIN SUPERUSER; SET password_encryption = md5; CREATE ROLE old LOGIN PASSWORD 'pw';"
            "RESET password_encryption"
        )
        Identity.kept_in(folder / "own")
        own = ["--tls-cert", folder / "own/server.crt", "--tls-key", folder / "own/server.key"]

        def start(name, options, *flags):
            (folder / name).mkdir()
            moor = Moor(folder / name, f"{cluster.create_database()}?{options}", *flags)
            stack.callback(moor.stop)
            moor.url = moor.url.partition("?")[0]
            return moor

        verified = f"sslmode=verify-full&sslrootcert={cluster.certificate}"
        by_certificate = f"{verified}&user=pgmoor&sslcert={cluster.certificate}&sslkey={cluster.key}"
        yield SimpleNamespace(
            cluster=cluster,
            own=folder / "own",
            plain=start("plain", f"host={sockets}", *own, "--max-connections", "3"),
            secured=start("secured", by_certificate, *own),
            twin=start("twin", verified, "--tls-cert", cluster.key),
        )


@pytest.mark.parametrize("name", ["plain", "secured", "twin"])
@pytest.mark.parametrize("client", [{}, {"sslmode": "disable"}, {"sslmode": "require", "sslnegotiation": "direct"}])
def test_passwords_work_whichever_legs_have_tls(site, name, client):
    moor = getattr(site, name)
    for role in "ann", "old", "clear":
        with psycopg.connect(moor.url_for(role, "pw"), **client) as connection:
            assert connection.pgconn.ssl_in_use == (client.get("sslmode") != "disable")
            assert connection.execute(ON_TLS).fetchone() == (name != "plain",)
        assert "password authentication failed" in ask(moor.url_for(role, "wrong"), **client)

    async def with_asyncpg():
        connection = await asyncpg.connect(moor.url_for("ann", "pw"), ssl=client.get("sslmode"))
        return await connection.fetchval("SELECT session_user"), await connection.close()

    assert asyncio.run(with_asyncpg()) == ("ann", None)


def test_pgjdbc_with_its_defaults(site):
    jars = [
        *Path.home().glob(".m2/repository/org/postgresql/*/*/*.jar"),
        *Path("/usr/share/java").glob("postgresql.jar"),
    ]
    if not jars or not shutil.which("java"):
        pytest.skip("needs Java and pgjdbc")
    urls = [
        f"jdbc:postgresql://127.0.0.1:{moor.port}/postgres?user=ann&password=pw{mode}"
        for moor in (site.plain, site.secured, site.twin)
        for mode in ("", "&sslmode=require", "&sslmode=disable")
    ]
    command = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", jars[0], Path(__file__).with_name("Login.java")]
    assert subprocess.check_output([*command, *urls], text=True).split() == ["ann"] * len(urls)


@pytest.mark.parametrize("password", ["Ⅸ\u00adﬁ\u00a0é", "\u00ad", "bell\aⅨ", "اⅨ", "ا\u00a0ب", "🦆Ⅸ", "a,b=c"])
def test_the_gateway_prepares_a_password_as_postgresql_does(site, password):
    site.cluster.admin.execute(f"DROP ROLE IF EXISTS odd; CREATE ROLE odd LOGIN PASSWORD '{password}'")
    assert ask(site.secured.url_for("odd", password), sslmode="require") == "odd"


def test_channel_binding_holds_end_to_end_with_one_certificate(site):
    strict = {"channel_binding": "require", "require_auth": "scram-sha-256"}
    assert ask(site.twin.url_for("ann", "pw"), **strict) == "ann"
    assert "refused" in ask(site.secured.url_for("ann", "pw"), **strict)


def test_the_gateways_client_certificate_is_not_lent(site):
    assert "requires a valid client certificate" in ask(site.secured.url_for("pgmoor", "x"), sslmode="require")


def test_postgresqls_certificate_is_verified(site):
    async def reach(host, mode, roots):
        context = _verifying({"sslmode": mode, "sslrootcert": str(roots)})
        protocol = SimpleNamespace(connection_made=lambda transport: transport.abort(), connection_lost=lambda _: None)
        try:
            await Upstream(host, site.cluster.port, context, "127.0.0.1").connect(protocol)
        except SqlError as error:
            assert "certificate verify failed" in error.message
            return False
        return True

    right, wrong, none = site.cluster.certificate, site.own / "server.crt", site.own / "absent"
    cases = {
        ("localhost", "verify-full", right): True,
        ("elsewhere", "verify-full", right): False,
        ("elsewhere", "verify-ca", right): True,
        ("localhost", "verify-ca", wrong): False,
        ("localhost", "require", wrong): False,
        ("localhost", "require", none): True,
    }
    assert {case: asyncio.run(reach(*case)) for case in cases} == cases


@pytest.mark.parametrize("client", [{"sslmode": "require"}, {"sslmode": "require", "sslnegotiation": "direct"}])
def test_cancel_and_large_messages_over_tls(site, client):
    with psycopg.connect(site.secured.url, autocommit=True, **client) as connection:
        with cancelling(connection), pytest.raises(psycopg.errors.QueryCanceled):
            connection.execute("SELECT pg_sleep(20)")
        text = "x" * (8 << 20)
        assert connection.execute("SELECT %s::text", [text]).fetchone() == (text,)


def test_a_slow_reader_on_tls_holds_little(site):
    process = psutil.Process(site.secured.process.pid)
    with psycopg.connect(site.secured.url, autocommit=True, sslmode="require") as connection:
        before = process.memory_info().rss
        rows = connection.cursor().stream("SELECT repeat('x', 100000) FROM generate_series(1, 1500)")
        next(rows)
        time.sleep(1)
        assert process.memory_info().rss - before < 30 << 20
        assert sum(1 for _ in rows) == 1499


def test_a_renewed_certificate_is_picked_up(site, tmp_path):
    Identity.kept_in(tmp_path)
    verified = {"sslmode": "verify-full", "sslrootcert": tmp_path / "server.crt"}
    assert "certificate verify failed" in ask(site.secured.url, **verified)
    shutil.copy(tmp_path / "server.crt", site.own)
    assert ask(site.secured.url, sslmode="require") == "postgres"  # half renewed
    shutil.copy(tmp_path / "server.key", site.own)
    assert ask(site.secured.url, **verified) == "postgres"


def test_a_bad_certificate_stops_the_start(site, tmp_path):
    flags = ["--postgres", site.cluster.url, "--home", tmp_path, "--port", 0, "--tls-key", site.cluster.key]
    assert "matching pair" in pgmoor("serve", *flags, "--tls-cert", site.own / "server.crt", status=1).stderr


def test_no_plaintext_crosses_the_upgrade(site):
    with dial(site.plain) as wire:
        wire.sendall(REQUEST + startup("trusted"))
        assert b"unencrypted data after SSL request" in wire.makefile("rb").read()
    with dial(site.plain) as wire:
        wire.sendall(REQUEST)
        assert wire.recv(1) == b"S"
        with client_context().wrap_socket(wire) as secured:
            secured.sendall(REQUEST)
            assert b"already negotiated" in secured.recv(1000)
    with client_context("http/1.1").wrap_socket(dial(site.plain)) as secured:
        assert b"ALPN" in secured.recv(1000)


def test_little_is_buffered_before_the_login(site):
    with dial(site.plain) as wire, pytest.raises(ConnectionError):
        wire.sendall(startup("ann") + b"p\0\0\xff\xff")
        for _ in range(1000):
            wire.sendall(bytes(1 << 16))


def test_max_connections(site):
    with ExitStack() as stack:
        first, *_ = [stack.enter_context(psycopg.connect(site.plain.url, autocommit=True)) for _ in range(3)]
        with pytest.raises(asyncpg.TooManyConnectionsError):
            asyncio.run(asyncpg.connect(site.plain.url))
        with cancelling(first), pytest.raises(psycopg.errors.QueryCanceled):
            first.execute("SELECT pg_sleep(20)")
        first.close()
        wait_until(lambda: ask(site.plain.url) == "postgres", 2)


@pytest.mark.parametrize("sent", [b"", REQUEST, b"\x16\x03"])
def test_idle_sockets_are_bounded_and_shut_nobody_out(site, sent):
    with ExitStack() as stack:
        wires = [stack.enter_context(dial(site.plain)) for _ in range(MIN_STRANGERS)]
        wires[0].sendall(sent)
        wires[-1].sendall(REQUEST)
        assert wires[-1].recv(1) == b"S"
        assert ask(site.plain.url) == "postgres"
        assert b"C53300" in wires[0].makefile("rb").read()
    assert "Traceback" not in site.plain.log.read_text()


def test_trust_on_loopback_is_the_clients_own(site):
    assert ask(site.secured.url_for("trusted", "")) == "trusted"


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="only Linux tells whose a socket is")
def test_peer_and_ident_admit_only_the_gateways_user(site, monkeypatch):
    assert ask(site.plain.url_for("trusted", "")) == "trusted"

    def admitted(client, server):
        ends = [SimpleNamespace(get_extra_info=end.get) for end in (client, {"peername": server})]
        return asyncio.run(local_peer.needs_no_password(*ends))

    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as wire:
        client, tcp = {"peername": wire.getsockname(), "sockname": listener.getsockname()}, ("127.0.0.1", 5432)
        assert admitted(client, "/socket")
        assert not admitted(client | {"peername": ("127.0.0.2", wire.getsockname()[1])}, "/socket")
        assert not admitted(client, ("10.0.0.1", 5432))
        monkeypatch.setattr(os, "geteuid", lambda: 54321)
        assert admitted(client, tcp) and not admitted(client, "/socket")
        monkeypatch.setattr(local_peer, "_IDENT_PORT", listener.getsockname()[1])
        assert not admitted(client, tcp)
    assert address("::ffff:127.0.0.1").is_loopback
