"""A pushed-down result comes as Arrow, and must read the same as PostgreSQL's text for the same rows."""

import datetime as dt
from decimal import Decimal

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support.servers import fresh_name

import pgmoor

COLUMNS = {
    "id": ("int4", pa.int32(), [1, 2, 3]),
    "big": ("int8", pa.int64(), [2**63 - 1, -(2**63), None]),
    "flag": ("bool", pa.bool_(), [True, False, None]),
    "single": ("float4", pa.float32(), [0.1, float("inf"), None]),
    "money": ("numeric(10,2)", pa.decimal128(10, 2), [Decimal("1.50"), Decimal("-0.01"), None]),
    "words": ("text", pa.string(), ["é", "", None]),
    "blob": ("bytea", pa.binary(), [b"\0\xff", b"", None]),
    "day": ("date", pa.date32(), [dt.date(1, 1, 1), dt.date(2024, 2, 29), None]),
    "wall": ("timestamp", pa.timestamp("us"), [dt.datetime(2024, 3, 10, 2, 30), dt.datetime(1900, 1, 1), None]),
    "instant": ("timestamptz", pa.timestamp("us", "UTC"), [dt.datetime(2024, 7, 1, tzinfo=dt.UTC), None, None]),
}


@pytest.fixture(scope="module")
def routes(moor, plain_url, tmp_path_factory):
    """The same rows as a table `t`: attached, and in plain PostgreSQL."""
    path = tmp_path_factory.mktemp("route") / "t.parquet"
    pq.write_table(pa.table({name: pa.array(values, kind) for name, (_, kind, values) in COLUMNS.items()}), path)
    schema = fresh_name("route")
    with pgmoor.connect(moor.url) as pushed, pgmoor.connect(plain_url) as plain:
        for db in pushed, plain:
            db.sql(f"CREATE SCHEMA {schema}; SET search_path = {schema}")
        pushed.sql(f"ATTACH TABLE t '{path}'")
        plain.sql(f"CREATE TABLE t ({', '.join(f'{name} {column[0]}' for name, column in COLUMNS.items())})")
        with psycopg.connect(plain_url) as loader, loader.cursor().copy(f"COPY {schema}.t FROM STDIN") as copy:
            for row in zip(*(column[2] for column in COLUMNS.values()), strict=True):
                copy.write_row(row)
        yield pushed, plain


@pytest.mark.parametrize(
    ("query", "params"),
    [
        ("SELECT * FROM t ORDER BY id", None),
        ("SELECT * FROM t WHERE id > $1", [5]),
        ("SELECT id, id, words FROM t WHERE id = %s", [1]),
        ("SELECT count(*), sum(big), sum(money), min(day) FROM t", None),
    ],
)
def test_both_routes_agree(routes, query, params):
    pushed, plain = (db.sql(query, params) for db in routes)
    assert pushed._text is None, "the result did not come as Arrow"
    assert repr(pushed.fetchall()) == repr(plain.fetchall())
    assert pushed.arrow() == plain.arrow()
    assert (pushed.columns, pushed.rowcount, pushed.status) == (plain.columns, plain.rowcount, plain.status)


def test_chunks_of_different_widths_make_one_column(routes, tmp_path):
    """Each chunk is narrowed by itself, and the squares outgrow 32 bits on the way."""
    pushed, _ = routes
    numbers = pa.array(range(400_000))
    days = pc.multiply(numbers, 2).cast(pa.int32()).view(pa.date32())
    squares = pc.multiply(numbers, pc.negate(numbers))
    money = squares.cast(pa.decimal128(22, 3)).cast(pa.decimal128(18, 3))
    expected = pa.table({"square": squares, "day": days, "money": money})
    pq.write_table(expected, path := tmp_path / "squares.parquet")
    pushed.sql(f"ATTACH TABLE squares '{path}'")
    found = pushed.sql("SELECT * FROM squares").arrow()
    assert found["day"].num_chunks > 1
    assert found.sort_by("day") == expected
