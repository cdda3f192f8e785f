"""What the fixtures do not show: requests, renames, odd defaults, and metadata that is damaged or hostile."""

import contextlib
import json
import random
import shutil

import duckdb
import pyarrow as pa
import pytest
from support import ROOT
from support.formats.fuse import FuseWriter, envelope, field
from support.lake import duck, scan_all, write

from pgmoor.errors import SqlError
from pgmoor.lake import limits
from pgmoor.lake.formats import detect
from pgmoor.lake.fuse import blocks, decoders, files
from pgmoor.lake.fuse.defaults import default
from pgmoor.lake.fuse.table import FuseTable
from pgmoor.lake.pruning import prune
from pgmoor.lake.scanner import Wanted, scan
from pgmoor.lake.snapshot import Bound
from pgmoor.storage.locations import Location, parse

FIXTURES = ROOT / "tests/fuse/fixtures"
INT = {"Number": "Int32"}


def table_at(folder):
    return FuseTable(Location(str(folder)))


def rows(table, *bounds):
    return sorted(duck().sql(scan_all(table.snapshot(), bounds).sql).fetchall())


def fixture(name):
    expected = json.loads((FIXTURES / name / "expected.json").read_text())
    return FIXTURES / name / "bucket" / expected["table_path"], expected


@pytest.fixture
def writer(tmp_path):
    return FuseWriter(tmp_path).append(pa.table({"a": [1], "b": [2]}))


def test_formats_are_told_apart(writer, tmp_path):
    write(tmp_path / "2024/01/a.parquet", {"a": [1]})
    paths = tmp_path, tmp_path / "2024/01", tmp_path / "2024/01/a.parquet", tmp_path / "_b/*"
    assert [detect(Location(str(path))) for path in paths] == ["fuse", "parquet", "parquet", "parquet"]


@pytest.mark.parametrize(("name", "warm"), [("clustered", 1), ("population_v1_2_453", 2)])
def test_a_warm_snapshot_asks_only_for_hints_and_a_cold_one_for_no_block(s3, name, warm):
    table = FuseTable(parse(s3.upload(fixture(name)[0], f"warm/{name}"), s3.options, False))
    s3.reset()
    first = table.snapshot()
    assert not [request for request in s3.requests if "/_b/" in request.key]
    s3.reset()
    assert table.snapshot() is first
    assert ["hint" in request.key for request in s3.requests] == [True] * warm


def test_the_newer_hint_wins_once_it_appears(writer):
    new = writer.folder / files.HINT
    (writer.folder / files.OLD_HINT).write_text(json.loads(new.read_text())["snapshot_full_path"])
    new.unlink()
    table = table_at(writer.folder)
    assert rows(table) == [(1, 2)]
    writer.append(pa.table({"a": [3], "b": [4]}))
    assert rows(table) == [(1, 2), (3, 4)]


def test_history_ends_where_a_purge_has_been_even_when_cached(writer):
    oldest = writer.snapshot_id.hex
    table = table_at(writer.commit().commit().folder)
    assert [version.id for version in table.history()][2:] == [oldest]
    assert table.snapshot(oldest).version == oldest
    (writer.folder / files.snapshot_path(oldest)).unlink()
    assert [version.parent for version in table.history()][1:] == [oldest]


def test_columns_that_swap_names_keep_their_values(writer):
    writer.fields = [field("b", 0, pa.int64()), field("a", 1, pa.int64())]
    writer.append(pa.table({"b": [10], "a": [20]}), pa.table({"a": [200], "b": [100]}))
    assert rows(table_at(writer.folder)) == [(1, 2), (10, 20), (100, 200)]


def test_text_that_became_binary_keeps_its_bytes(tmp_path):
    writer = FuseWriter(tmp_path).append(pa.table({"v": ["é\\x41"]}))
    writer.fields = [field("v", 0, pa.binary())]
    assert rows(table_at(writer.append(pa.table({"v": [b"\xff"]})).folder)) == [("é\\x41".encode(),), (b"\xff",)]


def test_blocks_without_a_column_are_pruned_by_its_default(writer):
    writer.fields.append(field("c", 2, pa.int64(), "47"))
    table = table_at(writer.append(pa.table({"a": [3], "b": [4], "c": [5]})).folder)
    assert rows(table, Bound("2", "=", ("47",))) == [(1, 2, 47)]
    assert rows(table, Bound("2", "<", ("47",))) == [(3, 4, 5)]
    assert rows(table, Bound("2", "is null")) == []


@pytest.mark.parametrize(
    ("added", "words"),
    [
        (field("c", 2, "Timestamp", "CAST(now() AS Timestamp NULL)"), "default is not a constant"),
        (field("c", 2, "String", "'a' || version()"), "default is not a constant"),
        (field("c", 2, INT, "1) FROM read_text('x') --"), "default is not a constant"),
        (field("c", 2, INT, computed={"Virtual": "a + 1"}), "virtual computed column"),
        (field("c", 2, {"Array": {"Opaque": 2}}), "'Opaque' is not supported"),
    ],
)
def test_a_column_that_cannot_be_read_is_refused_by_name_and_alone(writer, added, words):
    writer.fields.append(added)
    table = table_at(writer.commit().folder)
    with pytest.raises(SqlError, match=f'column "c".*{words}'):
        rows(table)
    assert duck().sql(scan(table.snapshot(), [Wanted("b", "1", 20)], [], "t").sql).fetchall() == [(2,)]


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("String", r"'\'); DROP TABLE t; -- {value} ''x'", "'); DROP TABLE t; -- {value} 'x"),
        (INT, "-5", -5),
        ({"Number": "Float64"}, "'-inf'::Float64", float("-inf")),
        ({"Decimal": {"Decimal256": {"precision": 50, "scale": 3}}}, "-0.5", "-0.500"),
        ({"Vector": {"Float32": 2}}, None, [0, 0]),
        ({"Tuple": {"fields_name": ["x'"], "fields_type": [INT]}}, "(1,)", '{"x\'":1}'),
        ({"Array": "Bitmap"}, "['2,1']", "[[1,2]]"),
    ],
)
def test_defaults(writer, kind, text, value):
    writer.fields.append(field("c", 2, kind, text))
    assert rows(table_at(writer.commit().folder)) == [(1, 2, value)]


@pytest.mark.parametrize("path", ["1/2/_b/../../3/_b/x_v2.parquet", "/etc/passwd", "_b/..", "_b/*", "s3://b/_sg/x"])
def test_a_path_cannot_leave_the_folder(writer, path):
    writer.segment([writer.segments[0][1][0] | {"location": [path, 2]}])
    with pytest.raises(SqlError, match="not in the table's _b folder"):
        table_at(writer.commit().folder).snapshot()


@pytest.mark.parametrize("name", ["a.json", "a", "a_v1.json", "a_v3.bincode", "a_v5.mpk"])
def test_other_versions_are_refused(writer, name):
    (writer.folder / files.HINT).write_text(json.dumps({"snapshot_full_path": f"/1/2/_ss/{name}"}))
    with pytest.raises(SqlError, match=r"version [0135] of Fuse's metadata.*\n.*(copy the table|Upgrade)"):
        table_at(writer.folder).snapshot()


@pytest.mark.parametrize("folder", ["_ss", "_sg"])
def test_truncation_at_any_byte_is_named(writer, folder):
    (path,) = (writer.folder / folder).iterdir()
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(SqlError, match=f'{path.name}" is damaged: it is truncated'):
            table_at(writer.folder).snapshot()


def test_limits(writer, monkeypatch):
    writer.segments *= 3
    monkeypatch.setattr(blocks, "MAX_BLOCKS", 2)
    with pytest.raises(SqlError, match="more than 2 blocks"):
        table_at(writer.commit().folder).snapshot()
    monkeypatch.setattr(limits, "MAX_DECODED_BYTES", 1 << 20)
    (writer.folder / files.snapshot_path(writer.snapshot_id.hex)).write_bytes(envelope(bytes(4 << 20)))
    with pytest.raises(SqlError, match="more than 1 MB"):
        table_at(writer.folder).snapshot()


ODD = [None, True, -1, 0, 2**63, 1.5, "", "Null", "../x", b"\0" * 16, [], [1, 2], {}, {"Number": {"Int32": "x"}}]


def mutated(node, chance):
    """With one entry, at some depth, dropped or replaced."""
    if not isinstance(node, dict | list) or not node or chance.random() < 0.08:
        return chance.choice(ODD)
    copy = node.copy()
    keys = list(copy) if isinstance(copy, dict) else range(len(copy))
    (key,) = chance.choices(keys, [len(repr(node[key])) ** 0.5 for key in keys])
    if chance.random() < 0.08:
        del copy[key]
    else:
        copy[key] = mutated(copy[key], chance)
    return copy


def flipped(data, chance):
    at = chance.randrange(len(data))
    return data[:at] + chance.randbytes(chance.randrange(3)) + data[at + 1 :]


@pytest.mark.parametrize(("name", "kind"), [("all_types", "_sg"), ("all_types", "_ss"), ("defaults", "_ss")])
def test_fuzzed_metadata_gives_a_scan_or_an_error_of_ours(tmp_path, name, kind):
    folder = shutil.copytree(fixture(name)[0], tmp_path / "t")
    path = max((folder / kind).iterdir(), key=lambda each: each.name if kind == "_ss" else each.stat().st_size)
    whole, chance, refused = path.read_bytes(), random.Random(1), 0
    rest = [{}] * (kind == "_sg")
    body = files.unpack(str(path), whole, 1 + len(rest))
    for number in range(200):
        path.write_bytes(envelope(mutated(body, chance), *rest) if number % 4 else flipped(whole, chance))
        try:
            table = table_at(folder)
            snapshot = table.snapshot()
            prune(snapshot, [Bound(each.id, "<", (text,)) for each in snapshot.columns for text in ("1", "2020-01-01")])
            scan_all(snapshot)
            table.history()
        except SqlError:
            refused += 1
    assert 20 < refused < 200


def test_fuzzed_hints_defaults_and_values(writer):
    chance, folder = random.Random(2), fixture("defaults")[0]
    hint = (folder / files.HINT).read_bytes()
    for _ in range(500):
        for data in flipped(hint, chance), json.dumps(mutated(json.loads(hint), chance), default=str).encode():
            with contextlib.suppress(SqlError):
                assert files.parse_hint(files.HINT, data).snapshot.startswith("_ss/")
    body = files.unpack("_v4.mpk", next((folder / "_ss").iterdir()).read_bytes(), 1)
    for each in body["schema"]["fields"] * 50:
        text = flipped((each["default_expr"] or "NULL").encode(), chance).decode(errors="replace")
        constant = default("c", each["data_type"], text)
        assert constant.problem is None or constant.value is None
    for name, column, decode in [("variants", "v", decoders.variants), ("all_types", "bm", decoders.bitmaps)]:
        stored = duck().sql(f"SELECT {column} FROM '{fixture(name)[0]}/_b/*.parquet' WHERE {column} IS NOT NULL")
        for (value,) in stored.fetchall() * 50:
            with contextlib.suppress(ValueError):
                assert len(decode(pa.chunked_array([[flipped(value, chance)]]))) == 1


def test_a_corrupt_variant_is_an_error(tmp_path):
    FuseWriter(tmp_path, [field("v", 0, "Variant")]).append(pa.table({"v": [b"\x20\0\0\0\x10\0\0\x09ab"]}))
    with pytest.raises(duckdb.Error, match="a variant value is corrupt"):
        rows(table_at(tmp_path))
