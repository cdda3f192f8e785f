"""The writer without its process. Rows come from PostgreSQL, and each format's own library reads them back."""

import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from hypothesis import given, settings
from hypothesis import strategies as st
from support.formats.exported import contents, open_table, read_back, refused

from pgmoor.export import files, worker

TABLES = ["iceberg", "delta"]
FORMATS = ["parquet", *TABLES]


@pytest.mark.parametrize("format", FORMATS)
def test_modes(copy, out, format):
    copy("SELECT 1 a, 1.25 b WHERE false", format)
    assert read_back(format, out) == []
    copy("SELECT 1 a, 1.25 b", format, "append")
    before = contents(out)
    refused("58P02", "already exists", copy, "SELECT 2 a, 1.0 b", format)
    refused("42804", '"b" is not in the query', copy, "SELECT 2 a", format, "append")
    if format != "iceberg":  # which adds the column
        refused("42804", '"c" is not in the existing', copy, "SELECT 2 a, 1.0 b, 3 c", format, "append")
    refused("42804", '"b" is of type', copy, "SELECT 2 a, 0.1::float8 b", format, "append")
    refused("22003", '"a"', copy, "SELECT 5000000000 a, 1.0 b", format, "append")
    refused("22003", '"b"', copy, "SELECT 2 a, 1e-19 b", format, "append")
    refused("22003", '"b"', copy, "SELECT 2 a, 1e30 b", format, "append")
    refused("22023", "partitioned by no", copy, "SELECT 2 a, 1.0 b", format, "append", ("a",))
    for other in {*FORMATS, "csv"} - {format}:
        refused("42809", "holds", copy, "SELECT 2 a, 1.0 b", other, "overwrite")
    assert contents(out) == before
    copy("SELECT 7 b, 2::int8 a", format, "append")
    assert read_back(format, out) == [(1, Decimal("1.25")), (2, 7)]
    copy("SELECT 3 a, NULL::numeric b", format, "overwrite")
    assert read_back(format, out) == [(3, None)]


def test_one_file_and_csv_folders(copy, out):
    file = out / "a.parquet"
    copy("SELECT 1 a", "parquet", to=file)
    refused("58P02", "exists", copy, "SELECT 2 a", "parquet", to=file)
    refused("0A000", "append", copy, "SELECT 2 a", "parquet", "append", to=file)
    refused("42809", "it is a file", copy, "SELECT 2 a", "delta", "overwrite", to=file)
    refused("58030", "could not write", copy, "SELECT 2 a", "parquet", to=file / "below")
    copy("SELECT 'x' b", "parquet", "overwrite", to=file)
    assert pq.read_table(file).to_pydict() == {"b": ["x"]} and list(out.iterdir()) == [file]
    late = out / "late.csv"
    refused("58P02", "exists", copy, "SELECT 1 a", "csv", to=late, before_commit=lambda: late.write_text("theirs"))
    assert late.read_text() == "theirs"
    copy("SELECT 1 a, 2 k", "csv", None, ("k",), to=out / "csv")
    refused("42804", "header", copy, "SELECT 1 b, 2 k", "csv", "append", to=out / "csv")
    copy("SELECT 5 a, 2 k", "csv", "append", to=out / "csv")
    assert sorted(contents(out / "csv" / "k=2").values()) == [b"a\n1\n", b"a\n5\n"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "value",
    [
        *("'NaN'::numeric(5,2)", "'-Infinity'::numeric", "1e80", "'infinity'::date", "'-infinity'::timestamptz"),
        *("'294276-01-01'::timestamp", "'{{1},{2}}'::int[]", "'[0:0]={1}'::int[]", "'{infinity}'::date[]"),
    ],
)
def test_values_that_do_not_fit_are_refused(copy, out, format, value):
    refused("22000", 'column "odd" holds', copy, f"SELECT 1 a, {value} AS odd", format)
    assert not out.exists()


@pytest.mark.parametrize("format", FORMATS)
def test_files_hold_only_types_that_spark_reads(copy, out, format):
    query = "SELECT {}::numeric(40,2) n, time '01:02:03' t, ARRAY[time '04:05'] ts, md5('')::uuid u, true b"
    refused("22003", "(?s)does not fit.*or text", copy, query.format("1e37"), format)
    copy(query.format("1e35"), format)
    schema = pq.read_schema(file := next(out.rglob("*.parquet")))
    group = pq.read_metadata(file).row_group(0)
    assert [group.column(place).has_dictionary_page for place in (2, 3)] == [True, format != "iceberg"]
    assert group.column(3).is_stats_set == (format != "iceberg")
    assert "PLAIN" in group.column(4).encodings
    assert schema.field("n").type == pa.decimal128(38, 2)
    assert (schema.field("u").type == pa.uuid()) == (format == "iceberg")
    assert read_back(format, out)[0][:3] == (10**35, "01:02:03", ["04:05:00"])


def test_files_that_have_uuids_and_times_get_more(copy, pg, out):
    query = "SELECT md5('')::uuid u, time '01:02:03' t"
    ((uuid, time),) = pg.execute(query).fetchall()
    out.mkdir()
    pq.write_table(pa.table({"u": pa.array([uuid.bytes], pa.uuid()), "t": [time]}), out / "theirs.parquet")
    copy(query, "parquet", "append")
    assert read_back("parquet", out) == [(uuid, time)] * 2


def test_a_late_value_of_more_digits_is_not_rounded(copy, out, monkeypatch):
    monkeypatch.setattr(worker, "_SAMPLE_ROWS", 10)
    query = "SELECT CASE i WHEN 3000 THEN 0.125 ELSE 0.5 END n, repeat('x', 1000) FROM generate_series(1, 3000) i"
    refused("22003", 'column "n"', copy, query, "parquet")


@pytest.mark.parametrize("format", FORMATS)
def test_partitions(copy, pg, out, format, monkeypatch):
    monkeypatch.setattr(files, "_OPEN_FILES", 2)
    names = "ARRAY['a/b', '..', '50%41 é=#?', NULL, 'x y', 'x_y', '+']"
    query = f'SELECT i, ({names})[i % 7 + 1] AS "k k", i % 2 - 1 AS n FROM generate_series(1, 40) i'
    if format == "parquet":  # PyArrow cannot join partitions' dictionaries that hold NULL
        query = query.replace("NULL", "'none'")
    else:
        query = query.replace(" FROM", ", i > 9 AS b, date '1969-12-31' + i / 30 AS day FROM")
    keys = tuple(column.name for column in pg.execute(query).description[1:])
    copy(query, format, keys=keys)
    copy(query, format, "overwrite", keys)
    copy(query, format, "append")
    assert read_back(format, out) == pg.execute(f"{query} UNION ALL {query} ORDER BY 1").fetchall()
    assert all(path.is_relative_to(out) for path in contents(out.parent))


def test_partitions_that_cannot_be(copy, out, monkeypatch):
    refused("22000", 'column "k"', copy, "SELECT 1 a, '' k", "delta", keys=("k",))
    refused("22000", 'column "k"', copy, "SELECT 1 a, '__HIVE_DEFAULT_PARTITION__' k", "parquet", keys=("k",))
    refused("22000", 'column "k"', copy, "SELECT 1 a, repeat('x', 300) k", "csv", keys=("k",))
    refused("0A000", 'column "k"', copy, "SELECT 1 a, now() k", "iceberg", keys=("k",))
    refused("54000", "partitions", copy, "SELECT 1 a, generate_series(0, 10000) k", "parquet", keys=("k",))
    assert not out.exists()


@pytest.mark.parametrize("format", TABLES)
def test_racing_writers(copy, out, format):
    def rival(mode):
        return lambda: copy("SELECT 1 a", format, mode)

    refused("40001", "another writer", copy, "SELECT 9 a", format, before_commit=rival(None))
    copy("SELECT 2 a", format, "append", before_commit=rival("append"))
    assert read_back(format, out) == [(1,), (1,), (2,)]
    assert len(list(out.rglob("*.parquet"))) == 3


@pytest.mark.parametrize("format", TABLES)
def test_statistics_skip_files_and_lose_no_row(copy, out, format):
    for i in (1, 2):
        row = f"{i} i, ({i} * -1.01)::numeric(5,2) n, 'é{i}' s, date '2020-01-0{i}' d"
        copy(f"SELECT {row}, timestamptz '2020-01-0{i} 00:00:00.000500+00' t", format, "append")
    moment = datetime(2020, 1, 2, 0, 0, 0, 500, UTC)
    table = open_table(format, out)
    for name, value in {"i": 2, "n": Decimal("-2.02"), "s": "é2", "d": date(2020, 1, 2), "t": moment}.items():
        if format == "iceberg":
            from pyiceberg.expressions import EqualTo

            scan = table.scan(EqualTo(name, value))
            read, found = list(scan.plan_files()), scan.to_arrow()
        else:
            dataset, test = table.to_pyarrow_dataset(), pa.compute.field(name) == value
            read, found = list(dataset.get_fragments(test)), dataset.to_table(filter=test)
        assert (len(read), found["i"].to_pylist()) == (1, [2]), name


def test_iceberg_properties_choose_no_code_and_no_place(copy, out, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    copy("SELECT 1 a", "iceberg")
    first = out / "metadata" / "v1.metadata.json"
    metadata = json.loads(first.read_text())
    chosen = dict.fromkeys(("py-io-impl", "write.py-location-provider.impl"), "planted.Class")
    chosen |= dict.fromkeys(("write.metadata.path", "write.data.path"), str(tmp_path / "elsewhere"))
    first.write_text(json.dumps(metadata | {"properties": chosen}))
    copy("SELECT 2 a", "iceberg", "overwrite")
    assert "planted" not in sys.modules and not (tmp_path / "elsewhere").exists()
    second = out / "metadata" / "v2.metadata.json"
    second.write_text(json.dumps(json.loads(second.read_text()) | {"properties": {}}))
    assert read_back("iceberg", out) == [(2,)]
    refused("42809", "is a copy", copy, "SELECT 2 a", "iceberg", "append", to=out.rename(tmp_path / "moved"))
    (tmp_path / "moved" / "metadata" / "00003-abc.metadata.json").touch()
    refused("0A000", "a catalog", copy, "SELECT 2 a", "iceberg", "append", to=tmp_path / "moved")


def test_a_delta_table_of_anothers_keeps_its_rules(copy, out):
    rules = {"delta.appendOnly": "true", "delta.checkpointInterval": "2"}
    write_deltalake(out, pa.table([[0]], pa.schema([pa.field("a", pa.int64(), False)])), configuration=rules)
    for value in range(1, 5):
        copy(f"SELECT {value} a", "delta", "append")
    assert read_back("delta", out) == [(value,) for value in range(5)]
    assert list(out.glob("_delta_log/*.checkpoint.parquet"))
    refused("23502", '"a" holds NULL', copy, "SELECT NULL::int a", "delta", "append")
    refused("42809", "append-only", copy, "SELECT 1 a", "delta", "overwrite")
    open_table("delta", out).alter.add_constraint({"small": "a < 9"})
    refused("0A000", "CHECK", copy, "SELECT 10 a", "delta", "append")


def test_a_missing_library_is_named(copy, monkeypatch):
    monkeypatch.delitem(sys.modules, "pgmoor.export.delta", raising=False)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    refused("0A000", r"pip install 'pgmoor\[delta\]'", copy, "SELECT 1 a", "delta")


_VALUES = {
    "int8": st.integers(-(2**63), 2**63 - 1),
    "float8": st.floats(allow_nan=False),
    "numeric": st.decimals(-(10**20), 10**20, places=4),
    "text": st.text(st.characters(codec="utf-8", exclude_characters="\0")),
    "bytea": st.binary(),
    "date": st.dates(),
    "timestamp": st.datetimes(),
}


@settings(max_examples=15)
@given(st.lists(st.tuples(*(st.none() | each for each in _VALUES.values())), min_size=1), st.sampled_from(FORMATS))
def test_any_values_read_back_equal(copy, tmp_path_factory, rows, format):
    folder = tmp_path_factory.mktemp("any")
    arrays, names = ", ".join(f"%s::{name}[]" for name in _VALUES), ", ".join(f"c_{name}" for name in _VALUES)
    query = f"SELECT n, {names} FROM unnest({arrays}) WITH ORDINALITY t({names}, n)"
    copy(query, format, params=[list(column) for column in zip(*rows, strict=True)], to=folder)
    assert read_back(format, folder) == [(n, *row) for n, row in enumerate(rows, 1)]
