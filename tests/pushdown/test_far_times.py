"""Dates, times and intervals near the ends of DuckDB's ranges, which are not PostgreSQL's.

`Bench.check` fails if a rule raises an error that PostgreSQL does not, unless the rows are held back for a retreat.
"""

import pytest
from pushdown.test_rules import Bench
from support.oracle import Twins
from support.servers import fresh_name

from pgmoor import pgtypes
from pgmoor.values import zones

FAR = {
    "date": "294247-01-09|294247-01-10|294247-01-11|294276-12-31|294277-01-01|5874897-12-31|4714-11-24 BC|2000-01-01",
    "timestamp": "294247-01-10 04:00:54.775|294247-01-09|294247-01-10|4714-11-24 BC|2000-01-01",
    "timestamptz": "294247-01-10 04:00:54.775+00|294247-01-09 00:00+00|4714-11-24 00:00+00 BC|2000-01-01",
}
CALLS = [
    *((f"a0::{new}", old) for old in FAR for new in FAR if old != new),
    ("a0::time", "timestamptz"),
    ("a0 AT TIME ZONE 'UTC'", "timestamp"),
    ("a0 < timestamptz '2020-01-01 10:00'", "timestamp"),
    ("a0 = a1", "date", "timestamp"),
    ("a0 < a1", "date", "timestamptz"),
    ("a0 < a1", "timestamptz", "timestamp"),
    ("a0 - a1", "timestamp", "timestamp"),
]
ROWS = 70_000  # with their filler, the last comes after the first chunk has been sent


class FarBench(Bench):
    def canonical(self, kind):
        sql = f"SELECT pgmoor.canonical_text(v::{kind}) FROM unnest(%s::text[]) v"
        return [text for (text,) in self.pg.execute(sql, [[*FAR[kind].split("|"), "infinity"]])]

    def stored(self, text, value):
        day, _, rest = text.partition(" ")
        text = f"{day} (BC) {rest.removesuffix('BC')}".strip() if rest.endswith("BC") else text
        return f"CAST('{text}' AS {pgtypes.engine_type(value.oid)})"


@pytest.fixture(scope="module")
def bench(moor):
    made = FarBench(moor.direct_url, fresh_name("far"))
    yield made
    made.close()


@pytest.mark.parametrize("zone", ["UTC", "Etc/GMT-14", "Etc/GMT+12"])
def test_a_rule_is_exact_or_can_retreat(bench, zone):
    bench.pg.execute(f"SET timezone = '{zone}'")
    bench.zone = zones.parse(bench.pg.execute(zones.TRANSITIONS_SQL).fetchone())
    for sql, *kinds in CALLS:
        assert bench.check(sql, {f"a{n}": kind for n, kind in enumerate(kinds)})


@pytest.fixture(scope="module")
def late(moor, tmp_path_factory):
    script = f"""CREATE TABLE late AS SELECT md5(i::text) AS filler, i = {ROWS} AS last,
        CASE i WHEN {ROWS} THEN date '294260-01-01' END AS day FROM generate_series(1, {ROWS}) i"""
    with Twins(moor, tmp_path_factory.mktemp("late"), script, ["late"], row_group_size=ROWS) as made:
        yield made


@pytest.mark.parametrize(
    "column",
    [
        "day::timestamp",
        "CASE WHEN last THEN interval '400000000 hours' END",
        "CASE WHEN last THEN interval '200000000 hours' END + interval '200000000 hours'",
    ],
)
def test_a_value_that_only_postgresql_holds_may_come_in_the_last_row(late, column):
    assert len(late.check(f"SELECT filler, {column} FROM late").rows) == ROWS
