"""Every table that Databend wrote, read from S3 through the gateway, beside an ordinary table of Databend's rows."""

import json
import re
import struct

import psycopg
import pytest
from support import ROOT
from support.oracle import answer, unordered

from pgmoor import pgtypes
from pgmoor.lake.fuse import types
from pgmoor.lake.fuse.table import FuseTable
from pgmoor.lake.types import List, Map, Scalar, Struct, decoded
from pgmoor.storage.locations import Location

FIXTURES = ROOT / "tests/fuse/fixtures"
REFUSED = {
    "native": ("0A000", "native format.*storage_format = 'parquet'"),
    "local_disk_default": ("0A000", "native format.*storage_format = 'parquet'"),
    "column_oriented_v1_2_809": ("0A000", "column-oriented.*segment_format"),
    "no_hint": ("58P01", "no snapshot hint.*enable_last_snapshot_location_hint"),
    "empty_never_written": ("58P01", "no snapshot hint.*first rows"),
}
READABLE = sorted({path.parent.name for path in FIXTURES.glob("*/expected.json")} - set(REFUSED))


def attach(db, s3, name):
    expected = json.loads((FIXTURES / name / "expected.json").read_text())
    s3.reset()
    s3.upload(FIXTURES / name / "bucket", f"fixtures/{name}")
    db.execute(
        f"ATTACH TABLE t '{s3.url(f'fixtures/{name}')}/{expected['table_path']}/' CONNECTION = ({s3.connection})"
    )
    return expected


def ewkb(text):
    srid, shape, points = re.fullmatch(r"(?:SRID=(\d+);)?(POINT|LINESTRING)\((.*)\)", text).groups()
    numbers = [float(number) for number in re.split("[ ,]", points)]
    words = [(1 if shape == "POINT" else 2) | bool(srid) << 29, *([int(srid)] if srid else [])]
    words += [len(numbers) // 2] * (shape != "POINT")
    return struct.pack(f"<B{len(words)}I{len(numbers)}d", 1, *words, *numbers)


def as_json(value, kind):
    match decoded(kind):
        case _ if value is None:
            return "null"
        case List(element):
            return f"[{','.join(as_json(item, element) for item in value)}]"
        case Struct(members):
            pairs = zip(members, value, strict=True)
            return "{" + ",".join(f'"{name}":{as_json(item, member)}' for (name, member), item in pairs) + "}"
        case Map(_, content):
            return "{" + ",".join(f"{json.dumps(str(key))}:{as_json(item, content)}" for key, item in value) + "}"
        case Scalar(shown) if shown.oid in (pgtypes.NUMERIC, pgtypes.JSONB):
            return str(value)
    return json.dumps(value)


def as_text(value, member):
    """Databend's answer as input for PostgreSQL."""
    if value is None:
        return None
    if member.column.oid == pgtypes.JSONB:
        return as_json(value, member.type)
    if member.type == types.BITMAP:
        return f"{{{value}}}"
    if member.column.oid == pgtypes.BYTEA:
        return "\\x" + (value if member.type == types.BINARY else ewkb(value).hex())
    return f"{{{json.dumps(value)[1:-1]}}}" if isinstance(value, list) else str(value)


@pytest.mark.parametrize("name", READABLE)
def test_rows_are_databends_also_under_a_filter_on_each_column(db, direct, s3, name):
    expected = attach(db, s3, name)
    table = FuseTable(Location(str(FIXTURES / name / "bucket" / expected["table_path"])))
    members = table._load(table._hint()).file.members
    assert [column.name for column in db.execute("SELECT * FROM t").description] == expected["columns"]
    rows = [list(map(as_text, row, members)) for row in expected.get("rows_via_hint", expected["rows"])]
    direct.execute("CREATE TABLE plain (LIKE t)")
    with direct.cursor().copy("COPY plain FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)
    queries = ["SELECT * FROM {}", "SELECT count(*) FROM {}"]
    for position, column in enumerate(expected["columns"]):
        queries.append(f'SELECT "{column}" FROM {{}} WHERE "{column}" IS NULL')
        if values := [row[position] for row in rows if row[position] is not None]:
            operator = ("=", "<=", ">=")[position % 3]
            literal = values[len(values) // 2].replace("'", "''")
            queries.append(f"""SELECT "{column}" FROM {{}} WHERE "{column}" {operator} '{literal}'""")
    for level in ("full", "scan"):
        db.execute(f"SET pgmoor.pushdown = {level}")
        for query in queries:
            wanted = unordered(answer(direct, query.replace("{}", "plain", 1)))
            assert wanted.sqlstate is None
            assert unordered(answer(db, query.replace("{}", "t", 1))) == wanted, f"at {level}: {query}"
    assert {request.method for request in s3.requests} <= {"GET", "HEAD"}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_cause_and_the_remedy(db, s3, name):
    sqlstate, words = REFUSED[name]
    with pytest.raises(psycopg.Error, match=f"(?s){words}") as caught:
        attach(db, s3, name)
    assert caught.value.sqlstate == sqlstate


def test_types(db, s3):
    attach(db, s3, "all_types")
    query = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0"
    assert [name for (name,) in db.execute(f"{query} ORDER BY attnum")] == [
        *("integer", "boolean", "smallint", "smallint", "integer", "bigint", "smallint", "integer", "bigint"),
        *("numeric(20,0)", "real", "double precision", "numeric(9,2)", "numeric(18,4)", "numeric(38,10)"),
        *("numeric(76,20)", "text", "bytea", "date", "timestamp without time zone", "interval", "jsonb", "integer[]"),
        *["jsonb"] * 6,
        *("numeric(20,0)[]", "bytea", "bytea", "real[]", "timestamp with time zone"),
    ]


def test_queries_give_databends_answers_and_prune(db, s3):
    for query in attach(db, s3, "clustered")["queries"]:
        rows = answer(db, query["sql"].replace("clustered", "t")).rows
        assert rows == [tuple(str(value).encode() for value in row) for row in query["rows"]]
    plan = db.execute("EXPLAIN ANALYZE SELECT count(*) FROM t WHERE id = 123").fetchall()
    assert re.search(r"Files Read: 1\b", "\n".join(line for (line,) in plan))
