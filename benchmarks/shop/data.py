"""Stores the shop's rows three times: for pgmoor, for all-local PostgreSQL, and as Parquet for DuckDB."""

import logging
from functools import partial
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import psycopg
import pyarrow as pa
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from benchmarks.answers import Connection
from benchmarks.cache import cached
from benchmarks.shop import LAKE_TABLES, LOCAL_TABLES, rows, script
from pgmoor.server.postgres import private_postgres
from pgmoor.sql.quoting import duck_literal, pg_literal

log = logging.getLogger(__name__)

MOORED, ALL_LOCAL = "shop", "all_local"  # the databases
_MONTHS = list(pairwise([*(f"2025-{month:02}-01" for month in range(1, 13)), "2026-01-01"]))
_LAKE_PARQUET = {
    "pageviews": "lake/pageviews/*/*.parquet",
    "order_items": "lake/warehouse/**/*.parquet",
    "payments": "lake/payments/month=*/*.parquet",
    "app_logs": "parquet/app_logs.parquet",
}


def folder(scale: float) -> Path:
    """Holds the cluster as `postgres`, the files to attach in `lake`, and the other tables in `parquet`."""
    return cached(f"shop-{scale:g}/data", partial(_load, scale))


def in_database(url: str, name: str) -> str:
    return urlsplit(url)._replace(path=name).geturl()


def attach(admin: Connection, folder: Path) -> None:
    lake = folder / "lake"
    for table in "pageviews", "payments", "app_logs":
        admin.execute(f"ATTACH TABLE lake.{table} {pg_literal(f'{lake / table}/')}")
    uri, warehouse = map(pg_literal, _catalog_options(lake).values())
    admin.execute(
        "CREATE OR REPLACE CONNECTION shop STORAGE_TYPE = 'iceberg' CATALOG_TYPE = 'sql'"
        f" URI = {uri} WAREHOUSE = {warehouse}"
    )
    admin.execute("ATTACH TABLE lake.order_items 'iceberg://sales/order_items' CONNECTION = (CONNECTION_NAME = 'shop')")
    admin.execute(script("views") + script("access"))


def duckdb_on_parquet(folder: Path) -> duckdb.DuckDBPyConnection:
    """DuckDB alone, with every table as a view of Parquet files."""
    database = _duckdb(folder)
    database.execute("CREATE SCHEMA lake")
    patterns = {name: f"parquet/{name}.parquet" for name in LOCAL_TABLES}
    patterns |= {f"lake.{name}": pattern for name, pattern in _LAKE_PARQUET.items()}
    for name, pattern in patterns.items():
        database.execute(f"CREATE VIEW {name} AS FROM read_parquet({duck_literal(str(folder / pattern))})")
    database.execute("CREATE SCHEMA public")
    for name in LOCAL_TABLES:
        database.execute(f"CREATE VIEW public.{name} AS FROM main.{name}")
    database.execute(script("duckdb_macros") + script("views"))
    return database


def _duckdb(folder: Path) -> duckdb.DuckDBPyConnection:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={"memory_limit": "4GB", "temp_directory": str(folder / "spill"), **offline})
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return database


def _catalog_options(lake: Path) -> dict[str, str]:
    return {"uri": f"sqlite:///{lake}/catalog.db", "warehouse": f"file://{lake}/warehouse"}


def _load(scale: float, folder: Path) -> None:
    hurry = {"wal_level": "minimal", "max_wal_senders": "0", "fsync": "off"}
    with _duckdb(folder) as source, private_postgres(folder / "postgres", hurry) as postgres:
        with psycopg.connect(postgres.url, autocommit=True) as admin:
            admin.execute("CREATE ROLE analyst; CREATE ROLE tenant_app")
            admin.execute(f"CREATE DATABASE {MOORED} TEMPLATE template0 LOCALE 'en_US.UTF-8'")
            admin.execute(f"ALTER DATABASE {MOORED} SET timezone = 'UTC'")
        rows.generate(source, scale)
        _write_files(source, folder)

        with psycopg.connect(in_database(postgres.url, MOORED), autocommit=True) as moored:
            moored.execute(script("local_tables"))
            for table in LOCAL_TABLES:
                _copy(source, table, moored, table, folder)
            moored.execute(script("indexes"))
            moored.execute("VACUUM ANALYZE")
        with psycopg.connect(postgres.url, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {ALL_LOCAL} TEMPLATE {MOORED}")
            admin.execute(f"ALTER DATABASE {ALL_LOCAL} SET timezone = 'UTC'")
        with psycopg.connect(in_database(postgres.url, ALL_LOCAL), autocommit=True) as all_local:
            all_local.execute(script("lake_tables") + script("views") + script("access"))
            for table in LAKE_TABLES:
                _copy(source, table, all_local, f"lake.{table}", folder)
            all_local.execute("VACUUM ANALYZE")


def _write_files(source: duckdb.DuckDBPyConnection, folder: Path) -> None:
    def write(sql: str, path: Path, options: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        source.execute(f"COPY ({sql}) TO {duck_literal(str(path))} ({options})")

    lake = folder / "lake"
    for table in *LOCAL_TABLES, "app_logs":
        write(f"FROM {table}", folder / "parquet" / f"{table}.parquet", "FORMAT parquet")
    write("FROM pageviews", lake / "pageviews", "FORMAT parquet, PARTITION_BY (month)")
    write_deltalake(lake / "payments", pa.table(source.sql("FROM payments")), partition_by=["month"])

    (lake / "warehouse").mkdir()
    catalog = SqlCatalog("shop", **_catalog_options(lake))
    catalog.create_namespace("sales")
    items = catalog.create_table("sales.order_items", pa.table(source.sql("FROM order_items LIMIT 0")).schema)
    logs = "SELECT * REPLACE (strftime(ts, '%Y-%m-%dT%H:%M:%SZ') AS ts) FROM app_logs l"
    for start, end in _MONTHS:
        items.append(pa.table(source.sql(f"FROM order_items WHERE placed_at >= '{start}' AND placed_at < '{end}'")))
        path = lake / "app_logs" / f"{start[:7]}.jsonl.gz"
        write(f"{logs} WHERE l.ts >= '{start}' AND l.ts < '{end}'", path, "FORMAT json, COMPRESSION gzip")


def _copy(source: duckdb.DuckDBPyConnection, table: str, connection: Connection, target: str, folder: Path) -> None:
    log.info("loading %s", target)
    columns = [_as_input(name, kind) for name, kind, *_ in source.execute(f"DESCRIBE {table}").fetchall()]
    path = folder / "rows.csv"
    source.execute(f"COPY (SELECT {', '.join(columns)} FROM {table}) TO {duck_literal(str(path))} (HEADER false)")
    with connection.cursor().copy(f"COPY {target} FROM STDIN (FORMAT csv)") as copy, path.open("rb") as file:
        while chunk := file.read(1 << 20):
            copy.write(chunk)
    path.unlink()


def _as_input(column: str, kind: str) -> str:
    """The column as PostgreSQL reads it from text."""
    if kind == "VARCHAR[]":
        return f"""'{{' || array_to_string("{column}", ',') || '}}'"""
    return f'to_json("{column}")' if kind.startswith(("STRUCT", "MAP")) else f'"{column}"'
