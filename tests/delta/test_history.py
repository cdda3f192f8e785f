"""Finding a version in a long log."""

import os

import pytest
from support.formats.delta import Log, field, metadata, protocol

from pgmoor.errors import SqlError
from pgmoor.lake.delta import log as delta_log
from pgmoor.lake.delta.table import DeltaTable
from pgmoor.storage.locations import Location

COMMITS = 200


@pytest.mark.parametrize("first_timed", [0, 120, COMMITS], ids=["in commits", "from a version on", "of files"])
def test_few_commits_are_read_to_find_one(tmp_path, monkeypatch, first_timed):
    log = Log(tmp_path)
    for number in range(COMMITS):
        seconds = 1000 + 10 * number
        info = {"inCommitTimestamp": 1000 * seconds} if number >= first_timed else {"operation": "WRITE"}
        log.commit({"commitInfo": info}, *([] if number else [protocol(), metadata(field("id", "long"))]))
        os.utime(tmp_path / delta_log.commit_path(number), (0, 5 if number >= first_timed else seconds))
    read, original = [], delta_log.read
    monkeypatch.setattr(delta_log, "read", lambda store, objects: read.extend(objects) or original(store, objects))

    table = DeltaTable(Location(str(tmp_path)))
    assert (table.find("snapshot", "150").id, read) == ("150", [])
    for seconds, number in (1000, 0), (1009.9, 0), (2199, 119), (2200, 120), (9e9, COMMITS - 1):
        read.clear()
        assert DeltaTable(table.location).find("timestamp", str(seconds)).id == str(number)
        assert len(read) <= 18
    for kind, point in ("timestamp", "999"), ("snapshot", "200"), ("snapshot", "015"):
        with pytest.raises(SqlError, match="no historical data"):
            table.find(kind, point)
