"""Through a real postgres_fdw, against the same rows in ordinary tables."""

import socket
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.servers import wait_until

from pgmoor.engine.errors import EngineError
from pgmoor.engine.jobs import DataRows
from pgmoor.scan import explain, pushdown, query
from pgmoor.scan.explain import pushdown_sql

ODD = '"odd ""name"" from"'
SLOW = "SELECT count(*) FROM big WHERE md5(initcap(repeat(note, 20000))) = ''"


def outcome(connection, sql):
    try:
        return connection.execute(sql).fetchall()
    except psycopg.Error as error:
        return error.sqlstate, error.diag.message_primary


def remote_sql(connection, sql):
    lines = (line.strip() for (line,) in connection.execute(f"EXPLAIN VERBOSE {sql}"))
    return [line.removeprefix("Remote SQL: ") for line in lines if line.startswith("Remote SQL: ")]


@pytest.mark.parametrize(
    "sql",
    [
        "TABLE small",
        "SELECT s FROM small s",
        "SELECT count(*) FROM big",
        "SELECT md5(string_agg(big::text, '')) FROM big",
        "SELECT count(*), sum(id / 2) FROM big WHERE k = 3",
        "SELECT count(*) FROM big WHERE id <= 100000",  # ends exactly with a FETCH
        "SELECT count(*) FROM big WHERE id < 0",
        "SELECT count(*) FROM big WHERE md5(note) < '8'",
        "SELECT id FROM big WHERE md5(note) < '01' AND k = 2 AND id > 100000",
        "SELECT id FROM big WHERE md5(id::text) = md5('120001')",
        "SELECT id, note FROM big LIMIT 3 OFFSET 70000",
        "SELECT id FROM big WHERE md5(note) < '8' LIMIT 3 OFFSET 40000",
        "SELECT id FROM big WHERE md5(note) < '8' LIMIT 0",
        "SELECT id FROM small LIMIT NULL OFFSET 3",
        f"SELECT id FROM small WHERE {ODD} < 'b'",  # the database's collation, not byte order
        f"SELECT id FROM small WHERE {ODD} = E'it''s 100% \\\\ $1 é'",
        f"SELECT flag FROM small WHERE {ODD} IS DISTINCT FROM 'a' AND (price / 3 > 0.4 OR day + 1 = '2000-01-01')",
        "SELECT id FROM small WHERE flag AND list[1] = ANY (ARRAY[1, id])",
        "SELECT id FROM small FOR UPDATE",
        "SELECT id, (SELECT count(*) FROM big b WHERE b.k = s.id AND b.id < 50) FROM small s",
        f"SELECT id, (SELECT count(*) FROM small t WHERE t.{ODD} < s.{ODD} AND t.id <> s.id) FROM small s",
        "SELECT s.id, count(*) FROM small s JOIN big b ON b.k = s.id GROUP BY 1 ORDER BY 1",
        "SELECT count(*) FROM big WHERE 10 / (id - 110000) > 0",
        "SELECT count(*) FROM big WHERE id * id > 0",
        "SELECT count(*) FROM big WHERE note::int > 0",
    ],
)
def test_same_answer(lake, plain, sql):
    plain.execute("SET synchronize_seqscans = off")
    assert outcome(lake, sql) == outcome(plain, sql)


@settings(max_examples=15)
@given(st.integers(0, 70_000), st.integers(0, 70_000), st.sampled_from(["k < 5", "ascii(quote_ident(note)) > 50"]))
def test_any_window(lake, plain, limit, offset, condition):
    sql = (
        f"SELECT count(*), min(id), max(id) FROM (SELECT id FROM big WHERE {condition} LIMIT {limit} OFFSET {offset}) t"
    )
    assert outcome(lake, sql) == outcome(plain, sql)


@pytest.mark.parametrize("arguments", ["2, 3, 1", "NULL, 3, 1", "2, NULL, NULL", "-1, 3, 1", "2, 3, -1"])
def test_parameters(lake, plain, arguments):
    for connection in (lake, plain):
        connection.execute("SET plan_cache_mode = force_generic_plan")
        connection.execute("PREPARE p(int8, int, int8) AS SELECT id FROM big WHERE k = $2 LIMIT $1 OFFSET $3")
    assert outcome(lake, f"EXECUTE p({arguments})") == outcome(plain, f"EXECUTE p({arguments})")


def test_only_columns_filters_and_limits_are_shipped(lake):
    shipped = remote_sql(lake, "SELECT k, sum(b.id) FROM big b JOIN small s ON k = s.id GROUP BY 1 ORDER BY 1")
    assert len(shipped) == 2
    assert not any(word in sql for sql in shipped for word in ("JOIN", "GROUP", "ORDER"))
    assert remote_sql(lake, "SELECT id FROM big WHERE k = 1 LIMIT 5")[0].endswith("= 1)) LIMIT 5::bigint")
    assert "rows=120001 " in lake.execute("EXPLAIN TABLE big").fetchone()[0]


def test_a_join_does_not_rescan(lake):
    assert "$1" not in remote_sql(lake, "SELECT * FROM plain.small s JOIN big b USING (id)")[0]


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT * FROM small ORDER BY {ODD} DESC",
        "SELECT count(*) FROM big",
        "SELECT k, sum(id / 2), avg(id), bool_or(note IS NULL) FROM big GROUP BY k HAVING k > 1 ORDER BY k",
        "SELECT id FROM big WHERE k = 1 ORDER BY id DESC LIMIT 10000",
        "SELECT s, t.price FROM small s FULL JOIN (SELECT * FROM small WHERE flag) t ON s.id = t.id + 1"
        " ORDER BY s.id, t.id",
        "SELECT s.id, b.note FROM small s JOIN big b ON b.id = s.id ORDER BY 1 FOR UPDATE",
        "SELECT (SELECT max(t.id) FROM small t WHERE t.id < s.id) FROM plain.small s",
        "SELECT sum(1 / (id - 3)) FROM small",
    ],
)
def test_other_shapes_are_answered_too(lake, plain, monkeypatch, sql):
    monkeypatch.setattr(explain, "_PROHIBITIVE", 0)
    assert any(word in " ".join(remote_sql(lake, sql)) for word in ("JOIN", "ORDER BY", "count(", "max(", "sum("))
    assert outcome(lake, sql) == outcome(plain, sql)


def test_other_shapes_have_a_limit(lake, monkeypatch):
    monkeypatch.setattr(explain, "_PROHIBITIVE", 0)
    monkeypatch.setattr(query, "MAX_WHOLE_BYTES", 1000)
    assert outcome(lake, "SELECT sum(id) FROM big")[0] == "54000"


@pytest.mark.parametrize(("pushed", "expected"), [("true", [(120001, 120001)]), ("v1 <> 5", "40001")])
def test_postgres_takes_over_where_duckdb_fails(site, lake, monkeypatch, pushed, expected):
    async def push_filters(*_):
        return SimpleNamespace(sql=[pushed], bounds=[], residual=[], macros=[])

    async def fail_late(job, *_, run=site.engine.run, **__):
        """A real failure would overtake its rows, since DuckDB runs ahead of the reader."""
        if job.output != DataRows():
            return await run(job)
        stream = await run(replace(job, query=job.query + " LIMIT 70000"), hold_back=True)
        stream.outcome = EngineError("22000", "no")
        return stream

    monkeypatch.setattr(pushdown, "push_filters", push_filters)
    monkeypatch.setattr(site.engine, "run", fail_late)
    result = outcome(lake, "SELECT count(*), count(DISTINCT id) FROM big WHERE id > 0")
    assert expected in (result, result[0])


def test_rescans(lake):
    lake.execute("SET enable_material = off")
    sql = "SELECT count(*), sum(b.id) FROM generate_series(1, 3) g LEFT JOIN big b ON b.id + g > 0 OR random() > 2"
    assert outcome(lake, sql) == [(3 * 120001, 3 * sum(range(120002)))]


def test_move_backward(lake, wire):
    wire.execute("START TRANSACTION; DECLARE c1 CURSOR FOR " + remote_sql(lake, "SELECT id FROM big")[0])
    first = wire.execute("FETCH 3 FROM c1").fetchall()
    wire.execute("MOVE BACKWARD ALL IN c1")
    assert wire.execute("FETCH 3 FROM c1").fetchall() == first == [("1",), ("2",), ("3",)]


def test_more_cursors_than_workers(lake, plain):
    select = "SELECT big::text FROM big"
    with lake.transaction():
        for name in "abcd":
            lake.execute(f"DECLARE {name} CURSOR FOR {select}")
        heads = {name: lake.execute(f"FETCH 10 FROM {name}").fetchall() for name in "abcd"}
        results = [head + lake.execute(f"FETCH ALL FROM {name}").fetchall() for name, head in heads.items()]
    assert results == [outcome(plain, select)] * 4


def test_a_cursor_outlives_savepoints(lake):
    with lake.transaction():
        lake.execute("DECLARE c CURSOR FOR SELECT id FROM big")
        with lake.transaction(force_rollback=True):
            ids = lake.execute("FETCH 5 FROM c").fetchall()
        with pytest.raises(psycopg.errors.DivisionByZero), lake.transaction():
            lake.execute("SELECT FROM small WHERE 1 / (id - 3) > 0")
        with lake.transaction():
            ids += lake.execute("FETCH ALL FROM c").fetchall()
    assert ids == [(n,) for n in range(1, 120002)]


@pytest.mark.parametrize("how", ["pg_cancel_backend", "pg_terminate_backend"])
def test_stopping_the_backend_stops_the_scan(site, lake, plain, how):
    busy = "SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query LIKE '%AS batch WHERE%'"
    busy += " AND pid <> pg_backend_pid()"
    pid = lake.info.backend_pid

    def stop():
        wait_until(lambda: plain.execute(busy).fetchall())
        plain.execute(f"SELECT {how}({pid})")

    thread = threading.Thread(target=stop)
    thread.start()
    started = time.monotonic()
    assert outcome(lake, SLOW)[0] in ("57014", "57P01")
    thread.join()
    wait_until(lambda: not plain.execute(busy).fetchall() and pid not in site.catalog._pins, 5)
    assert time.monotonic() - started < 20  # postgres_fdw gives up on a cancel after 30 s
    assert lake.closed or outcome(lake, "SELECT count(*) FROM small") == [(5,)]


def test_snapshots_are_released_with_the_transaction(site, lake):
    with lake.transaction():
        lake.execute("TABLE small")
        assert lake.info.backend_pid in site.catalog._pins
    assert lake.info.backend_pid not in site.catalog._pins


def test_analyze(lake):
    with lake.transaction(force_rollback=True):
        lake.execute("ANALYZE big")
        assert outcome(lake, "SELECT reltuples FROM pg_class WHERE oid = 'big'::regclass") == [(120001,)]
        assert outcome(lake, "SELECT n_distinct FROM pg_stats WHERE schemaname = 'lake' AND attname = 'k'") == [(7,)]


def test_analyze_as_postgres_16_does_it(lake, wire):
    [select] = remote_sql(lake, "SELECT id FROM big")
    table = select.partition(" FROM ")[2]
    question = f"SELECT reltuples, relkind FROM pg_catalog.pg_class WHERE oid = '{table}'::pg_catalog.regclass"
    assert outcome(wire, question) == [("120001", "f")]
    wire.execute(f"DECLARE c1 CURSOR FOR {select} WHERE pg_catalog.random() < 0.100000")
    assert 11_000 < len(outcome(wire, "FETCH 50000 FROM c1")) < 13_000


def test_a_missing_file_fails_only_its_statement(lake):
    assert outcome(lake, "TABLE gone")[0] == "58P01"
    assert outcome(lake, "SELECT count(*) FROM small") == [(5,)]


@pytest.mark.parametrize("password", ["wrong", ""])
def test_the_password_is_required(site, password):
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(host="127.0.0.1", port=site.port, user="pgmoor", password=password)


@pytest.mark.parametrize("data", [b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\x09\0\3\0\0\0Q\0\0\0\x0cTABLE t\0"])
def test_strangers_are_turned_away(site, data):
    with socket.create_connection(("127.0.0.1", site.port), timeout=10) as stranger:
        stranger.sendall(data)
        assert b"SFATAL" in stranger.makefile("rb").read()


@pytest.mark.parametrize("sql", ["DROP TABLE t", "EXPLAIN SELECT 1", 'DELETE FROM pgmoor."1"', "EXPLAIN"])
def test_other_statements_are_refused(wire, sql):
    assert outcome(wire, sql)[0] == "0A000"


def test_pushdown_sql(site, lake):
    def shown(sql):
        return site.wait(pushdown_sql(site.catalog, lake.info.backend_pid, remote_sql(lake, sql)[0]))

    pushed = shown("SELECT id FROM big WHERE k = 6 LIMIT 5")
    assert "read_parquet($pgmoor_files" in pushed
    assert ".parquet" not in pushed
    assert "6" in pushed.partition(" WHERE ")[2]
    assert pushed.endswith(" LIMIT 5")
    residual = shown("SELECT id FROM big WHERE note ~ '\\mn(.)\\1' LIMIT 5")
    assert "/* then in PostgreSQL: ((v2 ~ " in residual
    assert "LIMIT" not in residual
    assert "v2 = $1::integer" in shown("SELECT (SELECT id FROM big WHERE k = s.id) FROM plain.small s")
