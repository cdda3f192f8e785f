"""This module reads a table's metadata file. Of its properties, only the name mapping and the comment are looked at."""

import gzip
import io
import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from pgmoor.lake import limits
from pgmoor.lake.iceberg.failures import parsing, unsupported
from pgmoor.lake.iceberg.schema import IcebergField, clean, parse_fields
from pgmoor.lake.naming import column_names
from pgmoor.lake.snapshot import Version

MAX_FORMAT_VERSION = 3
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class PartitionField(NamedTuple):
    source: int | None  # None if it has several
    transform: str


class Commit(NamedTuple):
    """A `Commit` is what Iceberg calls a snapshot."""

    version: Version
    schema: int
    manifest_list: str | None
    manifests: tuple[str, ...]  # version 1 may have these instead


def load_json(url: str, data: bytes) -> Any:
    hint = "Expire the table's old snapshots."
    with parsing(url):
        if data.startswith(b"\x1f\x8b"):
            return limits.load_json(limits.inflate(gzip.GzipFile(fileobj=io.BytesIO(data)), url, hint), url, hint)
        return limits.load_json(data, url, hint)


class Metadata:
    def __init__(self, url: str, document: Any) -> None:
        self.url = url
        with parsing(url):
            if (version := document["format-version"]) > MAX_FORMAT_VERSION:
                raise unsupported(f'"{url}" has version {version} of the Iceberg format', "Upgrade pgmoor.")
            self.location = str(document["location"])
            self.uuid = str(document["table-uuid"]).lower() if document.get("table-uuid") else None
            self.updated = int(document.get("last-updated-ms") or 0)
            self.age = int(document.get("last-sequence-number") or 0), self.updated
            self.earlier = {  # the names of the metadata files that led to this one, with their times
                str(each["metadata-file"]).rpartition("/")[2]: int(each["timestamp-ms"])
                for each in document.get("metadata-log") or ()
            }
            self._read_schemas(document)
            self._read_history(document)
            properties = document.get("properties") or {}
            self.comment = clean(properties.get("comment"))
            self.name_mapping = json.loads(properties.get("schema.name-mapping.default", "null"))

    def _read_schemas(self, document: Any) -> None:
        schemas = document.get("schemas") or [document["schema"]]
        self.schemas = {int(each.get("schema-id", 0)): parse_fields(each) for each in schemas}
        self.schema_id = int(document.get("current-schema-id", max(self.schemas)))
        specs = document.get("partition-specs") or [{"spec-id": 0, "fields": document["partition-spec"]}]
        self.specs: dict[int, tuple[PartitionField, ...]] = {}
        for spec in specs:
            fields = (PartitionField(each.get("source-id"), str(each["transform"]).lower()) for each in spec["fields"])
            self.specs[int(spec["spec-id"])] = tuple(fields)

    def _read_history(self, document: Any) -> None:
        self.commits = {each.version.id: each for each in map(self._commit, document.get("snapshots") or ())}
        self.refs = {(ref["type"], name): str(ref["snapshot-id"]) for name, ref in (document.get("refs") or {}).items()}
        current = document.get("current-snapshot-id")
        self.current = None if current in (None, -1) else self.commits[str(current)]
        if self.current:
            self.refs["branch", "main"] = self.current.version.id
        self.log = [(int(each["timestamp-ms"]), str(each["snapshot-id"])) for each in document.get("snapshot-log", ())]

    def _commit(self, snapshot: Mapping[str, Any]) -> Commit:
        parent = snapshot.get("parent-snapshot-id")
        summary = snapshot.get("summary") or {}
        details = {"sequence_number": snapshot.get("sequence-number", 0)}
        details |= {str(key).replace("-", "_"): clean(str(value)) for key, value in summary.items()}
        time = _EPOCH + timedelta(milliseconds=snapshot["timestamp-ms"])
        version = Version(str(int(snapshot["snapshot-id"])), None if parent is None else str(parent), time, details)
        schema = snapshot.get("schema-id")
        listed = snapshot.get("manifest-list")
        manifests = () if listed else tuple(map(str, snapshot["manifests"]))
        return Commit(version, schema if schema in self.schemas else self.schema_id, listed and str(listed), manifests)

    def fields(self, schema_id: int) -> tuple[tuple[IcebergField, ...], tuple[IcebergField, ...]]:
        """Return the schema's columns, and those that only other schemas have, which a delete may still compare."""
        own = self.schemas[schema_id]
        others = {node.id: node for _, nodes in sorted(self.schemas.items()) for node in nodes}
        ids = {node.id for node in own}
        return own, tuple(node for node in others.values() if node.id not in ids)

    def partition_kinds(self, schema_id: int) -> dict[int, str]:
        sources = {field.source for spec in self.specs.values() for field in spec}
        own, dropped = self.fields(schema_id)
        nodes = [*own, *dropped]
        for node in nodes:
            nodes += node.children
        return {node.id: node.kind for node in nodes if node.id in sources}

    def was_named(self, field_id: str, name: str) -> bool:
        for nodes in self.schemas.values():
            for node, shown in zip(nodes, column_names([node.name for node in nodes]), strict=True):
                if str(node.id) == field_id and name in (node.name, shown):
                    return True
        return False

    def history(self) -> list[Version]:
        chain: dict[str, Version] = {}
        commit = self.current
        while commit and commit.version.id not in chain:
            chain[commit.version.id] = commit.version
            commit = self.commits.get(commit.version.parent or "")
        return [*chain.values()]
