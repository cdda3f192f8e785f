"""pg_dump through the gateway, then pgmoor in front of what was restored."""

from urllib.parse import urlsplit

import pytest
from support.drivers import connect
from support.oracle import answer
from support.programs import output
from support.servers import Cluster, Moor, fresh_name, wait_until

from pgmoor.server.postgres import private_postgres

TOTALS = "SELECT note, sum(amount) FROM {} WHERE id > $1 GROUP BY 1 ORDER BY 1"
WORDS = "SELECT count(*) FROM {} WHERE note < 'Z'"


@pytest.fixture(scope="module")
def original(_pair, cluster, s3, tmp_path_factory):
    """A server with one of everything, and the role that may read some of it."""
    moor, reader = Moor(tmp_path_factory.mktemp("original"), cluster.create_database()), fresh_name("reader")
    s3.put("restore/sale.parquet", _pair.parquet.read_bytes())
    location = s3.url("restore/sale.parquet")
    try:
        with connect(moor.url) as admin:
            for sql in (
                f"CREATE ROLE {reader} LOGIN PASSWORD 'pw'",
                f"CREATE CONNECTION lake STORAGE_TYPE = 's3' {s3.connection}",
                f"ATTACH TABLE sale '{location}' CONNECTION = (CONNECTION_NAME = 'lake')",
                f"CREATE STORAGE files '{_pair.parquet.parent}'",
                'CREATE COLLATION bytes FROM "C"',
                "CREATE FOREIGN TABLE words (note text COLLATE bytes) SERVER aurora_analytics_server"
                f" OPTIONS (location '{_pair.parquet}')",
                "CREATE VIEW worded AS TABLE words",
                "CREATE VIEW viewed AS TABLE sale",
                "CREATE VIEW filed AS TABLE files.`sale.parquet`",
                "CREATE PUBLIC ALIAS everyones FOR sale",
                f"CREATE ALIAS mine FOR files.`sale.parquet` AS USER '{reader}'",
                f"GRANT SELECT (id, note, amount) ON sale TO {reader}",
                f"GRANT SELECT ON viewed, filed TO {reader}",
                f"GRANT USAGE ON STORAGE files TO {reader}",
            ):
                admin.execute(sql)
        yield moor, reader, location
    finally:
        moor.stop()


def dump(cluster, moor, path):
    output(cluster.bin / "pg_dump", "--format=custom", "--file", path, moor.url)
    return path


def check(pair, moor, reader, location):
    with connect(pair.plain_url) as plain:
        totals = answer(plain, TOTALS.format("sale"), [7])
        words = answer(plain, WORDS.format("sale") + ' COLLATE "C"')
    with connect(moor.url_for(reader, "pw")) as user, connect(moor.url) as admin, connect(moor.direct_url) as direct:
        for name in ("sale", "viewed", "filed", "everyones", "mine"):
            assert answer(user, TOTALS.format(name), [7]) == totals, name
        assert answer(user, "SELECT day FROM sale").sqlstate == answer(user, "TABLE words").sqlstate == "42501"
        assert answer(user, "TABLE pgmoor.secrets").sqlstate == "42501"
        assert answer(admin, "TABLE mine").sqlstate == "42P01"
        levels = admin.execute("SELECT DISTINCT level FROM pgmoor.stat_statements WHERE query ~ 'sum'").fetchall()
        assert levels in ([("full",)], [("partial",)])
        assert answer(direct, TOTALS.format("sale"), [7]) == totals
        wait_until(lambda: answer(direct, WORDS.format("worded")) == words, 10)
        assert answer(admin, WORDS.format("words")) == answer(admin, WORDS.format("worded")) == words
        assert not admin.execute("SELECT FROM pgmoor.links WHERE retired").fetchall()
        admin.execute(f"ATTACH TABLE again '{location}' CONNECTION = (CONNECTION_NAME = 'lake')")
        admin.execute("CREATE ALIAS new FOR again")
        assert answer(admin, TOTALS.format("new"), [7]) == totals
        admin.execute("DROP TABLE sale CASCADE")


@pytest.mark.slow
def test_into_a_new_database(pair, original, cluster, start_moor, tmp_path):
    moor, *rest = original
    url = cluster.create_database()
    output(cluster.bin / "pg_restore", "--exit-on-error", "--jobs=2", "-d", url, dump(cluster, moor, tmp_path / "dump"))
    check(pair, start_moor(url), *rest)


@pytest.mark.slow
def test_into_a_new_cluster(pair, original, cluster, start_moor, tmp_path):
    moor, *rest = original
    roles = output(cluster.bin / "pg_dumpall", "--roles-only", "-d", moor.url).splitlines(keepends=True)
    superuser = f" ROLE {urlsplit(moor.url).username}".encode()
    with private_postgres(tmp_path / "postgres", {"fsync": "off"}) as postgres:
        url = Cluster(postgres).create_database()
        script = b"".join(line for line in roles if superuser not in line)
        output(cluster.bin / "psql", "-X", "-vON_ERROR_STOP=1", url, input=script)
        output(cluster.bin / "pg_restore", "--single-transaction", "-d", url, dump(cluster, moor, tmp_path / "dump"))
        restored = start_moor(url)
        check(pair, restored, *rest)
        restored.stop()
