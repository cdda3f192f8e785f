"""A filter finds what a full scan shows, whatever a file's statistics claim."""

import json
import struct
import tarfile
from decimal import Decimal

import pyarrow as pa
import pytest
from support import ROOT, shared
from support.formats.delta import Log, field, metadata, protocol
from support.formats.footers import OLD_WRITER, set_bounds, set_writer, write_bare
from support.lake import prepared, rows_of, scan_all, snapshot_of, write

from pgmoor import pgtypes
from pgmoor.errors import SqlError
from pgmoor.lake.delta.table import DeltaTable
from pgmoor.lake.fuse.table import FuseTable
from pgmoor.lake.iceberg.table import IcebergTable
from pgmoor.lake.scanner import Wanted, scan
from pgmoor.lake.snapshot import Bound
from pgmoor.sql.quoting import duck_literal
from pgmoor.storage.locations import Location

NAN = float("nan")
MAX_COLUMNS = 16


def check_filters(snapshot, label=""):
    """The least and greatest value of each column, through both our pruning and DuckDB's. Returns how many it tried."""
    comparable = [each for each in snapshot.columns if not each.problem and is_comparable(each)]
    for column in comparable[:MAX_COLUMNS]:
        wanted = [Wanted("v", column.id, column.oid, column.typmod)]
        whole = scan(snapshot, wanted, (), "whole")
        connection = prepared(whole)
        connection.execute(f"CREATE OR REPLACE TEMP TABLE shown AS {whole.sql}")
        ((low, high),) = connection.sql("SELECT min(v)::VARCHAR, max(v)::VARCHAR FROM shown").fetchall()
        filters = [("is null", ())]
        if low is not None:
            filters += [("=", (low,)), ("<=", (low,)), (">=", (high,))]
        counts = []
        for number, (operator, values) in enumerate(filters):
            found = scan(snapshot, wanted, [Bound(column.id, operator, values)], f"lake{number}")
            for mask in found.masks:
                mask.create(connection)
            condition = f"v {operator} {' '.join(map(duck_literal, values))}"
            counts += [f"(SELECT count(*) FROM {source} WHERE {condition})" for source in (f"({found.sql})", "shown")]
        (row,) = connection.sql(f"SELECT {', '.join(counts)}").fetchall()
        assert row[::2] == row[1::2], (label, column.name, filters)
    return len(comparable)


def is_comparable(column):
    return pgtypes.engine_type(column.oid, column.typmod) and column.oid not in pgtypes.ELEMENTS


def decimals(*texts):
    return pa.array(map(Decimal, texts), pa.decimal128(4, 2))


# The values, with the bounds that a comparison of signed bytes or signed integers gives.
SIGNED = {
    "text": (["aa", "é"], "é".encode(), b"aa"),
    "text_after_a_prefix": (["ab", "aé", "b"], "aé".encode(), b"b"),
    "binary": ([b"\x01", b"\xff"], b"\xff", b"\x01"),
    "decimal": (decimals("1.00", "2.00", "24.00"), (200).to_bytes(2), (2400).to_bytes(2)),
    "unsigned": (pa.array([1, 2**32 - 1], pa.uint32()), b"\xff" * 4, b"\1\0\0\0"),
}


@pytest.mark.parametrize(("writer", "order"), [(OLD_WRITER, None), (OLD_WRITER, 1), ("other", None), ("other", 1)])
@pytest.mark.parametrize("kind", SIGNED)
def test_deprecated_signed_bounds(tmp_path, kind, writer, order):
    values, low, high = SIGNED[kind]
    path = set_bounds(write_bare(tmp_path / "a.parquet", {"x": values}), low, high, deprecated=True)
    assert check_filters(snapshot_of(set_writer(path, writer, order)))


@pytest.mark.parametrize(
    ("values", "low", "high", "writer", "order"),
    [
        (["B", "a"], b"a", b"B", "other", 9),
        ([1, 2, 3], struct.pack("<q", 2), struct.pack("<q", 2), "other", 9),
        ([1.0, NAN, 3.0], struct.pack("<d", 3), struct.pack("<d", NAN), "other", 1),
        ([1.0, NAN, 3.0], struct.pack("<d", NAN), struct.pack("<d", NAN), "other", None),
        (*SIGNED["decimal"], "parquet-cpp version 1.5.1-SNAPSHOT", 1),
        (["abc", "aébc"], b"a", b"a\xc4", "other", 1),
    ],
    ids=["unknown_order", "unknown_order_of_numbers", "nan", "only_nan", "old_arrow_decimal", "truncated"],
)
def test_other_doubtful_bounds(tmp_path, values, low, high, writer, order):
    path = set_bounds(write_bare(tmp_path / "a.parquet", {"x": values}), low, high, deprecated=False)
    assert check_filters(snapshot_of(set_writer(path, writer, order)))


def test_sound_bounds_still_skip_files_and_row_groups(tmp_path):
    write(tmp_path / "a.parquet", {"s": ["a", "é"], "n": decimals("1.00", "2.00"), "u": pa.array([1, 2], pa.uint8())})
    set_writer(write_bare(tmp_path / "b.parquet", {"i": [1, 2]}), OLD_WRITER)
    snapshot = snapshot_of(tmp_path)
    assert "invoke" not in scan_all(snapshot).sql
    assert [scan_all(snapshot, [Bound(name, "<", ("0",))]).files_read for name in "snui"] == [0] * 4


def test_an_old_file_in_a_table_format(tmp_path):
    log = Log(tmp_path)
    added = log.add("a.parquet", pa.table({"s": ["aa", "é"]}))
    path = set_bounds(write_bare(tmp_path / "a.parquet", {"s": ["aa", "é"]}), "é".encode(), b"aa", deprecated=True)
    added["add"]["size"] = set_writer(path, OLD_WRITER).stat().st_size
    log.commit(protocol(), metadata(field("s", "string")), added)
    found = scan_all(DeltaTable(Location(str(tmp_path))).snapshot())
    assert rows_of(found, "FROM ({}) WHERE c0 = 'aa'") == [("aa",)]


def check_tables(open_table, folders):
    """A table that is refused, or that cannot be scanned whole, is for its own format's tests."""
    checked = 0
    for folder in folders:
        try:
            snapshot = open_table(Location(str(folder))).snapshot()
            scan_all(snapshot)
        except SqlError:
            continue
        check_filters(snapshot, folder)
        checked += 1
    assert checked > len(folders) * 0.7


def test_public_parquet_files():
    paths = sorted(shared("fixtures", "parquet").glob("*.parquet"))
    assert sum(check_filters(snapshot_of(path), path.name) for path in paths) > len(paths)


def test_public_delta_tables(tmp_path):
    for archive in shared("fixtures", "delta").glob("*.tar.zst"):
        with tarfile.open(fileobj=pa.input_stream(archive, compression="zstd"), mode="r|") as tar:
            tar.extractall(tmp_path, filter="data")
    check_tables(DeltaTable, sorted(tmp_path.glob("*/delta")))


def test_public_iceberg_tables():
    folders = sorted(path.parent for path in shared("fixtures", "iceberg").rglob("expected.parquet"))
    check_tables(IcebergTable, folders)


def test_databends_tables():
    cases = sorted((ROOT / "tests/fuse/fixtures").glob("*/expected.json"))
    check_tables(FuseTable, [case.parent / "bucket" / json.loads(case.read_text())["table_path"] for case in cases])
