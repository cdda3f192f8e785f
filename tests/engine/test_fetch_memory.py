"""PostgreSQL's memory during a fetch grows neither with the rows nor with the error of an estimate."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgmoor import pgtypes
from pgmoor.column_cache.extents import Extent
from pgmoor.engine import inputs
from pgmoor.engine.inputs import IN_RANGE, fetch_sql
from pgmoor.engine.jobs import InputColumn, LocalInput, Spool
from pgmoor.engine.worker.unpack import read_spool
from pgmoor.wire.backend import data_row

KB, MB = 1 << 10, 1 << 20
HELD = "(SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE max(length(v)) > 0)"  # after the last row
COLUMNS = (
    InputColumn("id", pgtypes.INT4, nullable=False),
    InputColumn("note", pgtypes.TEXT),
    InputColumn("blob", pgtypes.BYTEA),
    InputColumn("tags", pgtypes.BUILTINS[pgtypes.TEXT].array),
)
# Its long values are compressed, so that neither pages nor stored sizes give them away.
SKEWED = """
CREATE TABLE skewed AS SELECT id,
  CASE WHEN id % 7 > 0 THEN repeat('é', CASE WHEN id % 41 = 0 THEN 4000 ELSE 3 END) END note,
  repeat('b', CASE WHEN id BETWEEN 300 AND 320 THEN 8000 ELSE id % 4 END)::bytea blob,
  CASE WHEN id % 5 > 0 THEN array_fill('tag'::text, ARRAY[CASE WHEN id / 20 = 25 THEN 1000 ELSE id % 3 END]) END tags
FROM generate_series(1, 900) id"""
LONGEST_ROW = 17 * KB


def ranges(pages, count):
    return Extent(heaps={1: pages}).ranges(count)


@pytest.fixture
def skewed(direct, monkeypatch):
    for name, value in {"_MOST_SHARED_BYTES": 32 * KB, "_MOST_BYTES": 32 * KB, "_GROUP_BYTES": 8 * KB}.items():
        monkeypatch.setattr(inputs, name, value)
    monkeypatch.setattr(inputs, "_FEW_ROWS", 10)
    direct.execute("SET max_parallel_workers_per_gather = 0; SET jit = off")
    direct.execute(SKEWED)
    return direct.execute("TABLE skewed ORDER BY id").fetchall()


@given(
    count=st.integers(0, 9),
    rows=st.sampled_from([0, 11, 100, 400, 10**6]),
    width=st.sampled_from([1, 30, 500, 10**6]),
    last=st.sampled_from([0, 40, 290, 900]),
)
def test_chunks_are_bounded_and_whole_whatever_was_expected(direct, skewed, tmp_path, count, rows, width, last):
    select = f"SELECT * FROM skewed WHERE id <= {last} AND note IS DISTINCT FROM '%s {IN_RANGE}\\'"
    if count:
        local = LocalInput("t", COLUMNS, (f"{select} AND {IN_RANGE}",), ranges(12, count), rows, width, 3, scans=True)
    else:
        local = LocalInput("t", COLUMNS, (f"{select} ORDER BY id DESC",), (), rows, width, ordered=True)
    chunks = direct.execute(fetch_sql([local]).encode(), binary=True).fetchall()
    messages = [data_row([position.to_bytes(4), n.to_bytes(8), *packed]) for position, n, *packed in chunks]
    assert max(map(len, messages), default=0) < 32 * KB + LONGEST_ROW
    (tmp_path / "spool").write_bytes(b"".join(messages))
    batches = read_spool(Spool(str(tmp_path / "spool"), {"t": 0}), [local])
    found = [tuple(row.values()) for _, batch in batches for row in batch.to_pylist()]
    assert (sorted(found) if count else found[::-1]) == skewed[:last]


def test_memory_is_given_back_as_the_fetch_goes(direct):
    direct.execute("CREATE TABLE wide AS SELECT 1024 AS n FROM generate_series(1, 40 * 1024)")
    direct.execute("SET max_parallel_workers = 0; SET work_mem = '2MB'; SET jit = off")
    select = "SELECT repeat('a', n) FROM wide"
    whole = LocalInput("wide", (InputColumn("v", pgtypes.TEXT),), (select,))
    cut = replace(whole, selects=(f"{select} WHERE {IN_RANGE}",), ranges=ranges(182, 20), most_lanes=6, scans=True)
    cut = replace(cut, chunk_rows=2048, width=1024)
    assert "Parallel Append" in str(direct.execute("EXPLAIN " + fetch_sql([cut])).fetchall())
    for local in [whole, cut, replace(cut, width=1), replace(whole, chunk_rows=3000, width=8, ordered=True)]:
        sql = f"SELECT sum(n), max(length(v)), {HELD} FROM (({fetch_sql([local])}) OFFSET 0) s(position, n, v)"
        rows, largest, held = direct.execute(sql).fetchone()
        assert rows == 40 * 1024
        assert largest < 3 * MB
        assert held < 32 * MB


def test_the_statement_hardly_grows_with_the_table():
    def size(pages):
        local = LocalInput("t", COLUMNS, (f"SELECT * FROM t WHERE {IN_RANGE}",), ranges(pages, pages // 256), 9, 9, 6)
        sql = fetch_sql([local])
        return sql.count("FROM t WHERE"), len(sql) // (128 * KB)

    assert size(6_400) == size(640_000)


def test_ranges_share_out_the_pages_of_uneven_partitions():
    assert [start for start, _ in Extent(heaps={1: 100, 2: 100, 3: 0, 4: 400}).ranges(3)] == [0, 66, 200]
    assert Extent().ranges(3) == Extent(heaps={1: 0}).ranges(3) == ((0, 2**32 - 1),)


def test_the_lakes_keys_stay_out_of_the_plan_that_workers_get():
    empty = f"NULL::{pgtypes.type_sql(pgtypes.INT8)}[]"
    select = f"SELECT FROM t WHERE id = ANY (pgmoor.planned_array('pgmoor.keys_0', {empty}))"
    assert inputs.stand_in(select) == f"SELECT FROM t WHERE id = ANY ({empty})"
