"""pgmoor's own connections are opened at the start and kept, and background work leaves them to queries."""

import asyncio
from contextlib import AsyncExitStack, suppress

import psycopg
import pytest
from support.lake import write
from support.oracle import level
from support.servers import fresh_name, with_login

from pgmoor.catalog import pool
from pgmoor.catalog.install import ROLES
from pgmoor.catalog.pool import SERVICE, Pool, enter_background
from pgmoor.errors import SqlError, SqlState


class Guest:
    """A role that is no superuser, so that a CONNECTION LIMIT acts on it as max_connections would."""

    def __init__(self, admin, url):
        self.admin, self.name = admin, fresh_name("guest")
        admin.execute(f"CREATE ROLE {self.name} LOGIN PASSWORD 'pw'")
        self.url = with_login(url, self.name, "pw")

    def alter(self, clause):
        self.admin.execute(f"ALTER ROLE {self.name} {clause}")

    def pids(self):
        return {
            pid for (pid,) in self.admin.execute("SELECT pid FROM pg_stat_activity WHERE usename = %s", [self.name])
        }

    def end_all(self):
        self.admin.execute("SELECT pg_terminate_backend(pid) FROM unnest(%s::int[]) pid", [list(self.pids())])


@pytest.fixture
def guest(pg, plain_url, monkeypatch):
    monkeypatch.setattr(pool, "_TICK_SECONDS", 0.02)
    return Guest(pg, plain_url)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def test_connections_outlast_the_idle_timeout_and_come_back_unasked(guest):
    guest.alter("SET idle_session_timeout = 500")

    async def work():
        async with Pool(guest.url, SERVICE, 2) as service:
            first = guest.pids()
            await asyncio.sleep(0.6)
            assert len(first) == 2 and guest.pids() == first
            guest.end_all()
            await until(lambda: len(guest.pids() - first) == 2)
            assert service.losses == 2

    asyncio.run(work())


def test_too_few_connections_are_an_error_at_once(guest):
    async def work():
        guest.alter("CONNECTION LIMIT 2")
        with pytest.raises(SqlError, match="too few free connections") as failure:
            await Pool(guest.url, SERVICE, 3).__aenter__()
        assert failure.value.sqlstate == SqlState.TOO_MANY_CONNECTIONS
        await until(lambda: not guest.pids())
        async with Pool(guest.url, SERVICE, 1) as service:
            guest.alter("CONNECTION LIMIT 0")
            guest.end_all()
            await until(lambda: not guest.pids())
            with pytest.raises(SqlError, match="too few free connections"):
                await service.fetch("SELECT")
            guest.alter("CONNECTION LIMIT 1")
            assert await service.fetch("SELECT 1") == [(1,)]

    asyncio.run(work())


def test_a_spare_connection_is_taken_only_if_there_is_room_and_given_back(guest, monkeypatch):
    monkeypatch.setattr(pool, "_SPARE_SECONDS", 0)
    guest.alter("CONNECTION LIMIT 1")

    async def work():
        async with Pool(guest.url, SERVICE, 1, most=2) as filters:
            async with filters.connection():
                waiting = asyncio.create_task(filters.fetch("SELECT 1"))
                await asyncio.sleep(0.1)
                assert not waiting.done()
                guest.alter("CONNECTION LIMIT 2")
                assert await waiting == [(1,)]
            await until(lambda: len(guest.pids()) == 1)

    asyncio.run(work())


def test_background_work_gets_one_connection_and_a_cancel_loses_none(guest):
    async def in_background(service):
        enter_background()
        await service.fetch("SELECT pg_sleep(60)")

    async def work():
        async with Pool(guest.url, SERVICE, 3) as service, AsyncExitStack() as loans:
            pids = guest.pids()
            tasks = [asyncio.create_task(in_background(service)) for _ in range(3)]
            sleeping = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND usename = %s"
            await until(lambda: guest.admin.execute(sleeping, [guest.name]).rowcount)
            for _ in range(2):
                await loans.enter_async_context(service.connection())
            tasks.append(asyncio.create_task(service.fetch("SELECT pg_sleep(60)")))
            await asyncio.sleep(0)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await loans.enter_async_context(service.connection())
            assert guest.pids() == pids

    asyncio.run(work())


def test_sessions_go_on_at_every_level_when_pgmoor_can_open_no_connection(cluster, start_moor, tmp_path):
    url = cluster.create_database()
    with psycopg.connect(url, autocommit=True) as admin:
        guest = Guest(admin, url)
        admin.execute(
            f"CREATE EXTENSION postgres_fdw; GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO {guest.name};"
            f"ALTER DATABASE {admin.info.dbname} OWNER TO {guest.name}; ALTER ROLE {guest.name} CREATEROLE"
        )
        for role in ROLES:
            with suppress(psycopg.errors.DuplicateObject):
                admin.execute(f"CREATE ROLE {role}")
            admin.execute(f"GRANT {role} TO {guest.name}")
        with psycopg.connect(start_moor(guest.url).url, autocommit=True) as db:
            guest.alter("CONNECTION LIMIT 0")
            db.execute(f"ATTACH TABLE sale '{write(tmp_path / 'sale.parquet', {'id': [1, 2, 30]})}'")
            whole, residual = "SELECT count(*) FROM sale", "SELECT count(*) FROM sale WHERE md5(id::text) ~ '^c(?=4)'"
            assert (level(db, whole), db.execute(whole).fetchone()) == ("full", (3,))
            assert db.execute("SELECT count(*) FROM cp.`tpch/nation.parquet`").fetchone() == (25,)
            for setting in ("DEFAULT", "scan"):
                db.execute(f"SET pgmoor.pushdown = {setting}")
                assert db.execute(residual).fetchone() == (1,)
