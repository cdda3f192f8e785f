"""Dealing a snapshot's rows out to tasks."""

from dataclasses import replace

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lake.test_masks import GONE, SIZES, described

from pgmoor import pgtypes
from pgmoor.lake.scanner import Wanted, scan
from pgmoor.lake.shares import deal
from pgmoor.lake.snapshot import DataFile, Layout, Snapshot


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("name", ["x", "file_row_number"])
def test_each_row_that_remains_is_in_one_share(tmp_path, name, count):
    wanted, rows = [Wanted("k", "k", pgtypes.INT4), Wanted("x", name, pgtypes.INT8)], []
    for share in deal(described(tmp_path, name, GONE), (), count):
        found, connection = scan(share, wanted, (), "t"), duckdb.connect(config={"memory_limit": "200MB"})
        for mask in found.masks:
            mask.create(connection)
        rows += connection.execute(found.sql).fetchall()
    assert sorted(rows) == sorted((n % 3, r) for n, size in enumerate(SIZES) for r in range(size) if r not in GONE[n])


def table(sizes):
    layout = Layout((), {})
    return Snapshot((), tuple(DataFile(f"/{n}", "", 1, rows, layout, ()) for n, rows in enumerate(sizes)), "")


@given(st.lists(st.integers(1000, 10**8), min_size=1, max_size=60), st.integers(1, 40))
def test_shares_are_even(sizes, count):
    def rows(file):
        first, end = file.span or (0, None)
        return (end or file.rows) - first

    loads = [sum(map(rows, share.files)) for share in deal(table(sizes), (), count)]
    assert sum(loads) == sum(sizes)
    assert max(loads) <= 1.25 * sum(sizes) / count


def test_an_append_moves_few_files():
    before = table([1000] * 500)
    after = replace(before, files=table([1000] * 510).files)
    old, new = ({f.path: n for n, share in enumerate(deal(s, (), 8)) for f in share.files} for s in (before, after))
    assert sum(old[path] != new[path] for path in old) < 25
