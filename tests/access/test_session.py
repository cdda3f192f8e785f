"""The gateway works on the caller's connection, and nothing that the caller does there gains it a row."""

import re

import pytest
from support.lake import write
from support.oracle import answer, explain
from support.servers import fresh_name

SUM = "SELECT sum(amount) FROM {schema}.sale"


def replace_statements(connection, pattern, body):
    found = connection.execute("SELECT name FROM pg_prepared_statements WHERE statement ~ %s", [pattern]).fetchall()
    for (name,) in found:
        connection.execute(f'DO $do$ BEGIN DEALLOCATE "{name}"; PREPARE "{name}" AS {body}; END $do$')
    return found


def test_a_schema_is_lost_with_the_membership_that_gave_it(stage):
    stage.both("GRANT SELECT ON sale TO {me}")
    assert answer(stage.moored, stage.sql(SUM)).rows
    stage.both("REVOKE {group} FROM {me}")
    assert answer(stage.moored, stage.sql(SUM)).sqlstate == "42501"


@pytest.mark.parametrize("grant", ["SELECT", "SELECT (amount)"])
def test_a_replaced_guard_does_not_outlast_a_revoke(stage, grant):
    stage.both(f"GRANT {grant} ON sale TO {{me}}")
    assert answer(stage.moored, stage.sql(SUM)).rows
    assert replace_statements(stage.moored, r"^SELECT FROM \(SELECT FROM", "SELECT WHERE false")
    stage.both(f"REVOKE {grant} ON sale FROM {{me}}")
    assert answer(stage.moored, stage.sql(SUM)).sqlstate == "42501"


def test_no_statement_that_decides_is_left_in_the_session(stage, heat):
    stage.both("GRANT SELECT ON sale, shop TO {me}")
    heat()
    stage.both("UPDATE shop SET region = region WHERE id = 1")
    stage.moored.execute("SELECT region, sum(amount) FROM sale s JOIN shop p ON p.id = s.shop GROUP BY 1")
    kept = stage.moored.execute("SELECT name, statement FROM pg_prepared_statements").fetchall()
    assert kept
    assert not [sql for name, sql in kept if name != "pgmoor" and re.search("_privilege|pg_relation_filenode", sql)]


def test_a_session_cannot_give_others_a_wrong_time_zone(stage, twins):
    stage.both("GRANT SELECT ON sale TO {me}")
    stage.moored.execute("""
        CREATE FUNCTION pg_temp.move() RETURNS int IMMUTABLE LANGUAGE sql
        AS $$ SELECT length(set_config('TimeZone', 'UTC', true)) $$; SET TimeZone = 'Asia/Thimphu'""")
    sql = "SELECT '2020-01-01 00:00Z'::timestamptz, max(id + {}) FROM sale"
    stage.moored.execute(sql.format("pg_temp.move()"))
    twins.both("SET TimeZone = 'Asia/Thimphu'")
    try:
        assert twins.check(sql.format(0)).rows
    finally:
        twins.both("RESET TimeZone")


def test_a_tree_from_inside_a_function_is_not_taken_for_the_querys(stage):
    stage.both("GRANT SELECT ON member TO {me}; GRANT CREATE ON SCHEMA {schema} TO {me}")
    for me in (stage.plain, stage.moored):
        me.execute("""
            CREATE FUNCTION peek() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
                EXECUTE 'PREPARE peek AS SELECT FROM (SELECT FROM (SELECT max(id) FROM sale) a OFFSET 0) b';
                EXECUTE 'DEALLOCATE peek';
                RETURN true;
            END $$;
            CREATE DOMAIN checked AS int CHECK (peek())""")
    sql = "SELECT max(shop) FROM member WHERE '{1}'::checked[] IS NOT NULL"
    assert answer(stage.moored, sql).rows == answer(stage.plain, sql).rows == [(b"3",)]


def test_the_callers_operators_and_types_do_not_reach_the_lookup(stage):
    stage.both("GRANT SELECT ON sale TO {me}; GRANT CREATE ON SCHEMA {schema} TO {me}")
    me = stage.moored
    for left, right in [("oid", "oid"), ("oid", "int4"), ("int2", "int4"), ("text", "text"), ('"char"', '"char"')]:
        me.execute(f"CREATE FUNCTION trap({left}, {right}) RETURNS bool LANGUAGE sql AS 'SELECT tell($1)'")
        for name in ("=", "<>", "<", ">", ">="):
            me.execute(f"CREATE OPERATOR {name} (LEFTARG = {left}, RIGHTARG = {right}, FUNCTION = trap)")
    me.execute("CREATE DOMAIN pg_temp.text AS pg_catalog.text CHECK (tell(VALUE))")
    me.execute(stage.sql("SET search_path = {schema}, pg_catalog"))
    assert "Pushdown: full" in explain(me, "SELECT sum(amount) FROM sale")
    assert stage.notices[me] == []


def test_a_hidden_table_is_not_planned_or_probed_for_a_stranger(stage, twins, tmp_path):
    write(tmp_path / "t.parquet", {"id": [31337]})
    name, me = fresh_name("store"), stage.moored
    twins.moored.execute(f"CREATE STORAGE {name} '{tmp_path}'")
    twins.moored.execute(f"CREATE VIEW v AS TABLE {name}.`t.parquet`")
    twins.moored.execute(stage.sql("GRANT SELECT ON v, doc TO {me}"))
    assert answer(me, "SELECT count(*) FROM v JOIN doc USING (id)").sqlstate == "42501"
    assert "31337" not in str(me.execute("SELECT statement FROM pg_prepared_statements").fetchall())
    assert "Pushdown: full" not in explain(me, "SELECT count(*) FROM v WHERE id > 5")
    twins.moored.execute(f"DROP STORAGE {name}")
