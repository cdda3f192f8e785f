"""The writer without its process. Rows come from PostgreSQL."""

import io
import pickle
import tempfile
from array import array
from itertools import accumulate

import pytest

from pgmoor.export import worker
from pgmoor.export.job import ExportColumn, ExportJob, ExportOptions, Partition
from pgmoor.export.process import COMMIT
from pgmoor.storage.locations import Location
from pgmoor.values.chunks import Rows
from pgmoor.wire.backend import data_row


class Scripted(worker.Conversation):
    def __init__(self, messages):
        super().__init__(io.BytesIO(), io.BytesIO())
        self.messages = iter(messages)

    def receive(self):
        return pickle.loads(pickle.dumps(next(self.messages)))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def copy(pg, out, tmp_path):
    def run(query, format, mode=None, keys=(), params=None, before_commit=lambda: None, to=out):
        layout = ExportOptions(
            format, mode, tuple(Partition(key) if isinstance(key, str) else Partition(*key) for key in keys)
        )
        text, binary = (pg.execute(query, params, binary=each).pgresult for each in (False, True))
        columns = tuple(ExportColumn(text.fname(n).decode(), text.ftype(n), text.fmod(n)) for n in range(text.nfields))
        results = [binary if layout.is_binary(column.oid) else text for column in columns]
        rows = [data_row([each.get_value(row, n) for n, each in enumerate(results)]) for row in range(text.ntuples)]

        def messages(spool):
            yield ExportJob(to if isinstance(to, Location) else Location(str(to)), layout, columns, "utf-8", spool)
            for part in (rows[start : start + 100] for start in range(0, len(rows), 100)):
                yield Rows(b"".join(part), len(part), array("i", accumulate(map(len, part))).tobytes())
            yield None
            before_commit()
            yield COMMIT

        with tempfile.TemporaryDirectory(dir=tmp_path) as spool:
            Scripted(messages(spool)).run()

    return run
