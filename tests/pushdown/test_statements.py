"""Statements around a query."""

from contextlib import nullcontext

import psycopg
import pytest
from support.oracle import answer, level, unordered

TOTALS = "SELECT lk.b, sum(lk.n) AS total, min(lo.d), 'x'::varchar(3) AS v FROM lk JOIN lo USING (id) GROUP BY lk.b"
PARTIAL = "SELECT b, ln(count(*)::numeric) AS root, E'a\"\\\\,\\n' AS odd FROM lk GROUP BY b ORDER BY b"


@pytest.fixture
def both(twins):
    """Runs statements on both twins, in a transaction, and gives what each said. The scan endpoint is shut out."""

    def watched(connection, sql, params=None):
        with twins.watching(sql) if connection is twins.moored else nullcontext():
            return outcome(connection, sql, params)

    def run(*statements, pushed=True):
        said = []
        for connection in (twins.plain, twins.moored):
            with connection.transaction(force_rollback=True):
                connection.execute("SELECT postgres_fdw_disconnect_all()")
                said.append([watched(connection, *([s] if isinstance(s, str) else s)) for s in statements])
                if pushed and connection.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS:
                    assert not connection.execute("SELECT * FROM postgres_fdw_get_connections()").fetchall()
        assert said[0] == said[1]
        return said[0]

    twins.plain.execute("SELECT set_config('search_path', current_setting('search_path') || ',pgmoor', false)")
    twins.moored.execute("SELECT set_config('search_path', current_setting('search_path') || ',pgmoor', false)")
    return run


def outcome(connection, sql, params=None):
    try:
        if sql.startswith("COPY"):
            with connection.cursor().copy(sql) as copy:
                return b"".join(copy), copy.cursor.statusmessage
        cursor = psycopg.RawCursor(connection).execute(sql, params)
    except psycopg.Error as error:
        return error.sqlstate
    result = cursor.pgresult
    rows = [[result.get_value(row, n) for n in range(result.nfields)] for row in range(result.ntuples)]
    return cursor.statusmessage, sorted(rows, key=repr)


COLUMNS = (
    "SELECT attname, format_type(atttypid, atttypmod), attcollation FROM pg_attribute WHERE attrelid = 't'::regclass"
)


@pytest.mark.parametrize("query", [TOTALS, PARTIAL, 'SELECT DISTINCT n, t COLLATE "C" FROM lk'])
def test_create_table_as(both, query):
    assert both(f"CREATE TEMP TABLE t AS {query} WITH DATA", "TABLE t", COLUMNS)[1][1]


@pytest.mark.parametrize(
    "insert",
    [
        "INSERT INTO filled SELECT * FROM lk",
        "INSERT INTO filled (t, id) SELECT t, i2 FROM lk",
        "INSERT INTO filled (n) (SELECT avg(i2) FROM lk GROUP BY b)",
        ("INSERT INTO filled AS x (id, t) SELECT count(*) + $1, $2 FROM lk GROUP BY b RETURNING id * $1, t", [7, "a"]),
        "INSERT INTO filled (i8) SELECT DISTINCT i2 FROM lk ON CONFLICT DO NOTHING",
        "MERGE INTO filled USING (SELECT max(id) AS id FROM lk GROUP BY b) s ON s.id = filled.id "
        "WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)",
    ],
)
def test_insert_and_merge(both, insert):
    assert both(
        "CREATE TABLE filled (LIKE lo, k serial, UNIQUE (i8))",
        insert,
        "SELECT filled.id, i8, n, t, d, tz, arr FROM filled",
    )[2][1]


@pytest.mark.parametrize(
    ("insert", "sqlstate"),
    [
        ("INSERT INTO t SELECT id, t FROM lk", "22001"),
        ("INSERT INTO t SELECT i2 FROM lk", "23502"),
        ("INSERT INTO t SELECT count(*) % 1 FROM lk GROUP BY b RETURNING *", "23505"),
        ("INSERT INTO t SELECT id + 0 / (id - 5) FROM lk", "22012"),
    ],
)
def test_a_failed_insert_leaves_nothing(twins, insert, sqlstate):
    twins.both("DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, t varchar(2))")
    for sql in (insert, f"INSERT INTO t VALUES (99); {insert}; SELECT 1"):
        assert answer(twins.moored, sql).sqlstate == answer(twins.plain, sql).sqlstate == sqlstate
        assert not twins.moored.execute("TABLE t").fetchall()
    twins.both("DROP TABLE t")


def test_what_only_the_target_can_type_falls_back(both):
    both("CREATE TABLE t (d date, i int)", "INSERT INTO t SELECT '2020-01-02', NULL FROM lk", "TABLE t", pushed=False)
    merge = "MERGE INTO lo USING lk ON lk.id = lo.id WHEN MATCHED THEN UPDATE SET t = lk.t || '!'"
    both(merge, "TABLE lo", pushed=False)


@pytest.mark.parametrize("query", ["SELECT * FROM lk ORDER BY id", PARTIAL, "SELECT t FROM lk WHERE id < 0"])
@pytest.mark.parametrize(
    "options", ["", "(FORMAT binary)", "WITH CSV HEADER", "(FORMAT csv, DELIMITER ';', NULL 'NULL')", "(HEADER)"]
)
def test_copy_to_stdout(both, query, options):
    # COPY has no parameters, so a remainder reads from the endpoint. Its recorded level still holds it.
    both(f"COPY ({query}) TO STDOUT {options}", pushed=query != PARTIAL)


def test_copy_with_rare_options(both):
    options = "(FORMAT csv, FORCE_QUOTE (total), QUOTE '''')"
    assert both(f"COPY ({TOTALS} ORDER BY 1) TO STDOUT {options}", pushed=False)[0][0]
    assert both("COPY (TABLE lk) TO STDOUT (FORMAT binary, HEADER)")[0] in ("0A000", "42601")


def test_cursors(both):
    declare = "DECLARE c SCROLL CURSOR FOR SELECT b, count(*) + $1 FROM lk GROUP BY b ORDER BY b"
    assert both((declare, [1]), "FETCH 2 c", "MOVE BACKWARD 1 c", "FETCH ALL c")[3][1]


def test_prepare_and_execute(both, twins):
    twins.both("PREPARE p(int, date) AS SELECT b, avg(i2) FROM lk WHERE id > $1 AND d > $2 GROUP BY b")
    assert both("EXECUTE p(1.5, '2000-01-01'::date)", "EXECUTE p(NULL, NULL)", "EXECUTE p(true, NULL)")[2] == "42804"
    both("EXECUTE p(1, '2000-01-01')")
    assert level(twins.moored, "EXECUTE p(1, '2000-01-01')") == "full"
    twins.both("DEALLOCATE p; PREPARE p(int, date) AS SELECT 1")
    assert both("EXECUTE p(1, '2000-01-01')") == [("SELECT 1", [[b"1"]])]


def test_explain_of_a_write_gives_the_level_and_writes_nothing(twins):
    assert level(twins.moored, "INSERT INTO lo (id) SELECT count(*) FROM lk") == "full"
    assert level(twins.moored, f"CREATE TABLE t AS {PARTIAL}") == "partial"
    twins.check("SELECT count(*), to_regclass('t') FROM lo")


def test_partitioned_local_tables(twins):
    twins.both(
        "CREATE TABLE parts (id int, v text) PARTITION BY RANGE (id);"
        "CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (5); CREATE TABLE high PARTITION OF parts DEFAULT;"
        "INSERT INTO parts SELECT id, t FROM lo"
    )
    sql = "SELECT v, count(*) FROM parts JOIN lk USING (id) WHERE id > 2 GROUP BY v"
    assert unordered(twins.check(sql)).rows
    assert level(twins.moored, sql) == "full"


def test_a_target_that_shares_an_attached_tables_name_is_still_pushed_down(twins, both):
    both(
        "CREATE SCHEMA archive; CREATE TABLE archive.lk (b bool, total numeric, d date, v text)",
        f"INSERT INTO archive.lk {TOTALS}",
        "SELECT * FROM archive.lk ORDER BY b",
    )
