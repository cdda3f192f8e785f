"""Manifest lists and manifests: the files of a snapshot."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg import avro
from pgmoor.lake.iceberg.failures import parsing, unsupported
from pgmoor.lake.iceberg.metadata import Commit, Metadata, PartitionField
from pgmoor.lake.iceberg.paths import Paths

DATA, POSITION_DELETES, EQUALITY_DELETES = range(3)
MAX_FILES = 1_000_000
_DELETED = 2
_AT_ONCE = 128


class Manifest(NamedTuple):
    path: str
    sequence: int = 0
    spec: int | None = None
    live: int | None = None  # how many of its entries are


@dataclass(eq=False, slots=True)
class Entry:
    """A data file or a delete file. It is shared by the snapshots that share its manifest."""

    content: int
    recorded: str  # its path as delete files spell it
    path: str  # in the store
    engine_path: str
    size: int
    rows: int
    sequence: int
    spec: tuple[PartitionField, ...]
    partition: tuple[Any, ...]  # the spec's id, then a value for each of its fields
    nulls: Mapping[int, int]
    lows: Mapping[int, bytes]
    highs: Mapping[int, bytes]
    keys: tuple[int, ...]  # the fields that an equality delete compares
    target: str | None  # the one data file that it deletes from
    blob: tuple[int, int] | None  # a deletion vector's offset and length


Listed = dict[Manifest, list[Entry]]


def read_manifests(metadata: Metadata, commit: Commit | None, paths: Paths, known: Listed) -> Listed:
    found: Listed = {}
    manifests, total = _listed(metadata, commit, paths) if commit else [], 0
    for start in range(0, len(manifests), _AT_ONCE):
        batch = manifests[start : start + _AT_ONCE]
        new = [each for each in batch if each not in known]
        contents = dict(zip(new, paths.store.get_immutable([each.path for each in new]), strict=True))
        for each in batch:
            found[each] = known[each] if each in known else _entries(each, contents[each], metadata, paths)
            if (total := total + len(found[each])) > MAX_FILES:
                message = f'the Iceberg table of "{metadata.url}" has more than {MAX_FILES:,} files'
                raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Compact it with rewrite_data_files.")
    return found


def _listed(metadata: Metadata, commit: Commit, paths: Paths) -> list[Manifest]:
    with parsing(metadata.url):
        if commit.manifest_list is None:
            return [Manifest(paths.resolve(path)) for path in commit.manifests]
        path = paths.resolve(commit.manifest_list)
    with parsing(url := paths.store.url(path)):
        records = islice(_open(url, *paths.store.get_immutable([path])), MAX_FILES + 1)
        manifests = [_manifest(record, paths) for record in records]
    if len(manifests) > MAX_FILES:
        message = f'"{url}" lists more than {MAX_FILES:,} manifests'
        raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Merge them with rewrite_manifests.")
    return manifests


def _manifest(record: Any, paths: Paths) -> Manifest:
    counts = [record.get(f"{kind}_files_count") for kind in ("added", "existing")]
    sequence, count = record.get("sequence_number") or 0, None if None in counts else sum(counts)
    return Manifest(paths.resolve(record["manifest_path"]), sequence, record["partition_spec_id"], count)


def _open(url: str, data: bytes) -> Any:
    if data.startswith(b"AGS1"):
        raise _encrypted(url)
    return avro.records(url, data)


def _encrypted(url: str) -> SqlError:
    return unsupported(f'"{url}" uses Iceberg\'s encryption', "Attach a copy of the table that is not encrypted.")


def _entries(manifest: Manifest, data: bytes, metadata: Metadata, paths: Paths) -> list[Entry]:
    with parsing(url := paths.store.url(manifest.path)):
        reader = _open(url, data)
        spec = json.loads(reader.metadata.get("partition-spec-id", "0")) if manifest.spec is None else manifest.spec
        entries = [*islice(_live(reader, manifest, spec, metadata.specs[spec], paths), MAX_FILES + 1)]
        if len(entries) < min(manifest.live or 0, MAX_FILES):  # Avro has no end mark
            raise ValueError(f"it lists {len(entries)} files, and its manifest list counts {manifest.live}")
        return entries


def _live(
    reader: Any, manifest: Manifest, spec_id: int, spec: Sequence[PartitionField], paths: Paths
) -> Iterator[Entry]:
    for record in reader:
        if record["status"] == _DELETED:
            continue
        file, sequence = record["data_file"], record.get("sequence_number")
        path, content, format = paths.resolve(file["file_path"]), file.get("content") or DATA, file["file_format"]
        is_vector = format.upper() == "PUFFIN" and content == POSITION_DELETES
        if format.upper() != "PARQUET" and not is_vector:
            hint = "Rewrite the table's files with write.format.default = parquet."
            raise unsupported(f'the Iceberg file "{paths.store.url(path)}" has the format {format}', hint)
        if file.get("key_metadata"):
            raise _encrypted(paths.store.url(path))
        if content not in (DATA, POSITION_DELETES, EQUALITY_DELETES):
            raise unsupported(f'"{paths.store.url(path)}" has Iceberg\'s content type {content}', "Upgrade pgmoor.")
        values = (file.get("partition") or {}).values()  # BigQuery leaves an empty one out
        if len(values) != len(spec):
            raise ValueError("a partition does not match its spec")
        size, keys = int(file["file_size_in_bytes"]), tuple(sorted(file.get("equality_ids") or ()))
        if content == EQUALITY_DELETES and not keys:
            raise ValueError("an equality delete names no columns")
        yield Entry(
            content,
            file["file_path"],
            path,
            paths.store.engine_path(path, size, "iceberg"),  # a name is never used twice
            size,
            int(file["record_count"]),
            manifest.sequence if sequence is None else int(sequence),
            tuple(spec),
            (spec_id, *(repr(value) if isinstance(value, float) else value for value in values)),  # NaN equals NaN
            _by_id(file.get("null_value_counts")),
            _by_id(file.get("lower_bounds")),
            _by_id(file.get("upper_bounds")),
            keys,
            file["referenced_data_file"] if is_vector else file.get("referenced_data_file"),
            (int(file["content_offset"]), int(file["content_size_in_bytes"])) if is_vector else None,
        )


def _by_id(pairs: Any) -> dict[int, Any]:
    return {pair["key"]: pair["value"] for pair in pairs or ()}
