"""The gateway's process runs no native decoder on a table's files, and an unchanged table needs no worker."""

import fastavro
import msgpack
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from support.formats import delta, fuse, iceberg
from support.lake import scan_all

from pgmoor.lake import isolation
from pgmoor.lake.formats import detect, open_table
from pgmoor.storage.locations import Location

DATA = pa.table([[1, 2]], schema=pa.schema([iceberg.arrow_field(1, "id", pa.int64())]))
DECODERS = [
    (pq, "ParquetFile"),
    (pq, "read_metadata"),
    (pa, "input_stream"),
    (fastavro, "reader"),
    (msgpack, "unpackb"),
]


def checkpointed(folder):
    write_deltalake(folder, DATA)
    DeltaTable(folder).create_checkpoint()


def uncounted_with_a_vector(folder):
    log = delta.Log(folder)
    add = log.without(log.add("a.parquet", DATA), [0])
    log.commit(delta.protocol("deletionVectors"), delta.metadata(delta.field("id", "long")), add)


def with_position_deletes(folder):
    writer = iceberg.Writer(folder, [iceberg.field(1, "id", "long")])
    writer.commit(file := writer.file(DATA))
    writer.commit(writer.positions([(file["file_path"], 0)]))


def with_history(folder):
    fuse.FuseWriter(folder).append(DATA).append(DATA)


@pytest.mark.parametrize("write", [checkpointed, uncounted_with_a_vector, with_position_deletes, with_history])
def test_decoders_run_in_workers_alone(tmp_path, monkeypatch, write):
    write(tmp_path)
    working, calls, decoded = [], [], []

    def watched(decoder):
        return lambda *arguments, **options: decoded.append(bool(working)) or decoder(*arguments, **options)

    def worker(request):
        calls.append(request)
        working.append(request)
        try:
            return isolation.answer(request, None)
        finally:
            working.pop()

    for module, name in DECODERS:
        monkeypatch.setattr(module, name, watched(getattr(module, name)))
    with isolation.running_by(worker):
        table = open_table(detect(location := Location(str(tmp_path))), location)
        for _ in range(2):
            calls.clear()
            assert scan_all(table.snapshot()).files_read
            assert table.history()
    assert set(decoded) == {True}
    assert not calls
