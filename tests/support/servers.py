"""Real servers for tests: a PostgreSQL cluster, and `pgmoor serve` in front of one of its databases."""

import itertools
import re
import subprocess
import sys
import time
from urllib.parse import quote, urlsplit

import psycopg

_numbers = itertools.count(1)


def fresh_name(prefix):
    return f"{prefix}_{next(_numbers)}"


def with_login(url, role, password):
    parts = urlsplit(url)
    address = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=f"{quote(role, safe='')}:{quote(password, safe='')}@{address}").geturl()


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return outcome


class Cluster:
    def __init__(self, postgres):
        self.url = postgres.url
        self.log = postgres.log
        self.bin = postgres.binaries.folder  # psql and pg_dump are here too
        self.major = postgres.binaries.major
        with psycopg.connect(self.url) as admin:
            self.has_icu = admin.execute("SELECT to_regcollation('\"en-x-icu\"') IS NOT NULL").fetchone()[0]

    def create_database(self, libc_locale=None):
        """A superuser's URL. Collation and time zone differ from DuckDB's defaults, so that a slip shows."""
        name = fresh_name("test")
        locale = "LOCALE_PROVIDER icu ICU_LOCALE 'en-US'" if self.has_icu else ""
        if libc_locale:
            locale = f"LOCALE_PROVIDER libc LOCALE '{libc_locale}'"
        with psycopg.connect(self.url, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 {locale}")
            admin.execute(f"ALTER DATABASE {name} SET timezone = 'America/New_York'")
        return urlsplit(self.url)._replace(path=name).geturl()


class Moor:
    """A `pgmoor serve` process. A flag given again in `flags` overrides the default."""

    def __init__(self, folder, database_url, *flags):
        self.direct_url = database_url
        self.home = folder / "home"
        self.log = folder / "serve.log"
        defaults = ["--postgres", database_url, "--home", self.home, "--port", "0", "--memory-limit", "2GB"]
        defaults += ["--drain-seconds", "0"]
        with open(self.log, "wb") as log:
            command = [sys.executable, "-m", "pgmoor", "serve", *map(str, [*defaults, *flags])]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            self.port = int(wait_until(self._ready, 60)[1])
        except BaseException:
            self.stop()
            raise
        parts = urlsplit(database_url)
        self.url = parts._replace(netloc=f"{parts.netloc.rpartition('@')[0]}@127.0.0.1:{self.port}").geturl()

    def _ready(self):
        assert self.process.poll() is None, f"pgmoor serve ended:\n{self.log.read_text()}"
        return re.search(r"ready on \S+:(\d+)\s", self.log.read_text())

    def url_for(self, role, password):
        return with_login(self.url, role, password)

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
