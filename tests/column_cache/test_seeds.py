"""What a query has fetched serves the next, and only callers who would be given the very same rows."""

from types import SimpleNamespace

import numpy as np
import psycopg
import pytest
from support.lake import write
from support.oracle import explain, level
from support.servers import Moor, fresh_name, wait_until

ROWS = 60_000
SEEDED, COPIED = "(fetched earlier)", "Source: cached columns"
JOIN = """SELECT state, count(*), sum(total * n), count(DISTINCT extra) FROM booking JOIN sale USING (id) {}
GROUP BY 1 ORDER BY 1"""
ALL, SOME = JOIN.format(""), JOIN.format("WHERE tenant IN (1, 2) AND state <> 'new'")
SCHEMA = """
CREATE ROLE {staff}; CREATE ROLE {clerk} IN ROLE {staff}; CREATE ROLE {tenant};
CREATE TYPE state AS ENUM ('new', 'paid', 'sent');
CREATE TABLE booking (id bigint NOT NULL, tenant int, state state, total numeric, extra uuid, props jsonb, note text)
  PARTITION BY RANGE (id);
CREATE TABLE early PARTITION OF booking FOR VALUES FROM (0) TO (20000) WITH (autovacuum_enabled = off);
CREATE TABLE late PARTITION OF booking FOR VALUES FROM (20000) TO (MAXVALUE) WITH (autovacuum_enabled = off);
INSERT INTO booking SELECT id, id % 5, (enum_range(NULL::state))[id % 4], round(id / 7.0, id % 3),
  md5(id % 9 || '')::uuid, jsonb_build_object('a', id % 3) FROM generate_series(0, {rows} - 1) id;
ANALYZE booking;
GRANT SELECT ON booking, sale TO {staff}, {tenant}; GRANT SELECT, DELETE ON booking TO {clerk};
ALTER TABLE booking ENABLE ROW LEVEL SECURITY;
CREATE POLICY staff ON booking TO {staff} USING (true);
CREATE POLICY tenant ON booking FOR SELECT USING (tenant = current_setting('app.tenant', true)::int)"""


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    moor = Moor(tmp_path_factory.mktemp("moor"), cluster.create_database())
    roles = {name: fresh_name(name) for name in ("staff", "clerk", "tenant")}
    write(folder / "sale.parquet", {"id": np.arange(ROWS), "n": np.arange(ROWS) % 3})
    try:
        with psycopg.connect(moor.url, autocommit=True) as admin:
            admin.execute(f"ATTACH TABLE sale '{folder}/sale.parquet'")
            admin.execute(SCHEMA.format(rows=ROWS, **roles))
            admin.execute("CREATE TABLE plain_sale AS TABLE sale; GRANT SELECT ON plain_sale TO PUBLIC")
            yield SimpleNamespace(moor=moor, admin=admin, **roles)
    finally:
        moor.stop()


@pytest.fixture
def db(site):
    """A clerk's session, whose query has seeded an empty cache."""
    site.admin.execute("SELECT pgmoor.clear_cache()")
    with psycopg.connect(site.moor.url, autocommit=True) as connection:
        connection.execute(f"SET ROLE {site.clerk}; SET app.tenant = 1")
        connection.execute(ALL)
        yield connection


def check(db, sql=ALL):
    """Compare the digits too, and return the rows."""
    found, expected = (db.execute(each).fetchall() for each in (sql, sql.replace("sale", "plain_sale")))
    assert repr(found) == repr(expected)
    return found


def is_cached(db, sql=ALL):
    plan = explain(db, sql)
    return SEEDED in plan or COPIED in plan.partition("Table: booking")[2].partition("->")[0]


def test_a_fetch_serves_the_next_query_and_then_becomes_a_copy(db):
    assert SEEDED in explain(db, ALL)
    assert level(db, ALL) == "full"
    similar = "SELECT max(total) FROM booking JOIN sale USING (id) WHERE state = 'paid'"
    assert is_cached(db, similar)
    check(db, similar)
    wait_until(lambda: SEEDED not in explain(db, ALL) or not db.execute("SELECT pg_sleep(0.5)"))
    assert is_cached(db)
    check(db)


def test_a_filtered_fetch_serves_only_queries_with_its_conditions(site, db):
    site.admin.execute("SELECT pgmoor.clear_cache()")
    check(db, SOME)
    narrower, other = SOME.replace("WHERE", "WHERE id > 9 AND"), SOME.replace("(1, 2)", "(1, 3)")
    assert [SEEDED in explain(db, sql) for sql in (SOME, narrower, other)] == [True, True, False]
    site.admin.execute("UPDATE booking SET tenant = 3 - tenant WHERE id BETWEEN 21000 AND 21020")
    for sql in (SOME, narrower, other, ALL):
        check(db, sql)


def test_no_role_sees_anothers_rows(site, db):
    everything = check(db)
    db.execute(f"SET ROLE {site.tenant}")
    seen = []
    for tenant in (1, 2):
        db.execute(f"SET app.tenant = {tenant}")
        seen.append(check(db))
        assert not is_cached(db)
    assert everything != seen[0] != seen[1]
    site.admin.execute("SELECT pgmoor.clear_cache()")
    check(db)
    db.execute(f"SET ROLE {site.clerk}")
    assert check(db) == everything


def test_a_policy_that_prunes_every_partition_hides_every_row(site):
    site.admin.execute(f"""
        CREATE TABLE ledger (id bigint, tenant int) PARTITION BY LIST (tenant);
        CREATE TABLE ledger_0 PARTITION OF ledger FOR VALUES IN (0);
        CREATE TABLE ledger_1 PARTITION OF ledger FOR VALUES IN (1);
        INSERT INTO ledger SELECT id, id % 2 FROM generate_series(1, {ROWS}) id; ANALYZE ledger;
        GRANT SELECT ON ledger TO {site.tenant}; ALTER TABLE ledger ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON ledger USING (tenant = current_setting('app.tenant', true)::int)""")
    sql = "SELECT count(*), sum(n) FROM ledger JOIN sale USING (id)"
    with psycopg.connect(site.moor.url, autocommit=True) as db:
        db.execute(f"SET ROLE {site.tenant}; SET app.tenant = 9")
        for _ in range(2):  # before the owner's seed, and with it
            assert check(db, sql) == [(0, None)]
            assert level(db, sql, analyze=True) == "full"
            assert check(site.admin, sql)[0][0] == ROWS - 1
        assert is_cached(site.admin, sql) or explain(site.admin, sql).count(COPIED) == 2


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_lost_membership_or_a_new_policy_counts_at_once(site, db, isolation):
    everything = check(db)
    policy = "POLICY few ON booking"
    for change, undo in (
        (f"REVOKE {site.staff} FROM {site.clerk}", f"GRANT {site.staff} TO {site.clerk}"),
        (f"CREATE {policy} AS RESTRICTIVE USING (id < 100)", f"DROP {policy}"),
    ):
        site.admin.execute(f"GRANT SELECT ON sale TO {site.clerk}")
        assert check(db) == everything
        with db.transaction():
            db.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}; SELECT 1")
            site.admin.execute(change)
            assert check(db) != everything
        site.admin.execute(undo)


def test_own_writes_are_neither_missed_nor_kept(site, db):
    everything = check(db)
    for _ in range(2):
        with db.transaction(force_rollback=True):
            db.execute("DELETE FROM booking WHERE id IN (1, 30001)")
            assert check(db) != everything
        assert check(db) == everything
        site.admin.execute("SELECT pgmoor.clear_cache()")


def test_an_old_snapshots_rows_are_not_taken_for_new(site, db):
    site.admin.execute("SELECT pgmoor.clear_cache()")
    with db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        site.admin.execute("UPDATE booking SET total = total + 1 WHERE id = 2")
        site.admin.execute("VACUUM booking")
        old = check(db)
    assert is_cached(db)
    assert check(db) != old


def test_every_change_to_a_partition_or_a_label_shows(site, db):
    seen = [check(db)]
    detach = "ALTER TABLE booking DETACH PARTITION early"
    attach = "ALTER TABLE booking ATTACH PARTITION early FOR VALUES FROM (0) TO (20000)"
    for change in (
        "DELETE FROM late WHERE id = 20002",
        "UPDATE booking SET id = id + 20000 WHERE id = 4",  # into the other partition
        "ALTER TYPE state RENAME VALUE 'sent' TO 'gone'",
        detach,
        attach,
        f"{detach}; ALTER TABLE early DROP total, ADD total numeric DEFAULT 1; {attach}",
        "TRUNCATE early",
    ):
        assert is_cached(db) or len(seen) > 3
        site.admin.execute(change)
        assert check(db) != seen[-1]
        seen.append(check(db))


def test_keys_come_from_a_table_only_while_its_policies_hide_nothing(site):
    site.admin.execute(f"""
        CREATE TABLE buyer AS SELECT id, id / 2 AS k FROM generate_series(1, {ROWS}) id; CREATE INDEX ON buyer (id);
        CREATE TABLE item AS SELECT id, md5(id::text) AS name FROM buyer; CREATE INDEX ON item (id);
        ANALYZE buyer, item; GRANT SELECT ON buyer, item TO {site.staff};
        ALTER TABLE buyer ENABLE ROW LEVEL SECURITY; CREATE POLICY every ON buyer USING (true)""")
    sql = "SELECT name, n FROM buyer b JOIN sale ON sale.id = b.k LEFT JOIN item ON item.id = b.k"
    sql += " WHERE b.id < 9 ORDER BY b.id"
    with psycopg.connect(site.moor.url, autocommit=True) as db:
        db.execute(f"SET ROLE {site.clerk}")
        assert "item (id) from buyer (k)" in explain(db, sql)
        assert len(check(db, sql)) == 8
        site.admin.execute("ALTER POLICY every ON buyer USING (random() < 2)")
        assert "item (id) from buyer (k)" not in explain(db, sql)
