"""ATTACH TABLE on object storage: connections, rights and secrets."""

import psycopg
import pytest
from psycopg import errors
from support.formats.databend import answer, result
from support.lake import write
from support.servers import Moor, fresh_name

import pgmoor
from pgmoor.server.postgres import private_postgres


def sqlstate(connection, sql, **options):
    with pytest.raises(psycopg.Error) as caught:
        connection.execute(sql, **options)
    return caught.value.sqlstate


def test_databends_examples(db, s3, source, schema):
    table = source("population")
    clause = f"""'{table.url}' CONNECTION = (
      REGION='us-east-2',
      AWS_KEY_ID = '{s3.key_id}',
      AWS_SECRET_KEY = '{s3.secret}', ENDPOINT_URL = '{s3.endpoint}'
    );"""
    db.execute(f"ATTACH TABLE population_all_columns {clause}")
    db.execute(f"ATTACH TABLE population_only (city, population) {clause}", prepare=True)
    assert result(db.execute("TABLE population_all_columns")) == answer(table.expected)
    assert result(db.execute("TABLE population_only")) == result(
        db.execute("SELECT city, population FROM population_all_columns")
    )
    shown = f"access_key_id = '***', endpoint_url = '{s3.endpoint}', region = 'us-east-2', secret_access_key = '***'"
    text = f"""ATTACH TABLE "{schema}"."population_only" ("city", "population") '{table.url}' CONNECTION = ({shown})"""
    assert db.execute("SHOW CREATE TABLE population_only").fetchall() == [("population_only", text)]
    for write_to in "INSERT INTO {} DEFAULT VALUES", "UPDATE {} SET city = ''", "DELETE FROM {}", "TRUNCATE {}":
        assert sqlstate(db, write_to.format("population_only")) == "25006"
    assert sqlstate(db, "MERGE INTO population_only USING (SELECT) s ON true WHEN MATCHED THEN DELETE") == "25006"
    assert sqlstate(db, "COPY population_only FROM STDIN") == "25006"
    assert {request.method for request in s3.requests} <= {"GET", "HEAD"}


def test_who_may_attach_and_see(s3, source, login, tmp_path):
    table, stranger, attacher = source("population"), login(), login("pgmoor_attacher")
    assert sqlstate(stranger, f"ATTACH TABLE t {table.clause}") == "42501"
    assert sqlstate(stranger, f"CREATE CONNECTION c STORAGE_TYPE = 's3' {s3.connection}") == "42501"
    role = f"'{table.url}' CONNECTION = (ENDPOINT_URL = '{s3.endpoint}' REGION = 'us-east-1' ROLE_ARN = 'arn:x')"
    for location in f"'{tmp_path}'", f"'fs://{tmp_path}'", role:
        assert sqlstate(attacher, f"ATTACH TABLE t {location}") == "42501"
    assert not [request for request in s3.requests if request.key.startswith(table.folder)]
    attacher.execute(f"ATTACH TABLE t {table.clause}")
    assert result(attacher.execute("TABLE t")) == answer(table.expected)
    listing = "SELECT table_name, format, location, attached_by FROM pgmoor.attached_tables"
    listing += " WHERE table_schema = current_schema"
    assert attacher.execute(listing).fetchall() == [("t", "fuse", table.url, attacher.info.user)]
    assert stranger.execute(listing).fetchall() == []
    assert sqlstate(stranger, "SHOW CREATE TABLE t") == "42501"
    everything = login("pg_read_all_data")
    for name in "sources", "secrets":
        assert sqlstate(attacher, f"TABLE pgmoor.{name}") == "42501"
        assert everything.execute(f"TABLE pgmoor.{name}").fetchall() == []


def test_named_connections(db, s3, source, login):
    table, name = source("population"), fresh_name("lake")
    owner, other = login("pgmoor_attacher"), login("pgmoor_attacher")
    create = f"CONNECTION {name} STORAGE_TYPE = 's3' {s3.connection}"
    attach = f"ATTACH TABLE t '{table.url}' CONNECTION = (CONNECTION_NAME = '{name}')"
    owner.execute(f"BEGIN; CREATE {create}; {attach}; ROLLBACK")
    assert owner.execute("SHOW CONNECTIONS").fetchall() == []
    owner.execute(f"CREATE {create}; CREATE {create.replace(name, 'IF NOT EXISTS ' + name)}")
    [row] = owner.execute("SHOW CONNECTIONS").fetchall()
    assert row[:2] == (name, "s3") and "secret_access_key = '***'" in row[2]
    assert db.execute(f"DESC CONNECTION {name}", prepare=True).fetchall() == [row]
    assert other.execute("SHOW CONNECTIONS").fetchall() == []
    for sql, expected in {
        attach: "42704",
        f"DROP CONNECTION {name}": "42704",
        f"CREATE {create}": "42710",
        f"CREATE OR REPLACE {create}": "42501",
        "CREATE CONNECTION c STORAGE_TYPE = 's3' COLOUR = 'red'": "22023",
    }.items():
        assert sqlstate(other, sql) == expected, sql
    assert sqlstate(owner, attach[:-1] + " REGION = 'x')") == sqlstate(owner, attach.replace("s3:", "obs:")) == "22023"
    owner.execute(attach)
    owner.execute(f"CREATE OR REPLACE {create.replace('us-east-1', 'eu-west-1')}")
    assert "eu-west-1" in owner.execute(f"DESCRIBE CONNECTION {name}").fetchone()[2]
    owner.execute(f"DROP CONNECTION {name}; DROP CONNECTION IF EXISTS {name}")
    assert result(owner.execute("TABLE t")) == answer(table.expected)


def test_the_cache(db, direct, source, login):
    db.execute(f"ATTACH TABLE t {source('population').clause}; TABLE t")
    assert direct.execute("SELECT pgmoor.cache_size()").fetchone()[0] > 0
    assert sqlstate(login("pgmoor_attacher"), "SELECT pgmoor.clear_cache()") == "42501"
    assert login("pgmoor_admin").execute("SELECT pgmoor.clear_cache() > 0, pgmoor.cache_size()").fetchone() == (True, 0)


def test_no_log_has_a_secret(s3, source, tmp_path_factory):
    table = source("population")
    settings = {"log_statement": "all", "log_min_messages": "info", "log_min_error_statement": "info", "fsync": "off"}
    settings |= {"log_parameter_max_length": "-1", "log_parameter_max_length_on_error": "-1"}
    with private_postgres(tmp_path_factory.mktemp("logged") / "postgres", settings) as postgres:
        moor = Moor(tmp_path_factory.mktemp("moor"), postgres.url)
        try:
            with psycopg.connect(moor.url, autocommit=True) as db:
                db.execute(f"SELECT 'marker'; ATTACH TABLE t {table.clause}; TABLE t")
                assert "ERROR" not in postgres.log.read_text()
                db.execute(f"CREATE CONNECTION c STORAGE_TYPE = 's3' {s3.connection}", prepare=True)
                db.execute(f"ATTACH TABLE u '{table.url}' CONNECTION = (CONNECTION_NAME = 'c')")
                said = repr(db.execute("EXPLAIN (ANALYZE, VERBOSE) TABLE u AT (OFFSET => 1e9)").fetchall())
                for mistake in [
                    f"ATTACH TABLE t {table.clause}",
                    f"ATTACH TABLE v {table.clause} READ_ONLY",
                    f"ATTACH TABLE v {table.clause.replace(s3.secret, s3.secret + 'x')}",
                    f"ATTACH TABLE v {table.clause}; SELEC 1",
                    f"ATACH TABLE v {table.clause}",
                    f"TABLE t ATTACH TABLE v {table.clause}",
                    f"CREATE CONECTION d STORAGE_TYPE = 's3' {s3.connection}",
                ]:
                    for prepare in False, True:
                        with pytest.raises(psycopg.Error) as caught:
                            db.execute(mistake, prepare=prepare)
                        said += caught.value.diag.message_primary + str(caught.value.diag.message_detail)
        finally:
            moor.stop()
        said += postgres.log.read_text() + moor.log.read_text()
    assert "marker" in said and "COPY pgmoor.sources" in said
    assert s3.secret not in said and s3.secret.encode().hex() not in said


def test_a_relative_path_is_the_clients(moor, schema, tmp_path, monkeypatch):
    write(tmp_path / "near.parquet", {"id": [7]})
    with pgmoor.connect(moor.url) as database:
        monkeypatch.chdir(tmp_path)
        database.sql(f"ATTACH TABLE {schema}.near 'near.parquet'")
    with psycopg.connect(moor.url) as db:
        assert db.execute(f"TABLE {schema}.near").fetchall() == [(7,)]


def test_a_malformed_script_runs_no_part(db, sales):
    with pytest.raises(errors.SyntaxError):
        db.execute(f"ATTACH TABLE t '{sales}'; COMMIT; SELEC 1")
    assert db.execute("SELECT to_regclass('t')").fetchone() == (None,)
