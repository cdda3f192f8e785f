"""PostgreSQL's memory during a fetch does not grow with the rows."""

from dataclasses import replace

import pytest

from pgmoor import pgtypes
from pgmoor.column_cache.extents import Extent
from pgmoor.engine.inputs import WAVE_BYTES, fetch_sql
from pgmoor.engine.jobs import InputColumn, LocalInput

MB = 1 << 20
SELECT = "SELECT repeat(chr(97 + i % 9), 1024) FROM generate_series(1, {} * 1024) i"
COLUMNS = (InputColumn("v", pgtypes.TEXT),)
HELD = "(SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE max(length(v)) > 0)"  # after the last row


@pytest.mark.parametrize(
    "local",
    [
        LocalInput("waves", COLUMNS, (SELECT.format(1),) * 32, select_bytes=WAVE_BYTES // 2),
        LocalInput("groups", COLUMNS, (SELECT.format(32),), unbounded=True),
    ],
    ids=lambda local: local.name,
)
def test_memory_is_given_back_as_the_fetch_goes(pg, local):
    def run(local):
        sql = f"SELECT sum(n), {HELD} FROM ({fetch_sql([local])} OFFSET 0) s(position, n, v)"
        return pg.execute(sql).fetchone()

    pg.execute("SET max_parallel_workers_per_gather = 0; SET work_mem = '2MB'; SET jit = off")
    rows, held = run(local)
    assert rows == 32 * 1024
    assert held < 32 * MB < run(replace(local, select_bytes=0, unbounded=False))[1]


def test_ranges_share_out_the_pages_of_uneven_partitions():
    ranges = Extent(heaps={1: 100, 2: 100, 3: 0, 4: 400}).ranges(3)
    assert [condition.split("'")[1] for condition in ranges] == ["(0,0)", "(66,0)", "(200,0)"]
    assert len(Extent().ranges(3)) == 1
