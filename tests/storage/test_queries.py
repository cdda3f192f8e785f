"""Remote Parquet through a whole server, at both pushdown levels."""

import io
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.formats.fuse import write_fuse
from support.servers import fresh_name

ROWS = 40_000


def parquet(first, rows=ROWS, **options):
    sink = io.BytesIO()
    columns = {f"c{n}": pa.array(range(first + n, first + n + rows)) for n in range(8)}
    pq.write_table(pa.table(columns), sink, compression="none", use_dictionary=False, **options)
    return sink.getvalue()


@pytest.fixture(autouse=True)
def detached(bucket, db):
    """Else the server would go on following the table, at a proxy that is gone."""
    yield
    bucket.reset()
    db.execute("DROP TABLE IF EXISTS t")


@pytest.fixture(params=["full", "scan"])
def level(request, db):
    if request.param == "scan":
        db.execute("SET pgmoor.pushdown = scan")


@pytest.fixture
def prefix(bucket, db):
    name = fresh_name("parquet")
    for number in range(3):
        bucket.put(f"{name}/{number}.parquet", parquet(number * ROWS, row_group_size=ROWS // (number + 1)))
    db.execute(f"ATTACH TABLE t '{bucket.url(name)}/' CONNECTION = ({bucket.connection})")
    bucket.reset()
    return name


def total(db):
    return db.execute("SELECT count(*), sum(c0), max(c5) FROM t").fetchone()


def counters(db, sql):
    plan = "\n".join(line for (line,) in db.execute(f"EXPLAIN ANALYZE {sql}"))
    return {label: int(count) for label, count in re.findall(r"(Files \w+|Requests|\w+ Bytes): (\d+)", plan)}


EXPECTED = (3 * ROWS, sum(range(3 * ROWS)), 3 * ROWS + 4)


def test_only_wanted_bytes_are_fetched_and_only_once(bucket, prefix, db, level):
    assert total(db) == EXPECTED
    assert sum(request.bytes for request in bucket.requests) < 1.1 * (2 * 8 * 3 * ROWS)
    assert {request.method for request in bucket.requests} == {"GET"}
    bucket.reset()
    assert total(db) == EXPECTED
    assert not [request for request in bucket.requests if request.key]


def test_explain_counts_files_requests_and_bytes(bucket, prefix, db, level):
    sql = f"SELECT sum(c1) FROM t WHERE c1 > {ROWS}"
    cold = counters(db, sql)
    fetched = [request.bytes for request in bucket.requests if request.key]
    assert (cold["Files Read"], cold["Files Pruned"]) == (2, 1)
    assert (cold["Requests"], cold["Remote Bytes"]) == (len(fetched), sum(fetched))
    warm = counters(db, sql)
    assert (warm["Requests"], warm["Remote Bytes"]) == (0, 0) and warm["Cached Bytes"] >= 2 * 8 * ROWS
    assert bucket.secret not in str(db.execute(f"EXPLAIN (VERBOSE) {sql}").fetchall())


def test_an_overwrite_and_a_deleted_cache(bucket, prefix, db, moor):
    assert total(db) == EXPECTED
    # In one step, since the gateway may be writing there.
    shutil.rmtree((moor.home / "cache").rename(moor.home / "deleted"), ignore_errors=True)
    assert total(db) == EXPECTED
    bucket.put(f"{prefix}/0.parquet", parquet(1))
    assert total(db) == (EXPECTED[0], EXPECTED[1] + ROWS, EXPECTED[2])


@pytest.mark.parametrize("fate", ["deleted", "overwritten"])
def test_a_file_that_changes_in_mid_query_gives_the_new_snapshot(bucket, prefix, db, level, fate):
    pending = [f"{prefix}/0.parquet"]

    def change(_, key):
        if key in pending:
            bucket.delete(key) if fate == "deleted" else bucket.put(key, parquet(1))
            pending.clear()

    bucket.hook = change
    after = (2 * ROWS, EXPECTED[1] - sum(range(ROWS))) if fate == "deleted" else (3 * ROWS, EXPECTED[1] + ROWS)
    assert total(db)[:2] == after


@pytest.mark.parametrize(
    ("fault", "message"),
    [((404, "NoSuchKey"), "2.parquet. does not exist"), ((403, "AccessDenied"), "access is denied")],
)
def test_a_file_that_stays_unreadable_is_an_error(bucket, prefix, db, level, fault, message):
    bucket.hook = lambda _, key: fault if key.endswith("2.parquet") else None
    with pytest.raises(psycopg.Error, match=message):
        db.execute("SELECT c0 FROM t")
    bucket.reset()
    assert total(db) == EXPECTED


def test_a_cache_smaller_than_the_data_stays_in_bounds(bucket, prefix, start_moor):
    server = start_moor(None, "--cache-size", "1MB")
    with psycopg.connect(server.url, autocommit=True) as db:
        db.execute(f"ATTACH TABLE t '{bucket.url(prefix)}' CONNECTION = ({bucket.connection})")
        assert total(db) == total(db) == EXPECTED
    assert 0 < sum(path.stat().st_size for path in (server.home / "cache/objects").glob("*/*")) <= 1 << 20


def test_a_fuse_table_vacuumed_in_mid_query(bucket, db, level, tmp_path):
    writer, name = write_fuse(tmp_path, pa.table({"x": range(100)}), 50), f"{fresh_name('fuse')}/1/2"
    db.execute(f"ATTACH TABLE t '{bucket.upload(tmp_path, name)}/' CONNECTION = ({bucket.connection})")
    doomed = [f"{name}/{path.relative_to(tmp_path)}" for path in tmp_path.glob("_*/*")]
    writer.segments.clear()
    writer.append(pa.table({"x": [7]}))
    once = threading.Lock()

    def vacuum(_, key):
        with once:
            if "/_b/" in key and doomed:
                bucket.upload(tmp_path, name)
                while doomed:
                    bucket.delete(doomed.pop())

    bucket.hook = vacuum
    assert db.execute("SELECT x FROM t").fetchall() == [(7,)]


def test_a_query_that_stops_early_leaves_its_worker_usable(bucket, prefix, db, level):
    bucket.hook = lambda _, key: time.sleep(0.7 if key else 0)  # the listing is quick, so it is a worker that waits
    db.execute("SET statement_timeout = 500")
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.execute("SELECT max(c6), max(c7) FROM t")
    db.execute("RESET statement_timeout")
    bucket.delay, bucket.hook = 0.01, None
    for column in range(8):
        assert len(db.execute(f"SELECT c{column} FROM t LIMIT 1").fetchall()) == 1
    with db.transaction(), db.cursor("abandoned") as cursor:
        assert cursor.execute("SELECT * FROM t").fetchone()
    assert total(db) == EXPECTED


def test_workers_share_one_cold_cache_while_it_is_cleared(bucket, prefix, db, moor, schema):
    def read(_):
        with psycopg.connect(moor.url, autocommit=True, options=f"-c search_path={schema}") as own:
            first = total(own)
            own.execute("SELECT pgmoor.clear_cache()")
            return first, total(own)

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(read, range(6))) == {(EXPECTED, EXPECTED)}


def test_files_are_fetched_ahead_in_parallel(bucket, db):
    name, together = fresh_name("many"), threading.Barrier(12, timeout=5)
    for number in range(12):
        bucket.put(f"{name}/{number}.parquet", parquet(0, 5000))
    db.execute(f"ATTACH TABLE t '{bucket.url(name)}/' CONNECTION = ({bucket.connection})")
    bucket.reset()
    bucket.hook = lambda _, key: key and together.wait() and None
    assert db.execute("SELECT sum(c0) FROM t").fetchone() == (12 * sum(range(5000)),)
    assert len([request for request in bucket.requests if request.key]) == 12
