"""Statements that the translator writes in a special way for speed."""

import pytest
from support.oracle import answer, explain, level

DAYS = "(SELECT DATE '{}' + id::int % 40 AS day FROM lk) days"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id / 3.0 FROM lk UNION SELECT (id + 1) / 3.0 FROM lk",
        "SELECT id, abs(id - avg(id) OVER ()) / avg(id) OVER () FROM lk",
        "SELECT b, sum(id / 100.0), max(id / 2.0) / sum(id / 4.0) FROM lk GROUP BY b",
        "SELECT x.id, y.id FROM lk x, lo, LATERAL (SELECT * FROM lk WHERE id < x.id) y WHERE lo.id = y.id AND lo.b",
    ],
)
def test_full_pushdown(twins, sql):
    assert twins.check(sql).rows
    assert level(twins.moored, sql, analyze=True) == "full"


@pytest.mark.parametrize("limit", [7, 5000, 300_000])
def test_rows_keep_the_order_of_a_limit_below(twins, limit):
    top = f"SELECT id * 100000 + s AS k FROM lk, generate_series(1, 9000) s ORDER BY s % 97, 1 DESC LIMIT {limit}"
    sql = f"SELECT k + 1 FROM ({top} OFFSET 2) top"
    assert answer(twins.moored, sql) == answer(twins.plain, sql)
    assert level(twins.moored, sql, analyze=True) == "full"


def test_postgres_picks_among_equal_numerics_in_a_union(twins):
    sql = "SELECT 1.0 + id % 2 FROM lk UNION SELECT 1.000 + id % 2 FROM lk"
    with twins.plain.transaction(), twins.moored.transaction():
        twins.both("SET LOCAL enable_sort = off")  # PostgreSQL's pick depends on its plan, so both get the same one
        assert len(twins.check(sql).rows) == 2
        assert level(twins.moored, sql, analyze=True) != "full"


def test_a_guarded_subquery_runs_once_for_each_distinct_outer_value(twins):
    inner = "SELECT avg(id) FROM lk y WHERE y.b = x.b AND DATE '2000-01-01' + id::int > DATE '2000-01-02'"
    sql = f"SELECT id FROM lk x WHERE id > ({inner})"
    assert twins.check(sql).rows
    assert level(twins.moored, sql, analyze=True) == "full"
    assert "delim_index" not in explain(twins.moored, sql, "VERBOSE")


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("UTC", "2020-02-10"),
        ("Asia/Kolkata", "2020-12-10"),
        ("America/Sao_Paulo", "2018-11-01"),  # midnight of the 4th was skipped
        ("Pacific/Kiritimati", "1994-12-28"),  # and here all of the 31st
        ("Asia/Manila", "1844-12-28"),
    ],
)
def test_dates_that_pass_through_an_instant(twins, zone, start):
    twins.both(f"SET timezone = '{zone}'")
    try:
        columns = "day::timestamptz::date, date_trunc('month', day)::date, date_trunc('day', day)"
        twins.check(f"SELECT day, {columns}, extract(year FROM date_trunc('week', day)) FROM {DAYS.format(start)}")
    finally:
        twins.both("RESET timezone")
