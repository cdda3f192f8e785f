"""What a role may not read appears in nothing else that it can see."""

from itertools import product

import psycopg
import pytest
from support.lake import write
from support.oracle import LEVELS, answer, explain, level
from support.servers import fresh_name


def overheard(stage, sql):
    """All that the session can learn from running and explaining the query."""
    me, texts = stage.moored, []
    me.execute("SET client_min_messages = log; SET debug_print_plan = on")
    for cap, shown in product(LEVELS, (0, -1)):  # with -1, fragments come from the scan endpoint
        me.execute(f"SET pgmoor.pushdown = {cap}; SET log_parameter_max_length_on_error = {shown}")
        for prefix in ("", "EXPLAIN (VERBOSE) ", "EXPLAIN (ANALYZE, VERBOSE) ", "EXPLAIN (VERBOSE, FORMAT JSON) "):
            try:
                texts.append(me.execute(prefix + sql).fetchall())
            except psycopg.Error as error:
                texts.append((str(error), error.diag.context))
            texts.append(me.execute("SELECT statement FROM pg_prepared_statements").fetchall())
    me.execute("RESET ALL")
    texts.append(me.execute("TABLE pgmoor.stat_statements").fetchall())
    printed = " ".join(str((texts, stage.notices[me])).replace("\\n", " ").split())
    return printed.replace("104 117 115 104", "hush")  # as a plan prints a constant


@pytest.mark.parametrize("options", ["", "WITH (security_barrier)"])
@pytest.mark.parametrize(
    "body",
    [
        "SELECT mask(card) AS m FROM sale WHERE id < 3 GROUP BY card",
        'SELECT mask(max(card COLLATE "C")) AS m FROM sale',
        "WITH c AS MATERIALIZED (SELECT card FROM sale WHERE id = 1 UNION SELECT '') SELECT mask(card) AS m FROM c",
    ],
)
def test_a_masking_view_keeps_its_inputs_out_of_the_session(stage, body, options):
    stage.both(f"CREATE VIEW v {options} AS {body}; GRANT SELECT ON v TO {{me}}")
    assert answer(stage.moored, "TABLE v ORDER BY 1") == answer(stage.plain, "TABLE v ORDER BY 1")
    assert "hush" not in overheard(stage, "TABLE v")
    if not options:
        stage.both("GRANT SELECT ON sale TO {me}")
        assert "hush" in overheard(stage, "TABLE v")  # so the test can hear it


def test_a_view_lends_no_keys(stage):
    stage.both(
        "CREATE VIEW v AS SELECT level FROM sale s JOIN doc d USING (id) WHERE card = 'hush3';"
        "GRANT SELECT ON v, doc TO {me}"
    )
    stage.moored.execute("SET default_transaction_isolation = serializable")  # so that doc is fetched, not copied
    assert "Keys Sent" not in explain(stage.moored, "TABLE v", "ANALYZE")
    stage.both("GRANT SELECT ON sale TO {me}")
    assert "Keys Sent" in explain(stage.moored, "TABLE v", "ANALYZE")


def test_a_views_own_columns_are_still_pushed_down(stage):
    stage.both("CREATE VIEW v AS SELECT shop, amount * id AS x FROM sale WHERE card > ''; GRANT SELECT ON v TO {me}")
    assert level(stage.moored, "SELECT shop, sum(x) FROM v GROUP BY 1") == "full"
    assert level(stage.moored, "SELECT shop, twice(max(x)) FROM v GROUP BY 1") == "partial"


def test_a_function_sees_no_row_behind_a_barrier_or_a_policy(stage):
    stage.both(
        "CREATE VIEW v WITH (security_barrier) AS SELECT id FROM sale WHERE id = 7; GRANT SELECT ON v, doc, member"
        " TO {me}; ALTER TABLE doc ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON doc USING (id = 7)"
    )
    for cap in LEVELS:
        stage.moored.execute(f"SET pgmoor.pushdown = {cap}")
        stage.moored.execute("SELECT count(*) FROM v WHERE tell(id)")
        stage.moored.execute("SELECT count(*) FROM doc d, member WHERE tell(d.id)")
    assert set(stage.notices[stage.moored]) == {("saw 7", None)}


@pytest.mark.parametrize("options", ["", "WITH (security_barrier)"])
def test_plans_show_no_partition_of_another_tenant(stage, twins, tmp_path, options):
    for tenant in ("mine", "hush1", "hush2"):
        write(tmp_path / f"tenant={tenant}" / "a.parquet", {"x": [1]})
    name = fresh_name("tenants")
    twins.moored.execute(f"ATTACH TABLE {name} '{tmp_path}'")
    twins.moored.execute(f"CREATE VIEW v {options} AS SELECT * FROM {name} WHERE length(tenant) = 4")
    twins.moored.execute(stage.sql("GRANT SELECT ON v TO {me}"))
    assert "hush" in explain(twins.moored, "TABLE v", "VERBOSE")
    assert stage.moored.execute("SELECT tenant FROM v").fetchall() == [("mine",)]
    assert "hush" not in overheard(stage, "TABLE v")


def test_listings_and_statistics_are_for_readers(stage, twins):
    twins.moored.execute("SELECT count(*) FROM sale WHERE card = 'hush1'")
    me = stage.moored
    for listing in ("attached_tables", "stat_statements", "live_queries", "histories", "inventories", "connections"):
        assert me.execute(f"TABLE pgmoor.{listing}").fetchall() == []
    for table in ("answers", "sources", "secrets", "installation"):
        assert answer(me, f"TABLE pgmoor.{table}").sqlstate == "42501"
    stage.both("GRANT SELECT (id) ON sale TO {me}")
    for sql in ("pgmoor.files('sale')", "pgmoor.snapshots('sale')", "sale AT (OFFSET => 0)"):
        assert answer(me, f"SELECT * FROM {sql}").sqlstate == "42501"
    assert me.execute("SELECT FROM pg_user_mappings WHERE umoptions IS NOT NULL").fetchall() == []


def test_a_storages_hidden_table_follows_its_grant(stage, twins, tmp_path):
    write(tmp_path / "t.parquet", {"card": ["hush"]})
    name, me = fresh_name("store"), stage.moored
    twins.moored.execute(stage.sql(f"CREATE STORAGE {name} '{tmp_path}'; GRANT USAGE ON STORAGE {name} TO {{group}}"))
    twins.moored.execute(stage.sql(f"CREATE VIEW v AS TABLE {name}.`t.parquet`; GRANT SELECT ON v TO {{me}}"))
    assert me.execute("TABLE v", prepare=True).fetchall() == [("hush",)]
    assert level(me, "SELECT count(*) FROM v") == "full"
    twins.moored.execute(stage.sql(f"REVOKE USAGE ON STORAGE {name} FROM {{group}}"))
    assert answer(me, "TABLE v").sqlstate == "42501"
    assert "hush" not in overheard(stage, "TABLE v")
    twins.moored.execute(f"DROP STORAGE {name}")
