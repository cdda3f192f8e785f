"""REST on SeaweedFS, Glue on moto, SQL on SQLite and PostgreSQL, and IMPORT FOREIGN SCHEMA."""

import json

import psycopg
import pyarrow as pa
import pytest
from support.formats.iceberg import Writer, arrow_field, field
from support.s3 import Server

from pgmoor.errors import SqlError
from pgmoor.lake.iceberg.paths import Paths, Reach, split
from pgmoor.lake.iceberg.table import IcebergTable
from pgmoor.storage.locations import parse

DATA = pa.table({"id": [1, 2]}, pa.schema([arrow_field(1, "id", pa.int64())]))


def tables(db):
    query = "SELECT table_name FROM information_schema.tables WHERE table_schema = current_schema() ORDER BY 1"
    return [name for (name,) in db.execute(query)]


def total(db, name):
    return db.execute(f"SELECT sum(id) FROM {name}").fetchone()[0]


def written(folder, location=None):
    writer = Writer(folder, [field(1, "id", "long")], location=location)
    writer.commit(writer.file(DATA))
    return writer


def test_rest(db, schema, rest):
    space = rest.namespace()
    (table := rest.catalog.create_table((space, "orders"), DATA.schema)).append(DATA)
    db.execute(f"CREATE CONNECTION {schema} STORAGE_TYPE = 'iceberg' {rest.connection_with(**rest.keys)}")
    db.execute(f"IMPORT FOREIGN SCHEMA {space} FROM SERVER {schema} INTO {schema}")
    assert total(db, "orders") == 3
    table.append(DATA)
    assert total(db, "orders") == 6
    assert "hush" not in str(db.execute(f"DESC CONNECTION {schema}").fetchall())
    with pytest.raises(psycopg.errors.UndefinedTable, match=rf"{space}\.absent"):
        db.execute(f"ATTACH TABLE t 'iceberg://{space}/absent' CONNECTION = (CONNECTION_NAME = '{schema}')")
    wrong = rest.connection_with(credential="key:wrong")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute(f"ATTACH TABLE t 'iceberg://{space}/orders' CONNECTION = ({wrong})")
    db.execute(f"DROP TABLE orders; DROP CONNECTION {schema}")


def test_a_catalog_chooses_no_address_and_no_local_file(s3, tmp_path, schema):
    writer, strays, asked = written(tmp_path), [], []
    url = s3.upload(tmp_path, schema)
    with Server(lambda *request: strays.append(request) or (404, [], b"")) as other:
        settings = {"uri": other.endpoint, "s3.endpoint": other.endpoint, "prefix": "p"}
        table = {"metadata-location": f"{url}/metadata/v2.metadata.json", "config": settings}
        table["metadata"] = writer.metadata | {"snapshots": [], "current-snapshot-id": None, "properties": settings}

        def answer(method, target, headers, body):
            asked.append((target, headers["Authorization"]))
            if target.endswith("moved"):
                return 307, [("Location", other.endpoint)], b""
            local = {"metadata-location": f"{tmp_path}/metadata/v2.metadata.json"} if target.endswith("local") else {}
            document = {"overrides": settings} if target.endswith("config") else table | local
            return (304, [], b"") if headers["If-None-Match"] else (200, [("ETag", "1")], json.dumps(document).encode())

        with Server(answer) as rest:
            options = s3.options | {"uri": rest.endpoint, "token": "t"}
            lake = IcebergTable(parse("iceberg://a/b%20c/t", options, False))
            assert lake.snapshot() is lake.snapshot()
            assert dict(lake.snapshot().location.options) == s3.options
            assert asked[-1] == ("/v1/p/namespaces/a%1Fb%20c/tables/t", "Bearer t")
            for name, message in (("moved", "status 307"), ("local", "the server's own disk")):
                with pytest.raises(SqlError, match=message):
                    IcebergTable(parse(f"iceberg://a/{name}", options, True)).snapshot()
    assert not strays


def test_a_path_with_two_slashes(s3, tmp_path, schema):
    written(tmp_path / "t", s3.url(f"{schema}//t"))
    location = parse(s3.upload(tmp_path / "t", f"{schema}/t"), s3.options, False)
    assert IcebergTable(location).snapshot().rows == 2  # as Hadoop stores it
    with pytest.raises(SqlError, match='holds "//" cannot be read'):
        Paths(Reach(location, split(location.url))).resolve(s3.url(f"{schema}/t//data/a.parquet"))


def test_glue(db, s3, schema, tmp_path):
    glue, writer = s3.client("glue"), written(tmp_path, s3.url(schema))

    def publish():
        url = f"{s3.upload(tmp_path, schema)}/metadata/v{writer.version}.metadata.json"
        return {"Name": "orders", "Parameters": {"table_type": "ICEBERG", "metadata_location": url}}

    glue.create_database(DatabaseInput={"Name": schema})
    glue.create_table(DatabaseName=schema, TableInput=publish())
    glue.create_table(DatabaseName=schema, TableInput={"Name": "hive"})
    options = f"CATALOG_TYPE = 'glue' URI = '{s3.endpoint}' {s3.connection}"
    db.execute(f"CREATE CONNECTION {schema} STORAGE_TYPE = 'iceberg' {options}")
    db.execute(f"IMPORT FOREIGN SCHEMA {schema} FROM SERVER {schema} INTO {schema}")
    writer.commit(writer.file(DATA))
    glue.update_table(DatabaseName=schema, TableInput=publish())
    assert (tables(db), total(db, "orders")) == (["orders"], 6)
    with pytest.raises(psycopg.errors.UndefinedTable):
        db.execute(f"ATTACH TABLE t 'iceberg://{schema}/hive' CONNECTION = ({options})")
    db.execute(f"DROP TABLE orders; DROP CONNECTION {schema}")


def test_import_from_sqlite(db, schema, catalog, tmp_path):
    for name in ("Orders", "it's odd", "spare"):
        catalog.create_table(("sales", name), DATA.schema).append(DATA)
    options = f"CATALOG_TYPE = 'sql' URI = 'sqlite:///{tmp_path}/catalog.db' WAREHOUSE = '{tmp_path}'"
    db.execute(f"CREATE CONNECTION {schema} STORAGE_TYPE = 'iceberg' {options}")
    into = f"FROM SERVER {schema} INTO {schema}"
    db.execute(f"IMPORT FOREIGN SCHEMA sales LIMIT TO (spare) {into}")
    with pytest.raises(psycopg.errors.DuplicateTable):
        db.execute(f"IMPORT FOREIGN SCHEMA sales {into}")
    assert tables(db) == ["spare"]
    db.execute(f"IMPORT FOREIGN SCHEMA sales EXCEPT (spare) {into}")
    assert tables(db) == ["it's odd", "orders", "spare"]
    assert total(db, '"it\'s odd"') == 3
    with pytest.raises(psycopg.errors.InvalidSchemaName):
        db.execute(f"IMPORT FOREIGN SCHEMA absent {into}")
    with pytest.raises(psycopg.errors.UndefinedObject, match='server "absent"'):
        db.execute(f"IMPORT FOREIGN SCHEMA sales FROM SERVER absent INTO {schema}")
    db.execute(f"DROP CONNECTION {schema}")


def test_postgres_catalog_is_for_administrators(cluster, tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    uri = cluster.create_database().replace("postgresql:", "postgresql+psycopg:")
    with SqlCatalog("test", uri=uri, warehouse=f"file://{tmp_path}") as catalog:
        catalog.create_namespace("sales")
        catalog.create_table("sales.t", DATA.schema).append(DATA)
    options = {"catalog_type": "sql", "uri": uri, "warehouse": str(tmp_path)}
    assert IcebergTable(parse("iceberg://sales/t", options, True)).snapshot().rows == 2
    with pytest.raises(SqlError, match="only an administrator"):
        IcebergTable(parse("iceberg://sales/t", options, False))
