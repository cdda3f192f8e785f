"""What an earlier pgmoor stored opens whole, in the same schema that a new installation gets."""

import asyncio
import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest
from support.lake import write

from pgmoor import SqlError
from pgmoor.catalog import install


@pytest.fixture
def version_1(cluster, moor, tmp_path):
    """`moor` has made the cluster's roles."""
    write(tmp_path / "lake/sales.parquet", {"Id": [1, 2], "note": ["a", "b"]})
    script = (Path(__file__).parent / "fixtures/version_1.sql").read_text().replace("@FOLDER@", str(tmp_path))
    with psycopg.connect(url := cluster.create_database()) as connection:
        connection.execute(script)
    return url


def definitions(cluster, url):
    command = [
        cluster.bin / "pg_dump",
        "--schema-only",
        "--schema=pgmoor",
        "--exclude-table=pgmoor.storage_[0-9]*",
        url,
    ]
    dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [line for line in dump.splitlines() if "restrict " not in line]


def test_version_1_opens_whole(cluster, version_1, start_moor):
    with psycopg.connect(start_moor(version_1).url, autocommit=True) as db:
        for name in ("sales", "notes", "latest", "lake.`sales.parquet`", "pond.`sales.parquet`"):
            assert db.execute(f"SELECT note FROM {name} ORDER BY 1").fetchall() == [("a",), ("b",)]
        assert [row[0] for row in db.execute("SHOW CONNECTIONS")] == ["prod"]
    asyncio.run(install.install(fresh := cluster.create_database()))
    assert definitions(cluster, version_1) == definitions(cluster, fresh)


def test_a_migration_that_fails_changes_nothing(cluster, version_1, tmp_path, monkeypatch):
    folder = tmp_path / "migrations"
    shutil.copytree(install.MIGRATIONS, folder)
    (last := folder / "99").mkdir()
    (last / "a.sql").write_text("DROP TABLE pgmoor.table_aliases CASCADE; SELECT 1 / 0")
    monkeypatch.setattr(install, "MIGRATIONS", folder)
    before = definitions(cluster, version_1)
    with pytest.raises(SqlError, match="division by zero"):
        asyncio.run(install.install(version_1))
    assert definitions(cluster, version_1) == before
    with psycopg.connect(version_1) as connection:
        assert connection.execute("SELECT version FROM pgmoor.installation").fetchone() == (1,)
