"""Partition transforms, added columns and catalogs. pyiceberg reads the tables back, and computes the partitions."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import DayTransform
from support.formats.exported import open_table, read_back, refused
from support.s3 import Server
from support.servers import fresh_name

from pgmoor.storage.locations import parse

ROWS = """
SELECT i, i * 1234567890123 - 4000000000000 AS big, (i * 7.77 - 20)::numeric(9,2) AS n,
       repeat('é', i % 4) || nullif(i, 3) AS s, convert_to(i || 'xyz', 'UTF8') AS y, md5(i::text)::uuid AS u,
       date '1970-01-01' + (i - 3) * 200 + i % 2 * -1 AS d,
       timestamp '1970-01-01' + (i - 3) * interval '4800 hours' - i % 2 * interval '1 microsecond' AS t,
       timestamptz '1970-01-01 00:00+00' + (i - 4) * interval '23:59:59.5' AS z
FROM generate_series(1, 6) i
"""
SPECS = [
    [("d", "year"), ("t", "month"), ("z", "day"), ("i", "bucket", 3), ("s", "truncate", 2), ("n", "truncate", 50)],
    [("d", "month"), ("t", "day"), ("z", "hour"), ("s", "bucket", 5), ("big", "truncate", 1000), ("u", "bucket", 7)],
    [("d", "day"), ("t", "hour"), ("z", "year"), ("y", "truncate", 2), *((name, "bucket", 9) for name in "ndtzy")],
]


def rows_of(table):
    return sorted(tuple(row.values()) for row in table.scan().to_arrow().to_pylist())


@pytest.mark.parametrize("spec", SPECS)
def test_each_row_is_in_the_partition_that_pyiceberg_computes(copy, pg, out, spec):
    copy(ROWS, "iceberg", keys=spec)
    copy(f"{ROWS} WHERE i < 5", "iceberg", "overwrite_partitions")
    assert read_back("iceberg", out) == pg.execute(ROWS).fetchall()
    table = open_table("iceberg", out)
    for task in table.scan().plan_files():
        (row,) = pq.read_table(task.file.file_path).to_pylist()
        for place, field in enumerate(table.spec().fields):
            source = table.schema().find_field(field.source_id)
            assert task.file.partition[place] == field.transform.transform(source.field_type)(row[source.name]), field


def test_partitions_that_iceberg_cannot_have(copy, out):
    refused("42804", r"hour\(d\)", copy, ROWS, "iceberg", keys=[("d", "hour")])
    refused("22000", "9999", copy, "SELECT 1 a, date '20000-01-01' d", "iceberg", keys=[("d", "day")])
    copy(ROWS, "iceberg", keys=[("i", "bucket", 4)])
    refused("22023", r"by bucket\(4, i\)", copy, ROWS, "iceberg", "append", [("i", "bucket", 5)])


def test_columns_are_added(copy, out):
    copy("SELECT 1 a", "iceberg")
    copy("""SELECT ARRAY[5] AS "b.c", 2 a""", "iceberg", "append")
    copy("SELECT 3 a", "iceberg", "append")
    refused("42804", '"b.c" is not in the query', copy, "SELECT 4 a, ARRAY[5] AS misspelt", "iceberg", "append")

    def adding(name):
        return lambda: copy(f"""SELECT 0 a, NULL::int[] "b.c", 7 {name}""", "iceberg", "append")

    copy("""SELECT 5 a, NULL::int[] "b.c", 8 d""", "iceberg", "append", before_commit=adding("d"))
    query = """SELECT 6 a, NULL::int[] "b.c", 8 d, 9 f"""
    refused("40001", "another", copy, query, "iceberg", "append", before_commit=adding("d, 1 e"))
    rows = [tuple(row.values()) for row in open_table("iceberg", out).scan().to_arrow().to_pylist()]
    assert set(map(str, rows)) == {
        *("(0, None, 7, None)", "(0, None, 7, 1)", "(1, None, None, None)"),
        *("(2, [5], None, None)", "(3, None, None, None)", "(5, None, 8, None)"),
    }


def test_copy_commits_through_a_rest_catalog(db, rest):
    url = f"iceberg://{(namespace := rest.namespace())}/events"
    rows = "SELECT i, timestamp '2024-01-01' + i * interval '9 hours' AS at{} FROM generate_series({}, {}) i"

    def copy(query, options):
        db.execute(f"COPY ({query}) TO '{url}' ({options}, CONNECTION ({rest.connection}))")

    copy(rows.format("", 1, 4), "PARTITION_BY (days(at), bucket(i, 2))")
    db.execute(f"ATTACH TABLE events '{url}' CONNECTION = ({rest.connection})")
    copy(rows.format(", 'new' AS note", 5, 6), "FORMAT iceberg, MODE append")
    expected = db.execute(f"{rows.format(', NULL', 1, 4)} UNION {rows.format(', chr(110) || $$ew$$', 5, 6)} ORDER BY 1")
    table = rest.catalog.load_table((namespace, "events"))
    assert [str(field.transform) for field in table.spec().fields] == ["day", "bucket[2]"]
    assert rows_of(table) == db.execute("SELECT * FROM events ORDER BY 1").fetchall() == expected.fetchall()

    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM events")
    table.delete("i = 1")
    with pytest.raises(psycopg.errors.SerializationFailure):
        copy("TABLE events", "MODE overwrite")
    db.execute("ROLLBACK")
    assert [row[0] for row in rows_of(table.refresh())] == [2, 3, 4, 5, 6]


@pytest.fixture(params=["rest", "sql", "postgres", "glue"])
def catalog(request, tmp_path):
    """pyiceberg's own, with `at(name)` for a table's location in a fresh namespace."""
    namespace = fresh_name("space")
    if request.param == "rest":
        rest = request.getfixturevalue("rest")
        own, options = rest.catalog, rest.options | rest.keys
    elif request.param == "sql":
        options = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": str(tmp_path / "warehouse")}
        own = SqlCatalog("test", **options)
    elif request.param == "postgres":
        url = request.getfixturevalue("cluster").create_database()
        options = {"uri": url, "warehouse": str(tmp_path / "warehouse")}
        own = SqlCatalog("test", **options | {"uri": url.replace("postgresql:", "postgresql+psycopg:")})
    else:
        from pyiceberg.catalog.glue import GlueCatalog

        s3 = request.getfixturevalue("s3")
        s3.reset()
        options = s3.options | {"uri": s3.endpoint, "warehouse": s3.url("glue")}
        keys = {"s3.access-key-id": s3.key_id, "s3.secret-access-key": s3.secret}
        own = GlueCatalog("test", s3.client("glue"), **keys, **{"s3.endpoint": s3.endpoint, "s3.region": "us-east-1"})
    own.create_namespace(namespace)
    options = options | {"catalog_type": (kind := request.param.replace("postgres", "sql"))}
    own.at = lambda name, space=namespace: parse(f"iceberg://{space}/{name}", options, kind == "sql")
    own.load = lambda name: own.load_table((namespace, name))
    own.namespace = namespace
    return own


def test_modes_and_races_in_each_catalog(copy, catalog):
    def write(value, mode, **more):
        copy(f"SELECT {value} a, {value % 2} k", "iceberg", mode, ("k",), to=catalog.at("t"), **more)

    refused("22000", "NaN", copy, "SELECT 'NaN'::numeric a", "iceberg", to=catalog.at("t"))
    assert not catalog.list_tables(catalog.namespace)
    refused("3F000", "no namespace", copy, "SELECT 1 a", "iceberg", to=catalog.at("t", "absent"))
    refused("40001", "another writer", write, 9, None, before_commit=lambda: write(1, None))
    refused("58P02", "exists", write, 9, None)
    write(2, "append", before_commit=lambda: write(3, "append"))
    refused("40001", "another writer", write, 9, "overwrite", before_commit=lambda: write(4, "append"))
    write(5, "overwrite_partitions")
    assert rows_of(catalog.load("t")) == [(2, 0), (4, 0), (5, 1)]
    write(6, "overwrite")
    assert rows_of(catalog.load("t")) == [(6, 0)]


def test_appends_that_all_create_the_table_survive(copy, rest):
    table = parse(f"iceberg://{(namespace := rest.namespace())}/t", rest.options, False)
    together = Barrier(4, timeout=30)

    def append(value):
        copy(f"SELECT {value} a", "iceberg", "append", to=table, before_commit=together.wait)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    assert rows_of(rest.catalog.load_table((namespace, "t"))) == [(0,), (1,), (2,), (3,)]


def test_a_rest_commit_whose_answer_is_lost_is_read_back(copy, rest):
    import urllib3

    applied = True

    def answer(method, target, headers, body):
        is_commit = method == "POST" and target.endswith("/tables/t")
        if applied or not is_commit:
            response = urllib3.request(method, rest.uri + target, body=body, headers=dict(headers))
        return (504, [], b"") if is_commit else (response.status, [], response.data)

    namespace = rest.namespace()
    with Server(answer) as proxy:
        table = parse(f"iceberg://{namespace}/t", rest.options | rest.keys | {"uri": proxy.endpoint}, False)
        for value, mode in ((1, None), (2, "append")):
            copy(f"SELECT {value} a", "iceberg", mode, to=table)
        applied = False
        refused("40003", "may or may not", copy, "SELECT 3 a", "iceberg", "append", to=table)
    assert rows_of(rest.catalog.load_table((namespace, "t"))) == [(1,), (2,)]


@pytest.mark.parametrize("catalog", ["sql"], indirect=True)
@pytest.mark.parametrize("version", ["1", "2"])
def test_a_table_of_anothers_keeps_its_types_and_partitions(copy, pg, catalog, version):
    columns = {"a": pa.int64(), "at": pa.timestamp("us"), "t": pa.time64("us"), "u": pa.uuid(), "d": pa.date32()}
    table = catalog.create_table((catalog.namespace, "t"), pa.schema(columns), properties={"format-version": version})
    with table.update_spec() as spec:
        spec.add_identity("at").add_identity("t").add_identity("u")
    query = "SELECT {} a, timestamp '2024-01-01' AS at, time '01:02' t, md5('')::uuid u, date '2024-02-03' d"
    copy(query.format(1), "iceberg", "append", to=catalog.at("t"))
    copy(query.format(2), "iceberg", "overwrite_partitions", to=catalog.at("t"))
    assert rows_of(table.refresh()) == pg.execute(query.format(2)).fetchall()
    with table.update_spec() as spec:
        spec.remove_field("u").add_field("d", DayTransform())
    refused("55000", "was changed", copy, query.format(3), "iceberg", "overwrite_partitions", to=catalog.at("t"))
    copy(query.format(4), "iceberg", "overwrite", to=catalog.at("t"))
    assert rows_of(table.refresh()) == pg.execute(query.format(4)).fetchall()


@pytest.mark.parametrize("catalog", ["sql"], indirect=True)
def test_a_new_table_stays_out_of_a_renamed_ones_folder(copy, catalog):
    copy("SELECT 1 a", "iceberg", to=catalog.at("t"))
    catalog.rename_table((catalog.namespace, "t"), (catalog.namespace, "old"))
    copy("SELECT 2 a", "iceberg", to=catalog.at("t"))
    assert catalog.load("t").location() != catalog.load("old").location()
    assert rows_of(catalog.load("t")) == [(2,)]
    refused("42809", "lies in", copy, "SELECT 3 a", "iceberg", to=catalog.at("t%2Fdata"))


@pytest.mark.parametrize("catalog", ["sql"], indirect=True)
@pytest.mark.parametrize("name", ["py-io-impl", "write.py-location-provider.impl"])
def test_a_catalog_tables_properties_choose_no_code(copy, catalog, tmp_path, monkeypatch, name):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    copy("SELECT 1 a", "iceberg", to=catalog.at("t"))
    file = next(tmp_path.rglob("*.metadata.json"))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"properties": {name: "planted.Class"}}))
    refused("0A000", "names code", copy, "SELECT 2 a", "iceberg", "append", to=catalog.at("t"))
    assert "planted" not in sys.modules
