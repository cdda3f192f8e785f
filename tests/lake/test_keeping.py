"""What is kept of tables' metadata is bounded in bytes, and what is in use stays."""

import gc
import weakref

import pyarrow as pa
from deltalake import write_deltalake

from pgmoor.caching import CacheBudget
from pgmoor.lake.keeping import PastSnapshots, held_bytes
from pgmoor.lake.snapshot import Snapshot


def test_the_past_snapshots_of_all_tables_share_a_budget():
    used = Snapshot((), (), "used")
    budget = CacheBudget(10 * held_bytes(used))
    tables = [PastSnapshots(budget) for _ in range(30)]
    tables[0].keep("used", used)
    for table in tables:
        table.keep("1", Snapshot((), (), "1"))
    assert [table.get("1") is not None for table in tables] == [False] * 20 + [True] * 10
    assert tables[0].get("used") is used


def test_idle_sources_beyond_the_budget_are_opened_anew(harness, tmp_path):
    sources = harness.catalog.sources
    for name in ("older", "newer"):
        write_deltalake(tmp_path / name, pa.table({"id": [1, 2]}))
        harness.admin.command(f"ATTACH TABLE {name} '{tmp_path / name}'")
    ids = [id for (id,) in harness.admin.sql("SELECT id FROM pgmoor.sources ORDER BY id")]
    pinned, _ = (harness.wait(sources.read(id)) for id in ids)
    tables = [weakref.ref(harness.wait(sources.get(id))[1]) for id in ids]

    def kept(idle_seconds, most_bytes):
        sources.shed(idle_seconds, most_bytes)
        gc.collect()
        return [table() is not None for table in tables]

    assert kept(3600, 0) == [True, True]
    assert kept(0, held_bytes(pinned)) == [False, True]
    assert harness.wait(sources.outlives(ids[0], pinned))
    assert harness.wait(sources.read(ids[0])).version == pinned.version
