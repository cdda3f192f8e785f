"""Files that DuckDB cannot decode give the rows that they would in an ordinary encoding."""

from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
from pyroaring import BitMap
from support.formats.footers import edit_footer, write_bare
from support.lake import prepared, rows_at, rows_of, scan_all, snapshot_of, write

from pgmoor.lake.scanner import Wanted, scan
from pgmoor.lake.snapshot import Deleted

MOMENT = datetime(1969, 12, 31, 23, 59, 58, 125000)
SPLIT = {
    "price": (pa.decimal128(9, 2), Decimal("-1.50")),
    "wide": (pa.decimal256(60, 2), Decimal(f"{10**57 + 1}.01")),
    "half": (pa.float16(), 1.5),
    "fixed": (pa.binary(2), b"\0\xff"),
    "id": (pa.uuid(), UUID(int=2**127 + 1).bytes),
}
BESIDE = {
    "small": (pa.uint8(), 255),
    "big": (pa.uint64(), 2**64 - 1),
    "filename": (pa.dictionary(pa.int8(), pa.string()), "é"),
    "json": (pa.json_(), '{"a":  1}'),
    "day": (pa.date64(), date(1, 1, 1)),
    "clock": (pa.time32("ms"), time(1, 2, 3)),
    "fine_clock": (pa.time64("ns"), time(1, 2, 3, 4)),
    "seconds": (pa.timestamp("s"), MOMENT.replace(microsecond=0)),
    "nanos": (pa.timestamp("ns"), MOMENT),
    "zoned": (pa.timestamp("ns", "Asia/Tokyo"), MOMENT.replace(tzinfo=UTC)),
    "span": (pa.duration("ms"), timedelta(hours=30)),
    "nothing": (pa.null(), None),
    "pair": (pa.list_(pa.float16(), 2), [1.5, None]),
    "deep": (pa.map_(pa.string(), pa.struct({"x": pa.large_list(pa.decimal256(50, 1))})), [("a", {"x": [Decimal(1)]})]),
}


def split(*names):
    return {"use_dictionary": False, "column_encoding": dict.fromkeys(names, "BYTE_STREAM_SPLIT")}


def numbered(count):
    return {"n": range(count), "price": pa.array(range(count)).cast(pa.decimal128(25, 2))}


def test_every_type_reads_as_it_does_natively(tmp_path):
    columns = {name: pa.array([value] * 3, kind) for name, (kind, value) in (SPLIT | BESIDE).items()}
    native = scan_all(snapshot_of(write(tmp_path / "a.parquet", columns)))
    streamed = scan_all(snapshot_of(write(tmp_path / "b.parquet", columns, **split(*SPLIT))))
    assert streamed.masks and not native.masks
    got, expected = (prepared(each).sql(each.sql) for each in (streamed, native))
    assert got.types == expected.types
    assert got.fetchall() == expected.fetchall()


def test_rows_keep_their_numbers_and_partitions(tmp_path):
    for part in "ab":
        write(tmp_path / f"part={part}/0.parquet", numbered(70_000), row_group_size=69_000, **split("price"))
    snapshot = snapshot_of(tmp_path)
    lost = [BitMap([0, 65_536, 69_999]), BitMap([69_000])]
    files = (replace(file, deleted=Deleted(list, each)) for file, each in zip(snapshot.files, lost, strict=True))
    found = scan_all(replace(snapshot, files=tuple(files)))
    missing = "FROM range(70000), (VALUES ('a'), ('b')) EXCEPT SELECT c1, c2 FROM ({}) WHERE c0 = c1 ORDER BY 2, 1"
    assert rows_of(found, missing) == [(0, "a"), (65_536, "a"), (69_999, "a"), (69_000, "b")]
    cut = scan_all(replace(snapshot, files=(replace(snapshot.files[0], span=(68_999, 69_001)),)))
    assert [row[0] for row in rows_of(cut)] == [68_999, 69_000]


def test_duckdb_still_reads_the_other_columns(tmp_path):
    snapshot = snapshot_of(write(tmp_path / "a.parquet", numbered(2), **split("price")))
    found = scan(snapshot, [Wanted("n", "n", snapshot.columns[0].oid)], (), "lake")
    assert (found.masks, rows_of(found)) == ((), [(0,), (1,)])


def test_a_map_without_values_is_an_array_of_its_keys(tmp_path):
    keys = pa.array([[1, 2], [], None], pa.list_(pa.field("element", pa.int32(), nullable=False)))
    path = write_bare(tmp_path / "a.parquet", {"keys": keys, "n": [1, 2, 3]})
    edit_footer(path, rb"\x15\x06\x4c\x3c\0\0", b"\x15\x02\x4c\x2c\0\0")  # LIST becomes MAP, in both annotations
    assert rows_at(path) == [([1, 2], 1), ([], 2), (None, 3)]
    assert rows_of(scan(snapshot_of(path), [], (), "lake"), "SELECT count(*) FROM ({})") == [(3,)]


def test_ordinary_maps_stay_with_duckdb(tmp_path):
    columns = {"a": pa.array([[[("k", 1)]]], pa.list_(pa.map_(pa.string(), pa.int8()))), "b": [[[1]]]}
    assert not scan_all(snapshot_of(write(tmp_path / "a.parquet", columns))).masks
