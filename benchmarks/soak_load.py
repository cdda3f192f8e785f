"""The clients of a soak run: pgbench, and readers of the lake who know each right answer."""

import random
import re
import subprocess
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.soak_rig import READER, Rig
from pgmoor.sql.quoting import pg_literal

RATE = 200  # pgbench's transactions per second, which leaves two cores some room for the lake
_PAUSE_SECONDS = 2  # at most, between a reader's queries
ACCOUNTS = 100_000
_PAIR = 100  # each account has two rows in the lake, whose weights add up to this
# pgbench's own TPC-B-like script, but each row of history names the client that wrote it.
_SCRIPT = r"""
\set aid random(1, 100000)
\set tid random(1, 10)
\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = 1;
INSERT INTO pgbench_history VALUES (:tid, 1, :aid, :delta, CURRENT_TIMESTAMP, :run || ' ' || :client_id);
END;
"""
_WRITERS = "SELECT FROM pg_stat_activity WHERE application_name = 'pgbench'"
_BALANCES = """
SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers),
  (SELECT sum(bbalance) FROM pgbench_branches), (SELECT coalesce(sum(delta), 0) FROM pgbench_history)
"""
# The first two have the same answer under any one snapshot, and almost surely another under a mixture of two.
_QUERIES = (
    "SELECT count(*) FILTER (WHERE aid > {n}), sum(abalance::int8 * weight) - (SELECT sum(bbalance) * {pair}"
    " FROM pgbench_branches) FROM {lake} JOIN pgbench_accounts USING (aid)",
    "SELECT count(*), sum(tbalance::int8 * weight) - (SELECT sum(bbalance) * {pair} FROM pgbench_branches)"
    " FROM {lake} JOIN pgbench_tellers ON tid = aid - {n}",
    "SELECT tag, count(*), sum(weight), round(avg(aid), 6) FROM {lake} WHERE aid > {n} GROUP BY tag ORDER BY tag",
    "SELECT aid, weight, tag FROM {lake} WHERE aid BETWEEN {n} AND {n} + 2000 ORDER BY 1, 2, 3",
)


def prepare(rig: Rig) -> dict[str, list[Any]]:
    """Makes the tables. Gives each query with the rows that plain PostgreSQL finds in an ordinary table."""
    subprocess.run([rig.postgres.binaries.folder / "pgbench", "-iq", rig.direct_url], check=True, capture_output=True)
    aids = np.arange(1, ACCOUNTS + 1, dtype=np.int32)
    (folder := rig.folder / "lake").mkdir()
    for number, weights in enumerate([aids * 7 % 61, _PAIR - aids * 7 % 61]):
        rows = pa.table({"aid": aids, "weight": weights, "tag": pa.array(aids % 13).cast(pa.string())})
        pq.write_table(rows, folder / f"{number}.parquet", row_group_size=25_000)
    answers = {}
    with psycopg.connect(rig.url, autocommit=True) as admin:
        admin.execute(f"ATTACH TABLE on_disk {pg_literal(str(folder))}")
        admin.execute(f"ATTACH TABLE on_s3 '{rig.s3.upload(folder, 'soak/')}' CONNECTION = ({rig.store.connection})")
        admin.execute("CREATE PUBLIC ALIAS aliased FOR on_s3")
    with psycopg.connect(rig.direct_url, autocommit=True) as plain:
        plain.execute(
            "CREATE TEMP TABLE plain AS SELECT aid, weight, (aid % 13)::text AS tag FROM pgbench_accounts,"
            f" unnest(ARRAY[aid * 7 % 61, {_PAIR} - aid * 7 % 61]) weight; ANALYZE plain"
        )
        for query in _QUERIES:
            for n in rig.rng.sample(range(ACCOUNTS - 10), 4):
                rows = plain.execute(query.format(n=n, pair=_PAIR, lake="plain")).fetchall()
                answers |= {query.format(n=n, pair=_PAIR, lake=lake): rows for lake in ("on_disk", "on_s3", "aliased")}
    return answers


@dataclass
class Readers:
    rig: Rig
    answers: dict[str, list[Any]]
    right: list[float] = field(default_factory=list)  # the seconds that each took
    wrong: list[str] = field(default_factory=list)
    errors: list[tuple[float, str]] = field(default_factory=list)  # when, and what, of statements that failed alone
    dropped: list[str] = field(default_factory=list)  # while both servers lived
    stop: threading.Event = field(default_factory=threading.Event)

    def read(self, rng: random.Random) -> None:
        while not self.stop.is_set():
            kills = self.rig.kills
            if not self.rig.up.wait(0.1) or kills != self.rig.kills:
                continue
            try:
                with psycopg.connect(self.rig.url, autocommit=True, application_name=READER) as connection:
                    while not self.stop.wait(rng.random() * _PAUSE_SECONDS):
                        self._ask(connection, rng, kills)
            except psycopg.Error as error:
                if kills == self.rig.kills and "too many clients" not in str(error):  # refused, not dropped
                    self.dropped.append(str(error))

    def _ask(self, connection: psycopg.Connection[Any], rng: random.Random, kills: int) -> None:
        sql, level = rng.choice([*self.answers]), rng.choices(["full", "partial", "scan"], [8, 2, 1])[0]
        began = time.monotonic()
        try:
            connection.execute(f"SET statement_timeout = '30s'; SET pgmoor.pushdown = {level}")
            rows = connection.execute(sql).fetchall()
        except psycopg.Error as error:
            if connection.closed or kills != self.rig.kills:
                raise
            self.errors.append((time.monotonic(), f"{error.sqlstate} {error.diag.message_primary}"))
        else:
            if rows == self.answers[sql]:
                self.right.append(time.monotonic() - began)
            else:
                self.wrong.append(f"{sql} gave {rows[:3]} at the level {level}")


class Writers:
    """pgbench gives up on a client that loses its connection, so a new run follows each kill."""

    def __init__(self, rig: Rig, clients: int) -> None:
        self.rig = rig
        self.clients = clients
        self.dropped: list[str] = []
        self._runs: list[subprocess.Popen[bytes]] = []
        (rig.folder / "script.sql").write_text(_SCRIPT)

    def start(self, seconds: float) -> None:
        folder, run = self.rig.folder, len(self._runs)
        options = [f"--client={self.clients}", f"--rate={RATE}", f"--time={max(1, round(seconds))}", "--no-vacuum"]
        options += ["--jobs=4", "--file=script.sql", f"--define=run={run}", "--log", f"--log-prefix=commits-{run}"]
        with open(folder / f"pgbench-{run}", "wb") as errors:
            command = [self.rig.postgres.binaries.folder / "pgbench", *options, self.rig.url]
            self._runs.append(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors))
        self.rig.callback(self._runs[-1].kill)
        with psycopg.connect(self.rig.direct_url, autocommit=True) as admin:  # a fault may leave no room to log in
            while admin.execute(_WRITERS).rowcount < self.clients and self._runs[-1].poll() is None:
                time.sleep(0.05)

    def note_drops(self) -> None:
        """For the end of a run, and for just before a kill."""
        text = (self.rig.folder / f"pgbench-{len(self._runs) - 1}").read_text()
        self.dropped += re.findall(r"^pgbench: error: (client .*|connection .*)", text, re.MULTILINE)

    def finish(self) -> None:
        for run in self._runs:
            run.wait(60)
        self.note_drops()

    def audit(self) -> tuple[int, int, bool]:
        """Commits that were acknowledged, how many of them are missing, and whether the balances agree."""
        acknowledged: Counter[str] = Counter()
        for log in self.rig.folder.glob("commits-*"):
            run = log.name.partition(".")[0].removeprefix("commits-")
            acknowledged.update(f"{run} {line.split()[0]}" for line in log.read_text().splitlines())
        with psycopg.connect(self.rig.direct_url) as plain:
            kept = Counter(dict(plain.execute("SELECT filler::text, count(*) FROM pgbench_history GROUP BY 1")))
            balanced = len(set(*plain.execute(_BALANCES))) == 1
        return acknowledged.total(), (acknowledged - kept).total(), balanced
