"""Each case changes a role's rights step by step. After each step its queries must end as they do on plain PostgreSQL,
at every level, prepared or not, in a session that has run them before, over columns that an administrator made hot.
"""

import psycopg
import pytest
from support.oracle import LEVELS, answer, explain, level, unordered

JOIN = "SELECT region, sum(amount) FROM sale s JOIN shop p ON p.id = s.shop GROUP BY 1"
KEYED = "SELECT level, count(*) FROM sale s JOIN doc d USING (id) WHERE card = 'hush2' GROUP BY 1"
DOCS = [KEYED, "SELECT twice(d.shop), avg(amount) FROM doc d JOIN sale s USING (id) GROUP BY 1"]
VIEW = ["SELECT count(*), sum(amount) FROM v", "SELECT twice(shop), avg(amount) FROM v GROUP BY 1"]
POLICY = "GRANT SELECT ON sale, doc TO {me}; ALTER TABLE doc ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON doc "
BODY = "AS SELECT s.shop, amount FROM sale s JOIN shop p ON p.id = s.shop WHERE region = 1"

# A step that starts with ">" runs in the role's own session.
CASES = {
    "table grants": (
        [JOIN, "SELECT count(*) FROM sale", "SELECT max(id), (SELECT max(rent) FROM shop) FROM sale"],
        "GRANT SELECT ON sale TO {me}",
        "GRANT SELECT ON shop TO {me}",
        "REVOKE SELECT ON shop FROM {me}",
        "GRANT SELECT ON shop TO {me}; REVOKE SELECT ON sale FROM {me}",
    ),
    "column grants": (
        [
            JOIN,
            "SELECT count(*) FROM sale",
            "SELECT count(*) FROM (SELECT card FROM sale) unused",
            "SELECT count(s) FROM sale s",
            "SELECT sum(amount) FROM sale WHERE card > 'i'",
            "SELECT max(rent) FROM sale s JOIN shop p ON p.id = s.shop",
        ],
        "GRANT SELECT (shop, amount) ON sale TO {me}; GRANT SELECT (id, region) ON shop TO {me}",
        "UPDATE shop SET region = region WHERE id = 1",
        "REVOKE SELECT (region) ON shop FROM {me}",
        "REVOKE SELECT (amount) ON sale FROM {me}",
    ),
    "membership": (
        [JOIN, KEYED],
        "GRANT SELECT ON sale, shop, doc TO {other}; GRANT {other} TO {me}",
        "REVOKE {other} FROM {me}",
        "GRANT pg_read_all_data TO {me}",
    ),
    "set role": (
        [JOIN],
        "GRANT SELECT ON sale, shop TO {me}",
        ">SET ROLE {group}",
        ">RESET ROLE",
        ">BEGIN; SET LOCAL ROLE {group}; COMMIT",
    ),
    "schema usage": (
        ["SELECT sum(amount) FROM {schema}.sale"],
        "GRANT SELECT ON sale TO {me}",
        "REVOKE USAGE ON SCHEMA {schema} FROM {group}",
    ),
    "execute": (
        [f"SELECT sum({call}) FROM sale" for call in ("twice(amount)", "abs(amount)", "amount + twice(2)")],
        "GRANT SELECT ON sale TO {me}",
        "REVOKE EXECUTE ON FUNCTION twice, abs(int) FROM PUBLIC",
        "GRANT EXECUTE ON FUNCTION twice, abs(int) TO {group}",
    ),
    "security definer": (
        ["SELECT total()", "SELECT sum(shop) + total() FROM member", "SELECT total() FROM sale LIMIT 1"],
        "GRANT SELECT ON member TO {me}",
        "REVOKE EXECUTE ON FUNCTION total FROM PUBLIC",
    ),
    "row security": (
        DOCS,
        POLICY + "USING (level = 0)",
        "ALTER POLICY p ON doc USING (level = 1 AND current_user = '{me}')",
        "ALTER POLICY p ON doc TO {other}",
        ">SET row_security = off",
        "ALTER ROLE {me} BYPASSRLS",
    ),
    "forced row security": (
        DOCS,
        POLICY + "USING (level = 0); ALTER TABLE doc OWNER TO {me}",
        "ALTER TABLE doc FORCE ROW LEVEL SECURITY",
    ),
    "a policy that reads the lake": (
        [*DOCS, "SELECT count(*) FROM doc WHERE id < 100"],
        POLICY + "USING (shop IN (SELECT shop FROM member))",
        "GRANT SELECT ON member TO {me}",
        "REVOKE SELECT ON doc FROM {me}; GRANT SELECT (id, level) ON doc TO {me}",
    ),
    "owner's view": (
        VIEW,
        f"CREATE VIEW v {BODY}; ALTER VIEW v OWNER TO {{other}}; GRANT SELECT ON v TO {{me}}",
        "GRANT SELECT ON sale, shop TO {other}",
        "GRANT SELECT ON shop TO {me}",
        "REVOKE SELECT ON v FROM {me}",
        "GRANT SELECT ON v, sale TO {me}; REVOKE SELECT ON sale FROM {other}",
    ),
    "invoker's view": (
        VIEW,
        f"CREATE VIEW w WITH (security_invoker) {BODY}; CREATE VIEW v AS TABLE w; GRANT SELECT ON v TO {{me}}",
        "GRANT SELECT ON sale, shop TO {me}",
        "REVOKE SELECT ON sale FROM {me}",
    ),
    "barrier view": (
        [*VIEW, "SELECT count(*) FROM v WHERE 1 / (shop - 2) = 0"],
        "CREATE VIEW v WITH (security_barrier) AS SELECT shop, amount FROM sale WHERE shop % 3 = 1;"
        "GRANT SELECT ON v TO {me}",
    ),
    "row security on a copied table": (
        [JOIN, "SELECT count(*) FROM v"],
        f"GRANT SELECT ON sale, shop TO {{me}}, {{other}}; CREATE VIEW v {BODY};"
        "ALTER VIEW v OWNER TO {other}; GRANT SELECT ON v TO {me}",
        "ALTER TABLE shop ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON shop TO {other} USING (id < 5)",
    ),
}


def prepared(connection, sql):
    try:
        return sorted(connection.execute(sql, prepare=True).fetchall())
    except psycopg.Error as error:
        return error.sqlstate


def compare(stage, query):
    plain_sql, sql = (stage.sql(query, schema) for schema in stage.twins.schemas)
    expected = unordered(answer(stage.plain, plain_sql)), prepared(stage.plain, plain_sql)
    for cap in LEVELS:
        stage.moored.execute(f"SET pgmoor.pushdown = {cap}")
        assert (unordered(answer(stage.moored, sql)), prepared(stage.moored, sql)) == expected, f"at {cap}: {sql}"
    stage.moored.execute("RESET pgmoor.pushdown")
    return expected[0]


@pytest.mark.parametrize("case", CASES)
def test_the_outcome_is_postgresqls(stage, heat, case):
    queries, *steps = CASES[case]
    stage.plain.prepare_threshold = stage.moored.prepare_threshold = 1 << 30
    heat()
    outcomes = []
    for step in steps:
        if step.startswith(">"):
            for connection in (stage.plain, stage.moored):
                connection.execute(stage.sql(step[1:]))
        else:
            stage.both(step)
        outcomes.append([compare(stage, query) for query in queries])
    assert any(each.rows for step in outcomes for each in step)
    assert len(steps) == 1 or any(step != outcomes[0] for step in outcomes)


def test_the_cases_do_reach_the_copies_and_pass_keys(stage, heat):
    stage.both("GRANT SELECT ON sale, shop, doc TO {me}")
    heat()
    assert explain(stage.moored, JOIN).count("Source: cached columns") == 2
    stage.moored.execute("SET default_transaction_isolation = serializable")  # so that doc is fetched, not copied
    assert "Keys Sent to PostgreSQL" in explain(stage.moored, KEYED, "ANALYZE")
    assert level(stage.moored, DOCS[1]) == "partial"


def test_row_security_applies_to_a_transaction_that_is_older(stage, heat):
    stage.both("GRANT SELECT ON sale, shop TO {me}")
    heat()
    for connection in (stage.plain, stage.moored):
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    stage.both("ALTER TABLE shop ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON shop USING (id = 1)")
    assert len(compare(stage, JOIN).rows) == 1


def test_session_authorization(stage, twins):
    stage.both("GRANT SELECT ON sale TO {me}")
    assert twins.check(JOIN, levels=LEVELS).rows
    twins.both(stage.sql("SET SESSION AUTHORIZATION {me}"))
    try:
        assert twins.check(JOIN, levels=LEVELS).sqlstate == "42501"
        assert twins.check("SELECT sum(amount) FROM sale", levels=LEVELS).rows
    finally:
        twins.both("RESET SESSION AUTHORIZATION")


def test_the_list_of_suspect_pages_is_not_the_sessions_to_give(stage, heat, twins):
    stage.both("GRANT SELECT ON sale, shop TO {me}")
    heat()
    (oid,) = twins.direct.execute("SELECT 'shop'::regclass::oid").fetchone()
    stage.moored.execute(f"SELECT set_config('pgmoor.pages_{oid}', '{{}}', false)")
    stage.both("UPDATE shop SET region = region + 1 WHERE id = 2")
    assert "changed pages" in explain(stage.moored, JOIN, "ANALYZE")
    assert compare(stage, JOIN).rows == twins.check(JOIN).rows
