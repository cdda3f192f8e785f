"""Whatever writers do meanwhile, a query sees one snapshot of the local tables: its own."""

import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import psycopg
from psycopg import errors
from support.lake import write
from support.oracle import explain
from support.servers import fresh_name

SECONDS = float(os.environ.get("PGMOOR_WRITERS_SECONDS", "12"))
ACCOUNTS = 16_000  # enough for a fetch to seed the cache
LEVELS = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")
CONFLICTS = (errors.SerializationFailure, errors.DeadlockDetected)

# Money only moves, and each transfer counts itself. `keys` has every id once, in the lake; `plain_keys` is its twin.
TOTALS = """SELECT sum(balance), count(*), sum(moves), sum(balance * id) FROM
  (SELECT id, balance, moves FROM checking JOIN {0} USING (id) UNION ALL
   SELECT id, balance, moves FROM savings JOIN {0} USING (id)) accounts"""
MOORED, PLAIN = TOTALS.format("keys"), TOTALS.format("plain_keys")


def transfer(connection, rng, parity):
    """Each writer has its own accounts: a row that one deletes and inserts again would escape the other."""
    amount = rng.randrange(1, 50)
    first, second = (rng.randrange(parity, ACCOUNTS, 2) for _ in range(2))
    connection.execute(f"UPDATE checking SET balance = balance - {amount}, moves = moves + 1 WHERE id = {first}")
    if rng.random() < 0.3:
        with connection.transaction(force_rollback=True):
            connection.execute(f"DELETE FROM savings WHERE id = {second}")
    with connection.transaction():  # a savepoint, whose rows carry an id that no snapshot lists
        connection.execute(
            f"WITH old AS (DELETE FROM savings WHERE id = {second} RETURNING *) "
            f"INSERT INTO savings SELECT id, balance + {amount}, moves, filler FROM old"
        )


class Bank:
    def __init__(self, moor):
        self.moor = moor
        self.reader = fresh_name("reader")
        self.done = threading.Event()
        self.committed = 0
        self.seen = Counter()

    def connect(self, url):
        return psycopg.connect(url, autocommit=True, options="-c deadlock_timeout=50")

    def write(self, parity, rng):
        with self.connect(self.moor.direct_url) as connection:
            while not self.done.wait(rng.choice([0, 0.01, 0.05])):
                undo = rng.random() < 0.1
                with suppress(*CONFLICTS):
                    with connection.transaction(force_rollback=undo):
                        transfer(connection, rng, parity)
                        time.sleep(rng.choice([0, 0, 0, 0, 0.1]))
                    self.committed += not undo

    def maintain(self, rng):
        chores = [
            *["VACUUM {0}", "VACUUM FREEZE {0}"] * 3,
            "VACUUM FULL {0}",
            "LOCK {0}; CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE {0}; TRUNCATE {0}; INSERT INTO {0} TABLE kept",
            "ALTER TABLE {0} ALTER balance TYPE numeric(12); ALTER TABLE {0} ALTER balance TYPE bigint",
            "ALTER TABLE {0} ADD extra int DEFAULT 1; ALTER TABLE {0} DROP extra",
        ]
        rng.shuffle(chores)
        self.seed()
        with self.connect(self.moor.direct_url) as connection:
            while not self.done.wait(1):
                chores.append(chores.pop(0))
                with suppress(*CONFLICTS):
                    connection.execute(chores[0].format(rng.choice(["checking", "savings"])))

    def seed(self):
        """Start from an empty cache while the writers are at work, until a query has read what another fetched."""
        with self.connect(self.moor.url) as connection:
            while not self.seen["seeded"] and not self.done.is_set():
                connection.execute("SELECT pgmoor.clear_cache()")
                for _ in range(2):
                    assert connection.execute(MOORED).fetchone()[:2] == (200 * ACCOUNTS, 2 * ACCOUNTS)
                    self.seen["seeded"] += "fetched earlier" in explain(connection, MOORED)

    def read(self, rng):
        with self.connect(self.moor.url) as connection:
            connection.execute(f"SET ROLE {self.reader}")
            while not self.done.wait(rng.choice([0, 0.02])):
                level = rng.choice([None, None, *LEVELS])
                with suppress(*CONFLICTS):
                    self.read_in_block(connection, rng, level) if level else self.read_alone(connection)
                    self.seen[level] += 1

    def read_alone(self, connection):
        before = self.committed
        total, count, moves, _ = connection.execute(MOORED).fetchone()
        assert (total, count) == (200 * ACCOUNTS, 2 * ACCOUNTS)
        assert moves >= before
        if self.seen[None] % 3 == 0:
            plan = explain(connection, MOORED, "ANALYZE")
            self.seen["copied"] += "cached columns" in plan
            self.seen["patched"] += "changed pages" in plan

    def read_in_block(self, connection, rng, level):
        with connection.transaction(force_rollback=True):
            connection.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
            connection.execute("SELECT 1")
            time.sleep(rng.choice([0, 0, 0.3]))
            bonus = rng.choice([0, 0, 7])
            if bonus:
                connection.execute(f"INSERT INTO savings VALUES (0, {bonus}, 0, '')")
            found = connection.execute(MOORED).fetchone()
            if level == LEVELS[0]:
                assert found[:2] == (200 * ACCOUNTS + bonus, 2 * ACCOUNTS + bool(bonus))
            else:  # after TRUNCATE or ALTER, PostgreSQL itself shows an older snapshot an empty table
                assert found == connection.execute(PLAIN).fetchone()


def test_totals_are_postgresqls_under_concurrent_writers(start_moor, tmp_path):
    bank = Bank(start_moor())
    write(tmp_path / "keys.parquet", {"id": np.arange(ACCOUNTS)})
    with bank.connect(bank.moor.url) as admin:
        admin.execute(f"ATTACH TABLE keys '{tmp_path}/keys.parquet'")
        admin.execute(f"CREATE TABLE plain_keys AS SELECT generate_series(0, {ACCOUNTS - 1})::bigint AS id")
        columns = "(id bigint, balance bigint, moves int, filler text)"
        admin.execute(f"CREATE TABLE checking {columns}; CREATE TABLE savings {columns} PARTITION BY HASH (id)")
        for n in range(2):
            admin.execute(f"CREATE TABLE savings_{n} PARTITION OF savings FOR VALUES WITH (MODULUS 2, REMAINDER {n})")
        admin.execute(f"CREATE ROLE {bank.reader}; GRANT ALL ON keys, plain_keys, checking, savings TO {bank.reader}")
        for table in ("checking", "savings"):
            admin.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY; CREATE POLICY open ON {table} USING (true)")
            admin.execute(f"INSERT INTO {table} SELECT id, 100, 0, repeat('x', 75) FROM plain_keys")
            admin.execute(f"CREATE INDEX ON {table} (id)")
            admin.execute(f"VACUUM ANALYZE {table}")
    with ThreadPoolExecutor(5) as pool:
        roles = [partial(bank.write, 0), partial(bank.write, 1), bank.maintain, bank.read, bank.read]
        running = [pool.submit(role, random.Random(seed)) for seed, role in enumerate(roles)]
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline and not any(each.done() for each in running):
            time.sleep(0.1)
        bank.done.set()
    for each in running:
        each.result()
    assert all(bank.seen[kind] for kind in (None, *LEVELS, "copied", "seeded", "patched")), bank.seen
