"""Which metadata is current, and what must not be remembered from one table or commit to the next."""

import json
import shutil
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from support.formats.iceberg import Writer, arrow_field, field
from support.lake import duck, scan_all, write

from pgmoor.errors import SqlError
from pgmoor.lake import isolation
from pgmoor.lake.iceberg.table import IcebergTable
from pgmoor.storage.locations import Location

IDS = pa.schema([("id", pa.int64())])


def folder_of(table):
    return Path(table.location().removeprefix("file://"))


def rows(table):
    scan = scan_all(table.snapshot())
    with duck().cursor() as connection:
        for mask in scan.masks:
            mask.create(connection)
        return sorted(connection.sql(scan.sql).fetchall())


def test_a_folder_that_a_catalog_takes_over(catalog):
    first = catalog.create_table("sales.first", IDS)
    first.append(pa.table({"id": [1]}))
    metadata = folder_of(first) / "metadata"
    for number, file in enumerate(sorted(metadata.glob("*.json")), 1):
        file.rename(metadata / f"v{number}.metadata.json")
    (metadata / "version-hint.text").write_text("2")
    table = IcebergTable(Location(str(metadata.parent)))
    assert rows(table) == [(1,)]
    catalog.register_table("sales.t", str(metadata / "v2.metadata.json")).append(pa.table({"id": [2]}))
    assert rows(table) == [(1,), (2,)]
    fork = json.loads((metadata / "v2.metadata.json").read_text())
    fork["last-updated-ms"] += 1
    (metadata / "v3.metadata.json").write_text(json.dumps(fork))
    with pytest.raises(SqlError, match="follows from the other"):
        table.snapshot()


def test_a_folder_with_a_dropped_tables_files(catalog, tmp_path):
    cleaning = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    old = catalog.create_table("sales.t", IDS, properties=cleaning)
    for number in range(4):
        old.transaction().set_properties(step=number).commit_transaction()
    table = IcebergTable(Location(str(folder_of(old))))
    assert rows(table) == []
    catalog.drop_table("sales.t")
    catalog.create_table("sales.t", IDS).append(pa.table({"id": [100]}))
    copy = shutil.copytree(folder_of(old), tmp_path / "copy", copy_function=shutil.copyfile)
    for each in table, IcebergTable(Location(str(copy))):
        with pytest.raises(SqlError, match="are of two tables"):
            each.snapshot()


def test_a_name_that_is_added_again_is_another_file(catalog, tmp_path):
    written = catalog.create_table("sales.t", pa.schema([("a", pa.int64()), ("b", pa.int64())]))
    table, identities = IcebergTable(Location(str(folder_of(written)))), set()
    for columns in {"a": [1], "b": [2]}, {"b": [8], "a": [7]}:
        if identities:
            written.delete()
        written.add_files([str(write(folder_of(written) / "data/landing.parquet", columns))])
        assert rows(table) == [(*columns["a"], *columns["b"])]
        identities.add(table.snapshot().files[0].identity)
    assert len(identities) == 2


def test_a_corrected_name_mapping_is_another_version(tmp_path):
    writer, table, seen = Writer(tmp_path, [field(1, "id", "long")]), IcebergTable(Location(str(tmp_path))), []
    writer.commit(writer.file(pa.table({"id": [5]})))
    for name, value in ("Id", None), ("id", 5):
        writer.metadata["properties"] = {"schema.name-mapping.default": json.dumps([{"field-id": 1, "names": [name]}])}
        writer.publish()
        assert rows(table) == [(value,)]
        seen += [table.snapshot(), table.snapshot("1")]
    assert len({each.version for each in seen}) == len({each.definition for each in seen}) == 2


def test_a_key_with_an_empty_part_is_named(s3, tmp_path):
    writer = Writer(tmp_path, [field(1, "id", "long")], location=s3.url("doubled"))
    writer.commit(writer.entry(s3.url("doubled//data/x.parquet"), 1, 100))
    with pytest.raises(SqlError, match='holds "//"'):
        rows(IcebergTable(Location(s3.upload(tmp_path, "doubled"), tuple(s3.options.items()))))


def fixed(precision, size):
    return {"type": "fixed", "name": "d", "size": size, "logicalType": "decimal", "precision": precision, "scale": 2}


DAY = {"type": "int", "logicalType": "date"}
MICROS = {"type": "long", "logicalType": "timestamp-micros"}
AMOUNT, MIDNIGHT = Decimal("-1.50"), datetime(2020, 2, 29)
PROMOTIONS = [  # the transform; then before and after: the column's type, and the partition's Avro type and value
    ("identity", ("decimal(9, 2)", fixed(9, 4), AMOUNT), ("decimal(18, 2)", fixed(18, 8), AMOUNT)),
    ("truncate[50]", ("decimal(9, 2)", fixed(9, 4), AMOUNT), ("decimal(38, 2)", fixed(38, 16), AMOUNT)),
    ("identity", ("int", "int", -7), ("long", "long", -7)),
    ("identity", ("float", "float", 0.5), ("double", "double", 0.5)),
    ("identity", ("date", DAY, MIDNIGHT.date()), ("timestamp", MICROS, MIDNIGHT)),
    ("day", ("date", DAY, date(2020, 2, 29)), ("timestamp", DAY, date(2020, 2, 29))),
    ("identity", ("string", "string", "é"), ("binary", "bytes", "é".encode())),
]


@pytest.mark.parametrize(("transform", "before", "after"), PROMOTIONS)
def test_deletes_find_a_partition_whose_type_was_promoted(tmp_path, transform, before, after):
    def ids(*values):
        return pa.table([values], schema=pa.schema([arrow_field(1, "id", pa.int64())]))

    writer = Writer(tmp_path, [field(1, "id", "long"), field(2, "key", before[0])], [(2, transform)])
    writer.commit(data := writer.file(ids(1, 2, 3), partition=[before[2]]), partition_type=before[1])
    table = IcebergTable(Location(str(tmp_path)))
    assert len(rows(table)) == 3
    writer.evolve([field(1, "id", "long"), field(2, "key", after[0])])
    by_key = writer.file(ids(1), content=2, equality_ids=[1], partition=[after[2]])
    writer.commit(by_key, writer.positions([(data["file_path"], 1)], partition=[after[2]]), partition_type=after[1])
    assert rows(table) == [(3, after[2] if transform == "identity" else None)]


def test_files_are_decoded_in_batches_and_once(tmp_path):
    writer = Writer(tmp_path, [field(1, "id", "long")])
    data = pa.table([[1, 2]], schema=pa.schema([arrow_field(1, "id", pa.int64())]))
    files = [writer.file(data) for _ in range(6)]
    for file in files:
        writer.commit(file)
    writer.commit(*(writer.vector(file["file_path"], [0]) for file in files[:3]))
    writer.commit(*(writer.positions([(file["file_path"], 0)]) for file in files[3:]))
    table, calls = IcebergTable(Location(str(tmp_path))), []
    with isolation.running_by(lambda request: calls.append(request) or isolation.answer(request, None)):
        assert rows(table) == rows(table) == [(2,)] * 6
    assert len(calls) == 5  # the manifest list, the manifests, the footers, the vectors and the position deletes
