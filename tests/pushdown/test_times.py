"""Dates, times and zones on seeded random values, in whole queries. test_rules.py has each rule on edge values."""

import re

import pytest
from support.oracle import Twins, answer, explain, level

# `near` has instants around changes of offset: in Berlin, New York, Lord Howe, Casablanca, Apia, Moscow and São Paulo.
ROWS = """
SELECT setseed(0.16);
CREATE TABLE lk AS SELECT i AS id, i % 7 AS k, z, z AT TIME ZONE 'UTC' AS t, (z AT TIME ZONE 'UTC')::date AS d,
    timestamp '1999-12-01' + random() * interval '500 days' AS u, round((random() * 20 - 5)::numeric, 2)::float8 AS f,
    (random() * 80)::int - 20 AS n, to_char(z AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS') AS s,
    (ARRAY['Z', '+05:30', '-08', '.25+0100', '.123456', ''])[1 + i % 6] AS ending
FROM generate_series(1, 1400) i, LATERAL (
    SELECT (ARRAY[
        '2024-03-31 01:00Z', '2024-10-27 01:00Z', '2024-11-03 06:00Z', '2024-04-06 15:00Z', '2013-07-07 03:00Z',
        '2011-12-30 10:00Z', '2014-10-25 22:00Z', '2017-10-15 03:00Z', '1945-05-24 00:00Z', '2011-03-26 23:00Z'
        ])[1 + i % 10]::timestamptz + (i / 10 % 35 - 17) * interval '15 min' - i / 350 * interval '1 us' AS near
) a, LATERAL (
    SELECT CASE WHEN i = 1400 THEN NULL WHEN i < 700 THEN near ELSE to_timestamp(random() * 6e9 - 2e9) END AS z
) b;
CREATE TABLE far AS SELECT i % 7 AS k, z::timestamptz, z::timestamp AS t
FROM unnest('{infinity,-infinity,1850-01-01,2500-07-01,0044-03-15 BC,2024-07-01}'::text[]) WITH ORDINALITY v(z, i);
CREATE TABLE lo AS SELECT i::int - 1 AS k, zone FROM unnest(
    '{Europe/Berlin,America/New_York,Australia/Lord_Howe,MSK,Pacific/Apia,NULL,UTC+3}'::text[]
) WITH ORDINALITY v(zone, i)"""
SPAN = "make_interval(months => n % 17, days => n, secs => f * 9000.01)"


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    with Twins(moor, tmp_path_factory.mktemp("times"), ROWS, ["lk", "far"], row_group_size=500) as made:
        yield made


@pytest.fixture
def session_zone(twins):
    yield lambda zone: twins.both(f"SET TimeZone = '{zone}'")
    twins.both("RESET TimeZone")


def by_rules(twins, sql):
    assert twins.check(sql).rows
    plan = explain(twins.moored, sql, "ANALYZE")
    assert "Pushdown: full" in plan and "Looked Up" not in plan, plan


@pytest.mark.parametrize(
    "zone", ["europe/berlin", "Australia/Lord_Howe", "Africa/Casablanca", "Pacific/Apia", "PST", "+05:30", "AAA3BBB"]
)
def test_a_named_zone(twins, zone):
    starts = ", ".join(f"date_trunc('{unit}', z, '{zone}')" for unit in ("hour", "day", "month"))
    by_rules(twins, f"SELECT id, z AT TIME ZONE '{zone}', t AT TIME ZONE '{zone}', {starts} FROM lk")


def test_an_abbreviation_means_what_the_session_says(twins):
    sql = "SELECT id, z AT TIME ZONE 'IST' FROM lk"
    by_rules(twins, sql)
    twins.both("SET timezone_abbreviations = 'India'")
    try:
        by_rules(twins, sql)
    finally:
        twins.both("RESET timezone_abbreviations")


@pytest.mark.parametrize("zone", ["UTC", "America/Sao_Paulo", "<+0545>-05:45"])
def test_the_zone_of_the_session(twins, session_zone, zone):
    session_zone(zone)
    columns = f"""z + {SPAN}, z - n * interval '1 day', date_trunc('day', z)::date, date_trunc('hour', z), z::text,
        date_trunc('week', z), extract(dow FROM date_trunc('month', z)), extract(timezone_minute FROM z), z::time,
        age(z, u::timestamptz), age(z), (s || ending)::timestamptz, to_timestamp(s, 'YYYY-MM-DD HH24:MI:SS'),
        make_timestamptz(2017, 10, 15, k, 30, abs(f)), to_char(z, 'FMDay, DDth Mon YYYY HH12 am')"""
    by_rules(twins, f"SELECT id, {columns} FROM lk WHERE z IS NULL OR z BETWEEN '1910-01-01' AND '2090-01-01'")


@pytest.mark.parametrize(
    "columns",
    [
        "age(t, u), age(u, t), age(t), age(date_trunc('month', t), d + 31), t - u, t::timestamp(0), u::time(2)",
        "date_bin('7 hours', t, u), date_bin('1 week', z, '2001-01-01'), to_timestamp(f * 1e8 + id / 7.0)",
        "(t, u) OVERLAPS (d, interval '9 years'), (u, n * interval '1 day') OVERLAPS (date '2000-03-01', t)",
        f"{SPAN} * 1.5, {SPAN} * n, {SPAN} / 8, f * interval '1 day', f * interval '1 hour', (t - u) / 60",
        f"justify_days({SPAN}), justify_hours({SPAN}), justify_interval({SPAN} - (t - u)), u::time - {SPAN}",
        f"extract(epoch FROM {SPAN}), date_part('epoch', {SPAN}), extract(days FROM t - u), date_trunc('hour', t - u)",
        "make_date(id, k + 1, id % 28 + 1), make_interval(k, n), d + u::time, z AT TIME ZONE (k * interval '-1 h')",
        "to_char(t, 'IYYY IW IDDD WW W Q CC J DDDth SSSS FF2 RM Month DY')",
        "to_char(greatest(t, u) - u, 'DD HH24:MI:SS')",
        "(s || ending)::timestamp, (s || ending)::date, replace(s, ' ', 'T')::timestamp, right(s, 8)::time",
        "to_date(to_char(t, 'DD Mon YYYY'), 'DD Mon YYYY'), to_date(replace(left(s, 10), '-', ''), 'YYYYMMDD')",
        "generate_series(t, t + interval '100 days', '1 month'), generate_series(z, z - k * interval '1 h', '-50 min')",
    ],
)
def test_expressions(twins, columns):
    by_rules(twins, f"SELECT id, {columns} FROM lk")


def test_the_average_of_intervals(twins):
    by_rules(twins, f"SELECT k, avg(t - u), avg({SPAN}), avg(t - u) FILTER (WHERE id < 0) FROM lk GROUP BY k")
    by_rules(twins, "SELECT id, avg(t - u) OVER (ORDER BY id ROWS 1 PRECEDING) FROM lk")


@pytest.mark.parametrize("table", ["lk", "far"])
def test_a_zone_in_a_column_is_looked_up_by_period(twins, table):
    columns = "z AT TIME ZONE zone, t AT TIME ZONE zone, date_trunc('day', z AT TIME ZONE zone) AT TIME ZONE zone"
    sql = f"SELECT t, {columns} FROM {table} JOIN lo USING (k) WHERE t > '0001-01-01'"
    assert twins.check(sql).rows
    assert level(twins.moored, sql, analyze=True) == "full"


def test_periods_are_fewer_than_rows(twins):
    sql = "SELECT (z AT TIME ZONE zone)::date, count(*) FROM lk JOIN lo USING (k) WHERE id < 700 GROUP BY 1"
    assert twins.check(sql).rows
    inputs = re.search(r"Distinct Inputs: (\d+)", explain(twins.moored, sql, "ANALYZE"))
    assert int(inputs[1]) <= 2 * 7 * 10  # two periods for each zone and change


@pytest.mark.parametrize("zone", ["Pacific/Apia", "America/New_York"])
def test_a_condition_on_a_date_implies_a_range_that_loses_no_row(twins, session_zone, zone):
    session_zone(zone)
    conditions = [
        "z::date BETWEEN '2011-12-29' AND '2011-12-30'",
        "date '2011-12-31' <= date(z) AND z::date < timestamptz '2013-07-07 00:00:01'",
        "date_trunc('month', z) = '2024-03-01'",
        "date_trunc('year', d) <= '1945-01-01'",
        "date_trunc('day', z, 'Pacific/Kiritimati') BETWEEN '2024-10-26 10:00Z' AND '2024-11-02 10:00Z'",
        "(t AT TIME ZONE 'UTC+100')::date BETWEEN '2024-04-10' AND '2024-04-11'",
        "extract(year FROM z) = 2011",
        "date_part('year', t) > 2023.5",
        "t::date BETWEEN '0001-01-01' AND '9999-12-31'",
    ]
    sql = " UNION ALL ".join(f"SELECT {n}, id FROM lk WHERE {condition}" for n, condition in enumerate(conditions))
    assert {row[0] for row in twins.check(sql).rows} == {str(n).encode() for n in range(len(conditions))}


def test_an_implied_range_reaches_the_scan(twins):
    plan = explain(twins.moored, "SELECT count(*) FROM lk WHERE t::date = '2024-03-31'", "(VERBOSE)")
    assert "2024-04-01 00:00:00" in plan.partition("READ_PARQUET")[2]
    assert len(twins.check("SELECT t FROM far WHERE t::date > '2100-01-01' OR NULL").rows) == 2
    assert len(twins.check("SELECT t FROM far WHERE extract(year FROM z) > 1e20").rows) == 1


def test_buckets_need_no_long_division(twins):
    quotients = ("extract(epoch FROM z) / 3600", "n / 7.0", "n * 0.25 / 1", "extract(epoch FROM t - u) / 60")
    sql = ", ".join(f"{name}({quotient})" for name in ("floor", "ceil", "trunc") for quotient in quotients)
    by_rules(twins, f"SELECT id, {sql} FROM lk")
    assert "rounded_quotient" not in explain(twins.moored, f"SELECT {sql} FROM lk", "(VERBOSE)")
    # Here PostgreSQL rounds the quotient up to a whole number first.
    assert twins.check("SELECT floor((id * 0 + 899999999999999999)::numeric(18) / 9000) FROM lk").rows


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT z AT TIME ZONE 'MSK', t AT TIME ZONE 'MSK', date_trunc('day', z, 'MSK') FROM lk",
        "SELECT z AT TIME ZONE 'Europe/Berlin', date_bin('1 day', t, '2000-01-01'), to_char(t, 'YYYY BC') FROM far",
        "SELECT to_char(z, 'TMMonth TZ OF'), to_char(u - t, 'DD HH24') FROM lk",
        f"SELECT {SPAN} * (f / 3), {SPAN} / 14 FROM lk",
        "SELECT to_date(id::text, 'YYYY'), (d || ' 1:2')::timestamp, make_time(24, 0, 0 * f) FROM lk",
    ],
)
def test_what_has_no_exact_rule_is_left_to_postgresql(twins, sql):
    assert twins.check(sql).rows


@pytest.mark.parametrize(
    "column",
    [
        "z AT TIME ZONE 'Nowhere/Land'",
        "z AT TIME ZONE ending",
        "make_date(2023, 2, 23 + k)",
        "date_bin('1 month', t, u)",
        "(t - u) / k",
        "(left(s, 5) || '02-30')::date",
        "make_interval(years => id * 1000000) * 1e9",
    ],
)
def test_errors_are_postgresqls(twins, column):
    sql = f"SELECT {column} FROM lk"
    assert answer(twins.moored, sql).sqlstate
    twins.check(sql)
