"""Unusual and bad Parquet files through the gateway and its workers."""

from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
from support.lake import write

SPLIT = {"use_dictionary": False, "column_encoding": {"price": "BYTE_STREAM_SPLIT"}}


def prices(count):
    return {"n": range(count), "price": pa.array(range(count)).cast(pa.decimal128(25, 2))}


@pytest.mark.parametrize("remote", [False, True], ids=["local", "s3"])
def test_undecodable_files(db, direct, s3, tmp_path, remote):
    write(tmp_path / "a.parquet", prices(1000), row_group_size=300, **SPLIT)
    write(tmp_path / "b.parquet", prices(3))
    location = f"'{tmp_path}'"
    if remote:
        s3.upload(tmp_path, tmp_path.name)
        location = f"'{s3.url(tmp_path.name)}/' CONNECTION = ({s3.connection})"
    db.execute(f"ATTACH TABLE t {location}")
    for connection in (db, direct):
        assert connection.execute("SELECT sum(price) FROM t WHERE n < 900").fetchall() == [(Decimal(404_553),)]
    joined = "SELECT count(*) FROM t a JOIN t b USING (price)"
    assert db.execute(joined).fetchall() == [(1009,)]
    assert db.execute(f"EXPLAIN ANALYZE {joined}").fetchall()


def test_a_damaged_page_of_an_undecodable_file_is_named(db, tmp_path):
    path = write(tmp_path / "a.parquet", prices(1000), **SPLIT)
    path.write_bytes(b"PAR1" + b"\xff" * 64 + path.read_bytes()[68:])
    db.execute(f"ATTACH TABLE t '{path}'")
    with pytest.raises(psycopg.errors.DataCorrupted, match=r"a\.parquet"):
        db.execute("TABLE t")


def test_bad_files_leave_the_rest_readable(db, tmp_path):
    db.execute(f"ATTACH TABLE secret '{Path(__file__).with_name('encrypted_column.parquet')}'")
    assert db.execute("SELECT sum(id) FROM secret").fetchall() == [(3,)]
    with pytest.raises(psycopg.DataError, match='"salary" is encrypted'):
        db.execute("TABLE secret")
    write(tmp_path / "day=1/a.parquet", {"x": [1]})
    write(tmp_path / "day=2/a.parquet", {"x": [2]}).write_bytes(b"PAR1 cut short")
    db.execute(f"ATTACH TABLE t '{tmp_path}'")
    assert db.execute("SELECT sum(x) FROM t WHERE day = 1").fetchall() == [(1,)]
    with pytest.raises(psycopg.errors.DataCorrupted, match="day=2"):
        db.execute("SELECT count(*) FROM t")
