"""COPY ... TO a lake location, through the gateway. PostgreSQL and the formats' own readers are the judges."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psutil
import psycopg
import pyarrow as pa
import pytest
from support.formats.exported import read_back
from support.lake import write
from support.oracle import answer, level
from support.servers import fresh_name, wait_until

TYPES = """
CREATE TABLE typed (id int, b bool, s int2, l int8, f float4, d float8, n numeric(12,2), wide numeric(38,10),
    free numeric, "te xt" text, c char(3), y bytea, day date, t time, ts timestamp, tz timestamptz, u uuid, j jsonb,
    ints int[], words text[], amounts numeric(5,1)[], days date[]);
INSERT INTO typed VALUES
    (1, true, -32768, 9223372036854775807, 0.1, 1e-300, -1234567890.12, 1234567890123456789012345678.0123456789, 1.50,
     E'é,"\\n\\\\', 'a', '\\x00ff', '0001-01-01', '23:59:59.999999', '1969-12-31 23:59:59.999999',
     '2024-03-10 07:00+00', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": [1, null]}', '{1,NULL}',
     '{"a,b",NULL,"NULL",""}', '{1.5}', '{2024-02-29}'),
    (2, false, 0, 0, 'Infinity', -0.0, 0, 0, -20.25, '', '', '', '9999-12-31', '00:00', '2000-01-01', '1900-01-01+00',
     '00000000-0000-0000-0000-000000000000', '[]', '{}', '{}', '{}', '{NULL}');
INSERT INTO typed (id) VALUES (3)
"""


def refusal(db, sql):
    with pytest.raises(psycopg.Error) as raised:
        db.execute(sql)
    return raised.value.sqlstate, raised.value.diag.message_primary


@pytest.mark.parametrize("format", ["parquet", "iceberg", "delta"])
def test_every_type_reads_back_equal_and_attaches_again(db, tmp_path, format):
    db.execute(TYPES)
    assert db.execute(f"COPY typed TO '{tmp_path}/out' (FORMAT {format})").statusmessage == "COPY 3"
    as_text = {"j", "t"} if format == "iceberg" else {"j", "t", "u"}
    names = [column.name for column in db.execute("TABLE typed").description]
    selected = ", ".join(f'"{name}"' + "::text" * (name in as_text) for name in names)
    expected = db.execute(f"SELECT {selected} FROM typed ORDER BY id", binary=True).fetchall()
    assert read_back(format, tmp_path / "out") == expected

    db.execute(f"ATTACH TABLE again '{tmp_path}/out'")
    as_texts = "SELECT " + ", ".join(f'"{name}"::text' for name in names if name != "c") + " FROM {} ORDER BY id"
    assert db.execute(as_texts.format("again")).fetchall() == db.execute(as_texts.format("typed")).fetchall()
    db.execute(f"COPY again TO '{tmp_path}/out' (FORMAT {format}, MODE append)")
    assert read_back(format, tmp_path / "out") == [row for row in expected for _ in range(2)]


@pytest.mark.parametrize("pushdown", ["full", "partial", "scan"])
def test_lake_and_uncommitted_rows_at_each_level(db, tmp_path, pushdown):
    lake = tmp_path / "lake.parquet"
    rows = "SELECT i, i % 7 AS k, (i / 8.0)::numeric(9,3) AS n, date '2020-01-01' + i % 900 AS day"
    db.execute(f"COPY ({rows} FROM generate_series(1, 20000) i) TO '{lake}' (FORMAT parquet)")
    db.execute(f"ATTACH TABLE lake '{lake}'; CREATE TABLE names (k int, name text); SET pgmoor.pushdown = {pushdown}")
    user = "CREATE FUNCTION own(int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN $1; END'"
    db.execute(user)
    first = "own(i)" if pushdown == "partial" else "i"
    query = f"SELECT {first} AS i, name, max(day) AS day, sum(n) AS n FROM lake JOIN names USING (k) GROUP BY lake.i, 2"
    with db.transaction(force_rollback=True):
        db.execute("INSERT INTO names VALUES (1, 'one'), (2, NULL)")
        assert level(db, query) == {"scan": "table-scan"}.get(pushdown, pushdown)
        db.execute(f"COPY ({query}) TO 'file://{tmp_path}/out.parquet'")
        expected = db.execute(
            f"WITH lake AS ({rows} FROM generate_series(1, 20000) i) SELECT * FROM ({query}) q ORDER BY 1"
        ).fetchall()
    assert len(expected) > 5000
    assert read_back("parquet", tmp_path / "out.parquet") == expected


def test_csv_is_postgresqls_own(db, direct, tmp_path):
    db.execute(TYPES)
    db.execute(f"COPY typed TO 'file://{tmp_path}/out.csv' (DELIMITER ';')")
    with direct.cursor().copy("COPY typed TO STDOUT (FORMAT csv, HEADER, DELIMITER ';')") as copy:
        assert (tmp_path / "out.csv").read_bytes() == b"".join(copy)


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_partition_values_attach_again(db, tmp_path, format):
    query = "SELECT n::int, k FROM unnest(ARRAY['', NULL, 'NULL', 'a/b=%41 é', '..']) WITH ORDINALITY t(k, n)"
    db.execute(f"COPY ({query}) TO '{tmp_path}/out' (FORMAT {format}, PARTITION_BY (k))")
    db.execute(f"ATTACH TABLE again '{tmp_path}/out'")
    assert db.execute("SELECT n, k FROM again ORDER BY n").fetchall() == db.execute(query).fetchall()


def test_engine_values_that_need_care(db, tmp_path):
    times = pa.array([0, 2**31 - 1], pa.int32()).cast(pa.date32())
    db.execute(f"ATTACH TABLE lake '{write(tmp_path / 'lake.parquet', {'i': [1, 2], 'day': times})}'")
    copy = f"COPY ({{}}) TO '{tmp_path}/out' (FORMAT parquet, MODE overwrite)"
    assert 'column "day" holds an infinite date' in refusal(db, copy.format("TABLE lake"))[1]
    assert refusal(db, copy.format("DELETE FROM lake RETURNING *"))[0] == "25006"
    query = "SELECT i, NULL::date AS nothing, interval '1 mon 2 s' AS span, i / 3.0 AS third FROM lake"
    db.execute(copy.format(query))
    expected = db.execute(f"SELECT i, nothing, span::text, third FROM ({query}) q ORDER BY 1").fetchall()
    assert read_back("parquet", tmp_path / "out") == expected
    db.execute("SET statement_timeout = 1000")
    assert refusal(db, copy.format("SELECT generate_series(1, 2000000000)"))[0] == "57014"
    assert read_back("parquet", tmp_path / "out") == expected


def test_postgresqls_own_copy_is_left_alone(db, direct):
    db.execute("CREATE TABLE partition_by (connection text, mode text)")
    with db.cursor().copy("COPY partition_by (connection, mode) FROM STDIN WHERE connection = ('a')") as copy:
        copy.write("a\thttp://b\n")
    file = db.execute("SHOW data_directory").fetchone()[0] + f"/{fresh_name('own')}.parquet"
    query = "SELECT * FROM partition_by WHERE mode SIMILAR TO 'http://%'"
    for options in ("", "(FORMAT csv, FORCE_QUOTE *)", "(FORMAT binary)", "(FORMAT nonsense)", "CSV HEADER"):
        outcomes = []
        for connection in (db, direct):
            outcomes.append(answer(connection, f"COPY ({query}) TO '{file}' {options}"))
            outcomes.append(direct.execute("SELECT pg_read_binary_file(%s)", [file]).fetchone())
        assert outcomes[:2] == outcomes[2:]


def test_session_styles_and_encodings_change_nothing(db, tmp_path):
    query = "SELECT 0.1::float8 + 0.2, date '2024-02-03' AS d, bytea '\\x5c00' AS b, 'é' AS é, NULL::text AS nothing"
    expected = db.execute(query).fetchall()
    db.execute("SET DateStyle = German; SET extra_float_digits = -5; SET bytea_output = escape")
    db.execute("SET client_encoding = LATIN1")
    db.execute(f"COPY ({query}) TO '{tmp_path}/a.parquet' (FORMAT parquet)", prepare=True)
    assert read_back("parquet", tmp_path / "a.parquet") == expected
    assert refusal(db, f"COPY (SELECT ARRAY[0.1::float8] a) TO '{tmp_path}/b' (FORMAT parquet)")[0] == "0A000"


def test_archiving_deletes_only_what_was_written(db, tmp_path):
    db.execute("CREATE TABLE hot AS SELECT i, i::numeric AS n FROM generate_series(1, 100) i")
    db.execute("UPDATE hot SET n = 'NaN' WHERE i = 50")
    move = f"COPY (DELETE FROM hot WHERE i <= {{}} RETURNING *) TO '{tmp_path}/cold' (FORMAT parquet, MODE append)"
    state, message = refusal(db, move.format(60))
    assert state == "22000" and 'column "n"' in message
    assert db.execute(move.format(40)).rowcount == 40
    assert read_back("parquet", tmp_path / "cold") == [(i, Decimal(i)) for i in range(1, 41)]
    assert db.execute("SELECT count(*), min(i) FROM hot").fetchone() == (60, 41)


@pytest.mark.parametrize(
    ("statement", "sqlstate"),
    [
        ("(SELECT 1 a, 2 a) TO '{}' (FORMAT parquet)", "42701"),
        ("(SELECT) TO '{}' (FORMAT parquet)", "22023"),
        ("(SELECT 1 a, 2 b) TO '{}' (FORMAT parquet, PARTITION_BY (c))", "42703"),
        ("(SELECT 1 a) TO '{}' (FORMAT parquet, HEADER)", "22023"),
        ("(SELECT 1 a) TO '{}' (FORMAT parquet, MODE merge)", "42601"),
        ("(SELECT 1 a) TO '{}' (FORMAT delta, PARTITION_BY (bucket(4, a)))", "22023"),
        ("(SELECT 1 a) TO '{}' (FORMAT iceberg, PARTITION_BY (bucket(0, a)))", "22023"),
        ("(SELECT 1 a) TO '{}' (FORMAT iceberg, PARTITION_BY (week(a)))", "42601"),
        ("(SELECT now() a) TO '{}' (FORMAT iceberg, PARTITION_BY (year(a), day(a)))", "22023"),
        ("(SELECT 1 a) TO 'iceberg://a/b' (FORMAT delta)", "22023"),
        ("(SELECT 1 a) TO '{}' (FORMAT parquet, FORMAT delta)", "42601"),
        ("(SELECT 1 a) TO 'file://{}'", "22023"),
        ("(SELECT 1 a; SELECT 2) TO '{}' (FORMAT parquet)", "42601"),
        ("(SELECT 1 / (5000 - i) FROM generate_series(1, 9000) i) TO '{}' (FORMAT parquet)", "22012"),
        ("nowhere TO '{}' (FORMAT parquet)", "42P01"),
        ("nowhere FROM '{}' (FORMAT parquet)", "42601"),
    ],
)
def test_refusals_leave_nothing(db, tmp_path, statement, sqlstate):
    assert refusal(db, "COPY " + statement.format(tmp_path / "out"))[0] == sqlstate
    assert not list(tmp_path.iterdir())


def _writers(moor):
    children = psutil.Process(moor.process.pid).children()
    return [child for child in children if child.status() != "zombie" and "pgmoor.export.worker" in child.cmdline()]


@pytest.mark.parametrize(
    ("format", "kill"), [("iceberg", True), ("delta", True), ("parquet", True), ("parquet", False)]
)
def test_a_writer_stopped_half_way_leaves_the_table(moor, db, direct, tmp_path, format, kill):
    out = tmp_path / "out"
    copy = f"COPY ({{}}) TO '{out}' (FORMAT {format}, PARTITION_BY (k), MODE overwrite)"
    db.execute(copy.format("SELECT 'old' AS v, 7 AS k"))
    before = {path for path in out.rglob("*") if path.is_file()}
    endless = "SELECT repeat('x', 20000) AS v, generate_series(1, 2000000000) % 203 AS k"  # some files close early
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(refusal, db, copy.format(endless))
        try:
            wait_until(lambda: {path for path in out.rglob("[!.]*") if path.is_file()} - before, 20)
        finally:
            _writers(moor)[0].kill() if kill else db.cancel_safe()
        assert outcome.result()[0] == ("58000" if kill else "57014")
    assert read_back(format, out) == [("old", 7)]
    assert kill or {path for path in out.rglob("*") if path.is_file()} == before
    assert not _writers(moor)
    assert db.execute("SELECT 1").fetchone() == (1,)


def test_object_storage_grants_and_secrets(moor, cluster, db, schema, s3, tmp_path):
    s3.reset()
    role, prefix = fresh_name("role"), fresh_name("export")
    db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'; CREATE TABLE private (a int)")
    query = "(SELECT i, 'a/b ' || i % 2 AS k FROM generate_series(1, 4) i)"

    def copy(format, more=""):
        return f"COPY {query} TO '{s3.url(prefix)}/{format}' (FORMAT {format}{more}, CONNECTION ({s3.connection}))"

    with psycopg.connect(moor.url_for(role, "pw"), autocommit=True) as user:
        assert refusal(user, copy("parquet")) == ("42501", "permission denied to write to a lake location")
        db.execute(f"GRANT pgmoor_writer TO {role}; GRANT USAGE ON SCHEMA {schema} TO {role}")
        assert refusal(user, f"COPY {query} TO '{tmp_path}/x' (FORMAT parquet)")[0] == "42501"
        assert refusal(user, copy("parquet").replace(query, f"{schema}.private"))[0] == "42501"
        assert refusal(user, copy("parquet").replace(s3.secret, "wrong"))[0] in ("28000", "42501")
        for mistake in (
            ("COPY", "COPPY"),
            ("COPY", "EXPLAIN COPY"),
            (" i) ", " i "),
            (" TO ", " FROM "),
            ("i,", "i,,"),
        ):
            assert refusal(user, copy("parquet").replace(*mistake, 1))[0] == "42601"
        for format in ("parquet", "iceberg", "delta"):
            user.execute(copy(format, ", PARTITION_BY (k)"))
            user.execute(copy(format, ", MODE append"), prepare=True)
            db.execute(f"ATTACH TABLE {format} '{s3.url(prefix)}/{format}' CONNECTION = ({s3.connection})")
            expected = db.execute(f"{query} UNION ALL {query} ORDER BY 1").fetchall()
            assert db.execute(f"SELECT i, k FROM {format} ORDER BY 1").fetchall() == expected
    assert s3.secret not in cluster.log.read_text() + moor.log.read_text()


def test_uuids_and_times_come_back_from_parquet(db, direct, tmp_path):
    rows = """SELECT * FROM (VALUES (md5('')::uuid, time '24:00', ARRAY[md5('a')::uuid, NULL], ARRAY[time '1:02:03.5']),
        (md5('b')::uuid, '09:00', NULL, '{}'), (NULL, NULL, '{}', NULL)) v(u, t, us, ts)"""
    append = f"TO '{tmp_path}/out' (FORMAT parquet, MODE append)"
    for _ in range(2):
        db.execute(f"COPY ({rows}) {append}")
    db.execute(f"ATTACH TABLE t '{tmp_path}/out'")
    direct.execute(f"CREATE TEMP TABLE t AS {rows} UNION ALL {rows}")
    for query in ("TABLE t ORDER BY u", "SELECT u FROM t WHERE u = md5('b')::uuid AND t < '10:00'"):
        assert answer(db, query) == answer(direct, query)
    wrong = f"COPY (SELECT 'x' AS u, t, us, ts FROM ({rows}) r) {append}"
    assert refusal(db, wrong) == ("42804", 'column "u" is of type uuid in the existing table, and string in the query')
