"""A background copy gives way to DDL, holds nothing for long even if pgmoor freezes, and is exact all the same."""

import asyncio
import random
import time
from collections import deque
from contextlib import aclosing
from functools import partial

import duckdb
import psycopg
import pytest
from support.servers import fresh_name, wait_until

from pgmoor import pgtypes
from pgmoor.catalog.install import install
from pgmoor.catalog.pool import SERVICE, Pool
from pgmoor.column_cache import refresh, sandbox, slices, tables, watch
from pgmoor.column_cache.extents import Extent
from pgmoor.column_cache.pages import Pages, Part
from pgmoor.column_cache.visibility import VisibilityMaps
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.query import algebra as ir
from pgmoor.query.objects import Attribute, Table
from pgmoor.storage import cache
from pgmoor.translate.inputs import Transfer

ROWS = 200  # on 10 pages
ENDLESS = sandbox.SandboxQuery("SELECT ARRAY[convert_to(repeat('x', 1000000), 'UTF8')] FROM generate_series(1, 4)")


@pytest.fixture(scope="module")
def url(cluster):
    made = cluster.create_database()
    asyncio.run(install(made))
    return made


@pytest.fixture
def db(url, monkeypatch):
    monkeypatch.setattr(watch, "_LOOK_SECONDS", 0.005)
    with psycopg.connect(url, autocommit=True, options="-c lock_timeout=30s") as connection:
        yield connection


def new_table(db):
    name = fresh_name("item")
    db.execute(
        f"CREATE TABLE {name} WITH (fillfactor = 10, autovacuum_enabled = off)"
        f" AS SELECT id, 0 AS n FROM generate_series(1, {ROWS}) id"
    )
    db.execute(f"VACUUM {name}")  # from PostgreSQL 16, a new table has empty pages at its end
    [(oid,)] = db.execute("SELECT %s::regclass::oid", [name])
    attributes = {1: Attribute("id", "integer", False, None), 2: Attribute("n", "integer", False, None)}
    return Table(oid, name, f"public.{name}", False, attributes)


def freeze_while_sending(url, db, table, meanwhile):
    """Block the event loop, with the sandbox's backend blocked in send(). Return the error that the read ends in."""

    async def read():
        async with Pool(url, SERVICE, 1) as service, sandbox.sandbox(service, table) as box:
            await box.lend(["id"])
            pid = box.connection.info.backend_pid
            async with aclosing(box.run([ENDLESS] * 64)) as chunks:
                await anext(chunks)
                state = "SELECT wait_event FROM pg_stat_activity WHERE pid = %s"
                wait_until(lambda: db.execute(state, [pid]).fetchall() in ([("ClientWrite",)], []))
                meanwhile()
                wait_until(lambda: not db.execute(state, [pid]).fetchall())
                async for _ in chunks:
                    pass

    with pytest.raises(SqlError) as failure:
        asyncio.run(read())
    return failure.value


@pytest.mark.parametrize("ddl", ["ALTER TABLE {} ADD z int", "TRUNCATE {}", "DROP TABLE {}", "VACUUM FULL {}"])
def test_a_frozen_copy_gives_way(url, db, monkeypatch, ddl):
    monkeypatch.setattr(sandbox, "SLICE_SECONDS", 60)
    table = new_table(db)
    error = freeze_while_sending(url, db, table, lambda: db.execute(ddl.format(table.sql)))
    assert error.message == "another session waited for the table"


def test_postgresql_ends_a_frozen_copy_that_nobody_waits_for(url, db, monkeypatch):
    monkeypatch.setattr(sandbox, "SLICE_SECONDS", 60)
    monkeypatch.setattr(sandbox, "LIMIT_SECONDS", 1)
    holding = "SELECT FROM pg_stat_activity WHERE backend_xmin IS NOT NULL AND datname = current_database()"
    ours = f"{holding} AND application_name = 'pgmoor service'"
    error = freeze_while_sending(url, db, new_table(db), lambda: wait_until(lambda: not db.execute(ours).rowcount))
    assert error.sqlstate == SqlState.PROGRAM_LIMIT_EXCEEDED


class Copier:
    """It copies three pages in each slice, and calls `between` before each."""

    def __init__(self, runner, engine, service, monkeypatch):
        self.between = lambda: None
        self.slices = 0
        self._runner, self._engine, self._service = runner, engine, service
        self._tables = tables.CachedTables(engine)
        self._maps, self._aborted = VisibilityMaps(), deque(maxlen=256)
        monkeypatch.setattr(sandbox, "SLICE_SECONDS", 0)
        monkeypatch.setattr(slices, "sandbox", self._sandbox)
        monkeypatch.setattr(slices, "PAUSES", (0, 0))
        monkeypatch.setattr(refresh, "SUSPECT_PAGES", 4)
        monkeypatch.setattr(refresh, "_QUIET_SECONDS", 0)
        monkeypatch.setattr("pgmoor.column_cache.pages.CHUNK_PAGES", 3)
        monkeypatch.setattr(Pages, "max_changed", lambda *_: 10 * ROWS)

    def _sandbox(self, *arguments):
        self.slices += 1
        self.between()
        return sandbox.sandbox(*arguments)

    def copy(self, table, old=None):
        columns = {number: ir.Column(ir.Ty.of(pgtypes.INT4)) for number in table.attributes}
        parts = {n: Part(n, each, Transfer(each.name, each.name, pgtypes.INT4), 4) for n, each in columns.items()}
        extent = Extent(True, False, True, {table.oid: 10}, ROWS)
        origin = refresh.LocalOrigin(table, extent, self._service, self._maps, self._aborted, self._engine.temp_dir)
        if old:
            old.lost_seconds = float("inf")
        store = partial(self._tables._store, "local", partial(self._engine.run, hold_back=True))
        return self._runner.run(origin.refresh(parts, old, store))


@pytest.fixture(scope="module")
def parts(url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slices")
    with asyncio.Runner() as runner, pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "configuration", lambda: (folder, 1 << 30))
        engine, service = runner.run(Engine(folder / "tmp", 1 << 30).__aenter__()), Pool(url, SERVICE, 1)
        runner.run(service.__aenter__())
        yield runner, engine, service
        runner.run(service.__aexit__())
        runner.run(engine.__aexit__(None, None, None))


@pytest.fixture
def copier(parts, monkeypatch):
    return Copier(*parts, monkeypatch)


def assert_exact(cached, db, table):
    with duckdb.connect(config={"memory_limit": "128MB", "autoinstall_known_extensions": False}) as copy:
        copy.execute(f"ATTACH '{cached.path}' AS {cached.name} (READ_ONLY)")
        rows = copy.execute(f"SELECT page, id_1, n_2 FROM {cached.relation} ORDER BY ALL").fetchall()
    assert rows == db.execute(f"SELECT (ctid::text::point)[0]::int, * FROM {table.sql} ORDER BY 1, 2, 3").fetchall()


def test_slices_of_a_quiet_table_hold_its_rows(db, copier):
    table = new_table(db)
    cached = copier.copy(table)
    assert copier.slices == 4
    assert_exact(cached, db, table)


@pytest.mark.parametrize("seed", range(4))
def test_the_check_of_pages_finds_every_write_between_slices(db, copier, seed):
    """A renewal trusts and checks pages as a query does."""
    rng, table = random.Random(seed), new_table(db)
    writes = [
        "UPDATE {table} SET n = n + 1 WHERE id % 23 = {n} % 23",
        "DELETE FROM {table} WHERE id = {n}; INSERT INTO {table} VALUES ({n}, -1)",
        "INSERT INTO {table} SELECT generate_series(1, 30), {n}",
        "DELETE FROM {table} WHERE ctid >= '(7,0)'",
    ]

    def write():
        db.execute(rng.choice(writes).format(table=table.sql, n=rng.randrange(ROWS)))
        if rng.random() < 0.5:
            db.execute(f"VACUUM {table.sql}")

    cached = None
    for _ in range(1 + seed % 2):
        copier.between = write
        cached = copier.copy(table, cached)
        assert cached.validity.snapshot.is_blurred
    copier.between = lambda: None
    assert_exact(copier.copy(table, cached), db, table)


def test_pages_that_vacuum_cuts_off_after_their_slice_are_checked(db, copier):
    table = new_table(db)

    def empty():
        if copier.slices == 4:
            db.execute(f"DELETE FROM {table.sql} WHERE id > 10")
            db.execute(f"VACUUM {table.sql}")

    copier.between = empty
    assert_exact(copier.copy(table, copier.copy(table)), db, table)


def test_a_copy_goes_on_after_a_lock_but_not_after_a_rewrite(url, db, copier):
    table = new_table(db)
    with psycopg.connect(url) as other:
        copier.between = lambda: other.execute(f"LOCK {table.sql}") if copier.slices == 2 else other.commit()
        assert_exact(copier.copy(table), db, table)
        assert copier.slices == 5
    copier.between = lambda: db.execute(f"VACUUM FULL {table.sql}")
    with pytest.raises(SqlError, match="altered"):
        copier.copy(table)


def test_failures_back_off_for_each_table():
    locked, broken = (tables._Entry(None) for _ in range(2))
    for entry, sqlstate, pauses in (locked, "55P03", [5, 10, 20]), (broken, "22000", [600, 1200, 2400, 3600]):
        for pause in pauses:
            tables._give_up(entry, SqlError(sqlstate, "failed"))
            assert entry.not_before - time.monotonic() == pytest.approx(pause, abs=2)
