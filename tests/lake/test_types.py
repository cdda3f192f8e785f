"""Values as PyArrow wrote them, in the types that the rest of pgmoor is promised."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import shared
from support.lake import duck, prepared, rows_at, scan_all, snapshot_of, write

from pgmoor import pgtypes
from pgmoor.lake.types import PgType

MOMENT = datetime(1969, 12, 31, 23, 59, 58, 125000)
NAN, INFINITY = float("nan"), float("inf")


def read_checked(path):
    """The file as Arrow, having checked each column's DuckDB type."""
    snapshot = snapshot_of(path)
    found = scan_all(snapshot)
    relation = prepared(found).sql(found.sql)
    promised = [pgtypes.engine_type(column.oid, column.typmod) or "VARCHAR" for column in snapshot.columns]
    assert relation.types == [duck().sql(f"SELECT NULL::{name}").types[0] for name in promised]
    return snapshot, relation.to_arrow_table()


@pytest.mark.parametrize(
    ("arrow", "value", "shown"),
    [
        (pa.bool_(), True, "bool"),
        (pa.int8(), -128, "int2"),
        (pa.uint8(), 255, "int2"),
        (pa.uint16(), 65535, "int4"),
        (pa.uint32(), 2**32 - 1, "int8"),
        (pa.uint64(), 2**64 - 1, "numeric(20,0)"),
        (pa.float16(), 1.5, "float4"),
        (pa.float64(), 0.1, "float8"),
        (pa.decimal128(38, 10), Decimal("1234567890123456789012345678.0123456789"), "numeric(38,10)"),
        (pa.decimal256(9, 2), Decimal("-1.50"), "numeric(9,2)"),
        (pa.large_string(), "é", "text"),
        (pa.dictionary(pa.int8(), pa.string()), "a", "text"),
        (pa.binary(2), b"\0\xff", "bytea"),
        (pa.json_(), '{"a":  1}', "json"),
        (pa.date32(), date(1, 1, 1), "date"),
        (pa.time32("ms"), time(1, 2, 3), "time"),
        (pa.time64("ns"), time(1, 2, 3, 4), "time"),
        (pa.timestamp("ms"), MOMENT, "timestamp"),
        (pa.timestamp("ns"), MOMENT, "timestamp"),
        (pa.timestamp("ns", "Asia/Tokyo"), MOMENT.replace(tzinfo=UTC), "timestamptz"),
        (pa.null(), None, "text"),
        (pa.list_(pa.uint8()), [255, None], "int2[]"),
        (pa.large_list(pa.string()), ["NULL", None], "text[]"),
        (pa.list_(pa.null()), [None], "text[]"),
    ],
    ids=str,
)
def test_scalars_and_arrays(tmp_path, arrow, value, shown):
    snapshot, table = read_checked(write(tmp_path / "a.parquet", {"x": pa.array([value, None], arrow)}))
    assert str(PgType(snapshot.columns[0].oid, snapshot.columns[0].typmod)) == shown
    assert table[0].to_pylist() == [value, None]


def test_types_that_only_duckdb_writes(tmp_path):
    values = "INTERVAL '1 month 2 days', UUID '00000000-0000-0000-0000-000000000001', {'a': 1}::VARIANT"
    times = "TIMETZ '03:00:00+02', [TIMETZ '03:00:00+00', NULL]"
    duck().execute(f"COPY (SELECT {values}, {times}) TO '{tmp_path}/a.parquet'")
    snapshot, table = read_checked(tmp_path)
    assert [column.oid for column in snapshot.columns] == [1186, 2950, 3802, 1266, 1270]
    interval, uuid, *texts = table.to_pylist()[0].values()
    assert (tuple(interval), str(uuid)) == ((1, 2, 0), str(UUID(int=1)))
    assert texts == ['{"a":1}', "01:00:00+00", "{03:00:00+00,NULL}"]


def test_durations_are_intervals_in_any_unit(tmp_path):
    spans = [timedelta(seconds=90), timedelta(days=-400, seconds=1), None]
    for unit in ("s", "ms", "us", "ns"):
        kind = pa.duration(unit)
        write(
            tmp_path / f"{unit}.parquet",
            {"d": pa.array(spans, kind), "s": pa.array([{"d": 0}] * 3, pa.struct({"d": kind}))},
        )
    assert snapshot_of(tmp_path).columns[0].oid == pgtypes.INTERVAL
    assert rows_at(tmp_path) == [(span, '{"d":"00:00:00"}') for span in spans] * 4


@pytest.mark.parametrize("types", [{"geometry_types": []}, {"geometry_type": "Point"}], ids=["1.0", "0.4"])
def test_geoparquet_is_well_known_binary(tmp_path, types):
    point = bytes.fromhex("0101000000000000000000f03f0000000000000040")
    geo = {"version": "1.0.0", "primary_column": "g", "columns": {"g": {"encoding": "WKB", **types}}}
    table = pa.table({"g": [point]}).replace_schema_metadata({"geo": json.dumps(geo)})
    assert read_checked(write(tmp_path / "a.parquet", table))[1][0].to_pylist() == [point]


@pytest.mark.parametrize(
    ("arrow", "value", "literal"),
    [
        (pa.float32(), 0.1, "0.1::real"),
        (pa.float64(), 3.0, "3::float8"),
        (pa.float64(), 1e300, "1e300::float8"),
        (pa.float64(), NAN, "'NaN'::float8"),
        (pa.float32(), -INFINITY, "'-Infinity'::real"),
        (pa.float64(), None, "NULL::float8"),
        (pa.decimal128(38, 2), Decimal("123456789012345678901234567890.50"), "123456789012345678901234567890.50"),
        (pa.decimal128(2, 2), Decimal("-0.05"), "-0.05"),
        (pa.decimal128(2, 2), Decimal("0.00"), "0.00"),
        (pa.string(), '"\\\né', "E'\"\\\\\\né'::text"),
        (pa.binary(), b"\0\xff", "'\\x00ff'::bytea"),
        (pa.date32(), -719163, "date '0001-12-31 BC'"),
        (pa.timestamp("us"), MOMENT, f"timestamp '{MOMENT}'"),
        (pa.timestamp("us", "UTC"), MOMENT, f"timestamptz '{MOMENT}+00'"),
        (pa.timestamp("us", "UTC"), -719163 * 86400 * 10**6, "timestamptz '0001-12-31 00:00+00 BC'"),
        (pa.timestamp("us", "UTC"), 2**63 - 1, "timestamptz 'infinity'"),
        (pa.list_(pa.list_(pa.int8())), [[1, None], [], None], "'[[1, null], [], null]'::json"),
        (pa.map_(pa.int8(), pa.bool_()), [(1, True), (2, None)], """'{"1": true, "2": null}'::json"""),
        (pa.map_(pa.string(), pa.int8()), [('"', 1)], """'{"\\"": 1}'::json"""),
    ],
    ids=str,
)
def test_nested_values_match_to_jsonb(pg, tmp_path, arrow, value, literal):
    column = pa.array([{"it's": value}, None], pa.struct([("it's", arrow)]))
    [(text,), (null,)] = rows_at(write(tmp_path / "a.parquet", {"x": column}))
    with pg.transaction():
        pg.execute("SET LOCAL timezone = 'UTC'")
        got, expected = pg.execute(
            f"SELECT %s::jsonb::text, jsonb_build_object('it''s', {literal})::text", [text]
        ).fetchone()
    assert (got, null) == (expected, None)


def test_columns_named_like_the_scanners_own_variables(tmp_path):
    columns = {"item": pa.array([[1]], pa.list_(pa.int8())), "item0": [[[2]]], "lake": [3], "filename": [4]}
    assert rows_at(write(tmp_path / "a.parquet", columns)) == [([1], "[[2]]", 3, 4)]


def test_both_kinds_of_infinity(tmp_path):
    days, micros = [2**31 - 1, 1 - 2**31, -(2**31)], [2**63 - 1, 1 - 2**63, -(2**63)]
    types = {"d": (days, pa.date32()), "t": (micros, pa.timestamp("us")), "z": (micros, pa.timestamp("us", "UTC"))}
    write(tmp_path / "a.parquet", {name: pa.array([*values, None], arrow) for name, (values, arrow) in types.items()})
    rows = duck().sql(f"SELECT COLUMNS(*)::VARCHAR FROM ({scan_all(snapshot_of(tmp_path)).sql})").fetchall()
    assert rows == [(text,) * 3 for text in ("infinity", "-infinity", "-infinity", None)]


def test_a_filter_keeps_nan_and_reaches_the_reader(tmp_path):
    sql = scan_all(snapshot_of(write(tmp_path / "a.parquet", {"f": [1.0, NAN], "i": [7, 8]}))).sql
    assert duck().sql(f"SELECT c1 FROM ({sql}) WHERE c0 > 4").fetchall() == [(8,)]
    assert "CAST" not in sql


@pytest.mark.parametrize(("precision", "scale"), [(39, 0), (76, 20), (76, 76)])
def test_wide_decimals_are_exact_in_any_position(tmp_path, precision, scale):
    kind, most = pa.decimal256(precision, scale), 10**precision - 1
    unscaled = [most, -most, 0, 1, -1, None] * 900
    numbers = [None if each is None else Decimal(f"{each}e-{scale}") for each in unscaled]
    texts = [None if number is None else f"{number:f}" for number in numbers]
    columns = {
        "filename": range(len(numbers)),
        "n": pa.array(numbers, kind),
        "list": pa.array([[None, number] for number in numbers], pa.list_(kind)),
        "pair": pa.array([[None, number] for number in numbers], pa.list_(kind, 2)),
        "deep": pa.array(
            [[("a", None), ("b", {"x": 1, "y": [number]})] for number in numbers],
            pa.map_(pa.string(), pa.struct({"x": pa.int8(), "y": pa.list_(kind)})),
        ),
    }
    table = pa.table(columns)
    write(tmp_path / "a.parquet", table[:3000], row_group_size=2500)
    write(tmp_path / "b.parquet", table[3000:], row_group_size=700)
    found = duck().sql(f"FROM ({scan_all(snapshot_of(tmp_path)).sql}) WHERE c0 % 7 > 0 ORDER BY c0").fetchall()
    assert found == [
        (row, text, *[f"{{NULL,{text or 'NULL'}}}"] * 2, f'{{"a":null,"b":{{"x":1,"y":[{text or "null"}]}}}}')
        for row, text in enumerate(texts)
        if row % 7
    ]


def comparable(value, arrow):
    """PyArrow's value in the shape that JSON gives it."""
    if value is None:
        return None
    if pa.types.is_map(arrow):
        return {str(key): comparable(item, arrow.item_type) for key, item in value}
    if pa.types.is_struct(arrow):
        return {field.name: comparable(value[field.name], field.type) for field in arrow}
    if pa.types.is_list(arrow):
        return [comparable(item, arrow.value_type) for item in value]
    return repr(value) if isinstance(value, float) else value


def test_public_files_read_as_in_pyarrow():
    paths = sorted(shared("fixtures", "parquet").glob("*.parquet"))
    assert paths
    for path in paths:
        check_against_pyarrow(path)


def check_against_pyarrow(path):
    snapshot, table = read_checked(path)
    expected = pq.read_table(path, coerce_int96_timestamp_unit="us")
    assert snapshot.rows == expected.num_rows
    for column, got, wanted in zip(snapshot.columns, table.columns, expected.columns, strict=True):
        if column.oid == pgtypes.JSONB:
            values = [text and json.loads(text) for text in got.to_pylist()]
        else:
            values = [comparable(value, wanted.type) for value in got.to_pylist()]
        assert values == [comparable(value, wanted.type) for value in wanted.to_pylist()], (path.name, column.name)


def test_a_variants_members_are_spelt_as_to_jsonb_spells_them(tmp_path):
    members = {
        "at": ("TIMESTAMP '2024-01-05 10:00:00'", "2024-01-05T10:00:00"),
        "zoned": ("[TIMESTAMPTZ '2024-01-05 10:00:00.5+02']", ["2024-01-05T08:00:00.5+00:00"]),
        "text": ("'2024-01-05 10:00:00.25'", "2024-01-05 10:00:00.25"),
        "2024-01-05 10:00:01": ("'NaN \"Infinity\"'", 'NaN "Infinity"'),
        "odd": ("['nan'::DOUBLE, '-inf', 1.5]", ["NaN", "-Infinity", 1.5]),
    }
    value = ", ".join(f"'{name}': {sql}" for name, (sql, _) in members.items())
    duck().execute(f"COPY (VALUES ({{{value}}}::VARIANT), (1::VARIANT), (NULL)) TO '{tmp_path}/a.parquet'")
    (text,), *others = rows_at(tmp_path)
    assert json.loads(text) == {name: expected for name, (_, expected) in members.items()}
    assert others[0] == ("1",)
