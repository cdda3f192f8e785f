"""Ordered sets, spreads, gathered values, window frames and late quotients, against PostgreSQL."""

import pytest
from support.oracle import Twins, level

from pgmoor.translate.rules.aggregates import spreads

ROWS = r"""
SELECT setseed(0.16);
CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
CREATE TABLE lk AS SELECT id, floor(sqrt(id * 4.0))::int AS g,
    CASE WHEN random() < 0.9 AND id > 2 THEN (random() * 9)::int END AS i,
    CASE WHEN random() < 0.9 AND id > 2 THEN (random() - 0.3) * 10 ^ (random() * 8 - 3) END AS f,
    ((ARRAY['NaN', 'Infinity', '-Infinity', '1', '2.5', NULL])[1 + random() * 5])::float8 AS odd,
    (random() * 40 - 5)::numeric(12,2) AS n,
    (ARRAY['a', 'B', 'b', 'é', '', 'a "b"\', E'x\ny', 'NULL', NULL])[1 + random() * 8] AS t,
    date '2024-01-25' + nullif((random() * 70)::int, 9) AS d,
    timestamptz '2024-03-01' + date_trunc('milliseconds', random() * interval '500 hours') AS tz
FROM generate_series(1, 900) id;
CREATE TABLE lo AS SELECT id, (enum_range(NULL::mood))[1 + random() * 3] AS m, (id % 7 * 0.5)::float8::numeric AS u,
    chr(97 + id % 3)::char(3) AS c, to_jsonb(ARRAY[id % 3]) AS j FROM generate_series(1, 900) id"""
SPAN = "tz - timestamptz '2024-03-04'"


@pytest.fixture(scope="module")
def rows(moor, tmp_path_factory):
    with Twins(moor, tmp_path_factory.mktemp("aggregates"), ROWS, ["lk"], 200) as made:
        yield made


@pytest.fixture(scope="module")
def libc_rows(libc_moor, tmp_path_factory):
    with Twins(libc_moor, tmp_path_factory.mktemp("libc"), ROWS, ["lk"], 200) as made:
        yield made


def by_group(*calls):
    return f"SELECT g, {', '.join(calls)} FROM lk JOIN lo USING (id) GROUP BY g ORDER BY g"


def check(twins, sql):
    """The recorded levels say that each of these runs in DuckDB, whole."""
    assert twins.check(sql).rows


def within(call, *orders):
    return [f"{call} WITHIN GROUP (ORDER BY {order})" for order in orders]


@pytest.mark.parametrize("fractions", ["0.5", "0.95", "ARRAY[0.99, 0, 1, 0.333, 0.7]"])
def test_percentiles(rows, fractions):
    continuous = within(f"percentile_cont({fractions})", "f", "f DESC", "i", "n", "odd", SPAN, f"{SPAN} DESC")
    discrete = within(f"percentile_disc({fractions})", "f", "odd DESC", "n", "t", "d DESC NULLS FIRST", SPAN)
    check(rows, by_group(*continuous, *discrete, f"{continuous[0]} FILTER (WHERE i > 6)"))


@pytest.mark.parametrize(
    "calls",
    [
        within("percentile_disc(0.4)", "m", "u", "c DESC", "-abs(f * 0)"),
        within("mode()", "i", "i DESC", "odd", "odd DESC", "n", "t", "t DESC", "d", "m", "u", "c", "-abs(f * 0)"),
        ["stddev(i)", "stddev_pop(n)", "stddev(n * id * 10)", "stddev(n * 0.01)", "round(stddev(u), 2)", "variance(n)"],
        ["mode() WITHIN GROUP (ORDER BY 10 / i) FILTER (WHERE i > 0)"],
        *(
            within(f"{name}(4)", "i", "i DESC", "n NULLS FIRST", "f") + within(f"{name}(NULL, 'b')", "i, t DESC")
            for name in ("rank", "dense_rank", "percent_rank", "cume_dist")
        ),
        [f"array_agg({value} ORDER BY id)" for value in ("f", "odd", "n", "u", "m", "c", "j", SPAN, "n / 3")],
        [f"array_agg(DISTINCT {value})" for value in ("i", "odd", "t", "u", "m", "n ORDER BY n DESC")],
        [f"array_agg(DISTINCT t ORDER BY t {order})" for order in ("DESC", "DESC NULLS LAST", "NULLS FIRST")],
        ["string_agg(DISTINCT t, ', ') FILTER (WHERE i > 6)", "string_agg(DISTINCT t, '' ORDER BY t DESC)"],
        *(
            [f"{kind}_agg({value} ORDER BY id)" for value in ("i", "n", "u", "t", "c", "d", "j", "i > 3")]
            + [f"{kind}_agg(DISTINCT t)", f"{kind}_object_agg(t, n ORDER BY id) FILTER (WHERE t IS NOT NULL)"]
            for kind in ("json", "jsonb")
        ),
    ],
)
def test_aggregates(rows, calls):
    check(rows, by_group(*calls))


def test_arrays_reach_postgresql_and_binary_clients(rows):
    sql = by_group(
        "array_agg(n ORDER BY id)", "array_agg(DISTINCT u)", *within("percentile_cont(ARRAY[0.5])", "f", SPAN)
    )
    rows.check(sql, binary=True, levels=["partial"])
    rows.check(by_group("array_agg(n ORDER BY id)", "array_agg(f ORDER BY id)", "json_agg(DISTINCT i)"), binary=True)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT g, {median}, {mode}, stddev(n), json_agg(DISTINCT i)::text FROM lk WHERE g < 9 GROUP BY ROLLUP (g)",
        "SELECT id, (SELECT {median} + {mode} + stddev(n) FROM lk WHERE g = lo.id) FROM lo WHERE id < 70",
        "SELECT id, round(n / (SELECT avg(n) FROM lk), 3), round(n / sum(n) OVER (PARTITION BY g % 2), 5) FROM lk",
        "SELECT id, stddev(n) OVER (ORDER BY id ROWS 4 PRECEDING), max(f * 2) OVER (PARTITION BY g) FROM lk",
    ],
)
def test_in_other_clauses(rows, sql):
    (median,), (mode,) = within("percentile_cont(0.5)", "f"), within("mode()", "i")
    check(rows, sql.format(median=median, mode=mode))


def test_no_rows(rows):
    calls = [
        call for name in ("mode()", "percentile_cont('{0.5}'::float8[])", "cume_dist(1)") for call in within(name, "f")
    ]
    check(rows, f"SELECT {', '.join(calls)}, json_agg(i), array_agg(DISTINCT t), corr(f, i) FROM lk WHERE i > 99")


@pytest.mark.parametrize(
    "call",
    [
        *within("percentile_cont(1.5)", "f"),
        *within("percentile_disc(g / 100.0)", "f"),
        *within("percentile_cont(0.3)", "i * interval '1 month'"),
        *within("rank(g)", "i"),
        *("json_object_agg(t, i)", "json_agg(tz ORDER BY id)", "json_agg(t || chr(1) ORDER BY id)"),
        *("stddev(odd)", "var_pop(f * 1e200)", "corr(f, i ORDER BY id)"),
    ],
)
def test_what_postgresql_must_aggregate(rows, call):
    sql = by_group(call)
    assert rows.check(sql).sqlstate or level(rows.moored, sql, analyze=True) != "full"


def test_a_percentile_of_extreme_floats(rows):
    """Its level depends on whether the server fuses a product with a sum."""
    assert rows.check(by_group(*within("percentile_cont(0.3)", "f * 1e250", "f * 1e-300"))).rows


def test_text_under_a_libc_collation(libc_rows):
    calls = [
        "string_agg(DISTINCT t, ',' ORDER BY t DESC)",
        "array_agg(DISTINCT t)",
        *within("percentile_disc(0.5)", "t"),
    ]
    check(libc_rows, by_group(*calls))
    check(libc_rows, by_group(*within("mode()", "t", "t DESC")))


def test_spreads_differ_only_in_the_last_bits(rows):
    operands = {"float4": "n::float4", "float8": "f", "float8,float8": "f, i"}
    signatures = [rule.signature[:-1].split("(") for rule in spreads.rules()]
    calls = [f"{name}({operands[kinds]})" for name, kinds in signatures]
    calls += ["corr(f, g)", "regr_r2(g, f)", "stddev(DISTINCT i::float8)", "stddev(f) FILTER (WHERE i = 1)"]
    windows = [f"{call} OVER (ORDER BY id ROWS 3 PRECEDING)" for call in ("stddev(f)", "regr_slope(f, id)")]
    for sql in (by_group(*calls), f"SELECT {', '.join(windows)} FROM lk ORDER BY id"):
        expected = [tuple(value and pytest.approx(value, rel=1e-9) for value in row) for row in rows.plain.execute(sql)]
        assert rows.moored.execute(sql).fetchall() == expected
        assert level(rows.moored, sql, analyze=True) == "full"


@pytest.mark.parametrize(
    ("key", "near", "far"),
    [
        ("d", "interval '6 days'", "interval '1 month'"),
        ("tz::timestamp DESC", "interval '90 minutes'", "interval '1 day 2 hours'"),
        ("tz", "interval '0'", "interval '24 hours'"),
        ("n", "0.125", "2"),
        ("u DESC", "0.5", "1.0"),
    ],
)
def test_frames_of_amounts_and_times(rows, key, near, far):
    frames = (f"{far} PRECEDING", f"BETWEEN {near} FOLLOWING AND {far} FOLLOWING EXCLUDE TIES")
    sums = ", ".join(f"sum(i) OVER (PARTITION BY g % 3 ORDER BY {key} RANGE {frame})" for frame in frames)
    check(rows, f"SELECT id, {sums} FROM lk JOIN lo USING (id) ORDER BY id")


@pytest.mark.parametrize(
    "frame",
    ["tz::timestamp RANGE interval '1 month' PRECEDING", "d RANGE interval '-1 day' PRECEDING", "f RANGE 1 PRECEDING"],
)
def test_frames_that_postgresql_must_move(rows, frame):
    sql = f"SELECT id, count(*) OVER (ORDER BY {frame}) FROM lk ORDER BY id"
    assert rows.check(sql).sqlstate or level(rows.moored, sql, analyze=True) != "full"


@pytest.mark.parametrize(
    "values",
    [
        "f::numeric, f::float4::numeric, n::float8::numeric, (f * 1e6)::numeric",
        "round(f::numeric, 2), trunc(f::numeric, 3), ceil(f::numeric), f::numeric(12,4)",
        "round((n / 8)::float8::numeric, 3)",
        "round(n / 7, 2), floor(n / 0.07), ceil(n / 0.03), trunc(n / 3, 2), round(n / 12 * 100), (n / 6)::numeric(9,2)",
        "(n * id)::float8, (n * n * id * id)::float8, (n * 0.000123457 * id)::float8, (n * 1234567890123)::float8",
        "n / id, id / (n + 5.005), n * id * id / 7, -n / (id * 131), (n * id * 1e9) / (id * id * 1e3), i / 3.0",
        "round(n, 22) / 7, round(n, 24) / id, n / 100 / id, n / (id / 8.0)",
        "sqrt(abs(n)), sqrt(id::numeric), sqrt(abs(n) * id * 12345), sqrt(abs(n) / 7), round(sqrt(abs(n) * 0.001), 3)",
        "width_bucket(i, 0, 9, 9), width_bucket(n::float8, 30, 0, 100), width_bucket(n, 0.3, 33, 109)",
        "width_bucket(n, ARRAY[0, 1.5, 20]), width_bucket(t, ARRAY['a', 'b']), width_bucket(i, ARRAY[3])",
        "ln(abs(f)), log(abs(f)), exp(f / 1e3), f ^ 2, power(abs(f), 0.5), f ^ -1, 2 ^ (f / 1e3), cbrt(f)",
        "sin(f), cos(radians(f)), tan(f), degrees(atan(f)), atan2(f, n), asin(sin(f)), acos(cos(f))",
    ],
)
def test_functions_of_random_numbers(rows, values):
    check(rows, f"SELECT id, {values} FROM lk ORDER BY id")


@pytest.mark.parametrize(
    "ending",
    [
        "ORDER BY 1 DESC LIMIT 5",
        "ORDER BY 2, 1 LIMIT 9 OFFSET 3",
        "ORDER BY 2 DESC, 1 LIMIT 30",
        "ORDER BY avg(n / 100000) DESC NULLS LAST, 1 LIMIT 5",
        "HAVING avg(i) >= 4.5 OR avg(n) < avg(i) ORDER BY 3, 1 LIMIT 50",
        "HAVING avg(i) BETWEEN 4.33333 AND 4.66667 ORDER BY 1",
        "HAVING NOT avg(i) = 4.3333333333333333 ORDER BY 1",
    ],
)
def test_late_quotients(rows, ending):
    sql = f"SELECT id / 3, avg(i), round(avg(n), 1) FROM lk GROUP BY 1 {ending}"
    check(rows, sql)
    rows.check(sql, levels=["partial"])


HASH = "('x' || {})::bit(64)::bigint::numeric(65,0)"
KEY = f"{HASH.format('md5(i::varchar)')} * 18446744073709551616 + {HASH.format('substr(md5(i::varchar), 17)')}"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (f"sum(DISTINCT floor(u * 1e6)::numeric(65,0) + {KEY}) - sum(DISTINCT {KEY})", "full"),
        ("sum(id::int8 * 100000000000000000000 + 0.5), max(i::int8 * 100000000000000000000)", "full"),
        (f"sum({KEY}) FILTER (WHERE id % 3 = 0)", "full"),
        ("sum((id - 450)::int8 * -18446744073709551616 - i)", "full"),
        ("sum((1 - id % 2 * 2)::int8 * 18446744073709551616)", "full"),  # which ends at 0 from either side
        ("sum(DISTINCT (i - 4)::int8 * 18446744073709551616 + (4 - i)::int8 * 18446744073709551616)", "full"),
        ("sum(('x' || left(md5(t), i))::bit(32)::int), min(('x' || i || 'fA')::bit(64)::int8)", "full"),
        ("sum(n::numeric(65,1)), max(n::numeric(50,4))", "full"),
        (f"max({KEY})", None),
        (f"sum({KEY} + 0.5)", None),
        ("sum(id::int8 * 99999999999999999999999999999999999999)", None),
        ("sum(('b' || id % 2)::bit(32)::int)", None),
    ],
)
def test_integers_of_more_than_38_digits(rows, call, expected):
    sql = by_group(call)
    check(rows, sql)
    assert not expected or level(rows.moored, sql) == expected


@pytest.mark.parametrize(
    "value",
    ["u", "u * 0.0001", "u * 1e13", "-u * 3333333333333.333", "u * 1e7", "CASE WHEN id > 9 THEN trim_scale(u) END"],
)
def test_numerics_that_are_not_short_still_run_in_duckdb(rows, value):
    local = f"(SELECT id, {value} AS v FROM lo OFFSET 0) l"
    sql = f"SELECT g, sum(v), max(v - n), sum(v * id * 1000003) FROM lk JOIN {local} USING (id) GROUP BY g ORDER BY g"
    check(rows, sql)
    assert level(rows.moored, sql) == "full"
