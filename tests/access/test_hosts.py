"""PostgreSQL, pgmoor and the client on three hosts."""

import asyncio
import os
import re
import shutil
import socket
import ssl
from types import SimpleNamespace

import numpy as np
import psycopg
import pytest
from support.drivers import cancelling
from support.hosts import CLIENT, DB, GATE, GATE_FROM_DB, OTHER_CLIENT, ask, own_cluster, three_hosts
from support.lake import write
from support.programs import output, program
from support.running import pgmoor
from support.servers import Moor, fresh_name, wait_until, with_login

from pgmoor.catalog.install import ROLES
from pgmoor.catalog.pool import Pool
from pgmoor.cli import main
from pgmoor.network.addresses import address
from pgmoor.network.tls import Identity
from pgmoor.scan.route import Callers, Route, SocketEnds
from pgmoor.wire.framing import Message

SERVICE = "host all postgres all scram-sha-256"
GATEWAY = f"host all all {GATE_FROM_DB}/32 scram-sha-256"
EVERYONE = "host all all all scram-sha-256"
SUM = "SELECT sum(id)::int FROM t"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    with three_hosts() as hosts, hosts.on("db"), own_cluster(folder / "postgres", listen_addresses="*") as cluster:
        cluster.start_tls()
        cluster.hba(EVERYONE)
        cluster.admin.execute("CREATE ROLE staff; CREATE ROLE ann LOGIN REPLICATION PASSWORD 'pw' IN ROLE staff")
        local, spare = cluster.create_database(), cluster.create_database().replace("127.0.0.1", DB)
        with hosts.on("gate"):
            moor = Moor(folder, local.replace("127.0.0.1", DB), "--host", "0.0.0.0", "--self-signed-passwords", "allow")
            try:
                with psycopg.connect(moor.url, autocommit=True) as db:
                    db.execute(f"ATTACH TABLE t '{write(folder / 't.parquet', {'id': [1, 2, 4]})}'")
                    [(options,)] = db.execute("SELECT srvoptions FROM pg_foreign_server")
                    [(mapping,)] = db.execute("SELECT umoptions FROM pg_user_mappings")
                endpoint = dict(option.split("=") for option in options + mapping)
                yield SimpleNamespace(
                    hosts=hosts, cluster=cluster, moor=moor, local=local, spare=spare, endpoint=endpoint
                )
            finally:
                moor.stop()


@pytest.fixture
def remote(site):
    """Asks the gateway from the client's host."""

    def remote(sql="SELECT session_user::text", **options):
        with site.hosts.on("client"):
            return ask(site.moor.url, sql, host=GATE, **options)

    site.cluster.hba(EVERYONE)
    return remote


def test_queries_work_across_hosts(site, remote):
    assert remote(SUM) == remote(SUM, options="-c pgmoor.pushdown=scan") == 7
    assert remote(SUM, sslmode="verify-full", sslrootcert=site.moor.home / "tls/server.crt") == 7
    with site.hosts.on("db"):
        assert ask(site.local, SUM) == 7
    assert [site.endpoint[name] for name in ("host", "channel_binding")] == [GATE_FROM_DB, "require"]


def test_other_hosts_must_use_tls_except_to_cancel(site, remote):
    assert "requires TLS" in remote(sslmode="disable")
    assert remote(sslmode="allow") == ask(site.moor.url, sslmode="disable") == "postgres"
    with site.hosts.on("client"), psycopg.connect(site.moor.url, host=GATE, autocommit=True) as connection:
        with cancelling(connection), pytest.raises(psycopg.errors.QueryCanceled):
            connection.execute("SELECT pg_sleep(20)")
        connection.pgconn.send_query(b"SELECT pg_sleep(20)")
        wait_until(
            lambda: site.cluster.admin.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").rowcount
        )
        connection.cancel()  # libpq's older call, in the clear
        assert b"user request" in connection.pgconn.get_result().error_message
        assert connection.pgconn.get_result() is None


@pytest.mark.parametrize("login", [{}, {"dbname": "postgres"}, {"replication": "true"}, {"replication": "database"}])
def test_trust_in_the_gateways_address_admits_nobody(site, remote, login):
    trusting = [f"host all,replication ann {GATE_FROM_DB}/32 trust", "host all,replication all all scram-sha-256"]
    site.cluster.hba(*trusting)
    assert "trusts the gateway" in remote(user="ann", password="wrong", sslmode="require", **login)
    assert "trusts the gateway" in ask(site.moor.url, user="ann", **login)


def test_a_statement_sent_with_a_refused_login_is_not_run(site, remote):
    site.cluster.hba(f"host all postgres {GATE_FROM_DB}/32 trust", EVERYONE)
    context = ssl.create_default_context(cafile=site.moor.home / "tls/server.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["postgresql"])
    query = Message(b"Q", b"CREATE ROLE sneaked\0").encode()
    with site.hosts.on("client"), socket.create_connection((GATE, site.moor.port), 10) as raw:
        wire = context.wrap_socket(raw, server_hostname=GATE)
        wire.sendall(Message(b"", b"\0\3\0\0user\0postgres\0\0").encode() + query)
        assert b"trusts the gateway" in wire.makefile("rb").read()
        wire.close()
    assert site.cluster.admin.execute("SELECT to_regrole('sneaked')").fetchone() == (None,)


@pytest.mark.parametrize(
    ("lines", "admitted"),
    [
        ([], False),
        (["hostssl all all 10.9.2.0/24 md5"], True),
        ([f"host all all {CLIENT} 255.255.255.255 trust"], True),
        ([f"host all all {OTHER_CLIENT}/32 md5", "host all all ::/0 md5"], False),
        (["hostnossl all all all md5"], False),
        ([f"host all +staff {CLIENT}/32 reject", EVERYONE], False),
        ([f"host all +pgmoor_admin {CLIENT}/32 reject", f"host postgres ann {CLIENT}/32 reject", EVERYONE], True),
        (["host sameuser,samerole,replication all all md5"], False),
        (["hostssl all ann all scram-sha-256 clientcert=verify-ca", EVERYONE], False),
        (["hostssl all ann all cert", EVERYONE], False),
        (["host all ann samenet reject", EVERYONE], False),
        (["host all ann samehost md5"], False),
        (["host all ann samehost md5", EVERYONE], True),
    ],
)
def test_the_line_for_the_clients_own_address_applies(site, remote, lines, admitted):
    site.cluster.hba(SERVICE, GATEWAY, *lines)
    answer = remote(user="ann", password="pw", sslmode="require")
    assert answer == "ann" if admitted else f'does not admit host "{CLIENT}"' in answer


def test_physical_replication_needs_its_own_line(site, remote):
    login = {"user": "ann", "password": "pw", "sslmode": "require"}
    lines = [f"host replication all {GATE_FROM_DB}/32 md5", EVERYONE]
    site.cluster.hba(*lines)
    assert all("does not admit" in remote(replication=on, **login) for on in ("true", "ON", "y", "1"))
    assert remote(replication="database", **login) == remote(replication="f", **login) == "ann"
    site.cluster.hba(*lines, f"host replication all {CLIENT}/32 md5")
    assert remote("SHOW wal_level", replication="true", **login) in ("replica", b"replica")


def test_an_invalid_line_is_not_skipped(site, remote):
    site.cluster.hba(f"host all ann {CLIENT}/32 rejct", EVERYONE)
    assert "has an invalid line" in remote(user="ann", password="pw", sslmode="require")


def managed_database(site):
    """The URLs of a superuser and of an administrator who is none, in a new database."""
    name = fresh_name("dba")
    site.cluster.admin.execute(f"CREATE ROLE {name} LOGIN CREATEROLE PASSWORD 'pw'")
    site.cluster.admin.execute(f"GRANT {', '.join(ROLES)} TO {name} WITH ADMIN OPTION")
    site.cluster.admin.execute(f"CREATE DATABASE {name} OWNER {name}")
    root = site.spare.rpartition("/")[0] + f"/{name}"
    run(root, f"CREATE EXTENSION postgres_fdw; GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO {name}")
    return root, with_login(root, name, "pw")


def run(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql)


def test_an_unsafe_start_is_refused_and_doctor_says_why(site, remote, tmp_path, capsys):
    root, url = managed_database(site)
    flags = ["--home", str(tmp_path), "--postgres", url, "--host", "0.0.0.0", "--port", "0"]

    def doctor(*more):
        status = main(["doctor", *flags, *map(str, more)])
        return status, capsys.readouterr().out

    refusal = pgmoor("serve", *flags, status=1).stderr
    status, report = doctor()
    assert status == 1
    for said in refusal, report:
        assert "may not read pg_hba.conf" in said and "--unchecked-addresses allow" in said
        assert "self-signed certificate" in said and "--self-signed-passwords allow" in said
    assert ask(root, "SELECT to_regnamespace('pgmoor')") is None

    status, report = doctor("--unchecked-addresses", "allow", "--self-signed-passwords", "allow")
    assert (status, report.count("allowed by a setting")) == (0, 2)
    run(root, re.search(r"GRANT EXECUTE .* TO \w+", refusal)[0])
    assert doctor("--tls-cert", site.cluster.key)[0] == doctor("--tls-cert", issued(tmp_path))[0] == 0
    assert doctor("--tls-cert", tmp_path / "tls/server.key")[0] == 1
    site.cluster.hba("host all ann all password", EVERYONE)
    assert 'the method "password"' in doctor("--tls-cert", site.cluster.key)[1]
    site.cluster.hba(EVERYONE, "host all ann all password")
    assert doctor("--tls-cert", site.cluster.key)[0] == 0


def issued(folder):
    """A file with a key and its certificate from an authority."""
    Identity.kept_in(folder / "authority")
    authority, both = folder / "authority/server.key", folder / "issued.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
    signing = ["-CA", authority, "-CAkey", authority, "-subj", "/CN=gate", "-config", os.devnull]
    both.write_bytes(output(program("openssl"), "req", "-x509", *key, *signing))
    return both


def test_what_becomes_unsafe_after_the_start_is_refused_at_login(site, remote, tmp_path):
    root, url = managed_database(site)
    run(root, "GRANT EXECUTE ON FUNCTION pg_hba_file_rules() TO PUBLIC")
    certificate = shutil.copy(site.cluster.key, tmp_path)
    moor = Moor(tmp_path, url, "--host", "0.0.0.0", "--tls-cert", certificate)

    def login():
        return remote(port=moor.port, user="ann", password="pw", sslmode="require")

    try:
        assert login() == "ann"
        site.cluster.hba("host all ann all password", EVERYONE)
        assert "--self-signed-passwords allow" in login()
        site.cluster.hba(EVERYONE)
        Identity.kept_in(tmp_path / "renewed")
        shutil.copy(tmp_path / "renewed/server.key", certificate)
        assert "--self-signed-passwords allow" in login()
        shutil.copy(issued(tmp_path), certificate)
        assert login() == "ann"
        run(root, "REVOKE EXECUTE ON FUNCTION pg_hba_file_rules() FROM PUBLIC")
        assert "--unchecked-addresses allow" in login()
        assert ask(moor.url_for("ann", "pw")) == "ann"  # on loopback
    finally:
        moor.stop()
    (tmp_path / "allowed").mkdir()
    moor = Moor(
        tmp_path / "allowed", url, "--host", "0.0.0.0", "--tls-cert", certificate, "--unchecked-addresses=allow"
    )
    try:
        assert login() == "ann"
    finally:
        moor.stop()


def test_the_endpoint_serves_only_postgresql_and_only_on_tls(site):
    options = {name: site.endpoint[name] for name in ("host", "port", "user", "password")}
    site.hosts.ip("client", f"route add {GATE_FROM_DB} via {GATE}")
    with site.hosts.on("client"):
        assert "serves only its PostgreSQL" in ask("", sslmode="disable", **options)
    assert f"refused {CLIENT}" in site.moor.log.read_text()
    with site.hosts.on("db"):
        assert "requires TLS" in ask("", sslmode="disable", **options)
        assert "password authentication failed" in ask("", **options | {"password": "wrong"})
        psycopg.connect(**options, channel_binding="require").close()


def test_a_long_scan_is_read_and_cancelled_on_tls(site, remote, tmp_path):
    path = write(tmp_path / "long.parquet", {"id": np.arange(300_000)})
    with psycopg.connect(site.moor.url, autocommit=True) as db:
        db.execute(f"ATTACH TABLE long '{path}'")
    with psycopg.connect(site.moor.direct_url, autocommit=True) as direct:
        with cancelling(direct), pytest.raises(psycopg.errors.QueryCanceled):
            direct.execute("SELECT sum((SELECT sum(id) FROM long WHERE id > n)) FROM generate_series(1, 1000) n")
        assert direct.execute("SELECT sum(id) FROM long").fetchone() == (sum(range(300_000)),)


def test_a_new_address_of_postgresqls_is_learnt(site, remote):
    async def after_failover():
        async with Pool(site.moor.direct_url, {}, size=1) as service:
            stale = SocketEnds(GATE_FROM_DB, frozenset({address("10.9.1.99")}))
            callers = Callers(Route(GATE_FROM_DB, GATE_FROM_DB), stale, (), service)
            return [await callers.include(address(host)) for host in (DB, "10.9.1.99", CLIENT)]

    assert asyncio.run(after_failover()) == [True, False, False]


def test_doctor_finds_the_way_back(site, remote, tmp_path):
    def doctor(url, *flags, status=0):
        return pgmoor("doctor", "--home", tmp_path, "--postgres", url, *flags, status=status).stdout

    assert f"reads from the running pgmoor at {GATE_FROM_DB}" in doctor(site.moor.direct_url)
    assert "over TLS" in doctor(site.spare, "--scan-host", "0.0.0.0")
    assert "cannot reach the scan endpoint" in doctor(site.spare, "--scan-host", "127.0.0.1", status=1)

    # As behind NAT: PostgreSQL reaches pgmoor by another address, and calls from one that it does not listen on.
    site.hosts.ip("db", "address add 10.9.1.3/24 dev to-gate")
    site.hosts.ip("db", f"route add {GATE} via {GATE_FROM_DB} src 10.9.1.3")
    flags = ["--scan-host", "0.0.0.0", "--scan-address", GATE]
    assert "Add --scan-allow 10.9.1.3" in doctor(site.spare, *flags, status=1)
    moor = Moor(tmp_path, site.spare, *flags, "--scan-allow", "10.9.1.0/24")
    try:
        assert ask(moor.url, "SELECT pgmoor.cache_size()") == 0
    finally:
        moor.stop()
