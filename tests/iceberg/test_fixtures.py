"""Tables from DuckDB's test data, against what its Iceberg extension read."""

import os
from pathlib import Path

import pytest
from support import shared
from support.oracle import answer, unordered

from pgmoor.sql.quoting import identifier

ROOT = Path(os.environ.get("PGMOOR_ICEBERG_TABLES") or shared("fixtures", "iceberg"))
TABLES = sorted(path.parent for path in ROOT.rglob("expected.parquet"))


@pytest.mark.parametrize("folder", TABLES, ids=lambda folder: folder.name)
def test_table_gives_its_expected_values(db, direct, folder):
    db.execute(f"ATTACH TABLE lake '{folder}'")
    db.execute(f"ATTACH TABLE expected '{folder}/expected.parquet'")
    names = [column.name for column in db.execute("SELECT * FROM lake LIMIT 0").description]  # DuckDB renames clashes
    db.execute(f"CREATE TABLE plain ({', '.join(map(identifier, names))}) AS SELECT * FROM expected")
    if "equality_delete_cross_partition" in folder.parts:
        # DuckDB 1.5.5 deletes across partitions. The specification keeps this row, as does that table's own test.
        db.execute("INSERT INTO plain VALUES (1, 100, 'p1-k100')")

    def check(template, params=None, connection=db):
        wanted = unordered(answer(direct, template.format("plain"), params))
        assert wanted.sqlstate is None
        assert unordered(answer(connection, template.format("lake"), params)) == wanted, (template, params)

    for connection in (db, direct):
        check("SELECT * FROM {}", connection=connection)
        check("SELECT count(*) FROM {}", connection=connection)
    for column in direct.execute("SELECT * FROM plain").description:
        name = identifier(column.name)
        check(f"SELECT * FROM {{}} WHERE {name} IS NULL")
        check(f"SELECT count(*) FROM {{}} WHERE {name} IS NOT NULL")
        found = direct.execute(
            f"SELECT {name}::text FROM plain WHERE {name} IS NOT NULL ORDER BY plain.{name}"
        ).fetchall()
        for operator in ("=", "<", ">=") if found else ():
            check(f"SELECT * FROM {{}} WHERE {name} {operator} $1", found[len(found) // 2])
