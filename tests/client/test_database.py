"""The library against plain PostgreSQL, where every result is text."""

import datetime as dt
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest

import pgmoor


@pytest.fixture
def lib(plain_url):
    with pgmoor.connect(plain_url) as db:
        yield db


@pytest.mark.parametrize(
    "value",
    [1, 2**40, 1.5, "it's %s", b"\0\xff", None, True, Decimal("1.50"), dt.date(2024, 2, 29), [1, 2], uuid.UUID(int=1)],
)
def test_a_parameter_comes_back(lib, value):
    assert lib.sql("SELECT $1", [value]).fetchall() == lib.sql("SELECT %(v)s", {"v": value}).fetchall() == [(value,)]


def test_every_way_to_read_also_after_closing(plain_url):
    with pgmoor.connect(plain_url) as db:
        result = db.sql("SELECT 1 AS n, 'é' AS s, ARRAY[DATE '2024-01-02'] AS d UNION ALL SELECT 2, NULL, NULL")
    assert result.fetchall() == list(result) == [(1, "é", [dt.date(2024, 1, 2)]), (2, None, None)]
    assert result.arrow().schema.types == [pa.int32(), pa.string(), pa.list_(pa.date32())]
    assert pa.table(result) == result.arrow()
    assert result.df()["n"].tolist() == result.pl()["n"].to_list() == [1, 2]
    assert (result.columns, result.rowcount) == (["n", "s", "d"], 2)
    with pytest.raises(pgmoor.SqlError, match="closed"):
        db.sql("SELECT 1")


def test_results_without_rows(lib):
    assert lib.sql("SELECT 1 AS n WHERE false").arrow().schema == pa.schema({"n": pa.int32()})
    assert lib.sql("-- nothing").fetchall() == []
    inserted = lib.sql("CREATE TEMP TABLE t (n int); INSERT INTO t VALUES (%s), (%s)", [1, 2])
    assert (inserted.status, inserted.rowcount, inserted.fetchall()) == ("INSERT 0 2", 2, [])
    assert inserted.arrow().num_rows == len(inserted.df()) == len(inserted.pl()) == 0


def test_what_polars_cannot_hold(lib):
    frame = lib.sql("SELECT 1 AS a, 2 AS a, interval '1 mon' AS i, 1::numeric(50, 1) AS wide").pl()
    assert frame.to_dicts() == [{"a": 1, "a_1": 2, "i": "1 mon", "wide": "1.0"}]


def test_what_python_cannot_hold_stays_text(lib):
    query = (
        "SELECT 'infinity'::date, '-infinity'::timestamptz, '0044-03-15 BC'::date, '24:00'::time, '{infinity}'::date[]"
    )
    assert lib.sql(query).fetchall() == [("infinity", "-infinity", "0044-03-15 BC", "24:00:00", ["infinity"])]


def test_the_urls_options_hold_but_dates_stay_readable(plain_url):
    with pgmoor.connect(plain_url + "?options=-c%20DateStyle%3DGerman,DMY") as db:
        assert db.sql("SELECT '02/03/2024'::date AS d").arrow().to_pylist() == [{"d": dt.date(2024, 3, 2)}]


def test_a_column_named_like_the_arrow_route(lib):
    assert lib.sql("""SELECT '\\xffffffff'::bytea AS "pgmoor.arrow" """).fetchall() == [(b"\xff" * 4,)]


@pytest.mark.parametrize(
    ("query", "params", "sqlstate"),
    [
        ("SELECT nope", None, "42703"),
        ("SELECT 1 / $1", [0], "22012"),
        ("SELECT $1", [object()], "22023"),
        ("SELECT 1\0, 2", None, "22021"),
        ("COPY (SELECT 1) TO STDOUT", None, "0A000"),
        ("CREATE TEMP TABLE t (n int); COPY t FROM STDIN", None, "57014"),
    ],
)
def test_an_error_leaves_the_connection_usable(lib, query, params, sqlstate):
    with pytest.raises(pgmoor.SqlError) as caught:
        lib.sql(query, params)
    assert caught.value.sqlstate == sqlstate
    assert lib.sql("SELECT 1").fetchall() == [(1,)]


def test_the_servers_reason_for_hanging_up(lib):
    with pytest.raises(pgmoor.SqlError) as caught:
        lib.sql("SELECT pg_terminate_backend(pg_backend_pid())")
    assert caught.value.sqlstate == "57P01"


@pytest.mark.timeout(20, method="thread")  # the default method needs the alarm that this test uses
def test_ctrl_c_cancels(lib):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            lib.sql("SELECT pg_sleep(60)")
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert lib.sql("SELECT 1").fetchall() == [(1,)]


def test_threads_take_turns(lib):
    with ThreadPoolExecutor(4) as pool:
        rows = pool.map(lambda n: lib.sql("SELECT $1", [n]).fetchall(), range(40))
    assert list(rows) == [[(n,)] for n in range(40)]


@pytest.mark.parametrize("url", ["", "mysql://me:hunter2@127.0.0.1/db", "postgresql://me:hunter2@[oops/db"])
def test_a_bad_url_is_not_repeated(url):
    with pytest.raises(pgmoor.SqlError, match="not a valid connection URL") as caught:
        pgmoor.connect(url)
    assert "hunter2" not in str(caught.value)
