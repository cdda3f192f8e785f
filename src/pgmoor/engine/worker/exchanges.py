"""Carries rows from one stage of a query to the next, as Arrow that remembers DuckDB's types."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa

from pgmoor.sql.quoting import identifier
from pgmoor.values.chunks import Rows

_TYPES = b"pgmoor.types"


def table_of(chunks: Sequence[Rows], types: Sequence[str]) -> pa.Table:
    """Join a job's Arrow chunks into one table."""
    table = pa.concat_tables(pa.ipc.open_stream(chunk.data).read_all() for chunk in chunks)
    return table.replace_schema_metadata({_TYPES: json.dumps(dict(zip(table.column_names, types, strict=True)))})


def partition(table: pa.Table, count: int) -> list[pa.Table]:
    """Partition the table by its last column, a hash, which is left out."""
    last = table.num_columns - 1
    buckets = (table.column(last).to_numpy() % count).astype(np.uint16)
    order = np.argsort(buckets, kind="stable")
    edges = np.searchsorted(buckets[order], np.arange(count + 1))
    rows = table.remove_column(last)
    return [rows.take(order[first:end]) for first, end in pairwise(edges)]


@dataclass(frozen=True)
class Received:
    """Holds the rows that an earlier stage's tasks have made."""

    name: str
    parts: Sequence[pa.Table]

    def create(self, connection: duckdb.DuckDBPyConnection) -> None:
        types = json.loads(self.parts[0].schema.metadata[_TYPES])
        names = self.parts[0].column_names
        columns = ", ".join(f"CAST({identifier(each)} AS {types[each]}) AS {identifier(each)}" for each in names)
        connection.register("pgmoor parts", pa.concat_tables(self.parts).__arrow_c_stream__())
        connection.execute(f'CREATE TEMP TABLE {identifier(self.name)} AS SELECT {columns} FROM "pgmoor parts"')
