"""Clusters with their own certificate and pg_hba.conf, and hosts in network namespaces that lead nowhere else."""

import ctypes
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pgmoor.network.tls import Identity
from pgmoor.server.postgres import private_postgres
from support.servers import Cluster

DB, GATE_FROM_DB, GATE, CLIENT, OTHER_CLIENT = "10.9.1.2", "10.9.1.1", "10.9.2.1", "10.9.2.2", "10.9.2.3"


class OwnCluster(Cluster):
    def __init__(self, postgres, folder):
        super().__init__(postgres)
        self.data = folder / "data"
        self.admin = psycopg.connect(self.url, autocommit=True)
        self.port = self.admin.info.port

    def reload(self):
        self.admin.execute("SELECT pg_reload_conf()")
        time.sleep(0.15)

    def hba(self, *lines):
        (self.data / "pg_hba.conf").write_text("\n".join([*lines, ""]))
        self.reload()

    def start_tls(self):
        """Its certificate, data/tls/server.crt, is also the authority for clients' certificates."""
        if not self.admin.execute("SHOW ssl_library").fetchone()[0]:
            pytest.skip("this PostgreSQL was built without TLS")
        Identity.kept_in(folder := self.data / "tls")
        for path in (folder, *folder.iterdir()):
            os.chown(path, self.data.stat().st_uid, -1)
        self.certificate, self.key = folder / "server.crt", folder / "server.key"
        for name, value in {
            "_cert_file": self.certificate,
            "_ca_file": self.certificate,
            "_key_file": self.key,
        }.items():
            self.admin.execute(f"ALTER SYSTEM SET ssl{name} = '{value}'")
        self.admin.execute("ALTER SYSTEM SET ssl = on")
        self.reload()


@contextmanager
def own_cluster(folder, **options):
    with private_postgres(folder, {"fsync": "off", "shared_buffers": "32MB", **options}) as postgres:
        cluster = OwnCluster(postgres, folder)
        with cluster.admin:
            yield cluster


def ask(url, sql="SELECT session_user::text", **options):
    """The first value, or else the words of the refusal."""
    try:
        with psycopg.connect(make_conninfo(url, connect_timeout=10, **options), autocommit=True) as connection:
            return connection.execute(sql).fetchone()[0]
    except psycopg.OperationalError as error:
        return f"refused: {error}"


class Hosts:
    """db -- gate -- client. The gate forwards nothing."""

    def __init__(self):
        self.names = {host: f"pgmoor-{os.getpid()}-{host}" for host in ("db", "gate", "client")}

    def ip(self, host, command):
        subprocess.run(["ip", "-n", self.names[host], *command.split()], check=True)

    @contextmanager
    def on(self, host):
        """Sockets and processes that this thread makes meanwhile belong to the host."""
        libc = ctypes.CDLL(None)
        with open("/proc/thread-self/ns/net") as here, open(f"/run/netns/{self.names[host]}") as there:
            assert libc.setns(there.fileno(), 0) == 0
            try:
                yield
            finally:
                assert libc.setns(here.fileno(), 0) == 0


@contextmanager
def three_hosts():
    hosts = Hosts()
    with ExitStack() as stack:
        try:
            for host, name in hosts.names.items():
                subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
                stack.callback(subprocess.run, ["ip", "netns", "delete", name])
                hosts.ip(host, "link set lo up")
            for host, near, far in ("db", GATE_FROM_DB, DB), ("client", GATE, CLIENT):
                hosts.ip("gate", f"link add to-{host} type veth peer name to-gate netns {hosts.names[host]}")
                for side, device, address in ("gate", f"to-{host}", near), (host, "to-gate", far):
                    hosts.ip(side, f"address add {address}/24 dev {device}")
                    hosts.ip(side, f"link set {device} up")
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("network namespaces cannot be made here; that takes root and iproute2")
        yield hosts
