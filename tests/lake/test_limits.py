"""Small files that would become huge in memory, and the number of tables made for paths."""

import gzip
import io
import struct

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.formats.fuse import envelope

from pgmoor.catalog import hidden
from pgmoor.errors import SqlError
from pgmoor.lake import limits
from pgmoor.lake.delta import log
from pgmoor.lake.fuse.snapshots import parse_snapshot
from pgmoor.lake.iceberg import avro, metadata
from pgmoor.lake.iceberg.failures import parsing
from pgmoor.lake.parquet.footer import read_footer


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECODED_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "MAX_VALUES", 10_000)


def refusal(work, *arguments):
    with pytest.raises(SqlError) as caught, parsing("file"):
        list(work(*arguments))
    assert caught.value.hint
    return caught.value.sqlstate


def avro_file(kind, values, codec="null"):
    schema = {"type": "record", "name": "r", "fields": [{"name": "a", "type": kind}]}
    fastavro.writer(file := io.BytesIO(), schema, [{"a": value} for value in values], codec)
    return file.getvalue()


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
@pytest.mark.parametrize("blocks", [1, 20])
def test_avro_that_inflates(codec, blocks):
    fitting = [bytes(900_000 // blocks)] * blocks
    assert [record["a"] for record in avro.records("file", avro_file("bytes", fitting, codec))] == fitting
    assert refusal(avro.records, "file", avro_file("bytes", fitting * 2, codec)) == "54000"
    assert refusal(avro.records, "file", avro_file("bytes", [bytes(8 << 20)], codec)) == "54000"


@pytest.mark.parametrize("items", ["null", {"type": "record", "name": "e", "fields": []}])
def test_avro_whose_values_take_no_space(items):
    assert refusal(avro.records, "file", avro_file({"type": "array", "items": items}, [[]])) == "XX001"


@pytest.mark.parametrize("text", [b" " * (2 << 20), b"[" + b"{}," * 6000 + b"{}]"], ids=["bytes", "values"])
def test_iceberg_metadata(text):
    assert refusal(metadata.load_json, "file", gzip.compress(text)) == "54000"


@pytest.mark.parametrize("body", [bytes(2 << 20), [{}] * 6000, [[None] * 100] * 100], ids=["bytes", "maps", "nulls"])
def test_fuse_metadata(body):
    assert refusal(parse_snapshot, "x_v4.mpk", envelope(body), "") == "54000"


def test_delta_log():
    assert refusal(log.json_actions, "file", b'{"add": [' + b"1," * 11_000 + b"1]}") == "54000"
    pq.write_table(pa.table({"add": pa.nulls(11_000, pa.struct({"path": pa.string()}))}), file := io.BytesIO())
    assert refusal(log._parquet_actions, "file", file.getvalue()) == "54000"


@pytest.mark.parametrize(("size", "state"), [(3 << 20, "54000"), (100, "XX001")])
def test_a_parquet_footer_that_claims_much(tmp_path, size, state):
    (path := tmp_path / "a.parquet").write_bytes(b"PAR1" + bytes(size) + struct.pack("<I", 2 << 20) + b"PAR1")
    assert refusal(read_footer, str(path)) == state


def test_hidden_tables(harness, monkeypatch):
    monkeypatch.setattr(hidden, "MAX_TABLES", 0)
    assert refusal(harness.wait, hidden.create(harness.catalog.service, "one_more", "true", None)) == "54000"
