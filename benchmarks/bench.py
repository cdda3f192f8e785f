"""What suites share. Each part starts when first used, and all stop together."""

import hashlib
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil
import psycopg
from psycopg.conninfo import make_conninfo

from benchmarks import answers, cache, tpch
from benchmarks.answers import Answer, Connection, WrongAnswer
from benchmarks.peer import Peer, running_peer
from benchmarks.timing import Run, timed
from pgmoor import SqlError
from pgmoor.server.home import Home
from pgmoor.server.postgres import Postgres, private_postgres
from pgmoor.sql.quoting import duck_literal, pg_literal

log = logging.getLogger(__name__)
T = TypeVar("T")
_PEER_PATH = "memory.main,pg.public"
_SETTLE_SECONDS = 60


class Options(NamedTuple):
    scale: float
    runs: int
    queries: list[int]  # empty for all
    timeout: int  # in seconds
    soak: int = 1800  # in seconds


class Gateway(NamedTuple):
    url: str
    pid: int
    home: Path


class Goal(NamedTuple):
    work: str
    measured: float
    target: float
    unit: str
    at_most: bool

    @property
    def met(self) -> bool:
        return self.measured <= self.target if self.at_most else self.measured >= self.target


@contextmanager
def password_hidden(url: str) -> Iterator[str]:
    """Gives the URL without its password, which programs get from the environment: others can read a command line."""
    password = urlsplit(url).password or ""
    with patch.dict(os.environ, PGPASSWORD=password):  # an outer one gets its own back
        yield url.replace(f":{password}@", "@")


class Bench(ExitStack):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.faults: list[str] = []
        self.goals: list[Goal] = []
        self.speedups: dict[str, dict[str, float]] = {}  # for the chart: by condition, then by query
        self._front: str | None = None
        self._flags: tuple[str, ...] = ()

    def goal(self, work: str, measured: float, target: float, unit: str, at_most: bool = False) -> None:
        """A line in the table of goals. The unit follows each figure, as in "x the peer" or "s". A miss is no fault.

        A suite that makes a Bench of its own calls this on the one that it was given.
        """
        self.goals.append(Goal(work, measured, target, unit, at_most))
        log.info("%s: %.2f %s, for a target of %g", work, measured, unit, target)

    @cached_property
    def scratch(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pgmoor-benchmarks-")))

    @cached_property
    def lineitem(self) -> Path:
        return tpch.lineitem_file(self.options.scale)

    @cached_property
    def name(self) -> str:
        """Of the data, in the cache."""
        return f"tpch-{self.options.scale:g}"

    @cached_property
    def lake(self) -> dict[str, Path]:
        """The tables to attach."""
        return {"lineitem": self.lineitem}

    @cached_property
    def cluster(self) -> Path:
        return tpch.cluster_folder(self.options.scale)

    @cached_property
    def postgres(self) -> Postgres:
        return self.enter_context(private_postgres(self.cluster))

    @cached_property
    def login_url(self) -> str:
        return self.postgres.url

    @cached_property
    def url(self) -> str:
        """PostgreSQL's."""
        return self.enter_context(password_hidden(self.login_url))

    @cached_property
    def plain_url(self) -> str:
        """Around the gateway, and with `lineitem` as an ordinary table."""
        return make_conninfo(self.url, options=f"-c search_path={tpch.PLAIN_SCHEMA},public")

    @cached_property
    def gateway(self) -> Gateway:
        """`pgmoor serve` with default settings and empty caches, and with `lineitem` attached."""
        with psycopg.connect(self.url) as admin:  # the cached database may be another pgmoor version's
            admin.execute("DROP EXTENSION IF EXISTS postgres_fdw CASCADE")
            admin.execute("DROP SCHEMA IF EXISTS pgmoor, pgmoor_retired, pgmoor_hidden, sys CASCADE")
        home = Home(Path(tempfile.mkdtemp(prefix="home-", dir=self.scratch)))
        serve = ["serve", "--postgres", self.url, "--home", str(home.path), "--port", "0", *self._flags]
        process = self.enter_context(subprocess.Popen([sys.executable, "-m", "pgmoor", *serve], stdout=sys.stderr))
        self.callback(process.terminate)
        while not (server := home.published()):
            if process.poll() is not None:
                raise RuntimeError("pgmoor serve ended: its error is above")
            time.sleep(0.02)
        with psycopg.connect(server.url, autocommit=True) as admin:
            self.attach(admin)
        return Gateway(server.url, server.pid, home.path)

    def attach(self, admin: Connection) -> None:
        for name, path in self.lake.items():
            admin.execute(f"ATTACH TABLE {name} {pg_literal(str(path))}")

    @contextmanager
    def serving(self, *flags: str) -> Iterator[None]:
        """Meanwhile, `gateway` is a new one with these flags. A database has one gateway, so the last is stopped."""
        self._restart(flags)
        try:
            yield
        finally:
            self._restart(())

    def _restart(self, flags: tuple[str, ...]) -> None:
        self._flags = flags
        if gateway := vars(self).pop("gateway", None):
            server = psutil.Process(gateway.pid)
            server.terminate()
            server.wait()

    @contextmanager
    def shadowing(self, schema: str) -> Iterator[None]:
        """Meanwhile, for new connections and for the peer, this schema's tables hide the others of their names."""
        self.peer.run(f"ATTACH {duck_literal(self.login_url)} AS front (TYPE postgres, READ_ONLY, SCHEMA '{schema}')")
        self.peer.run(f"SET search_path = 'front.{schema},{_PEER_PATH}'")
        self._front = schema
        try:
            yield
        finally:
            self._front = None
            self.peer.run(f"SET search_path = '{_PEER_PATH}'; DETACH front")

    @cached_property
    def peer(self) -> Peer:
        """It sees the same PostgreSQL tables and the same Parquet file, under the same names."""
        peer = self.enter_context(running_peer())
        peer.run(f"ATTACH {duck_literal(self.login_url)} AS pg (TYPE postgres, READ_ONLY, SCHEMA 'public')")
        for name, path in self.lake.items():
            peer.run(f"CREATE VIEW {name} AS FROM read_parquet({duck_literal(str(path))})")
        peer.run(f"SET search_path = '{_PEER_PATH}'")
        return peer

    def connect(self, url: str) -> Connection:
        connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        connection.execute(f"SET statement_timeout = '{self.options.timeout}s'")
        if self._front:
            path = "SELECT set_config('search_path', %s || ',' || current_setting('search_path'), false)"
            connection.execute(path, [self._front])
        return connection

    def cold(self, work: Callable[..., T], *arguments: object) -> Callable[[], Run[T]]:
        """Like `timed`, but empties the caches after each run."""

        def run() -> Run[T]:
            outcome = timed(work, *arguments)()
            with self.connect(self.gateway.url) as connection:
                connection.execute("SELECT pgmoor.clear_cache()")
            return outcome

        return run

    def warm(self, queries: list[str]) -> None:
        """Use the queries as a dashboard would, then let the server finish what that sets off."""
        server = psutil.Process(self.gateway.pid)
        with self.connect(self.gateway.url) as connection:
            for sql in queries * 2:
                connection.execute(sql)
        deadline = time.monotonic() + _SETTLE_SECONDS
        while time.monotonic() < deadline:
            before = _cpu_seconds(server)
            time.sleep(1.5)
            if _cpu_seconds(server) - before < 0.1:
                return

    def oracle(self, sql: str) -> Answer:
        """The rows that plain PostgreSQL may give for this query."""

        def ask(folder: Path) -> None:
            with psycopg.connect(self.plain_url) as plain:
                answer = answers.read(plain.execute(answers.with_ties(sql)).pgresult)
            (folder / "answer").write_bytes(pickle.dumps(tuple(answer)))

        name = f"{self.name}/answers/{hashlib.sha256(sql.encode()).hexdigest()[:16]}"
        return Answer(*pickle.loads((cache.cached(name, ask) / "answer").read_bytes()))

    @contextmanager
    def measuring(self, name: str) -> Iterator[None]:
        """A wrong answer, an error or a timeout ends only this measurement, and fails the run at its end."""
        log.info("measuring %s", name)
        try:
            yield
        except (WrongAnswer, psycopg.Error, SqlError, subprocess.SubprocessError) as error:
            self.faults.append(f"{name}: {type(error).__name__}: {error}")
            log.error("%s", self.faults[-1])


def _cpu_seconds(server: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in [server, *server.children()])
