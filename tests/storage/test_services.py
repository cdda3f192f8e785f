"""Parquet files, folders and globs on each kind of service, read by a real worker's DuckDB."""

import base64
import hashlib
import hmac
import io
import json
import os
import re
import shutil
import subprocess
import sys
from email.utils import formatdate
from urllib.error import HTTPError
from urllib.parse import parse_qs, unquote, urlencode, urlsplit
from urllib.request import Request, urlopen

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from obstore.store import AzureStore
from support.s3 import Server
from support.servers import fresh_name, wait_until

from pgmoor.engine.jobs import ArrowChunks, Job, OutputColumn
from pgmoor.engine.worker.database import DuckDatabase
from pgmoor.errors import SqlError
from pgmoor.lake.plain.parquet import ParquetTable
from pgmoor.lake.reads import remote_reads
from pgmoor.lake.scanner import Wanted, scan
from pgmoor.pgtypes import INT8
from pgmoor.storage.locations import parse

AZURE_KEY = base64.b64encode(b"key").decode()


def parquet(value):
    sink = io.BytesIO()
    pq.write_table(pa.table({"x": [value]}), sink)
    return sink.getvalue()


FILES = {
    "t/a.parquet": parquet(1),
    "t/k=1/b c.parquet": parquet(2),
    "t/k=1/000000_0": parquet(3),
    "t/_temporary/d.parquet": parquet(4),
    "t/README": b"words",
    "t2/[e].parquet": parquet(5),
}
PATTERNS = {
    "t/a.parquet": [1],
    "t": [1, 2, 3],
    "t/": [1, 2, 3],
    "t/*.parquet": [1],
    "t/**/*.parquet": [1, 2],
    "t?/*": [5],
    "t/k=*": [2, 3],
    "t2/[e].parquet": [5],
}


@pytest.fixture(scope="module")
def values(tmp_path_factory):
    database = DuckDatabase(tmp_path_factory.mktemp("spill"), 256 << 20)

    def read(url, options):
        snapshot, wanted, chunks = ParquetTable(parse(url, options, False)).snapshot(), [Wanted("x", "x", INT8)], []
        found = scan(snapshot, wanted, [], "t")
        job = Job(found.sql, (OutputColumn(INT8),), ArrowChunks(), reads=remote_reads(snapshot, wanted, []))
        database.run(job, chunks.append)
        return sorted(x for rows in chunks for x in pa.ipc.open_stream(rows.data).read_all()["x"].to_pylist())

    return read


def check(values, root, options):
    assert {pattern: values(f"{root}/{pattern}", options) for pattern in PATTERNS} == PATTERNS
    with pytest.raises(SqlError, match="there is no Parquet file"):
        values(f"{root}/absent", options)


def test_the_disk_sets_the_rules(values, tmp_path):
    for key, data in FILES.items():
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(data)
    check(values, str(tmp_path), {})


def test_s3_and_its_compatibles(values, bucket):
    name = fresh_name("files")
    for key, data in FILES.items():
        bucket.put(f"{name}/{key}", data)
    check(values, bucket.url(name), bucket.options)
    for scheme, key, secret in [
        ("oss", "access_key_id", "access_key_secret"),
        ("cos", "secret_id", "secret_key"),
        ("obs", "access_key_id", "secret_access_key"),
    ]:
        options = {"endpoint_url": bucket.endpoint, key: bucket.key_id, secret: bucket.secret}
        assert values(f"{scheme}://{bucket.bucket}/{name}/t/", options) == [1, 2, 3]
    assert {request.method for request in bucket.requests} == {"GET", "HEAD"}
    bucket.put(f"{name}/t/_delta_log/0.json", b"{}")
    with pytest.raises(SqlError, match="Delta"):
        values(bucket.url(f"{name}/t"), bucket.options)


def serve(method, target, headers, _):
    """FILES under /b/, as a web server gives them, with the listing of GCS's XML API."""
    url = urlsplit(target)
    if "list-type" in url.query:
        stamp = "<LastModified>2020-01-01T00:00:00Z</LastModified><ETag>1</ETag>"
        keys = [key for key in FILES if key.startswith(parse_qs(url.query).get("prefix", [""])[0])]
        entries = "".join(f"<Contents><Key>{k}</Key><Size>{len(FILES[k])}</Size>{stamp}</Contents>" for k in keys)
        return 200, [], f"<ListBucketResult>{entries}</ListBucketResult>".encode()
    if (data := FILES.get(unquote(url.path).removeprefix("/b/"))) is None:
        return 404, [], b""
    known = [("ETag", '"1"'), ("Last-Modified", formatdate(1e9, usegmt=True))]
    if "Range" not in headers:
        return 200, known, data
    first, last = map(int, re.findall(r"\d+", headers["Range"]))
    return 206, [*known, ("Content-Range", f"bytes {first}-{last}/{len(data)}")], data[first : last + 1]


def test_http(values):
    with Server(serve) as web:
        assert values(f"{web.endpoint}/b/t/k=1/b%20c.parquet", {}) == [2]
        with pytest.raises(SqlError, match="cannot be listed"):
            values(f"{web.endpoint}/b/t/", {})
        web.answer = lambda method, target, *_: serve(method, target, {}, b"")
        with pytest.raises(SqlError, match="does not answer range requests"):
            values(f"{web.endpoint}/b/t/a.parquet", {})


def test_gcs_on_a_mock(values):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = json.dumps({"client_email": "reader@example.com", "private_key": key.decode(), "private_key_id": "1"})

    def answer(method, target, headers, body):
        signed = headers.get("Authorization", "").startswith("Bearer ey")
        return serve(method, target, headers, body) if signed else (401, [], b"")

    with Server(answer) as gcs:
        check(
            values, "gcs://b", {"endpoint_url": gcs.endpoint, "credential": base64.b64encode(account.encode()).decode()}
        )
        with pytest.raises(SqlError, match="access is denied"):
            values("gcs://b/t/", {"endpoint_url": gcs.endpoint})


@pytest.fixture
def azurite(tmp_path):
    program = shutil.which("azurite-blob", path=f"{sys.prefix}/azurite/node_modules/.bin:{os.environ['PATH']}")
    if not program:
        pytest.skip(f"Azurite is absent: npm install --prefix {sys.prefix}/azurite azurite")
    flags = "--blobHost 127.0.0.1 --blobPort 0 --disableTelemetry --inMemoryPersistence --skipApiVersionCheck --silent"
    log = tmp_path / "azurite.log"
    with open(log, "wb") as output:
        environment = os.environ | {"AZURITE_ACCOUNTS": f"acct:{AZURE_KEY}"}
        process = subprocess.Popen(
            [program, *flags.split()], stdout=output, stderr=output, env=environment, cwd=tmp_path
        )
    try:
        yield wait_until(lambda: re.search(r"listens on (http://\S+)\s", log.read_text()))[1] + "/acct"
    finally:
        process.kill()
        process.wait()


def create_container(endpoint, name):
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    lines = ["PUT", *[""] * 11, *(f"{k}:{v}" for k, v in headers.items()), f"/acct/acct/{name}", "restype:container"]
    signature = base64.b64encode(hmac.digest(b"key", "\n".join(lines).encode(), hashlib.sha256)).decode()
    headers["Authorization"] = f"SharedKey acct:{signature}"
    urlopen(Request(f"{endpoint}/{name}?restype=container", headers=headers, method="PUT")).close()


def test_azure(values, azurite, db):
    create_container(azurite, "lake")
    account = {"account_name": "acct", "account_key": AZURE_KEY}
    writer = AzureStore("lake", endpoint=azurite, client_options={"allow_http": True}, **account)
    for key, data in FILES.items():
        writer.put(key, data)
    options = account | {"endpoint_url": azurite}
    check(values, "azblob://lake", options)
    with pytest.raises(SqlError, match=r"access is denied|secret is wrong"):
        values("azblob://lake/t/", options | {"account_key": "aHVzaA=="})
    with pytest.raises(SqlError, match='the bucket "absent" does not exist'):
        values("azblob://absent/t/", options)
    assert values("azblob://lake/t/", {"endpoint_url": azurite, "sas_token": "?" + sas("2100-01-01")}) == [1, 2, 3]
    with pytest.raises(SqlError, match="SAS_TOKEN has not expired") as refusal:
        values("azblob://lake/t/", {"endpoint_url": azurite, "sas_token": sas("2001-01-01")})
    assert "sig" not in str(refusal.value)
    check_service_principal(values, azurite)
    check_sas_in_statements(db, azurite, writer)


def sas(end):
    """For the whole account."""
    fields = {"sp": "rwdlc", "ss": "b", "srt": "sco", "st": "", "se": f"{end}T00:00:00Z", "sip": "", "spr": ""}
    fields["sv"] = "2019-12-12"
    signature = hmac.digest(b"key", "\n".join(["acct", *fields.values(), ""]).encode(), hashlib.sha256)
    return urlencode({name: value for name, value in fields.items() if value} | {"sig": base64.b64encode(signature)})


def check_sas_in_statements(db, azurite, container):
    """A table is written with a SAS token, and read with one that a catalog vends."""
    token = sas("2100-01-01")
    keys = f"ENDPOINT_URL = '{azurite}' ACCOUNT_NAME = 'acct' SAS_TOKEN = '{token}'"
    db.execute(f"COPY (SELECT 7 AS x) TO 'azblob://lake/ice' (FORMAT iceberg, CONNECTION ({keys}))")
    for rows in ("(1, 'a/b'), (2, 'c')", "(4, 'a/b')"):  # a folder's files are copied into place, and deleted
        options = f"FORMAT parquet, PARTITION_BY (k), MODE overwrite_partitions, CONNECTION ({keys})"
        db.execute(f"COPY (SELECT * FROM (VALUES {rows}) v(x, k)) TO 'azblob://lake/plain' ({options})")
    db.execute(f"ATTACH TABLE plain 'azblob://lake/plain/' CONNECTION = ({keys})")
    assert db.execute("SELECT x, k FROM plain ORDER BY x").fetchall() == [(2, "c"), (4, "a/b")]
    db.execute("DROP TABLE plain")
    metadata = json.loads(bytes(container.get("ice/metadata/v1.metadata.json").bytes()))
    vended = {"prefix": metadata["location"], "config": {"adls.sas-token.acct.dfs.core.windows.net": token}}
    table = json.dumps({"metadata": metadata, "storage-credentials": [vended]}).encode()
    with Server(lambda *_: (200, [], table)) as catalog:
        options = f"URI = '{catalog.endpoint}' ENDPOINT_URL = '{azurite}'"
        db.execute(f"ATTACH TABLE t 'iceberg://n/t' CONNECTION = ({options})")
        assert db.execute("SELECT sum(x + 1) FROM t").fetchone() == (8,)
        db.execute("DROP TABLE t")


def check_service_principal(values, azurite):
    """Azurite takes bearer tokens only over TLS, so a proxy checks them, and asks it with a SAS token."""

    def authority(method, target, headers, body):
        form = parse_qs(body.decode())
        if (target, form["client_id"], form["client_secret"]) != ("/tenant/oauth2/v2.0/token", ["app"], ["hush"]):
            return 401, [], b'{"error": "invalid_client", "error_description": "' + body + b'"}'
        return 200, [], b'{"access_token": "issued", "expires_in": 3600}'

    def proxy(method, target, headers, body):
        if headers["Authorization"] != "Bearer issued":
            return 401, [], b""
        url = f"{azurite.removesuffix('/acct')}{target}{'&' if '?' in target else '?'}{sas('2100-01-01')}"
        passed = {name: value for name, value in headers.items() if name.lower() in ("range", "x-ms-version")}
        try:
            with urlopen(Request(url, headers=passed, method=method)) as response:
                return response.status, response.getheaders(), response.read()
        except HTTPError as refusal:
            return refusal.code, [], refusal.read()

    with Server(authority) as issuer, Server(proxy) as front, pytest.MonkeyPatch.context() as patch:
        options = {"endpoint_url": f"{front.endpoint}/acct", "tenant_id": "tenant", "client_id": "app"}
        options |= {"client_secret": "hush", "authority_host": f"http://localhost:{issuer.server_port}"}
        with pytest.raises(SqlError, match='permission denied for the address "http://localhost'):
            values("azblob://lake/t/", options)
        patch.setenv("PGMOOR_ALLOW_ENDPOINT", "127.0.0.1,localhost")
        assert values("azblob://lake/t/", options) == [1, 2, 3]
        with pytest.raises(SqlError, match="service principal could not log in") as refusal:
            values("azblob://lake/t/", options | {"client_secret": "wrong-hush"})
        assert "hush" not in str(refusal.value)
