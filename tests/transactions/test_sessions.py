"""What a session keeps between statements must not outlive its meaning. The judge is a direct connection."""

import psycopg
import pytest
from psycopg.pq import ExecStatus
from support.lake import write
from support.oracle import answer, level
from support.servers import fresh_name, wait_until


@pytest.fixture
def pair(moor, schema, db, tmp_path):
    """A direct connection and one through the gateway. `sale` is attached, and `early` is first on their path."""
    path = write(tmp_path / "sale.parquet", {"id": [1, 2, 3], "amount": [10, 20, 30], "name": ["é", "b", "c"]})
    db.execute(f"ATTACH TABLE sale '{path}'; CREATE SCHEMA {schema}_early")
    options = {"autocommit": True, "prepare_threshold": None, "options": f"-c search_path={schema}_early,{schema}"}
    with psycopg.connect(moor.direct_url, **options) as plain, psycopg.connect(moor.url, **options) as moored:
        yield plain, moored
    db.execute(f"DROP SCHEMA {schema}_early CASCADE")


def both(pair, sql):
    for connection in pair:
        connection.execute(sql)


def agree(pair, sql):
    expected, actual = (answer(connection, sql) for connection in pair)
    assert actual == expected
    return expected


STATUS = "CREATE TYPE status AS ENUM ('new', 'paid'); CREATE TABLE bill AS SELECT 1 AS id, 'new'::status AS s;"
STATUS += "INSERT INTO bill VALUES (2, 'paid');"
RATE = "CREATE TABLE rate AS SELECT 1 AS factor, 7 AS other;"
SUM = "SELECT sum(amount * factor) FROM sale, rate"
SWAP = "ALTER {0} {1} RENAME TO spare; ALTER {0} {2} RENAME TO {1}; ALTER {0} spare RENAME TO {2}"
CHANGES = {
    "a table earlier on the path": (RATE, SUM, "CREATE TABLE {early}.rate AS SELECT 100 AS factor"),
    "a view earlier on the path": (RATE, SUM, "CREATE VIEW {early}.rate AS SELECT 100 AS factor"),
    "two tables swap names": (
        RATE + "CREATE TABLE staged AS SELECT 100 AS factor",
        SUM,
        SWAP.format("TABLE", "rate", "staged"),
    ),
    "two columns swap names": (
        RATE,
        SUM,
        "ALTER TABLE rate RENAME factor TO t; ALTER TABLE rate RENAME other TO factor; "
        "ALTER TABLE rate RENAME t TO other",
    ),
    "a table gains a child": (RATE, SUM, "CREATE TABLE kid () INHERITS (rate); INSERT INTO kid VALUES (100, 0)"),
    "NOT NULL is dropped": (
        "CREATE TABLE tag (id int, label text NOT NULL); INSERT INTO tag VALUES (1, 'a')",
        "SELECT label, amount FROM sale JOIN tag USING (id)",
        "ALTER TABLE tag ALTER label DROP NOT NULL; UPDATE tag SET label = NULL",
    ),
    "a better overload": (
        "CREATE FUNCTION fee(numeric) RETURNS int IMMUTABLE RETURN 1; "
        "CREATE FUNCTION fee(text) RETURNS int IMMUTABLE RETURN 0",
        "SELECT fee(count(*)) FROM sale",
        "CREATE FUNCTION fee(bigint) RETURNS int IMMUTABLE RETURN 2",
    ),
    "an overload gains a default": (
        "CREATE FUNCTION fee(numeric) RETURNS int RETURN 1; CREATE FUNCTION fee(bigint, y int) RETURNS int RETURN 2",
        "SELECT fee(count(*)) FROM sale",
        "CREATE OR REPLACE FUNCTION fee(bigint, y int DEFAULT 0) RETURNS int RETURN 2",
    ),
    "a better operator": (
        "CREATE FUNCTION fee(bigint, text) RETURNS text IMMUTABLE RETURN 'own'",
        "SELECT max(id) || 'x'::text FROM sale",
        "CREATE OPERATOR || (LEFTARG = bigint, RIGHTARG = text, FUNCTION = fee)",
    ),
    "a type earlier on the path": (
        "CREATE DOMAIN cents AS int",
        "SELECT (sum(amount) / 7)::cents::text FROM sale",
        "CREATE DOMAIN {early}.cents AS numeric(5, 1)",
    ),
    "a collation earlier on the path": (
        'CREATE COLLATION sorted FROM "C"',
        "SELECT max(name COLLATE sorted) FROM sale",
        """CREATE COLLATION {early}.sorted (provider = icu, locale = 'en')""",
    ),
    "labels swap": (
        STATUS,
        "SELECT id, s, s = 'paid' FROM sale JOIN bill USING (id) ORDER BY s",
        "ALTER TYPE status RENAME VALUE 'new' TO 'x'; ALTER TYPE status RENAME VALUE 'paid' TO 'new'; "
        "ALTER TYPE status RENAME VALUE 'x' TO 'paid'",
    ),
    "a view's label is renamed": (
        STATUS + "CREATE VIEW paid AS SELECT id, s = 'paid' AS is_paid FROM bill",
        "SELECT sum(CASE WHEN is_paid THEN amount END) FROM sale JOIN paid USING (id)",
        "ALTER TYPE status RENAME VALUE 'paid' TO 'settled'",
    ),
}


@pytest.mark.parametrize("begin", ["SELECT", "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_repeated_query_follows_the_catalog(pair, db, schema, cluster, change, begin):
    setup, sql, ddl = CHANGES[change]
    if "icu" in ddl and not cluster.has_icu:
        pytest.skip("this PostgreSQL has no ICU")
    db.execute(setup)
    both(pair, begin)
    assert agree(pair, sql).rows
    both(pair, f"ROLLBACK; {begin}")
    db.execute(ddl.replace("{early}", f"{schema}_early"))
    assert agree(pair, sql).rows
    both(pair, f"ROLLBACK; {begin}")
    assert agree(pair, sql).rows
    assert level(pair[1], sql, analyze=True) != "table-scan"


def test_a_temporary_table_shadows_an_attached_one(pair, schema):
    both(pair, "CREATE TEMP TABLE scratch ()")
    agree(pair, "SELECT sum(amount) FROM sale")
    both(pair, f"CREATE TEMP TABLE sale AS SELECT * FROM {schema}.sale WHERE id = 1")
    assert agree(pair, "SELECT sum(amount) FROM sale").rows == [(b"10",)]


def test_a_transactions_own_table_is_pushed_down(pair):
    both(pair, f"BEGIN ISOLATION LEVEL REPEATABLE READ; {RATE.replace('TABLE', 'TEMP TABLE')}")
    agree(pair, SUM)
    assert level(pair[1], SUM) == "full"


def test_an_unchanged_query_is_analysed_once(pair, db, cluster):
    db.execute(STATUS)
    marker = fresh_name("marker")
    for _ in range(3):
        pair[1].execute(f"SELECT s AS {marker} FROM sale JOIN bill USING (id) ORDER BY s")
    assert cluster.log.read_text().count(f":resname {marker}") <= 1


@pytest.mark.parametrize("by", ["PREPARE", "Parse"])
def test_a_prepared_statement_keeps_what_its_literals_meant(pair, db, by):
    db.execute("CREATE TABLE visit AS SELECT 1 AS id, timestamptz '2026-01-01 02:00+00' AS at")
    sql, counts = "SELECT count(*) FROM visit JOIN sale USING (id) WHERE at >= '2026-01-01'", []
    for connection in pair:
        connection.execute("SET TimeZone = 'UTC'")
        wire = connection.pgconn
        wire.prepare(b"p", sql.encode()) if by == "Parse" else connection.execute(f"PREPARE p AS {sql}")
        connection.execute("SET TimeZone = 'America/New_York'")
        counts.append((wire.exec_prepared(b"p", None) if by == "Parse" else wire.exec_(b"EXECUTE p")).get_value(0, 0))
    assert counts == [b"1", b"1"]


def test_a_prepared_statement_without_such_literals_stays_pushed_down(pair):
    both(pair, "PREPARE p AS SELECT count(*) FROM sale WHERE name = 'b'; SET TimeZone = 'Asia/Tokyo'")
    assert level(pair[1], "EXECUTE p") == "full"


def test_replacing_a_guard_does_not_keep_a_views_old_definition(pair, db):
    view, moored = fresh_name("shown"), pair[1]
    db.execute(f"CREATE VIEW {view} AS SELECT amount FROM sale")
    sql = f"SELECT sum(amount) FROM {view}"
    wait_until(lambda: level(moored, sql) == "full")
    for (name,) in moored.execute("SELECT name FROM pg_prepared_statements WHERE name LIKE 'pgmoor guard%'").fetchall():
        moored.execute(f'DEALLOCATE "{name}"; PREPARE "{name}" AS SELECT WHERE false')
    db.execute(f"CREATE OR REPLACE VIEW {view} AS SELECT 0::bigint AS amount FROM sale")
    assert agree(pair, sql).rows == [(b"0",)]


def pipelined(connection, statements):
    """All that comes back for statements that share one Sync, and what they leave behind."""
    wire, seen = connection.pgconn, []
    connection.execute("CREATE TEMP TABLE kept (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    connection.add_notice_handler(lambda notice: seen.append(notice.sqlstate))
    wire.enter_pipeline_mode()
    for sql in statements:
        wire.send_query_params(sql.encode(), [b""] if "$1" in sql else None)
    wire.pipeline_sync()
    wire.flush()
    results = []
    while not results or results[-1].status != ExecStatus.PIPELINE_SYNC:
        results += filter(None, [wire.get_result()])
    wire.exit_pipeline_mode()
    rows = [(r.command_status, r.error_field(ord("C")), r.ntuples and r.get_value(0, 0)) for r in results]
    status = wire.transaction_status
    wire.exec_(b"ROLLBACK")
    return rows, seen, status, wire.exec_(b"SELECT array_agg(id ORDER BY id) FROM kept").get_value(0, 0)


WRITE, READ = "INSERT INTO kept VALUES (9)", "SELECT sum(amount) FROM sale"
UNTAKEN = "SELECT id FROM sale WHERE $1::text <> '' AND id = $1::text::int"


@pytest.mark.parametrize(
    "statements",
    [
        [WRITE, UNTAKEN],
        [WRITE, READ, "SELECT 1 / 0"],
        [WRITE, "SELECT sum(amount / (id - 1)) FROM sale"],
        [WRITE, READ, WRITE],
        [WRITE, "INSERT INTO kept SELECT max(id) FROM sale"],
        [WRITE, READ, "BEGIN", READ],
        [WRITE, READ, "COMMIT", UNTAKEN, "SELECT 1 / 0"],
        [WRITE, READ, "ROLLBACK", "SELECT 1", UNTAKEN],
        ["BEGIN", WRITE, "COMMIT AND CHAIN", UNTAKEN],
        [WRITE, "DECLARE c CURSOR FOR SELECT sum(id) FROM sale"],
        [WRITE, READ, "DECLARE c CURSOR FOR SELECT sum(id) FROM sale"],
        [WRITE, READ, "DECLARE c BINARY INSENSITIVE NO SCROLL CURSOR WITH HOLD FOR SELECT 1"],
        [WRITE, READ, WRITE, WRITE, "SELECT 1 / 0", WRITE, "SAVEPOINT s"],
        [WRITE, READ, WRITE, WRITE, "SAVEPOINT s"],
        [WRITE, READ, "LOCK kept"],
        [WRITE, READ, "SAVEPOINT s"],
        ["SET client_encoding = LATIN1", "SELECT name FROM sale WHERE id = 1"],
    ],
    ids="; ".join,
)
def test_a_pipeline_is_undone_or_committed_as_postgresql_would(pair, statements):
    expected, actual = (pipelined(connection, statements) for connection in pair)
    assert actual == expected


def test_a_query_in_a_pipeline_is_pushed_down(pair):
    marker = fresh_name("marker")
    pipelined(pair[1], [WRITE, f"INSERT INTO kept SELECT max(id) AS {marker} FROM sale"])
    shown = f"SELECT level FROM pgmoor.stat_statements WHERE query LIKE '%{marker} %'"
    assert pair[1].execute(shown).fetchall() == [("full",)]
