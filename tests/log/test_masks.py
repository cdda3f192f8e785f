"""A query that is analysed by its shape must give the answer, and reach the level, of one that is not."""

import random

import psycopg
import pytest
from support import ROOT
from support.oracle import Twins, answer, level, unordered
from support.servers import fresh_name, with_login
from support.trees import analyse

from pgmoor.plan.settings import takes_trees
from pgmoor.query.masks.literals import LONG_LIST, has_long_list
from pgmoor.query.masks.mask import Mask
from pgmoor.sql.redaction import redacted

# Statements of one shape follow each other, so that the later ones come from a kept tree.
QUERIES = [
    "SELECT id, 1, -2, - -3, 2147483648, -2147483648, -9223372036854775808, 9223372036854775809 FROM lk",
    "SELECT id, n * 1.50, -0.0, 1e3, .5, 5., 1.5::numeric(4, 2), 7::varchar(3), 3::float(10) FROM lk",
    "SELECT id, t FROM lk ORDER BY 2 DESC NULLS LAST, (1) LIMIT 3 OFFSET 1",
    "SELECT id, t FROM lk ORDER BY 1 DESC NULLS LAST, (2) LIMIT 4 OFFSET 2",
    "SELECT DISTINCT ON (2) id, i2 FROM lk ORDER BY 2, 1",
    "SELECT id % 2, id % 3, count(*) FROM lk GROUP BY ROLLUP (1, 2)",
    "SELECT id % 2 + 1, count(*) FROM lk GROUP BY id % 2 HAVING count(*) > 2",
    "SELECT sum(id) OVER (ORDER BY id ROWS 1 PRECEDING), sum(id) OVER (ORDER BY id ROWS 2 PRECEDING) FROM lk",
    "SELECT date_trunc('month', ts), count(*) FROM lk GROUP BY date_trunc('month', ts)",
    "SELECT date_trunc('year', ts), count(*) FROM lk GROUP BY date_trunc('year', ts)",
    "SELECT date_trunc('month', ts), date_trunc('day', ts), count(*) FROM lk GROUP BY 1, 2",
    "SELECT t || 'a', t || 'b', GROUPING(t || 'b') FROM lk GROUP BY GROUPING SETS ((t || 'a'), (t || 'b'))",
    "SELECT t || 'a', t || 'b' || 'c' FROM lk GROUP BY t || 'a', t || 'b'",
    "SELECT date_trunc('year', ts), id FROM lk ORDER BY date_trunc('day', ts), id",
    "SELECT date_trunc('day', ts), id FROM lk ORDER BY date_trunc('day', ts), id",
    "SELECT CASE WHEN b THEN 'x' ELSE 'y' END, count(*) FROM lk GROUP BY CASE WHEN b THEN 'x' ELSE 'y' END",
    "SELECT CASE WHEN t = 'abc' THEN 'x' END, count(*) FROM lk GROUP BY CASE WHEN t = 'abc' THEN 'x' END",
    "SELECT to_char(d, 'YY'), count(*) FROM lk WHERE t = 'abc' OR 'x' IS NULL GROUP BY to_char(d, 'YY')",
    "SELECT id FROM lk ORDER BY t = 'abc' DESC, t IS DISTINCT FROM 'b', t = 'b' DESC, id",
    "SELECT concat(t, '-'), count(*) FROM lk GROUP BY concat(t, '-')",
    "SELECT t IN ('a', 'abc', ''), t IN ('ABC', 'b', 'c', 'd') FROM lk GROUP BY 1, 2",
    "SELECT d + interval '1' day FROM lk WHERE id < 4 ORDER BY d + interval '2' day",
    "SELECT count(*) OVER (PARTITION BY t > 'a'), count(*) OVER (PARTITION BY t > 'b') FROM lk",
    "SELECT id FROM lk WHERE d < '2024-03-10 01:00' OR ts < '2024-03-10 01:00'",
    "SELECT id, interval '1' day, interval '1:2' minute to second, interval(1) '1.25 s', '3'::interval year FROM lk",
    "SELECT id, timestamp(0) with time zone '2024-01-01 1:00:00.6', double precision '1e2', time '1:02' FROM lk",
    "SELECT id, char 'abc', char(2) 'abc', national character varying 'é', N'n ', pg_catalog.int8 '5' FROM lk",
    "SELECT id, tz AT TIME ZONE 'Asia/Tokyo', extract('year' FROM d), trim(BOTH 'a' FROM t) FROM lk WHERE id < 4",
    "SELECT id, E'a\\tb\\xc3\\xa9', U&'\\00e9', U&'!00e9' UESCAPE '!', $x$it's$x$, 'a''b', 'a\\b', 'o'\n'k' FROM lk",
    "SELECT id FROM lk WHERE t IS DISTINCT FROM 'abc' AND 'abc' <> t AND 'x' NOTNULL AND t NOT LIKE 'a!%' ESCAPE '!'",
    "SELECT id FROM lk WHERE '3' BETWEEN i2 AND n OR b = 'no' OR bin = '\\x6162' OR f4 = 'NaN' OR n = 'NaN'",
    "SELECT id FROM lk WHERE id IN (1, -2, 3) OR n IN (2.5, 1.00) OR i8 IN (7, 9007199254740993) OR t IN ('é', '')",
    "SELECT id FROM lk WHERE id IN (4, 5) OR n IN (0.1, 15.0, -0.05) OR i8 IN (0, 9007199254740992) OR t IN ('a', 'b')",
    "SELECT id FROM lk WHERE d NOT IN ('2024-03-10', 'infinity', '2000-02-29') AND arr IN ('{}', '{0}', '{2,2}')",
    "SELECT id, ARRAY[1, 2, 3]::int8[], ARRAY['a', 'b', 'c'], '{1.5,NULL}'::numeric[], '{é,NULL,\"\"}'::text[] FROM lk",
    "SELECT id, '{{1},{2}}'::int[], '[2:3]={1,2}'::int[], '{t,f,t}'::bool[], date '0044-03-15 BC' FROM lk",
    "SELECT id, 'é', '{\"a\": 1}'::jsonb ->> 'a', 'pg_class'::regclass::text, 'calm'::mood, 'x'::name FROM lk",
    "SELECT id, 'e', '{\"a\": 22}'::jsonb ->> 'b', 'pg_type'::regclass::text, 'sad'::mood, 'y'::name FROM lk",
    "SELECT row_to_json(s)::text FROM (SELECT 'a', id FROM lk) s",
    "SELECT id, 'a' FROM lk UNION ALL SELECT '5', t FROM lk",
    "WITH w AS MATERIALIZED (SELECT 5 AS k) SELECT id FROM lk JOIN w ON id = k JOIN (VALUES (5, 'x')) v(j) ON j = k",
    "SELECT id, tagged(t, 2), tagged('!', 1) FROM lk",
    "SELECT id, tagged(t, 1), tagged('?', 3) FROM lk",
]
_SETUP = """
CREATE TYPE mood AS ENUM ('sad', 'calm');
CREATE FUNCTION tagged(text, int) RETURNS text LANGUAGE sql IMMUTABLE AS $$ SELECT left($1, $2 + 1) || '!' $$;
"""


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    """Its `masked` is a session whose trees the log would take."""
    script = (ROOT / "tests/pushdown/cases/rows.sql").read_text() + _SETUP
    made, role = Twins(moor, tmp_path_factory.mktemp("twins"), script, ["lk"]), fresh_name("role")
    schema = made.schemas[1]
    made.direct.execute(
        f"CREATE ROLE {role} LOGIN PASSWORD 'pw'; ALTER ROLE {role} SET log_min_messages = warning;"
        f"GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON lk TO {role}"
    )
    options = {"autocommit": True, "prepare_threshold": None, "options": f"-c search_path={schema}"}
    with psycopg.connect(with_login(moor.url, role, "pw"), **options) as made.masked:
        yield made
    made.drop()


def check(twins, sql, params=None):
    settle = (lambda result: result) if " ORDER BY " in sql.rpartition("FROM")[2] else unordered
    expected = settle(answer(twins.plain, sql, params))
    assert expected.rows, sql
    for session in (twins.masked, twins.moored):  # a role's lost gambles count in its level
        assert settle(answer(session, sql, params)) == expected, sql
    assert level(twins.masked, sql, params=params) == level(twins.moored, sql, params=params), sql


@pytest.mark.parametrize("sql", QUERIES, ids=lambda sql: sql[7:50])
def test_a_masked_query_has_the_same_answer_and_level(twins, sql):
    check(twins, sql)


def long_list(form, *more):
    return ", ".join([*(form.format(n) for n in range(3, 3 + LONG_LIST)), *more])


@pytest.mark.parametrize(
    ("condition", "items"),
    [
        ("id IN ({})", long_list("{}", "-1", "01")),
        ("i2 NOT IN ({})", long_list("-{}", "100000")),
        ("i8 IN ({})", long_list("9007199254740{:03}", "9007199254740993")),
        ("i8 IN ({})", long_list("{}", "9007199254740993", "NULL")),
        ("i8 IN ({})", long_list("{}", "9007199254740993", "25")),
        ("i2 IN ({})", "3000000000, " + long_list("{}")),
        ("n IN ({})", long_list("{}", "2.5", "-9999999999.99", "3000000000")),
        ("f4 IN ({})", long_list("{}.5", "0.1")),
        ("n IN ({})", long_list("{}")),
        ("id IN ({})", long_list("{}.0", "1.5")),
        ("id IN ({})", long_list("'{}'")),
        ("t IN ({})", long_list("'n{}'", "'NULL'", "''", "'abc '", "'éclair'", r"E'x\\y\n🙂'", "'\"it''s,{}'")),
        ("t::char(4) IN ({})", long_list("'n{}'", "'abc  '")),
        ("t::varchar NOT IN ({})", long_list("'n{}'", "'b'")),
        ("tz IN ({})", long_list("'2{:03}-01-01'", "'2024-03-09 22:00'", "'infinity'")),
        ("bin IN ({})", long_list("'n{}'", "'ab'")),
        ("arr IN ({})", long_list("'{{{}}}'", "'{1}'")),
        ("id = ANY (ARRAY[{}]::int2[])", long_list("{}.5")),
        ("(ARRAY[{}])[id] % 2 = 0", long_list("{}")),
    ],
    ids=lambda text: text[:16],
)
def test_a_long_list(twins, condition, items):
    condition = condition.format(items)
    check(twins, f"SELECT {condition}, sum(id) FROM lk GROUP BY {condition}")
    assert level(twins.moored, f"SELECT id FROM lk WHERE {condition}") == "full"


def test_a_long_mixed_list_that_is_no_plain_array(twins):
    sql = f"SELECT id FROM lk WHERE id::oid IN ({long_list('{}', '-1', '3000000000')}) ORDER BY id"
    assert answer(twins.masked, sql) == answer(twins.plain, sql)


def test_a_long_list_that_cannot_be_decoded_is_not_read_from_its_first_item(twins):
    items = long_list("'2{:03}-02-28'", "'2000-02-29'", "'0044-03-15 BC'")
    check(twins, f"SELECT id FROM lk WHERE d IN ({items})")


def test_a_long_list_is_one_constant(twins):
    sql = f"SELECT id FROM lk WHERE i8 IN ({long_list('{}')})"
    mask = Mask(sql, standard_strings=True)
    tree, _, _ = analyse(twins.plain, mask.text())
    assert has_long_list(sql) and not has_long_list("SELECT id FROM lk WHERE id IN (1, 2, 3)")
    assert "ARRAYEXPR" in {node.kind for node in tree.walk()}
    assert len(mask.blanks(tree)) == 1


def test_parameters_go_with_refined_strings(twins):
    for unit in ("month", "year"):
        check(twins, f"SELECT date_trunc('{unit}', ts) FROM lk WHERE id < $1 GROUP BY date_trunc('{unit}', ts)", [4])


def test_numbers_in_other_notations(twins, cluster):
    if cluster.major < 16:
        pytest.skip("PostgreSQL 15 has only decimal digits")
    check(twins, "SELECT id, 0x1F, 0o17, 0b11, 1_000, 1_0.5_0, -0xFFFFFFFFF, 0xFFFFFFFFFFFFFFFFF FROM lk")


def test_random_literals_are_merged_only_if_they_are_equal(twins):
    rng = random.Random(17)
    forms = ["t > '{}'", "replace(t, '{}', '{}')", "t IN ('{}', '{}', 'abc')", "id % {2} = {3}"]

    def expression(form):
        texts = rng.choice(["a", "b"]), rng.choice(["b", "abc"]), rng.choice([2, 3]), rng.choice([0, 1])
        return form.format(*texts)

    for _ in range(6):
        form = rng.choice(forms)
        one, other = expression(form), expression(form)
        check(twins, f"SELECT {one}, id FROM lk ORDER BY {other}, id")
        check(twins, f"SELECT {other}, {one}, count(*) FROM lk GROUP BY {one}, {other}")


@pytest.mark.parametrize("sql", QUERIES, ids=lambda sql: sql[7:50])
def test_a_shape_has_no_string(sql):
    assert "'" not in Mask(sql, standard_strings=True).text().replace("extract('year'", "")


def test_a_statement_is_shown_without_literals():
    sql = "SELECT t.a1, 0x1F, -1.5 /* note */ FROM t WHERE b = E'x' AND c = 'cut short'"
    assert redacted(sql, True, len(sql) - 3) == "SELECT t.a1, ??, -? FROM t WHERE b = ? AND c ="


@pytest.mark.parametrize(
    ("setting", "takes"),
    [
        ("warning", True),
        ("log", True),
        ("panic", False),
        ("warning, backend:fatal", False),
        ("fatal,backend:log", True),
    ],
)
def test_the_levels_that_take_trees(setting, takes):
    assert takes_trees(setting) == takes
