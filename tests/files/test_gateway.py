"""Folders and text files through the gateway. Expected rows are those that PyArrow wrote or reads."""

import gzip
import json
import os
import time
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from psycopg import sql
from psycopg.types.json import Jsonb
from support import SHARED, shared
from support.lake import snapshot_of, write
from support.oracle import explain, level
from support.servers import fresh_name

from pgmoor.lake.pruning import prune
from pgmoor.lake.snapshot import Bound

SAVED = Path(__file__).with_name("saved")
# The variable can name the data folder of a whole checkout of apache/parquet-testing.
PUBLIC = sorted(Path(os.environ.get("PGMOOR_PARQUET_TESTING", SHARED / "fixtures/parquet")).glob("*.parquet"))


def rows(connection, query, *params):
    return connection.execute(query, params or None).fetchall()


def test_hive_partitions_are_typed_and_prune(db, direct, tmp_path):
    tags = ["NULL", "", None, "a/b=c %é'", "x"]
    columns = {
        "id": range(5),
        "Year": [2023, 2024, None, -1, 2024],
        "tag": tags,
        "zip": ["007", "1", "1", "1", "1"],
        "day": [date(2024, 1, n + 1) for n in range(5)],
        "at": [datetime(2024, 1, 1, n) for n in range(5)],
        "ok": [True, False, True, True, None],
        "rate": [Decimal(f"{n}.50") for n in range(5)],
    }
    table = pa.table(columns)
    ds.write_dataset(table, tmp_path, format="parquet", partitioning=[*columns][1:], partitioning_flavor="hive")
    expected = list(zip(*columns.values(), strict=True))
    db.execute(f"ATTACH TABLE t '{tmp_path}'; ATTACH TABLE g '{tmp_path}/Year=202*/**/*.parquet'")
    assert rows(db, "TABLE t ORDER BY id") == rows(direct, "TABLE t ORDER BY id") == expected
    assert rows(db, "SELECT year, count(*) FROM g GROUP BY 1 ORDER BY 1") == [(2023, 1), (2024, 2)]
    for position, name in enumerate(columns):
        for value in {row[position] for row in expected}:
            condition, params = (f"{name} IS NULL", ()) if value is None else (f"{name} = %s", (value,))
            found = rows(db, f"SELECT id FROM t WHERE {condition} ORDER BY id", *params)
            assert found == [row[:1] for row in expected if row[position] == value]
    bounds = Bound("year", "=", ("2024",)), Bound("tag", "is null"), Bound("day", ">", ("2024-01-02",))
    assert [len(prune(snapshot_of(tmp_path), [bound])) for bound in bounds] == [2, 1, 3]
    write(tmp_path / "Year=later/0.parquet", {"id": [9]})
    assert rows(db, "SELECT year, tag FROM t WHERE id = 9") == [("later", None)]


def test_a_key_may_be_in_the_file_the_path_or_both(db, tmp_path):
    write(tmp_path / "0.parquet", {"id": [0], "K": pa.array([5], pa.int32())})
    write(tmp_path / "k=6/0.parquet", {"id": [1]})
    write(tmp_path / "k=7/0.parquet", {"id": [2], "k": [8]})
    db.execute(f"ATTACH TABLE t '{tmp_path}'")
    assert rows(db, "TABLE t ORDER BY id") == [(0, 5), (1, 6), (2, 8)]


def test_drills_columns(db, tmp_path):
    for number, name in enumerate(["p/2024/q1/a.parquet", "p/2025/b.parquet", "p/c.parquet", "h/y=1/d.parquet"]):
        write(tmp_path / name, {"id": [number]})
    write(tmp_path / "own.parquet", {"filename": ["mine"]})
    lake = fresh_name("lake")
    db.execute(f"CREATE STORAGE {lake} '{tmp_path}'")
    assert rows(db, f"TABLE {lake}.`p` ORDER BY id") == [(0, "2024", "q1"), (1, "2025", None), (2, None, None)]
    assert rows(db, f"SELECT filename, suffix, dir2 FROM {lake}.`p` WHERE dir0 = '2025'") == [
        ("b.parquet", "parquet", None)
    ]
    assert rows(db, f"TABLE {lake}.`h`") == [(3, 1)]
    assert rows(db, f"SELECT dir0 FROM {lake}.`h`") == [("y=1",)]
    assert rows(db, f"SELECT filename FROM {lake}.`p/c.parquet`") == [("c.parquet",)]
    assert rows(db, f"SELECT filename FROM {lake}.`own.parquet`") == [("mine",)]


def test_text_files_are_attached_with_options_and_followed(db, direct, tmp_path):
    path = tmp_path / "sales.data"
    path.write_text("Id;Price;Day\n1;1.234;01.02.2024\n")
    db.execute(f"ATTACH TABLE unsure '{path}' FORMAT = csv")
    assert rows(db, "SELECT id FROM unsure") == rows(direct, "SELECT id FROM unsure") == [(1,)]
    with pytest.raises(psycopg.errors.DataException, match=r'line 2 of .* "1\.234"'):
        db.execute("SELECT price FROM unsure")
    for bad, state in {"FORMAT = orc": "0A000", "FORMAT = json HEADER = true": "22023", "a = 1 a = 2": "42601"}.items():
        with pytest.raises(psycopg.Error) as caught:
            db.execute(f"ATTACH TABLE t '{path}' {bad}")
        assert caught.value.sqlstate == state
    db.execute(f"ATTACH TABLE ids (id) '{path}' FORMAT = 'CSV'")
    db.execute(f"ATTACH TABLE t '{path}' FORMAT = CSV, DECIMAL_SEPARATOR = ',' DATE_FORMAT = 'DD.MM.YYYY' SKIP = 0")
    assert rows(db, "TABLE t") == rows(direct, "TABLE t") == [(1, 1234, date(2024, 2, 1))]
    assert level(db, "SELECT sum(price) FROM t JOIN ids USING (id) WHERE day > '2024-01-01'") == "full"
    path.write_text("Id;Price;Day\n007;0,5;\n")
    assert rows(db, "TABLE t") == [("007", Decimal("0.5"), None)]


@pytest.mark.parametrize("case", json.loads((SAVED / "cases.json").read_text()), ids=lambda case: case["name"])
def test_files_that_people_saved(db, case):
    """Where a refusal will do, the case has the options that its hint leads to."""
    attach = f"SET timezone = 'UTC'; ATTACH TABLE t '{SAVED / case['file']}'"
    if cure := case.get("cure"):
        with pytest.raises(psycopg.errors.DataException) as caught:
            db.execute(f"{attach} {case['options']}; {case['query']}")
        assert cure in caught.value.diag.message_hint
        db.execute("DROP TABLE IF EXISTS t")
    db.execute(f"{attach} {cure or case['options']}")
    found = db.execute(case["query"]).pgresult
    texts = [[found.get_value(row, at).decode() for at in range(found.nfields)] for row in range(found.ntuples)]
    assert texts == case["expected"]


def test_a_survey_runs_outside_the_gateway_and_can_be_cancelled(moor, db, tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"n,d\n") + gzip.compress(b"1,25 Mar 2024\n" * 100_000) * 500)
    db.execute("SET statement_timeout = 300")
    began = time.monotonic()
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.execute(f"ATTACH TABLE t '{tmp_path}'")
    assert time.monotonic() - began < 10
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"n\n1\n"))
    db.execute(f"RESET statement_timeout; ATTACH TABLE t '{tmp_path}'")
    assert rows(db, "TABLE t") == [(1,)]
    assert "duckdb" not in Path(f"/proc/{moor.process.pid}/maps").read_text()


def test_wide_numbers_and_documents_arrive_whole(db, tmp_path):
    wide = "1" * 45 + ".50"
    (tmp_path / "t.json").write_text(f'{{"n": {wide}, "doc": {{"b": 1.10, "a": [0.12345678901234567890123]}}}}')
    db.execute(f"ATTACH TABLE t '{tmp_path}/t.json'")
    assert rows(db, "SELECT n, doc::text FROM t") == [(Decimal(wide), '{"a": [0.12345678901234567890123], "b": 1.10}')]


def test_text_in_object_storage(db, direct, s3, tmp_path):
    for name, content in {
        "c/y=1/a b.csv.gz": gzip.compress(b"n\n1\n"),
        "c/y=2/b.csv": b"n\n2\n3\n",
        "w.csv": b"a,b\r\n\x80,-\n?,1\n",
        "j.jsonl": b'{"n":4}',
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    lake = fresh_name("lake")
    url = s3.upload(tmp_path, lake).rstrip("/")
    db.execute(f"ATTACH TABLE w '{url}/w.csv' CONNECTION = ({s3.connection}) ENCODING = 'cp1252' NULL = ('-', '?')")
    assert rows(db, "TABLE w") == rows(direct, "TABLE w") == [("€", None), (None, 1)]
    db.execute(f"ATTACH TABLE t '{url}/c/' CONNECTION = ({s3.connection}) HEADER = true")
    assert rows(db, "TABLE t ORDER BY n") == rows(direct, "TABLE t ORDER BY n") == [(1, 1), (2, 2), (3, 2)]
    db.execute(f"CREATE STORAGE {lake} '{url}' CONNECTION = ({s3.connection})")
    assert rows(db, f"SELECT n, filename FROM {lake}.`j.jsonl`") == [(4, "j.jsonl")]
    assert rows(db, f"SELECT n, filename FROM {lake}.`c` WHERE y = 1") == [(1, "a b.csv.gz")]
    db.execute(f"DROP STORAGE {lake}")


def as_shown(value, kind, nested=False):
    """PyArrow's value in the form that psycopg gives."""
    if value is None:
        return None
    if pa.types.is_map(kind):
        return {str(key): as_shown(item, kind.item_type, True) for key, item in value}
    if pa.types.is_struct(kind):
        return {field.name: as_shown(value[field.name], field.type, True) for field in kind}
    if isinstance(value, list):
        return [as_shown(item, kind.value_type, nested) for item in value]
    if kind == pa.uint64() and not nested:
        return Decimal(value)
    return "\\x" + value.hex() if nested and isinstance(value, bytes) else value


def comparable(value):
    """Tells NaN from nothing else, and -0 from 0."""
    return json.dumps(
        value,
        sort_keys=True,
        default=lambda each: str(each.replace(tzinfo=None) if isinstance(each, datetime) else each),
    )


@pytest.mark.parametrize("path", PUBLIC or [SHARED / "absent"], ids=lambda path: path.stem)
def test_public_files_give_pyarrows_values(db, path):
    if not PUBLIC:
        shared("fixtures", "parquet")
    table = pq.read_table(path, coerce_int96_timestamp_unit="us")
    columns = [[as_shown(value, column.type) for value in column.to_pylist()] for column in table.columns]
    expected = [comparable(row) for row in zip(*columns, strict=True)]
    db.execute(f"SET timezone = 'UTC'; ATTACH TABLE t '{path}'")

    def found(query, *params):
        return sorted(map(comparable, db.execute(query, params, binary=True)))

    assert found("TABLE t") == sorted(expected)
    for described, values in zip(db.execute("TABLE t LIMIT 0").description, columns, strict=True):
        name = sql.Identifier(described.name).as_string()
        present = [value for value in values if value is not None]
        if len(present) < len(values) or not present:
            assert found(f"SELECT * FROM t WHERE {name} IS NULL") == sorted(
                row for row, value in zip(expected, values, strict=True) if value is None
            )
        # The last value, and NaN, which statistics leave out.
        for wanted in present[-1:] + [value for value in present if value != value][:1]:
            param = Jsonb(wanted) if described.type_display == "jsonb" else wanted
            matching = (
                row
                for row, value in zip(expected, values, strict=True)
                if value == wanted or (value != value and wanted != wanted)
            )
            assert found(f"SELECT * FROM t WHERE {name} = %s::{described.type_display}", param) == sorted(matching)


@pytest.mark.parametrize(("operator", "count"), [(">", 4), (">=", 5), ("<", 4), ("<=", 5)])
def test_a_row_comparison_skips_files_by_its_first_column(db, tmp_path, operator, count):
    for day in range(3):
        (tmp_path / f"{day}.csv").write_text(f"day,n\n{day},0\n{day},1\n{day},2\n,1\n")
    db.execute(f"ATTACH TABLE t '{tmp_path}/*.csv'")
    sql = f"SELECT count(*) FROM t WHERE (day, n) {operator} (1, 1)"
    assert db.execute(sql).fetchone() == (count,)
    assert "Files Pruned: 1" in explain(db, sql, "ANALYZE")
