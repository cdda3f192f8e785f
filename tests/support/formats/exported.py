"""What COPY has written, as each format's own library reads it."""

import pyarrow.parquet as pq
import pytest

from pgmoor.errors import SqlError


def open_table(format, path):
    if format == "iceberg":
        from pyiceberg.table import StaticTable

        return StaticTable.from_metadata(str(path))
    from deltalake import DeltaTable

    return DeltaTable(path)


def read_back(format, path):
    """In the order of the first column."""
    if format == "parquet":
        table = pq.read_table(path)
    else:
        opened = open_table(format, path)
        table = opened.scan().to_arrow() if format == "iceberg" else opened.to_pyarrow_dataset().to_table()
    return sorted(zip(*(column.to_pylist() for column in table.columns), strict=True), key=lambda row: row[0])


def refused(sqlstate, words, action, *arguments, **options):
    with pytest.raises(SqlError, match=words) as raised:
        action(*arguments, **options)
    assert raised.value.sqlstate == sqlstate


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
