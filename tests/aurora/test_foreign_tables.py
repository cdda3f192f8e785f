import subprocess

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from support.formats.databend import Source, answer, result
from support.oracle import LEVELS, level
from support.oracle import answer as exactly
from support.servers import fresh_name

DECLARED = 'id bigint NOT NULL, note varchar COLLATE "C", price numeric(9, 3), place json, tags varchar'


def shape(db, table="ft"):
    sql = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %s::regclass"
    return db.execute(f"{sql} AND attnum > 0 AND NOT attisdropped ORDER BY attnum", [table]).fetchall()


def test_a_script_of_auroras(db, create):
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    assert db.execute("CREATE EXTENSION IF NOT EXISTS aurora_analytics").statusmessage == "CREATE EXTENSION"
    assert create().statusmessage == "CREATE FOREIGN TABLE"
    create(name="IF NOT EXISTS ft")
    assert ["nothing to create" in notices[0], "skipping" in notices[1]] == [True, True]
    assert shape(db)[:3] == [("id", "integer"), ("note", "text"), ("price", "numeric(6,2)")]
    assert level(db, "SELECT sum(id) FROM ft") == "full"
    db.execute("DROP FOREIGN TABLE ft")
    assert db.execute("SELECT to_regclass('ft')").fetchone() == (None,)


def test_declared_columns_answer_as_a_plain_table_does(db, direct, create):
    create(DECLARED)
    db.execute(f"CREATE TABLE plain ({DECLARED})")
    db.execute("""INSERT INTO plain VALUES (1, 'a', 0.05, '{"x":1,"y":"p"}', '["u",null]'),
        (2, 'B', 12.3, NULL, '[]'), (3, NULL, NULL, '{"x":null,"y":"q"}', NULL)""")
    for cap in LEVELS:
        db.execute(f"SET pgmoor.pushdown = {cap}")
        for sql in (
            "SELECT * FROM {} ORDER BY note",
            "SELECT id, place->>'y' FROM {} WHERE note < 'a' OR price < 1 ORDER BY 1",
            "SELECT min(note), sum(price), sum(id) FROM {} WHERE tags <> 'x'",
        ):
            expected = exactly(direct, sql.format("plain"))
            assert exactly(db, sql.format("ft")) == exactly(direct, sql.format("ft")) == expected, sql


@pytest.mark.parametrize(
    ("columns", "options", "sqlstate"),
    [
        *((each, None, "42804") for each in ("price date", "id uuid", "tags int", "note interval year")),
        *((each, None, "42804") for each in ("note inet", "price numeric(50,1)", 'id int COLLATE "C"', "id int[]")),
        ("missing int", None, "42703"),
        ("id nonsense", None, "42704"),
        ('note text COLLATE "nonsense"', None, "42704"),
        ('id int, "Id" int', None, "42701"),
        ("id int DEFAULT 1", None, "0A000"),
        ("id", None, "42601"),
        ("", "format 'parquet'", "22023"),
        ("", "location '{}', format 'orc'", "0A000"),
        ("", "location 'arn:aws:glue:x'", "0A000"),
        ("", "location '{}', secret_access_key 'hush'", "22023"),
        ("", "location '{}', snapshot '1', timestamp 'now'", "22023"),
        ("", "location '{}', snapshot '1'", "42809"),
    ],
)
def test_mistakes(db, moor, create, sales, columns, options, sqlstate):
    with pytest.raises(psycopg.Error) as caught:
        create(columns, options=(options or "location '{}'").format(sales))
    assert caught.value.sqlstate == sqlstate
    assert "hush" not in str(caught.value)
    assert db.execute("SELECT to_regclass('ft')").fetchone() == (None,)


def test_altering_keeps_grants_and_views(db, direct, schema, create, login, tmp_path):
    create("id int, note text")
    reader = login()
    db.execute(f"GRANT SELECT ON ft TO {reader.info.user}; CREATE VIEW v AS SELECT id FROM ft")
    db.execute('ALTER FOREIGN TABLE ft ADD COLUMN price numeric(8,2), ALTER note TYPE varchar COLLATE "C"')
    assert shape(db) == [("id", "integer"), ("note", "character varying"), ("price", "numeric(8,2)")]
    assert reader.execute("SELECT min(note) FROM ft").fetchone() == ("B",)
    pq.write_table(pa.table({"note": ["z"], "id": pa.array([7], pa.int16())}), other := tmp_path / "other.parquet")
    with pytest.raises(errors.UndefinedColumn):
        db.execute(f"ALTER FOREIGN TABLE ft OPTIONS (SET location '{other}')")
    with db.transaction(force_rollback=True):
        db.execute("ALTER FOREIGN TABLE ft DROP id CASCADE")
        assert len(db.execute("TABLE ft").description) == 2
    db.execute(f"ALTER FOREIGN TABLE ft DROP COLUMN price, DROP IF EXISTS gone, OPTIONS (SET location '{other}')")
    assert reader.execute("TABLE ft").fetchall() == direct.execute("TABLE ft").fetchall() == [(7, "z")]
    assert db.execute("TABLE v").fetchall() == [(7,)]
    db.execute(f"CREATE SCHEMA {(elsewhere := fresh_name('schema'))}")
    db.execute(f"ALTER FOREIGN TABLE ft RENAME TO moved; ALTER FOREIGN TABLE moved SET SCHEMA {elsewhere}")
    assert level(db, f"SELECT sum(id) FROM {elsewhere}.moved") == "full"
    for action in ("OWNER TO CURRENT_USER", "ALTER id SET NOT NULL", "DROP id CASCADE, DROP note"):
        with pytest.raises(errors.FeatureNotSupported):
            db.execute(f"ALTER FOREIGN TABLE {elsewhere}.moved {action}")
    db.execute(f"DROP SCHEMA {elsewhere} CASCADE")


def test_show_create_table_keeps_declarations(db, create):
    create(DECLARED)
    before, (_, text) = exactly(db, "SELECT * FROM ft ORDER BY note"), db.execute("SHOW CREATE TABLE ft").fetchone()
    db.execute(f"DROP FOREIGN TABLE ft; {text}")
    assert before.rows and exactly(db, "SELECT * FROM ft ORDER BY note") == before


def test_declarations_outlast_a_restore(cluster, start_moor, sales):
    """The enum gets another OID."""
    first, query = start_moor(), "SELECT * FROM ft, graded ORDER BY graded.note, id"
    with psycopg.connect(first.url, autocommit=True) as db:
        db.execute(f"CREATE FOREIGN TABLE ft ({DECLARED}) SERVER aurora_analytics_server OPTIONS (location '{sales}')")
        db.execute(f"CREATE TYPE grade AS ENUM ('B', 'a'); ATTACH TABLE graded (note grade) '{sales}'")
        before = exactly(db, query)
    first.stop()
    dump = subprocess.run([cluster.bin / "pg_dump", first.direct_url], capture_output=True, check=True).stdout
    restored = cluster.create_database()
    psql = [cluster.bin / "psql", "-Xq", "-vON_ERROR_STOP=1", restored]
    subprocess.run(psql, input=dump, capture_output=True, check=True)
    with psycopg.connect(start_moor(restored).url, autocommit=True) as db:
        assert before.rows and exactly(db, query) == before
        assert db.execute("SELECT min(note) FROM graded").fetchone() == ("B",)
        assert level(db, "SELECT min(note) FROM graded") == "full"


def test_points_in_history_and_the_attachers_rights(db, s3, login):
    s3.reset()
    table = Source(s3, "population_changes")
    table.go_to(table.steps[0])
    location, _, parameters = table.clause.partition(" CONNECTION = ")
    attacher, stranger, name = login("IN ROLE pgmoor_attacher"), login("IN ROLE pgmoor_attacher"), fresh_name("c")
    attacher.execute(f"CREATE CONNECTION {name} STORAGE_TYPE = 's3' {parameters[1:-1]}")
    create = "CREATE FOREIGN TABLE {} () SERVER aurora_analytics_server OPTIONS (location {}, connection_name '{}', {})"
    attacher.execute(create.format("ft", location, name, "timestamp 'now'"))
    with pytest.raises(errors.InvalidParameterValue, match="no historical data"):
        attacher.execute(create.format("early", location, name, "timestamp '1000'"))
    table.go_to(table.steps[1])
    assert result(attacher.execute("TABLE ft")) == answer(table.steps[0]) != answer(table.steps[1])
    attacher.execute("ALTER FOREIGN TABLE ft OPTIONS (DROP timestamp)")
    assert result(attacher.execute("TABLE ft")) == answer(table.steps[1])
    attacher.execute(f"ALTER FOREIGN TABLE ft OPTIONS (ADD snapshot '{table.snapshots[-1]['snapshot_id']}')")
    assert result(attacher.execute("TABLE ft")) == answer(table.steps[0])
    with pytest.raises(errors.InsufficientPrivilege):
        stranger.execute("ALTER FOREIGN TABLE ft RENAME TO mine")
    with pytest.raises(errors.InvalidParameterValue, match="do not carry over"):
        attacher.execute(f"ALTER FOREIGN TABLE ft OPTIONS (SET location {location})")
    with pytest.raises(errors.InsufficientPrivilege):
        attacher.execute("ALTER FOREIGN TABLE ft SET SCHEMA pgmoor")
    attacher.execute(f"ALTER FOREIGN TABLE ft RENAME TO kept; DROP FOREIGN TABLE kept; DROP CONNECTION {name}")


def test_other_servers_tables_pass_through(db, create, schema):
    create()
    db.execute(f"CREATE FOREIGN DATA WRAPPER {schema}; CREATE SERVER {schema} FOREIGN DATA WRAPPER {schema}")
    db.execute(f"CREATE SCHEMA {schema}_b; CREATE FOREIGN TABLE {schema}_b.ft (a inet) SERVER {schema}")
    db.execute(f"ALTER FOREIGN TABLE {schema}_b.ft ALTER a SET NOT NULL, ADD b money, OPTIONS (ADD anything 'x')")
    assert shape(db, f"{schema}_b.ft") == [("a", "inet"), ("b", "money")]
    db.execute(f"DROP FOREIGN DATA WRAPPER {schema} CASCADE; DROP SCHEMA {schema}_b")


def test_available_features(db):
    cursor = db.execute("SELECT * FROM aurora_analytics_available_features() WHERE oid = 'int4'::regtype")
    assert [column.name for column in cursor.description] == ["feature_type", "oid", "description"]
    assert ("type", 23, None) in cursor.fetchall()
