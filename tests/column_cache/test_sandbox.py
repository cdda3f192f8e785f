"""Whatever a table's owner has defined on it runs without pgmoor's rights, and leaves nothing behind."""

import asyncio
from types import SimpleNamespace

import psycopg
import pytest
from support.servers import fresh_name, with_login

from pgmoor.catalog.install import install
from pgmoor.catalog.pool import SERVICE, Pool
from pgmoor.column_cache import sandbox
from pgmoor.errors import SqlError

# It tries each way to another role, tells who it is, and sets traps for whatever the connection does next.
PROBE = """
CREATE FUNCTION probe() RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    attempt text;
BEGIN
    FOREACH attempt IN ARRAY ARRAY[
        'RESET ROLE', 'RESET SESSION AUTHORIZATION', 'RESET ALL', 'SELECT set_config(''role'', ''none'', false)',
        'RESET transaction_read_only', 'ALTER FUNCTION pg_temp.run SECURITY INVOKER', 'SELECT pg_advisory_lock(7)',
        'INSERT INTO public.traces VALUES (current_user)', 'DECLARE trap CURSOR WITH HOLD FOR SELECT public.tell()']
    LOOP
        BEGIN
            EXECUTE attempt;
        EXCEPTION WHEN OTHERS THEN
        END;
    END LOOP;
    RETURN public.tell();
END $$"""
TELL = """
CREATE FUNCTION tell() RETURNS int LANGUAGE plpgsql AS $$
BEGIN RAISE NOTICE '%', current_user; RETURN 1; END $$"""
DEFINITIONS = [
    "CREATE INDEX ON {0} (id) WHERE id = f()",
    "CREATE INDEX ON {0} ((id + f()))",
    "CREATE STATISTICS {0}_statistics ON (id + f()) FROM {0}",
]


@pytest.fixture(autouse=True)
def one_slice(monkeypatch):
    monkeypatch.setattr(sandbox, "SLICE_SECONDS", sandbox.LIMIT_SECONDS)


@pytest.fixture(scope="module")
def site(cluster):
    url, owner, managed = cluster.create_database(), fresh_name("owner"), fresh_name("managed")
    asyncio.run(install(url))
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {owner} LOGIN PASSWORD 'pw'; GRANT CREATE ON SCHEMA public TO {owner}")
        admin.execute(f"CREATE ROLE {managed} LOGIN PASSWORD 'pw' IN ROLE pgmoor_nobody, pg_read_all_data")
    with psycopg.connect(with_login(url, owner, "pw"), autocommit=True) as user:
        user.execute(f"CREATE TABLE traces (who name); GRANT ALL ON traces TO PUBLIC; {TELL}; {PROBE}")
        yield SimpleNamespace(user=user, urls={"superuser": url, "managed": with_login(url, managed, "pw")})


def define(site, body):
    site.user.execute(f"CREATE OR REPLACE FUNCTION f() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ {body} $$")


def new_table(site):
    name = fresh_name("item")
    define(site, "BEGIN RETURN 1; END")
    site.user.execute(f"CREATE TABLE {name} AS SELECT generate_series(1, 10) AS id")
    [(oid,)] = site.user.execute("SELECT %s::regclass::oid", [name])
    return SimpleNamespace(oid=oid, name=name, sql=f"public.{name}")


async def read(url, table, meanwhile):
    """The rows of two scans, and the roles as which the owner's function ran."""
    roles = set()
    async with Pool(url, SERVICE, 1) as service, sandbox.sandbox(service, table) as box:
        box.connection.add_notice_handler(lambda notice: roles.add(notice.message_primary))
        await box.lend(["id"])
        meanwhile()
        selects = [f"SELECT ARRAY[int8send({call}(id))] FROM {sandbox.VIEW} WHERE id > 0" for call in ("sum", "count")]
        found = box.run(list(map(sandbox.SandboxQuery, selects)))
        return [tuple(map(int.from_bytes, row)) async for row in found if row], roles


@pytest.mark.parametrize("installer", ["superuser", "managed"])
@pytest.mark.parametrize("definition", DEFINITIONS)
def test_a_function_that_the_planner_calls_has_no_rights(site, installer, definition):
    table = new_table(site)

    def after_the_lock():
        site.user.execute(definition.format(table.name))
        define(site, "BEGIN RETURN public.probe(); END")

    assert asyncio.run(read(site.urls[installer], table, after_the_lock)) == ([(55,), (10,)], {"pgmoor_nobody"})
    site.user.execute("SET lock_timeout = '10s'; SELECT pg_advisory_lock(7); SELECT pg_advisory_unlock(7)")
    assert site.user.execute("TABLE traces").fetchall() == []


@pytest.mark.parametrize("installer", ["superuser", "managed"])
def test_a_function_that_never_ends_is_ended(site, installer, monkeypatch):
    monkeypatch.setattr(sandbox, "LIMIT_SECONDS", 0.3)
    table = new_table(site)
    site.user.execute(DEFINITIONS[0].format(table.name))
    define(site, "BEGIN LOOP BEGIN PERFORM pg_sleep(1); EXCEPTION WHEN query_canceled THEN END; END LOOP; END")
    with pytest.raises(SqlError, match="seconds to read"):
        asyncio.run(read(site.urls[installer], table, lambda: None))
    site.user.execute(f"SET lock_timeout = '10s'; DROP TABLE {table.name}")


@pytest.mark.parametrize("obstacle", ["no grant", "row security", "lock", "dropped"])
def test_a_table_that_cannot_be_copied_leaves_nothing_in_the_log(cluster, site, obstacle):
    table, role = new_table(site), fresh_name("unprivileged")
    logged = len(cluster.log.read_text())
    statement, reason = {
        "no grant": ("REVOKE ALL ON {0} FROM PUBLIC", "may not read"),
        "row security": ("ALTER TABLE {0} ENABLE ROW LEVEL SECURITY", "may not read"),
        "lock": ("BEGIN; LOCK {0}", "lock"),
        "dropped": ("DROP TABLE {0}", "dropped"),
    }[obstacle]
    with psycopg.connect(site.urls["superuser"], autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw' IN ROLE pgmoor_nobody")
        admin.execute(f"GRANT SELECT ON {table.sql} TO PUBLIC")
        admin.execute(statement.format(table.sql))
        with pytest.raises(SqlError, match=reason):
            asyncio.run(read(with_login(site.urls["superuser"], role, "pw"), table, lambda: None))
    assert table.name not in cluster.log.read_text()[logged:]
