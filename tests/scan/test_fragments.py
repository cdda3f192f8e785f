"""PostgreSQL gets a partial plan's rows at any size, nobody else gets them, and the server's log does not."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.lake import write
from support.oracle import Twins, answer, explain, level, unordered
from support.servers import fresh_name, wait_until

ROWS = r"""
CREATE TABLE odd AS SELECT id::int, t, ARRAY[t, NULL] AS a, date '2020-02-01' + id::int AS d, nullif(id, 3) > 4 AS b,
    (ARRAY['NaN', '-0', '-Infinity', '1e-300', id / 3::float8])[id % 6] AS f, (nullif(id, 2) / -8.0)::numeric(5,3) AS n
FROM unnest(ARRAY['', 'NULL', NULL, E'\x01', '"', '\', '{a,b}', ' é ', '漢', 'lakevalue']) WITH ORDINALITY u (t, id);
CREATE TABLE controls AS SELECT id, string_agg(chr(c), '') AS t FROM generate_series(1, 2) id, generate_series(1, 32) c
GROUP BY id UNION ALL SELECT 3, NULL;
CREATE TABLE big AS SELECT id, repeat(md5(id::text), 8) AS t FROM generate_series(1, 24000) id;
CREATE FUNCTION same(anyelement) RETURNS anyelement LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
CREATE FUNCTION size(text) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN octet_length($1); END';
CREATE TABLE sink (id int, t text)"""
# A volatile function keeps its step in PostgreSQL.
ODD = "(SELECT DISTINCT * FROM odd) o"
BIG = "(SELECT DISTINCT * FROM big) b"
SMALL_QUERY = f"SELECT id, t FROM {ODD} ORDER BY same(id)"
BIG_QUERY = f"SELECT id, right(t, same(3)) FROM {BIG} ORDER BY same(id)"
# Errors would show parameters, so even the smallest fragment goes through the endpoint.
THROUGH_ENDPOINT = "SET log_parameter_max_length_on_error = 1"


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    made = Twins(moor, tmp_path_factory.mktemp("fragments"), ROWS, ["odd", "big", "controls"], row_group_size=10_000)
    yield made
    made.drop()


@pytest.fixture
def pair(twins):
    plain, moored = twins.session()
    with plain, moored:
        yield plain, moored
    wait_until(lambda: not spools(twins.moor))
    assert "Traceback" not in twins.moor.log.read_text()


def spools(moor):
    return list(moor.home.glob("tmp/*/fragment-*"))


def agree(pair, *statements):
    for sql in statements:
        expected = answer(pair[0], sql)
        assert answer(pair[1], sql) == expected, sql
    return expected


def copied(connection, sql):
    with connection.cursor().copy(f"COPY ({sql}) TO STDOUT") as copy:
        return b"".join(copy)


def uses_endpoint(connection, sql):
    plan = explain(connection, sql, "ANALYZE")
    assert "Pushdown: partial" in plan
    return bool(re.search(r'Foreign Scan on "?fragments', plan))


@pytest.mark.parametrize(
    "setting",
    [
        "array_nulls = off",
        "DateStyle = German; SET extra_float_digits = -3",
        "client_encoding = LATIN1",
        "quote_all_identifiers = on",
        "standard_conforming_strings = off",
        "plan_cache_mode = force_generic_plan; SET default_transaction_read_only = on",
    ],
)
def test_awkward_values_cross_either_way(pair, setting, cluster):
    if setting.startswith("standard_conforming_strings") and cluster.major >= 19:
        pytest.skip("PostgreSQL 19 no longer has this setting")
    shown = "t" if "encoding" not in setting else "md5(same(t))"
    sql = f"SELECT id, {shown}, md5(same(a)::text), f, d, b, n FROM {ODD} ORDER BY same(id)"
    for connection in pair:
        connection.execute(f"SET {setting}")
    for through_endpoint in ("encoding" in setting, True):
        assert uses_endpoint(pair[1], sql) == through_endpoint
        assert len(agree(pair, sql).rows) == 10
        assert copied(pair[1], sql) == copied(pair[0], sql)
        pair[1].execute(THROUGH_ENDPOINT)


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT sum(same(1)) FROM {ODD}",
        *(f"SELECT same(t) FROM (SELECT DISTINCT t FROM odd WHERE id = {id}) o" for id in (1, 2, 3)),
        "SELECT id, t FROM (SELECT DISTINCT * FROM controls) c ORDER BY same(id)",
        "SELECT same(id), length(same(t)) FROM (SELECT * FROM big ORDER BY id LIMIT 30000) b",  # a chunk at a time
        f"SELECT g, (SELECT max(same(t)) FROM {ODD} WHERE same(id) < g) FROM generate_series(1, 4) g",
        f"SELECT o.id, length(b.t) FROM {ODD} JOIN {BIG} ON same(o.id) = b.id AND b.id < 3 ORDER BY 1",
        f"SELECT o.id, p.id FROM {ODD}, (SELECT DISTINCT id FROM odd) p WHERE same(o.id - p.id) = 7 ORDER BY 1",
    ],
)
def test_rescans_batches_and_several_fragments(pair, sql):
    pair[1].execute(f"{THROUGH_ENDPOINT}; SET enable_material = off")
    assert uses_endpoint(pair[1], sql)
    assert agree(pair, sql).rows


def test_the_planner_knows_the_size_and_explain_shows_no_token(pair):
    assert len(agree(pair, BIG_QUERY).rows) == 24000
    assert answer(pair[1], BIG_QUERY, binary=True) == answer(pair[0], BIG_QUERY, binary=True)
    plan = explain(pair[1], BIG_QUERY, "(ANALYZE, VERBOSE)")
    assert re.search(r"Limit  \(cost=\S+ rows=24000 ", plan)
    document = pair[1].execute(f"EXPLAIN (ANALYZE, VERBOSE, FORMAT JSON) {BIG_QUERY}").fetchone()
    for shown in (plan, str(document)):
        assert "pgmoor.fragments" in shown
        assert not re.search("[0-9a-f]{32}'", shown)


def test_more_than_parameters_could_hold_in_little_memory(db, moor, tmp_path):
    ids = pa.array(range(1400))
    write(tmp_path / "wide.parquet", {"id": ids, "t": pc.binary_repeat(pa.array(["x"] * 1400), 100_000)})
    db.execute(f"ATTACH TABLE wide '{tmp_path}/wide.parquet'")
    db.execute("CREATE FUNCTION size(text) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN octet_length($1); END'")
    sql = "SELECT sum(size(t)) FROM (SELECT t FROM wide LIMIT 2000) w"
    with db.transaction():
        db.execute(f"SET TRANSACTION READ ONLY; DECLARE c CURSOR FOR {sql}")
        assert sum(spool.stat().st_size for spool in spools(moor)) > 128 << 20
        assert db.execute("FETCH c").fetchall() == [(140_000_000,)]
        pid, xid = db.execute("SELECT pg_backend_pid(), pg_current_xact_id_if_assigned()").fetchone()
        assert xid is None
    if sys.platform == "linux":
        peak_kb = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
        assert int(peak_kb) < 100_000


def test_a_look_up_takes_keys_of_any_size(pair):
    rows = "(SELECT id, repeat(t, 300) || id AS t FROM big WHERE id < 500) b"
    sql = f'SELECT id % 7, sum(size(t) * id), right(max(t COLLATE "sv-x-icu"), 9) FROM {rows} GROUP BY 1'
    assert unordered(answer(pair[1], sql)) == unordered(answer(pair[0], sql))
    plan = explain(pair[1], sql)  # which would show a lost gamble
    assert "Pushdown: full" in plan
    assert "Looked Up in PostgreSQL: size(text); sv-x-icu" in plan
    listed = pair[1].execute("SELECT level FROM pgmoor.stat_statements WHERE query LIKE 'SELECT id %sum(size(t)%'")
    assert listed.fetchall() == [("full",)]


def test_a_zero_byte_cuts_no_chunk_short(db, tmp_path):
    write(tmp_path / "t.parquet", {"t": ["a", "b\0c", "d"]})
    db.execute(f"ATTACH TABLE t '{tmp_path}/t.parquet'")
    sql = "SELECT t FROM (SELECT DISTINCT t FROM t) d WHERE random() < 2"
    as_parameters = unordered(answer(db, sql))
    db.execute(THROUGH_ENDPOINT)
    assert unordered(answer(db, sql)) == as_parameters


@pytest.mark.parametrize("order", ["", "ORDER BY same(id)"])
def test_a_late_error_is_postgresqls(pair, order):
    sql = f"SELECT same(q), t FROM (SELECT id, 1 / (id - 23999) AS q, t FROM big LIMIT 30000) b {order}"
    pair[1].execute(THROUGH_ENDPOINT)
    assert level(pair[1], sql) == "partial"
    with pytest.raises(psycopg.errors.DivisionByZero, match=r"^division by zero"):
        pair[1].execute(sql)


def test_cursors_outlive_savepoints_and_commit(pair, moor):
    sql = "SELECT same(id), right(t, same(3)) FROM (SELECT * FROM big ORDER BY id LIMIT 30000) b"
    agree(pair, "BEGIN", f"DECLARE gone CURSOR FOR {sql}", "CLOSE gone")
    agree(pair, f"DECLARE c SCROLL CURSOR FOR {sql}", f"DECLARE held SCROLL CURSOR WITH HOLD FOR {sql}")
    assert len(spools(moor)) == 2
    agree(pair, "SAVEPOINT s", "FETCH 2 c", "SELECT 1 / 0", "ROLLBACK TO s", "MOVE 20000 c", "FETCH 2 c")
    agree(pair, "MOVE ABSOLUTE 0 c", "FETCH 2 c", "FETCH 2 held", "COMMIT")
    wait_until(lambda: not spools(moor))
    assert agree(pair, "FETCH LAST held", "FETCH BACKWARD 2 held").rows


def test_a_spool_goes_with_its_statement(pair, moor):
    agree(pair, "BEGIN", BIG_QUERY, f"INSERT INTO sink {BIG_QUERY}", f"CREATE TABLE made AS {BIG_QUERY}")
    assert agree(pair, "TABLE sink", "TABLE made").rows
    assert not spools(moor)
    agree(pair, "ROLLBACK")


def test_timeouts_and_cancels_end_the_statement(pair, moor):
    moored = pair[1]
    slow = f'SELECT count(pg_sleep(same(1))::text), max(t COLLATE "C") FROM {BIG}'
    moored.execute("SET statement_timeout = 300")
    assert answer(moored, slow).sqlstate == "57014"
    moored.execute("RESET statement_timeout")
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(answer, moored, slow)
        asleep = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        wait_until(lambda: pair[0].execute(asleep).fetchall() and spools(moor))
        moored.cancel_safe()
        assert running.result().sqlstate == "57014"
    assert agree(pair, SMALL_QUERY).rows


def test_a_token_is_of_no_use_to_another_session(pair, twins, cluster):
    moored = pair[1]
    read = "SELECT separator, chunk FROM pgmoor.fragments WHERE token = $1"
    before = cluster.log.stat().st_size
    moored.execute("BEGIN; SET LOCAL log_min_messages = warning; SET LOCAL log_statement = 'all'")
    moored.execute(f"DECLARE c CURSOR FOR {SMALL_QUERY}")
    (token,) = set(re.findall("fragment-[0-9a-f]{32}", cluster.log.read_bytes()[before:].decode()))
    (pid,) = moored.execute("SELECT pg_backend_pid()").fetchone()
    with psycopg.connect(twins.moor.direct_url, autocommit=True) as other:
        other.execute(f"SET postgres_fdw.application_name = 'pgmoor {pid}'")
        assert answer(other, read, [token]).sqlstate == "42501"
    assert answer(twins.direct, read, [token]).sqlstate == "42501"
    assert answer(twins.direct, "TABLE pgmoor.fragments").sqlstate == "0A000"
    assert len(moored.execute("FETCH ALL c").fetchall()) == 10
    moored.execute("COMMIT")
    assert answer(moored, read, [token]).sqlstate == "42501"


@pytest.mark.parametrize(
    ("setting", "through_endpoint"),
    [
        ("log_statement = 'all'", True),
        ("log_min_duration_statement = 0", True),
        ("log_transaction_sample_rate = 1", True),
        ("log_parameter_max_length_on_error = -1", True),
        ("log_statement = 'all'; SET log_parameter_max_length = 0", False),
        ("log_statement = 'none'", False),
    ],
)
def test_the_log_shows_no_rows_of_a_role_without_grants(pair, twins, cluster, setting, through_endpoint):
    moored, role = pair[1], fresh_name("reader")
    moored.execute(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA {twins.schemas[1]} TO {role}")
    moored.execute(f"GRANT SELECT ON odd TO {role}; GRANT INSERT ON sink TO {role}")
    moored.execute(f"SET log_min_messages = warning; SET log_min_error_statement = error; SET {setting}")
    moored.execute(f"SET ROLE {role}")
    before = cluster.log.stat().st_size
    assert uses_endpoint(moored, SMALL_QUERY) == through_endpoint
    looked_up = "SELECT sum(size(t)) FROM odd"
    assert "Looked Up" in explain(moored, looked_up)
    failing = f"SELECT t, 1 / same(id - 5) FROM {ODD}"
    agree(pair, SMALL_QUERY, f"SELECT same(t) FROM {ODD} WHERE same(id) = 10", looked_up, failing)
    agree(pair, "BEGIN", f"INSERT INTO sink {SMALL_QUERY}", "ROLLBACK")
    with pytest.raises(psycopg.errors.DivisionByZero):
        copied(moored, failing)
    logged = cluster.log.read_bytes()[before:]
    assert b"division by zero" in logged
    assert b"lakevalue" not in logged
    assert b"lakevalue".hex().encode() not in logged


def test_each_gateway_serves_its_own_clients_and_none_needs_the_way_back(start_moor, tmp_path):
    first = start_moor()
    second = start_moor(first.direct_url)
    write(tmp_path / "t.parquet", {"id": [2, 1, 1], "t": ["é", None, None]})
    sql = "SELECT id, t FROM (SELECT DISTINCT * FROM t) o ORDER BY id + random() / 2"
    one, two = (psycopg.connect(moor.url, autocommit=True, prepare_threshold=None) for moor in (first, second))
    with one, two:
        one.execute(f"ATTACH TABLE t '{tmp_path}/t.parquet'")
        wait_until(lambda: level(two, sql))
        for connection in (one, two):
            connection.execute(THROUGH_ENDPOINT)
            assert uses_endpoint(connection, sql)
        two.execute("ALTER USER MAPPING FOR PUBLIC SERVER pgmoor OPTIONS (SET password 'not the one')")
        two.execute("SET array_nulls = off")
        with two.transaction():
            assert two.execute(sql).fetchall() == [(1, None), (2, "é")]
            assert not uses_endpoint(two, sql)
            assert copied(two, sql).decode() == "1\t\\N\n2\té\n"
            two.execute("RESET array_nulls; SET client_encoding = LATIN1")
            assert two.execute(sql).fetchall() == [(1, None), (2, "é")]
