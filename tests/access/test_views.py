"""Barrier views and views with their owner's rights are pushed down, and nothing that they hide gets out."""

import re

import pytest
from access.test_disclosure import overheard
from support.lake import write
from support.oracle import LEVELS, answer, explain, level, unordered
from support.servers import fresh_name, wait_until

# Rows 1 to 3 are the caller's. The cards of all others, and only those, have a digit above 3 or more than one digit.
BARRIER = (
    "CREATE VIEW v WITH (security_barrier) AS SELECT * FROM sale WHERE shop + 0 = id AND id + 0 <= 3;"
    "GRANT SELECT ON v TO {me}"
)
HIDDEN_CARD = re.compile(r"hush([4-9]|\d\d)")
OVERHEAR = """
CREATE OR REPLACE FUNCTION heard(text) RETURNS bool IMMUTABLE COST 0.001 LANGUAGE plpgsql
AS 'BEGIN RAISE NOTICE ''saw %'', $1; RETURN true; END'"""


def same(stage, sql, expected="full"):
    wanted = unordered(answer(stage.plain, sql))
    assert unordered(answer(stage.moored, sql)) == wanted, sql
    if expected:
        assert level(stage.moored, sql, analyze=True) == expected, sql
    return wanted


def test_a_barrier_view_is_pushed_down_for_a_role_that_has_only_the_view(stage):
    stage.both(
        "CREATE VIEW v WITH (security_barrier) AS SELECT * FROM sale WHERE shop = current_setting('app.shop')::int;"
        "CREATE VIEW w WITH (security_barrier) AS SELECT s.id, amount, rent FROM v s JOIN shop p ON p.id = amount"
        " ORDER BY s.id DESC; GRANT SELECT ON v, w, shop TO {me}"
    )
    for shop in (3, 4):
        for connection in (stage.plain, stage.moored):
            connection.execute(f"SET app.shop = {shop}")
        assert same(stage, "SELECT amount, count(*), min(id) FROM v WHERE id > 100 GROUP BY 1").rows
    same(stage, "SELECT region, sum(amount) FROM shop p LEFT JOIN v ON p.id = v.amount GROUP BY 1")
    same(stage, "SELECT id FROM shop p WHERE EXISTS (SELECT FROM v WHERE v.amount = p.id AND v.id > 1100)")
    same(stage, "SELECT rent, sum(twice(amount)) FROM w GROUP BY 1", "partial")
    assert answer(stage.moored, "TABLE w LIMIT 5") == answer(stage.plain, "TABLE w LIMIT 5")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM v WHERE heard(card)",
        "SELECT count(*) FROM v JOIN shop p ON p.id = v.shop AND heard(card || rent) WHERE v.id > 0",
        "SELECT count(*) FROM shop p WHERE id IN (SELECT shop FROM v WHERE heard(card) OR id = 9)",
        "SELECT max(amount) FROM v GROUP BY card HAVING tell(card)",
    ],
)
def test_no_hidden_row_reaches_a_function_or_the_session(stage, sql):
    stage.both(f"{BARRIER}; {OVERHEAR}; GRANT SELECT ON shop TO {{me}}")
    same(stage, sql, None)
    assert level(stage.moored, sql) != "table-scan"
    heard = overheard(stage, sql)
    assert "saw hush3" in heard
    assert not HIDDEN_CARD.search(heard)


def test_a_hidden_row_raises_no_error_and_changes_no_plan(stage):
    stage.both(BARRIER)
    for template in (
        "SELECT count(*) FROM v WHERE 1 / (id - {}) <> 7",
        "SELECT count(*) FROM v a JOIN v b ON 1000000 / (a.id - {}) < b.id",
        "SELECT count(*) FROM v WHERE (CASE WHEN id = {} THEN card ELSE '1' END)::int = 1",
        "SELECT count(*) FROM v WHERE id + 1 = {}",
    ):
        plans = set()
        for number in (700, 7000):  # a hidden row's, and nobody's
            assert not same(stage, template.format(number), None).sqlstate
            plans.add(explain(stage.moored, template.format(number), "(ANALYZE, VERBOSE, TIMING OFF, SUMMARY OFF)"))
        (plan,) = plans
        assert "Pushdown: full" in plan
        assert "1200" not in plan


def test_a_views_own_failure_quotes_nothing(stage):
    stage.both(
        "CREATE VIEW v WITH (security_barrier) AS SELECT id FROM sale WHERE (amount + 987654321) * 1000 > 0;"
        "GRANT SELECT ON v TO {me}"
    )
    assert same(stage, "TABLE v", None).sqlstate == "22003"
    assert not re.search(r"98765432[2-7]", overheard(stage, "TABLE v"))


def test_a_hidden_document_loses_no_gamble(stage, twins, tmp_path):
    plans = set()
    for hidden in ('{"a": 2}', "not JSON"):
        name = fresh_name("notes")
        write(tmp_path / f"{name}.parquet", {"id": [1, 9], "note": ['{"a": 1}', hidden]})
        twins.moored.execute(f"ATTACH TABLE {name} '{tmp_path / name}.parquet'")
        rows = f"SELECT * FROM {name} WHERE id IN (TABLE member) OR id = 0"
        twins.moored.execute(f"CREATE OR REPLACE VIEW v WITH (security_barrier) AS {rows}")
        twins.moored.execute(stage.sql("GRANT SELECT ON v TO {me}"))
        sql = "SELECT id FROM v WHERE note::jsonb ->> 'a' = '1'"
        plans.add(explain(stage.moored, sql, "(ANALYZE, TIMING OFF, SUMMARY OFF)").replace(name, ""))
    assert len(plans) == 1


def test_only_leakproof_conditions_skip_files(stage, twins, tmp_path):
    for day in range(4):
        write(tmp_path / f"{day}.parquet", {"day": [day, day], "tenant": ["mine", "hush"]})
    name = fresh_name("days")
    twins.moored.execute(f"ATTACH TABLE {name} '{tmp_path}'")
    twins.moored.execute(f"CREATE VIEW v WITH (security_barrier) AS SELECT * FROM {name} WHERE tenant = 'mine'")
    twins.moored.execute(stage.sql("GRANT SELECT ON v TO {me}"))
    for condition, pruned in {"day >= 1 + 2": 3, "day IN (1, 2) AND 1 / day > 0": 2, "day::numeric = 1": 0}.items():
        plan = explain(stage.moored, f"SELECT count(*) FROM v WHERE {condition}", "ANALYZE")
        assert f"Files Pruned: {pruned}" in plan
        assert "Pushdown: full" in plan


@pytest.mark.parametrize(
    "body",
    [
        "SELECT id FROM sale WHERE mask(card) = 'h' AND id = 1",
        "SELECT id FROM sale WHERE random() >= 0 AND id = 1",
        "SELECT a.id FROM sale s JOIN shop a ON a.id = s.shop JOIN shop b ON b.id = amount"
        " WHERE twice(a.id * b.id) = 2",
    ],
)
def test_no_part_of_a_barrier_view_is_sent_to_the_session(stage, body):
    stage.both(f"CREATE VIEW v WITH (security_barrier) AS {body}; GRANT SELECT ON v, shop TO {{me}}")
    same(stage, "SELECT count(id) FROM v", "table-scan")


def test_what_a_view_computes_from_its_own_columns_may_be_left_to_postgresql(stage):
    stage.both(BARRIER.replace("SELECT * FROM", "SELECT card, mask(card) AS m FROM"))
    same(stage, "SELECT m, count(*) FROM v GROUP BY 1", "partial")
    assert not HIDDEN_CARD.search(overheard(stage, "SELECT m, count(*) FROM v GROUP BY 1"))
    stage.both("REVOKE SELECT ON v FROM {me}; GRANT SELECT (m) ON v TO {me}")
    same(stage, "SELECT m, count(*) FROM v GROUP BY 1", "table-scan")


def test_only_the_keys_of_rows_that_a_barrier_shows_restrict_a_fetch(stage):
    stage.both(f"{BARRIER}; GRANT SELECT ON doc TO {{me}}")
    stage.moored.execute("SET default_transaction_isolation = serializable")  # so that doc is fetched, not copied
    sql = "SELECT level FROM v JOIN doc USING (id)"
    same(stage, sql)
    assert "Keys Sent to PostgreSQL: 3" in explain(stage.moored, sql, "ANALYZE")
    stage.both("CREATE OR REPLACE VIEW v WITH (security_barrier) AS SELECT * FROM sale WHERE id IN (TABLE member)")
    same(stage, sql)
    assert "Keys Sent" not in explain(stage.moored, sql, "ANALYZE")


def test_a_condition_on_a_plain_view_is_looked_up_on_its_own_columns(stage):
    stage.both("CREATE VIEW v AS SELECT amount, card FROM sale WHERE id <= 3; GRANT SELECT ON v TO {me}")
    same(stage, "SELECT amount FROM v WHERE mask(card) = 'h' AND amount > 1")
    assert not HIDDEN_CARD.search(overheard(stage, "SELECT count(*) FROM v WHERE mask(card) = 'h'"))


@pytest.mark.parametrize("options", ["", "WITH (security_barrier)"])
def test_a_view_of_local_tables_is_fetched_by_its_name(stage, options):
    stage.both(
        f"CREATE VIEW v {options} AS SELECT id, region FROM shop WHERE id < 9; GRANT SELECT ON v, sale TO {{me}}"
    )
    assert same(stage, "SELECT region, sum(amount) FROM sale s JOIN v ON v.id = s.shop GROUP BY 1").rows
    stage.both("REVOKE SELECT ON v FROM {me}")
    assert same(stage, "SELECT count(*) FROM sale s JOIN v ON v.id = s.shop", None).sqlstate == "42501"


def test_a_lent_local_table_is_read_only_from_its_copy(stage, twins):
    stage.both(
        "CREATE VIEW v AS SELECT region, amount FROM sale s JOIN shop p ON p.id = s.shop"
        " WHERE rent <> 'rent' || amount; GRANT SELECT ON v TO {me}"
    )
    sql = "SELECT region, sum(amount) FROM v GROUP BY 1"

    def is_pushed_down():
        same(stage, sql, None)
        twins.direct.execute("SELECT pg_sleep(0.45)")
        return level(stage.moored, sql) == "full"

    wait_until(is_pushed_down)
    assert not re.search(r"rent\d", overheard(stage, sql))
    stage.both("UPDATE shop SET region = region + 1 WHERE id = 3")
    same(stage, sql, None)
    stage.both("UPDATE shop SET region = region - 1 WHERE id = 3; REVOKE SELECT ON v FROM {me}")
    assert same(stage, sql, None).sqlstate == "42501"


def test_row_security_must_hide_nothing_from_the_owner_or_the_caller(stage):
    stage.both(
        "CREATE VIEW v AS SELECT region, amount FROM sale s JOIN shop p ON p.id = s.shop;"
        "ALTER TABLE shop ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON shop TO {group} USING (true);"
        "GRANT SELECT ON v TO {me}; GRANT SELECT (id, region) ON shop TO {me}; GRANT SELECT ON sale, shop TO {other}"
    )
    sql = "SELECT region, sum(amount) FROM v GROUP BY 1"
    for change, expected in [
        ("SELECT", "full"),
        ("REVOKE {group} FROM {me}; GRANT USAGE ON SCHEMA {schema} TO {me}", "table-scan"),
        ("GRANT {group} TO {me}; ALTER POLICY p ON shop USING (id < 5)", "table-scan"),
        ("ALTER POLICY p ON shop USING (true); ALTER VIEW v OWNER TO {other}", "table-scan"),
        ("ALTER POLICY p ON shop TO PUBLIC", "full"),
        ("ALTER POLICY p ON shop USING (id < 5); GRANT SELECT ON sale TO {me}; ALTER VIEW v OWNER TO {me}", "full"),
    ]:
        stage.both(change)
        same(stage, sql, expected)


@pytest.mark.parametrize(
    "body",
    [
        "SELECT amount FROM sale WHERE shop = {schema}_aside.mine()",
        "SELECT {schema}_aside.same(amount) AS amount, amount AS plain FROM sale WHERE shop = 3",
        "SELECT amount::{schema}_aside.small, amount AS plain FROM sale WHERE shop = 3",
    ],
)
def test_a_view_may_use_a_schema_that_the_caller_cannot_name(stage, body):
    stage.both(
        "CREATE FUNCTION {schema}_aside.mine() RETURNS int IMMUTABLE RETURN 3;"
        "CREATE FUNCTION {schema}_aside.same(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';"
        "CREATE DOMAIN {schema}_aside.small AS int CHECK (VALUE < 9);"
        f"CREATE VIEW v WITH (security_barrier) AS {body}; GRANT SELECT ON v TO {{me}}"
    )
    try:
        assert same(stage, "SELECT amount, count(*) FROM v GROUP BY 1", None).rows
    finally:
        stage.both("DROP SCHEMA {schema}_aside CASCADE; CREATE SCHEMA {schema}_aside")


def test_an_invokers_view_lends_nothing(stage):
    stage.both(
        "CREATE VIEW w WITH (security_invoker, security_barrier) AS SELECT id, region FROM shop WHERE id <> 2;"
        "CREATE VIEW v AS SELECT region, amount FROM sale s JOIN w ON w.id = s.shop; GRANT SELECT ON v, shop TO {me};"
        "ALTER TABLE shop ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON shop USING (id < 5)"
    )
    for cap in LEVELS:
        stage.moored.execute(f"SET pgmoor.pushdown = {cap}")
        assert same(stage, "SELECT region, sum(amount) FROM v GROUP BY 1", "full" if cap == "full" else None).rows
