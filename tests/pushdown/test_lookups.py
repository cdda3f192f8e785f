"""Expressions without a rule, which PostgreSQL evaluates once for each distinct input."""

import pytest
from support.oracle import Twins, answer, explain, level

from pgmoor.translate.steps import limits

ROWS = """
CREATE TABLE lk AS SELECT i AS id, i % 5 AS k, (ARRAY['é', 'E', 'e', 'Чай', NULL, 'z z', 'Zz'])[1 + i % 7] AS s,
    (ARRAY['0', '-0', 'NaN', 'Infinity', '0.1', NULL])[1 + i % 6]::float8 AS f, (i % 3)::numeric(4,1) AS n,
    (ARRAY['1.0', '1.00', 'x', NULL])[1 + i % 4] AS number, (ARRAY['1 mon', '30 days', '-1 day +2:00'])[1 + i % 3] span,
    (ARRAY['{"a": 1.0}', '{"a":1}', '[2]', 'null', NULL])[1 + i % 5] AS doc, ARRAY[i % 2, NULL] AS a,
    (ARRAY['infinity', '0044-03-15 BC', '2024-02-29'])[1 + i % 3]::date AS d
FROM generate_series(1, 420) i;
CREATE TABLE lo AS SELECT i AS k, chr(1088 + i) AS letter, to_hex(i) AS hex FROM generate_series(0, 3) i;
CREATE FUNCTION noisy(x int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RAISE NOTICE '%', x; RETURN x; END $$;
CREATE FUNCTION shown(anyelement) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN format('<%s>', $1); END $$;
CREATE FUNCTION letter(x int) RETURNS text LANGUAGE plpgsql STABLE
    AS $$ BEGIN RETURN (SELECT letter FROM lo WHERE k = x); END $$;
CREATE FUNCTION inverse(x int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN 12 / x; END $$"""


def joined(sql):
    return f"SELECT * FROM ({sql}) q, (SELECT count(*) FROM lk) everything"


@pytest.fixture(scope="module")
def moor(libc_moor):
    return libc_moor


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    made = Twins(moor, tmp_path_factory.mktemp("lookups"), ROWS, ["lk"], row_group_size=100)
    yield made
    made.drop()


@pytest.mark.parametrize(
    "sql",
    [
        # Inputs that are equal but print differently, and NULL.
        *(
            f"SELECT shown({value}), count(*) FROM lk GROUP BY 1"
            for value in ("f", "n", "s", "s::char(4)", "a", "d", "CASE WHEN k = 1 THEN 1.0 ELSE 1.00 END", "doc::jsonb")
        ),
        "SELECT shown(i), count(*) FROM (SELECT span::interval i FROM lk OFFSET 0) t GROUP BY 1",
        # In each clause.
        "SELECT count(*) FROM lk WHERE upper(s) LIKE '%ЧА%' AND id > 7",
        "SELECT sum(noisy(k)), max(noisy(k) + id), count(*) FILTER (WHERE noisy(k) > 2) FROM lk",
        "SELECT id, initcap(s), to_hex(k) FROM lk",
        "SELECT letter, count(*) FROM lk JOIN lo ON to_hex(lk.k) = hex GROUP BY 1",
        "SELECT count(*), count(letter) FROM lk LEFT JOIN lo ON noisy(lk.k) = noisy(lo.k + 1)",
        "SELECT count(*) FROM lk JOIN lo USING (k) WHERE initcap(s || letter) ~~ 'Ч%'",
        "SELECT shown(letter), count(*) FROM lk LEFT JOIN lo USING (k) GROUP BY 1",
        "SELECT count(*) FROM lk a WHERE noisy(k) IN (SELECT noisy(id) FROM lk WHERE to_hex(k) <> '2')",
        "WITH w AS MATERIALIZED (SELECT to_hex(k) h FROM lk)"
        " SELECT initcap(a.h), count(*) FROM w a JOIN w USING (h) GROUP BY 1",
        "SELECT to_hex(k), count(*) FROM lk GROUP BY 1 UNION ALL SELECT initcap(s), count(*) FROM lk GROUP BY 1",
        "SELECT letter(k), count(*) FROM lk GROUP BY 1",
        "SELECT letter(k), hex, count(*) FROM lk JOIN lo USING (k) GROUP BY 1, 2",
        # What protects an expression still does.
        "SELECT sum(CASE WHEN k > 0 THEN inverse(k) END) FROM lk",
        "SELECT sum(CASE WHEN k > 0 THEN noisy(12 / k) END) FROM lk",
        "SELECT sum(inverse(k)) FROM lk WHERE k > 0",
        "SELECT count(*) FROM lk WHERE noisy(k) > 0 AND inverse(k) > 3",
        "SELECT count(*) FROM lk WHERE k = 0 OR inverse(k) > 3",
        "SELECT sum(inverse(k)) FILTER (WHERE k > 0) FROM lk",
        # Orders and equalities that DuckDB lacks.
        "SELECT k, min(s), max(s) FROM lk GROUP BY 1",
        "SELECT count(*) FROM lk WHERE s BETWEEN 'e' AND 'z'",
        "SELECT id, s FROM lk ORDER BY s DESC NULLS LAST, id LIMIT 70",
        "SELECT id, rank() OVER (PARTITION BY k ORDER BY s NULLS FIRST) FROM lk",
        "SELECT k, string_agg(s, ',' ORDER BY s DESC) FROM lk GROUP BY 1",
        "SELECT DISTINCT ON (s) s, id FROM lk ORDER BY s, id",
        """SELECT string_agg(s, '' ORDER BY s), min(s COLLATE "C"), max(s COLLATE "C"), max(s) FROM lk""",
        "SELECT k, (SELECT max(s) FROM lk WHERE lk.k = lo.k AND id < 20) FROM lo",
        "SELECT k, (SELECT string_agg(DISTINCT s, ',') FROM lk WHERE lk.k > lo.k AND id < 9) FROM lo",
        "SELECT * FROM lo, LATERAL (SELECT id, s FROM lk WHERE lk.k = lo.k ORDER BY s DESC NULLS LAST, id LIMIT 2) t",
        "SELECT count(DISTINCT doc::jsonb) FROM lk",
        "SELECT count(*), min(id) FROM lk GROUP BY doc::jsonb",
    ],
)
def test_it_is_pushed_down(twins, sql):
    """By itself a query may end in PostgreSQL, over groups. As the side of a join it needs its look-ups."""
    assert twins.check(sql).rows
    assert level(twins.moored, sql) in ("full", "partial"), explain(twins.moored, sql)
    assert twins.check(joined(sql)).rows
    assert level(twins.moored, joined(sql), analyze=True) == "full", explain(twins.moored, joined(sql))


def test_a_collation_may_make_different_texts_equal(twins, cluster):
    if not cluster.has_icu:
        pytest.skip("this PostgreSQL has no ICU")
    twins.both("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
    for sql in "SELECT count(DISTINCT s COLLATE blind) FROM lk", "SELECT min(id) FROM lk GROUP BY s COLLATE blind":
        twins.check(sql)
        assert level(twins.moored, sql, analyze=True) == "full"


def test_an_error_is_postgresqls(twins):
    assert twins.check("SELECT sum(inverse(k)) FROM lk").sqlstate == "22012"


@pytest.mark.parametrize("around", [str, joined])
def test_postgresql_sees_each_input_once_and_only_past_the_filter(twins, around):
    seen = []
    twins.moored.add_notice_handler(note := lambda notice: seen.append(notice.message_primary))
    twins.moored.execute(around("SELECT noisy(k * 10), count(*) FROM lk WHERE k <> 2 GROUP BY 1"))
    twins.moored.remove_notice_handler(note)
    assert sorted(seen) == ["0", "10", "30", "40"]


def test_explain_says_what_is_looked_up(twins):
    sql = joined("SELECT noisy(k), count(*) FROM lk GROUP BY 1")
    assert "noisy(integer)" in explain(twins.moored, sql).partition("Looked Up in PostgreSQL: ")[2]
    assert "Distinct Inputs: 5" in explain(twins.moored, sql, "ANALYZE")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT shown(k), sum(n), avg(id), min(d), count(s), count(*) FILTER (WHERE id > 9) FROM lk GROUP BY 1",
        "SELECT k, max(s), string_agg(DISTINCT s, '|'), sum(id) FROM lk GROUP BY 1",
        "SELECT count(*), sum(id) FROM lk WHERE noisy(k) > 9",
        "SELECT max(inverse(k)) FILTER (WHERE k > 0), count(*) FROM lk",
    ],
)
def test_the_last_aggregation_reads_the_lake_once(twins, sql):
    twins.check(sql)
    plan = explain(twins.moored, sql)
    assert "Pushdown: partial" in plan and "Looked Up" not in plan and "GROUP_BY" in plan, plan


def test_each_lost_gamble_is_remembered_in_every_session(moor, tmp_path):
    """The query gives up its groups for a look-up, and that for PostgreSQL's own scan."""
    script = f"""CREATE TABLE lk AS SELECT generate_series(0, {limits.MAX_GROUPS}) id;
        CREATE FUNCTION half(x int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN x / 2; END $$"""
    with Twins(moor, tmp_path, script, ["lk"], row_group_size=10_000) as twins:
        sql = "SELECT count(DISTINCT half(id)) FROM lk"
        assert "Groups: " in explain(twins.moored, sql)
        assert answer(twins.moored, sql) == answer(twins.plain, sql)
        _, other = twins.session()
        assert "too many distinct inputs" in explain(other, sql)
        assert "Groups: " not in explain(other, sql)
