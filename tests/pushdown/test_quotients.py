"""Quotients that go straight into a result are exact for every value of their types, and stream."""

import random
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest
from support.lake import write
from support.oracle import level

RESULTS = """a / b, round(a / b), round(a / b, 2), round(a / b, 9), (a / b)::numeric(38,1), a / 7, a / -0.04, a / 100,
    coalesce(b / nullif(a, 0), 0.50), CASE WHEN a > 0 THEN a / b WHEN a < 0 THEN b END,
    CASE WHEN a = 0 THEN 0 ELSE round(1.5 / a, 2) END, coalesce(a / b, 'NaN'), round(a / 8, 2)"""


class _EnoughError(Exception):
    """Leaving a result this way makes psycopg cancel it."""


@pytest.fixture
def numbers(db, tmp_path):
    db.execute(f"ATTACH TABLE numbers '{write(tmp_path / 'numbers.parquet', {'n': range(200_000)})}'")


def _values(rng, width, scale, count):
    def digits():
        size = rng.choice([1, width, rng.randint(1, width)])
        return rng.choice([10**size - 1, 10 ** (size - 1), 8 * 10 ** (size - 1), rng.randrange(1, 10**size)])

    return [Decimal(f"{rng.choice('+-')}{digits()}e-{scale}") for _ in range(count)]


@pytest.mark.parametrize(
    ("left", "right"),
    [((12, 2), (12, 2)), ((19, 0), (19, 0)), ((28, 0), (26, 0)), ((20, 18), (26, 3)), ((9, 1), (26, 14))],
)
def test_quotients_are_exact_without_a_gamble(db, direct, tmp_path, left, right):
    rng = random.Random(17)
    a, b = [None, 0, 0, 1, *_values(rng, *left, 500)], [0, 1, -7, None, *_values(rng, *right, 500)]
    columns = {"n": range(len(a)), "a": pa.array(a, pa.decimal128(*left)), "b": pa.array(b, pa.decimal128(*right))}
    db.execute(f"ATTACH TABLE pairs '{write(tmp_path / 'pairs.parquet', columns)}'; CREATE TABLE twin AS TABLE pairs")
    sql = f"SELECT n, {RESULTS} FROM pairs"
    for binary in (False, True):
        expected = direct.execute(sql.replace("pairs", "twin"), binary=binary).fetchall()
        assert sorted(map(str, db.execute(sql, binary=binary))) == sorted(map(str, expected))
    assert level(db, sql, analyze=True) == "full"


@pytest.mark.parametrize("statement", ["{}", "{} LIMIT 30000000000", "COPY ({}) TO STDOUT"])
def test_an_endless_join_with_a_local_table_streams_its_quotients(db, numbers, statement):
    db.execute("CREATE TABLE rates AS SELECT k::int8, (k + 0.5)::numeric(12,2) rate FROM generate_series(0, 9) k")
    db.execute("SET statement_timeout = '20s'")
    results = "b.n / rate, round(rate / (b.n + 1), 2), coalesce(rate / nullif(a.n, 0), 0), rate / 100"
    query = f"SELECT {results} FROM numbers b, numbers a JOIN rates ON k = a.n % 10"
    sql = statement.format(query)
    with pytest.raises(_EnoughError), db.cursor() as cursor:
        if sql.startswith("COPY"):
            with cursor.copy(sql) as copy:
                assert copy.read()
                raise _EnoughError
        for _ in cursor.stream(sql):
            raise _EnoughError


def test_a_zero_divisor_fails_only_where_postgresql_divides_by_it(db, numbers):
    assert len(db.execute("SELECT 1.5 / (n - 199999) FROM numbers WHERE n <> 199999").fetchall()) == 199_999
    for result in ("1.5 / (n - 199999)", "round(0.0 / (n - 199999), 2)"):
        with pytest.raises(psycopg.errors.DivisionByZero):
            db.execute(f"SELECT {result} FROM numbers")
