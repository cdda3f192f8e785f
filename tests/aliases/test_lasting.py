import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg


def run(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        try:
            cursor = connection.execute(sql)
        except psycopg.Error as error:
            return error.sqlstate
        return cursor.fetchall() if cursor.description else None


def test_a_race_leaves_one_alias_which_survives_restart_and_restore(start_moor, cluster):
    one = start_moor()
    two = start_moor(one.direct_url)
    run(one.url, "CREATE TABLE x AS SELECT 1 AS n")
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(run, [one.url, two.url], ["CREATE ALIAS t FOR x"] * 2))
    assert outcomes.count("42710") == 1
    one.stop()
    two.stop()
    dump = subprocess.check_output([cluster.bin / "pg_dump", one.direct_url])
    copy = cluster.create_database()
    subprocess.run([cluster.bin / "psql", "-Xq", "-vON_ERROR_STOP=1", copy], input=dump, check=True)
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
