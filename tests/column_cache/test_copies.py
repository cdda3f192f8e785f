"""Copies of hot columns are used only while they hold exactly what the caller would read."""

import asyncio

import numpy as np
import psycopg
import pyarrow.parquet as pq
import pytest
from support.lake import write
from support.oracle import explain, level
from support.servers import wait_until

from pgmoor.column_cache.tables import CachedTables
from pgmoor.engine.jobs import Job
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.storage import cache

ROWS = 200_000
JOIN = "SELECT region, count(*), sum(amount * rate) FROM sale JOIN shop USING (id) WHERE rate > 0 GROUP BY 1 ORDER BY 1"


class Warm:
    """A server of its own, whose sale and shop have been copied."""

    def __init__(self, moor, folder):
        self.moor = moor
        self.path = folder / "sale.parquet"
        self.db, self.direct = (psycopg.connect(url, autocommit=True) for url in (moor.url, moor.direct_url))
        self.write(1)
        self.db.execute(f"ATTACH TABLE sale '{self.path}'")
        self.direct.execute(
            "CREATE TABLE shop WITH (autovacuum_enabled = off) AS SELECT id, chr(97 + id % 3)::char(2) AS region,"
            "(id % 7)::numeric(5,2) AS rate FROM generate_series(0, 24999) id; ANALYZE shop"
        )

    def write(self, amount):
        write(self.path, {"id": np.arange(ROWS) % 30_000, "amount": np.full(ROWS, amount)})

    def cached(self, sql=JOIN):
        return explain(self.db, sql).count("Source: cached columns")

    def heat(self):
        wait_until(lambda: self.cached() == 2 or self.pause())

    def pause(self):
        self.cached()
        self.direct.execute("SELECT pg_sleep(0.45)")

    def changed_rows(self):
        def rows(node):
            own = node["Actual Rows"] if "changed pages" in node.get("Table", "") else 0
            return max([own, *map(rows, node.get("Plans", ()))])

        return rows(self.db.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {JOIN}").fetchone()[0][0]["Plan"])

    def settle(self):
        """Until the copy has been renewed."""
        for _ in range(2):
            self.changed_rows()
        self.pause()
        wait_until(lambda: self.changed_rows() == 0 or self.pause())

    def check(self, sql=JOIN):
        """At table-scan level PostgreSQL reads the local table itself, and the files are read anew."""
        rows = self.db.execute(sql).fetchall()
        self.db.execute("SET pgmoor.pushdown = scan")
        assert rows == self.db.execute(sql).fetchall()
        self.db.execute("RESET pgmoor.pushdown")
        return rows


@pytest.fixture
def warm(start_moor, tmp_path):
    made = Warm(start_moor(), tmp_path)
    with made.db, made.direct:
        made.heat()
        yield made


def test_every_change_shows_at_once_and_the_copy_comes_back(warm):
    seen = [warm.check()]
    for change in (
        "UPDATE shop SET rate = rate + 1 WHERE id = 5",
        "DELETE FROM shop WHERE id = 6; INSERT INTO shop VALUES (6, 'z', 1)",
        "DELETE FROM shop WHERE id = 8",
        "ALTER TABLE shop ALTER rate TYPE numeric(6,2) USING rate * 2",
    ):
        warm.direct.execute(change)
        assert warm.check() not in seen
        warm.heat()
        seen.append(warm.check())
    warm.write(2)
    assert warm.check() not in seen


@pytest.mark.parametrize("vacuum", [False, True])
def test_only_changed_pages_are_fetched_until_the_copy_is_renewed(warm, vacuum):
    if vacuum:
        warm.direct.execute("VACUUM shop")
        warm.settle()
    warm.direct.execute("CREATE TABLE other ()")
    assert warm.cached() == 2
    assert warm.changed_rows() == 0
    before = warm.check()
    # Vacuuming marks the page all-visible again, as if nothing had happened.
    warm.direct.execute("UPDATE shop SET rate = 9 WHERE id = 5; DELETE FROM shop WHERE id >= 24000")
    warm.direct.execute("VACUUM shop" if vacuum else "SELECT")
    assert 0 < warm.changed_rows() < 1000
    assert warm.cached() == 2
    after = warm.check()
    assert after != before
    warm.settle()
    assert warm.check() == after


def test_a_page_that_is_vouched_for_is_not_read(warm):
    def blocks_read():
        sql = "SELECT pg_stat_get_xact_blocks_fetched('shop'::regclass)"
        with warm.db.transaction():
            before = warm.db.execute(sql).fetchone()[0]
            warm.direct.execute("SELECT pg_current_xact_id()")
            warm.db.execute(JOIN)
            return warm.db.execute(sql).fetchone()[0] - before

    assert blocks_read() > 100
    warm.direct.execute("VACUUM shop")
    wait_until(lambda: blocks_read() == 0 or warm.pause())


def test_partial_plans_and_tables_that_cannot_be_copied_go_with_copies(warm):
    warm.db.execute("CREATE TEMP TABLE zone AS SELECT 'a'::char(2) AS region, 3 AS weight")
    warm.direct.execute("UPDATE shop SET rate = 9 WHERE id = 3")
    sql = "SELECT to_hex(sum(amount * rate * weight)::int) FROM sale JOIN shop USING (id) JOIN zone USING (region)"
    assert level(warm.db, sql) == "partial"
    assert warm.cached(sql) == 2
    warm.check(sql)


def test_a_transaction_sees_its_own_rows_and_its_own_snapshot(warm):
    before = warm.check()
    with warm.db.transaction(force_rollback=True):
        warm.db.execute("DELETE FROM shop WHERE region = 'a'")
        assert warm.check() == before[1:]
    warm.heat()
    with warm.db.transaction():
        warm.db.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        assert warm.cached() == 1
    with warm.db.transaction():
        warm.db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        warm.direct.execute("DELETE FROM shop WHERE region = 'b'")
        for _ in range(3):
            warm.pause()
            assert warm.check() == before


def test_a_copy_bypasses_no_right(warm):
    warm.direct.execute("CREATE ROLE warm_reader; GRANT SELECT ON sale TO warm_reader")
    warm.heat()
    warm.db.execute("SET ROLE warm_reader")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        warm.db.execute(JOIN)
    warm.direct.execute(
        "GRANT SELECT ON shop TO warm_reader; ALTER TABLE shop ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY own ON shop USING (region = 'c')"
    )
    for _ in range(3):
        warm.pause()
        assert [row[0] for row in warm.check()] == ["c "]


def test_a_cleared_or_damaged_copy_costs_only_speed(warm):
    before = warm.check()
    warm.db.execute("SELECT pgmoor.clear_cache()")
    assert warm.cached() == 0
    warm.heat()
    for file in warm.moor.home.glob("cache/objects/copies-*/*"):
        with file.open("r+b") as opened:
            opened.seek(3 * 4096)
            opened.write(b"\xff" * (file.stat().st_size - 3 * 4096))
    assert warm.check() == before


def test_appended_files_are_read_beside_the_copy_and_then_folded_in(warm, tmp_path):
    def add(number, rows):
        write(tmp_path / f"log/{number}.parquet", {"n": np.full(rows, number)})

    def check():
        values = pq.read_table(tmp_path / "log")["n"].to_numpy()
        assert warm.db.execute(sql).fetchone() == (len(values), int(values.sum()))

    def scans():
        return explain(warm.db, sql).count("READ_PARQUET"), warm.cached(sql)

    sql = "SELECT count(n + 1), sum(n) FROM log"
    add(1, ROWS)
    warm.db.execute(f"ATTACH TABLE log '{tmp_path}/log'")
    wait_until(lambda: scans() == (1, 1) or warm.pause())
    add(2, 10)
    assert scans() == (2, 1)
    check()
    add(3, ROWS)
    wait_until(lambda: scans() == (1, 1) or warm.pause())
    check()
    add(2, 11)  # replaced in place
    check()
    wait_until(lambda: scans() == (1, 1) or warm.pause())
    (tmp_path / "log/3.parquet").unlink()
    add(4, 5)
    check()


def test_a_table_called_p_whose_index_calls_a_function_is_copied_without_rights(warm):
    warm.direct.execute("""
        CREATE TABLE p AS SELECT id, id % 10 AS page FROM generate_series(1, 40000) id; ANALYZE p;
        CREATE FUNCTION f() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            IF current_setting('application_name') = 'pgmoor service' AND current_user <> 'pgmoor_nobody' THEN
                RAISE 'ran as %', current_user;
            END IF;
            RETURN 1;
        END $$;
        CREATE INDEX ON p (id) WHERE id = public.f()""")
    sql = "SELECT count(*), sum(page) FROM p LEFT JOIN sale USING (id)"
    wait_until(lambda: (warm.cached(sql), warm.cached(sql)) == (2, 2) or warm.pause())
    before = warm.check(sql)
    warm.direct.execute("UPDATE p SET page = 1000 WHERE id = 7")
    assert warm.check(sql) != before
    assert "ran as" not in warm.moor.log.read_text()


def test_a_virtual_column_follows_its_expression(cluster, request):
    if cluster.major < 18:
        pytest.skip("virtual columns came with PostgreSQL 18")
    warm = request.getfixturevalue("warm")
    warm.direct.execute("ALTER TABLE shop ADD gross int GENERATED ALWAYS AS (id * 2) VIRTUAL")
    sql = "SELECT sum(gross * amount) FROM sale JOIN shop USING (id)"
    wait_until(lambda: (warm.cached(sql), warm.cached(sql)) == (2, 2) or warm.pause())
    [(before,)] = warm.check(sql)
    warm.direct.execute("ALTER TABLE shop ALTER gross SET EXPRESSION AS (id * 4)")
    assert warm.check(sql) == [(before * 2,)]


def test_copies_of_local_tables_can_be_turned_off(start_moor, tmp_path):
    warm = Warm(start_moor(None, "--local-copies", "off"), tmp_path)
    with warm.db, warm.direct:
        wait_until(lambda: warm.cached() == 1 or warm.pause())
        warm.pause()
        assert warm.cached() == 1
        assert {file.name.partition("_")[0] for file in warm.moor.home.glob("cache/objects/copies-*/*")} == {"lake"}
        warm.check()


@pytest.fixture
def logs(db, tmp_path):
    """Three files of 1,000 rows, a day to each."""
    for day in range(3):
        (tmp_path / f"{day}.csv").write_text("day,n,x\n" + "".join(f"{day},{n},-{n}.0e0\n" for n in range(1000)))
    db.execute(f"ATTACH TABLE logs '{tmp_path}/*.csv'")
    return db


def reads_copy(db, sql):
    return "Source: cached columns" in explain(db, sql)


def test_a_query_copies_the_text_files_that_it_parses(logs, tmp_path):
    first, whole = "SELECT sum(n), sum(day) FROM logs WHERE day = 1", "SELECT sum(n), sum(day) FROM logs"
    logs.execute("SELECT n, day FROM logs LIMIT 1")
    assert not reads_copy(logs, first)
    logs.execute("SELECT pgmoor.clear_cache()")
    assert logs.execute(first).fetchone() == (499_500, 1000)
    plan = explain(logs, whole, "ANALYZE")
    assert "Source: cached columns" in plan and "Files Read: 2" in plan
    for _ in range(2):
        assert logs.execute(whole).fetchone() == (1_498_500, 3000)
    (tmp_path / "1.csv").write_text("day,n,x\n1,7,0e0\n")
    assert logs.execute(first).fetchone() == (7, 1)
    assert logs.execute(whole).fetchone() == (999_007, 2001)


def test_a_query_goes_on_when_its_copy_fails(logs):
    sql = "SELECT x::text FROM logs WHERE day = 0 ORDER BY n LIMIT 2"
    assert logs.execute(sql).fetchall() == [("-0",), ("-1",)]
    assert not reads_copy(logs, sql)


def test_after_a_cancel_the_copy_is_left_to_the_background(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "configuration", lambda: (tmp_path, 1 << 30))
    runs = []

    class Origin:
        kind = key = version = "lake"

        def estimated_bytes(self, columns):
            return 1

        async def refresh(self, columns, old, store):
            return await store(Job("SELECT 1", ()), {}, None)

    async def cancelled(job):
        runs.append(job)
        raise SqlError(SqlState.QUERY_CANCELED, "canceling statement due to statement timeout")

    tables = CachedTables(Engine(tmp_path))
    with pytest.raises(SqlError, match="statement timeout"):
        asyncio.run(tables.make(Origin(), {}, cancelled))
    asyncio.run(tables.make(Origin(), {}, cancelled))
    assert len(runs) == 1
