"""What a Delta log can make the server's process hold."""

import json
import pickle
import tracemalloc

import pyarrow as pa
import pytest
from support.lake import write

from pgmoor.errors import SqlError
from pgmoor.lake import isolation, limits
from pgmoor.lake.delta import log
from pgmoor.storage.locations import Location
from pgmoor.storage.opening import store_for


def test_a_checkpoint_that_repeats_a_long_value_is_refused_in_the_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ANSWER_BYTES", 1 << 20)
    adds = pa.array([{"path": str(n), "size": 1, "stats": "x" * 10_000} for n in range(500)])
    assert write(tmp_path / "c.parquet", {"add": adds}).stat().st_size < 20_000
    store, replies = store_for(Location(str(tmp_path))), []

    def worker(request):
        replies.append(isolation.answer(request, None))
        return replies[-1]

    with isolation.running_by(worker), pytest.raises(SqlError) as refusal:
        log.LogState().apply(store, store.list(), True)
    assert refusal.value.sqlstate == "54000"
    assert [pickle.loads(reply)[0] for reply in replies] == [None]


def test_large_commits_are_not_all_held_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "_BYTES_AT_ONCE", 1 << 18, raising=False)
    for n in range(40):
        actions = {"commitInfo": {"note": "x" * 100_000}}, {"add": {"path": str(n)}}
        (tmp_path / f"{n:02}.json").write_text("\n".join(map(json.dumps, actions)))
    store, state = store_for(Location(str(tmp_path))), log.LogState()
    tracemalloc.start()
    try:
        state.apply(store, store.list(), False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert list(state.adds) == [str(n) for n in range(40)]
    assert peak < 2_000_000
