"""A fetch is planned anew for each chunk. It still sees one state of its tables, and waits for no more than it must."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from support.lake import write
from support.oracle import level
from support.servers import wait_until

ROWS = 60_000  # with fewer, a filtered table is read in one chunk
TABLES = f"""
CREATE TABLE event (id int, year int, pad char(120)) PARTITION BY LIST (year);
CREATE TABLE old PARTITION OF event FOR VALUES IN (2020);
CREATE TABLE new PARTITION OF event FOR VALUES IN (2026);
INSERT INTO event SELECT id, CASE WHEN id % 10 = 0 THEN 2020 ELSE 2026 END, '' FROM generate_series(0, {ROWS} - 1) id;
ANALYZE event"""
# It stops the fetch at its first row, while another session holds the lock.
GATE = """
CREATE FUNCTION gate(id int) RETURNS int LANGUAGE plpgsql STABLE AS $$
BEGIN IF id = 1 THEN PERFORM pg_advisory_xact_lock_shared(1717); END IF; RETURN id; END $$"""
GATED = "SELECT count(*), sum(id + n) FROM sale JOIN event USING (id) WHERE gate(event.id) <> -1"
WAITING = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 1717 AND NOT granted"


@pytest.fixture(autouse=True)
def tables(db, tmp_path):
    path = write(tmp_path / "sale.parquet", {"id": np.arange(ROWS, dtype="i4"), "n": np.arange(ROWS) % 3})
    db.execute(f"ATTACH TABLE sale '{path}'")
    db.execute(f"{TABLES}; {GATE}")
    db.execute("CREATE TABLE plain_sale AS TABLE sale; ANALYZE plain_sale")


def plain(connection, sql):
    return connection.execute(sql.replace("sale", "plain_sale")).fetchall()


def interrupted(db, direct, change, sql=GATED):
    """Run the query, and make the change during its first chunk."""
    direct.execute("SELECT pg_advisory_lock(1717)")
    with ThreadPoolExecutor() as threads:
        try:
            running = threads.submit(lambda: db.execute(sql).fetchall())
            wait_until(lambda: direct.execute(WAITING).rowcount)
            direct.execute(change)
        finally:
            direct.execute("SELECT pg_advisory_unlock(1717)")
        return running.result()


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_partition_that_is_attached_between_chunks_is_read_whole_or_not_at_all(db, direct, isolation):
    direct.execute("CREATE TABLE next AS SELECT id, 2027 AS year, pad FROM new")
    before = plain(direct, GATED)
    db.execute(f"SET default_transaction_isolation = '{isolation}'")
    found = interrupted(db, direct, "ALTER TABLE event ATTACH PARTITION next FOR VALUES IN (2027)")
    assert found in (before, plain(direct, GATED))


def test_a_schema_that_is_swapped_between_chunks_is_not_mixed_with_the_other(db, direct, schema):
    blue, green = f"{schema}_blue", f"{schema}_green"
    for name, condition in [(blue, "true"), (green, "id % 2 = 1")]:
        direct.execute(f"CREATE SCHEMA {name} CREATE TABLE t (LIKE event)")
        direct.execute(f"INSERT INTO {name}.t SELECT * FROM event WHERE {condition}; ANALYZE {name}.t")
    sql = GATED.replace("JOIN event", f"JOIN {blue}.t event")
    before = plain(direct, sql)
    found = interrupted(
        db, direct, f"ALTER SCHEMA {blue} RENAME TO {blue}_old; ALTER SCHEMA {green} RENAME TO {blue}", sql
    )
    assert found in (before, plain(direct, sql))
    direct.execute(f"DROP SCHEMA {blue}, {blue}_old CASCADE")


def test_later_chunks_do_not_see_later_writes(db, direct):
    before = plain(direct, GATED)
    assert interrupted(db, direct, "DELETE FROM event WHERE id % 4 = 3") == before != plain(direct, GATED)


@pytest.mark.parametrize("known", [False, True], ids=["at first", "once it has run"])
def test_a_lock_on_a_pruned_partition_blocks_nothing(db, direct, known):
    queries = [
        "SELECT count(*), max(pad || n) FROM sale JOIN event USING (id) WHERE year = 2026",
        "SELECT count(*), sum(year) FROM sale JOIN event USING (id) WHERE year = 2026 AND sale.id < 9 AND n = 1",
    ]
    expected = [plain(direct, sql) for sql in queries]
    for sql in queries if known else ():
        db.execute(sql)
    db.execute("SET lock_timeout = '2s'")
    with direct.transaction():
        direct.execute("LOCK old")
        assert [db.execute(sql).fetchall() for sql in queries] == expected
        assert [level(db, sql) for sql in queries] == ["full", "full"]
        db.execute("SET lock_timeout = 10")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            db.execute(queries[0].replace("2026", "2020"))


def test_what_no_worker_may_read_stays_in_the_leader(db):
    sql = "SELECT count(*), sum(id + n) FROM sale JOIN mine USING (id)"
    db.execute("CREATE TEMP TABLE mine AS TABLE event; ANALYZE mine")
    assert db.execute(sql).fetchall() == plain(db, sql)
    assert "Pushdown: full" in str(db.execute(f"EXPLAIN ANALYZE {sql}").fetchall())
