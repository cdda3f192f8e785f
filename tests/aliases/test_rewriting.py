"""A statement with aliases does what PostgreSQL does when tables have those names."""

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors

TABLES = """
CREATE TABLE {0} (n int PRIMARY KEY, t text); INSERT INTO {0} VALUES (1, 't'), (2, 'b');
CREATE TABLE {1} (n int, u int); INSERT INTO {1} VALUES (2, 20), (3, 30)
"""


@pytest.fixture
def twin(db, pg, schema):
    """Plain PostgreSQL, where t, u and s are real."""
    db.execute(TABLES.format("first_long_name", '"Second"'))
    db.execute(f'CREATE ALIAS t FOR first_long_name; CREATE ALIAS u FOR "Second"; CREATE ALIAS s FOR STORAGE {schema}')
    pg.execute("CREATE SCHEMA s; SET search_path = s;" + TABLES.format("t", "u"))
    for connection in db, pg:
        connection.execute("CREATE TABLE k AS SELECT 7 AS n")
    yield pg
    pg.execute("DROP SCHEMA s CASCADE")


def outcome(connection, sql, **options):
    try:
        cursor = connection.execute(sql, **options)
    except psycopg.Error as error:
        return error.sqlstate, error.diag.statement_position
    columns = [(column.name, column.type_code) for column in cursor.description or ()]
    return cursor.statusmessage, columns, columns and sorted(cursor.fetchall(), key=repr)


QUERIES = [
    "SELECT t.n, u.u FROM t JOIN u ON u.n = t.n",
    "SELECT * FROM t, u x, LATERAL (SELECT * FROM u WHERE u.n > t.n) y",
    "SELECT * FROM (t LEFT JOIN u USING (n)) NATURAL JOIN t AS again",
    "SELECT (SELECT max(u.u) FROM u), n FROM t WHERE n IN (SELECT n FROM u) UNION TABLE u",
    "SELECT t, 'FROM t', $$ FROM u $$, 1 AS u /* FROM t */ FROM t -- JOIN u",
    "SELECT u FROM u WHERE n IS DISTINCT FROM u AND substring('abc' FROM u) = ''",
    "WITH t AS (SELECT n + 1 AS n FROM t) SELECT t.n FROM t",
    "WITH RECURSIVE t AS (SELECT 1 AS n UNION SELECT n + 1 FROM t WHERE n < 4) TABLE t",
    "SELECT * FROM (WITH u AS (SELECT 1) TABLE u) x, u",
    "SELECT t.n FROM ONLY t, ONLY (u) WHERE u.n = 2",
    "SELECT t.n FROM t * TABLESAMPLE system (100) FOR UPDATE OF t",
    'SELECT T.n, "u".u FROM T, "u"',
    "SELECT * FROM t x (a, b), u at",
    "SELECT s.k.n, k.n, s.n FROM s.k, t s",
    "SELECT * FROM t, u WHERE nothing",
    "SELECT 'é' FROM t JOIN u ON true JOIN missing ON true",
    "SELECT * FROM t, u WHERE ORDER",
    "SELECT 1 FROM t; SELECT * FROM s.k, s.missing",
    'SELECT * FROM "T"',
]
CHANGES = [
    "INSERT INTO t VALUES (1, 'x') ON CONFLICT (n) DO UPDATE SET t = t.t || excluded.t RETURNING t.*",
    "INSERT INTO t (n) SELECT u FROM u",
    "INSERT INTO u AS x TABLE u RETURNING x.n",
    "UPDATE t SET t = u.u FROM u WHERE u.n = t.n",
    "UPDATE ONLY t x SET t = x.t || '!'",
    "WITH gone AS (DELETE FROM t USING u WHERE t.n = u.u RETURNING t.n) TABLE gone",
    "MERGE INTO u USING t ON t.n = u.n WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (t.n)",
    "CREATE VIEW s.v AS SELECT s.n, u.u FROM t s JOIN u ON s.n = u.n",
    "TABLE v",
    "CREATE TABLE IF NOT EXISTS s.a (LIKE s.k, m int PRIMARY KEY REFERENCES s.a) INHERITS (s.k)",
    "CREATE INDEX CONCURRENTLY i ON s.a (n)",
    "SELECT * INTO s.b FROM t",
    "ALTER TABLE ONLY s.b ADD s int",
    "COMMENT ON COLUMN s.b.s IS 's.b'",
    "GRANT SELECT ON s.a, s.b TO PUBLIC",
    "VACUUM (ANALYZE) s.a, s.b",
    "CREATE FUNCTION s.f() RETURNS bigint RETURN (SELECT count(*) FROM t)",
    "SELECT f()",
    "DROP TABLE s.a, s.b",
    "TRUNCATE u, s.k",
]


@pytest.mark.parametrize("prepare", [False, True])
def test_same_as_real_names(db, twin, prepare):
    for sql in QUERIES:
        assert outcome(db, sql, prepare=prepare) == outcome(twin, sql, prepare=prepare), sql
    for sql in CHANGES:
        twin_result = outcome(twin, sql, prepare=prepare)
        assert twin_result[0][:2].isalpha(), sql
        assert outcome(db, sql, prepare=prepare) == twin_result, sql
        assert outcome(db, "SELECT * FROM t, u") == outcome(twin, "SELECT * FROM t, u"), sql


def test_copy(db, twin):
    with db.cursor().copy("COPY u (n) FROM STDIN") as copy:
        copy.write("4\n")
    for sql in "COPY u (n) TO STDOUT", "COPY (SELECT u.n FROM u) TO STDOUT":
        with db.cursor().copy(sql) as copy:
            assert b"".join(copy) == b"2\n3\n4\n"


def test_odd_names_stay_names(db, twin):
    db.execute("""CREATE TABLE "a.""b`; --" AS SELECT 5 AS n""")
    db.execute("""CREATE ALIAS `It's "%s\\` FOR `a."b``; --`; CREATE ALIAS "?" FOR k""")
    assert db.execute("""SELECT `It's "%s\\`.n FROM `It's "%s\\`""").fetchall() == [(5,)]
    assert db.execute('TABLE "?"').fetchall() == db.execute("TABLE `s`.`k`").fetchall() == [(7,)]


def test_a_real_table_wins_and_a_view_binds(db, twin):
    db.execute("CREATE VIEW v AS SELECT u.n FROM u; CREATE OR REPLACE ALIAS u FOR k")
    assert db.execute("TABLE v").fetchall() == [(2,), (3,)]
    db.execute("CREATE TEMP TABLE u AS SELECT 9; CREATE ALIAS temporary FOR u")
    assert db.execute("TABLE u").fetchall() == db.execute("TABLE temporary").fetchall() == [(9,)]
    db.execute("DROP TABLE u")
    assert db.execute("TABLE u").fetchall() == [(7,)]


def test_changes_are_transactional(moor, db, twin):
    with psycopg.connect(moor.url, autocommit=True) as other, db.transaction(force_rollback=True):
        db.execute("CREATE ALIAS fresh FOR k")
        assert db.execute("TABLE fresh").fetchall() == [(7,)]
        assert outcome(other, "TABLE fresh")[0] == "42P01"
    assert outcome(db, "TABLE fresh")[0] == "42P01"


def test_prepared_statements_follow(db, twin):
    def answers():
        bound = db.execute("SELECT max(n) FROM u WHERE n > %s", [0], prepare=True)
        return [cursor.fetchone()[0] for cursor in (bound, db.execute("EXECUTE p (0)"))]

    db.execute("PREPARE p (int) AS SELECT max(n) FROM u WHERE n > $1;")
    assert outcome(db, "PREPARE p AS SELECT -1 FROM u")[0] == "42P05"
    assert answers() == [3, 3]
    db.execute("CREATE OR REPLACE ALIAS u FOR k")
    assert " on k " in str(db.execute("EXPLAIN EXECUTE p (0)").fetchall())
    assert answers() == [7, 7]
    db.execute("DROP ALIAS u")
    assert outcome(db, "EXECUTE p (0)")[0] == "42P01"
    db.execute("CREATE ALIAS u FOR first_long_name")
    assert answers() == [2, 2]
    db.execute("DEALLOCATE p; PREPARE p (int) AS SELECT 99")
    assert db.execute("EXECUTE p (0)").fetchone() == (99,)


def test_attached_tables_and_files_are_pushed_down(db, twin, schema, tmp_path):
    pq.write_table(pa.table({"n": [1, 2, 2]}), tmp_path / "x.parquet")
    db.execute(f"ATTACH TABLE s.lake '{tmp_path}/x.parquet'; CREATE ALIAS l FOR {schema}.lake")
    db.execute("CREATE ALIAS nations FOR cp.`tpch/nation.parquet`")
    for query in "SELECT count(*) FROM l JOIN t ON t.n = l.n", "SELECT count(*) FROM l, nations WHERE n = n_nationkey":
        assert db.execute(query).fetchall() == [(3,)]
        assert "Pushdown: full" in str(db.execute(f"EXPLAIN {query}").fetchall())
    assert outcome(db, "SELECT nations.n_name, nothing FROM nations") == ("42703", "24")
    for name in "l", "nations":
        with pytest.raises(errors.ReadOnlySqlTransaction):
            db.execute(f"DELETE FROM {name}")
    with db.cursor().copy("COPY nations (n_name) TO STDOUT") as copy:
        assert len(list(copy.rows())) == 25
    db.execute("DROP TABLE s.lake")
    assert outcome(db, "TABLE l") == ("42P01", "7")


@pytest.mark.parametrize(
    ("target", "sqlstate"),
    [
        ("missing", "42P01"),
        ("nowhere.k", "42P01"),
        ("s.missing", "42P01"),
        ("t", "42P01"),
        ("first_long_name_pkey", "42809"),
        ("STORAGE dfs.tmp", "22023"),
        ("STORAGE s", "3F000"),
        ("k AS USER 'nobody at all'", "42704"),
        ("f(1)", "42601"),
    ],
)
def test_bad_targets(db, twin, target, sqlstate):
    assert outcome(db, f"CREATE ALIAS bad FOR {target}")[0] == sqlstate


def test_storage_aliases_in_use_and_show_files(db, twin, schema):
    db.execute("CREATE ALIAS c FOR STORAGE cp")
    for folder in "", ".`tpch`":
        assert outcome(db, f"SHOW FILES FROM c{folder}") == outcome(db, f"SHOW FILES FROM cp{folder}")
    db.execute("USE c")
    db.execute("CREATE ALIAS one FOR `tpch/nation.parquet`; CREATE ALIAS two FOR c.`default`.`tpch/nation.parquet`")
    db.execute("RESET pgmoor.storage; SET search_path = public")
    assert db.execute("SELECT count(*) FROM one, two, c.`default`.`tpch/nation.parquet`").fetchone() == (25**3,)
    db.execute("USE s")
    assert db.execute("SELECT current_schema").fetchone() == (schema,)


def test_a_readers_storage_alias_redirects_a_table_alias(db, twin, schema, tmp_path):
    (tmp_path / "tpch").mkdir()
    pq.write_table(pa.table({"n": [1]}), tmp_path / "tpch/nation.parquet")
    db.execute(f"CREATE STORAGE {schema}_files '{tmp_path}'; CREATE PUBLIC ALIAS nations FOR cp.`tpch/nation.parquet`")
    db.execute(f"CREATE ALIAS cp FOR STORAGE {schema}_files")
    assert db.execute("TABLE nations").fetchall() == [(1,)]
    db.execute(f"DROP STORAGE {schema}_files")


def test_statements_that_differ_only_in_constants(db, twin):
    templates = [
        'SELECT {0}, {1} AS "it\'s 1", t.n, {0} FROM t, (SELECT {1} FROM u) x',
        "SELECT {1}, {0} FROM t JOIN u ON u.n = {0} WHERE nothing",
        "SELECT {0} /* ' */ FROM t -- '\n, u WHERE {1} = {1}",
    ]
    for template in templates:
        for constants in (1, "''"), (12345, "'FROM t, é'"), (2, "'\"'"), (3, "'a''b'"), (4.5, "E'\\''"), (6, "'x'"):
            sql = template.format(*constants)
            assert outcome(db, sql, prepare=False) == outcome(twin, sql, prepare=False), sql


@pytest.mark.parametrize("prepare", [False, True])
def test_a_repeated_statement_follows_every_change(db, direct, twin, schema, login, prepare, tmp_path):
    pq.write_table(pa.table({"n": pa.array([11], pa.int32())}), tmp_path / "x.parquet")
    role = login("other").info.user
    for change, expected in [
        (f"GRANT SELECT ON k TO {role}; CREATE PUBLIC ALIAS u FOR k", 3),
        (f"SET ROLE {role}", 7),
        ("RESET ROLE", 3),
        ("CREATE TEMP TABLE u AS SELECT 9 AS n", 9),
        ("DROP TABLE u; DROP ALIAS u", 7),
        (f"CREATE SCHEMA {role}; CREATE TABLE {role}.k AS SELECT 8 AS n; CREATE ALIAS {schema} FOR STORAGE {role}", 8),
        (f"DROP ALL ALIASES FOR STORAGE; ATTACH TABLE lake '{tmp_path}/x.parquet'; CREATE ALIAS u FOR lake", 11),
    ]:
        db.execute(change, prepare=False)
        for _ in range(3):
            assert db.execute("SELECT max(n) FROM u", prepare=prepare).fetchone() == (expected,), change


@pytest.mark.parametrize("prepare", [False, True])
def test_a_failed_lookup_leaves_the_session_usable(db, direct, twin, prepare):
    db.execute("SET lock_timeout = 50")
    before = [outcome(db, "TABLE t", prepare=prepare) for _ in range(2)]
    with direct.transaction():
        direct.execute("LOCK pgmoor.table_aliases")
        assert outcome(db, "TABLE t", prepare=prepare) == ("55P03", None)
    assert [outcome(db, "TABLE t", prepare=prepare) for _ in range(2)] == before
