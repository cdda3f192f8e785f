"""Which files a location means, and what becomes of their columns."""

import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import shared
from support.lake import duck, rows_at, rows_of, scan_all, snapshot_of, write

from pgmoor import pgtypes
from pgmoor.errors import SqlError
from pgmoor.lake import isolation
from pgmoor.lake.naming import column_names
from pgmoor.lake.plain import parquet
from pgmoor.lake.scanner import Wanted, scan
from pgmoor.lake.snapshot import Bound
from pgmoor.storage.locations import parse


def refusal(action, *arguments):
    with pytest.raises(SqlError) as caught:
        action(*arguments)
    return caught.value.sqlstate


def test_a_folder_is_its_data_files_at_any_depth(tmp_path):
    for number, name in enumerate(["000000_0", "a.parquet", "x=9/b.parquet", "_temporary/c.parquet", ".d.parquet"]):
        write(tmp_path / name, {"x": [number]})
    for name in ["_SUCCESS", "a.parquet.crc", "README.md"]:
        (tmp_path / name).write_text("not Parquet")
    os.mkfifo(tmp_path / "pipe.parquet")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert rows_at(tmp_path) == [(0,), (1,), (2,)]


def test_globs(tmp_path):
    root = tmp_path / "odd[name]"
    for number, name in enumerate(["a/1.parquet", "a/2.parquet", "b/c/1.parquet", "_temporary/1.parquet"]):
        write(root / name, {"x": [number]})
    assert rows_at(root / "*/1.parquet") == [(0,)]
    assert rows_at(root / "**/1.parquet") == [(0,), (2,)]
    assert rows_at(root / "**") == [(0,), (1,), (2,)]


@pytest.mark.parametrize("name", ["a*.parquet", "a?.parquet", "a[b].parquet", "it's", "a\\b.parquet", "x=2/é.gz"])
def test_names_are_literal(tmp_path, name):
    write(tmp_path / "ab.parquet", {"x": [0]})
    assert rows_at(write(tmp_path / name, {"x": [1]})) == [(1,)]


def test_locations(tmp_path, monkeypatch):
    def local_path(text):
        return parse(text, {}, False).url

    monkeypatch.chdir(tmp_path)
    assert local_path("./a%20b/") == f"{tmp_path}/a%20b"
    assert local_path("file:///a%20b/*.parquet") == local_path("FILE://localhost/a b/*.parquet") == "/a b/*.parquet"
    assert [refusal(local_path, bad) for bad in ("", "file://host/a", "hdfs://b/k")] == ["22023", "22023", "0A000"]


def test_changes_are_seen_and_footers_read_once(tmp_path, monkeypatch):
    read, read_footer = [], parquet.read_footer
    monkeypatch.setattr(parquet, "read_footer", lambda path: read.append(os.path.basename(path)) or read_footer(path))
    write(tmp_path / "a.parquet", {"x": [1]})
    table = parquet.ParquetTable(parse(str(tmp_path), {}, True))
    first = table.snapshot()
    assert table.snapshot() is first
    write(tmp_path / "b.parquet", {"x": [2]})
    second = table.snapshot()
    assert table.outlives(first)
    write(tmp_path / "a.parquet", {"x": [3, 4]})
    third = table.snapshot()
    assert not table.outlives(first)
    assert [each.rows for each in (first, second, third)] == [1, 2, 3]
    assert len({first.version, second.version, third.version}) == 3
    assert read == ["a.parquet", "b.parquet", "a.parquet"]


def test_missing_damaged_and_foreign_files(tmp_path):
    assert refusal(snapshot_of, tmp_path / "absent") == refusal(snapshot_of, tmp_path) == "58P01"
    whole = write(tmp_path / "a.parquet", {"x": [1]}).read_bytes()
    for content in (b"", whole[:-5], whole[:4] + bytes(len(whole) - 12) + whole[-8:]):
        (tmp_path / "b.parquet").write_bytes(content)
        assert refusal(snapshot_of, tmp_path) == "XX001"
    (tmp_path / "_delta_log").mkdir()
    assert refusal(snapshot_of, tmp_path) == "0A000"
    assert refusal(snapshot_of, write(tmp_path / "a\\[.parquet", {"x": [1]})) == "0A000"


def test_schemas_are_united_by_name_and_widened(tmp_path):
    write(tmp_path / "1.parquet", {"i": pa.array([1], pa.int8()), "N": [Decimal("1.5")], "late": [None]})
    write(tmp_path / "2.parquet", {"late": [2.5], "n": [Decimal("10.25")], "i": [2**40], "new": ["x"]})
    assert rows_at(tmp_path) == [(1, Decimal("1.50"), None, None), (2**40, Decimal("10.25"), 2.5, "x")]


@pytest.mark.parametrize("other", [[1.5], ["1"], [[1]], pa.array([[]], pa.list_(pa.null())), [{"a": 1}]], ids=str)
def test_types_that_no_type_holds_are_refused(tmp_path, other):
    write(tmp_path / "1.parquet", {"x": [2**53 + 1]})
    write(tmp_path / "2.parquet", {"x": other})
    assert refusal(rows_at, tmp_path) == "42804"


def test_clashing_names_keep_their_own_values(tmp_path):
    names = ["a", "A", "a", "", "Amount", "xmin", "é" * 40, "é" * 41, 'q"']
    write(tmp_path / "1.parquet", pa.table([[number] for number in range(9)], names=names))
    write(tmp_path / "2.parquet", {"A": [10]})
    shown = ["a", "A", "a_2", "column_4", "amount", "xmin_2", "é" * 31, "é" * 30 + "_2", 'q"']
    assert [column.name for column in snapshot_of(tmp_path).columns] == shown
    assert rows_at(tmp_path) == [tuple(range(9)), (None, 10, *[None] * 7)]


@given(st.lists(st.sampled_from(["a", "A", "a_2", "", "column_2", "ctid", "x" * 63, "x" * 64]) | st.text()))
def test_any_names_become_valid_and_unique(source_names):
    names = column_names(source_names)
    assert len(set(names)) == len(source_names)
    assert all(0 < len(name.encode()) <= 63 and "\0" not in name for name in names)


def test_no_columns_and_no_rows(tmp_path):
    counted = scan(snapshot_of(write(tmp_path / "a.parquet", {"x": [1, 2]})), [], [], "t")
    assert duck().sql(f"SELECT count(*) FROM ({counted.sql})").fetchall() == [(2,)]
    assert "read_parquet($pgmoor_files" in counted.display_sql and str(tmp_path) not in counted.display_sql
    empty = duck().sql(scan_all(snapshot_of(write(tmp_path / "a.parquet", {"x": pa.array([], pa.int32())}))).sql)
    assert (empty.types, empty.fetchall()) == (["INTEGER"], [])


def test_a_stale_link_is_served_only_without_loss(tmp_path):
    snapshot = snapshot_of(write(tmp_path / "a.parquet", {"i": [1], "f": [1.5]}))
    assert duck().sql(scan(snapshot, [Wanted("i", "i", pgtypes.INT4)], [], "t").sql).fetchall() == [(1,)]
    assert refusal(scan, snapshot, [Wanted("f", "f", pgtypes.INT8)], [], "t") == "42804"
    assert refusal(scan, snapshot, [Wanted("gone", "gone", pgtypes.INT8)], [], "t") == "42703"


def test_pyarrow_is_imported_only_when_needed():
    check = "import sys, pgmoor.commands.dispatch, pgmoor.lake.scanner; print('pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False\n"


def test_a_bad_file_fails_only_the_queries_that_read_it(tmp_path):
    write(tmp_path / "day=1/a.parquet", {"x": [1]})
    write(tmp_path / "day=2/a.parquet", {"x": [2]}).write_bytes(b"PAR1 cut short")
    snapshot = snapshot_of(tmp_path)
    assert rows_of(scan_all(snapshot, [Bound("day", "=", ("1",))])) == [(1, 1)]
    for bounds in ([], [Bound("x", "=", ("2",))], [Bound("x", "is not null")], [Bound("day", "=", ("2",))]):
        assert refusal(scan_all, snapshot, bounds) == refusal(scan, snapshot, [], bounds, "t") == "XX001"


def test_a_file_that_kills_its_worker_is_named_and_not_read_again(tmp_path):
    requests = []

    def worker(request):
        requests.append(request)
        if b"5.parquet" in request:
            raise SqlError("58000", "the query engine's process ended unexpectedly")
        return isolation.answer(request, None)

    for number in range(8):
        write(tmp_path / f"{number}.parquet", {"x": [number]})
    table = parquet.ParquetTable(str(tmp_path))
    with isolation.running_by(worker):
        for _ in range(2):
            requests.clear()
            with pytest.raises(SqlError, match=r"5\.parquet"):
                table.snapshot()
        (tmp_path / "5.parquet").unlink()
        assert (table.snapshot().rows, requests) == (7, [])


def test_an_encrypted_column_leaves_the_others_readable(tmp_path):
    snapshot = snapshot_of(Path(__file__).with_name("encrypted_column.parquet"))
    assert rows_of(scan(snapshot, [Wanted("id", "id", pgtypes.INT8)], [], "t")) == [(1,), (2,)]
    with pytest.raises(SqlError, match=r'"salary".*encrypted'):
        scan_all(snapshot)


def test_another_format_is_named(tmp_path):
    (tmp_path / "a.parquet").write_bytes(b"Obj\x01" + bytes(20))
    with pytest.raises(SqlError, match="an Avro file"):
        snapshot_of(tmp_path)


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_ci_needs_the_public_files(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as caught:
        shared("fixtures", "absent")
    assert caught.type is outcome
