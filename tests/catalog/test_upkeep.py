"""Names, pins, changing columns and collection."""

import asyncio

import pyarrow as pa
import pytest
from support.lake import write

from pgmoor.catalog import foreign_tables, operations
from pgmoor.errors import SqlError
from pgmoor.query.remote import ColumnRef

ORIGINAL = [("id", "bigint"), ("note", "text")]


@pytest.fixture
def source(harness, sales):
    harness.admin.command(f"ATTACH TABLE t '{sales.parent}'")
    [source_id] = harness.catalog.names["t"]
    return source_id


def tidy(harness):
    """The sources that remain."""
    harness.wait(harness.catalog.refresh_names())
    harness.wait(harness.catalog.collect())
    return [source_id for (source_id,) in harness.admin.sql("SELECT id FROM pgmoor.sources")]


def test_views_are_named_in_the_background(harness, source):
    before = harness.catalog.names
    tidy(harness)
    assert harness.catalog.names is before
    harness.admin.sql("CREATE VIEW v AS TABLE t; CREATE VIEW w AS SELECT 1 WHERE EXISTS (TABLE v)")
    harness.admin.sql("CREATE MATERIALIZED VIEW m AS TABLE t WITH NO DATA; CREATE VIEW over_m AS TABLE m")

    async def changed():
        while harness.catalog.names is before:
            await asyncio.sleep(0.05)

    harness.wait(asyncio.wait_for(changed(), 20))
    assert harness.catalog.names == dict.fromkeys("tvw", frozenset({source}))
    assert list(before) == ["t"]


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_an_open_attachment_keeps_its_name_and_source(harness, sales, ending):
    user = harness.user("pgmoor_admin")
    user.sql("BEGIN ISOLATION LEVEL SERIALIZABLE")
    user.command(f"ATTACH TABLE t '{sales}'")
    [source] = tidy(harness)
    assert harness.catalog.names == {"t": {source}} and not harness.admin.has("t")
    assert harness.wait(harness.catalog.pins(user.pid).snapshot(source)).rows == 2
    user.sql(ending)
    assert (tidy(harness), list(harness.catalog.names)) == (([source], ["t"]) if ending == "COMMIT" else ([], []))


def test_an_open_drop_keeps_the_source(harness, source):
    user = harness.user("pgmoor_admin")
    with user.connection.transaction():
        user.command("DROP TABLE t")
        assert tidy(harness) == [source]
    assert tidy(harness) == []
    with pytest.raises(SqlError, match="no source"):
        harness.wait(harness.catalog.pins(1).snapshot(source))


def test_a_pin_lasts_until_cleared_or_overwritten(harness, source, sales):
    catalog = harness.catalog

    def rows(pid):
        harness.wait(catalog.sync([source], catalog.pins(pid)))
        return harness.wait(catalog.pins(pid).snapshot(source)).rows

    assert rows(1) == rows(2) == rows(3) == 2
    write(sales.with_name("z.parquet"), {"id": [3]})
    catalog.use_pins(2, None)
    catalog.release(3)
    assert [rows(1), rows(2), rows(3)] == [2, 3, 3]
    write(sales, {"id": [1, 2, 4]})
    assert rows(1) == 4


def test_columns_follow_the_source(harness, source, sales):
    relation = harness.admin.sql("SELECT 't'::regclass::oid")
    write(sales, {"id": pa.array([1], pa.int32()), "tags": [["a"]]})
    harness.sync("t")
    assert harness.admin.columns("t") == [("id", "integer"), ("tags", "text[]")]
    assert harness.admin.sql("SELECT 't'::regclass::oid") == relation
    for option, *actual in harness.admin.sql(
        "SELECT option_value, attname, atttypid, atttypmod, attcollation"
        " FROM pg_attribute, pg_options_to_table(attfdwoptions) WHERE attrelid = 't'::regclass AND NOT attisdropped"
    ):
        assert ColumnRef.parse(option) == ColumnRef(source, *actual)


def test_a_column_list_hides_the_others(harness, sales):
    harness.admin.command(f"ATTACH TABLE t (note, id) '{sales}'")
    write(sales, {"id": [1], "extra": [2]})
    harness.sync("t")
    assert harness.admin.columns("t") == [("id", "bigint")]


def test_columns_can_swap_names(harness, source):
    one, other = ColumnRef(source, "id", 20, -1, 0), ColumnRef(source, "note", 25, -1, 100)
    steps = foreign_tables.alter(
        foreign_tables.TableName("public", "t"), {"id": one, "note": other}, {"note": one, "id": other}
    )
    harness.admin.sql("CALL pgmoor.apply($1)", operations.encode(steps))
    assert harness.admin.columns("t") == [("note", "bigint"), ("id", "text")]


@pytest.mark.parametrize("columns", [{"id": [1]}, {"id": [1], "note": [1]}], ids=["dropped", "retyped"])
def test_a_view_does_not_block_a_change(harness, source, sales, columns):
    admin, reader, stranger = harness.admin, harness.user(), harness.user()
    admin.sql(
        f"""CREATE VIEW v AS TABLE t; GRANT SELECT (id) ON t TO "{reader.name}"; COMMENT ON COLUMN t.id IS '1%'"""
    )
    admin.sql(f'ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO "{stranger.name}"')
    write(sales, columns)
    harness.sync("t")
    assert admin.columns("t") == [(name, "bigint") for name in columns]
    rights = "SELECT has_column_privilege('t', 'id', 'SELECT'), has_table_privilege('t', 'SELECT')"
    assert (reader.sql(rights), stranger.sql(rights)) == ([(True, False)], [(False, False)])
    assert admin.sql("SELECT col_description('t'::regclass, 1)") == [("1%",)]
    tidy(harness)
    assert harness.catalog.names["v"] == {source}
    with pytest.raises(SqlError, match="depend"):
        admin.command("DROP TABLE t")
    admin.sql("DROP VIEW v")
    tidy(harness)
    assert admin.sql("SELECT name FROM pgmoor.links") == [("t",)]


@pytest.mark.parametrize("own_lock", [True, False])
def test_a_change_waits_for_the_table_to_be_free(harness, source, sales, own_lock):
    holder = harness.user("pgmoor_admin", "pg_read_all_data")
    write(sales, {"id": [1]})
    with holder.connection.transaction():
        holder.sql("PREPARE locks AS TABLE t")
        harness.sync("t", holder if own_lock else None)
        assert harness.admin.columns("t") == ORIGINAL
    harness.sync("t")
    assert harness.admin.columns("t") == [("id", "bigint")]


def test_trouble_in_the_source_changes_nothing(harness, source, sales):
    write(sales.with_name("z.parquet"), {"id": ["text"]})
    harness.sync("t")
    sales.write_text("damaged")
    harness.sync("t")
    assert harness.admin.columns("t") == ORIGINAL
    with pytest.raises(SqlError, match="not a readable Parquet file"):
        harness.wait(harness.catalog.pins(harness.admin.pid).snapshot(source))


def test_unchanged_columns_cost_no_round_trip(harness, source, sales, monkeypatch):
    write(sales, {"Id": [5], "note": ["c"]})
    with monkeypatch.context() as patch:
        patch.setattr(harness.catalog, "service", None)
        harness.sync("t")
    assert harness.wait(harness.catalog.pins(harness.admin.pid).snapshot(source)).rows == 1
