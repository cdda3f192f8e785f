"""Rows deleted by position, and constants that differ from file to file, as the scanner applies them."""

from dataclasses import replace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap

from pgmoor import pgtypes
from pgmoor.errors import SqlError
from pgmoor.lake.plain.parquet import ParquetTable
from pgmoor.lake.scanner import Wanted, scan
from pgmoor.lake.snapshot import Column, Constant, Deleted
from pgmoor.lake.types import PgType, Scalar

SIZES = (13, 5000, 1, 70, 9)
GONE = ({0, 12}, set(range(1, 5000, 3)), {0}, set(), {8})


def described(folder, name, gone):
    for number, size in enumerate(SIZES):
        pq.write_table(pa.table({name: range(size)}), folder / f"{number}.parquet", row_group_size=999)
    plain = ParquetTable(str(folder)).snapshot()
    files = [
        replace(
            file,
            layout=replace(file.layout, constants={"k": Constant(Scalar(PgType(pgtypes.INT4), "INTEGER"), str(n % 3))}),
            deleted=Deleted(lambda lists: [*map(BitMap, lists)], gone[n]),
        )
        for n, file in enumerate(plain.files)
    ]
    return replace(plain, files=tuple(files), columns=(*plain.columns, Column("k", "k", pgtypes.INT4)))


@pytest.mark.parametrize("name", ["x", "file_row_number", "file_index"])
def test_deleted_rows_are_left_out(tmp_path, name):
    snapshot = described(tmp_path, name, GONE)
    wanted = [Wanted("k", "k", pgtypes.INT4), Wanted("x", name, pgtypes.INT8)]
    expected = [(n % 3, row) for n, size in enumerate(SIZES) for row in range(size) if row not in GONE[n]]
    for width in (2, 1):
        found = scan(snapshot, wanted[:width], (), "t")
        connection = duckdb.connect(config={"memory_limit": "200MB"})
        for mask in found.masks:
            mask.create(connection)
        assert sorted(connection.execute(found.sql).fetchall()) == sorted(row[:width] for row in expected)


def test_a_position_past_the_end_is_refused(tmp_path):
    with pytest.raises(SqlError, match="has 13 rows"):
        scan(described(tmp_path, "x", ({13}, *GONE[1:])), (), (), "t")
