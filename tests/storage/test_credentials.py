"""Requester pays, SSE-KMS and folder markers on S3, and the checks of the ways to log in."""

import pytest
from support.s3 import Server
from support.servers import fresh_name

from pgmoor.errors import SqlError
from pgmoor.export.destination import Destination
from pgmoor.storage.clients import connect
from pgmoor.storage.locations import parse
from pgmoor.storage.opening import store_for

PRINCIPAL = {"tenant_id": "t", "client_id": "c", "client_secret": "hush"}


def overhear(bucket):
    heard, answer = [], bucket.proxy.answer
    bucket.proxy.answer = lambda *request: heard.append(request[:3]) or answer(*request)
    return heard


def test_the_requester_pays_and_writes_are_encrypted(db, bucket):
    heard, url = overhear(bucket), bucket.url(fresh_name("paid"))
    keys = bucket.connection_with(requester_pays="true", kms_key_id="alias/lake")
    db.execute(f"COPY (SELECT 7 AS x) TO '{url}/' (FORMAT parquet, CONNECTION ({keys}))")
    db.execute(f"ATTACH TABLE t '{url}/' CONNECTION = ({keys})")
    assert db.execute("SELECT sum(x + 1) FROM t").fetchone() == (8,)
    db.execute("DROP TABLE t")
    assert {headers["x-amz-request-payer"] for *_, headers in heard} == {"requester"}
    assert all("x-amz-request-payer" in headers["Authorization"] for *_, headers in heard)
    encryption = "x-amz-server-side-encryption"
    sent = {(method, headers[encryption], headers[f"{encryption}-aws-kms-key-id"]) for method, _, headers in heard}
    assert {each for each in sent if each[0] == "PUT" or each[1]} == {("PUT", "aws:kms", "alias/lake")}


def test_an_upload_in_parts_and_a_copy_are_encrypted(bucket):
    heard, key = overhear(bucket), fresh_name("parts")
    client = connect(parse(bucket.url(), bucket.options | {"kms_key_id": "alias/lake"}, False))
    client.put(key, b"x", use_multipart=True)
    client.copy(key, f"{key}2")
    for each in (key, f"{key}2"):
        assert bucket.client("s3").head_object(Bucket=bucket.bucket, Key=each)["SSEKMSKeyId"] == "alias/lake"
    assert not [headers for _, target, headers in heard if "partNumber" in target and "kms" in str(headers)]


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3://b", {"requester_pays": "yes"}, "true or false"),
        ("s3://b", {"server_side_encryption": "AES256", "kms_key_id": "k"}, "takes no kms_key_id"),
        ("s3://b", {"master_key": "hush", "kms_key_id": "k"}, "cannot be combined"),
        ("azblob://c", {"sas_token": "https://a/c?sv=1&sig=hush"}, "query string alone"),
        ("azblob://c", {"sas_token": "sig=hush", "account_key": "hush"}, "cannot be combined"),
        ("azblob://c", {"client_id": "c", "client_secret": "hush"}, '"tenant_id" is missing'),
        ("azblob://c", PRINCIPAL | {"tenant_id": "../x"}, "tenant_id is not valid"),
        ("azblob://c", PRINCIPAL | {"authority_host": "https://me:hush@a"}, "not a valid address"),
    ],
)
def test_bad_parameters(url, options, message):
    with pytest.raises(SqlError, match=message) as refusal:
        parse(url, options | {"endpoint_url": "http://127.0.0.1:1"}, False)
    assert refusal.value.sqlstate == "22023"
    assert "hush" not in str(refusal.value)


def test_a_listing_holds_no_folder_markers(bucket):
    name = fresh_name("marked")
    for key in ("", "a=1/", "a=1/b=2/", "a=2/", "a=3_$folder$", "a=1/_SUCCESS", "empty.csv"):
        bucket.put(f"{name}/{key}", b"")
    bucket.put(f"{name}/a=1/b=2/x.parquet", b"rows")
    store = store_for(parse(bucket.url(name), bucket.options, False))
    assert [each.path for each in store.list()] == ["a=1/_SUCCESS", "a=1/b=2/x.parquet", "empty.csv"]
    bucket.requests.clear()
    store.list()
    assert len(bucket.requests) == 1
    files, folders = store.children()
    assert ([each.path for each in files], folders) == (["empty.csv"], ["a=1", "a=2"])
    bucket.put(f"{name}//y.parquet", b"rows")
    with pytest.raises(SqlError, match=f"the key '{name}//y.parquet' holds"):
        store.list()


@pytest.mark.parametrize("status", [400, 403])
def test_a_refused_delete_does_not_show_the_sas_token(status):
    heard = []
    with Server(lambda *request: heard.append(request[:2]) or (status, [], request[1].encode())) as azure:
        options = {"endpoint_url": f"{azure.endpoint}/acct", "sas_token": "?sv=1&sig=hush%2B"}
        with pytest.raises(SqlError) as refusal:
            Destination(parse("azblob://c/t", options, True)).delete("a b")
    assert heard[0] == ("DELETE", "/acct/c/t/a%20b?sv=1&sig=hush%2B")
    assert "hush" not in repr(refusal.value.args) + str(refusal.value.detail)
