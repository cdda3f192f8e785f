"""Random transactions, interleaved with commits to the lake. PGMOOR_FUZZ=first:last runs those seeds.

Every commit adds one row, so a count tells which snapshot a statement saw. The clients use two gateways of one
database, the older of them behind a proxy that hides the backend's pid.
"""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psycopg
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from support.lake import write
from support.oracle import level
from support.proxy import pid_hiding_proxy
from support.servers import Moor, fresh_name, wait_until

FIRST, LAST = map(int, os.environ.get("PGMOOR_FUZZ", "1:3").split(":"))
STEPS = 120
LEVELS = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")
SETUP = """
CREATE FUNCTION opaque(bigint) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1; END';
CREATE FUNCTION pause() RETURNS bigint LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_advisory_lock_shared(7); PERFORM pg_advisory_unlock_shared(7); RETURN 0; END';
CREATE FUNCTION count_of(regclass) RETURNS bigint LANGUAGE plpgsql STABLE
AS $$ DECLARE n bigint; BEGIN EXECUTE 'SELECT count(*) FROM ' || $1 INTO n; RETURN n; END $$;
CREATE FUNCTION open_cursor(c refcursor, query text) RETURNS void LANGUAGE plpgsql
AS 'BEGIN OPEN c FOR EXECUTE query; END';
CREATE TABLE one AS SELECT 1 AS one"""
# Each of a query's columns counts the table's rows.
READS = {
    "SELECT count(*) FROM {name}": "full",
    "SELECT count(*) FROM {name}, one": "full",
    "SELECT opaque(count(*)) FROM {name}": "partial",
    "SELECT count(*), count_of({oid}) FROM {name}": "full",
    "SELECT count(*), count_of({oid} + 0 * count(*)::int) FROM {name}": "partial",
    "SELECT count(tableoid) FROM {name}": "table-scan",
    "SELECT count_of({oid})": None,  # the gateway sees no attached table in it
}
PAUSING = (
    "SELECT count(*), count_of({oid} + pause()::int) FROM {name}",
    "SELECT count_of({oid}), count_of({oid} + pause()::int)",
)
TWO_SCANS = "SELECT count(tableoid) FROM {name} UNION ALL SELECT count(tableoid) FROM {name}"


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    url = cluster.create_database()
    with ExitStack() as stack:
        gateways = []
        for upstream in (stack.enter_context(pid_hiding_proxy(url)), url):
            gateways.append(Moor(tmp_path_factory.mktemp("moor"), upstream))
            stack.callback(gateways[-1].stop)
        admin = stack.enter_context(psycopg.connect(url, autocommit=True))
        admin.execute(SETUP)
        yield SimpleNamespace(urls=[gateway.url for gateway in gateways], admin=admin)


class Table:
    def __init__(self, site, folder, format):
        self.name, self.folder, self.format, self.rows = fresh_name("lake"), folder / format, format, 0
        self.folder.mkdir()
        self.commit()
        for url in site.urls:
            with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
                if url is site.urls[0]:
                    connection.execute(f"ATTACH TABLE {self.name} '{self.folder}/'")
                wait_until(lambda: level(connection, f"TABLE {self.name}") == "full")
        (self.oid,) = site.admin.execute("SELECT %s::regclass::oid", [self.name]).fetchone()

    def commit(self):
        self.rows += 1
        if self.format == "delta":
            write_deltalake(self.folder, pa.table({"n": [self.rows]}), mode="append")
        else:
            write(self.folder / f"{self.rows}.parquet", {"n": [self.rows]})

    def fill(self, template):
        return template.format(name=self.name, oid=self.oid)


class Client:
    """A connection, and a model of what it should see."""

    def __init__(self, site, url, rng, tables):
        self.admin, self.rng, self.tables = site.admin, rng, tables
        self.connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        self.history = []
        self.level = None
        self._reset()

    def _reset(self):
        self.first_seen, self.cursors, self.has_savepoint = {}, {}, False

    def expected(self, table):
        return self.first_seen.setdefault(table, table.rows) if self.level in LEVELS[1:] else table.rows

    def run(self, *statements):
        """The rows of each, sent in one of the ways that drivers send them."""
        style = self.rng.choice(("simple", "script", "unnamed", "prepared", "pipeline"))
        self.history.append((style, *statements))
        if style == "script":
            cursor = self.connection.execute("; ".join(statements))
            return [each.fetchall() if each.description else None for each in cursor.results()]
        options = {"binary": style != "simple", "prepare": style == "prepared"}
        with ExitStack() as stack:
            if style == "pipeline":
                stack.enter_context(self.connection.pipeline())
            cursors = [self.connection.execute(sql, **options) for sql in statements]
        return [cursor.fetchall() if cursor.description else None for cursor in cursors]

    def check(self, rows, expected):
        assert {value for row in rows for value in row} == {expected}, "\n".join(map(str, self.history[-25:]))

    def read(self, *before):
        table = self.rng.choice(self.tables)
        self.check(self.run(*before, table.fill(self.rng.choice(list(READS))))[-1], self.expected(table))

    def then_perhaps_read(self, *statements):
        (self.read if self.rng.random() < 0.5 else self.run)(*statements)

    def read_across_a_commit(self):
        table = self.rng.choice(self.tables)
        sql, expected = table.fill(self.rng.choice(PAUSING)), self.expected(table)
        waiting = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND NOT granted"
        self.admin.execute("SELECT pg_advisory_lock(7)")
        with ThreadPoolExecutor() as threads:
            running = threads.submit(self.run, sql)
            try:
                wait_until(lambda: running.done() or self.admin.execute(waiting).rowcount)
                table.commit()
            finally:
                self.admin.execute("SELECT pg_advisory_unlock(7)")
        self.check(running.result()[0], expected)

    def begin(self, *before):
        self.level = self.rng.choice(LEVELS)
        self._reset()
        spellings = [f"BEGIN ISOLATION LEVEL {self.level}"], ["BEGIN", f"SET TRANSACTION ISOLATION LEVEL {self.level}"]
        self.then_perhaps_read(*before, *self.rng.choice(spellings))

    def end(self):
        verb, how = self.rng.choice(("COMMIT", "ROLLBACK")), self.rng.choice(("alone", "chained", "and begin"))
        self._reset()
        if how == "and begin":
            self.begin(verb)
        elif how == "chained":
            self.then_perhaps_read(f"{verb} AND CHAIN")
        else:
            self.level = None
            self.then_perhaps_read(verb)

    def savepoint(self):
        if not self.has_savepoint:
            self.has_savepoint, self.cursors = True, {}
            self.run("CLOSE ALL", "SAVEPOINT s")
            return
        if self.rng.random() < 0.5:
            with suppress(psycopg.errors.DivisionByZero):
                self.run("SELECT 1 / 0")
        self.cursors = {}
        self.then_perhaps_read("ROLLBACK TO s")

    def declare(self):
        name, table = fresh_name("c"), self.rng.choice(self.tables)
        spellings = "DECLARE {} CURSOR FOR {}", "SELECT open_cursor('{}', '{}')"
        self.run(self.rng.choice(spellings).format(name, table.fill(TWO_SCANS)))
        self.cursors[name] = [self.expected(table)] * 2

    def fetch(self):
        if left := [name for name, counts in self.cursors.items() if counts]:
            name = self.rng.choice(left)
            self.check(self.run(f"FETCH 1 FROM {name}")[0], self.cursors[name].pop())

    def step(self):
        steps = {self.read: 6, self.read_across_a_commit: 0.5}
        if self.level:
            steps |= {self.end: 2, self.savepoint: 1.5, self.declare: 1, self.fetch: 3}
        else:
            steps |= {self.begin: 6}
        self.rng.choices(list(steps), list(steps.values()))[0]()


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_each_statement_sees_the_snapshot_that_its_isolation_level_gives(site, tmp_path, seed):
    rng = random.Random(seed)
    tables = [Table(site, tmp_path, format) for format in ("parquet", "delta")]
    with ExitStack() as stack:
        clients = [Client(site, url, rng, tables) for url in site.urls]
        for client in clients:
            stack.enter_context(client.connection)
        for _ in range(STEPS):
            if rng.random() < 0.35:
                rng.choice(tables).commit()
            rng.choice(clients).step()


def test_the_reads_reach_every_level(site, tmp_path):
    table = Table(site, tmp_path, "parquet")
    with psycopg.connect(site.urls[0], autocommit=True) as connection:
        assert {sql: level(connection, table.fill(sql), analyze=True) for sql in READS} == READS


@pytest.mark.parametrize("sql", ["SELECT count(*) FROM {name}", "SELECT count_of({oid})"])
def test_a_snapshot_that_is_overwritten_is_not_swapped_for_another(site, tmp_path, sql):
    table = Table(site, tmp_path, "parquet")
    with psycopg.connect(site.urls[1], autocommit=True) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert set(connection.execute(table.fill(sql)).fetchone()) == {1}
        write(table.folder / "1.parquet", {"n": [5, 6, 7]})
        with pytest.raises(psycopg.errors.SerializationFailure):
            connection.execute(table.fill(sql))
        connection.execute("ROLLBACK")
        assert set(connection.execute(table.fill(sql)).fetchone()) == {3}


@pytest.mark.parametrize(
    ("opening", "between"),
    [
        ("DECLARE c CURSOR FOR SELECT count_of({oid}) FROM generate_series(1, 2)", "SELECT count(*) FROM {name}"),
        (f"SELECT open_cursor('c', '{TWO_SCANS}')", "SELECT count(*) FROM {name}"),
        (f"DECLARE c CURSOR WITH HOLD FOR {TWO_SCANS}", f"DECLARE later CURSOR FOR {TWO_SCANS}; COMMIT"),
    ],
)
def test_a_cursor_keeps_one_snapshot_to_its_end(site, tmp_path, opening, between):
    table = Table(site, tmp_path, "parquet")
    with psycopg.connect(site.urls[1], autocommit=True) as connection:
        connection.execute("BEGIN")
        connection.execute(table.fill(opening))
        assert connection.execute("FETCH c").fetchall() == [(1,)]
        table.commit()
        connection.execute(table.fill(between))
        assert connection.execute("FETCH c").fetchall() == [(1,)]


def test_a_batch_flows_and_yet_its_commit_is_noticed(site, tmp_path):
    table = Table(site, tmp_path, "parquet")
    with psycopg.connect(site.urls[1], autocommit=True) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        connection.execute("COMMIT AND CHAIN", prepare=True)
        assert connection.execute(table.fill("SELECT count(*) FROM {name}")).fetchall() == [(1,)]
        table.commit()
        with connection.pipeline():
            connection.cursor().executemany("SELECT %s::int", [(number,) for number in range(20)])
            connection.execute("COMMIT AND CHAIN", prepare=True)
            after = connection.execute(table.fill("SELECT count_of({oid})"))
        assert after.fetchall() == [(2,)]
