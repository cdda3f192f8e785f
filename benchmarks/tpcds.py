"""The TPC-DS data, from the peer's generator: fact tables as Parquet, and dimensions in an en-US database."""

import logging
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from benchmarks.cache import cached
from benchmarks.peer import running_peer
from benchmarks.tpch import PLAIN_SCHEMA
from pgmoor.server.postgres import private_postgres
from pgmoor.sql.quoting import duck_literal

log = logging.getLogger(__name__)

DATABASE = "tpcds"
FACTS = ("inventory", *(f"{shop}_{kind}" for shop in ("store", "catalog", "web") for kind in ("sales", "returns")))
_LONGEST_CHAR = 50  # as in the specification, short text is char(n) and long text varchar(n)


def folder(scale: float) -> Path:
    """Holds the cluster as `postgres`, and a Parquet file for each fact table."""
    return cached(f"tpcds-{scale:g}/data", partial(_load, scale))


def in_database(url: str) -> str:
    return urlsplit(url)._replace(path=DATABASE).geturl()


def _load(scale: float, folder: Path) -> None:
    with running_peer() as peer, private_postgres(folder / "postgres", {"fsync": "off"}) as postgres:
        peer.run(f"CALL dsdgen(sf = {scale})")
        with psycopg.connect(postgres.url, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {DATABASE} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
        with psycopg.connect(in_database(postgres.url), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {PLAIN_SCHEMA}")
            for (table,) in peer.run("SHOW TABLES").result:
                log.info("loading %s", table)
                columns: list[str] = []
                for name, kind, *_ in peer.run(f"DESCRIBE {table}").result:
                    if kind == "VARCHAR":
                        ((length,),) = peer.run(f"SELECT coalesce(max(length({name})), 1) FROM {table}").result
                        kind = f"{'char' if length <= _LONGEST_CHAR else 'varchar'}({max(length, 1)})"
                    columns.append(f"{name} {kind}{' PRIMARY KEY' * (not columns and table not in FACTS)}")
                target = f"{PLAIN_SCHEMA}.{table}" if table in FACTS else table
                connection.execute(f"CREATE TABLE {target} ({', '.join(columns)})")
                peer.run(f"COPY {table} TO {duck_literal(str(rows := folder / 'rows.csv'))} (HEADER false)")
                with (
                    connection.cursor().copy(f"COPY {target} FROM STDIN (FORMAT csv)") as copy,
                    rows.open("rb") as file,
                ):
                    while chunk := file.read(1 << 20):
                        copy.write(chunk)
                rows.unlink()
                if table in FACTS:
                    peer.run(f"COPY {table} TO {duck_literal(str(folder / f'{table}.parquet'))}")
            connection.execute("VACUUM ANALYZE")
