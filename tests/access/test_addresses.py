"""Which addresses a role can make the server reach. Every server here is a mock on loopback."""

import io

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.oracle import answer
from support.s3 import Server

from pgmoor.errors import SqlError
from pgmoor.storage import addresses, clients
from pgmoor.storage.locations import parse
from pgmoor.storage.opening import store_for

STRANGER = parse("s3://bucket/", {}, False)


@pytest.fixture(autouse=True)
def own_list(monkeypatch):
    monkeypatch.setenv("PGMOOR_ALLOW_ENDPOINT", "")
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setitem(clients._COMMON["retry_config"], "max_retries", 0)


@pytest.fixture
def mock():
    with Server(lambda *request: server.heard.append(request) or (200, [], b"content")) as server:
        server.heard = []
        yield server


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        (
            None,
            "https://s3.eu-west-1.amazonaws.com https://b.s3.us-gov-west-1.amazonaws.com https://storage.googleapis.com"
            " https://acct.blob.core.windows.net https://glue.cn-north-1.amazonaws.com.cn",
            "http://s3.eu-west-1.amazonaws.com https://s3.eu-west-1.amazonaws.com:8443 https://s3.elb.amazonaws.com"
            " https://ec2-1.compute-1.amazonaws.com https://storage.googleapis.com.example https://example.com",
        ),
        (
            "Lake.Example",
            "http://lake.example:9000 https://LAKE.example/x",
            "https://alake.example https://a.lake.example",
        ),
        ("https://lake.example", "https://lake.example:443", "http://lake.example https://lake.example:444"),
        ("lake.example:9000", "http://lake.example:9000", "http://lake.example http://lake.example:0"),
        ("*.lake.example", "https://a.b.lake.example", "https://lake.example https://alake.example"),
        ("http://[::1]:9000/", "http://[::1]:9000", "http://[::2]:9000"),
        ("*", "http://any.example:1", ""),
    ],
)
def test_rules(rule, allowed, refused, monkeypatch):
    monkeypatch.setattr(addresses, "_serves_identity", lambda _: False)  # so that no name is looked up
    addresses.configure([rule] if rule else [])
    for endpoint in allowed.split():
        assert addresses.check_address(endpoint, STRANGER) == endpoint
    for endpoint in refused.split():
        with pytest.raises(SqlError, match="permission denied for the address"):
            addresses.check_address(endpoint, STRANGER)


@pytest.mark.parametrize("rule", ["", "a,b", "ftp://a", "https://a/path", "https://me:hush@a", "a*.b"])
def test_a_bad_rule_is_refused(rule):
    with pytest.raises(SqlError, match="entry 1 of allow_endpoint") as refusal:
        addresses.configure([rule])
    assert "hush" not in str(refusal.value.args)


def test_no_rule_allows_a_metadata_address(mock, monkeypatch):
    addresses.configure(["*"])
    monkeypatch.setattr(addresses, "_METADATA_NETWORKS", ["127.0.0.0/8"])
    with pytest.raises(SqlError, match="only an administrator"):
        store_for(parse(mock.endpoint, {}, False)).get("a")
    assert not mock.heard
    assert store_for(parse(mock.endpoint, {}, True)).get("a") == b"content"


@pytest.mark.parametrize("scheme", ["http", "s3", "gcs", "azblob"])
def test_a_redirect_stays_on_its_host(mock, scheme):
    def redirect(method, target, *_):
        if target.endswith("final"):
            return 200, [("ETag", "1"), ("Last-Modified", "Sun, 09 Sep 2001 01:46:40 GMT")], b"near"
        return (
            302,
            [("Location", "/final" if target.endswith("near") else f"http://localhost:{mock.server_port}/")],
            b"",
        )

    with Server(redirect) as front:
        addresses.configure([front.endpoint])
        options = {"endpoint_url": front.endpoint} | ({"account_name": "a"} if scheme == "azblob" else {})
        place = (front.endpoint, {}) if scheme == "http" else (f"{scheme}://bucket/", options)
        store = store_for(parse(*place, False))
        assert store.get("near") == b"near"
        with pytest.raises(SqlError, match="could not be reached"):
            store.get("far")
        assert not mock.heard
        if scheme == "http":
            assert store_for(parse(*place, True)).get("far") == b"content"


def test_every_statement_keeps_to_the_list(start_moor, s3, mock):
    sink = io.BytesIO()
    pq.write_table(pa.table({"x": [1, 2]}), sink)
    s3.put("listed/a.parquet", sink.getvalue())
    moor = start_moor(None, "--allow-endpoint", s3.endpoint)
    with psycopg.connect(moor.url, autocommit=True) as db:
        db.execute("CREATE ROLE lister IN ROLE pgmoor_attacher, pgmoor_writer; GRANT ALL ON SCHEMA public TO lister")
        db.execute("SET ROLE lister")
        db.execute(f"ATTACH TABLE t '{s3.url('listed/a.parquet')}' CONNECTION = ({s3.connection})")
        assert db.execute("SELECT sum(x) FROM t").fetchall() == [(3,)]
        db.execute(f"COPY (TABLE t) TO '{s3.url('listed/b.parquet')}' (FORMAT parquet, CONNECTION ({s3.connection}))")
        keys = s3.connection_with(endpoint_url=mock.endpoint)
        db.execute(f"CREATE STORAGE s 's3://b/' CONNECTION = ({keys})")
        for sql in (
            f"ATTACH TABLE u '{mock.endpoint}/a.parquet'",
            f"ATTACH TABLE u 's3://b/a.parquet' CONNECTION = ({keys})",
            f"ATTACH TABLE u 's3://b/a.parquet' CONNECTION = ({keys} ROLE_ARN = 'arn:aws:iam::123456789012:role/r')",
            f"ATTACH TABLE u 'gcs://b/a.parquet' CONNECTION = (ENDPOINT_URL = '{mock.endpoint}')",
            f"ATTACH TABLE u 'azblob://b/a.parquet' CONNECTION = (ENDPOINT_URL = '{mock.endpoint}')",
            f"ATTACH TABLE u 'iceberg://n/t' CONNECTION = (URI = '{mock.endpoint}')",
            f"ATTACH TABLE u 'iceberg://n/t' CONNECTION = (URI = '{s3.endpoint}' CREDENTIAL = 'a:b'"
            f" OAUTH2_SERVER_URI = '{mock.endpoint}')",
            f"ATTACH TABLE u 'iceberg://n/t' CONNECTION = (CATALOG_TYPE = 'glue' URI = '{mock.endpoint}' {keys})",
            f"COPY (SELECT 1) TO 's3://b/a.parquet' (FORMAT parquet, CONNECTION ({keys}))",
            "SHOW FILES IN s",
            "TABLE s.`a.parquet`",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="permission denied for the address"):
                db.execute(sql)
        assert not mock.heard
        db.execute("RESET ROLE")
        answer(db, f"ATTACH TABLE u '{mock.endpoint}/a.parquet'")
        assert mock.heard
