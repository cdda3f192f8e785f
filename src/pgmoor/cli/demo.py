"""The demo is a tour in chapters. A chapter is a function in CHAPTERS, and may use the tables of those before it."""

import json
import shutil
import tempfile
import textwrap
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pgmoor.cli.runner import Runner
from pgmoor.sql.quoting import pg_literal

_SCHEMA: Final = "pgmoor_demo"
_FUSE: Final = Path(__file__).with_name("demo_table")
_ORDERS: Final = 100_000
_JOIN: Final = """SELECT c.name, count(*) AS orders, sum(o.amount) AS spent
FROM orders o JOIN customers c ON c.id = o.customer_id
WHERE o.placed >= DATE '2025-07-01'
GROUP BY c.name ORDER BY spent DESC;"""


@dataclass(frozen=True)
class Tour:
    runner: Runner
    folder: Path  # for the files that chapters write

    def show(self, *statements: str) -> None:
        for statement in statements:
            print("\npgmoor> " + textwrap.indent(statement, " " * 8).lstrip())
            self.runner.run(statement)


def attach(tour: Tour) -> None:
    """Attach a Parquet file. Nothing is copied."""
    random = np.random.default_rng(0)
    path = tour.folder / "orders.parquet"
    orders = {
        "id": np.arange(1, _ORDERS + 1),
        "customer_id": random.integers(1, 5, _ORDERS, np.int32),
        "placed": np.datetime64("2025-01-01") + random.integers(0, 365, _ORDERS),
        "amount": pa.array(random.integers(100, 20_000, _ORDERS) / 100).cast(pa.decimal128(10, 2)),
    }
    pq.write_table(pa.table(orders), path)
    tour.show(f"ATTACH TABLE orders {pg_literal(str(path))};", "SELECT * FROM orders ORDER BY id LIMIT 3;")


def local_table(tour: Tour) -> None:
    """Make an ordinary PostgreSQL table."""
    tour.show(
        "CREATE TABLE customers (id integer PRIMARY KEY, name text NOT NULL);",
        "INSERT INTO customers VALUES (1, 'Anchor'), (2, 'Buoy'), (3, 'Capstan'), (4, 'Davit');",
    )


def full_pushdown(tour: Tour) -> None:
    """Join the two. With full pushdown, the whole query runs in DuckDB."""
    tour.show("SET pgmoor.pushdown = full;", _JOIN, f"EXPLAIN {_JOIN}")


def table_scan(tour: Tour) -> None:
    """With table-scan pushdown, DuckDB reads and filters the file, and PostgreSQL joins. The answer is the same."""
    tour.show("SET pgmoor.pushdown = scan;", _JOIN, f"EXPLAIN {_JOIN}", "RESET pgmoor.pushdown;")


def fuse(tour: Tour) -> None:
    """Attach a table that Databend wrote. Changes at the source show in the very next query."""
    folder = shutil.copytree(_FUSE, tour.folder / "population", dirs_exist_ok=True)
    first, *later = json.loads((folder / "commits.json").read_text())
    query = "SELECT * FROM population ORDER BY population DESC;"
    # Databend commits by pointing this file at a new snapshot. The snapshots are all there already.
    hint = folder / "last_snapshot_location_hint_v2"
    hint.write_text(first["hint"])
    tour.show(f"ATTACH TABLE population {pg_literal(str(folder))};", query)
    for commit in later:
        print(f"\n-- Replaying Databend's commit of: {commit['sql']}")
        hint.write_text(commit["hint"])
        tour.show(query)


def aliases(tour: Tour) -> None:
    """Two users get different tables from one name. The transaction is rolled back, so the roles do not last."""
    tour.show("BEGIN;")
    for role, table in (("demo_sales", "customers"), ("demo_census", "population")):
        tour.runner.fetch(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA {_SCHEMA} TO {role}")
        tour.show(f"GRANT SELECT ON {table} TO {role};", f"CREATE ALIAS mine FOR {table} AS USER '{role}';")
        tour.show(f"SET ROLE {role};", "SELECT * FROM mine ORDER BY 1;", "RESET ROLE;")
    tour.show("ROLLBACK;")


CHAPTERS: Final[list[Callable[[Tour], None]]] = [attach, local_table, full_pushdown, table_scan, fuse, aliases]


def run(home: Path | None) -> None:
    with ExitStack() as stack:
        if home is None:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pgmoor-demo-")))
        runner = stack.enter_context(closing(Runner(home, "table")))
        folder = home.expanduser().absolute() / "demo"
        folder.mkdir(exist_ok=True)
        runner.fetch(f"SET client_min_messages = warning; DROP SCHEMA IF EXISTS {_SCHEMA} CASCADE")
        runner.fetch(f"RESET client_min_messages; CREATE SCHEMA {_SCHEMA}; SET search_path = {_SCHEMA}")
        for number, chapter in enumerate(CHAPTERS, 1):
            print(f"\n== {number}. {chapter.__doc__}")
            chapter(Tour(runner, folder))
    print("\nNext, with your own file: pgmoor sql \"ATTACH TABLE t '/path/to/file.parquet'; SELECT * FROM t LIMIT 5\"")
