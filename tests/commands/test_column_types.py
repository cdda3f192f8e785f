"""Columns that are given a type. Plain PostgreSQL, given the same values, is the judge."""

import json
import uuid
from datetime import date, datetime
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest
from psycopg import errors
from support.formats.iceberg import Writer, arrow_field, field
from support.lake import write
from support.oracle import LEVELS, answer, explain, level
from support.servers import wait_until

MOOD = "CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy')"
COLUMNS = "id uuid, doc jsonb, status mood, amount numeric(6,2), code char(3), day date, n float8, month integer"


def failure(connection, sql):
    with pytest.raises(psycopg.Error) as caught:
        connection.execute(sql).fetchall()
    return caught.value


@pytest.fixture
def events(db, tmp_path):
    """Attached as `events`, and loaded into `plain`."""
    db.execute(f"{MOOD}; CREATE TABLE plain ({COLUMNS}, note text)")
    for month, kind in (("06", pa.int64()), ("07", pa.float64()), ("10", pa.int64())):
        texts = {
            "id": [str(uuid.UUID(int=int(month) << 123)).upper(), None, "{" + "0a" * 16 + "}"],
            "doc": ['{"b": 1.50, "a":  [1, null]}', "1e2", None],
            "status": ["happy", "sad", None if month == "06" else "ok"],
            "amount": ["1.005", " -2e1 ", None],
            "code": ["a", "abc  ", None],
            "day": [f"2026-{month}-01", "20260102", None],
        }
        numbers = [int(month), 2**53, None]
        write(tmp_path / f"month={month}/a.parquet", {**texts, "n": pa.array(numbers, kind), "note": ["x", "y", "z"]})
        for *values, n, note in zip(*texts.values(), numbers, "xyz", strict=True):
            db.execute(f"INSERT INTO plain VALUES ({', '.join(['%s'] * 9)})", [*values, n, month, note])
    db.execute(f"ATTACH TABLE events ({COLUMNS}, note) '{tmp_path}'")


def test_every_level_answers_as_a_plain_table_does(db, direct, events):
    pushed = (
        "SELECT status, count(*), sum(amount), max(day) FROM {0} GROUP BY status ORDER BY status",
        "SELECT id, status, code, n FROM {0} WHERE status > 'sad' AND month >= 7 ORDER BY id, status, n",
        "SELECT min(status), count(*) FROM {0} WHERE code = 'abc' OR amount = 1.01",
        "SELECT a.month, count(*) FROM {0} a JOIN {0} b USING (id, status) GROUP BY 1 ORDER BY 1",
    )
    others = (
        "SELECT * FROM {0} ORDER BY month, note",
        "SELECT doc -> 'b', code || '.', status::text FROM {0} WHERE doc @> '{{\"b\": 1.5}}' ORDER BY month",
        "SELECT e.note, p.month FROM {0} e JOIN plain p USING (status, id) WHERE p.month = 7 ORDER BY 1, e.month",
    )
    for sql in pushed:
        assert level(db, sql.format("events"), analyze=True) == "full", sql
    for sql in (*pushed, *others):
        expected = answer(direct, sql.format("plain"))
        assert expected.rows and answer(direct, sql.format("events")) == expected, sql
        for cap in LEVELS:
            db.execute(f"SET pgmoor.pushdown = {cap}")
            assert answer(db, sql.format("events")) == expected, (cap, sql)


@pytest.mark.parametrize(
    ("kind", "folders", "condition", "read"),
    [
        ("integer", ("06", "7", "010"), "= 6", 1),
        ("integer", ("06", "7", "010"), "> 6", 2),
        ("text", ("6", "7", "10"), "< '6' COLLATE \"C\"", 1),
        ("date", ("20260131", "20260201"), ">= '2026-02-01'", 1),
        ("uuid", ("A" * 32, "b" * 32), f"= '{'a' * 32}'", 1),
        ("mood", ("sad", "ok", "happy"), "= 'ok'", 1),
        ("mood", ("sad", "ok", "happy"), "> 'ok'", 3),
        ("numeric(3,1)", ("1.26", "1.3", "2.0"), "= 1.3", 2),
    ],
)
def test_a_typed_partition_skips_files(db, tmp_path, kind, folders, condition, read):
    db.execute(f"{MOOD}; CREATE TABLE plain (v text, k {kind})")
    for folder in folders:
        write(tmp_path / f"k={folder}/a.parquet", {"v": [folder]})
        db.execute("INSERT INTO plain VALUES (%s, %s)", [folder, folder])
    db.execute(f"ATTACH TABLE t (v, k {kind}) '{tmp_path}'")
    sql = f"SELECT v, k FROM {{}} WHERE k {condition} ORDER BY v"
    assert answer(db, sql.format("t")) == answer(db, sql.format("plain"))
    assert f"Files Read: {read}" in explain(db, sql.format("t"), "ANALYZE")


@pytest.mark.parametrize(
    ("kind", "values", "wanted", "read"),
    [
        ("integer", ("06", "10"), "6", 2),
        ("text", (9, 10), "'9'", 2),
        ("numeric(3,1)", (Decimal("1.26"), Decimal("7.00")), "1.3", 1),
        ("varchar(2)", ("ab  ", "b"), "'ab'", 1),
        ("float8", (3, 9), "'3'", 1),
        ("date", (datetime(1969, 12, 31, 12), datetime(1970, 1, 1)), "'1969-12-31'", 1),
        ("timestamp(0)", (datetime(2026, 1, 1, 0, 0, 0, 600000), datetime(2026, 1, 2)), "'2026-01-01 00:00:01'", 1),
        ("timestamptz", (date(2026, 1, 1), date(2026, 1, 2)), "'2026-01-01 00:00Z'", 1),
    ],
)
def test_statistics_follow_the_cast(db, direct, tmp_path, kind, values, wanted, read):
    for number, value in enumerate(values):
        write(tmp_path / f"{number}.parquet", {"n": [number], "v": [value]})
    db.execute(f"ATTACH TABLE t (n, v {kind}) '{tmp_path}'")
    sql = f"SELECT n FROM t WHERE v = {wanted}"
    assert db.execute(sql).fetchall() == direct.execute(sql).fetchall() == [(0,)]
    assert f"Files Read: {read}" in explain(db, sql, "ANALYZE")


@pytest.mark.parametrize(
    ("kind", "value", "sqlstate"),
    [
        ("uuid", "it's\nbad", "22P02"),
        ("mood", "angry", "22P02"),
        ("smallint", 70000, "22003"),
        ("bigint", 1.5, "22P02"),
    ],
)
def test_a_misfit_is_named(db, direct, tmp_path, kind, value, sqlstate):
    write(tmp_path / "a.parquet", {"fine": [1], "odd": [value]})
    db.execute(f"{MOOD}; ATTACH TABLE t (fine, odd {kind}) '{tmp_path}'")
    for connection in (db, direct):
        for sql in ("TABLE t", "SELECT count(odd) FROM t", "SELECT DISTINCT ON (odd) odd, fine FROM t ORDER BY 1, 2"):
            error = failure(connection, sql)
            assert (error.sqlstate, f'"{value}"' in str(error), 'column "odd"' in str(error)) == (sqlstate, True, True)
        assert connection.execute("SELECT sum(fine) FROM t").fetchone() == (1,)


@pytest.mark.parametrize(
    ("values", "expected"),
    [((1, 2.5), [1, 2.5]), ((1, "a"), ["1", "a"]), (([1], "a"), ["[1]", "a"]), (([1], {"a": 2}), [[1], {"a": 2}])],
)
def test_the_hint_for_files_that_disagree_can_be_followed(db, tmp_path, values, expected):
    for number, value in enumerate(values):
        write(tmp_path / f"{number}.parquet", {"v": [value]})
    hint = failure(db, f"ATTACH TABLE t '{tmp_path}'").diag.message_hint
    db.execute(f"ATTACH TABLE t ({hint.partition('(')[2].partition(', ...')[0]}) '{tmp_path}'")
    assert [value for (value,) in db.execute("TABLE t")] == expected


def test_text_files_are_read_from_their_cells(db, tmp_path):
    (tmp_path / "a.csv").write_text("zip;size;price;day;flag\n007;1.50;1.234,5;31/01/2026;1\n8;2;NA;01/02/2026;-\n")
    columns, options = "zip int, size text, price numeric(8,2), day date, flag boolean", "DECIMAL_SEPARATOR = ','"
    db.execute(f"ATTACH TABLE t ({columns}) '{tmp_path}/a.csv' {options} NULL = ('NA', '-')")
    expected = [(7, "1.50", Decimal("1234.50"), date(2026, 1, 31), True), (8, "2", None, date(2026, 2, 1), None)]
    assert db.execute("TABLE t").fetchall() == expected
    [(_, statement)] = db.execute("SHOW CREATE TABLE t")
    db.execute(f"DROP TABLE t; {statement}")
    assert db.execute("TABLE t").fetchall() == expected
    db.execute("ALTER FOREIGN TABLE t ALTER zip TYPE text, OPTIONS (SET null 'NA', null '-', null '8')")
    assert db.execute("SELECT zip FROM t").fetchall() == [("007",), (None,)]

    (tmp_path / "a.json").write_text(json.dumps({"doc": "a", "tags": ["x", None], "n": "06"}))
    server = f"SERVER aurora_analytics_server OPTIONS (location '{tmp_path}/a.json', format 'json')"
    db.execute(f"CREATE FOREIGN TABLE j (doc jsonb, tags text[], n int) {server}")
    assert db.execute("TABLE j").fetchall() == [("a", ["x", None], 6)]


def test_columns_without_a_type_follow_the_source(db, tmp_path):
    path = write(tmp_path / "a.parquet", {"a": pa.array([1], pa.int32()), "status": ["ok"], "b": ["1"]})
    db.execute(f"{MOOD}; ATTACH TABLE t (a, status mood, b int) '{path}'; CREATE VIEW v AS SELECT a FROM t")
    db.execute("ALTER TYPE mood RENAME TO feeling; ALTER TYPE feeling ADD VALUE 'new' BEFORE 'sad'")
    write(path, {"a": [2**40, 1], "status": ["sad", "new"], "b": [2, 3]})
    assert db.execute("SELECT * FROM t ORDER BY status").fetchall() == [(1, "new", 3), (2**40, "sad", 2)]
    assert '"status" feeling' in db.execute("SHOW CREATE TABLE t").fetchone()[1]
    with pytest.raises(errors.DependentObjectsStillExist):
        db.execute("DROP TYPE feeling")
    db.execute("DROP TYPE feeling CASCADE")
    write(path, {"a": ["x"], "status": ["sad"], "b": [2]})
    assert db.execute("TABLE t").fetchall() == [("x", 2)]


def test_deleted_rows_and_past_versions(db, direct, tmp_path):
    table = Writer(tmp_path / "t", [field(1, "code", "string"), field(2, "status", "string")])
    schema = pa.schema([arrow_field(1, "code", pa.string()), arrow_field(2, "status", pa.string())])
    table.commit(data := table.file(pa.table([["07", "7", "x", "8"], ["ok", "sad", "?", "happy"]], schema=schema)))
    table.commit(table.positions([(data["file_path"], 2)]))
    table.commit(table.file(pa.table([["07"]], schema=schema.remove(1)), content=2, equality_ids=[1]))
    db.execute(f"{MOOD}; ATTACH TABLE t (code int, status mood) '{tmp_path}/t'")
    for connection in (db, direct):
        assert connection.execute("SELECT * FROM t WHERE code = 7 AND status < 'happy'").fetchall() == [(7, "sad")]
    past = "SELECT * FROM t AT (SNAPSHOT => 2) WHERE code = 7"
    assert db.execute(f"{past} ORDER BY status").fetchall() == [(7, "sad"), (7, "ok")]
    db.execute("DROP TYPE mood CASCADE")
    assert wait_until(lambda: answer(db, past).rows) == [(b"7",), (b"7",)]


def test_copies_hold_converted_values(db, direct, tmp_path):
    write(tmp_path / "a.parquet", {"n": [f"{n:05}.005" for n in range(2000)], "status": ["ok", "sad"] * 1000})
    db.execute(f"{MOOD}; ATTACH TABLE t (n numeric(8,2), status mood) '{tmp_path}'")
    sql = "SELECT status, sum(n) FROM t GROUP BY 1 ORDER BY 1"

    def is_cached():
        assert db.execute(sql).fetchall() == [("sad", 1000010), ("ok", 999010)]
        return "cached columns" in explain(db, sql)

    wait_until(lambda: is_cached() or not direct.execute("SELECT pg_sleep(0.45)"))
    assert is_cached()
    db.execute("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'")
    assert failure(db, sql).sqlstate == "22P02"


def test_a_join_skips_uuid_partitions(db, tmp_path):
    tenants = [uuid.UUID(int=n * 7**44) for n in (1, 2, 3)]
    for tenant in tenants:
        write(tmp_path / f"tenant={tenant.hex.upper()}/a.parquet", {"n": range(500)})
    db.execute(f"ATTACH TABLE t (tenant uuid, n) '{tmp_path}'")
    db.execute(f"CREATE TABLE chosen AS SELECT '{tenants[1]}'::uuid AS tenant; ANALYZE chosen")
    sql = "SELECT tenant, count(*) FROM t JOIN chosen USING (tenant) GROUP BY 1"
    assert "Files Read: 1" in explain(db, sql, "ANALYZE")
    assert db.execute(sql).fetchall() == [(tenants[1], 500)]


def test_types_that_are_refused(db, login, sales):
    db.execute(f"{MOOD}; CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TYPE pair AS (a int)")
    for column, reason in (
        ("id positive", "user's code"),
        ("note pair", "cannot check"),
        ("id uuid", "cannot be read"),
    ):
        error = failure(db, f"ATTACH TABLE t ({column}) '{sales}'")
        assert (error.sqlstate, reason in str(error)) == ("42804", True)
    db.execute("REVOKE USAGE ON TYPE mood FROM PUBLIC")
    error = failure(login("pgmoor_admin"), f"ATTACH TABLE t (note mood) '{sales}'")
    assert "permission denied for type" in str(error)


@pytest.mark.parametrize(
    "barrier",
    [
        "CREATE VIEW mine WITH (security_barrier = on) AS SELECT * FROM t WHERE who = current_user",
        "CREATE VIEW v AS TABLE t; CREATE VIEW mine WITH (security_barrier) AS SELECT n FROM v WHERE who = user",
        "CREATE TABLE mine (n int); ALTER TABLE mine ENABLE ROW LEVEL SECURITY; ALTER TABLE t INHERIT mine",
    ],
)
def test_an_error_quotes_no_value_from_behind_a_barrier(db, direct, tmp_path, barrier):
    path = write(tmp_path / "a.parquet", {"who": ["ann", "bob"], "n": ["1", "private"]})
    db.execute(f"ATTACH TABLE t (who, n int) '{path}'")
    assert "private" in str(failure(direct, "TABLE t"))
    db.execute(barrier)
    for connection in db, direct:
        error = failure(connection, "SELECT n FROM mine")
        assert error.sqlstate == "22P02" and "private" not in str(error)
