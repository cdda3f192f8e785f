"""Evolution, history, pruning and refusals."""

import json
import shutil
from datetime import date, datetime, timedelta
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest
from pyiceberg import transforms, types
from support.formats.iceberg import Writer, arrow_field, field

from pgmoor.errors import SqlError
from pgmoor.lake.iceberg.table import IcebergTable
from pgmoor.lake.pruning import prune
from pgmoor.lake.snapshot import Bound
from pgmoor.storage.locations import Location

ID = [field(1, "id", "long")]


def ids(*values):
    return pa.table([pa.array(values, pa.int64())], schema=pa.schema([arrow_field(1, "id", pa.int64())]))


def rows(db, sql):
    return db.execute(sql).fetchall()


def test_columns_and_members_follow_their_ids(db, catalog):
    point = {"a": 1, "b": "x", "c": 0.5}
    data = pa.Table.from_pylist([{"n": 1, "old": "gone", "s": point, "l": [point, None]}, {"n": 2, "l": []}])
    data = data.cast(data.schema.set(0, pa.field("n", pa.int32())))
    table = catalog.create_table("sales.t", data.schema)
    table.append(data)
    db.execute(f"ATTACH TABLE t '{table.location()}'")
    with table.update_schema() as update:
        update.update_column("n", types.LongType()).delete_column("old")
        update.rename_column("s.a", "z").delete_column("s.b").delete_column("l.element.a")
    with table.update_schema() as update:
        update.rename_column("n", "Wide").add_column("old", types.StringType()).add_column(("s", "b"), types.LongType())
    assert rows(db, "SELECT wide, old, s, l FROM t ORDER BY 1") == [
        (1, None, {"z": 1, "b": None, "c": 0.5}, [{"b": "x", "c": 0.5}, None]),
        (2, None, None, []),
    ]
    assert rows(db, "SELECT wide FROM t WHERE wide > 1") == [(2,)]


def test_snapshots_branches_tags_and_rollback(db, catalog):
    table = catalog.create_table("sales.t", pa.schema([("id", pa.int64())]))
    db.execute(f"ATTACH TABLE t '{table.location()}'")
    assert rows(db, "SELECT * FROM t") == []
    table.append(pa.table({"id": [1]}))
    first = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_tag(first, "v1").create_branch(first, "audit").commit()
    table.append(pa.table({"id": [2]}))
    second = table.current_snapshot()
    table.append(pa.table({"id": [3]}), branch="audit")
    table.update_schema().add_column("note", types.StringType()).commit()
    assert rows(db, "SELECT * FROM t ORDER BY 1") == [(1, None), (2, None)]
    assert (
        rows(db, "SELECT * FROM t AT (TAG => 'v1')") == rows(db, f"SELECT * FROM t AT (SNAPSHOT => {first})") == [(1,)]
    )
    assert rows(db, "SELECT * FROM t AT (BRANCH => 'audit') ORDER BY 1") == [(1, None), (3, None)]
    assert rows(db, "SELECT is_current FROM pgmoor.snapshots('t')") == [(True,), (False,)]
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    assert rows(db, "SELECT id FROM t") == [(1,)]
    then = f"to_timestamp({second.timestamp_ms + 1} / 1000.0)"
    assert rows(db, f"SELECT id FROM t AT (TIMESTAMP => {then}) ORDER BY 1") == [(1,), (2,)]
    for point in ("TAG => 'audit'", f"SNAPSHOT => {first // 10}", "OFFSET => -9999"):
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            db.execute(f"SELECT * FROM t AT ({point})")


START = datetime(1999, 12, 20, 22)
PARTITIONED = [
    (transforms.BucketTransform(4), [n * 7 - 20 for n in range(12)]),
    (transforms.BucketTransform(4), [f"né{n}" for n in range(12)]),
    (transforms.BucketTransform(4), [Decimal(n * 64 - 256) / 100 + Decimal("0.00") for n in range(12)]),
    (transforms.BucketTransform(4), [date(2020, 1, n + 1) for n in range(12)]),
    (transforms.TruncateTransform(10), [n * 3 - 20 for n in range(12)]),
    (transforms.TruncateTransform(2), [f"é{n % 3}{n}" for n in range(12)]),
    (transforms.IdentityTransform(), [Decimal("-1.50"), Decimal("2.25")]),
    (transforms.HourTransform(), [START + timedelta(minutes=20 * n, microseconds=-n % 2) for n in range(12)]),
    (transforms.DayTransform(), [START + timedelta(hours=n * 7) for n in range(12)]),
    (transforms.MonthTransform(), [START.date() + timedelta(days=n * 11) for n in range(12)]),
    (transforms.YearTransform(), [START + timedelta(days=n * 100) for n in range(12)]),
]


def test_partitions_prune_without_bounds(catalog):
    for number, (transform, values) in enumerate(PARTITIONED):
        data = pa.table({"v": values})
        table = catalog.create_table(
            f"sales.t{number}", data.schema, properties={"write.metadata.metrics.default": "none"}
        )
        table.update_spec().add_field("v", transform, "p").commit()
        table.append(data)
        snapshot = IcebergTable(Location(table.location().removeprefix("file://"))).snapshot()
        assert len(snapshot.files) > 1
        for value in values:
            [file] = prune(snapshot, [Bound("1", "=", (str(value),))])
            assert value in pa.parquet.ParquetFile(file.path).read()["v"].to_pylist(), transform


def test_ten_thousand_files_prune_to_one(tmp_path):
    writer = Writer(tmp_path, ID)
    bounds = ([{"key": 1, "value": n.to_bytes(8, "little")}] for n in range(10_000))
    writer.commit(*(writer.entry(tmp_path / str(n), 1, lower_bounds=b, upper_bounds=b) for n, b in enumerate(bounds)))
    table = IcebergTable(Location(str(tmp_path)))
    assert table.snapshot() is table.snapshot()
    assert [file.path for file in prune(table.snapshot(), [Bound("1", "=", ("4321",))])] == [str(tmp_path / "4321")]


def test_defaults_and_name_mapping(db, tmp_path):
    inner = {"type": "struct", "fields": [field(3, "x", "long"), field(4, "y", "string", initial_default="{'}")]}
    tags = {"type": "list", "element-id": 7, "element": "int"}
    fields = [*ID, field(2, "s", inner), field(5, "day", "date"), field(6, "tags", tags, initial_default=[1, 2])]
    writer = Writer(tmp_path, fields, [(5, "identity")])
    members = [{"field-id": 3, "names": ["was"]}]
    mapping = [{"field-id": 1, "names": ["id", "key"]}, {"field-id": 2, "names": ["s"], "fields": members}]
    writer.metadata["properties"] = {"schema.name-mapping.default": json.dumps(mapping), "py-io-impl": "no.such.Class"}
    data = pa.table({"s": [{"other": 0, "was": 8}], "key": [1]})
    writer.commit(writer.file(data, partition=[date(2020, 2, 29)]))
    db.execute(f"ATTACH TABLE t '{tmp_path}'")
    assert rows(db, "SELECT * FROM t") == [(1, {"x": 8, "y": "{'}"}, date(2020, 2, 29), [1, 2])]


def test_copies_stale_hints_and_metadata_files(db, tmp_path):
    writer = Writer(tmp_path / "first", ID)
    writer.commit(writer.file(ids(1)))
    writer.commit(writer.file(ids(2)))
    copy = shutil.move(writer.folder, tmp_path / "second")
    (copy / "metadata/version-hint.text").write_text("2\n")
    db.execute(f"ATTACH TABLE now '{copy}'; ATTACH TABLE pinned '{copy}/metadata/v2.metadata.json'")
    assert rows(db, "SELECT (SELECT sum(id) FROM now), (SELECT sum(id) FROM pinned)") == [(3, 1)]
    (copy / "metadata/version-hint.text").unlink()
    shutil.copy(copy / "metadata/v3.metadata.json", copy / "metadata/00003-rival.metadata.json")
    with pytest.raises(psycopg.Error, match="only a catalog can tell"):
        db.execute(f"ATTACH TABLE unsure '{copy}'")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"file_format": "ORC"}, "has the format ORC"),
        ({"key_metadata": b"k"}, "encryption"),
        ({"content": 2, "equality_ids": [9]}, "not a top-level column"),
        ({"file_path": "{tmp}/other/x.parquet"}, "which is outside"),
        ({"file_path": "{tmp}/t/../other/x.parquet"}, "which is outside"),
        ({"file_path": "s3://bucket/x.parquet"}, "which is outside"),
    ],
)
def test_files_that_cannot_be_read_are_named(tmp_path, change, message):
    writer = Writer(tmp_path / "t", ID)
    change = {key: value.format(tmp=tmp_path) if isinstance(value, str) else value for key, value in change.items()}
    writer.commit(writer.file(ids(1)) | change)
    with pytest.raises(SqlError, match=message):
        IcebergTable(Location(str(writer.folder))).snapshot()


def test_a_table_stays_inside_its_storage(s3, tmp_path, schema):
    writer = Writer(tmp_path / "t", ID)
    writer.commit(writer.entry(s3.url("private/x.parquet"), 1))
    url, options = s3.upload(writer.folder, f"{schema}/t"), tuple(s3.options.items())
    assert len(IcebergTable(Location(url, options)).snapshot().files) == 1
    with pytest.raises(SqlError, match="which is outside"):
        IcebergTable(Location(url, options, fence=s3.url(schema))).snapshot()


def test_values_that_cannot_be_read_exactly_are_refused(db, tmp_path):
    names = {"whole": "timestamp_ns", "fine": "timestamp_ns", "wrong": "long", "place": "geography(srid:4326)"}
    writer = Writer(tmp_path, [field(n, *pair) for n, pair in enumerate(names.items(), 1)])
    kinds = [pa.timestamp("ns"), pa.timestamp("ns"), pa.float64()]
    schema = pa.schema(map(arrow_field, (1, 2, 3), names, kinds))
    writer.commit(writer.file(pa.table([[1000], [1001], [0.5]], schema=schema)))
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="geography"):
        db.execute(f"ATTACH TABLE t '{tmp_path}'")
    db.execute(f"ATTACH TABLE t (whole, fine, wrong) '{tmp_path}'")
    assert rows(db, "SELECT whole FROM t") == [(datetime(1970, 1, 1, microsecond=1),)]
    for column, message in (("fine", "has nanoseconds"), ("wrong", "has the type long")):
        with pytest.raises(psycopg.Error, match=message):
            db.execute(f"SELECT {column} FROM t")
    writer.metadata["format-version"] = 4
    writer.publish()
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="version 4"):
        db.execute("SELECT whole FROM t")
