import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from support.servers import Cluster, wait_until

from pgmoor.server.postgres import private_postgres


def run(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        try:
            cursor = connection.execute(sql)
        except psycopg.Error as error:
            return error.sqlstate
        return cursor.fetchall() if cursor.description else None


def restore(cluster, source, target):
    dump = subprocess.check_output([cluster.bin / "pg_dump", source])
    subprocess.run([cluster.bin / "psql", "-Xq", "-vON_ERROR_STOP=1", target], input=dump, check=True)
    return target


def test_a_race_leaves_one_alias_which_survives_restart_and_restore(start_moor, cluster):
    one = start_moor()
    two = start_moor(one.direct_url)
    run(one.url, "CREATE TABLE x AS SELECT 1 AS n")
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(run, [one.url, two.url], ["CREATE ALIAS t FOR x"] * 2))
    assert outcomes.count("42710") == 1
    one.stop()
    two.stop()
    copy = restore(cluster, one.direct_url, cluster.create_database())
    for url in (one.direct_url, copy):
        assert run(start_moor(url).url, "TABLE t") == [(1,)]


def test_rights_and_dropped_roles(moor, db, schema):
    create = f"CREATE ROLE {schema} LOGIN PASSWORD 'p'"
    db.execute(f"CREATE TABLE x (); {create}; CREATE ALIAS mine FOR x AS USER '{schema}'")
    url = moor.url_for(schema, "p")
    assert run(url, "TABLE mine") == "42501"
    assert run(url, "DROP ALL PUBLIC ALIASES") == "42501"
    assert run(url, f"DROP ALL ALIASES AS USER '{db.info.user}'") == "42501"
    db.execute(f"DROP ROLE {schema}; {create}")
    assert run(url, "TABLE mine") == "42P01"


def test_a_restore_gives_no_role_a_dropped_ones_aliases(start_moor, cluster, tmp_path):
    """The dump has the dropped role's OID, which in the second cluster is that of a role with an alias of its own."""
    pq.write_table(pa.table({"n": [5]}), tmp_path / "x.parquet")
    with private_postgres(tmp_path / "one") as first, private_postgres(tmp_path / "two") as second:
        run(first.url, "CREATE ROLE gone; CREATE ROLE old_name")
        run(second.url, "CREATE ROLE heir SUPERUSER; CREATE ROLE other")
        assert run(first.url, "SELECT 'gone'::regrole::oid") == run(second.url, "SELECT 'heir'::regrole::oid")
        for role in "owner", "admin", "attacher", "nobody":
            run(second.url, f"CREATE ROLE pgmoor_{role}")
        moor = start_moor(first.url)
        with psycopg.connect(moor.url, autocommit=True) as db:
            db.execute(f"ATTACH TABLE lake '{tmp_path}/x.parquet'; CREATE STORAGE files '{tmp_path}'")
            db.execute("CREATE PUBLIC ALIAS f FOR STORAGE files; CREATE PUBLIC ALIAS p FOR STORAGE public")
            db.execute("CREATE ALIAS t FOR files.`x.parquet` AS USER 'gone'; CREATE ALIAS u FOR lake AS USER 'gone'")
            db.execute("CREATE ALIAS t FOR lake AS USER 'old_name'; TABLE f.`x.parquet`")
            db.execute("ALTER ROLE old_name RENAME TO heir")
        wait_until(lambda: run(first.url, "SELECT 1 FROM pgmoor.table_aliases WHERE owner_name = 'heir'"))
        moor.stop()
        run(first.url, "DROP ROLE gone")
        copy = restore(cluster, first.url, Cluster(second).create_database())
        assert run(copy, "TABLE sys.table_aliases") == [("t", "public.lake", "heir", False)]
        moor = start_moor(copy)
        with psycopg.connect(moor.url, autocommit=True) as db:
            db.execute("SET ROLE heir")
            assert db.execute("SELECT * FROM t, p.lake, f.`x.parquet`").fetchall() == [(5, 5, 5)]
            db.execute("CREATE OR REPLACE ALIAS t FOR f.`x.parquet`")
            assert db.execute("SELECT alias FROM pgmoor.table_aliases").fetchall() == [("t",)]
        moor.stop()


def test_unused_names_go_but_not_one_that_is_being_stored(moor, db, direct, schema):
    def names():
        return {name for (name,) in direct.execute("SELECT name FROM pgmoor.alias_names")}

    db.execute(f"CREATE TABLE x AS SELECT 1; CREATE ROLE {schema}")
    db.execute(f"CREATE ALIAS orphan FOR x AS USER '{schema}'")
    db.execute("CREATE ALIAS pending FOR x")
    with db.transaction():
        db.execute("DROP ALIAS pending; CREATE ALIAS uncommitted FOR x")
        direct.execute(f"DROP ROLE {schema}")
        wait_until(lambda: "orphan" not in names())
        assert {"pending", "uncommitted"} <= names()
    assert db.execute("TABLE uncommitted").fetchall() == [(1,)]


def test_a_gateway_that_lost_its_listener_still_sees_new_aliases(start_moor):
    one = start_moor()
    two = start_moor(one.direct_url)
    listeners = "FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ '^pgmoor aliases'"
    run(one.url, "CREATE TABLE x AS SELECT 1")
    assert run(one.direct_url, f"SELECT pg_terminate_backend(pid, 5000) {listeners}") == [(True,)] * 2
    run(one.url, "CREATE ALIAS t FOR x")
    assert run(two.url, "TABLE t") == [(1,)]
    assert run(two.url, "VACUUM public.x") is None
    wait_until(lambda: run(one.direct_url, f"SELECT count(*) {listeners} AND application_name !~ ' 0$'") == [(2,)])
    assert run(two.url, "TABLE t") == [(1,)]


def test_a_databases_own_sys_is_left_alone(start_moor, cluster):
    url = cluster.create_database()
    run(url, "CREATE SCHEMA sys; CREATE TABLE sys.options AS SELECT 'mine'")
    moor = start_moor(url)
    run(moor.url, "CREATE PUBLIC ALIAS o FOR sys.options")
    assert run(moor.url, "TABLE sys.options") == [("mine",)]
    assert run(moor.url, "SELECT table_aliases.name FROM sys.table_aliases") == [("sys.options",)]
    assert run(url, "TABLE sys.table_aliases") == "42P01"
