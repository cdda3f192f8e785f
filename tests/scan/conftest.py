"""A scan endpoint with no gateway. Schema `lake` has attached tables, and `plain` the same rows in ordinary ones."""

import asyncio
import threading
from types import SimpleNamespace

import psycopg
import pyarrow as pa
import pytest
from support.commands import Harness
from support.lake import write

from pgmoor.engine.pool import Engine
from pgmoor.scan.server import ScanEndpoint

TABLES = {
    # More than two FETCHes, in row groups that end at odd places.
    "big": "SELECT i AS id, i % 7 AS k, CASE WHEN i % 11 > 0 THEN 'n' || i % 1000 END AS note"
    " FROM generate_series(1, 120001) i",
    "small": """SELECT * FROM (VALUES (1, 'a', true, 1.50::numeric(5,2), date '2024-01-31', '{1,NULL}'::int[]),
        (2, 'B', false, -0.25, '1999-12-31', '{}'), (3, E'it''s 100% \\\\ $1 é', NULL, NULL, NULL, NULL),
        (4, NULL, true, 0.00, '2000-01-01', '{4}'), (5, '', false, 9.00, '2000-02-29', '{5}')
        ) t(id, "odd ""name"" from", flag, price, day, list)""",
}


@pytest.fixture(scope="package")
def site(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan")
    with Harness(cluster.create_database()) as harness:
        harness.admin.sql("CREATE SCHEMA lake; CREATE SCHEMA plain")
        for name, select in TABLES.items():
            harness.admin.sql(f"CREATE TABLE plain.{name} AS {select}; ANALYZE plain.{name}")
            cursor = harness.admin.connection.execute(f"TABLE plain.{name}")
            kinds = {23: pa.int32(), 1007: pa.list_(pa.int32()), 1700: pa.decimal128(5, 2)}
            values = zip(cursor.description, zip(*cursor.fetchall(), strict=True), strict=True)
            columns = {column.name: pa.array(cells, kinds.get(column.type_code)) for column, cells in values}
            path = write(folder / f"{name}.parquet", columns, row_group_size=33_333)
            harness.admin.command(f"ATTACH TABLE lake.{name} '{path}'")
        harness.admin.command(f"""ATTACH TABLE lake.gone '{write(folder / "gone.parquet", {"id": [1]})}'""")
        (folder / "gone.parquet").unlink()

        engine = harness.wait(Engine(folder / "temp", 256 << 20, max_workers=2).__aenter__())
        endpoint = ScanEndpoint(harness.catalog, engine)
        port = harness.wait(endpoint.start("127.0.0.1", 0))
        harness.point_at(port)
        loop, stop = endpoint._server.get_loop(), asyncio.Event()
        thread = threading.Thread(target=harness.wait, args=[stop.wait()])
        thread.start()
        yield SimpleNamespace(
            url=harness.url,
            port=port,
            catalog=harness.catalog,
            engine=engine,
            wait=lambda work: asyncio.run_coroutine_threadsafe(work, loop).result(),
        )
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        harness.wait(endpoint.close())
        harness.wait(engine.__aexit__())


@pytest.fixture
def lake(site):
    with psycopg.connect(site.url, autocommit=True, options="-c search_path=lake") as connection:
        yield connection


@pytest.fixture
def plain(site):
    with psycopg.connect(site.url, autocommit=True, options="-c search_path=plain") as connection:
        yield connection


@pytest.fixture
def wire(site):
    """Straight to the endpoint, as postgres_fdw connects."""
    options = {"host": "127.0.0.1", "port": site.port, "user": "pgmoor", "password": site.catalog.scan_password}
    with psycopg.connect(**options, autocommit=True, prepare_threshold=None) as connection:
        yield connection
