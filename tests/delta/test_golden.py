"""delta-kernel-rs's golden tables, against the rows that Spark read from them."""

import json
import os
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import sql
from support import shared
from support.oracle import answer, unordered

from pgmoor import pgtypes

FOLDER = Path(os.environ.get("PGMOOR_DELTA_TABLES") or shared("fixtures", "delta"))


def plain(value, kind):
    """As JSON that PostgreSQL turns into the column's type."""
    if value is None:
        return None
    if pa.types.is_struct(kind):
        return {member.name: plain(value[member.name], member.type) for member in kind}
    if pa.types.is_map(kind):
        pairs = ((plain(key, kind.key_type), plain(item, kind.item_type)) for key, item in value)
        return {key if isinstance(key, str) else dumps(key): item for key, item in pairs}
    if pa.types.is_list(kind):
        return [plain(item, kind.value_type) for item in value]
    if pa.types.is_temporal(kind):  # Spark writes timestamps with a zone as INT96, which Arrow reads as milliseconds
        zoneless = pa.types.is_timestamp(kind) and kind.unit == "ms"
        return value.isoformat() + "+00:00" * zoneless
    if pa.types.is_float32(kind):
        return float(pa.scalar(value, kind).cast(pa.string()).as_py())
    return f"\\x{value.hex()}" if isinstance(value, bytes) else value


def dumps(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{dumps(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dumps, value)) + "]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return json.dumps(value) if value is None or isinstance(value, str | int) else f"{value:f}"


def expected_rows(folder):
    for path in sorted(folder.glob("*.parquet")):
        exact, marked = (pq.read_table(path, coerce_int96_timestamp_unit=unit) for unit in ("us", "ms"))
        for row in exact.to_pylist():
            yield {field.name.lower(): plain(row[field.name], field.type) for field in marked.schema}


@pytest.mark.parametrize("archive", sorted(FOLDER.glob("*.tar.zst")), ids=lambda path: path.name)
def test_golden_table(db, direct, tmp_path, archive):
    with tarfile.open(fileobj=pa.input_stream(archive, compression="zstd"), mode="r|") as tar:
        tar.extractall(tmp_path, filter="data")
    (folder,) = tmp_path.glob("*/delta")
    db.execute(f"ATTACH TABLE t '{folder}'")
    direct.execute("CREATE TEMP TABLE t (LIKE t)")  # hides the attached one from this connection
    rows = dumps([*expected_rows(folder.with_name("expected"))])
    direct.execute("INSERT INTO t SELECT * FROM jsonb_populate_recordset(NULL::t, %s)", [rows])
    names = pq.read_schema(next(folder.with_name("expected").glob("*.parquet"))).names
    columns = db.execute("TABLE t LIMIT 0").description
    assert sorted(column.name for column in columns) == sorted(name.lower() for name in names)

    def check(query):
        expected = unordered(answer(direct, query))
        assert expected.sqlstate is None
        assert unordered(answer(db, query)) == expected, query

    check("SELECT count(*) FROM t")
    check("TABLE t")
    for column in columns:
        name = sql.Identifier(column.name).as_string()
        ends = f"SELECT {name}::text FROM t WHERE {name} IS NOT NULL ORDER BY t.{name}"
        values = [sql.quote(value) for (value,) in direct.execute(ends)]
        conditions = ["IS NULL"] + ([f"= {values[-1]}"] if values else [])
        if values and column.type_code != pgtypes.JSONB:
            conditions.append(f"<= {values[0]}")
        for condition in conditions:
            check(f"SELECT {name}, count(*) FROM t WHERE {name} {condition} GROUP BY 1")
    db.execute("SET pgmoor.pushdown = scan")
    check("TABLE t")
