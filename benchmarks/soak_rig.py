"""The servers of a soak run, and the faults that are done to them."""

import random
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.bench import password_hidden
from pgmoor.server.postgres import free_port, private_postgres

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import faults
from support.running import alive, family
from support.s3 import running_s3
from support.servers import Moor, wait_until

MEMORY_MB = 2048
READER = "soak reader"  # the application_name of the lake's clients


class Rig(ExitStack):
    """PostgreSQL, with fsync on; `pgmoor serve --postgres`; and an S3 server. Each comes back on the port it had."""

    def __init__(self, folder: Path, connections: int, rng: random.Random) -> None:
        super().__init__()
        self.folder = folder
        self.rng = rng
        self.kills = 0  # of either server. It rises before each, so a client can tell why it was dropped
        self.up = threading.Event()
        self.log = ""  # of the servers that were killed
        self._settings = {"port": str(free_port()), "max_connections": str(connections + 50), "shared_buffers": "128MB"}
        self._database = self.enter_context(ExitStack())

    def start(self) -> None:
        self.s3 = self.enter_context(running_s3(self.folder))
        self.store = self.enter_context(faults.FaultyStore(self.s3))
        self._start_postgres()
        self.direct_url = self.enter_context(password_hidden(self.postgres.url))
        self._start_pgmoor(0)
        self.callback(lambda: self.moor.stop())
        self.url = self.moor.url
        self.up.set()

    def _start_postgres(self) -> None:
        self.postgres = self._database.enter_context(private_postgres(self.folder / "postgres", self._settings))

    def _start_pgmoor(self, port: int) -> None:
        self.moor = Moor(self.folder, self.direct_url, "--port", port, "--memory-limit", f"{MEMORY_MB}MB")

    def execute(self, sql: str) -> None:
        with psycopg.connect(self.direct_url, autocommit=True) as admin:
            admin.execute(sql)

    def passing_faults(self, seconds: float) -> dict[str, Callable[[], object]]:
        """Those that may fail a lake query, but must drop nobody. The store's last for `seconds`."""
        cache = self.folder / "home/cache/objects"
        cancel = f"SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = '{READER}'"
        return {
            "workers killed": lambda: faults.kill(faults.workers(self.moor.process.pid)),
            "store stalls": partial(self._fail_store, "stall", seconds),
            "store throttles": partial(self._fail_store, "throttle", seconds),
            "store cuts responses": partial(self._fail_store, "cut", seconds),
            "bits flipped in the cache": partial(faults.damage, cache, "flip", self.rng),
            "cache files truncated": partial(faults.damage, cache, "truncate", self.rng),
            "lake queries cancelled": partial(self.execute, cancel),
        }

    def _fail_store(self, mode: str, seconds: float) -> None:
        with self.store.failing(mode):
            self.execute("SELECT pgmoor.clear_cache()")  # or little would be asked of it
            time.sleep(seconds)

    def kill(self, server: str) -> None:
        """SIGKILL for "pgmoor" or for every process of "PostgreSQL", and a new start."""
        self.up.clear()
        self.kills += 1
        if server == "pgmoor":
            self.log += self.moor.log.read_text()
            self.moor.process.kill()
            self.moor.process.wait()
            self._start_pgmoor(self.moor.port)
        else:
            faults.kill(processes := family(self.postgres.process.pid))
            wait_until(lambda: not alive(processes))
            self._database.close()
            self._start_postgres()
        self.up.set()

    def resident(self) -> tuple[int, int]:
        """The bytes of the server's process, and of its workers."""
        server, *others = (process.memory_info().rss for process in family(self.moor.process.pid))
        return server, sum(others)
