"""With several hosts in the URL, the gateway goes where libpq would, and takes nothing along."""

import asyncio
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pytest
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from support.lake import write
from support.oracle import answer, explain
from support.replicas import health, several
from support.servers import wait_until, with_login

from pgmoor.backend import hosts
from pgmoor.errors import SqlError
from pgmoor.server.postgres import free_port

JOIN = "SELECT city, sum(stock) FROM {} s JOIN shop ON shop.id = s.id GROUP BY 1 ORDER BY 1"
OWN = "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'pgmoor %'"


def port_of(db):
    return db.execute("SELECT inet_server_port()").fetchone()[0]


def test_clients_follow_a_failover_that_loses_commits(primary, replicate, start_moor, connect, tmp_path):
    old = replicate(primary)
    old.promote()
    new = replicate(old)
    new.set("primary_conninfo", "")  # all that follows is lost
    flags = "--scan-port", free_port(), "--drain-seconds", 30
    moor = start_moor(several(new, old, attributes="read-write"), "--metrics-port", 0, *flags)
    db = connect(moor)
    assert (port_of(db), health(moor)) == (old.port, (200, "ok"))
    db.execute(f"ATTACH TABLE t '{write(tmp_path / 'lost.parquet', {'n': [1]})}'")
    db.execute("UPDATE shop SET stock = -1")
    assert db.execute("TABLE t").fetchall() == [(1,)]

    def reads_a_copy():
        db.execute(JOIN.format("sale"))
        plan = explain(db, JOIN.format("sale"))
        return "shop (fetched earlier)" in plan or plan.count("cached columns") == 2

    wait_until(reads_a_copy)

    old.stop()
    assert health(moor) == (503, "PostgreSQL cannot be reached")
    with pytest.raises(psycopg.OperationalError, match="read-only"):
        connect(moor)
    new.promote()
    db = connect(moor)
    assert (port_of(db), health(moor)) == (new.port, (200, "ok"))
    # These get the transaction ids, the OID and the source's number of what was lost.
    db.execute(f"ATTACH TABLE t '{write(tmp_path / 'kept.parquet', {'n': [2]})}'")
    db.execute("UPDATE shop SET stock = -2")
    for pushdown in "full", "scan":
        db.execute(f"SET pgmoor.pushdown = {pushdown}")
        assert db.execute("TABLE t").fetchall() == [(2,)]
        assert answer(db, JOIN.format("sale")) == answer(db, JOIN.format("sale_twin"))

    # Switching back, with both up: a statement that is still running on the old host can be cancelled there.
    old.start()
    assert (port_of(connect(moor)), old.sql(OWN)) == (new.port, [(0,)])
    busy, idle = connect(moor), connect(moor)
    with ThreadPoolExecutor(1) as pool:
        sleeping = pool.submit(busy.execute, "SELECT pg_sleep(60)")
        wait_until(lambda: new.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        new.set("default_transaction_read_only", "on")
        wait_until(lambda: has_ended(idle))
        busy.cancel_safe()
        assert isinstance(sleeping.exception(), errors.QueryCanceled)
    assert port_of(connect(moor)) == old.port
    wait_until(lambda: new.sql(OWN) == [(0,)])


def has_ended(db):
    try:
        db.execute("SELECT")
    except psycopg.OperationalError:
        return True
    return False


def test_health_is_bad_while_new_clients_are_refused(start_moor, pg):
    moor = start_moor(None, "--metrics-port", 0, "--max-connections", 1)
    name = urlsplit(moor.url).path[1:]
    pg.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")  # pgmoor's own connections stay open
    assert health(moor) == (503, "PostgreSQL cannot be reached")
    pg.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert health(moor) == (200, "ok")
    with psycopg.connect(moor.url):
        assert health(moor) == (503, "pgmoor has no connection left")


def test_hosts_are_chosen_as_by_libpq(primary, replicate, monkeypatch):
    monkeypatch.setattr(hosts, "_BEAT_SECONDS", 0.01)
    monkeypatch.setattr(hosts, "_LOOK_SECONDS", 0.01)
    standby = replicate(primary)

    async def chosen(among):
        return int(conninfo_to_dict(await among.choose())["port"])

    async def agree():
        for attributes in "any", "read-write", "read-only", "primary", "standby", "prefer-standby":
            for nodes in (primary, standby), (standby, primary), (primary,), (standby,):
                libpq = psycopg.pq.PGconn.connect((url := several(*nodes, attributes=attributes)).encode())
                among = hosts.Hosts(url)
                if libpq.status == psycopg.pq.ConnStatus.OK:
                    assert await chosen(among) == int(libpq.port)
                else:
                    with pytest.raises(SqlError, match="could not reach"):
                        await among.choose()
                libpq.finish()
                await among.close()

    async def go_back():
        among = hosts.Hosts(several(primary, standby, attributes="prefer-standby"))
        assert await chosen(among) == standby.port
        for change, node in (standby.stop, primary), (standby.start, standby):
            change()
            await asyncio.wait_for(among.hold(), 30)
            assert await chosen(among) == node.port
        await among.close()

    async def stay():
        primary.sql("CREATE ROLE shut_out LOGIN PASSWORD 'pw'")
        standby.catch_up(primary)
        among = hosts.Hosts(with_login(several(primary, standby), "shut_out", "pw"))
        assert await chosen(among) == primary.port
        standby.sql("SELECT pg_wal_replay_pause()")
        primary.sql("ALTER ROLE shut_out PASSWORD 'other'")
        among.doubt()
        await asyncio.wait_for(among.hold(), 30)
        assert await chosen(among) == primary.port

    asyncio.run(agree())
    asyncio.run(go_back())
    asyncio.run(stay())


def test_a_name_is_followed_to_a_primary_and_a_silent_server_is_left(primary, replicate, monkeypatch):
    monkeypatch.setattr(hosts, "_BEAT_SECONDS", 0.01)
    monkeypatch.setattr(hosts, "_LOOK_SECONDS", 0.01)
    other = replicate(primary, host="127.0.0.2", port=primary.port)
    addresses, look_up = [other.host], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: look_up(addresses[0], *rest, **more))

    async def follow():
        among = hosts.Hosts(primary.url.replace("127.0.0.1", "db.invalid"))
        assert conninfo_to_dict(await among.choose())["hostaddr"] == other.host
        addresses[0] = primary.host
        await asyncio.wait_for(among.hold(), 30)
        assert conninfo_to_dict(await among.choose())["hostaddr"] == primary.host
        await among.close()

    async def notice_silence():
        among = hosts.Hosts(several(primary, primary) + "&application_name=watcher")
        among._patience = 0.1
        await among.choose()
        [(pid,)] = primary.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'watcher'")
        os.kill(pid, signal.SIGSTOP)
        try:
            await asyncio.wait_for(among.hold(), 30)
        finally:
            os.kill(pid, signal.SIGCONT)

    asyncio.run(follow())
    asyncio.run(notice_silence())
