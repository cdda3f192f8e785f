"""psycopg, asyncpg, ADBC, and SQLAlchemy with pandas."""

import asyncio
from datetime import date
from decimal import Decimal

import asyncpg
import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa
from adbc_driver_postgresql import dbapi as adbc
from support.drivers import connect, results, with_asyncpg

ROWS = "SELECT * FROM sale WHERE id > $1 AND day < $2 ORDER BY id"
TOTALS = """
SELECT city, sum(amount), avg(amount), count(note) FROM sale JOIN shop ON shop.id = shop
WHERE sale.id > $1 AND day < $2 GROUP BY city ORDER BY city"""
VALUES = (7, date(2024, 9, 1))


def test_a_table_scan_does_not_pass_for_pushdown(pair):
    with pair.without_table_scans(), connect(pair.moor.url) as connection:
        connection.execute("SET pgmoor.pushdown = scan")
        with pytest.raises(psycopg.errors.SqlclientUnableToEstablishSqlconnection):
            connection.execute("SELECT count(*) FROM sale")


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg_before_and_after_it_prepares(pair, binary):
    def scenario(url):
        with psycopg.connect(url, cursor_factory=psycopg.RawCursor, prepare_threshold=2) as connection:
            runs = [(sql, (n, VALUES[1])) for n in range(8) for sql in (ROWS, TOTALS)]
            return [results(connection.execute(*run, binary=binary)) for run in runs]

    pair.pushed(scenario)


@pytest.mark.parametrize("autocommit", [False, True])
def test_psycopg_pipeline(pair, autocommit):
    def scenario(url):
        with psycopg.connect(url, autocommit=autocommit, cursor_factory=psycopg.RawCursor) as connection:
            with connection.pipeline():
                connection.execute("CREATE TEMP TABLE wanted (id int8)")
                connection.cursor().executemany("INSERT INTO wanted VALUES ($1)", [(3,), (5,)])
                own = connection.execute("SELECT sum(amount) FROM sale JOIN wanted USING (id)")
                cursors = [own, connection.execute(ROWS, VALUES), connection.execute(TOTALS, VALUES)]
            found = [cursor.fetchall() for cursor in cursors]
            with pytest.raises(psycopg.errors.DivisionByZero), connection.pipeline():
                connection.execute("SELECT 1 / 0")
                connection.execute(TOTALS, VALUES)
            connection.rollback()
            return found, connection.execute(TOTALS, VALUES).fetchall()

    assert pair.pushed(scenario)[0][0] == [(Decimal(10),)]


@pytest.mark.parametrize("options", [{}, {"scrollable": True, "withhold": True}, {"binary": True}])
def test_psycopg_server_side_cursor(pair, options):
    def scenario(url):
        with psycopg.connect(url) as connection, connection.cursor("sales", **options) as cursor:
            cursor.execute("SELECT * FROM sale WHERE id > %s AND day < %s ORDER BY id", VALUES)
            first = cursor.fetchmany(5)
            cursor.scroll(-2 if cursor.scrollable else 20)
            if cursor.withhold:
                connection.commit()
            return first, list(cursor)

    assert len(pair.pushed(scenario)[1]) > 100


def test_psycopg_stream_and_copy(pair):
    def scenario(url):
        with connect(url) as connection:
            streamed = list(psycopg.RawCursor(connection).stream(ROWS, VALUES))
            with connection.cursor().copy("COPY (SELECT * FROM sale WHERE id > %s ORDER BY id) TO STDOUT", [7]) as copy:
                return streamed, b"".join(copy)

    pair.pushed(scenario)


def test_asyncpg(pair):
    async def work(connection):
        totals, copied = await connection.prepare(TOTALS), bytearray()

        async def keep(data):
            copied.extend(data)

        found = [await connection.fetch(ROWS, *VALUES), await connection.fetchrow(ROWS, *VALUES)]
        found += [await totals.fetch(n, VALUES[1]) for n in range(7)]
        found += [totals.get_attributes(), totals.get_parameters()]
        found.append(await connection.fetchmany(TOTALS, [VALUES, (100, VALUES[1])]))
        await connection.copy_from_query(ROWS, *VALUES, output=keep, format="csv")
        async with connection.transaction():
            found.append([row async for row in connection.cursor(ROWS, *VALUES, prefetch=40)])
            cursor = await connection.cursor(ROWS, *VALUES)
            found += [await cursor.fetch(3), await cursor.forward(50), await cursor.fetchrow()]
            found.append(await cursor.forward(1000))
        return found, copied

    pair.pushed(with_asyncpg(work))


def test_asyncpg_pool_resets_its_connections(pair):
    async def work(url):
        async with asyncpg.create_pool(url, min_size=1, max_size=1) as pool:
            return [await pool.fetch(TOTALS, n, VALUES[1]) for n in range(3)]

    pair.pushed(lambda url: asyncio.run(work(url)))


def test_adbc(pair):
    def scenario(url):
        with adbc.connect(url) as connection, connection.cursor() as cursor:
            found = [connection.adbc_get_table_schema("sale")]
            copied = ("TABLE sale ORDER BY id", "SELECT avg(id) FROM sale", "TABLE sale ORDER BY id LIMIT 0")
            for query in [(ROWS, VALUES), (TOTALS, VALUES), *zip(copied)]:  # without parameters it uses COPY
                cursor.execute(*query)
                found.append(cursor.fetch_arrow_table())
            return found

    assert pair.pushed(scenario)[3].num_rows == 300


def engine_for(url):
    return sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)


def test_sqlalchemy_reflection_with_pandas(pair):
    def scenario(url):
        engine = engine_for(url)
        sale, shop = (sa.Table(name, sa.MetaData(), autoload_with=engine) for name in ("sale", "shop"))
        query = (
            sa.select(shop.c.city, sa.func.sum(sale.c.amount).label("total"))
            .join_from(sale, shop, sale.c.shop == shop.c.id)
            .where(sale.c.day < VALUES[1], sale.c.id.in_([3, 4, 5, 9]))
            .group_by(shop.c.city)
            .order_by(shop.c.city)
        )
        with engine.connect() as connection:
            frames = [pd.read_sql(query, connection)]
            frames += pd.read_sql(
                sa.select(sale).order_by(sale.c.id), connection.execution_options(stream_results=True), chunksize=120
            )
        return [(column.name, repr(column.type)) for column in sale.c], [(f.to_csv(), list(f.dtypes)) for f in frames]

    assert len(pair.pushed(scenario)[1]) == 4


def test_sqlalchemy_lists_it_among_foreign_tables(pair):
    inspector = sa.inspect(engine_for(pair.moor.url))
    assert (inspector.get_table_names(), inspector.get_foreign_table_names()) == (["shop"], ["sale"])
