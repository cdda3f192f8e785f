"""Keys that a REST catalog vends, and what else it says. A mock stands in where SeaweedFS cannot."""

import json
import pickle
import re
import time

import psycopg
import pyarrow as pa
import pytest
from support.formats.iceberg import Writer, arrow_field, field
from support.s3 import Server

from pgmoor.errors import SqlError
from pgmoor.lake.iceberg.catalogs import leases, vending
from pgmoor.lake.iceberg.catalogs.places import reach_of
from pgmoor.lake.iceberg.table import IcebergTable
from pgmoor.storage.locations import parse
from pgmoor.storage.opening import store_for

DATA = pa.table({"id": [1, 2]}, pa.schema([arrow_field(1, "id", pa.int64())]))


class Mock:
    """A catalog of one table, and its bucket. Each load vends a new key, and the bucket takes only those in `valid`."""

    def __init__(self, folder):
        self.folder, self.writer = folder, Writer(folder, [field(1, "id", "long")], location="s3://lake/t")
        self.writer.commit(self.writer.file(DATA))
        self.catalog, self.bucket = Server(self.answer_catalog), Server(self.answer_bucket)
        self.asked, self.read, self.valid = [], [], set()
        self.config, self.overrides, self.life, self.status = {}, {}, 3600, 200
        self.region, self.vended, self.now = "us-east-1", 0, time.time()

    def time(self):
        return self.now

    def answer_catalog(self, method, target, headers, body):
        self.asked.append((target, headers))
        if target.endswith("tokens"):
            return 200, [], b'{"access_token": "t"}'
        if target.endswith("config"):
            return 200, [], json.dumps({"overrides": self.overrides}).encode()
        table = {"metadata-location": "s3://lake/t/metadata/v2.metadata.json", "metadata": self.writer.metadata}
        table["config"] = {"s3.endpoint": self.bucket.endpoint, "client.region": self.region} | self.config
        if headers["X-Iceberg-Access-Delegation"] == "vended-credentials":
            self.vended += 1
            self.valid.add(key := f"KEY{self.vended}")
            keys = {"s3.access-key-id": key, "s3.secret-access-key": "hush", "s3.session-token": "hush"}
            keys["s3.session-token-expires-at-ms"] = str(int((self.now + self.life) * 1000))
            table["storage-credentials"] = [{"prefix": "s3://lake/t", "config": keys}]
        return self.status, [], json.dumps(table).encode()

    def answer_bucket(self, method, target, headers, body):
        signed = re.search(r"Credential=(\w+)/\d+/([\w-]+)/", headers.get("Authorization", ""))
        if not signed or signed[2] != self.region:
            return 301, [("x-amz-bucket-region", self.region)], b"<Error><Code>PermanentRedirect</Code></Error>"
        self.read.append(signed[1])
        if signed[1] not in self.valid:
            return 400, [], b"<Error><Code>ExpiredToken</Code><Token>hush</Token></Error>"
        data = (self.folder / target.removeprefix("/lake/t/")).read_bytes()
        known = [("ETag", '"1"'), ("Last-Modified", "Sun, 09 Sep 2001 01:46:40 GMT")]
        if "Range" not in headers:
            return 200, known, data
        first, last = map(int, re.findall(r"\d+", headers["Range"]))
        return 206, [*known, ("Content-Range", f"bytes {first}-{last}/{len(data)}")], data[first : last + 1]

    def table(self, ambient=False, **options):
        return IcebergTable(parse("iceberg://n/t", {"uri": self.catalog.endpoint} | options, ambient))


@pytest.fixture
def mock(tmp_path, monkeypatch):
    mock = Mock(tmp_path)
    monkeypatch.setattr(leases, "time", mock)
    monkeypatch.setattr(vending, "time", mock)
    with mock.catalog, mock.bucket:
        yield mock


def touch(snapshot):
    assert store_for(snapshot.location).get("t/metadata/v2.metadata.json")


def test_a_real_catalog_vends_keys_to_the_gateway_and_its_workers(db, direct, rest):
    space = rest.namespace()
    (table := rest.catalog.create_table((space, "t"), DATA.schema)).append(DATA)
    db.execute(f"ATTACH TABLE t 'iceberg://{space}/t' CONNECTION = ({rest.connection})")
    assert db.execute("SELECT sum(id) FROM t").fetchone() == (3,)
    table.append(DATA)
    assert direct.execute("SELECT sum(id) FROM t").fetchone() == (6,)
    without = rest.connection_with(access_delegation="none", access_key_id="key", secret_access_key="wrong")
    with pytest.raises(psycopg.Error, match="secret is wrong"):
        db.execute(f"ATTACH TABLE u 'iceberg://{space}/t' CONNECTION = ({without})")


def test_keys_are_renewed_before_they_end_and_the_table_stays_the_same(mock):
    table = mock.table()
    snapshot = table.snapshot()
    assert table.snapshot() is snapshot  # though other keys came with it
    touch(snapshot)
    assert set(mock.read) == {"KEY1"}
    mock.now += 3400
    touch(snapshot)
    touch(snapshot)
    assert mock.read[-3:] == ["KEY1", "KEY3", "KEY3"]
    mock.writer.commit(mock.writer.file(DATA))
    assert snapshot.files[0].path in {file.path for file in table.snapshot().files}
    assert b"KEY" not in pickle.dumps(snapshot.location)


def test_keys_outlast_a_catalog_that_is_down_but_not_their_end(mock):
    snapshot = mock.table().snapshot()
    mock.status, mock.now = 500, mock.now + 3400
    touch(snapshot)
    mock.now += 300
    with pytest.raises(SqlError, match="status 500"):
        touch(snapshot)


def test_keys_are_not_taken_from_another_table_of_the_same_name(mock):
    snapshot = mock.table().snapshot()
    mock.writer.metadata["table-uuid"], mock.now = "00000000-0000-0000-0000-00000000000b", mock.now + 4000
    with pytest.raises(SqlError, match="no longer vends"):
        touch(snapshot)


def test_a_transaction_outlives_its_keys(db, mock):
    mock.writer.commit(mock.writer.file(pa.table({"id": [10, 20]}, DATA.schema)))
    db.execute(f"ATTACH TABLE t 'iceberg://n/t' CONNECTION = (URI = '{mock.catalog.endpoint}')")
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert db.execute("SELECT sum(id) FROM t WHERE id < 5").fetchone() == (3,)
    mock.writer.commit(mock.writer.file(DATA))
    mock.valid.clear()
    assert db.execute("SELECT sum(id) FROM t").fetchone() == (33,)
    assert not re.search("KEY|hush", str(db.execute("EXPLAIN (VERBOSE, ANALYZE) SELECT sum(id) FROM t").fetchall()))
    db.execute("COMMIT; DROP TABLE t")


def test_keys_that_never_work_are_an_error_without_them(mock):
    mock.bucket.answer = lambda *_: (403, [], b"<Error><Code>AccessDenied</Code><Token>hush</Token></Error>")
    with pytest.raises(SqlError, match="keys that the catalog vends") as refusal:
        mock.table().snapshot()
    assert (refusal.value.sqlstate, mock.vended, "hush" in str(refusal.value)) == ("42501", 2, False)


@pytest.mark.parametrize("ambient", [False, True])
def test_a_vended_address_must_be_allowed(mock, monkeypatch, ambient):
    monkeypatch.setenv("PGMOOR_ALLOW_ENDPOINT", mock.catalog.endpoint)
    mock.config = {"s3.endpoint": f"http://localhost:{mock.bucket.server_port}"}
    with pytest.raises(SqlError, match='permission denied for the address "http://localhost'):
        mock.table(ambient).snapshot()
    assert not mock.read
    assert mock.table(True, endpoint_url=mock.bucket.endpoint).snapshot().rows == 2


def test_own_keys_are_used_as_given_and_the_bucket_says_its_region(mock):
    mock.region, mock.valid = "ap-south-1", {"OWN"}
    own = {"access_key_id": "OWN", "secret_access_key": "s", "endpoint_url": mock.bucket.endpoint}
    assert mock.table(region="eu-west-1", signing_name="glue", **own).snapshot().rows == 2
    assert (set(mock.read), mock.vended) == ({"OWN"}, 0)
    assert "/eu-west-1/glue/" in mock.asked[-1][1]["Authorization"]
    assert mock.table(region="ap-south-1", catalog_region="us-west-2", signing_name="glue", **own).snapshot().rows == 2
    assert "/us-west-2/glue/" in mock.asked[-1][1]["Authorization"]
    assert mock.table(region="eu-west-1", access_delegation="vended-credentials", **own).snapshot().rows == 2
    assert mock.read[-1] == "KEY1"


def test_glue_and_its_bucket_in_two_regions(mock):
    mock.region, mock.valid = "ap-south-1", {"OWN"}
    parameters = {"table_type": "ICEBERG", "metadata_location": "s3://lake/t/metadata/v2.metadata.json"}

    def glue(method, target, headers, body):
        assert "/eu-west-1/glue/" in headers["Authorization"]
        return 200, [], json.dumps({"Table": {"Parameters": parameters}}).encode()

    mock.catalog.answer = glue
    own = {"access_key_id": "OWN", "secret_access_key": "s", "endpoint_url": mock.bucket.endpoint}
    assert mock.table(catalog_type="glue", region="eu-west-1", **own).snapshot().rows == 2


def test_the_longest_prefix_decides():
    def keys(name):
        return {"s3.access-key-id": name, "s3.secret-access-key": "s"}

    prefixes = ["s3a://b/t/data/", "s3://b/t", "s3://other/t/data/x"]
    answer = {"config": keys("any") | {"s3.session-token": "of any"}}
    answer["storage-credentials"] = [{"prefix": prefix, "config": keys(prefix)} for prefix in prefixes]
    grant, bucket = vending.read_grant({}, answer), parse("s3://b/", {}, False)
    lent = [grant.apply(bucket, key, "") for key in ("t/data/x", "t/data", "t/data2/x", "u/x")]
    assert [each.keys[0] for each in lent] == [prefixes[0], prefixes[0], prefixes[1], "any"]
    assert ["session_token" in dict(each.options) for each in lent] == [False, False, False, True]


def test_azure_and_google_vend_tokens():
    catalog, url = parse("iceberg://n/t", {"uri": "http://127.0.0.1:1"}, False), "abfss://c@acct.dfs.core.windows.net/t"
    tokens = {"adls.sas-token.acct.dfs.core.windows.net": "sv=1&sig=a", "adls.sas-token.other": "sv=1&sig=b"}
    tokens["adls.sas-token-expires-at-ms.acct.dfs.core.windows.net"] = "4000000000000"
    answer = {"storage-credentials": [{"prefix": url, "config": tokens}], "config": {"gcs.oauth2.token": "g"}}
    grant = vending.read_grant({}, answer)
    azure = grant.apply(reach_of(catalog, f"{url}/x", None).store.location, "t/x", "")
    assert (azure.keys, grant.ends_at) == (("sv=1&sig=a",), 4e9)
    assert dict(azure.options)["endpoint_url"] == "https://acct.blob.core.windows.net"
    assert grant.apply(reach_of(catalog, "gs://b/t/x", None).store.location, "t/x", "").keys == ("g",)


def test_scans_that_the_catalog_must_plan_are_refused(mock):
    table = mock.table()
    table.snapshot()
    mock.config = {"scan-planning-mode": "server"}
    with pytest.raises(SqlError, match="plan the table's scans") as refusal:
        table.snapshot()
    assert refusal.value.sqlstate == "0A000"
    mock.config, mock.overrides = {}, {"scan-planning-mode": "SERVER"}
    with pytest.raises(SqlError, match="plan the table's scans"):
        mock.table().snapshot()
    mock.config = {"scan-planning-mode": "client"}
    assert mock.table().snapshot().rows == 2


def test_extra_headers_go_to_the_catalog_alone_and_are_masked(db, schema, mock):
    options = f"URI = '{mock.catalog.endpoint}' CREDENTIAL = 'a:b' \"header.X-Realm\" = 'hush'"
    db.execute(f"CREATE CONNECTION {schema} STORAGE_TYPE = 'iceberg' {options}")
    db.execute(f"ATTACH TABLE t 'iceberg://n/t' CONNECTION = (CONNECTION_NAME = '{schema}')")
    assert {headers["X-Realm"] for _, headers in mock.asked} == {"hush"}
    assert "\"header.x-realm\" = '***'" in db.execute(f"DESC CONNECTION {schema}").fetchone()[2]
    db.execute(f"DROP TABLE t; DROP CONNECTION {schema}")
    heard = []
    with Server(lambda *request: heard.append(request[2]) or (200, [], b'{"access_token": "t"}')) as issuer:
        mock.table(credential="a:b", oauth2_server_uri=issuer.endpoint, **{"header.X-Realm": "hush"}).snapshot()
    assert [headers["X-Realm"] for headers in heard] == [None]
    for name, value in (("header.Host", "a"), ("header.a b", "a"), ("header.a", "a\r\nb: c")):
        with pytest.raises(SqlError) as refusal:
            mock.table(**{name: value})
        assert refusal.value.sqlstate == "22023"
