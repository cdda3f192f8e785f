"""Storages, through the gateway. Expected rows are those that PyArrow wrote or reads."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.formats.databend import Source, answer, result
from support.lake import write
from support.oracle import level
from support.servers import fresh_name, wait_until

from pgmoor.catalog.storages import SAMPLES, Storage, reinstalled
from pgmoor.errors import SqlError
from pgmoor.storage.locations import Location


def rows(connection, sql, **options):
    return connection.execute(sql, **options).fetchall()


def failure(connection, sql, **options):
    with pytest.raises(psycopg.Error) as caught:
        connection.execute(sql, **options)
    return caught.value


def state(connection, sql, **options):
    return failure(connection, sql, **options).sqlstate


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "root/sales/a.parquet", {"id": [1, 2]})
    write(tmp_path / "root/sales/b.parquet", {"id": [3]})
    write(tmp_path / "root2/private.parquet", {"id": [99]})
    return tmp_path / "root"


@pytest.fixture
def lake(db, root):
    name = fresh_name("lake")
    db.execute(f"CREATE STORAGE {name} '{root}'")
    return name


def test_the_built_in_storages(db, login, root):
    user = login()
    files = sorted(Path(SAMPLES, "tpch").iterdir())
    assert len(files) == 8
    for file in files:
        expected = [tuple(row.values()) for row in pq.read_table(file).to_pylist()]
        assert sorted(rows(user, f"SELECT * FROM cp.`tpch/{file.name}`")) == sorted(expected)
    assert state(user, f"TABLE dfs.`{root}/sales`") == "42501"
    assert rows(user, "SHOW STORAGES") == [("cp", None, "")]
    for path in f"{root}/sales", f"{root}/sales"[1:]:
        assert rows(db, f"SELECT sum(id) FROM dfs.`{path}`") == [(6,)]
    assert state(db, "DROP STORAGE cp") == "0A000"


def test_spellings_and_pushdown(db, lake):
    db.execute("CREATE TABLE a AS SELECT 2::bigint AS id")
    for name in f"{lake}.`sales`", f"{lake}.default.`/sales/`", f"`{lake}`.`default`.`sales/*.parquet`":
        query = f"SELECT count(sales.id) FROM {name} JOIN a USING (id)"
        assert rows(db, query) == [(1,)]
        assert level(db, query, analyze=True) == "full"
    assert rows(db, f"SELECT a.id FROM {lake}.`sales/a.parquet` JOIN a USING (id)") == [(2,)]
    assert rows(db, f"SELECT x.n FROM {lake}.`**/b.*` x (n) WHERE n > %s", params=[0]) == [(3,)]
    with db.cursor().copy(f"COPY {lake}.`sales/b.parquet` (id) TO STDOUT") as copy:
        assert b"".join(copy) == b"3\n"
    error = failure(db, query := f"SELECT 1 FROM {lake}.`nothing`")
    assert error.sqlstate == "42P01" and f'"nothing" does not exist in {lake}.default' in str(error)
    assert int(error.diag.statement_position) == query.index(lake) + 1
    error = failure(db, query := f"SELECT 1 FROM {lake}.`sales` WHERE nope")
    assert int(error.diag.statement_position) == query.index("nope") + 1
    assert state(db, "TABLE nowhere.`x`") == "42P01"


def test_postgresql_keeps_its_meanings(db, lake, schema):
    db.execute(f"CREATE SCHEMA {lake}; CREATE TABLE {lake}.sales AS SELECT 7 AS id")
    assert rows(db, f"TABLE {lake}.`sales`") == [(7,)]
    assert rows(db, f"TABLE {lake}.`sales/b.parquet`") == [(3,)]
    db.execute("CREATE OPERATOR ` (LEFTARG = int, RIGHTARG = int, FUNCTION = int4pl)")
    assert rows(db, "SELECT 1 ` 2 ` 3, 'cp.`x`'") == [(6, "cp.`x`")]
    db.execute("CREATE SEQUENCE storage; GRANT USAGE ON storage TO PUBLIC")
    assert rows(db, "SELECT has_sequence_privilege('pgmoor_nobody', 'storage', 'USAGE')") == [(True,)]


def test_writes_are_refused(db, lake):
    writes = "INSERT INTO {} (id) VALUES (1)", "UPDATE {} SET id = 1", "DELETE FROM {}", "TRUNCATE {}"
    for each in *writes, "COPY {} (id) FROM STDIN", "MERGE INTO {} USING (SELECT) s ON true WHEN MATCHED THEN DELETE":
        assert state(db, each.format(f"{lake}.`sales`")) == "25006"
    assert state(db, f"SELECT * FROM {lake}.`sales` AT (OFFSET => -1)") == "0A000"


def test_changes_show_at_once(db, direct, lake, root):
    db.execute(f"CREATE VIEW v AS SELECT * FROM {lake}.`sales`")
    write(root / "sales/c.parquet", {"id": [4], "note": ["new"]})
    assert rows(db, f"SELECT * FROM {lake}.`sales` WHERE id > 2 ORDER BY 1") == [(3, None), (4, "new")]
    assert rows(db, "SELECT * FROM v WHERE id > 3") == rows(direct, "SELECT * FROM v WHERE id > 3") == [(4,)]
    shutil.rmtree(root / "sales")
    assert state(db, f"TABLE {lake}.`sales`") == "42P01"


def test_transactions(db, lake, root):
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1")
    assert rows(db, f"SELECT count(*) FROM {lake}.`sales`") == [(3,)]
    write(root / "sales/c.parquet", {"id": [4]})
    assert rows(db, f"SELECT count(*) FROM {lake}.`sales`") == [(3,)]
    assert state(db, f"DROP STORAGE {lake}") == "25006"
    db.execute(f"ROLLBACK; BEGIN; DROP STORAGE {lake}; CREATE STORAGE {lake} '{root}2'; USE {lake}")
    assert rows(db, "TABLE `private.parquet`") == [(99,)]
    db.execute("ROLLBACK")
    assert rows(db, f"SELECT count(*) FROM {lake}.`sales`") == [(4,)]
    assert state(db, "TABLE `sales`") == "42P01"
    assert state(db, f"CREATE STORAGE {lake} '{root}'") == "42710"
    assert state(db, f"CREATE STORAGE other '{root}/none'") == "22023"
    db.execute(f"CREATE STORAGE IF NOT EXISTS {lake} '{root}'; DROP STORAGE IF EXISTS other")


def test_use_and_show_files(db, lake, root, schema):
    assert state(db, "SHOW FILES") == state(db, "USE nowhere") == "3F000"
    assert rows(db, f"USE {lake}.default") == [(True, f"Default schema changed to [{lake}]")]
    assert rows(db, "TABLE `sales/b.parquet`") == [(3,)]
    assert rows(db, "SHOW FILES") == [("sales", True, False, None, None)]
    expected = [(file.name, False, True, file.stat().st_size) for file in sorted((root / "sales").iterdir())]
    for place in "IN `sales`", f"FROM {lake}.`sales`":
        for binary in False, True:
            assert [row[:4] for row in rows(db, f"SHOW FILES {place}", binary=binary)] == expected
    assert state(db, "SHOW FILES IN `none`") == "58P01"
    db.execute("USE public")
    assert rows(db, "SELECT current_schema, current_setting('pgmoor.storage')") == [("public", "")]


def test_nothing_leads_out_of_the_root(db, lake, root):
    db.execute(f"CREATE VIEW v AS TABLE {lake}.`sales`")
    (root / "inside").symlink_to(root / "sales")
    assert rows(db, f"SELECT count(*) FROM {lake}.`inside`") == [(3,)]
    (root / "out").symlink_to(f"{root}2")
    (root / "sales/c.parquet").symlink_to(f"{root}2/private.parquet")
    dotted = "../root2", "sales/../../root2"
    for path in *dotted, "out", "out/private.parquet", "out/no*", "o*/no*", "**/no*", "sales", "sales/*", "/":
        error = failure(db, f"TABLE {lake}.`{path}`")
        assert error.sqlstate == "42501" and "private" not in error.diag.message_primary, path
    assert state(db, "TABLE v") == state(db, f"SHOW FILES IN {lake}.`out`") == "42501"
    assert [row[0] for row in rows(db, f"SHOW FILES IN {lake}")] == ["inside", "sales"]


@given(st.lists(st.sampled_from(["..", ".", "", "a", "*", "%2e%2e", "\n"]), max_size=6).map("/".join))
def test_a_path_stays_below_the_root(path):
    with suppress(SqlError):
        parts = Storage("s", 1, Location("s3://bucket/top")).locate(path).path.split("/")
        assert parts[0] == "top" and not {"..", ".", ""} & set(parts)


def test_the_samples_move_with_the_package():
    assert reinstalled(Location("/old/tpch", fence="/old")) == Location(f"{SAMPLES}/tpch", fence=SAMPLES)


@pytest.mark.parametrize("begin", ["SELECT", "BEGIN ISOLATION LEVEL REPEATABLE READ"])
@pytest.mark.parametrize("change", ["REVOKE USAGE ON STORAGE {} FROM {}", "DROP STORAGE {}"])
def test_losing_a_storage_takes_effect_at_once(db, lake, login, begin, change):
    user, query = login(), f"SELECT count(*) FROM {lake}.`sales`"
    assert state(user, query) == state(user, f"USE {lake}") == state(user, f"SHOW FILES IN {lake}") == "42501"
    db.execute(f"GRANT USAGE ON STORAGE {lake} TO {user.info.user}")
    assert state(user, f"GRANT USAGE ON STORAGE {lake} TO PUBLIC") == state(user, f"DROP STORAGE {lake}") == "42501"
    user.execute(f"CREATE VIEW v AS {query}; PREPARE p AS {query}")
    [(hidden,)] = rows(db, r"SELECT substring(pg_get_viewdef('v') FROM 'pgmoor_hidden\.\w+')")
    queries = "EXECUTE p", "TABLE v", f"SELECT count(*) FROM {hidden}", query
    assert state(user, f"TABLE {hidden}_rows") == "42501"
    user.execute(begin)
    for each in queries:
        assert rows(user, each, prepare=True) == [(3,)]
    db.execute(change.format(lake, user.info.user))
    for each in queries:
        with pytest.raises(psycopg.Error, match=f"{lake}") as caught, user.transaction():
            user.execute(each, prepare=True)
        assert caught.value.sqlstate == ("42501" if "REVOKE" in change else "42P01")


def test_a_grant_ends_with_its_role(db, moor, lake):
    role = fresh_name("role")
    create = f"CREATE ROLE {role} LOGIN PASSWORD 'pw'"
    db.execute(f"{create}; GRANT USAGE ON STORAGE {lake} TO {role}")
    assert state(db, f"DROP ROLE {role}") == "2BP01"
    db.execute(f"DROP OWNED BY {role}; DROP ROLE {role}; {create}")
    with psycopg.connect(moor.url_for(role, "pw")) as user:
        assert state(user, f"TABLE {lake}.`sales`") == "42501"


def test_object_storage(db, cluster, login, root, s3):
    owner, name = login("pgmoor_attacher"), fresh_name("bucket")
    url = s3.upload(root, name)
    assert state(owner, f"CREATE STORAGE {name} '{root}'") == "42501"
    assert state(login(), f"CREATE STORAGE {name} '{url}' CONNECTION = ({s3.connection})") == "42501"
    db.execute(f"ALTER ROLE {owner.info.user} SET log_statement = 'all'")
    with psycopg.connect(owner.info.dsn, password="pw", autocommit=True) as logged:
        logged.execute(f"CREATE STORAGE {name} '{url}' CONNECTION = ({s3.connection})")
    for path in "sales", "sales/*.parquet", "/":
        assert rows(owner, f"SELECT sum(id) FROM {name}.`{path}`") == [(6,)]
    assert [row[:2] for row in rows(owner, f"SHOW FILES IN {name}")] == [("sales", True)]
    assert [row[0] for row in rows(owner, f"SHOW FILES IN {name}.sales")] == ["a.parquet", "b.parquet"]
    shown = str(rows(owner, "SHOW STORAGES"))
    assert url in shown and s3.secret not in shown + cluster.log.read_text()

    table = Source(s3, "population")
    owner.execute(f"CREATE STORAGE {name}_all '{s3.url()}' CONNECTION = ({s3.connection})")
    assert result(owner.execute(f"TABLE {name}_all.`{table.url.removeprefix(s3.url())}`")) == answer(table.expected)
    owner.execute(f"DROP STORAGE {name}; DROP STORAGE {name}_all")
    db.execute("SELECT FROM cp.`tpch/regio?.parquet`")  # a new name brings the next sweep forward
    kept = f"SELECT 1 FROM pgmoor.sources WHERE starts_with(location, '{url}')"
    wait_until(lambda: not rows(db, kept), 10)


def test_a_dump_keeps_storages_grants_and_views(cluster, start_moor, root):
    first, role, url = start_moor(), fresh_name("role"), cluster.create_database()
    with psycopg.connect(first.url, autocommit=True) as db:
        db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'; CREATE STORAGE s '{root}'")
        db.execute(f"GRANT USAGE ON STORAGE s TO {role}; CREATE VIEW v AS TABLE cp.`tpch/nation.parquet`")
    dump = subprocess.check_output([cluster.bin / "pg_dump", first.direct_url])
    subprocess.check_output([cluster.bin / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", url], input=dump)
    second = start_moor(url)
    with psycopg.connect(second.url_for(role, "pw")) as user, psycopg.connect(second.url) as db:
        assert rows(user, "SELECT sum(id) FROM s.`sales`") == [(6,)]
        assert rows(db, "SELECT count(*) FROM v") == [(25,)]
        assert state(user, "SHOW FILES IN dfs") == "42501"
