"""An administrator who is no superuser, in a cluster that has never seen pgmoor: doctor, use and uninstall."""

import asyncio
import re
import subprocess
from contextlib import suppress

import numpy as np
import psycopg
import pytest
from support.commands import Harness
from support.hosts import own_cluster
from support.lake import write
from support.oracle import explain
from support.servers import Moor, fresh_name, wait_until, with_login

from pgmoor.auth import hba
from pgmoor.catalog.pool import Pool
from pgmoor.cli import main
from pgmoor.errors import SqlError
from pgmoor.network.addresses import address

JOIN = "SELECT count(*), sum(amount * rate) FROM app.sale JOIN app.shop USING (id) WHERE rate > 0"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with own_cluster(tmp_path_factory.mktemp("managed") / "postgres") as made:
        yield made


@pytest.fixture
def command(tmp_path, capsys):
    def command(name, url, *flags, status=0):
        ended = main([name, "--home", str(tmp_path), "--postgres", url, *flags])
        said = "".join(capsys.readouterr())
        assert ended == status, said
        return said

    return command


def sql(url, text):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(text)
        return cursor.fetchall() if cursor.description else None


def everything(cluster, url):
    dump = subprocess.check_output([cluster.bin / "pg_dump", url], text=True)
    return re.sub(r"\\(un)?restrict .*", "", dump), sql(url, "SELECT rolname FROM pg_roles ORDER BY 1")


def test_from_doctors_advice_to_uninstall(cluster, command, tmp_path):
    root, dba = cluster.create_database(), fresh_name("dba")
    url = with_login(root, dba, "pw")
    sql(root, f"CREATE ROLE {dba} LOGIN PASSWORD 'pw'; CREATE SCHEMA app AUTHORIZATION {dba}")
    sql(url, "CREATE TABLE app.shop AS SELECT id, id % 7 AS rate FROM generate_series(0, 24999) id; ANALYZE app.shop")
    advice = re.findall(r"^ +Run.*?: (.*)", command("doctor", url, status=1), re.M)
    assert len(advice) == 3
    sql(root, "; ".join(advice))
    before = everything(cluster, root)
    assert "reaches the scan endpoint" in command("doctor", url)
    assert everything(cluster, root) == before

    path = write(tmp_path / "sale.parquet", {"id": np.arange(200_000) % 30_000, "amount": np.full(200_000, 1)})
    moor = Moor(tmp_path, url)
    try:
        assert "reads from the running pgmoor" in command("doctor", url)
        assert "Stop it first" in command("uninstall", url, status=1)
        with psycopg.connect(moor.url, autocommit=True) as db:
            db.execute(f"ATTACH TABLE app.sale '{path}'")
            db.execute("CREATE PUBLIC ALIAS sold FOR TABLE app.sale")
            db.execute(f"CREATE STORAGE here '{tmp_path}/'")
            assert db.execute("SELECT count(*) FROM here.`sale.parquet`").fetchone() == (200_000,)
            assert sql(url, r"SELECT count(*) FROM app.sale WHERE id::text ~ '\m(1)\1\M'") == [(7,)]

            def is_hot():
                cached = [explain(db, JOIN).count("Source: cached columns") for _ in range(2)]
                return cached[1] == 2 or not db.execute("SELECT pg_sleep(0.45)")

            wait_until(is_hot)
            sql(url, "UPDATE app.shop SET rate = 100 WHERE id = 5; DELETE FROM app.shop WHERE id = 20000")
            assert explain(db, JOIN).count("Source: cached columns") == 2
            assert db.execute(JOIN).fetchall() == sql(url, JOIN)

        # A table that pgmoor's role may not read gets no copy, and is fetched on its reader's connection.
        sql(root, "CREATE TABLE app.secret AS TABLE app.shop; ANALYZE app.secret")
        with psycopg.connect(with_login(moor.url, *re.findall(r"//(.*):(.*)@", root)[0]), autocommit=True) as db:
            join = JOIN.replace("app.shop", "app.secret")
            wait_until(
                lambda: explain(db, join) and db.execute("SELECT pg_sleep(0.3)") and "no copy" in moor.log.read_text()
            )
            assert db.execute(join).fetchall() == sql(root, join)
        sql(root, "DROP TABLE app.secret")
    finally:
        moor.stop()
    assert "no pgmoor is serving" in command("doctor", url)

    assert "Dropped pgmoor's roles" in command("uninstall", url)
    after = everything(cluster, root)
    assert (after[0].partition("COPY")[0], after[1]) == (before[0].partition("COPY")[0], before[1])
    assert "postgres_fdw" in after[0] and path.exists()
    assert "not installed" in command("uninstall", url)


def test_uninstall_names_what_would_be_lost(cluster, command, sales):
    url = cluster.create_database()
    before = everything(cluster, url)
    with Harness(url) as harness:
        harness.admin.command(f"ATTACH TABLE t '{sales}'")
    made = {
        "view v": "CREATE VIEW v AS TABLE t",
        "materialized view above": "CREATE MATERIALIZED VIEW above AS TABLE v WITH NO DATA",
        "function f()": "CREATE FUNCTION f() RETURNS bigint RETURN (SELECT count(*) FROM t)",
        "column copy of table kept": "CREATE TABLE kept (id int, copy t)",
        "view options": "CREATE VIEW options AS TABLE sys.options",
        "table pgmoor.mine": "CREATE TABLE pgmoor.mine (id int PRIMARY KEY)",
    }
    sql(url, "; ".join(made.values()))
    held = everything(cluster, url)
    refusal = command("uninstall", url, status=1)
    named = refusal.replace("public.", "").partition("DETAIL:  ")[2].partition("\nHINT")[0].splitlines()
    assert "2BP01" in refusal and named == sorted(made)
    assert everything(cluster, url) == held
    assert "Dropped view public.v." in command("uninstall", url, "--cascade")
    sql(url, "DROP TABLE kept")
    assert everything(cluster, url) == before


def test_uninstall_keeps_what_others_use(cluster, command):
    first, second = cluster.create_database(), cluster.create_database()
    sql(second, "CREATE SCHEMA sys; CREATE VIEW sys.options AS SELECT 1 AS one")
    for url in first, second:
        with Harness(url):
            pass
    sql(first, "CREATE SERVER theirs FOREIGN DATA WRAPPER postgres_fdw; CREATE TABLE sys.mine ()")
    said = command("uninstall", first)
    assert "Kept the extension postgres_fdw" in said and "Kept the schema sys" in said
    assert f"privileges in database {second.rpartition('/')[2]}" in said
    assert sql(first, "SELECT srvname FROM pg_foreign_server") == [("theirs",)]
    assert "Dropped pgmoor's roles" in command("uninstall", second)
    assert sql(second, "TABLE sys.options") == [(1,)]


def test_doctor_asks_for_temporary_and_uninstall_takes_it_back(cluster, command):
    root, dba = cluster.create_database(), fresh_name("dba")
    url, database = with_login(root, dba, "pw"), root.rpartition("/")[2]
    sql(root, f"CREATE ROLE {dba} LOGIN CREATEROLE PASSWORD 'pw'; ALTER DATABASE {database} OWNER TO {dba}")
    sql(root, f"CREATE EXTENSION postgres_fdw; GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO {dba}")
    sql(root, f"REVOKE TEMPORARY ON DATABASE {database} FROM PUBLIC")
    [advice] = re.findall("GRANT TEMPORARY.*", command("doctor", url))
    assert "TEMPORARY" not in command("doctor", url, "--local-copies", "off") + command("doctor", root)
    with Harness(url):
        sql(url, advice)
    assert "TEMPORARY" not in command("doctor", url)
    assert "Dropped pgmoor's roles" in command("uninstall", url)


def test_doctor_without_a_database(cluster, command):
    said = command("doctor", with_login(cluster.url, "postgres", "hunter2"), "--tls-cert", "absent.pem", status=1)
    assert "password authentication failed" in said and "absent.pem" in said and "hunter2" not in said


def test_patterns_in_pg_hba_conf_count_from_postgresql_16(cluster):
    async def admits(user):
        login = {"user": user, "database": "shop"}
        async with Pool(cluster.url, {}, size=1) as service:
            with suppress(SqlError):
                return await hba.check(service, address("10.0.0.1"), login, gateway_tls=False) is None
        return False

    cluster.hba("host /^sh /^guest_ 10.0.0.0/8 reject", "host all all all scram-sha-256")
    assert [asyncio.run(admits(user)) for user in ("ann", "guest_1")] == [True, cluster.major < 16]
