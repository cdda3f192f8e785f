"""Starts a statement's stream of Arrow batches with one pass of DuckDB's binder.

A relation is bound when it is made and again when it runs, and `execute` holds the whole result before it gives Arrow.
The call beneath both is private, so it is tried out first, and a version of DuckDB that has changed it gets relations.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa


class Stream(NamedTuple):
    names: list[str]
    types: tuple[str, ...]  # DuckDB's
    reader: pa.RecordBatchReader


Start = Callable[[duckdb.DuckDBPyConnection, str, int], Stream]  # given the SQL, and the rows in a batch


def best_start(connection: duckdb.DuckDBPyConnection) -> Start:
    try:
        names, types, reader = directly(connection, "SELECT 1 AS one", 1)
        works = (names, types, reader.read_all().to_pydict()) == (["one"], ("INTEGER",), {"one": [1]})
    except (AttributeError, TypeError, ValueError, duckdb.Error):
        works = False
    return directly if works else by_relation


def by_relation(connection: duckdb.DuckDBPyConnection, sql: str, batch_rows: int) -> Stream:
    relation = connection.sql(sql)
    return Stream(relation.columns, tuple(map(str, relation.types)), relation.to_arrow_reader(batch_rows))


def directly(connection: Any, sql: str, batch_rows: int) -> Stream:
    result = connection._submit(sql, None, "stream", batch_rows)
    columns = result.description
    return Stream([each[0] for each in columns], tuple(str(each[1]) for each in columns), result.arrow_reader())
