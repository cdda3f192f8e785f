"""Keys stay out of PostgreSQL's log on connections that pgmoor only relays."""

from urllib.parse import urlsplit

import psycopg
import pytest
from support.servers import fresh_name

STATEMENTS = (
    "ATTACH TABLE x 's3://bucket/x/' CONNECTION = (AWS_KEY_ID = 'id', AWS_SECRET_KEY = '{}')",
    "SELECT 1; CREATE CONNECTION c STORAGE_TYPE = 's3' SECRET_ACCESS_KEY = '{}'",
    "ALTER TABLE x CONNECTION = (AWS_SECRET_KEY = '{}')",
    "COPY (SELECT 1) TO 's3://bucket/x.parquet' (CONNECTION = (AWS_SECRET_KEY = '{}'))",
    "ATACH TABLE x 's3://bucket/x/' CONNECTION = (AWS_SECRET_KEY = '{}')",
)


@pytest.mark.parametrize("route", ["another database", "replication"])
def test_own_statements_are_refused_unseen(moor, cluster, route):
    parts, secret = urlsplit(moor.url), fresh_name("made_up_key")
    parts = parts._replace(query="replication=database") if route == "replication" else parts._replace(path="postgres")
    with psycopg.connect(parts.geturl(), autocommit=True) as connection:
        for sql in STATEMENTS:
            for extended in (False,) if route == "replication" else (False, True):
                with pytest.raises(psycopg.errors.FeatureNotSupported, match="its own statements"):
                    connection.execute(sql.format(secret), binary=extended)
        assert connection.execute("SELECT 'attach' AS connection").fetchone() == ("attach",)
    assert secret not in cluster.log.read_text()


def test_replication_set_to_false_is_an_ordinary_connection(moor, schema, sales):
    with psycopg.connect(moor.url, replication="false", autocommit=True) as connection:
        assert connection.execute(f"ATTACH TABLE {schema}.sales '{sales}'").statusmessage == "ATTACH TABLE"
