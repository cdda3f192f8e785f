"""This module writes Iceberg tables in a folder, with no catalog: metadata/vN.metadata.json and version-hint.text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Final
from urllib.parse import urlsplit

import pyarrow as pa
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata

from pgmoor.errors import SqlError
from pgmoor.export.destination import Destination
from pgmoor.export.iceberg.files import bare, below
from pgmoor.export.iceberg.table import Iceberg
from pgmoor.export.target import WrittenFile
from pgmoor.storage.locations import Location

_VERSION: Final = re.compile(r"metadata/v(\d+)\.metadata\.json")


def _address(location: Location) -> str:
    """Spell the location as other engines do."""
    if location.scheme == "azblob":
        options = dict(location.options)
        account = options.get("account_name") or urlsplit(options["endpoint_url"]).netloc.partition(".")[0]
        return f"abfss://{location.bucket}@{account}.dfs.core.windows.net/{location.path}".rstrip("/")
    return re.sub("^gcs:", "gs:", location.url).rstrip("/")


def _path(version: int) -> str:
    return f"metadata/v{version}.metadata.json"


class InFolder(Iceberg):
    leftovers = r"(^|/)iceberg-\w{32}-\d+\.parquet$|^metadata/[^/]*\.avro$"

    def read(self) -> TableMetadata | None:
        paths = [path for path in self.destination.paths("metadata") if ".metadata.json" in path]
        versions = [_VERSION.fullmatch(path) for path in paths if not path.endswith(".crc")]
        if not all(versions):  # a commit here would be one that the catalog never hears of
            hint = "Write through its catalog, to 'iceberg://namespace/table'."
            raise self.unsupported("a catalog, or compressed metadata", hint)
        self._version = max((int(match[1]) for match in versions if match), default=0)
        if not self._version:
            return None
        data = self.destination.store.get(_path(self._version)) or b""
        try:
            return TableMetadataUtil.parse_raw(data.decode())
        except Exception:
            raise self.unfit(f'"{_path(self._version)}" is damaged, or of an unknown version') from None

    def follow(self) -> None:
        if bare(self.metadata.location) != bare(_address(self.job.location)):
            raise self.unfit(f'it is a copy of the table at "{self.metadata.location}"')
        super().follow()

    def stage(self, schema: Schema, spec: PartitionSpec) -> TableMetadata:
        return new_table_metadata(schema, spec, UNSORTED_SORT_ORDER, _address(self.job.location), {})

    def find(self, url: str) -> tuple[Destination, str]:
        if (path := below(_address(self.job.location), url)) is None:
            raise self.unsupported("metadata outside its own folder")
        return self.destination, path

    def send(self) -> bool:
        previous = f"{self.metadata.location.rstrip('/')}/{_path(self._version)}" if self._version else None
        metadata = update_table_metadata(self.metadata, self.changes.updates, metadata_location=previous)
        self._sent = self._version + 1
        text = metadata.model_dump_json(exclude_none=True)
        return self.destination.put(_path(self._sent), text.encode(), replace=False)

    def commit(self, schema: pa.Schema, files: Sequence[WrittenFile]) -> None:
        super().commit(schema, files)
        version = self._sent
        with suppress(SqlError, OSError):  # the commit stands, and a hint may lag
            while self.destination.put("metadata/version-hint.text", b"%d" % version, replace=True):
                version += 1
                if not self.destination.store.head(_path(version)):
                    break
