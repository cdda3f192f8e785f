"""What a copy's stamp relies on: the identity of a database, snapshots, and visibility maps."""

import asyncio
from dataclasses import replace

import psycopg
from hypothesis import given
from hypothesis import strategies as st
from support.servers import Cluster

from pgmoor.column_cache.snapshots import SNAPSHOT_SQL, TableSnapshot
from pgmoor.column_cache.visibility import VisibilityMaps
from pgmoor.server.postgres import private_postgres


def run(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def snapshot(url):
    with psycopg.connect(url, cursor_factory=psycopg.RawCursor) as connection:
        [(oid,)] = connection.execute("SELECT 'item'::regclass::oid")
        return TableSnapshot.of(connection.execute(SNAPSHOT_SQL, [[oid]]).fetchone())


def test_a_database_made_anew_is_another_even_with_the_same_oid(cluster):
    url = cluster.create_database()
    run(url, "CREATE TABLE item AS SELECT 1 AS id")
    with psycopg.connect(url) as connection:
        [(name, oid)] = connection.execute("SELECT datname, oid FROM pg_database WHERE datname = current_database()")
    before = snapshot(url)
    run(cluster.url, f"CREATE DATABASE {name}_saved TEMPLATE {name}")
    assert snapshot(url).follows(before)
    run(cluster.url, f"DROP DATABASE {name}", f"CREATE DATABASE {name} TEMPLATE {name}_saved OID {oid}")
    assert snapshot(url).filenodes == before.filenodes
    assert not snapshot(url).is_of(before)


def test_a_restarted_server_may_have_been_restored(tmp_path):
    snapshots = []
    for _ in range(2):
        with private_postgres(tmp_path / "postgres", {"fsync": "off"}) as postgres:
            run(Cluster(postgres).url, "CREATE TABLE IF NOT EXISTS item AS SELECT 1 AS id")
            snapshots.append(snapshot(postgres.url))
    assert not snapshots[1].is_of(snapshots[0])


def test_two_snapshots_are_equal_if_they_differ_only_in_aborted_transactions(pg):
    base = TableSnapshot.of(pg.execute(SNAPSHOT_SQL.replace("$1", "'{1259}'")).fetchone())
    xids = st.frozensets(st.integers(0, 5))

    def seeing(ended):
        xmax = max(ended, default=-1) + 1
        return replace(base, xmax=xmax, running=frozenset(range(xmax)) - ended)

    @given(xids, xids, xids)
    def check(first, second, aborted):
        known = [(base.life, xid) for xid in aborted] + [("another life", xid) for xid in range(6)]
        assert seeing(first).equals(seeing(second), known) == (first - aborted == second - aborted)

    check()


def test_a_page_that_a_scan_or_vacuum_marks_all_visible_again_is_not_vouched_for(cluster):
    async def check():
        maps = VisibilityMaps()
        async with await psycopg.AsyncConnection.connect(cluster.create_database(), autocommit=True) as db:
            await db.execute("CREATE TABLE item WITH (fillfactor = 90) AS SELECT generate_series(1, 1000) AS id")
            await db.execute("VACUUM item")
            [(oid,)] = await (await db.execute("SELECT 'item'::regclass::oid")).fetchall()
            before = (await maps.read(db, [oid]))[oid]
            assert before.unchanged_until(before, 1).all()
            await db.execute("UPDATE item SET id = 0 WHERE id < 5")
            await db.execute("SELECT count(*) FROM item" if cluster.major >= 19 else "VACUUM item")
            after = (await maps.read(db, [oid]))[oid]
            assert after.unchanged_until(after, 1).all()
            assert not before.unchanged_until(after, 1).any()

    asyncio.run(check())
