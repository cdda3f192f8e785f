"""Tables that deltalake writes, and their history."""

import os
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from psycopg import errors
from support.oracle import explain
from support.servers import fresh_name, with_login

VALUES = {
    "b": (pa.bool_(), [True, False]),
    "i": (pa.int64(), [-(2**63), 2**63 - 1]),
    "f": (pa.float64(), [-0.5, float("inf")]),
    "n": (pa.decimal128(38, 0), [Decimal(10**30 + 1), Decimal(2**53 + 1)]),
    "m": (pa.decimal128(20, 10), [Decimal("1234567890.0123456789"), Decimal("0.0000000001")]),
    "s": (pa.string(), ["a b/c=%20'[*]é", "z" * 100]),
    "d": (pa.date32(), [date(1, 1, 1), date(9999, 12, 31)]),
    "z": (
        pa.timestamp("us", "UTC"),
        [datetime(1969, 12, 31, 23, 59, 59, 999, UTC), datetime(2024, 1, 1, 0, 0, 0, 999, UTC)],
    ),
    "t": (pa.timestamp("us"), [datetime(1969, 12, 31, 23, 59, 59, 999), datetime(2024, 1, 1, 0, 0, 0, 999)]),
}


def numbers(*values):
    return pa.table({"id": pa.array(values, pa.int64())})


@pytest.mark.parametrize("partitioned", [False, True])
def test_statistics_and_partitions_lose_no_row(db, rows, tmp_path, partitioned):
    data = pa.table({"id": [0, 1, 2]} | {name: pa.array([*each, None], kind) for name, (kind, each) in VALUES.items()})
    for row in range(3):
        write_deltalake(tmp_path, data.slice(row, 1), mode="append", partition_by=[*VALUES] if partitioned else None)
    db.execute(f"ATTACH TABLE t '{tmp_path}'; SET TimeZone = 'UTC'")
    assert rows(f"SELECT {', '.join(data.column_names)} FROM t") == [tuple(row.values()) for row in data.to_pylist()]
    for name, (_, values) in VALUES.items():
        assert rows(f"SELECT id FROM t WHERE {name} IS NULL") == [(2,)]
        for row, value in enumerate(values):
            assert rows(f"SELECT id FROM t WHERE {name} = %s", [value]) == [(row,)], name
    for condition in "i > 0", "d > '2000-01-01'", "z > '2000-01-01'", "t > '2000-01-01'", "s = 'zz' || repeat('z', 98)":
        assert "Files Pruned: 2" in explain(db, f"SELECT id FROM t WHERE {condition}", "ANALYZE")


def test_changes_show_at_once(db, rows, tmp_path):
    write_deltalake(tmp_path, numbers(1, 2, 3), description="Numbers")
    db.execute(f"ATTACH TABLE t '{tmp_path}'")
    assert db.execute("SELECT obj_description('t'::regclass)").fetchone() == ("Numbers",)
    DeltaTable(tmp_path).delete("id = 2")
    assert rows("TABLE t") == [(1,), (3,)]
    write_deltalake(tmp_path, pa.table({"id": [4], "Tags": [["x"]]}), mode="append", schema_mode="merge")
    expected = [(1, None), (3, None), (4, ["x"])]
    assert rows("SELECT id, tags FROM t") == expected
    table = DeltaTable(tmp_path)
    table.optimize.compact()
    table.create_checkpoint()
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    for commit in tmp_path.glob("_delta_log/*.json"):
        commit.unlink()
    assert rows("TABLE t") == expected
    assert rows("SELECT snapshot_id FROM pgmoor.snapshots('t')") == [("3",)]


def test_a_table_made_anew(db, rows, tmp_path):
    write_deltalake(tmp_path / "t", numbers(1))
    db.execute(f"ATTACH TABLE t '{tmp_path}/t'")
    assert rows("TABLE t") == [(1,)]
    shutil.rmtree(tmp_path / "t")
    write_deltalake(tmp_path / "t", numbers(2))
    assert rows("TABLE t") == [(2,)]


def test_versions(db, rows, tmp_path):
    for version in range(12):
        write_deltalake(tmp_path, numbers(version), mode="overwrite")
        os.utime(tmp_path / f"_delta_log/{version:020}.json", (0, version * 86400))
        if version == 5:
            DeltaTable(tmp_path).create_checkpoint()
    db.execute(f"ATTACH TABLE t '{tmp_path}'")
    points = {"VERSION => 0": 0, "VERSION => 1": 1, "SNAPSHOT => '1'": 1, "VERSION => 2 + 5": 7}
    for point, version in (points | {"TIMESTAMP => '1970-01-04 12:00Z'": 3}).items():
        assert rows(f"SELECT * FROM t AT ({point})") == [(version,)]
    assert rows("SELECT * FROM t AT (VERSION => %s)", [10]) == [(10,)]
    listed = db.execute(
        "SELECT snapshot_id, parent_id, timestamp, is_current, details->>'operation' FROM pgmoor.snapshots('t')"
    )
    assert listed.fetchall() == [
        (str(n), str(n - 1) if n else None, datetime(1970, 1, 1 + n, tzinfo=UTC), n == 11, "WRITE")
        for n in range(11, -1, -1)
    ]
    for version in range(3):
        (tmp_path / f"_delta_log/{version:020}.json").unlink()
    for point in "VERSION => 4", "VERSION => 12", "SNAPSHOT => '1'":
        with pytest.raises(errors.InvalidParameterValue, match="no historical data"):
            db.execute(f"SELECT * FROM t AT ({point})")


def test_files_and_who_may_list_them(moor, db, direct, schema, tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"id": [1, 2, 3], "k": ["a", "a", None]}), partition_by="k")
    pq.write_table(numbers(1), tmp_path / "p.parquet")
    db.execute(f"ATTACH TABLE t '{tmp_path}/t'; ATTACH TABLE p '{tmp_path}/p.parquet'; CREATE TABLE local ()")
    (null,), (a,) = (tmp_path.glob(f"t/k={start}*/*.parquet") for start in "_a")
    for connection in db, direct:
        assert connection.execute("SELECT * FROM pgmoor.files('t') ORDER BY row_count").fetchall() == [
            (str(null), null.stat().st_size, 1, 0, {"k": None}),
            (str(a), a.stat().st_size, 2, 0, {"k": "a"}),
        ]
    assert db.execute("SELECT path, row_count FROM pgmoor.files('p')").fetchall() == [(f"{tmp_path}/p.parquet", 1)]
    assert db.execute("SELECT timestamp, is_current FROM pgmoor.snapshots('p')").fetchall() == [(None, True)]
    role = fresh_name("role")
    direct.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'x'; GRANT USAGE ON SCHEMA {schema} TO {role}")
    direct.execute(f"GRANT SELECT (id) ON t TO {role}")
    with psycopg.connect(with_login(moor.url, role, "x"), autocommit=True) as stranger:
        assert stranger.execute("TABLE pgmoor.inventories").fetchall() == []
        for function in "files", "snapshots":
            with pytest.raises(errors.InsufficientPrivilege):
                stranger.execute(f"SELECT FROM pgmoor.{function}('{schema}.t')")
            with pytest.raises(errors.WrongObjectType):
                db.execute(f"SELECT FROM pgmoor.{function}('local')")
