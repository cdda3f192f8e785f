"""A new PostgreSQL with stock memory settings and a gateway, for the suites that measure what pgmoor costs others."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.answers import Connection
from benchmarks.bench import Bench, password_hidden
from pgmoor.server.postgres import Postgres, private_postgres
from pgmoor.sql.quoting import pg_literal

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.servers import Moor

SIZES = {"usual": 1, "ten times": 10}
SALES = 100_000
_STOCK = {"shared_buffers": "128MB", "work_mem": "4MB", "max_connections": "100", "fsync": "off"}


def connect(url: str) -> Connection:
    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


@dataclass
class Guest:
    folder: Path
    postgres: Postgres
    moor: Moor

    def attach(self, name: str, rows: pa.Table, files: int = 1) -> Path:
        """Attaches a folder that holds these rows `files` times."""
        (folder := self.folder / name).mkdir()
        pq.write_table(rows, folder / "0.parquet", compression="zstd")
        for number in range(1, files):
            os.link(folder / "0.parquet", folder / f"{number}.parquet")
        with connect(self.moor.url) as admin:
            admin.execute(f"ATTACH TABLE {name} {pg_literal(str(folder))}")
        return folder


def sales() -> pa.Table:
    ids = np.arange(SALES)
    return pa.table({"id": ids, "k": (ids % 1000).astype("int32"), "v": ids % 97, "code": pa.array(ids).cast("string")})


@contextmanager
def guest(bench: Bench) -> Iterator[Guest]:
    """`sale` is attached, and `plain.sale` is an ordinary table with the same rows."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=bench.scratch)))
        postgres = stack.enter_context(private_postgres(folder / "postgres", _STOCK))
        moor = Moor(folder, stack.enter_context(password_hidden(postgres.url)), "--memory-limit", "4GB")
        stack.callback(moor.stop)
        rig = Guest(folder, postgres, moor)
        rig.attach("sale", sales())
        with connect(moor.direct_url) as plain:
            plain.execute(
                "CREATE SCHEMA plain; CREATE TABLE plain.sale AS SELECT i::int8 AS id, i % 1000 AS k,"
                f" (i % 97)::int8 AS v, i::text AS code FROM generate_series(0, {SALES - 1}) i; ANALYZE plain.sale"
            )
        yield rig


def connect_plain(rig: Guest) -> Connection:
    """Around the gateway, and with `sale` as an ordinary table."""
    connection = connect(rig.moor.direct_url)
    connection.execute("SET search_path = plain, public")
    return connection
