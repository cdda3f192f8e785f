"""The same Parquet files as a bare folder, a Delta table and an Iceberg table. The tables hold hard links."""

import json
import sys
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.io.pyarrow import PyArrowFileIO, pyarrow_to_schema
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC as SPEC
from pyiceberg.typedef import Record

_DELTA_TYPES = {"int32": "integer", "int64": "long", "date32[day]": "date"}
_DELETE_PATH, _DELETE_POSITION = 2147483546, 2147483545


class Part(NamedTuple):
    """A file, with the range of its first column, which is a bigint."""

    path: Path
    rows: int
    low: int
    high: int
    deleted: Sequence[int] = ()


def _numbered(name: str, kind: pa.DataType, number: int, nullable: bool = True) -> pa.Field:
    return pa.field(name, kind, nullable, {"PARQUET:field_id": str(number)})


def write_part(path: Path, data: pa.Table) -> Part:
    schema = pa.schema(_numbered(field.name, field.type, n) for n, field in enumerate(data.schema, 1))
    path.parent.mkdir(exist_ok=True)
    pq.write_table(data.cast(schema), path, row_group_size=122_880, store_schema=False, store_decimal_as_integer=True)
    keys = data.column(0).to_numpy()
    return Part(path, len(data), int(keys.min()), int(keys.max()))


def _linked(folder: Path, parts: Sequence[Part]) -> list[Part]:
    folder.mkdir(parents=True)
    for part in parts:
        (folder / part.path.name).hardlink_to(part.path)
    return [part._replace(path=folder / part.path.name) for part in parts]


def write_delta(folder: Path, parts: Sequence[Part]) -> None:
    """Deletes are deletion vectors, which deltalake does not write."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.formats import delta

    schema = pq.read_schema(parts[0].path)
    kinds = (_DELTA_TYPES.get(str(kind), str(kind).replace("128", "").replace(" ", "")) for kind in schema.types)
    parts, log, key, adds = _linked(folder, parts), delta.Log(folder), schema.names[0], []
    for part in parts:
        stats = {"numRecords": part.rows, "minValues": {key: part.low}, "maxValues": {key: part.high}}
        add = log.add(part.path.name, stats=stats)
        adds.append(log.without(add, part.deleted) if len(part.deleted) else add)
    log.commit(delta.protocol("deletionVectors"), delta.metadata(*map(delta.field, schema.names, kinds)), *adds)


class _DeleteManifest(manifest.ManifestWriterV2):
    def content(self) -> manifest.ManifestContent:
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


def _entry(path: Path, rows: int, content: int, field: int, low: bytes, high: bytes) -> manifest.ManifestEntry:
    file = manifest.DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=rows,
        file_size_in_bytes=path.stat().st_size,
        lower_bounds={field: low},
        upper_bounds={field: high},
    )
    return manifest.ManifestEntry.from_args(status=manifest.ManifestEntryStatus.ADDED, snapshot_id=1, data_file=file)


def _position_deletes(part: Part) -> manifest.ManifestEntry:
    fields = (
        _numbered("file_path", pa.string(), _DELETE_PATH, False),
        _numbered("pos", pa.int64(), _DELETE_POSITION, False),
    )
    columns = [pa.repeat(str(part.path), len(part.deleted)), np.asarray(part.deleted)]
    pq.write_table(pa.table(columns, pa.schema(fields)), path := part.path.with_suffix(".deletes.parquet"))
    return _entry(path, len(part.deleted), 1, _DELETE_PATH, bytes(part.path), bytes(part.path))


def write_iceberg(folder: Path, parts: Sequence[Part]) -> None:
    """Version 2, with a file of position deletes for each data file, which PyIceberg does not write."""
    parts, home, io = _linked(folder / "data", parts), folder / "metadata", PyArrowFileIO()
    home.mkdir()
    schema, manifests = pyarrow_to_schema(pq.read_schema(parts[0].path)), []
    data = [_entry(p.path, p.rows, 0, 1, p.low.to_bytes(8, "little"), p.high.to_bytes(8, "little")) for p in parts]
    deletes = [_position_deletes(part) for part in parts if len(part.deleted)]
    for kind, entries in (manifest.ManifestWriterV2, data), (_DeleteManifest, deletes):
        if entries:
            with kind(SPEC, schema, io.new_output(str(home / f"m{len(manifests)}.avro")), 1, "deflate") as writer:
                for entry in entries:
                    writer.add_entry(entry)
            manifests.append(writer.to_manifest_file())
    with manifest.write_manifest_list(2, io.new_output(str(home / "list.avro")), 1, None, 1, "deflate") as listing:
        listing.add_manifests(manifests)
    snapshot = {"snapshot-id": 1, "sequence-number": 1, "timestamp-ms": 1, "schema-id": 0}
    metadata: dict[str, Any] = {
        **{"format-version": 2, "table-uuid": str(uuid.uuid4()), "location": str(folder), "last-updated-ms": 1},
        **{"last-sequence-number": 1, "last-column-id": len(schema), "last-partition-id": 999},
        **{"schemas": [schema.model_dump(mode="json")], "current-schema-id": 0, "current-snapshot-id": 1},
        **{"partition-specs": [{"spec-id": 0, "fields": []}], "default-spec-id": 0},
        **{"sort-orders": [{"order-id": 0, "fields": []}], "default-sort-order-id": 0},
        "snapshots": [snapshot | {"manifest-list": str(home / "list.avro"), "summary": {"operation": "overwrite"}}],
    }
    (home / "v1.metadata.json").write_text(json.dumps(metadata))
    (home / "version-hint.text").write_text("1")


WRITERS: dict[str, Callable[[Path, Sequence[Part]], None]] = {"delta": write_delta, "iceberg": write_iceberg}
