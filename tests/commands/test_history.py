"""Following a Fuse table, FUSE_SNAPSHOT and AT, against what Databend answered."""

import asyncio

import asyncpg
import psycopg
import pytest
from psycopg import errors
from support.formats.databend import EXPECTED, answer, bag, result
from support.servers import fresh_name, wait_until, with_login

from pgmoor.catalog import hidden

LEVELS = ["full", "scan"]
UNREADABLE = {"no_hint", "empty_never_written", "native", "local_disk_default", "column_oriented_v1_2_809"}


def having(key):
    return [name for name, expected in EXPECTED.items() if key in expected and name not in UNREADABLE]


@pytest.fixture
def changes(db, source):
    """Attached as t when it has its first three rows."""
    table = source("population_changes")
    table.go_to(table.steps[0])
    db.execute(f"ATTACH TABLE t {table.clause}")
    table.first = table.snapshots[-1]["snapshot_id"]
    table.original = answer(table.steps[0])
    return table


def hinted(table):
    """Leaves the newest hint that names a committed snapshot, and gives the snapshots from that one back."""
    for step in reversed(table.steps):
        for index, snapshot in enumerate(table.snapshots):
            if snapshot["snapshot_id"] in step["hint_file"]:
                table.go_to(step)
                return table.snapshots[index:]
    return table.snapshots


@pytest.mark.parametrize("name", having("steps"))
def test_each_step_shows_in_the_next_query(db, source, name):
    table = source(name)
    table.go_to(table.steps[0])
    db.execute(f"ATTACH TABLE t {table.clause}; CREATE VIEW v AS TABLE t; GRANT SELECT ON t TO PUBLIC")
    seen = {}
    for step in table.steps:
        table.go_to(step)
        # What Databend did without writing a new hint, no attached table can see.
        expected = seen.setdefault(step["hint_file"], answer(step))
        for level in LEVELS:
            db.execute(f"SET pgmoor.pushdown = {level}")
            assert result(db.execute("TABLE t", prepare=level == "full")) == expected, step["sql"]
    assert seen


@pytest.mark.parametrize("name", having("fuse_snapshot"))
def test_fuse_snapshot(db, direct, schema, source, name):
    table = source(name)
    db.execute(f"ATTACH TABLE t {table.clause}")
    snapshots = hinted(table)
    cursor = db.execute("SELECT * FROM FUSE_SNAPSHOT('default', 't')")
    columns, rows = [column.name for column in cursor.description], cursor.fetchall()
    assert [bag([row]) for row in rows] == [bag([[each[key] for key in columns]]) for each in snapshots]
    assert len(columns) == 11
    assert direct.execute("SELECT * FROM pgmoor.fuse_snapshot(%s, 't')", [schema]).fetchall() == rows


@pytest.mark.parametrize("name", having("at_snapshot"))
def test_every_snapshot_can_be_read(db, source, name):
    table = source(name)
    db.execute(f"ATTACH TABLE t {table.clause}; SET timezone = UTC")
    answers = table.expected["at_snapshot"]
    snapshots = [each for each in hinted(table) if each["snapshot_id"] in answers]
    for snapshot in snapshots:
        points = f"SNAPSHOT => '{snapshot['snapshot_id']}'", f"TIMESTAMP => '{snapshot['timestamp']}'::TIMESTAMP"
        for level, point in zip(LEVELS, points, strict=True):
            db.execute(f"SET pgmoor.pushdown = {level}")
            assert result(db.execute(f"SELECT * FROM t AT ({point})")) == answer(answers[snapshot["snapshot_id"]]), (
                point
            )
    assert snapshots


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", having("queries"))
def test_queries(db, source, name, level):
    table = source(name)
    db.execute(f"ATTACH TABLE {name} {table.clause}; SET pgmoor.pushdown = {level}")
    for query in table.expected["queries"]:
        assert bag(db.execute(query["sql"])) == bag(query["rows"]), query["sql"]


def test_a_column_list_follows_ids(db, changes):
    db.execute(f"ATTACH TABLE part (population, city) {changes.clause}")
    shapes = []
    for step in changes.steps:
        changes.go_to(step)
        if (shape := result(db.execute("TABLE part", prepare=False))[0]) not in shapes:
            shapes.append(shape)
        if shape == ["town"]:
            assert result(db.execute(f"TABLE part AT (SNAPSHOT => '{changes.first}')"))[0] == shapes[0]
    assert shapes == [["population", "city"], ["population", "town"], ["town"], []]


def test_comments_follow(db, changes):
    step = changes.steps[0]
    for text in ["it's 100%", None]:
        hint = step["hint_file"].replace('"table_comment":""', f'"table_comment":"{text or ""}"')
        changes.go_to({"hint_file": hint.replace('"field_comments":[""', f'"field_comments":["{text or ""}"')})
        comments = "SELECT obj_description(tableoid), col_description(tableoid, 1) FROM t LIMIT 1"
        assert db.execute(comments).fetchall() == [(text, text)]


def test_direct_connections_and_execute_catch_up(db, direct, changes):
    renamed = next(step for step in changes.steps if "town" in step["columns"])
    changes.go_to(renamed)
    wait_until(
        lambda: direct.execute("SELECT FROM pg_attribute WHERE attrelid = 't'::regclass AND attname = 'town'").rowcount,
        10,
    )
    assert result(direct.execute("TABLE t")) == answer(renamed)
    db.execute("PREPARE p AS SELECT row_to_json(t) FROM t")
    changes.go_to(changes.steps[-1])
    assert db.execute("EXECUTE p").fetchone() == ({"population": 0},)


@pytest.mark.parametrize("level", LEVELS)
def test_a_warm_query_costs_one_request(db, s3, changes, level):
    db.execute(f"SET pgmoor.pushdown = {level}")
    for query, values in [("SELECT sum(population) FROM t", None), ("TABLE t LIMIT %s", [5])]:
        for prepare in False, True:
            db.execute(query, values, prepare=prepare)
            s3.requests.clear()
            db.execute(query, values, prepare=prepare)
            keys = [request.key for request in s3.requests if request.key.startswith(changes.folder)]
            assert keys == [f"{changes.folder}/last_snapshot_location_hint_v2"], query


def test_at_wherever_a_table_is_named(db, changes):
    changes.go_to(changes.steps[-1])
    past = "t AT (SNAPSHOT => (SELECT min(snapshot_id) FROM fuse_snapshot('default', 't')))"
    db.execute(f"CREATE VIEW v AS SELECT t.* FROM {past}; CREATE TABLE copied AS TABLE {past}")
    for query in "TABLE v", "TABLE copied", f"SELECT a.* FROM {past} a JOIN {past} AS b USING (city)":
        assert result(db.execute(query)) == changes.original
    assert result(db.execute("TABLE t AT (OFFSET => 1e9)")) == answer(changes.steps[-1])
    assert db.execute("SELECT count(*) FROM copied at (a, b)").fetchone() == (3,)
    [(plan,)] = db.execute(f"EXPLAIN (FORMAT JSON) SELECT city, count(*) FROM {past} GROUP BY 1")
    assert plan[0]["Plan"]["Node Type"] == "Custom Scan"
    with pytest.raises(errors.DependentObjectsStillExist):
        db.execute("DROP TABLE t")
    db.execute("DROP VIEW v; DROP TABLE t")


def test_at_in_prepared_statements(db, changes):
    changes.go_to(changes.steps[-1])
    for snapshot, expected in changes.expected["at_snapshot"].items():
        for prepare in False, True:
            cursor = db.execute("SELECT * FROM t AT (SNAPSHOT => %s) LIMIT %s", [snapshot, 9], prepare=prepare)
            assert result(cursor) == answer(expected)
    for step in changes.steps:
        changes.go_to(step)
        assert result(db.execute("TABLE t AT (TIMESTAMP => 'infinity')", prepare=True)) == answer(step)


@pytest.mark.parametrize("level", LEVELS)
def test_at_in_a_read_only_repeatable_read_transaction(moor, db, changes, level):
    changes.go_to(changes.steps[-1])
    db.execute(f"SET pgmoor.pushdown = {level}; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1")
    assert result(db.execute(f"TABLE t AT (SNAPSHOT => '{changes.first}')")) == changes.original
    db.execute("COMMIT")
    assert "Traceback" not in moor.log.read_text()


def test_a_driver_that_keeps_descriptions_prepares_again(moor, schema, changes):
    async def run():
        connection = await asyncpg.connect(moor.url, ssl=False, server_settings={"search_path": schema})
        for step in changes.steps:
            changes.go_to(step)
            for query in "TABLE t", "TABLE t AT (OFFSET => 1e9)":
                rows = await connection.fetch(query)
                assert (list(rows[0].keys()), bag(rows)) == answer(step), query
        await connection.close()

    asyncio.run(run())


@pytest.mark.parametrize(
    ("text", "sqlstate"),
    [
        ("SELECT * FROM t AT (SNAPSHOT => ^'ff')", "22023"),
        ("SELECT * FROM t AT (OFFSET => ^-1e9)", "22023"),
        ("SELECT * FROM t AT (TIMESTAMP => ^NULL)", "22023"),
        ("SELECT * FROM t AT (^STREAM => 1)", "42601"),
        ("SELECT 'é' FROM t AT (OFFSET => 1 + ^nothing)", "42703"),
        ("SELECT * FROM ^pg_class AT (OFFSET => 0)", "42809"),
        ("SELECT * FROM t AT (OFFSET => 1e9), fuse_snapshot('default', 't') WHERE ^nothing", "42703"),
        ("CREATE VIEW w AS SELECT FROM t AT (OFFSET => 1e9) WHERE ^nothing", "42703"),
    ],
)
def test_errors_point_into_the_text_as_typed(db, changes, text, sqlstate):
    text += " -- t"
    for prefix, prepare in ("", False), ("", True), ("SELECT 1; ", False):
        with pytest.raises(psycopg.Error) as caught:
            db.execute(prefix + text.replace("^", ""), prepare=prepare)
        position = int(caught.value.diag.statement_position)
        assert (caught.value.sqlstate, position) == (sqlstate, len(prefix) + text.index("^") + 1)


@pytest.mark.parametrize("level", LEVELS)
def test_the_past_is_for_who_may_read_the_table_now(db, changes, login, level):
    reader, past = login(), f"TABLE t AT (SNAPSHOT => '{changes.first}')"
    reader.execute(f"SET pgmoor.pushdown = {level}")
    db.execute(f"GRANT SELECT ON t TO {reader.info.user}")
    reader.execute(f"CREATE VIEW kept AS {past}")
    assert result(reader.execute("TABLE kept")) == changes.original
    assert reader.execute("SELECT FROM fuse_snapshot('default', 't')").rowcount == 1
    db.execute(f"REVOKE SELECT ON t FROM {reader.info.user}")
    [(name,)] = db.execute("SELECT name FROM pgmoor.links WHERE hidden ORDER BY source DESC LIMIT 1")
    others = f"TABLE pgmoor_hidden.{name}", "TABLE pgmoor.answers", "SELECT FROM fuse_snapshot('default', 't')"
    for query in past, "TABLE kept", "SELECT count(*) FROM kept", *others:
        with pytest.raises(errors.InsufficientPrivilege):
            reader.execute(query)
    assert reader.execute("TABLE pgmoor.histories").fetchall() == []


def test_unused_hidden_tables_are_collected(harness, sales, monkeypatch):
    catalog, admin = harness.catalog, harness.admin
    admin.command(f"ATTACH TABLE t '{sales}'")
    source, _ = harness.wait(catalog.sources.get(*catalog.names["t"]))
    for name in "idle", "held":
        harness.wait(catalog.hide(name, source, "true"))
    admin.sql("CREATE VIEW v AS TABLE pgmoor_hidden.held")
    for seconds, left in (60, 2), (0, 1):
        monkeypatch.setattr(hidden, "UNUSED_SECONDS", seconds)
        harness.wait(catalog.collect())
        assert admin.sql("SELECT count(*) FROM pgmoor.links WHERE hidden") == [(left,)]
    assert admin.has("pgmoor_hidden.held")


def test_history_without_a_superuser(cluster, start_moor, source):
    url, role, table = cluster.create_database(), fresh_name("installer"), source("population")
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(
            f"CREATE ROLE {role} LOGIN CREATEROLE PASSWORD 'pw'; ALTER DATABASE {admin.info.dbname} OWNER TO {role};"
            f" CREATE EXTENSION postgres_fdw; GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO {role}"
        )
        for (name,) in admin.execute("SELECT rolname FROM pg_roles WHERE rolname LIKE 'pgmoor\\_%'").fetchall():
            admin.execute(f"GRANT {name} TO {role}")
    with psycopg.connect(start_moor(with_login(url, role, "pw")).url, autocommit=True) as db:
        db.execute(f"ATTACH TABLE t {table.clause}; SET pgmoor.pushdown = scan")
        assert result(db.execute("TABLE t AT (OFFSET => 1e9)")) == answer(table.expected)
        assert db.execute("SELECT FROM fuse_snapshot('default', 't')").rowcount == len(table.snapshots)
        db.execute("DROP TABLE t")
