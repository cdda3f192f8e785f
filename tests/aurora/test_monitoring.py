import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from support.servers import wait_until

from pgmoor.catalog import statistics

STATEMENTS = "SELECT query, level, calls, rows, blockers, total_time FROM pgmoor.stat_statements ORDER BY 1, 2"


@pytest.mark.parametrize(
    ("sql", "shown"),
    [
        (
            "SELECT a /* hush */ FROM t\n WHERE b IN (1, 2.5, 'x') AND c = $1",
            "SELECT a FROM t WHERE b IN (?) AND c = $1",
        ),
        ("SELECT $a$hush$a$ || E'\\'hush', \"x 1\"", 'SELECT ? || ?, "x 1"'),
        ("SELECT f('cut sho", "SELECT f(?"),
    ],
)
def test_constants_are_hidden(sql, shown):
    assert statistics.normalize(sql) == shown


def test_the_statements_kept_are_bounded():
    kept = statistics.StatementStatistics()
    for number in range(statistics.MAX_STATEMENTS + 5):
        kept.count(kept.begin(1, f"SELECT c{number}"))
    assert [len(rows := kept.statements()), rows[0]["query"]] == [statistics.MAX_STATEMENTS, "SELECT c5"]


def test_statements_are_counted_for_their_own_role(db, create, login):
    create()
    reader, other = login(), login()
    db.execute("GRANT SELECT ON ft TO PUBLIC; SELECT pgmoor.stat_statements_reset()")
    for bound in (0, 1):
        reader.execute(f"SELECT id FROM ft WHERE id > {bound}")
    reader.execute("SELECT sum(id) * random() FROM ft")
    reader.execute("SET pgmoor.pushdown = scan")
    reader.execute("SELECT pg_sleep(0.1) FROM ft")
    rows = reader.execute(STATEMENTS).fetchall()
    assert [row[:4] for row in rows] == [
        ("SELECT id FROM ft WHERE id > ?", "full", 2, 5),
        ("SELECT pg_sleep(?) FROM ft", "table-scan", 1, None),
        ("SELECT sum(id) * random() FROM ft", "partial", 1, 1),
    ]
    assert rows[1][5] >= 300 and "random" in rows[2][4][0]
    assert db.execute(STATEMENTS).fetchall() == rows
    assert other.execute(STATEMENTS).fetchall() == []
    with pytest.raises(errors.InsufficientPrivilege):
        reader.execute("SELECT pgmoor.stat_statements_reset()")
    assert db.execute("SELECT pgmoor.stat_statements_reset()").fetchone() == (3,)


@pytest.mark.parametrize("form", ["rows", "arrow"])
def test_result_bytes_are_those_of_the_messages_sent(db, create, form):
    create()
    db.execute("SELECT pgmoor.stat_statements_reset()")
    if form == "arrow":
        db.execute("SET pgmoor.result_format = arrow")
    result = db.execute("SELECT id FROM ft WHERE id > %s", [0]).pgresult
    assert (result.fname(0) == b"pgmoor.arrow") == (form == "arrow")
    framing = 11  # a DataRow's kind, length and column count, and its one value's length
    sent = sum(framing + len(result.get_value(row, 0)) for row in range(result.ntuples))
    assert db.execute("SELECT result_bytes FROM pgmoor.stat_statements").fetchall() == [(sent,)]


@pytest.mark.parametrize(
    ("cap", "sql", "shown"),
    [
        ("scan", "SELECT pg_sleep(20) FROM ft", "table-scan"),
        ("full", "SELECT sum(a.n - b.n) FROM big a, big b WHERE a.n + b.n > 0", "full"),
    ],
)
def test_live_queries(db, direct, create, login, tmp_path, cap, sql, shown):
    pq.write_table(pa.table({"n": np.arange(300_000)}), path := tmp_path / "big.parquet")
    create()
    create(name="big", options=f"location '{path}'")
    other = login()
    db.execute(f"SET pgmoor.pushdown = {cap}")
    live = f"SELECT level, role::text, worker_memory FROM pgmoor.live_queries WHERE pid = {db.info.backend_pid}"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(db.execute, sql)
        try:
            row = wait_until(lambda: direct.execute(f"{live} AND elapsed > '0.3 s'").fetchone(), 10)
            assert other.execute(live).fetchall() == []
        finally:
            db.cancel()
        assert isinstance(running.exception(), errors.QueryCanceled)
    assert row[:2] == (shown, db.info.user)
    assert (row[2] > 1 << 20) == (shown == "full")
    wait_until(lambda: not direct.execute(live).fetchall(), 5)


def test_query_mem_is_checked(db):
    assert db.execute("SHOW pgmoor.query_mem").fetchone() == ("0",)
    for value in ("'lots'", "'1MB'", "'-5GB'", "100"):
        with pytest.raises(errors.InvalidParameterValue):
            db.execute(f"SET pgmoor.query_mem = {value}")
    db.execute("SET pgmoor.query_mem = '1.5GB'")
    assert db.execute("SHOW pgmoor.query_mem").fetchone() == ("1.5GB",)


def test_a_large_sort_spills_under_query_mem(db, moor, create, tmp_path):
    count = 6_000_000
    keys = np.random.default_rng(0).permutation(count)
    pq.write_table(pa.table({"k": keys, "v": keys * 2}), path := tmp_path / "big.parquet")
    create(options=f"location '{path}'")
    db.execute("SET pgmoor.query_mem = '96MB'")
    sql = "SELECT count(*), sum(v) FROM (SELECT k, v, row_number() OVER (ORDER BY k) AS n FROM ft) s WHERE n = k + 1"
    spilled = False
    with ThreadPoolExecutor() as pool:
        running = pool.submit(db.execute, sql)
        while not running.done():
            spilled = spilled or any(moor.home.glob("tmp/*/spill-*/*"))
            time.sleep(0.005)
    assert running.result().fetchone() == (count, count * (count - 1))
    levels = db.execute("SELECT level FROM pgmoor.stat_statements WHERE query LIKE '%OVER (ORDER BY k)%'").fetchall()
    assert (spilled, levels) == (True, [("full",)])
