"""A cached table is a database file, which a worker writes once and then keeps attached to read."""

import os
from contextlib import suppress

import duckdb

from pgmoor.engine.errors import EngineError
from pgmoor.errors import SqlState
from pgmoor.sql.quoting import duck_literal, identifier


class Attachments:
    def __init__(self, root: duckdb.DuckDBPyConnection) -> None:
        self._root = root
        self._paths: dict[str, str] = {}

    def attach(self, cached: dict[str, str]) -> None:
        for name in [name for name, path in self._paths.items() if name not in cached and not os.path.exists(path)]:
            self._root.execute(f"DETACH {name}")
            del self._paths[name]
        for name in cached.keys() - self._paths.keys():
            self._root.execute(f"ATTACH {duck_literal(cached[name])} AS {name} (TYPE duckdb, READ_ONLY)")
            self._paths[name] = cached[name]

    def discard(self, cached: dict[str, str]) -> EngineError:
        """Delete the files of a job that failed to read one. The statement can do without them."""
        for path in cached.values():
            with suppress(OSError):
                os.unlink(path)
        return EngineError(SqlState.DATA_CORRUPTED, "a cached copy is missing or damaged", "Run the statement again.")


def store(connection: duckdb.DuckDBPyConnection, sql: str, name: str, path: str) -> None:
    rows = connection.sql(sql)
    # DuckDB's compression takes equal values for the same, and -0 equals 0.
    targets = [
        f"CASE WHEN {column} = 0 AND signbit({column}) THEN error('a negative zero') ELSE {column} END AS {column}"
        if str(kind) in ("FLOAT", "DOUBLE")
        else column
        for column, kind in zip(map(identifier, rows.columns), rows.types, strict=True)
    ]
    if any(str(kind) in ("FLOAT[]", "DOUBLE[]") or "INTERVAL" in str(kind) for kind in rows.types):
        raise EngineError(SqlState.FEATURE_NOT_SUPPORTED, "intervals and arrays of floats are not copied")
    connection.execute(f"ATTACH {duck_literal(path)} AS {name} (TYPE duckdb, STORAGE_VERSION 'latest')")
    try:
        connection.execute(f"CREATE TABLE {name}.{name} AS SELECT {', '.join(targets)} FROM ({sql})")
    finally:
        connection.execute(f"DETACH {name}")
