"""`Database.sql` returns a `Result`. Arrow is imported only when a result needs it."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from pgmoor import pgtypes
from pgmoor.client import loading

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow as pa


class Result:
    """A `Result` is held whole in memory. It can be read many times, also after its connection has closed."""

    def __init__(self, result: PGresult | None, connection: psycopg.Connection) -> None:
        result = result or connection.pgconn.make_empty_result(ExecStatus.EMPTY_QUERY)
        self.status = (result.command_status or b"").decode()  # the command tag, such as "INSERT 0 3"
        if _is_arrow(result):
            from pgmoor.client.columns import from_streams

            self._streamed = from_streams(result)
            self._text: PGresult | None = None
            self.columns, self._oids = self._streamed.names, self._streamed.oids
            self.rowcount: int = self._streamed.table.num_rows
        else:
            self._text = result
            self.columns = loading.column_names(result)
            self._oids = [result.ftype(index) for index in range(result.nfields)]
            self.rowcount = result.command_tuples or result.ntuples  # rows returned or changed
        self._loaders = loading.loaders(connection, [pgtypes.TEXT, *self._oids])

    def fetchall(self) -> list[tuple[Any, ...]]:
        if self._text is None:
            return self._streamed.rows(self._loaders)
        return loading.typed_rows(self._text, self._loaders, self._oids)

    def arrow(self) -> "pa.Table":
        return self._table

    def df(self) -> "pandas.DataFrame":
        return self._table.to_pandas()

    def pl(self) -> "polars.DataFrame":
        from pgmoor.client.frames import to_polars

        return to_polars(self._table)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self.fetchall())

    def __repr__(self) -> str:
        return f"<pgmoor.Result {self.status}: {', '.join(self.columns) or 'no columns'}>"

    @cached_property
    def _table(self) -> "pa.Table":
        from pgmoor.client.columns import from_text

        return (self._streamed if self._text is None else from_text(self._text, self._loaders)).arrow()


def _is_arrow(result: PGresult) -> bool:
    """A user's own column may have this name, but as text it cannot start with the bytes that a stream does."""
    if not (result.nfields == 1 and result.ntuples and result.fname(0) == b"pgmoor.arrow"):
        return False
    return result.ftype(0) == pgtypes.BYTEA and (result.get_value(0, 0) or b"").startswith(b"\xff\xff\xff\xff")
