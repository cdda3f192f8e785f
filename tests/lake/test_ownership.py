"""Folders whose files only a table's metadata can vouch for, and objects that are not files."""

import json
import shutil

import pytest
from support.formats import delta, iceberg
from support.lake import rows_at, write

from pgmoor.errors import SqlError
from pgmoor.lake.formats import detect
from pgmoor.lake.ownership import owner_of
from pgmoor.lake.plain.listing import Listing
from pgmoor.storage.locations import Location, parse

UUID = "0b5c7e3e-1111-4222-8333-444455556666"
TABLES = [  # the format, a file that gives it away, and a data file
    ("Delta", "_delta_log/00000000000000000000.json", "day=a/hour=1/x.parquet"),
    ("Iceberg", "metadata/v1.metadata.json", "data/day=a/x.parquet"),
    ("Fuse", "_ss/0_v4.mpk", "_b/x.parquet"),
    ("Hudi", ".hoodie/hoodie.properties", "2026/01/x.parquet"),
    ("Spark streaming sink", "_spark_metadata/9.compact", "day=a/x.parquet"),
    ("Paimon", "schema/schema-0", "bucket-0/x.parquet"),
    ("Hive ACID", "delta_0000002_0000002_0000/000000_0", "base_0000001/000000_0"),
    ("DuckLake", f"ducklake-{UUID}-delete.parquet", f"day=a/ducklake-{UUID}.parquet"),
    ("Lance", "_versions/1.manifest", "data/x.lance"),
]


def fill(folder, *paths):
    for path in paths:
        write(folder / path, {"id": [1]})


def names(location):
    listing = Listing(location)
    return [listing.relative(entry) for entry in listing.entries()]


def check_refused(locate, format, data):
    inside = data.rpartition("/")[0]
    for path in "", "t", f"t/{inside}", f"*/{inside}":
        with pytest.raises(SqlError, match=f"in the {format} format"):
            names(locate(path))
    for path in "", "t", f"t/{inside}":
        assert owner_of(locate(path)).format == format
    assert len(names(locate(f"t/{data}"))) == len(names(locate(f"t/{data[:-1]}?"))) == 1
    assert names(locate("plain")) == ["a.parquet"]
    assert owner_of(locate("plain")) is None


@pytest.mark.parametrize(("format", "sign", "data"), TABLES, ids=[table[0] for table in TABLES])
def test_a_tables_folders_are_not_plain_files(tmp_path, format, sign, data):
    fill(tmp_path, f"t/{sign}", f"t/{data}", "plain/a.parquet")
    check_refused(lambda path: Location(str(tmp_path / path)), format, data)


def test_nor_in_a_bucket(s3):
    format, sign, data = TABLES[0]
    for path in f"t/{sign}", f"t/{data}", "plain/a.parquet":
        s3.put(f"owned/{path}", b"x")
    check_refused(lambda path: parse(s3.url(f"owned/{path}"), s3.options, False), format, data)
    fenced = Location(s3.url("owned/t/day=a"), tuple(s3.options.items()), fence=s3.url("owned/t/day=a"))
    assert names(fenced) == ["hour=1/x.parquet"]


def test_names_that_only_resemble_a_tables(tmp_path, s3):
    data = ["a.parquet", "a.parquet.metadata.json", "ducklake-2024.parquet"]
    hidden = ["t/_old/_delta_log/00000000000000000000.json", "t/.Trash/metadata/v1.metadata.json"]
    for path in [*(f"t/{name}" for name in data), *hidden, "metadata/orders.metadata.json"]:
        fill(tmp_path, path)
        s3.put(f"alike/{path}", b"x")
    assert names(Location(str(tmp_path / "t"))) == names(parse(s3.url("alike/t"), s3.options, False)) == data
    assert detect(Location(str(tmp_path))) == "parquet"


@pytest.mark.parametrize("sign", [f"00001-{UUID}.gz.metadata.json", f"snap-1-0-{UUID}.avro", f"{UUID}-m0.avro"])
def test_other_signs_of_iceberg(tmp_path, sign):
    fill(tmp_path, f"metadata/{sign}", "data/a.parquet")
    assert detect(Location(str(tmp_path))) == "iceberg"
    assert owner_of(Location(str(tmp_path / "data"))) == ("Iceberg", str(tmp_path))


def test_keys_that_may_not_look_above_their_prefix(s3, monkeypatch):
    s3.put("narrow/own/a.parquet", b"x")
    with s3.isolated() as own:
        forward = own.forward

        def only_the_prefix(method, target, *rest):
            allowed = "narrow/own" in target.replace("%2F", "/")
            return forward(method, target, *rest) if allowed else (403, {}, b"")

        monkeypatch.setattr(own, "forward", only_the_prefix)
        location = parse(own.url("narrow/own/"), own.options, False)
        assert names(location) == ["a.parquet"]
        own.reset()
        assert names(location) == ["a.parquet"]
        assert len(own.requests) == 1


def test_a_folder_named_metadata_is_not_a_table(tmp_path):
    fill(tmp_path, "metadata/report.json", "sales/a.parquet")
    assert rows_at(tmp_path / "sales") == [(1,)]


def test_a_link_into_a_table(tmp_path):
    fill(tmp_path, "t/_delta_log/0.json", "t/day=a/x.parquet")
    (tmp_path / "link").symlink_to(tmp_path / "t/day=a")
    with pytest.raises(SqlError, match="Delta"):
        rows_at(tmp_path / "link")


def test_only_what_databricks_committed_is_read(tmp_path):
    def part(job, attempt):
        return write(tmp_path / f"part-00000-tid-{job}-{attempt}.c000.parquet", {"id": [10 * job + attempt]}).name

    replaced, _failed, kept, _retried, _unmarked = part(1, 0), part(2, 0), part(3, 0), part(3, 1), part(4, 0)
    for job in 1, 2, 3:
        (tmp_path / f"_started_{job}").touch()
    (tmp_path / "_committed_1").write_text(json.dumps({"added": [replaced], "removed": []}))
    (tmp_path / "_committed_3").write_text(json.dumps({"added": [kept], "removed": [replaced]}))
    assert rows_at(tmp_path) == [(30,), (40,)]


def test_two_formats_in_one_folder(tmp_path):
    iceberg.Writer(tmp_path, [iceberg.field(1, "id", "long")])
    log, described = delta.Log(tmp_path), delta.metadata(delta.field("id", "long"))
    log.commit(delta.protocol(), described)
    with pytest.raises(SqlError, match="FORMAT = delta or FORMAT = iceberg"):
        detect(Location(str(tmp_path)))
    described["metaData"]["configuration"] = {"delta.universalFormat.enabledFormats": "iceberg"}
    log.commit(described)
    assert detect(Location(str(tmp_path))) == "delta"
    shutil.rmtree(tmp_path / "_delta_log")
    assert detect(Location(str(tmp_path))) == "iceberg"


def test_folder_markers_are_not_files(s3):
    for key in "d=2/", "d=3_$folder$", "d=1.5/", "v1.0_$folder$", "empty/":
        s3.put(f"marked/{key}", b"")
    s3.put("marked/d=1/a.csv", b"id\n1\n")
    location = parse(s3.url("marked/"), s3.options, False)
    assert (names(location), detect(location)) == (["d=1/a.csv"], "csv")
