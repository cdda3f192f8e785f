"""The TPC-H data: lineitem as Parquet, the other tables in PostgreSQL, and a plain lineitem for the oracle."""

import logging
import subprocess
import sysconfig
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.cache import cached
from pgmoor.server.postgres import private_postgres

log = logging.getLogger(__name__)

PLAIN_SCHEMA = "plain"  # first in the search path, it hides the attached lineitem behind an ordinary one
_GENERATOR = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
_MONEY = "numeric(15,2)"

# The types are those of the generator's Parquet files.
_TABLES = {
    "region": "r_regionkey bigint, r_name text, r_comment text",
    "nation": "n_nationkey bigint, n_name text, n_regionkey bigint, n_comment text",
    "supplier": f"""s_suppkey bigint, s_name text, s_address text, s_nationkey bigint, s_phone text,
        s_acctbal {_MONEY}, s_comment text""",
    "customer": f"""c_custkey bigint, c_name text, c_address text, c_nationkey bigint, c_phone text,
        c_acctbal {_MONEY}, c_mktsegment text, c_comment text""",
    "part": f"""p_partkey bigint, p_name text, p_mfgr text, p_brand text, p_type text, p_size integer,
        p_container text, p_retailprice {_MONEY}, p_comment text""",
    "partsupp": f"ps_partkey bigint, ps_suppkey bigint, ps_availqty integer, ps_supplycost {_MONEY}, ps_comment text",
    "orders": f"""o_orderkey bigint, o_custkey bigint, o_orderstatus text, o_totalprice {_MONEY}, o_orderdate date,
        o_orderpriority text, o_clerk text, o_shippriority integer, o_comment text""",
    f"{PLAIN_SCHEMA}.lineitem": f"""l_orderkey bigint, l_partkey bigint, l_suppkey bigint, l_linenumber integer,
        l_quantity {_MONEY}, l_extendedprice {_MONEY}, l_discount {_MONEY}, l_tax {_MONEY}, l_returnflag text,
        l_linestatus text, l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct text,
        l_shipmode text, l_comment text""",
}
_FINISH = [
    "ALTER TABLE region ADD PRIMARY KEY (r_regionkey)",
    "ALTER TABLE nation ADD PRIMARY KEY (n_nationkey)",
    "ALTER TABLE supplier ADD PRIMARY KEY (s_suppkey)",
    "ALTER TABLE customer ADD PRIMARY KEY (c_custkey)",
    "ALTER TABLE part ADD PRIMARY KEY (p_partkey)",
    "ALTER TABLE partsupp ADD PRIMARY KEY (ps_partkey, ps_suppkey)",
    "ALTER TABLE orders ADD PRIMARY KEY (o_orderkey)",
]
_FINISH_PLAIN = [
    f"CREATE INDEX ON {PLAIN_SCHEMA}.lineitem (l_orderkey)",
    f"CREATE INDEX ON {PLAIN_SCHEMA}.lineitem (l_partkey, l_suppkey)",  # or the correlated Q17 and Q20 take hours
]


def lineitem_file(scale: float) -> Path:
    def generate(folder: Path) -> None:
        subprocess.run([*_command("parquet", "lineitem", scale), f"--output-dir={folder}"], check=True)

    return cached(f"tpch-{scale:g}/parquet", generate) / "lineitem.parquet"


def cluster_folder(scale: float, plain: bool = True) -> Path:
    """Without `plain` there is no ordinary lineitem, and so no oracle."""
    return cached(f"tpch-{scale:g}/{'database' if plain else 'local'}", partial(_load, scale, plain)) / "postgres"


def _load(scale: float, plain: bool, folder: Path) -> None:
    hurry = {"wal_level": "minimal", "max_wal_senders": "0", "fsync": "off"}
    with (
        private_postgres(folder / "postgres", hurry) as postgres,
        psycopg.connect(postgres.url, autocommit=True) as connection,
    ):
        connection.execute(f"CREATE SCHEMA {PLAIN_SCHEMA}")
        for table, columns in _TABLES.items():
            if table.startswith(PLAIN_SCHEMA) and not plain:
                continue
            log.info("loading %s", table)
            command = [*_command("csv", table.rpartition(".")[2], scale), "--stdout"]
            with connection.transaction(), subprocess.Popen(command, stdout=subprocess.PIPE) as generator:
                assert generator.stdout
                connection.execute(f"CREATE TABLE {table} ({columns})")
                with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER match, FREEZE)") as copy:
                    while chunk := generator.stdout.read(1 << 20):
                        copy.write(chunk)
                if generator.wait():
                    raise subprocess.CalledProcessError(generator.returncode, command)
        for statement in [*_FINISH, *(_FINISH_PLAIN if plain else []), "VACUUM ANALYZE"]:
            connection.execute(statement)


def _command(form: str, table: str, scale: float) -> list[str]:
    return [str(_GENERATOR), form, f"--scale-factor={scale}", f"--tables={table}", "--quiet"]
