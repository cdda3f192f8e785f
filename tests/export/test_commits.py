"""Writers that race, answers that are lost, and folders that belong to others."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from support.formats.exported import contents, read_back, refused
from support.servers import fresh_name, wait_until

from pgmoor.export.destination import Destination
from pgmoor.storage import clients
from pgmoor.storage.locations import parse
from pgmoor.storage.opening import store_for

TABLES = ["iceberg", "delta"]
FORMATS = ["parquet", *TABLES]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("mode", ["overwrite", "overwrite_partitions"])
def test_an_overwrite_never_erases_what_came_meanwhile(copy, out, format, mode):
    copy("SELECT 1 a, 1 k", format, keys=("k",))
    before = len(contents(out))
    after_rival = []

    def rival():
        copy("SELECT 2 a, 1 k", format, "append")
        after_rival.append(contents(out))

    refused("40001", "another writer", copy, "SELECT 3 a, 1 k", format, mode, ("k",), before_commit=rival)
    assert read_back(format, out) == [(1, 1), (2, 1)]
    assert before < len(contents(out)) == len(after_rival[0]) - 1


def test_an_overwrite_of_one_file_sees_that_it_changed(copy, out):
    file = out / "a.parquet"
    for value in (1, 2):  # first there is none

        def rival(value=value):
            copy(f"SELECT {value} a", "parquet", "overwrite", to=file)

        refused("40001", "another writer", copy, "SELECT 9 a", "parquet", "overwrite", to=file, before_commit=rival)
        assert read_back("parquet", file) == [(value,)]


def test_of_two_overwrites_of_a_folder_one_gives_way(copy, out, monkeypatch):
    copy("SELECT 1 a", "parquet")
    rename = Destination.rename

    def after_a_rival(*arguments):
        monkeypatch.undo()
        copy("SELECT 2 a", "parquet", "overwrite")
        rename(*arguments)

    monkeypatch.setattr(Destination, "rename", after_a_rival)
    refused("40001", "another writer", copy, "SELECT 3 a", "parquet", "overwrite")
    assert read_back("parquet", out) == [(2,)]


@pytest.mark.parametrize("format", FORMATS)
def test_concurrent_appends_all_survive_even_to_a_new_table(copy, out, format):
    def append(value):
        copy(f"SELECT {value} a, ARRAY['x'] b, {value % 2} k", format, "append", ("k",))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(append, range(6)))
    assert read_back(format, out) == [(value, ["x"], value % 2) for value in range(6)]


@pytest.mark.parametrize("format", TABLES)
def test_an_append_does_not_join_a_new_table_of_other_columns(copy, out, format):
    def rival():
        copy("SELECT 1 b, 2 a", format) if format == "iceberg" else copy("SELECT 1 b, 2::int8 a", format)

    refused("40001", "another writer", copy, "SELECT 8 a, 9 b", format, "append", before_commit=rival)
    assert read_back(format, out) == [(1, 2)]


@pytest.mark.parametrize("format", TABLES)
def test_a_transaction_cannot_overwrite_what_it_has_not_seen(db, copy, out, format):
    copy("SELECT 1 a", format)
    (link := out.with_name("link")).symlink_to(out)
    db.execute(f"ATTACH TABLE lake '{link}'")
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    db.execute("CREATE TEMP TABLE kept AS SELECT a + 10 AS a FROM lake")
    copy("SELECT 2 a", format, "append")
    with pytest.raises(psycopg.errors.SerializationFailure):
        db.execute(f"COPY kept TO '{out}/' (FORMAT {format}, MODE overwrite)")
    db.execute("ROLLBACK")
    db.execute(f"COPY (SELECT a + 10 AS a FROM lake) TO '{out}' (FORMAT {format}, MODE overwrite)")
    assert read_back(format, out) == [(11,), (12,)]


def test_an_overwrite_ignores_a_dropped_namesake_of_what_it_read(db, direct, copy, out, sales):
    other = fresh_name("schema")
    copy("SELECT 1 a", "delta")
    db.execute(f"ATTACH TABLE lake '{out}'")
    db.execute(f"CREATE SCHEMA {other}")
    db.execute(f"ATTACH TABLE {other}.lake '{sales}'")
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    db.execute("TABLE lake")
    direct.execute(f"DROP SCHEMA {other} CASCADE")
    wait_until(lambda: not direct.execute("SELECT FROM pgmoor.sources WHERE location = %s", [str(sales)]).rowcount)
    db.execute(f"COPY (SELECT a + 10 AS a FROM lake) TO '{out}' (FORMAT delta, MODE overwrite)")
    db.execute("COMMIT")
    assert read_back("delta", out) == [(11,)]


@pytest.mark.parametrize("format", FORMATS)
def test_only_the_partitions_of_the_query_are_replaced(copy, out, format):
    odd = "'c'" if format == "parquet" else "NULL"  # PyArrow cannot join partitions' dictionaries that hold NULL
    rows = f"SELECT * FROM (VALUES (1, 'a/é', 1), (2, 'a/é', 2), (3, 'b', 1), (4, 'b', 2), (5, {odd}, 1)) t(a, k, n)"
    copy(rows, format, "overwrite_partitions", ("k", "n"))
    copy(f"SELECT a + 10 AS a, k, n FROM ({rows}) t WHERE a IN (1, 4, 5)", format, "overwrite_partitions")
    copy(f"{rows} WHERE false", format, "overwrite_partitions")
    expected = [(2, "a/é", 2), (3, "b", 1), (11, "a/é", 1), (14, "b", 2), (15, None if odd == "NULL" else "c", 1)]
    assert read_back(format, out) == expected
    refused("22023", "no partitions", copy, rows, format, "overwrite_partitions", to=out.with_name("other"))


def test_a_partition_is_known_however_its_writer_spelled_it(copy, out):
    copy("SELECT 1 a, 6 AS month", "parquet", keys=("month",))
    (out / "month=6").rename(out / "month=06")
    copy("SELECT 2 a, 6 AS month", "parquet", "overwrite_partitions")
    assert read_back("parquet", out) == [(2, 6)]


def test_a_checkpoint_keeps_the_partitions_that_were_spared(copy, out):
    rows = pa.table({"a": [1, 2], "k": [1, 2]})
    write_deltalake(out, rows, partition_by=["k"], configuration={"delta.checkpointInterval": "2"})
    copy("SELECT 3 a, 2 k", "delta", "overwrite_partitions")
    assert list(out.glob("_delta_log/*1.checkpoint.parquet"))
    (out / "_delta_log" / f"{0:020}.json").unlink()
    assert read_back("delta", out) == [(1, 1), (3, 2)]


@pytest.mark.parametrize("owner", TABLES)
def test_nothing_is_written_inside_or_over_a_table(copy, out, owner):
    copy("SELECT 1 a, 1 k", owner, keys=("k",), to=out / "table")
    file = next(out.rglob("*.parquet"))
    (link := out.with_name("link")).symlink_to(file.parent)
    before = contents(out)
    for format in FORMATS:
        for place in (file.parent, link, out / "table" / "new" / "deep", out):
            refused("42809", f"the {owner.title()} table", copy, "SELECT 2 a", format, "overwrite", to=place)
    refused("42809", "lies in", copy, "SELECT 2 a", "parquet", "overwrite", to=file)
    assert contents(out) == before


def test_a_folder_of_two_table_formats_is_not_written(copy, out):
    copy("SELECT 1 a", "iceberg")
    write_deltalake(out, pa.table({"a": [1]}))
    for format in TABLES:
        refused("42809", "holds the", copy, "SELECT 2 a", format, "append")


@pytest.fixture
def bucket(s3):
    with s3.isolated() as own:
        own.prefix = fresh_name("export")
        own.at = lambda path: parse(own.url(f"{own.prefix}/{path}"), own.options, False)
        yield own


def download(location, folder):
    store = store_for(location)
    for each in (each for each in store.list() if each.size):
        (folder / each.path).parent.mkdir(parents=True, exist_ok=True)
        (folder / each.path).write_bytes(store.get(each.path))
    return folder


def test_a_folder_named_like_a_file_is_not_hidden(copy, bucket, out):
    copy("SELECT 1 a", "parquet", to=bucket.at("x.parquet/part-0.parquet"))
    refused("58P02", "exists", copy, "SELECT 2 a", "parquet", to=bucket.at("x.parquet"))
    copy("SELECT 2 a", "parquet", "append", to=bucket.at("x.parquet"))
    assert read_back("parquet", download(bucket.at("x.parquet"), out)) == [(1,), (2,)]


@pytest.mark.parametrize("format", FORMATS)
def test_folder_markers_are_no_files(copy, bucket, format):
    for marker in ("t/", "t/k=1/", "t/k=2/", "t/k=1_$folder$", "t/metadata/"):
        bucket.put(f"{bucket.prefix}/{marker}", b"")
    for mode in (None, "append", "overwrite"):
        copy("SELECT 1 a, 1 k", format, mode, ("k",), to=bucket.at("t"))
    files = [each for each in store_for(bucket.at("t")).list() if each.path.endswith(".parquet")]
    assert len(files) == (1 if format == "parquet" else 3)


@contextmanager
def losing(bucket, pattern, *, applied=True, times=99, then=None):
    """Answers 504 to the PUTs of these keys. With `then`, every request after the first of them gets that status."""
    lost = []

    def answer(method, target, headers, body):
        if then and lost:
            return then, [], b""
        if method != "PUT" or not re.search(pattern, target) or len(lost) >= times:
            return bucket.answer(method, target, headers, body)
        lost.append(bucket.answer(method, target, headers, body) if applied else None)
        return 504, [], b""

    bucket.proxy.answer = answer
    yield
    bucket.proxy.answer = bucket.answer
    assert lost


@pytest.fixture
def few_retries(monkeypatch):
    monkeypatch.setitem(clients._COMMON["retry_config"], "max_retries", 1)


def versions(location):
    return len([each for each in store_for(location).list() if re.search(COMMITS, each.path)])


COMMITS = r"(\d{20}|\.metadata)\.json$"


@pytest.mark.parametrize("format", TABLES)
def test_a_commit_whose_answer_is_lost_is_read_back(copy, bucket, few_retries, format):
    table = bucket.at("t")
    for times, mode in ((99, None), (1, "append"), (1, "overwrite")):  # after one loss, the retry meets itself
        with losing(bucket, COMMITS, times=times):
            copy("SELECT 1 a", format, mode, to=table)
    assert versions(table) == 3
    with losing(bucket, COMMITS, applied=False):
        refused("40003", "may or may not", copy, "SELECT 1 a", format, "append", to=table)
    with losing(bucket, COMMITS, then=500):
        refused("40003", "(?s)may or may not(?!.*again)", copy, "SELECT 1 a", format, "append", to=table)
    assert versions(table) == 4
    assert len([each for each in store_for(table).list() if each.path.endswith(".parquet")]) == 5


def test_plain_files_whose_answers_are_lost_are_read_back(copy, bucket, few_retries, out):
    with losing(bucket, r"\.parquet$"):
        copy("SELECT 1 a", "parquet", to=bucket.at("t/one.parquet"))
        copy("SELECT 2 a", "parquet", "overwrite", to=bucket.at("t/one.parquet"))
        copy("SELECT 3 a", "parquet", "append", to=bucket.at("t"))
    with losing(bucket, r"\.parquet$", applied=False):
        refused("40003", "may or may not", copy, "SELECT 4 a", "parquet", "overwrite", to=bucket.at("t/one.parquet"))
        refused("40003", "may or may not", copy, "SELECT 5 a", "parquet", "append", to=bucket.at("t"))
    assert read_back("parquet", download(bucket.at("t"), out)) == [(2,), (3,)]
