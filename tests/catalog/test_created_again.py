"""A table that is created again hands its column lists, views and grants on by name, and leaves nothing in a cache."""

import shutil
import time
import uuid

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg import errors
from support.commands import Harness
from support.formats import fuse, iceberg
from support.oracle import explain
from support.servers import wait_until

from pgmoor import pgtypes
from pgmoor.column_cache.tables import USES_UNTIL_HOT
from pgmoor.lake.lineage import Lineage
from pgmoor.lake.snapshot import Column, Snapshot

VALUES = {"id": "1", "name": "Ann", "ssn": "000-00-0000", "city": "Oslo"}


def arrow(*names):
    return pa.table({name: [VALUES[name]] for name in names})


def write_iceberg(folder, data):
    fields = list(enumerate(data.column_names, 1))
    writer = iceberg.Writer(folder, [iceberg.field(id, name, "string") for id, name in fields])
    writer.metadata["table-uuid"] = str(uuid.uuid4())
    schema = pa.schema(iceberg.arrow_field(id, name, pa.string()) for id, name in fields)
    writer.commit(writer.file(pa.table(data.columns, schema=schema)))
    return writer


WRITERS = {
    "iceberg": write_iceberg,
    "delta": write_deltalake,
    "fuse": lambda folder, data: fuse.FuseWriter(folder).append(data),
}


def create(format, folder, data):
    shutil.rmtree(folder, ignore_errors=True)
    return WRITERS[format](folder, data)


@pytest.mark.parametrize("format", WRITERS)
def test_lists_views_and_grants_go_by_name(db, login, tmp_path, format):
    create(format, folder := tmp_path / "t", arrow("id", "name", "ssn"))
    reader = login()
    db.execute(f"ATTACH TABLE listed (id, name) '{folder}'; ATTACH TABLE t '{folder}'")
    db.execute("CREATE VIEW v AS SELECT id, name FROM t")
    db.execute(f"GRANT SELECT ON listed, v TO {reader.info.user}; GRANT SELECT (id, name) ON t TO {reader.info.user}")
    create(format, folder, arrow("city", "ssn", "name", "id"))
    for query in "TABLE listed", "TABLE v", "SELECT id, name FROM t WHERE name = 'Ann'":
        assert reader.execute(query).fetchall() == [("1", "Ann")]
    assert db.execute("TABLE t").fetchall() == [("Oslo", VALUES["ssn"], "Ann", "1")]
    assert reader.execute("SELECT * FROM listed AT (OFFSET => 60)").fetchall() == [("1", "Ann")]
    for column in "ssn", "city":
        with pytest.raises(errors.InsufficientPrivilege):
            reader.execute(f"SELECT {column} FROM t")
    create(format, folder, arrow("id", "ssn"))
    assert reader.execute("TABLE listed").fetchall() == [("1",)]
    with pytest.raises(errors.UndefinedColumn):
        reader.execute("TABLE v")


def test_deletes_by_key_after_the_columns_have_moved(db, tmp_path):
    create("iceberg", folder := tmp_path / "t", arrow("id", "name"))
    db.execute(f"ATTACH TABLE t '{folder}'")
    writer = create("iceberg", folder, pa.table({"name": ["Ann", "Bo"], "id": ["1", "2"]}))
    keys = pa.table([["1"]], schema=pa.schema([iceberg.arrow_field(2, "id", pa.string())]))
    writer.commit(writer.file(keys, content=2, equality_ids=[2]))
    assert db.execute("SELECT name FROM t").fetchall() == [("Bo",)]


def test_a_table_that_keeps_its_uuid_and_gives_out_an_id_again(db, tmp_path):
    first = create("iceberg", folder := tmp_path / "t", arrow("id", "name"))
    db.execute(f"ATTACH TABLE t (id, name) '{folder}'")
    second = create("iceberg", folder, arrow("id", "ssn"))
    second.metadata["table-uuid"] = first.metadata["table-uuid"]
    second.publish()
    assert db.execute("TABLE t").fetchall() == [("1",)]


def test_a_rebuilt_delta_table_has_the_same_version_and_other_rows(db, tmp_path):
    create("delta", folder := tmp_path / "t", pa.table({"n": [1] * 2000}))
    db.execute(f"ATTACH TABLE t '{folder}'")
    db.execute("CREATE VIEW first AS SELECT sum(n) FROM t AT (VERSION => 0)")
    query = "SELECT sum(n) FROM t"
    for _ in range(USES_UNTIL_HOT):
        assert db.execute(query).fetchall() == [(2000,)]
    # Copies are made while the engine is idle.
    wait_until(lambda: time.sleep(0.45) or "cached columns" in explain(db, query))
    create("delta", folder, pa.table({"n": [7] * 3000}))
    assert db.execute(query).fetchall() == db.execute(f"{query} AT (VERSION => 0)").fetchall() == [(21000,)]
    with pytest.raises(errors.UndefinedFile, match="created again"):
        db.execute("TABLE first")


def test_while_no_gateway_runs_and_from_before_there_were_lineages(cluster, tmp_path):
    url, tables = cluster.create_database(), ("new", "old", "renamed")
    writers = {name: create("iceberg", tmp_path / name, arrow("id", "name", "ssn")) for name in tables}
    with Harness(url) as harness:
        for name in tables:
            harness.admin.command(f"ATTACH TABLE {name} (id, name) '{tmp_path / name}'")
        harness.admin.sql("UPDATE pgmoor.sources SET lineage = NULL WHERE location NOT LIKE '%/new'")
    for name in "new", "old":
        create("iceberg", tmp_path / name, arrow("id", "ssn", "name"))
    writers["renamed"].evolve([iceberg.field(id, name, "string") for id, name in enumerate(["id", "who", "ssn"], 1)])
    with Harness(url) as harness:
        for name, second in zip(tables, ("name", "name", "who"), strict=True):
            harness.sync(name)
            assert harness.admin.columns(name) == [("id", "text"), (second, "text")]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from("abcde"), min_size=1, unique=True), max_size=6), st.booleans())
def test_an_id_keeps_its_name_through_any_number_of_lives(lives, has_id):
    lineage, ids = Lineage(), {}
    for life, names in enumerate(lives):
        columns = tuple(Column(str(id), name, pgtypes.TEXT, source_name=name) for id, name in enumerate(names))
        snapshot = Snapshot(columns, (), "", table_id=f"life {life}" if has_id else None)
        lineage = Lineage.unpack(lineage.follow(snapshot, lambda id, name: False).pack())
        for column in lineage.renumber(snapshot).columns:
            assert ids.setdefault(column.id, column.name) == column.name
