"""Arrays, functions in FROM, ranges and casts of text, in whole queries."""

import pytest
from support.oracle import Twins, explain, level

ROWS = """
CREATE TABLE lk AS SELECT i AS id, nullif(i % 7, 6) AS k, nullif(i % 5 + i % 7, 8) AS top,
    (i % 9 / 2.0)::numeric(4,1) AS n,
    (ARRAY['{}', '{1}', '{3,1,2}', '{2,NULL,2}', NULL])[1 + i % 5]::int[] AS a,
    (ARRAY['{b,a}', '{é%,"",NULL}', NULL, '{}'])[1 + i % 4]::text[] AS tags,
    (ARRAY['1,2', '', NULL, '30', '-4,5,6', '7'])[1 + i % 6] AS csv, date '2024-02-27' + i AS d,
    timestamptz '2024-03-01 00:00Z' + i * interval '1 day' AS ts,
    (ARRAY['0', '-0.50', '12.25', '-7', NULL, '0.001', '123456.789'])[1 + i % 7] AS number,
    (ARRAY['true', 'f', 'Y', 'off', NULL])[1 + i % 5] AS flag, md5(i::text)::uuid::text AS key,
    (ARRAY['2024-02-29T23:59:59.5Z', '1999-01-01 00:00:00-05:30', NULL])[1 + i % 3] AS instant
FROM generate_series(1, 42) i;
CREATE TABLE lo AS SELECT i AS id, md5(i::text)::uuid AS key, r::int4range AS r, r::numrange AS nr,
    timestamptz '2024-03-01 00:00Z' + nullif(i, 2) * interval '3 days' AS since,
    timestamptz '2024-03-04 00:00Z' + nullif(i, 3) * interval '3 days' AS until
FROM unnest(ARRAY['[1,3)', '(1,3]', 'empty', '(,2)', '[4,)', '(,)', NULL, '[2,2]']) WITH ORDINALITY u(r, i)"""


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    made = Twins(moor, tmp_path_factory.mktemp("arrays"), ROWS, ["lk"], row_group_size=10)
    yield made
    made.drop()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, a[2:3], a[k - 2:top - 3], tags[0:1], a::int8[], a::text[], tags::varchar[] FROM lk",
        "SELECT id, lower(tags[1]) = 'é%', upper(tags[1]) LIKE 'É\\%', tags[1] ILIKE 'É_', tags[1] ILIKE '%ß' FROM lk",
        "SELECT id, string_to_array(csv, ',')::int[], array_to_string(tags, '/', csv), tags || csv FROM lk",
        "SELECT id, k < ANY (a), k >= ALL (a), 'éa' LIKE ANY (tags), k::int8 = ANY (a), k <> ANY (a) FROM lk",
        "SELECT id, a && '{2,3}', '{a,x}' && tags, a @> '{1,2}', '{2}' <@ a, a @> '{2,NULL}', a && '{}' FROM lk",
        "SELECT id, ARRAY(SELECT upper(t) || id FROM unnest(tags) t WHERE t <> 'a') FROM lk",
        "SELECT id, ARRAY(SELECT 6 / (x - 1) FROM unnest(a) x WHERE x > 1) FROM lk",
        "SELECT id, ARRAY(SELECT length(unnest(tags))) FROM lk",
        "SELECT id, ARRAY(SELECT DISTINCT x FROM unnest(a) x ORDER BY x DESC) FROM lk",
        "SELECT id, ARRAY(SELECT lk.id FROM lk WHERE k = lo.id ORDER BY ts DESC LIMIT 3) FROM lo",
        # Functions in FROM.
        "SELECT t, count(*), sum(k) FROM lk, unnest(tags) t WHERE t <> 'a' OR k = 1 GROUP BY 1",
        "SELECT place, sum(k) FROM lk, unnest(a) WITH ORDINALITY u(x, place) WHERE to_hex(x) <> '1' GROUP BY 1",
        "SELECT id, x, t, place FROM lk, unnest(a, tags) WITH ORDINALITY u(x, t, place)",
        "SELECT id, x, t, place FROM lk LEFT JOIN unnest(a, tags) WITH ORDINALITY u(x, t, place) ON true",
        "SELECT id, x, place FROM lk LEFT JOIN unnest(a) WITH ORDINALITY u(x, place) ON x > 1",
        "SELECT id, one FROM lk LEFT JOIN LATERAL (SELECT 1 AS one FROM unnest(a)) u ON true",
        "SELECT count(*) FROM lk LEFT JOIN unnest(a) ON true",
        "SELECT id, u.* FROM lk, ROWS FROM (length(csv), generate_series(k, top, 2)) WITH ORDINALITY u",
        "SELECT lk.id, x, y, since FROM lk, unnest(a) x, generate_series(x, 0, -2) y, lo WHERE lo.id = y",
        "SELECT lk.id, x FROM lk JOIN lo ON lo.id = k, generate_series(lo.id, top) x",
        "SELECT id, (SELECT max(place) FROM unnest(a) WITH ORDINALITY u(x, place) WHERE x = 2) FROM lk",
        "SELECT id, m, place FROM lk, regexp_matches(csv, '(-)?(\\d+)', 'g') WITH ORDINALITY u(m, place)",
        "SELECT id, string_to_table(csv, ','), generate_subscripts(a, 1) FROM lk",
        # Ranges.
        *(
            f"SELECT id, k <@ {r}::int4range, {r}::numrange @> n, numrange(k, top, '(]') && {r}::numrange, "
            f"int4range(k, top) <@ {r}::int4range, int4range(k, top, '[]') && {r}::int4range FROM lk "
            "WHERE k <= top OR k IS NULL OR top IS NULL"
            for r in ("'[1,3)'", "'(2,4]'", "'(,3]'", "'empty'", "'(,)'")
        ),
        "SELECT id FROM lk WHERE d <@ daterange('2024-03-02', NULL) AND tstzrange(NULL, '2024-03-20Z', '[]') @> ts",
        "SELECT lo.id, count(*) FROM lk JOIN lo ON tstzrange(since, until) @> ts GROUP BY 1",
        "SELECT lo.id, count(*) FROM lk JOIN lo ON r @> k GROUP BY 1",
        "SELECT lo.id, count(lk.id) FROM lo LEFT JOIN lk ON r && int4range(k, k + 2) GROUP BY 1",
        "SELECT lower(b), upper(b), isempty(b), count(id) FROM (VALUES (numrange(0, 1.50)), (numrange(1.5, NULL)), "
        "('empty'), (NULL)) v(b) LEFT JOIN lk ON b @> n GROUP BY 1, 2, 3",
        "WITH w(b) AS (VALUES (int4range(0, 2)), (int4range(2, 9))) SELECT id, upper_inc(b) FROM lk, w WHERE k <@ b",
        "SELECT id, lower(nr), upper_inf(nr) FROM lk LEFT JOIN (SELECT nr FROM lo) s ON nr @> n",
        "SELECT id, h FROM lk JOIN (SELECT x, x::inet << '10.0.0.0/8' h FROM (VALUES ('10.0.0.1')) v(x)) s ON x > csv",
        # Casts.
        "SELECT id, number::numeric, number::numeric(9,1) + 1, number::float8::text, number::float4 FROM lk",
        "SELECT id, flag::bool, instant::timestamptz, left(instant, 19)::timestamp FROM lk",
        "SELECT id, substr(instant, 12, 8)::time, csv SIMILAR TO '(1|-4)%' FROM lk",
        "SELECT lk.id, encode(sha256(csv::bytea), 'hex') FROM lk JOIN lo ON lo.key = upper(lk.key)::uuid",
        "SELECT id, encode(repeat('x', id + 40)::bytea, 'base64'), format('%s=%L', n, csv) FROM lk",
    ],
)
def test_is_pushed_down(twins, sql):
    assert twins.check(sql).rows
    plan = explain(twins.moored, sql, "ANALYZE")
    assert level(twins.moored, sql, analyze=True) == "full", plan


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM lk WHERE int4range(top, k) @> 3",
        "SELECT count(*) FROM lk WHERE int4range(k, id * 0 + 2147483647, '[]') @> 3",
        "SELECT count(*) FROM lk, generate_series(1, k, 0)",
        "SELECT count((number || 'e999')::float8) FROM lk",
        "SELECT count(overlay(key PLACING '-' FROM 3 FOR 0)::uuid) FROM lk",
        "SELECT count(overlay(key PLACING '-' FROM 3)::uuid) FROM lk",
        "SELECT count(overlay(key PLACING 'x' FROM 3)::uuid) FROM lk",
        "SELECT count(format('%s%s', id)) FROM lk",
    ],
)
def test_fails_as_postgresql_does(twins, sql):
    assert twins.check(sql).sqlstate


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, int4range(k, k + 1, '()') && '[2,5)', int4range(k, k + 3, '[]') @> '[2,5)'::int4range FROM lk",
        "SELECT id, k <@ NULL::int4range, int4range(k, k) && NULL::int4range FROM lk",
        "SELECT id, ('-' || k || '.0')::numeric, ('0' || k)::numeric, (k * 1e15::float8)::text FROM lk",
        "SELECT id, (' ' || flag)::bool, left(instant, 19)::timestamptz FROM lk",
    ],
)
def test_unusual_values(twins, sql):
    assert twins.check(sql).rows
