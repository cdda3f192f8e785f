"""What careless clients do during a soak run. None of it may drop a connection or change an answer."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import answers
from benchmarks.answers import Connection
from benchmarks.soak_load import ACCOUNTS
from benchmarks.soak_rig import Rig
from pgmoor.sql.quoting import pg_literal

_CURSORS = 5
_SHAPES = 3  # the files, each with a column of its own, that `changing` has at most


class Nuisances:
    def __init__(self, rig: Rig, seconds: float) -> None:
        """Each lasts for about `seconds`."""
        self._rig = rig
        self._seconds = seconds
        self._shapes = count()
        self._folder = rig.folder / "changing"
        self._folder.mkdir()
        self._add_shape()
        with self._connect() as admin:
            admin.execute(f"ATTACH TABLE changing {pg_literal(str(self._folder))}")

    def by_name(self) -> dict[str, Callable[[], object]]:
        return {
            "cursors left idle": self._leave_cursors,
            "a long array and IN list": self._send_long_lists,
            "a source changes shape in a transaction": self._change_shape,
            "DDL on a copied table": self._alter_local_table,
            "PostgreSQL's connections run out": self._use_up_connections,
        }

    def _connect(self) -> Connection:
        return psycopg.connect(self._rig.url, autocommit=True)

    def _leave_cursors(self) -> None:
        with ExitStack() as stack:
            for _ in range(_CURSORS):
                idler = stack.enter_context(self._connect())
                idler.execute("BEGIN; DECLARE idle CURSOR FOR SELECT aid, weight / 3.0, repeat(tag, 100) FROM on_disk")
                idler.execute("FETCH 100 FROM idle")
            time.sleep(self._seconds)
            rest = idler.execute("MOVE ALL IN idle").statusmessage
            answers.require("the rest of an idle cursor", rest, f"MOVE {2 * ACCOUNTS - 100}")

    def _send_long_lists(self) -> None:
        with self._connect() as client:
            for condition, size in ("= ANY (%s::int[])", round(20_000 * self._seconds)), ("IN (%s)", 2000):
                keys = ", ".join(map(str, self._rig.rng.sample(range(1, ACCOUNTS + 1), size)))
                sql = f"SELECT count(*) FROM on_disk WHERE aid {condition}"
                found = client.execute(sql, [f"{{{keys}}}"]) if "ANY" in sql else client.execute(sql % keys)
                answers.require("the rows of a long list", found.fetchall(), [(2 * size,)])

    def _add_shape(self) -> int:
        """Returns how many rows the source now has."""
        number = next(self._shapes)
        pq.write_table(pa.table({"id": np.arange(10), f"c{number}": np.arange(10)}), draft := self._folder / ".draft")
        draft.replace(self._folder / f"{number % _SHAPES}.parquet")
        return 10 * min(number + 1, _SHAPES)

    def _change_shape(self) -> None:
        with self._connect() as holder, self._connect() as reader:
            holder.execute("BEGIN; SELECT count(*) FROM changing")
            rows = self._add_shape()
            answers.require("a changed source", reader.execute("SELECT count(id) FROM changing").fetchall(), [(rows,)])
            time.sleep(self._seconds)

    def _alter_local_table(self) -> None:
        with self._connect() as admin, suppress(psycopg.errors.LockNotAvailable):  # a client's query is in the way
            admin.execute("SET lock_timeout = '1s'")
            admin.execute("ALTER TABLE pgbench_accounts ADD extra int; ALTER TABLE pgbench_accounts DROP extra")

    def _use_up_connections(self) -> None:
        with ExitStack() as stack:
            with suppress(psycopg.OperationalError):
                while True:
                    stack.enter_context(psycopg.connect(self._rig.direct_url))
            time.sleep(self._seconds)
