"""Two databases with the same rows under the same names: in one `sale` is attached, in the other ordinary."""

from contextlib import contextmanager

import pytest
from support.drivers import connect
from support.oracle import export
from support.servers import Moor

from pgmoor.catalog import endpoints

ROWS = """
CREATE TABLE shop AS SELECT n AS id, (ARRAY['Zürich', 'Malmö', 'Lyon'])[n + 1] AS city FROM generate_series(0, 2) n;
CREATE TABLE sale AS
SELECT n::int8 AS id, n % 3 AS shop, (n * 1.25)::numeric(10, 2) AS amount, n / 7::float8 AS ratio,
       (ARRAY['café', 'it''s', NULL, 'a,"b"\\', 'NULL', '', '東京'])[n % 7 + 1] AS note, date '2024-02-20' + n AS day,
       timestamptz '2024-03-09 12:00:00.5+00' + n * interval '5 hours' AS sold, n % 2 = 0 AS paid,
       int4send(n) AS code, md5(n::text)::uuid AS token, ARRAY[n, NULL] AS parts
FROM generate_series(1, 300) n;
"""
_POINT = "ALTER SERVER pgmoor OPTIONS (SET port '{}')"
_PORT = """
SELECT option_value FROM pg_foreign_server, pg_options_to_table(srvoptions)
WHERE srvname = 'pgmoor' AND option_name = 'port'"""


class Pair:
    def __init__(self, moor, plain_url, parquet):
        self.moor, self.plain_url, self.parquet = moor, plain_url, parquet

    @contextmanager
    def without_table_scans(self):
        """libpq refuses port 0, so a statement that is left to postgres_fdw fails, even when only planned."""
        with connect(self.moor.direct_url) as admin:
            admin.execute(f"SELECT pg_advisory_lock({endpoints.LOCK})")  # or the server would put its port back
            (port,) = admin.execute(_PORT).fetchone()
            admin.execute(_POINT.format(0))
            try:
                yield
                assert admin.execute(_PORT).fetchone() == ("0",)
            finally:
                admin.execute(_POINT.format(port))

    def same(self, scenario, url=None):
        """What the scenario gives, which must be what it gives on plain PostgreSQL."""
        expected = scenario(self.plain_url)
        assert scenario(url or self.moor.url) == expected
        return expected

    def pushed(self, scenario, url=None):
        """The same, with every read of `sale` pushed down."""
        with self.without_table_scans():
            return self.same(scenario, url)


@pytest.fixture(scope="session")
def _pair(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    moor = Moor(folder, cluster.create_database())
    try:
        pair = Pair(moor, cluster.create_database(), folder / "sale.parquet")
        with connect(pair.plain_url) as plain, connect(moor.url) as moored:
            plain.execute(ROWS)
            export(plain, "sale", pair.parquet)
            moored.execute(ROWS + "DROP TABLE sale")
            moored.execute(f"ATTACH TABLE sale '{pair.parquet}'")
        yield pair
    finally:
        moor.stop()


@pytest.fixture
def pair(_pair):
    before = _pair.moor.log.stat().st_size
    yield _pair
    assert b"Traceback" not in (logged := _pair.moor.log.read_bytes()[before:]), logged.decode()
