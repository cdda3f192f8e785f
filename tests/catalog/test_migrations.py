"""What a released pgmoor stored opens whole, in the same schema that a new installation gets."""

import asyncio
import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest
from support.lake import write
from support.servers import Moor

from pgmoor import SqlError
from pgmoor.catalog import install

NOTES = [("a",), ("b",)]


@pytest.fixture(scope="module")
def fresh(cluster):
    """A new installation, which also makes the cluster's roles."""
    asyncio.run(install.install(url := cluster.create_database()))
    with psycopg.connect(url) as connection:
        if connection.execute("SELECT to_regrole('upgraded_reader')").fetchone() == (None,):
            connection.execute("CREATE ROLE upgraded_reader")
    return url


@pytest.fixture
def released(cluster, fresh, tmp_path):
    write(tmp_path / "lake/sales.parquet", {"Id": [1, 2], "note": ["a", "b"]})
    script = (Path(__file__).parent / "fixtures/version_2.sql").read_text().replace("@FOLDER@", str(tmp_path))
    with psycopg.connect(url := cluster.create_database()) as connection:
        connection.execute(script)
    return url


def write_released_home(home):
    """As a killed server of that release leaves it."""
    files = {
        "pgmoor.toml": b'cache_size = "1GB"\nallow_endpoint = ["minio.internal:9000"]\n',
        "port": b"5440",
        "server.lock": b"",
        "cache/ledger": bytes(8),
        "cache/objects/copies-99999999/local_copy_0123456789ab": b"outdated",
    }
    for name, content in files.items():
        (home / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / name).write_bytes(content)


def definitions(cluster, url):
    command = [cluster.bin / "pg_dump", "--schema-only", "--schema=pgmoor", "--schema=sys", url]
    dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [line for line in dump.splitlines() if "restrict " not in line]


def test_a_released_database_and_home_folder_open_whole(released, tmp_path):
    write_released_home(tmp_path / "home")
    moor = Moor(tmp_path, released)
    try:
        with psycopg.connect(moor.url, autocommit=True) as db:
            tables = ("sales", "listed", "declared", "notes", "filed", "latest")
            for name in (*tables, "lake.`sales.parquet`", "pond.`sales.parquet`"):
                assert db.execute(f"SELECT note FROM {name} ORDER BY 1").fetchall() == NOTES
            assert [row[0] for row in db.execute("SHOW CONNECTIONS")] == ["prod"]

            db.execute("SET ROLE upgraded_reader")
            for name in ("sales", "lake.`sales.parquet`"):
                assert db.execute(f"SELECT note FROM {name} ORDER BY 1").fetchall() == NOTES
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                db.execute("SELECT id FROM sales")
            db.execute("RESET ROLE")

            db.execute("ALTER FOREIGN TABLE declared ADD COLUMN id bigint")
            assert db.execute("SELECT sum(id) FROM declared").fetchone() == (3,)
            for statement in ("DROP TABLE sales CASCADE", "DROP CONNECTION prod", "DROP STORAGE lake"):
                db.execute(statement)
    finally:
        moor.stop()
    assert not list(moor.home.glob("cache/objects/copies-*"))


def test_an_upgraded_schema_is_a_new_one_and_has_no_use_for_the_old_key(cluster, fresh, released):
    assert "run_signed" in "".join(definitions(cluster, released))
    asyncio.run(install.install(released))
    assert definitions(cluster, released) == definitions(cluster, fresh)
    assert "run_signed" not in "".join(definitions(cluster, released))
    with psycopg.connect(released) as connection:
        assert connection.execute("TABLE pgmoor.installation").fetchall() == [(3,)]


def test_a_migration_that_fails_changes_nothing(cluster, released, tmp_path, monkeypatch):
    folder = tmp_path / "migrations"
    shutil.copytree(install.MIGRATIONS, folder)
    (last := folder / "99").mkdir()
    (last / "a.sql").write_text("DROP TABLE pgmoor.table_aliases CASCADE; SELECT 1 / 0")
    monkeypatch.setattr(install, "MIGRATIONS", folder)
    before = definitions(cluster, released)
    with pytest.raises(SqlError, match="division by zero"):
        asyncio.run(install.install(released))
    assert definitions(cluster, released) == before
    with psycopg.connect(released) as connection:
        assert connection.execute("SELECT version FROM pgmoor.installation").fetchone() == (2,)
