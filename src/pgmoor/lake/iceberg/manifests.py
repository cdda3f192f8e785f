"""Manifest lists and manifests name the files of a snapshot."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg import avro, partitions
from pgmoor.lake.iceberg.failures import parsing, unsupported
from pgmoor.lake.iceberg.metadata import Commit, Metadata, PartitionField
from pgmoor.lake.iceberg.paths import Paths
from pgmoor.lake.isolation import isolated
from pgmoor.lake.snapshot import digest
from pgmoor.storage.store import batched

DATA, POSITION_DELETES, EQUALITY_DELETES = range(3)
MAX_FILES = 1_000_000
_DELETED = 2
_AT_ONCE = 128
_BYTES_AT_ONCE = 4 << 20


class Manifest(NamedTuple):
    path: str
    sequence: int = 0
    spec: int | None = None
    live: int | None = None  # how many of its entries are
    snapshot: int | None = None  # the one that added it


@dataclass(eq=False, slots=True)
class ManifestEntry:
    """An entry is a data file or a delete file. It is shared by the snapshots that share its manifest."""

    content: int
    recorded: str  # its path as delete files spell it
    path: str  # in the store
    engine_path: str
    identity: str  # add_files can bring a name back with other content, but only in another commit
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


Listed = dict[Manifest, list[ManifestEntry]]


class _Table(NamedTuple):
    uuid: str | None
    specs: Mapping[int, tuple[PartitionField, ...]]
    kinds: Mapping[int, str]
    paths: Paths


def read_manifests(metadata: Metadata, commit: Commit | None, schema_id: int, paths: Paths, known: Listed) -> Listed:
    """What is `known` must be of the same table, with the same types of partitions."""
    found: Listed = {}
    table = _Table(metadata.uuid, metadata.specs, metadata.partition_kinds(schema_id), paths)
    manifests = _listed(metadata, commit, paths) if commit else []
    total = 0
    for batch in batched(manifests, _AT_ONCE):
        new = [each for each in batch if each not in known]
        contents = zip(new, _fetch(metadata, paths, [each.path for each in new]), strict=True)
        for part in _by_size(contents):
            found |= isolated(_read_entries, table, part, MAX_FILES - total)
            total += sum(len(found.get(each, ())) for each in part)
            _check_count(metadata, total)
        found |= {each: known[each] for each in batch if each in known}
        total += sum(len(known[each]) for each in batch if each in known)
        _check_count(metadata, total)
    return {each: found[each] for each in manifests}


def _fetch(metadata: Metadata, paths: Paths, names: Sequence[str]) -> list[bytes]:
    return paths.store.get_immutable(names, version=metadata.uuid or "")


def _by_size(contents: Iterable[tuple[Manifest, bytes]]) -> Iterator[dict[Manifest, bytes]]:
    """Yield a worker's share at a time. Entries take many times the bytes of their manifest."""
    part: dict[Manifest, bytes] = {}
    for manifest, data in contents:
        if part and sum(map(len, part.values())) + len(data) > _BYTES_AT_ONCE:
            yield part
            part = {}
        part[manifest] = data
    if part:
        yield part


def _check_count(metadata: Metadata, total: int) -> None:
    if total > MAX_FILES:
        message = f'the Iceberg table of "{metadata.url}" has more than {MAX_FILES:,} files'
        raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Compact it with rewrite_data_files.")


def _listed(metadata: Metadata, commit: Commit, paths: Paths) -> list[Manifest]:
    with parsing(metadata.url):
        if commit.manifest_list is None:
            return [Manifest(paths.resolve(path)) for path in commit.manifests]
        path = paths.resolve(commit.manifest_list)
    (data,) = _fetch(metadata, paths, [path])
    return isolated(_read_list, paths.store.url(path), data, paths)


def _read_list(url: str, data: bytes, paths: Paths) -> list[Manifest]:
    with parsing(url):
        manifests = [_manifest(record, paths) for record in islice(_open(url, data), MAX_FILES + 1)]
    if len(manifests) > MAX_FILES:
        message = f'"{url}" lists more than {MAX_FILES:,} manifests'
        raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Merge them with rewrite_manifests.")
    return manifests


def _manifest(record: Any, paths: Paths) -> Manifest:
    counts = [record.get(f"{kind}_files_count") for kind in ("added", "existing")]
    sequence = record.get("sequence_number") or 0
    count = None if None in counts else sum(counts)
    path = paths.resolve(record["manifest_path"])
    return Manifest(path, sequence, record["partition_spec_id"], count, record.get("added_snapshot_id"))


def _open(url: str, data: bytes) -> Any:
    if data.startswith(b"AGS1"):
        raise _encrypted(url)
    return avro.records(url, data)


def _encrypted(url: str) -> SqlError:
    return unsupported(f'"{url}" uses Iceberg\'s encryption', "Attach a copy of the table that is not encrypted.")


def _read_entries(table: _Table, contents: Mapping[Manifest, bytes], room: int) -> Listed:
    """Stop once there are more than `room`."""
    found: Listed = {}
    for manifest, data in contents.items():
        with parsing(url := table.paths.store.url(manifest.path)):
            reader = _open(url, data)
            spec = json.loads(reader.metadata.get("partition-spec-id", "0")) if manifest.spec is None else manifest.spec
            found[manifest] = entries = [*islice(_live(reader, manifest, spec, table), room + 1)]
            room -= len(entries)
            if room < 0:
                break
            if len(entries) < (manifest.live or 0):  # Avro has no end mark
                raise ValueError(f"it lists {len(entries)} files, and its manifest list counts {manifest.live}")
    return found


def _live(reader: Any, manifest: Manifest, spec_id: int, table: _Table) -> Iterator[ManifestEntry]:
    spec = table.specs[spec_id]
    paths = table.paths
    partition_of = partitions.reader(spec, table.kinds, reader.metadata["avro.schema"])
    identities: dict[tuple[object, int], str] = {}
    for record in reader:
        if record["status"] == _DELETED:
            continue
        file = record["data_file"]
        sequence = record.get("sequence_number")
        path = paths.resolve(file["file_path"])
        content = file.get("content") or DATA
        format = file["file_format"]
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
        size = int(file["file_size_in_bytes"])
        keys = tuple(sorted(file.get("equality_ids") or ()))
        if content == EQUALITY_DELETES and not keys:
            raise ValueError("an equality delete names no columns")
        added = record.get("snapshot_id") or manifest.snapshot, manifest.sequence if sequence is None else int(sequence)
        identity = identities.get(added) or identities.setdefault(added, f"iceberg-{digest(table.uuid, added)}")
        yield ManifestEntry(
            content,
            file["file_path"],
            path,
            paths.store.engine_path(path, size, identity),
            identity,
            size,
            int(file["record_count"]),
            added[1],
            spec,
            (spec_id, *partition_of(values)),
            _by_id(file.get("null_value_counts")),
            _by_id(file.get("lower_bounds")),
            _by_id(file.get("upper_bounds")),
            keys,
            file["referenced_data_file"] if is_vector else file.get("referenced_data_file"),
            (int(file["content_offset"]), int(file["content_size_in_bytes"])) if is_vector else None,
        )


def _by_id(pairs: Any) -> dict[int, Any]:
    return {pair["key"]: pair["value"] for pair in pairs or ()}
