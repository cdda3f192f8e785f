"""PostgreSQL servers that replicate, and that a test may stop, promote and start again on the same port."""

import re
import shutil
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import psycopg

from pgmoor.server.postgres import free_port, private_postgres
from support.servers import wait_until

_OPTIONS = {
    "fsync": "off",
    "shared_buffers": "16MB",
    "max_connections": "60",
    "autovacuum": "off",
    "wal_retrieve_retry_interval": "50",
    "log_min_messages": "error",
    "log_min_error_statement": "error",
}
_STOP_BACKUP = r"SELECT labelfile, substring(labelfile FROM '\(file (\w+)\)') FROM pg_backup_stop(false)"


class Node:
    def __init__(self, folder, source=None, host="127.0.0.1", port=None):
        """With a `source`, it is a standby of that."""
        self.folder, self.host, self.port = folder, host, port or free_port()
        self._running = ExitStack()
        if source:
            source.back_up(folder)
        self.start()

    def back_up(self, folder):
        """Not every build of PostgreSQL has pg_basebackup."""

        def copy(old, new):
            with suppress(FileNotFoundError):
                shutil.copy(old, new)

        data, left_out = folder / "data", shutil.ignore_patterns("postmaster.*", "pg_wal")
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("SELECT pg_backup_start('standby', true)")
            shutil.copytree(self.folder / "data", data, ignore=left_out, copy_function=copy)
            label, first = connection.execute(_STOP_BACKUP).fetchone()
        for part in "archive_status", "summaries":
            (data / "pg_wal" / part).mkdir(parents=True)
        for file in (self.folder / "data/pg_wal").glob("0*"):
            if file.name >= first or file.suffix == ".history":
                copy(file, data / "pg_wal")
        copy(self.folder / "password", folder)
        (data / "backup_label").write_text(label)
        (data / "standby.signal").touch()
        (data / "postgresql.auto.conf").write_text(f"primary_conninfo = '{self.url}'\n")

    def start(self):
        options = _OPTIONS | {"listen_addresses": self.host, "port": str(self.port)}
        self.postgres = self._running.enter_context(private_postgres(self.folder, options))
        self.url = self.postgres.url.replace("127.0.0.1", self.host)

    def stop(self):
        self._running.close()

    def sql(self, statement, *params):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, params or None)
            return cursor.fetchall() if cursor.description else None

    def errors(self):
        return re.findall(r"ERROR: .*", self.postgres.log.read_text())

    def set(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        wait_until(lambda: self.sql("SELECT current_setting(%s)", name) == [(value,)])

    def catch_up(self, primary):
        [(position,)] = primary.sql("SELECT pg_current_wal_flush_lsn()::text")
        wait_until(lambda: self.sql("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", position) == [(True,)])

    def promote(self):
        self.sql("SELECT pg_promote(false)")
        wait_until(lambda: self.sql("SELECT pg_is_in_recovery()") == [(False,)])


def several(*nodes, attributes="any"):
    """A URL that lists all these."""
    parts = urlsplit(nodes[0].url)
    hosts = ",".join(f"127.0.0.1:{node.port}" for node in nodes)
    login = parts.netloc.rpartition("@")[0]
    return parts._replace(netloc=f"{login}@{hosts}", query=f"target_session_attrs={attributes}").geturl()


def health(moor):
    """The status and the text of /health, for a server with --metrics-port."""
    port = re.search(r"health on port (\d+)", moor.log.read_text())[1]
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/health")
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode().strip()
