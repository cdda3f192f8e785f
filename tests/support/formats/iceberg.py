"""Iceberg tables written as the specification says, for what PyIceberg cannot write: deletes, and version 3."""

import json
import uuid
import zlib
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64


def field(id, name, type, **more):
    return {"id": id, "name": name, "type": type, "required": False} | {k.replace("_", "-"): v for k, v in more.items()}


def arrow_field(id, name, type):
    return pa.field(name, type, metadata={"PARQUET:field_id": str(id)})


def _record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def _pairs(name):
    return ["null", {"type": "array", "items": _record(name, key="int", value="bytes")}]


_LIST = _record("manifest_file", manifest_path="string", partition_spec_id="int", sequence_number="long")


def _entry_schema(width, partition_type):
    types = [partition_type] if partition_type else ["long", "string", {"type": "int", "logicalType": "date"}]
    values = {f"p{n}": ["null", *types] for n in range(width)}
    file = _record(
        "file",
        **{"content": "int", "file_path": "string", "file_format": "string", "partition": _record("part", **values)},
        **{"record_count": "long", "file_size_in_bytes": "long", "key_metadata": ["null", "bytes"]},
        **{"lower_bounds": _pairs("low"), "upper_bounds": _pairs("high"), "referenced_data_file": ["null", "string"]},
        **{"equality_ids": ["null", {"type": "array", "items": "int"}]},
        **{"content_offset": ["null", "long"], "content_size_in_bytes": ["null", "long"]},
    )
    return _record("manifest_entry", status="int", data_file=file)


class Writer:
    """Spec 0 has no partitions. Spec 1 has `partitions`, as (source id, transform), and is used if values are given."""

    def __init__(self, folder, fields, partitions=(), codec="deflate", location=None):
        self.folder, self.codec = Path(folder), codec
        for name in ("data", "metadata"):
            (self.folder / name).mkdir(parents=True)
        spec = [{"source-id": id, "transform": transform} for id, transform in partitions]
        self.metadata = {
            "format-version": 3,
            "location": location or str(folder),
            "partition-specs": [{"spec-id": 0, "fields": []}, {"spec-id": 1, "fields": spec}],
            **{"schemas": [], "snapshots": [], "properties": {}},
        }
        self.manifests, self.version = [], 0
        self.evolve(fields)

    def evolve(self, fields):
        id = self.metadata["current-schema-id"] = len(self.metadata["schemas"])
        self.metadata["schemas"].append({"type": "struct", "schema-id": id, "fields": fields})
        self.publish()

    def _new(self, folder, suffix):
        return self.folder / folder / f"{uuid.uuid4()}.{suffix}"

    def _recorded(self, path):
        return str(path).replace(str(self.folder), self.metadata["location"])

    def entry(self, path, rows, size=1, partition=(), **more):
        values = {f"p{n}": value for n, value in enumerate(partition)}
        entry = {"content": 0, "file_path": self._recorded(path), "file_format": "PARQUET", "partition": values}
        return entry | {"record_count": rows, "file_size_in_bytes": size} | more

    def file(self, table, **more):
        pq.write_table(table, path := self._new("data", "parquet"), row_group_size=4, store_schema=False)
        return self.entry(path, len(table), path.stat().st_size, **more)

    def positions(self, pairs, **more):
        paths, rows = zip(*sorted(pairs), strict=True)
        return self.file(pa.table({"file_path": paths, "pos": rows}), content=1, **more)

    def vector(self, target, rows, **more):
        body = bytes.fromhex("d1d33964") + BitMap64(rows).serialize()
        blob = len(body).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
        (path := self._new("data", "puffin")).write_bytes(b"PFA1" + blob)
        more |= {"referenced_data_file": target, "content_offset": 4, "content_size_in_bytes": len(blob)}
        return self.entry(path, len(rows), 4 + len(blob), content=1, file_format="PUFFIN", **more)

    def _avro(self, schema, records):
        with open(path := self._new("metadata", "avro"), "wb") as file:
            fastavro.writer(file, schema, records, self.codec)
        return self._recorded(path)

    def commit(self, *entries, partition_type=None):
        snapshots = self.metadata["snapshots"]
        sequence = len(snapshots) + 1
        for width in {len(entry["partition"]) for entry in entries}:
            own = [{"status": 1, "data_file": entry} for entry in entries if len(entry["partition"]) == width]
            path = self._avro(_entry_schema(width, partition_type), own)
            self.manifests.append(
                {"manifest_path": path, "partition_spec_id": min(width, 1), "sequence_number": sequence}
            )
        snapshot = {"snapshot-id": sequence, "parent-snapshot-id": sequence - 1 or None, "timestamp-ms": sequence}
        snapshot |= {
            "schema-id": self.metadata["current-schema-id"],
            "manifest-list": self._avro(_LIST, self.manifests),
        }
        snapshots.append(snapshot)
        self.metadata["current-snapshot-id"] = sequence
        self.publish()

    def publish(self):
        self.version += 1
        (self.folder / f"metadata/v{self.version}.metadata.json").write_text(json.dumps(self.metadata))
        (self.folder / "metadata/version-hint.text").write_text(str(self.version))
