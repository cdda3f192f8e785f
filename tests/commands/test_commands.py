from decimal import Decimal

import pyarrow as pa
import pytest
from support.lake import write

from pgmoor.errors import SqlError


def refusal(user, statement):
    with pytest.raises(SqlError) as caught:
        user.command(statement)
    return caught.value.sqlstate


def test_attach_makes_a_link_that_its_attacher_can_share_but_does_not_own(harness, sales):
    user = harness.user("pgmoor_admin")
    assert user.command(f"ATTACH TABLE Sales 'file://{sales}'") == "ATTACH TABLE"
    assert user.columns("sales") == [("id", "bigint"), ("note", "text")]
    assert user.sql(
        "SELECT relowner::regrole::text, has_table_privilege(oid, 'SELECT WITH GRANT OPTION'),"
        " has_table_privilege(oid, 'INSERT') FROM pg_class WHERE relname = 'sales'"
    ) == [("pgmoor_owner", True, False)]


def test_column_lists_awkward_names_and_relative_paths(harness, tmp_path, monkeypatch):
    columns = {"Price": [Decimal("1.5")], "x'); --%s\\": [1], "wide": pa.array([1], pa.decimal256(40, 0))}
    write(tmp_path / "it's.parquet", columns)
    monkeypatch.chdir(tmp_path)
    admin = harness.admin
    admin.sql('CREATE SCHEMA "A b"; SET standard_conforming_strings = off')
    admin.command("""ATTACH TABLE "A b"."c""%d" ("x'); --%s\\", "Price") 'it''s.parquet'""")
    assert admin.columns('"A b"."c""%d"') == [("x'); --%s\\", "bigint"), ("price", "numeric(2,1)")]
    assert admin.sql("SELECT location FROM pgmoor.sources") == [(f"{tmp_path}/it's.parquet",)]
    admin.command("ATTACH TABLE whole 'it''s.parquet'")
    assert admin.columns("whole")[-1] == ("wide", "numeric(40,0)")
    assert admin.command('DROP TABLE "A b"."c""%d"') == "DROP TABLE"


def test_a_refused_attach_leaves_nothing(harness, sales):
    admin = harness.admin
    admin.sql("CREATE TABLE taken ()")
    sales.with_name("bad.parquet").write_text("damaged")
    for statement, sqlstate in {
        f"t (id, nothing) '{sales}'": "42703",
        f"t (id, \"Id\") '{sales}'": "42701",
        f"taken '{sales}'": "42P07",
        f"t '{sales}.absent'": "58P01",
        f"t '{sales.parent}'": "XX001",
        f"absent.t '{sales}'": "3F000",
        f"pg_temp.t '{sales}'": "0A000",
        f"elsewhere.public.t '{sales}'": "0A000",
        "t 'ftp://bucket/key'": "0A000",
    }.items():
        assert refusal(admin, f"ATTACH TABLE {statement}") == sqlstate, statement
    assert admin.command(f"ATTACH TABLE IF NOT EXISTS taken '{sales}'") == "ATTACH TABLE"
    assert admin.notices == ['relation "taken" already exists, skipping']
    admin.sql("SET default_transaction_read_only = on")
    assert refusal(admin, f"ATTACH TABLE t '{sales}'") == "25006"
    assert admin.sql("TABLE pgmoor.sources") == admin.sql("TABLE pgmoor.links") == []
    assert harness.catalog.names == {}


def test_who_may_attach(harness, sales):
    user, administrator = harness.user(), harness.user("pgmoor_admin")
    assert refusal(user, f"ATTACH TABLE t '{sales}'") == refusal(user, "ATTACH TABLE t 'absent'") == "42501"
    harness.admin.sql(f'CREATE SCHEMA closed; GRANT USAGE ON SCHEMA closed TO PUBLIC; SET ROLE "{user.name}"')
    assert refusal(harness.admin, f"ATTACH TABLE t '{sales}'") == "42501"
    assert refusal(administrator, f"ATTACH TABLE closed.t '{sales}'") == "42501"


def test_who_may_drop(harness, sales):
    attacher, other = harness.user("pgmoor_admin"), harness.user()
    for name in "tu":
        attacher.command(f"ATTACH TABLE {name} '{sales}'")
    attacher.sql(f'GRANT SELECT ON t TO "{other.name}" WITH GRANT OPTION')
    harness.admin.sql(f'REVOKE pgmoor_admin FROM "{attacher.name}"')
    assert refusal(other, "DROP TABLE t") == "42501"
    assert attacher.command("DROP FOREIGN TABLE public.t RESTRICT") == "DROP FOREIGN TABLE"
    assert harness.user("pgmoor_admin").command("DROP TABLE u") == "DROP TABLE"
    assert harness.admin.sql("TABLE pgmoor.links") == [] and sales.exists()


def test_a_mixed_drop_is_all_or_nothing_with_the_callers_rights(harness, sales):
    user = harness.user("pgmoor_admin")
    user.command(f"ATTACH TABLE t '{sales}'")
    user.sql("CREATE TABLE mine (); CREATE VIEW v AS TABLE t")
    harness.admin.sql("CREATE TABLE theirs ()")
    assert refusal(user, "DROP TABLE t, theirs CASCADE") == "42501"
    assert refusal(user, "DROP TABLE t, absent CASCADE") == "42P01"
    assert refusal(user, "DROP TABLE mine, t") == "2BP01"
    assert user.has("mine") and user.has("t")
    assert user.command("DROP TABLE IF EXISTS mine, absent, t, t CASCADE") == "DROP TABLE"
    assert not any(map(user.has, ["mine", "t", "v"]))


def test_writes_are_refused_unless_the_name_means_a_local_table(harness, sales):
    admin = harness.admin
    admin.command(f"ATTACH TABLE t '{sales}'")
    assert refusal(admin, "INSERT INTO t VALUES (1)") == "25006"
    admin.sql("CREATE TEMP TABLE t ()")
    assert admin.command("DELETE FROM t") is admin.command("DROP TABLE t") is None
    assert refusal(admin, "TRUNCATE t, public.t") == "25006"
