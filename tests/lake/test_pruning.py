import operator
from datetime import UTC
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.lake import duck, scan_all, snapshot_of, write

from pgmoor.lake.snapshot import Bound

OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
VALUES = {
    pa.int8(): st.integers(-128, 127),
    pa.uint32(): st.integers(0, 2**32 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.decimal128(38, 2): st.integers(1 - 10**38, 10**38 - 1).map(lambda number: Decimal(f"{number}e-2")),
    pa.string(): st.text(max_size=3),
    pa.date32(): st.dates(),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(UTC)),
}


def kept(snapshot, comparison, *values):
    return scan_all(snapshot, [Bound("x", comparison, values)]).files_read


@pytest.mark.parametrize("arrow", VALUES, ids=str)
@given(data=st.data())
def test_a_file_is_kept_exactly_when_its_range_may_match(tmp_path, arrow, data):
    values = data.draw(st.lists(VALUES[arrow], min_size=1, max_size=4))
    probe = data.draw(st.sampled_from(values) | VALUES[arrow])
    snapshot = snapshot_of(
        write(tmp_path / "a.parquet", {"x": pa.array([None, None, *values], arrow)}, row_group_size=2)
    )
    for name, compare in OPERATORS.items():
        may_match = min(values) <= probe <= max(values) if name == "=" else any(compare(v, probe) for v in values)
        assert kept(snapshot, name, str(probe)) == may_match, name


def test_lists_nulls_and_absent_columns(tmp_path):
    for number, columns in enumerate([{"x": [1, 3]}, {"x": [7, None]}, {"x": pa.nulls(1, pa.int64())}, {"y": [1]}]):
        write(tmp_path / f"{number}.parquet", columns)
    snapshot = snapshot_of(tmp_path)
    assert [kept(snapshot, "=", *values) for values in (["9", "7", "0"], ["5", "0"], ["2.5"])] == [1, 0, 1]
    assert (kept(snapshot, "is null"), kept(snapshot, "is not null")) == (3, 2)
    nothing = scan_all(snapshot, [Bound("x", ">", ("7",))])
    assert (nothing.files_pruned, duck().sql(nothing.sql).fetchall()) == (4, [])


@pytest.mark.parametrize(
    ("column", "comparison", "value"),
    [
        (pa.array([1.0, float("nan")]), ">", "4"),
        (pa.array([1]), "<", "NaN"),
        (pa.array([0], pa.date32()), "<", "infinity"),
        (pa.array([0], pa.date32()), ">", "2000-01-01 BC"),
        (pa.array([0], pa.date32()), "<", "1970-01-01 12:00:00"),
        (pa.array([1600], pa.timestamp("ns")), ">=", "1970-01-01 00:00:00.000002"),
        (pa.array([0], pa.timestamp("us")), "=", "1970-01-01 05:00:00+00"),
        (pa.array([True]), "=", "t"),
    ],
)
def test_doubt_keeps_the_file(tmp_path, column, comparison, value):
    assert kept(snapshot_of(write(tmp_path / "a.parquet", {"x": column})), comparison, value) == 1


def test_a_file_without_statistics_is_kept(tmp_path):
    snapshot = snapshot_of(write(tmp_path / "a.parquet", {"x": [1]}, write_statistics=False))
    assert kept(snapshot, "=", "2") == kept(snapshot, "is null") == 1
