"""Stores against S3, and the cache behind them."""

import json
import random
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from support.s3 import ALLOW_ALL
from support.servers import fresh_name

from pgmoor.errors import SqlError
from pgmoor.storage import cache, clients
from pgmoor.storage.locations import parse
from pgmoor.storage.opening import store_for
from pgmoor.storage.options import check_options

DATA = random.Random(0).randbytes(300_000)


def refusal(action, *arguments):
    with pytest.raises(SqlError) as caught:
        action(*arguments)
    return caught.value


@pytest.fixture
def name(bucket):
    name = fresh_name("store")
    bucket.put(f"{name}/data", DATA)
    return name


def open_store(bucket, name, ambient=False, **changes):
    return store_for(parse(bucket.url(name), bucket.options | changes, ambient))


def test_options_take_databends_names():
    given = {"AWS_KEY_ID": "k", "aws_secret_key": "hush", "Endpoint_URL": "example.com"}
    location = parse("S3://b/p/", given, False)
    assert dict(location.options) == {
        "access_key_id": "k",
        "secret_access_key": "hush",
        "endpoint_url": "https://example.com",
    }
    assert "hush" not in repr(location) and not location.needs_server_rights
    for wrong in ({"aws_key_id": "k"}, given | {"access_key_id": "k"}, {"nonsense": "x"}, {"region": "a/b"}):
        assert refusal(check_options, "s3", wrong).sqlstate == "22023"
    assert refusal(check_options, "azblob", {}).sqlstate == "22023"
    assert refusal(parse, "gs://b/p", {}, False).hint == "Write gcs://."
    for url in ("s3://k:hush@b/p", "https://example.com/a?token=hush", "s3://b/../c"):
        assert "hush" not in str(refusal(parse, url, {}, False))


def test_what_needs_the_servers_rights():
    assert parse("fs:///data", {}, False).needs_server_rights
    assert parse("s3://b", {}, True).needs_server_rights
    assert parse("s3://b", {"role_arn": "r"}, False).needs_server_rights
    assert not parse("s3://b", {}, False).needs_server_rights


@pytest.mark.parametrize("path", ["../x", "a/../../x", "/x", "a//b", "a\0"])
def test_paths_cannot_leave_the_location(bucket, name, tmp_path, path):
    for store in (open_store(bucket, name), store_for(parse(str(tmp_path), {}, True))):
        assert refusal(store.get, path).sqlstate == refusal(store.engine_path, path, 1, "").sqlstate == "42501"
    assert not bucket.requests


@pytest.mark.parametrize("where", ["s3", "disk"])
def test_reading_and_listing(bucket, tmp_path, where):
    (tmp_path / "k=v").mkdir()
    (tmp_path / "k=v/a b%20é#.bin").write_bytes(DATA)
    (tmp_path / "top").write_bytes(b"top")
    if where == "s3":
        store = store_for(parse(bucket.upload(tmp_path, fresh_name("list")), bucket.options, False))
    else:
        store = store_for(parse(f"fs://{tmp_path}", {}, True))
    deep, top = store.list()
    assert (deep.path, deep.size, store.list("", False), store.list("k=v/")) == (
        "k=v/a b%20é#.bin",
        len(DATA),
        [top],
        [deep],
    )
    assert store.head("top").identity == top.identity
    assert (store.get("top"), store.get("absent"), store.head("absent")) == (b"top", None, None)
    assert store.get_immutable(["top", deep.path]) == [b"top", DATA]
    assert store.read_range(deep, 5, 10**9) == DATA[5:]
    assert refusal(store.get_immutable, ["absent"]).sqlstate == "58P01"
    assert refusal(store.get_immutable, [deep.path], 10).sqlstate == "54000"


def test_listings_are_paged(bucket, name, monkeypatch):
    def page(method, target, headers, body):
        number = int(found[1]) if (found := re.search(r"continuation-token=(\d)", target)) else 0
        more = f"<NextContinuationToken>{number + 1}</NextContinuationToken>" * (number < 2)
        entry = f"<Key>{name}/{number}</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
        return 200, [], f"<ListBucketResult><Contents>{entry}</Contents>{more}</ListBucketResult>".encode()

    monkeypatch.setattr(bucket, "forward", page)
    assert [each.path for each in open_store(bucket, name).list()] == ["0", "1", "2"]


def test_each_byte_is_fetched_once(bucket, name):
    store, chance, wanted = open_store(bucket, name), random.Random(1), set()
    [data] = store.list()
    for _ in range(25):
        start = chance.randrange(len(DATA))
        end = min(start + chance.randrange(40_000), len(DATA))
        assert store.read_range(data, start, end) == DATA[start:end]
        wanted.update(range(start, end))
    assert sum(request.bytes for request in bucket.requests if request.key) == len(wanted)


def test_a_damaged_cleared_or_full_cache_only_misses(bucket, name, disk_cache):
    store = open_store(bucket, name)
    [data] = store.list()
    for harm in (
        lambda p: p.write_bytes(bytes(1000)),
        lambda p: p.write_bytes(b""),
        lambda _: shutil.rmtree(disk_cache),
    ):
        assert store.read_range(data, 0, 1000) == store.read_range(data, 0, 1000) == DATA[:1000]
        harm(*disk_cache.glob("objects/*/*"))
    assert store.read_range(data, 0, 1000) == DATA[:1000]
    assert (cache.size(), cache.clear(), cache.size()) == (4096, 4096, 0)
    cache.configure(disk_cache, 100_000)
    for start in range(0, len(DATA), 30_000):
        assert store.read_range(data, start, start + 30_000) == DATA[start : start + 30_000]
        assert 0 < cache.size() <= 100_000


@pytest.mark.parametrize("content", [DATA[::-1], b"short"], ids=["same size", "shorter"])
def test_an_overwritten_object_never_reads_mixed(bucket, name, content):
    store = open_store(bucket, name)
    [old] = store.list()
    store.read_range(old, 0, 100)
    bucket.put(f"{name}/data", content)
    assert "replaced" in refusal(store.read_range, old, 0, 200).message
    assert store.read_range(store.head("data"), 0, 200) == content[:200]


def test_wrong_keys_get_nothing_from_the_cache_and_stay_secret(bucket, name):
    store = open_store(bucket, name)
    [data] = store.list()
    assert store.read_range(data, 0, 9) + store.get_immutable(["data"])[0] == DATA[:9] + DATA
    for key in ("access_key_id", "secret_access_key"):
        wrong = open_store(bucket, name, **{key: "hushhush"})
        for error in (
            refusal(wrong.read_range, data, 0, 9),
            refusal(wrong.get_immutable, ["data"]),
            refusal(wrong.list),
        ):
            assert "key or its secret is wrong" in error.message and "hush" not in str(error)


def test_a_missing_bucket_is_named(bucket):
    store = store_for(parse("s3://absent/x", bucket.options, False))
    for error in (refusal(store.get, "a"), refusal(store.list)):
        assert 'the bucket "absent" does not exist' in error.message


def test_retries_are_bounded(bucket, name):
    store, faults = open_store(bucket, name), [(503, "SlowDown"), (500, "InternalError")]
    bucket.hook = lambda *_: faults and faults.pop()
    assert store.get("data") == DATA
    bucket.reset()
    bucket.hook = lambda *_: (503, "SlowDown")
    assert "throttling" in refusal(store.get, "data").message
    assert len(bucket.requests) == clients.RETRIES + 1


def test_the_servers_identity_serves_only_ambient_locations(bucket, name, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", bucket.key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", bucket.secret)
    keyless = {"access_key_id": "", "secret_access_key": ""}
    assert open_store(bucket, name, True, **keyless).get("data") == DATA
    assert "access is denied" in refusal(open_store(bucket, name, **keyless).get, "data").message
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the server's")
    assert open_store(bucket, name).get("data") == DATA


def test_role_credentials_are_renewed(bucket, name, monkeypatch):
    iam, forward, lifetimes = bucket.client("iam"), bucket.forward, [3600, 1]
    trust = {"Statement": [{"Effect": "Allow", "Principal": {"AWS": "*"}, "Action": "sts:AssumeRole"}]}
    arn = iam.create_role(RoleName=name, AssumeRolePolicyDocument=json.dumps(trust))["Role"]["Arn"]
    iam.put_role_policy(RoleName=name, PolicyName="all", PolicyDocument=ALLOW_ALL)

    def shorten(method, target, headers, body):
        status, replied, content = forward(method, target, headers, body)
        if method != "POST":
            assert bucket.key_id not in headers["Authorization"]
            return status, replied, content
        assert b"ExternalId=outside" in body
        end = datetime.now(UTC) + timedelta(seconds=lifetimes.pop())
        return status, [], re.sub(b"(?<=<Expiration>)[^<]*", end.isoformat().encode(), content)

    monkeypatch.setattr(bucket, "forward", shorten)
    store = open_store(bucket, name, role_arn=arn, external_id="outside")
    assert store.get("data") == DATA
    bucket.delay = 0.15
    assert [store.get("data") for _ in range(3)] == [DATA] * 3
    assert not lifetimes
    monkeypatch.undo()
    wrong = open_store(bucket, name, role_arn=arn, secret_access_key="hush")
    assert refusal(wrong.get, "data").sqlstate == "28000"
