"""Queries on which DuckDB, left to itself, differs from PostgreSQL only with many rows, threads or statistics."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.oracle import Twins, answer, explain, level

ROWS = 70_000  # the last comes after the first chunk has been sent
SCRIPT = f"""
CREATE TABLE ratio AS SELECT i AS id, (i < {ROWS})::int AS z, i % 5000 AS who, nullif(i % 7, 0) * 100000 + i AS seen,
    date '2020-01-01' + (i = {ROWS})::int * 109000000 AS day FROM generate_series(1, {ROWS}) i;
CREATE TABLE small AS SELECT i AS id, i / 2 AS basket, i % 10 AS qty, 0::float8 AS zero, nullif(i, 1)::float8 AS f,
    (CASE WHEN i % 2 = 0 THEN '0' ELSE '-0' END)::float8 AS signed FROM generate_series(1, 12) i;
CREATE TABLE known AS SELECT generate_series(1, 2) AS id UNION ALL SELECT {ROWS} FROM generate_series(1, 2);
CREATE TABLE most AS SELECT generate_series(1, {ROWS} - 1) AS id;
CREATE TABLE term AS SELECT * FROM (VALUES (1, interval '1 month'), (2, '30 days'), (3, '720 hours')) t(id, term);
CREATE TYPE tier AS ENUM ('low', 'high');
CREATE TABLE booking AS SELECT 1 AS id, tstzrange('2024-01-01 00:00+00', '2024-01-02 00:00+00') AS during,
    point(0.1::float8 + 0.2, 0) AS place, '{{"a": 0.30000000000000004}}'::jsonb AS doc, 'low'::tier AS tier,
    '10.0.0.1'::inet AS address, 1.50 AS price;
ANALYZE known, most, term, booking"""
_ARROW = {23: pa.int32(), 701: pa.float64(), 1082: pa.date32()}


@pytest.fixture(scope="module")
def tables(moor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exactness")
    with Twins(moor, folder, SCRIPT, []) as made:
        for table, names in (("ratio", "id, z, who, seen, day - '1970-01-01'"), ("small", "*")):
            columns = made.plain.execute(f"SELECT * FROM {table} LIMIT 0").description
            values = zip(*made.plain.execute(f"SELECT {names} FROM {table}").fetchall(), strict=True)
            arrays = {c.name: pa.array(v, _ARROW[c.type_code]) for c, v in zip(columns, values, strict=True)}
            pq.write_table(pa.table(arrays), folder / f"{table}.parquet", row_group_size=10_000)
            made.direct.execute(f"DROP TABLE {table}")
            made.moored.execute(f"ATTACH TABLE {table} '{folder / table}.parquet'")
        yield made


def check_in_duckdb(tables, sql):
    """EXPLAIN ANALYZE runs all of it, so any error in DuckDB would show as a lower level."""
    assert level(tables.moored, sql, analyze=True) == "full"
    assert tables.check(sql).sqlstate is None


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT z <> 0 AND id / z > 1, z = 0 OR id / z > 1 FROM ratio",
        "SELECT CASE WHEN z <> 0 THEN id / z IN (SELECT id FROM known) END FROM ratio",
        "SELECT coalesce(id, 1 / z), coalesce(who, 1 / z) FROM ratio",
        "SELECT CASE WHEN z <> 0 THEN (SELECT k.id FROM known k WHERE k.id = r.id) END FROM ratio r",
        "SELECT CASE WHEN z <> 0 THEN (SELECT r.id / r.z + count(*) FROM small s WHERE s.id = r.z) END FROM ratio r"
        f" WHERE id > {ROWS} - 20",
        "SELECT sum(CASE WHEN z <> 0 THEN (SELECT max(id) FROM known k WHERE k.id = r.id / r.z) END) FROM ratio r",
        "SELECT CASE WHEN id < 3 THEN (SELECT q FROM (SELECT id, id + 1 AS q FROM small) s WHERE s.id = r.id) END"
        " FROM ratio r",
        "SELECT count(id / z) FILTER (WHERE z <> 0) OVER (ORDER BY id) FROM ratio",
        "SELECT id FROM ratio WHERE id / z + 1 > 1 AND z + 0 <> 0",
        "SELECT id FROM ratio WHERE z = 0 OR id / z > 1",
        "SELECT r.id FROM ratio r JOIN most m ON r.id = m.id AND r.id / r.z >= m.id",
        "SELECT CASE WHEN z <> 0 THEN q END FROM (SELECT z, id / z AS q FROM ratio) s",
        "SELECT q FROM (SELECT id, id / z AS q FROM ratio) s JOIN most USING (id)",
        "SELECT q FROM (SELECT id, id / z AS q FROM ratio) s WHERE id IN (SELECT id FROM most)",
        "SELECT q FROM most m LEFT JOIN (SELECT id, id / z AS q FROM ratio) s ON s.id = m.id - 1",
        "SELECT p, q FROM (SELECT id, coalesce(id / 1, 7) + id AS p FROM small) a"
        " FULL JOIN (SELECT id, coalesce(id + 1, 7) AS q FROM small) b ON a.id = b.id + 5",
        "SELECT day < timestamp '2021-01-01 03:00', day < timestamp 'infinity' FROM ratio",
    ],
)
def test_what_postgresql_does_not_evaluate_does_not_fail(tables, sql):
    check_in_duckdb(tables, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT CASE WHEN z <> 0 THEN (SELECT (SELECT r.id / r.z FROM known k WHERE k.id = s.id) FROM small s"
        f" WHERE s.id = r.z) END FROM ratio r WHERE id > {ROWS} - 20",
        "SELECT id FROM ratio UNION ALL SELECT CASE WHEN id < 0 THEN (SELECT max(id / z) FROM ratio) END FROM small",
    ],
)
def test_a_subquery_that_cannot_be_guarded_is_declined(tables, sql):
    assert "a branch that may not be taken" in explain(tables.moored, sql)
    assert tables.check(sql).sqlstate is None


@pytest.mark.parametrize(
    ("sql", "sqlstate"),
    [
        ("SELECT id / z FROM ratio", "22012"),
        ("SELECT day::timestamp FROM ratio", "22008"),
        ("SELECT 2147483647 + (1 - z) FROM ratio", "22003"),
        ("SELECT (SELECT k.id FROM known k WHERE k.id = r.id) FROM ratio r", "21000"),
        ("SELECT CASE WHEN id > 0 THEN (SELECT k.id FROM known k WHERE k.id = r.id) END FROM ratio r", "21000"),
        ("SELECT CASE z WHEN 0 THEN interval '178000000 years' ELSE '1 day' END + '1000000 years' FROM ratio", "22008"),
    ],
)
def test_a_late_error_has_postgresqls_code(tables, sql, sqlstate):
    assert tables.check(sql).sqlstate == sqlstate


def test_rows_before_an_error_are_not_held_back(tables):
    connection = tables.moored.pgconn
    connection.send_query(b"SELECT z <> 0 AND id / z > 1, id / z FROM ratio")
    connection.set_single_row_mode()
    results = list(iter(connection.get_result, None))
    assert level(tables.moored, "SELECT z <> 0 AND id / z > 1, id / z FROM ratio") == "full"
    assert results[0].ntuples == 1
    assert b"division by zero" in results[-1].error_message


@pytest.mark.parametrize(
    "sql",
    [
        *(
            f"SELECT sum(id), count({extra}) FROM (SELECT *, row_number() OVER (PARTITION BY who ORDER BY {order}) AS n"
            f" FROM ratio WHERE seen IS NOT NULL OR id < 35000) v WHERE {test}"
            for order, test, extra in (
                ("seen", "n = 1", "n"),
                ("seen DESC", "n <= 1", "day"),
                ("seen DESC NULLS LAST", "n < 3", "n"),
                ("seen, id", "n = 1", "n"),
            )
        ),
        "SELECT DISTINCT ON (basket) basket, id, f, signed FROM small ORDER BY basket, f",
        "SELECT count(*) FROM (SELECT m.id / 2 FROM most m LEFT JOIN small s ON s.id = m.id AND s.qty > 50"
        " GROUP BY 1 HAVING sum(m.id) > 5) b",
        "SELECT count(*) FROM (SELECT m.id FROM most m LEFT JOIN small s ON s.id = m.id AND s.qty > 50 LIMIT 5) b",
        "SELECT min(zero), max(zero), max(f) FROM small",
        "SELECT coalesce(f, '-0'), coalesce(f, 0) FROM small",
        "SELECT date '2024-01-31' + coalesce(CASE WHEN id > 1 THEN term END, '1 month'),"
        " date '2024-01-31' + coalesce(CASE WHEN id > 1 THEN term END, '30 days') FROM small JOIN term USING (id)",
        "SELECT id, (SELECT min(date '2024-01-30' + s.id + t.term) FROM small s) FROM term t",
        "SELECT id FROM term t WHERE EXISTS (SELECT FROM small s WHERE date '2024-01-30' + s.id + term < '2024-03-01')",
        "SELECT t.id, v FROM term t, LATERAL (SELECT t.term AS v FROM small ORDER BY id LIMIT 1) s",
        "SELECT id, (SELECT CASE WHEN count(*) > 0 THEN a.signed END FROM small b WHERE b.f > a.signed) FROM small a",
        "SELECT id, min(term), max(term) OVER (PARTITION BY id) FROM small JOIN term USING (id) GROUP BY id, term",
        "SELECT id, CASE WHEN id > 0 THEN (SELECT term FROM term t WHERE t.id = s.id) END FROM small s",
        "SELECT sum(interval '1000000 hours') FROM small",
    ],
)
def test_duckdb_takes_no_wrong_short_cut(tables, sql):
    check_in_duckdb(tables, sql)


def test_a_narrow_first_row_needs_no_sort(tables):
    numbered = "SELECT id, row_number() OVER (PARTITION BY who ORDER BY seen DESC) AS n FROM ratio"
    assert "arg_min_null" in explain(tables.moored, f"SELECT id FROM ({numbered}) v WHERE n = 1", "VERBOSE")


@pytest.mark.parametrize(
    "style", ["SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Shanghai'", "SET extra_float_digits = 0"]
)
def test_carried_values_survive_any_output_style(tables, style):
    tables.both(style)
    try:
        for target in ("during", "place[0] * s.id = 0.30000000000000004::float8"):
            assert tables.check(f"SELECT {target} FROM small s JOIN booking USING (id)").rows
        check_in_duckdb(tables, "SELECT doc, tier, address, price FROM small JOIN booking USING (id)")
    finally:
        tables.both("RESET DateStyle; RESET TimeZone; RESET extra_float_digits")


def test_a_bloom_filter_of_half_floats_drops_no_row(tables, tmp_path):
    halves = pa.table({"h": pa.array([1.5, 2, 3], pa.float32()).cast(pa.float16())})
    pq.write_table(halves, tmp_path / "h.parquet", bloom_filter_options={"h": {"ndv": 10}})
    tables.moored.execute(f"ATTACH TABLE weight '{tmp_path}/h.parquet'")
    for connection in (tables.moored, tables.direct):
        assert answer(connection, "SELECT count(*) FROM weight WHERE h = 1.5::real").rows == [(b"1",)]


def test_a_negated_nan_keeps_its_sign_in_the_binary_format(tables):
    sql = "SELECT -coalesce(f, 'NaN'), coalesce(f, 'NaN') FROM small WHERE id = 1"
    assert answer(tables.moored, sql, binary=True) == answer(tables.plain, sql, binary=True)
    assert level(tables.moored, sql) == "full"
