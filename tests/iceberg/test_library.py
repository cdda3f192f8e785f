"""Catalogs as pyiceberg's: they commit, and what a table or a server says chooses neither code nor addresses."""

import json
import sys

import pytest
from pyiceberg.exceptions import CommitStateUnknownException
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import SortOrder
from pyiceberg.types import LongType, NestedField
from support.s3 import Server

from pgmoor.errors import SqlError
from pgmoor.lake.iceberg.catalogs.library import open_library
from pgmoor.storage.locations import parse

SCHEMA = Schema(NestedField(1, "id", LongType()))


def library(options):
    return open_library(parse("iceberg://n/t", options, True), lambda _: PyArrowFileIO())


def check_commits(catalog, name):
    catalog.create_table_transaction(name, SCHEMA).commit_transaction()
    catalog.load_table(name).transaction().set_properties(a="b").commit_transaction()
    assert catalog.load_table(name).properties["a"] == "b"


@pytest.fixture
def bait(tmp_path, monkeypatch):
    """A class whose module must never be imported."""
    (tmp_path / "bait.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    yield "bait.Class"
    assert sys.modules.pop("bait", None) is None


def test_rest(rest):
    check_commits(library(rest.options), (rest.namespace(), "t"))


def test_glue(s3, schema, tmp_path):
    s3.client("glue").create_database(DatabaseInput={"Name": schema})
    options = {"catalog_type": "glue", "uri": s3.endpoint, "warehouse": str(tmp_path)}
    check_commits(library(s3.options | options), (schema, "t"))


@pytest.mark.parametrize("name", ["py-io-impl", "write.py-location-provider.impl"])
def test_sql_loads_no_code(catalog, tmp_path, bait, name):
    own = library({"catalog_type": "sql", "uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": str(tmp_path)})
    check_commits(own, "sales.t")
    with open(own.load_table("sales.t").metadata_location, "r+") as file:
        document = json.load(file) | {"properties": {name: bait}}
        file.seek(0)
        json.dump(document, file)
    with pytest.raises(SqlError, match="names code"):
        own.load_table("sales.t")


@pytest.mark.parametrize("status", [307, 503])
def test_a_rest_catalog_chooses_nothing_and_gets_a_commit_once(tmp_path, bait, status):
    empty, strays, posts = new_table_metadata(SCHEMA, PartitionSpec(), SortOrder(order_id=0), str(tmp_path)), [], []
    with Server(lambda *request: strays.append(request) or (404, [], b"")) as other:
        settings = {"uri": other.endpoint, "oauth2-server-uri": other.endpoint, "py-io-impl": bait}
        metadata = json.loads(empty.model_dump_json()) | {"properties": settings}

        def answer(method, target, headers, body):
            if method == "POST" and not target.endswith("tokens"):
                posts.append(target)
                return status, [("Location", other.endpoint)], b""
            document = {"access_token": "t", "metadata": metadata, "config": settings}
            document["overrides"] = settings | {"auth": {"type": "custom", "impl": bait}}
            return 200, [], json.dumps(document).encode()

        with Server(answer) as server:
            table = library({"uri": server.endpoint, "credential": "a:b"}).load_table("n.t")
            with pytest.raises(CommitStateUnknownException):
                table.transaction().set_properties(a="b").commit_transaction()
    assert (posts, strays) == (["/v1/namespaces/n/tables/t"], [])
