"""Writes synthetic Fuse tables, with only the metadata that a reader needs. Real ones are in tests/fuse/fixtures."""

import json
import struct
import uuid
from datetime import UTC, datetime
from pathlib import Path

import msgpack
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_NUMBERS = {pa.int32(): "Int32", pa.int64(): "Int64", pa.float64(): "Float64"}
_OTHERS = {pa.string(): "String", pa.binary(): "Binary", pa.date32(): "Date", pa.bool_(): "Boolean"}


def envelope(*bodies, version=4):
    packed = [pa.compress(msgpack.packb(body), "zstd", asbytes=True) for body in bodies]
    return struct.pack(f"<QBB{len(packed)}Q", version, 2, 1, *map(len, packed)) + b"".join(packed)


def field(name, column_id, kind, default=None, computed=None):
    """`kind` is an Arrow type, or Fuse's own description of one."""
    if isinstance(kind, pa.DataType):
        kind = {"Nullable": {"Number": _NUMBERS[kind]} if kind in _NUMBERS else _OTHERS[kind]}
    return {"name": name, "column_id": column_id, "data_type": kind, "default_expr": default, "computed_expr": computed}


def _statistics(column):
    def bound(value):
        if not value.is_valid:
            return "Null"
        if column.type in _NUMBERS:
            return {"Number": {_NUMBERS[column.type]: value.as_py()}}
        return {"Date": value.value} if column.type == pa.date32() else {"String": list(value.as_py().encode())}

    return {name: bound(value) for name, value in pc.min_max(column).items()} | {"null_count": column.null_count}


class FuseWriter:
    """`append` adds blocks and commits. To alter the table, change `fields` or `segments` and `commit`."""

    def __init__(self, folder, fields=None):
        self.folder = Path(folder)
        self.fields = fields
        self.segments = []
        self.snapshot_id = None
        for name in ("_b", "_sg", "_ss"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)

    def block(self, table):
        """Its columns are flat, and named as fields are now."""
        self.fields = self.fields or [field(each.name, number, each.type) for number, each in enumerate(table.schema)]
        ids = {each["name"]: each["column_id"] for each in self.fields}
        path, written = f"_b/{uuid.uuid4().hex}_v2.parquet", []
        options = {"compression": "zstd", "write_statistics": False, "store_schema": False, "use_dictionary": False}
        pq.write_table(table, self.folder / path, max(len(table), 1), metadata_collector=written, **options)
        chunks = map(written[0].row_group(0).column, range(table.num_columns))
        ordered = (*_NUMBERS, pa.string(), pa.date32())
        return {
            "location": [f"1/2/{path}", 2],
            "row_count": len(table),
            "file_size": (self.folder / path).stat().st_size,
            "col_metas": {
                ids[name]: {"Parquet": {"offset": chunk.data_page_offset, "len": chunk.total_compressed_size}}
                for name, chunk in zip(table.column_names, chunks, strict=True)
            },
            "col_stats": {
                ids[name]: _statistics(table[name])
                for name in ids
                if name in table.column_names and table[name].type in ordered
            },
        }

    def segment(self, blocks):
        path = f"_sg/{uuid.uuid4().hex}_v4.mpk"
        (self.folder / path).write_bytes(envelope(blocks, {}))
        self.segments.append((f"1/2/{path}", blocks))

    def append(self, *tables, blocks_per_segment=1000):
        for start in range(0, len(tables), blocks_per_segment):
            self.segment([self.block(table) for table in tables[start : start + blocks_per_segment]])
        return self.commit()

    def commit(self):
        parent, self.snapshot_id = self.snapshot_id, uuid.uuid4()
        blocks = [block for _, each in self.segments for block in each]
        size = sum(block["file_size"] for block in blocks)
        summary = {"row_count": sum(block["row_count"] for block in blocks), "block_count": len(blocks)}
        body = {
            "snapshot_id": self.snapshot_id.bytes,
            "prev_snapshot_id": parent and [parent.bytes, 4],
            "timestamp": datetime.now(UTC).isoformat(),
            "schema": {"fields": self.fields},
            "summary": summary | {"uncompressed_byte_size": size, "compressed_byte_size": size, "index_size": 0},
            "segments": [[path, 4] for path, _ in self.segments],
        }
        path = f"_ss/{self.snapshot_id.hex}_v4.mpk"
        (self.folder / path).write_bytes(envelope(body))
        (self.folder / "last_snapshot_location_hint_v2").write_text(json.dumps({"snapshot_full_path": f"/1/2/{path}"}))
        return self


def write_fuse(folder, table, block_rows):
    """An Arrow table of int32, int64, float64, string, binary, date and boolean columns, as one snapshot."""
    return FuseWriter(folder).append(*(table.slice(start, block_rows) for start in range(0, len(table), block_rows)))
