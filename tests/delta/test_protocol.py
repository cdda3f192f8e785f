"""The parts of the protocol that deltalake does not write, and logs that break it."""

from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from psycopg import errors
from support.formats.delta import Log, field, metadata, protocol, remove, struct_of
from support.oracle import explain, level

ID = field("id", "long")


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "t")


def attach(db, log):
    db.execute(f"ATTACH TABLE t '{log.folder}'")


@pytest.mark.parametrize("storage", "iup")
def test_deletion_vectors(db, rows, log, storage):
    whole = log.add("a.parquet", {"id": range(70_000)})
    first = log.without(whole, range(3, 69_999), storage)
    log.commit(protocol("deletionVectors"), metadata(ID), first, log.add("b.parquet", {"id": [-1]}))
    attach(db, log)
    assert rows("TABLE t") == [(-1,), (0,), (1,), (2,), (69_999,)]
    log.commit(log.without(whole, range(1, 70_000), storage), remove(first))
    assert rows("SELECT count(*), sum(a.id) FROM t a JOIN t b USING (id)") == [(2, -1)]
    assert rows("SELECT count(*) FROM t AT (VERSION => 0)") == [(5,)]
    assert rows("SELECT row_count, deleted_rows FROM pgmoor.files('t')") == [(1, 0), (70_000, 69_999)]
    db.execute("RESET pgmoor.pushdown")
    assert level(db, "SELECT max(id) FROM t", analyze=True) == "full"
    assert "DELETED_ROWS" in explain(db, "SELECT max(id) FROM t")


def test_a_damaged_deletion_vector(db, log):
    log.commit(protocol("deletionVectors"), metadata(ID), log.without(log.add("a.parquet", {"id": [1, 2]}), [1]))
    (path,) = log.folder.rglob("*.bin")
    path.write_bytes(path.read_bytes()[:-6] + b"\0\0" + path.read_bytes()[-4:])
    attach(db, log)
    with pytest.raises(errors.DataCorrupted, match="checksum"):
        db.execute("TABLE t")


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_dropped_and_added_columns(db, rows, log, mode):
    def stored(name, kind, id):
        return pa.field(name if mode == "name" else f"other{id}", kind, metadata={"PARQUET:field_id": str(id)})

    def columns(a, *members):
        return metadata(a, field("s", struct_of(*members), "p2", 2), mode=mode)

    x, y = field("x", "long", "p3", 3), field("y", "string", "p4", 4)
    inner = pa.struct([stored("p3", pa.int64(), 3), stored("p4", pa.string(), 4)])
    schema = pa.schema([stored("p1", pa.int64(), 1), stored("p2", inner, 2)])
    data = pa.Table.from_arrays([pa.array([1, 2]), pa.array([(5, "y"), None], inner)], schema=schema)
    log.commit(protocol("columnMapping"), columns(field("a", "long", "p1", 1), x, y), log.add("a.parquet", data))
    attach(db, log)
    assert rows("SELECT a, s FROM t") == [(1, {"x": 5, "y": "y"}), (2, None)]
    log.commit(columns(field("b", "long", "p1", 1), y | {"name": "z"}, field("x", "long", "p5", 5)))
    assert rows("SELECT b, s FROM t") == [(1, {"x": None, "z": "y"}), (2, None)]
    log.commit(columns(field("b", "long", "p6", 6), x))
    assert rows("SELECT b, s FROM t") == [(None, None), (None, {"x": 5})]


def test_widened_types(db, rows, log):
    cases = [
        (pa.int8(), 7, "decimal(4,1)", Decimal("7.0")),
        (pa.int32(), 7, "double", 7.0),
        (pa.int64(), 7, "decimal(22,2)", Decimal("7.00")),
        (pa.float32(), 0.1, "double", 0.10000000149011612),
        (pa.decimal128(3, 1), Decimal("1.5"), "decimal(20,3)", Decimal("1.500")),
        (pa.date32(), date(2020, 1, 2), "timestamp_ntz", datetime(2020, 1, 2)),
        (pa.list_(pa.int16()), [7], {"type": "array", "elementType": "long", "containsNull": True}, [7]),
    ]
    data = {f"c{n}": pa.array([case[1]], case[0]) for n, case in enumerate(cases)}
    ends = {"c0": 7, "c1": 7, "c2": 7, "c4": 1.5, "c5": "2020-01-02"}
    add = log.add("a.parquet", data, {"numRecords": 1, "minValues": ends, "maxValues": ends})
    fields = (field(f"c{n}", case[2]) for n, case in enumerate(cases))
    log.commit(protocol("typeWidening", "timestampNtz"), metadata(*fields), add)
    attach(db, log)
    expected = tuple(case[3] for case in cases)
    for n, value in enumerate(expected[:-1]):
        assert rows(f"SELECT * FROM t WHERE c{n} = %s", [value]) == [expected]


def test_variants_and_unknown_types(db, rows, log):
    data = {"v": [{"value": b"\x0c\x2a", "metadata": b"\x01\x00\x00"}, None], "g": [b"", b""]}
    fields = field("v", "variant"), field("nothing", "void"), field("g", "interval day")
    log.commit(protocol("variantType"), metadata(*fields), log.add("a.parquet", data))
    with pytest.raises(errors.FeatureNotSupported, match="interval day"):
        attach(db, log)
    db.execute(f"ATTACH TABLE t (v, nothing) '{log.folder}'")
    assert rows("SELECT v, v IS NULL, nothing FROM t") == [(42, False, None), (None, True, None)]


@pytest.mark.parametrize(
    ("action", "named"),
    [
        (protocol("deletionVectors", "catalogManaged"), "feature catalogManaged,"),
        ({"protocol": {"minReaderVersion": 4, "minWriterVersion": 7}}, "reader version 4"),
        (metadata(ID, mode="other"), "mapping mode 'other'"),
    ],
)
def test_what_is_lacking_is_named(db, log, action, named):
    log.commit(protocol("columnMapping"), metadata(ID), log.add("a.parquet", {"id": [1]}))
    attach(db, log)
    log.commit(action)
    with pytest.raises(errors.FeatureNotSupported, match=named):
        db.execute("TABLE t")


def test_paths_stay_inside_the_table(db, rows, log):
    inside = log.add("a b.parquet", {"id": [1]}, path=(log.folder / "a b.parquet").as_uri())
    log.commit(protocol(), metadata(ID), inside)
    attach(db, log)
    assert rows("TABLE t") == [(1,)]
    other = log.folder.parent / "other.parquet"
    for path in "../other.parquet", "%2E%2E/other.parquet", str(other), other.as_uri():
        log.commit(outside := log.add("../other.parquet", {"id": [2]}, path=path))
        with pytest.raises(errors.InsufficientPrivilege, match="leads out"):
            db.execute("TABLE t")
        log.commit(remove(outside))
    log.commit({"remove": {"path": "a%20b.parquet"}})
    assert rows("TABLE t") == []


@pytest.mark.parametrize("fault", ["gap", "cut", "type", "checkpoint", "no metadata"])
def test_damage_is_reported(db, log, fault):
    log.commit(protocol(), {} if fault == "no metadata" else metadata(ID))
    log.version += fault == "gap"
    log.commit(log.add("a.parquet", {"id": ["1"] if fault == "type" else [1]}))
    if fault in ("cut", "checkpoint"):
        (log.folder / f"_delta_log/{1:020}.{'json' if fault == 'cut' else 'checkpoint.parquet'}").write_text(
            '{"add": {'
        )
    with pytest.raises(errors.DataCorrupted):
        attach(db, log)
        db.execute("TABLE t")


def test_an_unfinished_checkpoint_is_passed_over(db, rows, log):
    log.commit(protocol(), metadata(ID), log.add("a.parquet", {"id": [1]}))
    (log.folder / f"_delta_log/{0:020}.checkpoint.{1:010}.{2:010}.parquet").write_text("part")
    (log.folder / "_delta_log/_last_checkpoint").write_text("{")
    attach(db, log)
    assert rows("TABLE t") == [(1,)]


def test_in_a_bucket(db, rows, s3, log):
    add = log.add("a b.parquet", {"id": [1, 2, 3]}, path="s3a://lake/delta/t/a%20b.parquet")
    log.commit(protocol("deletionVectors"), metadata(ID), log.without(add, [1]))
    s3.reset()
    db.execute(f"ATTACH TABLE t '{s3.upload(log.folder, 'delta/t/')}' CONNECTION = ({s3.connection})")
    assert rows("TABLE t") == [(1,), (3,)]
    log.commit(log.add("b.parquet", {"id": [4]}))
    for name in "b.parquet", f"_delta_log/{1:020}.json":
        s3.put(f"delta/t/{name}", (log.folder / name).read_bytes())
    assert rows("TABLE t") == [(1,), (3,), (4,)]
    s3.requests.clear()
    assert rows("SELECT sum(id) FROM t") == [(8,)]
    assert {request.method for request in s3.requests if "delta/t" in request.key} == {"HEAD"}
    assert rows("SELECT min(path) FROM pgmoor.files('t')") == [("s3://lake/delta/t/a b.parquet",)]
