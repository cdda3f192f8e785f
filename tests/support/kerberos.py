"""A Kerberos realm of MIT's, with its KDC on loopback and all its files in one folder."""

import subprocess
from contextlib import contextmanager

from pgmoor.server.postgres import free_port
from support.programs import output, program
from support.servers import wait_until

REALM = "PGMOOR.TEST"
_CONFIG = """
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
[realms]
{realm} = {{
    kdc = 127.0.0.1:{port}
    kdc_listen = 127.0.0.1:{port}
    kdc_tcp_listen = 127.0.0.1:{port}
    database_name = {folder}/principals
    key_stash_file = {folder}/stash
}}
[logging]
kdc = FILE:{folder}/kdc.log
"""


class Realm:
    def __init__(self, folder):
        self.folder = folder
        (config := folder / "krb5.conf").write_text(_CONFIG.format(realm=REALM, port=free_port(), folder=folder))
        self.environment = {"KRB5_CONFIG": str(config), "KRB5_KDC_PROFILE": str(config), "KRB5RCACHETYPE": "none"}
        self._run("kdb5_util", "create", "-s", "-P", "master")

    def _run(self, name, *arguments):
        return output(program(name), *arguments, env=self.environment)

    def add(self, principal, keytab):
        self._run("kadmin.local", "addprinc", "-randkey", principal)
        self._run("kadmin.local", "ktadd", "-k", keytab, principal)

    def ticket(self, user):
        """A new user's credential cache."""
        keytab, cache = self.folder / f"{user}.keytab", self.folder / f"{user}.cache"
        self.add(user, keytab)
        self._run("kinit", "-k", "-t", keytab, "-c", cache, user)
        return str(cache)


@contextmanager
def running_realm(folder):
    realm, log = Realm(folder), folder / "kdc.log"
    with subprocess.Popen([program("krb5kdc"), "-n"], env=realm.environment) as kdc:
        try:
            wait_until(lambda: log.exists() and "commencing operation" in log.read_text())
            yield realm
        finally:
            kdc.terminate()
