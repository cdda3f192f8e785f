"""Writing Parquet files, and reading them through the scanner with a bare DuckDB."""

from functools import cache

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from pgmoor.engine.worker.database import PARQUET_SETTINGS
from pgmoor.lake import functions
from pgmoor.lake.plain.parquet import ParquetTable
from pgmoor.lake.scanner import Wanted, scan


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(columns if isinstance(columns, pa.Table) else pa.table(columns), path, **options)
    return path


@cache
def duck():
    config = {"memory_limit": "500MB", "autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config=config)
    connection.execute("SET timezone = 'America/New_York'")
    connection.execute(PARQUET_SETTINGS)
    functions.register(connection)
    return connection


def snapshot_of(location):
    return ParquetTable(str(location)).snapshot()


def scan_all(snapshot, bounds=()):
    wanted = [Wanted(f"c{number}", each.id, each.oid, each.typmod) for number, each in enumerate(snapshot.columns)]
    return scan(snapshot, wanted, bounds, "lake")


def prepared(found):
    """A connection in which the scan's SQL can run."""
    connection = duck().cursor() if found.masks else duck()
    for each in found.masks:
        each.create(connection)
    return connection


def rows_of(found, template="{}"):
    return prepared(found).sql(template.format(found.sql)).fetchall()


def rows_at(location):
    return rows_of(scan_all(snapshot_of(location)))
