"""Kerberos logins, through a gateway that holds a superuser's ticket of its own."""

import os
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from support.hosts import own_cluster
from support.kerberos import REALM, running_realm
from support.programs import program
from support.servers import Moor

WHO = """
SELECT session_user, principal, encrypted, ssl FROM pg_stat_gssapi JOIN pg_stat_ssl USING (pid)
WHERE pid = pg_backend_pid()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kerberos")
    with ExitStack() as stack:
        realm = stack.enter_context(running_realm(folder))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in realm.environment.items():
            patch.setenv(name, value)
        cluster = stack.enter_context(own_cluster(folder / "postgres"))
        if not cluster.admin.execute("SELECT FROM pg_config WHERE setting LIKE '%--with-gssapi%'").rowcount:
            pytest.skip("this PostgreSQL was built without GSSAPI")
        realm.add("postgres/localhost", keytab := cluster.data / "server.keytab")
        os.chown(keytab, cluster.data.stat().st_uid, -1)
        cluster.admin.execute(f"ALTER SYSTEM SET krb_server_keyfile = '{keytab}'")
        cluster.admin.execute("CREATE ROLE ann LOGIN; CREATE ROLE gate LOGIN SUPERUSER")
        cluster.start_tls()
        cluster.hba("host all all all gss include_realm=0")
        tickets = {user: realm.ticket(user) for user in ("ann", "gate")}
        patch.setenv("KRB5CCNAME", tickets["gate"])
        options = "hostaddr=127.0.0.1&gssencmode=prefer"
        url = f"postgresql://gate@localhost:{cluster.port}/postgres?{options}"
        moor = Moor(folder, url, "--tls-cert", cluster.key)
        stack.callback(moor.stop)
        yield SimpleNamespace(moor=moor, tickets=tickets | {None: str(folder / "absent")})


def log_in(site, role, ticket_of, options=""):
    login = f"host=localhost hostaddr=127.0.0.1 port={site.moor.port} dbname=postgres user={role} {options}"
    environment = os.environ | {"KRB5CCNAME": site.tickets[ticket_of]}
    command = [program("psql"), "-XAtwc", WHO, login]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=20)
    return (done.stdout + done.stderr).strip()


@pytest.mark.parametrize("options", ["", "sslmode=disable", "sslmode=require gssencmode=disable"])
def test_a_ticket_logs_in_and_the_link_to_postgresql_keeps_its_tls(site, options):
    assert log_in(site, "ann", "ann", options) == f"ann|ann@{REALM}|f|t"


def test_the_gateways_ticket_is_not_lent(site):
    assert 'GSSAPI authentication failed for user "gate"' in log_in(site, "gate", "ann")
    assert "No Kerberos credentials" in log_in(site, "gate", None)
