import asyncio
import socket
import subprocess

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import Harness
from support.lake import write
from support.servers import fresh_name, wait_until, with_login

from pgmoor.catalog import endpoints
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.install import check_version, install
from pgmoor.errors import SqlError
from pgmoor.lake.naming import id_from_name
from pgmoor.query.remote import ColumnRef


async def password_at(url):
    async with Catalog.open(url) as catalog:
        return catalog.scan_password


def refusal(url):
    with pytest.raises(SqlError) as caught:
        asyncio.run(password_at(url))
    return caught.value


def test_racing_installations_agree_and_log_no_password(cluster):
    url = cluster.create_database()
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET log_statement = 'all'")
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET log_min_messages = 'log'")

    async def race():
        return await asyncio.gather(*(password_at(url) for _ in range(3)))

    [password] = set(asyncio.run(race()))
    assert len(password) == 64
    assert "CREATE USER MAPPING" in cluster.log.read_text() and password not in cluster.log.read_text()


def test_an_unreachable_or_old_database():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = refusal(f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/db")
    malformed = refusal("postgresql://me:hunter2@[127.0.0.1/db")
    assert (error.sqlstate, malformed.sqlstate) == ("08001", "22023")
    assert "hunter2" not in f"{error} {malformed}"
    with pytest.raises(SqlError, match="15 or later, and this is 14"):
        check_version(140011)


def test_a_foreign_schema_or_a_newer_one_is_left_alone(cluster, harness):
    url = cluster.create_database()
    harness.connect(url).sql("CREATE SCHEMA pgmoor")
    assert refusal(url).sqlstate == "42710"
    harness.admin.sql("UPDATE pgmoor.installation SET version = 1000")
    assert refusal(harness.url).sqlstate == "55000"


def test_an_administrator_who_is_no_superuser(cluster, harness, sales):
    url, role = cluster.create_database(), fresh_name("dba")
    root, login = harness.connect(url), with_login(url, role, "secret")
    root.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'secret' CREATEROLE")
    [(roles,)] = root.sql("SELECT string_agg(rolname, ',') FROM pg_roles WHERE starts_with(rolname, 'pgmoor_')")
    root.sql(f"GRANT {roles} TO {role} WITH ADMIN OPTION")  # as if it had made them
    root.sql(f"ALTER DATABASE {root.connection.info.dbname} OWNER TO {role}")
    assert refusal(login).sqlstate == "42501"
    assert root.sql("SELECT to_regnamespace('pgmoor')") == [(None,)]

    root.sql(f"CREATE EXTENSION postgres_fdw; GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO {role}")
    with Harness(login) as managed:
        managed.point_at(0)
        managed.admin.command(f"ATTACH TABLE t '{sales}'")
        managed.admin.sql("CREATE VIEW v AS SELECT note FROM t")
        write(sales, {"id": [1]})
        managed.sync("t")
        assert managed.admin.columns("t") == [("id", "bigint")]
        assert managed.admin.command("DROP TABLE t CASCADE") == "DROP TABLE"


def test_ordinary_roles_get_no_secret_and_no_server(harness):
    user = harness.user("pg_read_all_data")
    assert user.sql("TABLE pgmoor.installation") == []
    user = harness.user("pgmoor_admin")
    assert user.sql("SELECT umoptions FROM pg_user_mappings") == [(None,)]
    for statement in ("TABLE pgmoor.sources", "CREATE FOREIGN TABLE t () SERVER pgmoor"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            user.sql(statement)


def test_point_at_writes_only_a_change(harness):
    def point(port):
        harness.point_at(port)
        return harness.admin.sql("SELECT xmin, srvoptions FROM pg_foreign_server")[0]

    assert point(6001) == point(6001)
    assert "port=6002" in point(6002)[1]


def test_the_unprivileged_connection(harness):
    async def ask(query):
        async with harness.catalog.unprivileged() as connection:
            return await (await connection.execute(query)).fetchall()

    query = "SELECT current_user::text, (timestamptz '2020-01-01 00:00+00')::text"
    assert harness.wait(ask(query)) == [("pgmoor_nobody", "2020-01-01 00:00:00+00")]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        harness.wait(ask("TABLE pgmoor.sources"))


def test_functions_for_everyone(harness):
    user = harness.user()
    with pytest.raises(psycopg.errors.DivisionByZero, match="100% sure"):
        user.sql("SELECT pgmoor.fail('22012', '100% sure')")
    user.sql("SET datestyle = 'German'; SET bytea_output = 'escape'; SET extra_float_digits = -5")
    values = ["timestamptz '2020-01-31 00:00+00'", "'a'::bytea", "1 / 3::float8", "true", "'a'::char(2)", "NULL::int"]
    texts = ("2020-01-31 00:00:00+00", "\\x61", "0.3333333333333333", "t", "a ", None)
    assert user.sql("SELECT " + ", ".join(f"pgmoor.canonical_text({value})" for value in values)) == [texts]


def test_features(harness):
    present = [("function", "abs(int4)", None), ("operator", "+(int4,int4)", "why"), ("type", "int4", None)]
    absent = [("function", "nothing(int4)", None), ("function", "abs(nothing)", None), ("type", "nothing", None)]

    def publish(rows):
        harness.wait(harness.catalog.publish_features(rows))
        return harness.admin.sql("SELECT xmin FROM pgmoor.features")

    assert publish(present + absent) == publish(present)
    listed = harness.user().sql("SELECT feature_type, name, description, oid FROM pgmoor.available_features()")
    assert listed == [(*row, oid) for row, oid in zip(present, (1397, 551, 23), strict=True)]
    assert publish([]) == []


def test_attachments_survive_a_dump_and_restore(cluster, harness, sales):
    harness.admin.command(f"ATTACH TABLE t '{sales}'")
    url = cluster.create_database()
    dump = subprocess.check_output([cluster.bin / "pg_dump", harness.url])
    subprocess.check_output([cluster.bin / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", url], input=dump)
    with Harness(url) as restored:
        [source] = restored.catalog.names["t"]
        assert restored.wait(restored.catalog.pins(1).snapshot(source)).rows == 2


def test_a_database_made_anew_lists_the_running_endpoint_at_once(cluster, monkeypatch):
    monkeypatch.setattr(endpoints, "_BEAT_SECONDS", 600)
    url, template, own = cluster.create_database(), cluster.create_database(), endpoints.Endpoint("::1", "9", False)
    name = url.rpartition("/")[2]

    def reset():
        with psycopg.connect(cluster.url, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
            admin.execute(f"CREATE DATABASE {name} TEMPLATE {template.rpartition('/')[2]}")
        with psycopg.connect(url, autocommit=True) as db:
            options = "SELECT srvoptions FROM pg_foreign_server"
            wait_until(lambda: endpoints.listed(db.execute(options).fetchone()[0]) == [own], 15)

    async def serve():
        await install(url)
        await install(template)
        async with endpoints.announced(url, own):
            await asyncio.to_thread(reset)

    asyncio.run(serve())


@given(st.text())
def test_a_column_option_is_a_valid_name_and_reads_back(name):
    ref = ColumnRef(10**9, id_from_name(name), 1700, 2490410, 100)
    assert len(ref.option().encode()) <= 63
    assert ColumnRef.parse(ref.option()) == ref
    assert ColumnRef.parse("ctid") is None
