"""Old dates keep the year, month and day that Spark and Hive meant."""

from datetime import date, datetime, timedelta

import duckdb
import pyarrow as pa
import pytest
from support.lake import rows_at, rows_of, scan_all, snapshot_of, write

from pgmoor.lake.snapshot import Bound

LEGACY = {"org.apache.spark.version": "3.5.1", "org.apache.spark.legacyDateTime": ""}
YEAR_1, YEAR_1000 = -719164, -354280  # 1 January in the Julian calendar, as days since 1970
DAY = 86_400_000_000
# From Spark's RebaseDateTime: the days on which the difference changes, and what it changes to.
SWITCHES = [-719164, -682945, -646420, -609895, -536845, -500320, -463795]
SWITCHES += [-390745, -354220, -317695, -244645, -208120, -171595, -141427]
DIFFERENCES = [2, 1, 0, -1, -2, -3, -4, -5, -6, -7, -8, -9, -10, 0]


def written(folder, values, properties, **options):
    return write(folder / "a.parquet", pa.table({"x": values}).replace_schema_metadata(properties), **options)


def test_dates_around_every_switch(tmp_path):
    shifts = dict(zip(SWITCHES, DIFFERENCES, strict=True))
    shifts |= {day - 1: before for day, before in zip(SWITCHES[1:], DIFFERENCES, strict=False)}
    path = written(tmp_path, pa.array([*shifts, None], pa.date32()), LEGACY)
    assert rows_at(path) == [*((date(1970, 1, 1) + timedelta(day + shift),) for day, shift in shifts.items()), (None,)]
    found = scan_all(snapshot_of(path), [Bound("x", "=", ("0001-01-01",))])
    assert rows_of(found, "FROM ({}) WHERE c0 = '0001-01-01'") == [(date(1, 1, 1),)]


@pytest.mark.parametrize(
    ("properties", "day"),
    [
        ({"org.apache.spark.version": "2.4.8"}, 1),
        ({"writer.date.proleptic": "false"}, 1),
        ({"org.apache.spark.version": "3.0.0"}, 6),
        ({}, 6),
    ],
)
def test_the_footer_names_the_calendar(tmp_path, properties, day):
    assert rows_at(written(tmp_path, pa.array([YEAR_1000], pa.date32()), properties)) == [(date(1000, 1, day),)]


@pytest.mark.parametrize(
    ("properties", "int96", "day"),
    [
        (LEGACY, False, 1),
        (LEGACY, True, 6),
        ({"org.apache.spark.version": "3.0.3"}, True, 1),
        ({"org.apache.spark.version": "3.5.1", "org.apache.spark.legacyINT96": ""}, True, 1),
    ],
)
def test_timestamps(tmp_path, properties, int96, day):
    values = pa.array([YEAR_1000 * DAY + DAY - 1, 0], pa.timestamp("us", "UTC"))
    found = scan_all(snapshot_of(written(tmp_path, values, properties, use_deprecated_int96_timestamps=int96)))
    expected = [(datetime(1000, 1, day, 23, 59, 59, 999999),), (datetime(1970, 1, 1),)]
    assert rows_of(found, "SELECT make_timestamp(epoch_us(c0)) FROM ({})") == expected


def test_old_timestamps_of_another_zone_are_refused(tmp_path):
    properties = LEGACY | {"org.apache.spark.timeZone": "America/Los_Angeles"}
    with pytest.raises(duckdb.Error, match="legacy calendar"):
        rows_at(written(tmp_path, pa.array([-30_000 * DAY], pa.timestamp("us", "UTC")), properties))


def test_nested_dates(tmp_path):
    kind = pa.struct({"n": pa.int8(), "m": pa.map_(pa.date32(), pa.list_(pa.date32()))})
    values = pa.array([{"n": 1, "m": [(YEAR_1, [YEAR_1000, None])]}, None], kind)
    assert rows_at(written(tmp_path, values, LEGACY)) == [('{"n":1,"m":{"0001-01-01":["1000-01-01",null]}}',), (None,)]


def test_a_file_of_modern_dates_is_read_as_any_other(tmp_path):
    snapshot = snapshot_of(written(tmp_path, [date(1600, 1, 1)], LEGACY))
    assert "CASE" not in scan_all(snapshot).sql
    assert scan_all(snapshot, [Bound("x", ">", ("2000-01-01",))]).files_read == 0
