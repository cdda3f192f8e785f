"""What COPY has written, as each format's own library reads it."""

import pyarrow.parquet as pq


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
