"""Iceberg tables that live in a folder, with no catalog: metadata/vN.metadata.json, and version-hint.text.

pyiceberg builds the manifests and the metadata. It is given its I/O and its paths, so the table's properties choose
neither code nor places.
"""

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Context, Decimal
from typing import Any, Final
from urllib.parse import urlsplit

import pyarrow as pa
from pyiceberg import table as tables
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.conversions import to_bytes
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import FileIO, InputFile, OutputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.table.locations import LocationProvider, SimpleLocationProvider
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DecimalType

from pgmoor.errors import SqlError
from pgmoor.export.destination import Destination
from pgmoor.export.job import Job
from pgmoor.export.target import Key, Table, Target, Written
from pgmoor.storage.locations import Location

_VERSION: Final = re.compile(r"metadata/v(\d+)\.metadata\.json")
_FIRST_PARTITION_ID: Final = 1000


def open_target(job: Job, destination: Destination) -> Target:
    return Iceberg(job, destination)


def _address(location: Location) -> str:
    """As other engines spell it."""
    if location.scheme == "azblob":
        options = dict(location.options)
        account = options.get("account_name") or urlsplit(options["endpoint_url"]).netloc.partition(".")[0]
        return f"abfss://{location.bucket}@{account}.dfs.core.windows.net/{location.path}".rstrip("/")
    return re.sub("^gcs:", "gs:", location.url).rstrip("/")


def _place(address: str) -> str:
    return re.sub(r"^file:(//)?|^\w+://", "", address).rstrip("/")


class _Upload(io.BytesIO):
    def __init__(self, file: "_File") -> None:
        super().__init__()
        self.file = file

    def close(self) -> None:
        if not self.closed:
            data = self.getvalue()
            super().close()
            self.file.destination.put(self.file.path, data, replace=True)


class _File(InputFile, OutputFile):
    def __init__(self, location: str, destination: Destination, path: str) -> None:
        super().__init__(location)
        self.destination = destination
        self.path = path

    def __len__(self) -> int:
        found = self.destination.store.head(self.path)
        return found.size if found else 0

    def exists(self) -> bool:
        return self.destination.store.head(self.path) is not None

    def open(self, seekable: bool = True) -> Any:
        if (data := self.destination.store.get(self.path)) is None:
            raise self.destination.store.missing(self.path)
        return io.BytesIO(data)

    def create(self, overwrite: bool = False) -> Any:
        return _Upload(self)

    def to_input_file(self) -> InputFile:
        return self


class _Folder(FileIO):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def new_input(self, location: str) -> _File:
        root = _place(_address(self.target.job.location)) + "/"
        if not _place(location).startswith(root):
            raise self.target.unsupported("metadata outside its own folder")
        return _File(location, self.target.destination, _place(location).removeprefix(root))

    def new_output(self, location: str) -> _File:
        return self.new_input(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self.target.destination.delete(
            self.new_input(location if isinstance(location, str) else location.location).path
        )


class _Draft(tables.Table):
    """A table whose commits change only `metadata`."""

    def location_provider(self) -> LocationProvider:
        return SimpleLocationProvider(self.metadata.location.rstrip("/"), {})

    def _do_commit(self, updates: tuple[Any, ...], requirements: tuple[Any, ...]) -> None:
        self.metadata = update_table_metadata(self.metadata, updates, metadata_location=self.metadata_location or None)


class Iceberg(Table):
    stores_keys = True
    leftovers = r"(^|/)iceberg-\w{32}-\d+\.parquet$|^metadata/[^/]*\.avro$"
    _metadata: TableMetadata

    def load(self) -> object | None:
        paths = [path for path in self.destination.paths("metadata") if ".metadata.json" in path]
        versions = [_VERSION.fullmatch(path) for path in paths if not path.endswith(".crc")]
        if not all(versions):  # a commit here would be one that the catalog never hears of
            raise self.unsupported("a catalog, or compressed metadata")
        self._version = max((int(match[1]) for match in versions if match), default=0)
        if not self._version:
            return None
        path = f"metadata/v{self._version}.metadata.json"
        try:
            metadata = TableMetadataUtil.parse_raw((self.destination.store.get(path) or b"").decode())
        except SqlError:
            raise
        except Exception:
            raise self.unfit(f'"{path}" is damaged, or of an unknown version') from None
        self._metadata = metadata
        return metadata.table_uuid, metadata.format_version, metadata.location, metadata.schema(), metadata.spec()

    def follow(self) -> None:
        metadata, schema = self._metadata, self._metadata.schema()
        if metadata.format_version > 2:
            raise self.unsupported(f"format version {metadata.format_version}")
        if _place(metadata.location) != _place(_address(self.job.location)):
            raise self.unfit(f'it is a copy of the table at "{metadata.location}"')
        for field in metadata.spec().fields:
            if not isinstance(field.transform, IdentityTransform):
                raise self.unsupported(f"the partition transform {field.transform}")
        self.require_partitioning([schema.find_column_name(each.source_id) or "" for each in metadata.spec().fields])
        self.schema = schema_to_pyarrow(schema)
        if not set(self.partition_by) <= set(self.schema.names):
            raise self.unsupported("partitions by a nested field")

    def adopt(self, schema: pa.Schema) -> pa.Schema:
        if not self._version:
            converted = NoopCatalog._convert_schema_if_needed(schema)
            numbered = new_table_metadata(converted, PartitionSpec(), UNSORTED_SORT_ORDER, "", {}).schema()
            fields = (
                PartitionField(numbered.find_field(name).field_id, number, IdentityTransform(), name)
                for number, name in enumerate(self.partition_by, _FIRST_PARTITION_ID)
            )
            address = _address(self.job.location)
            self._metadata = new_table_metadata(numbered, PartitionSpec(*fields), UNSORTED_SORT_ORDER, address, {})
        return schema_to_pyarrow(self._metadata.schema())

    def path(self, key: Key, number: int) -> str:
        return "data/" + super().path(key, number)

    def try_commit(self, schema: pa.Schema, files: Sequence[Written]) -> bool:
        root = self._metadata.location.rstrip("/")
        previous = f"{root}/metadata/v{self._version}.metadata.json" if self._version else ""
        draft = _Draft(("export",), self._metadata, previous, _Folder(self), NoopCatalog("none"))
        with draft.transaction() as transaction:
            if self.job.layout.mode == "overwrite" and draft.current_snapshot():
                with transaction.update_snapshot().delete() as deleting:
                    deleting.delete_by_predicate(AlwaysTrue())
            with transaction.update_snapshot().fast_append() as appending:
                for file in files:
                    appending.append_data_file(self._data_file(root, file))
        version, text = self._version + 1, draft.metadata.model_dump_json(exclude_none=True)
        if not self.destination.put(f"metadata/v{version}.metadata.json", text.encode(), replace=False):
            return False
        with suppress(SqlError, OSError):  # the commit stands, and a hint may lag
            while self.destination.put("metadata/version-hint.text", b"%d" % version, replace=True):
                if not self.destination.store.head(f"metadata/v{(version := version + 1)}.metadata.json"):
                    break
        return True

    def _data_file(self, root: str, file: Written) -> DataFile:
        fields = {field.name: field for field in self._metadata.schema().fields}
        known = [(fields[name], statistics) for name, statistics in file.statistics.items()]
        key = (value.value if value.is_valid and value.type == pa.date32() else value.as_py() for value in file.key)
        data_file = DataFile.from_args(
            _table_format_version=self._metadata.format_version,
            content=DataFileContent.DATA,
            file_path=f"{root}/{file.path}",
            file_format=FileFormat.PARQUET,
            partition=Record(*key),
            record_count=file.rows,
            file_size_in_bytes=file.size,
            value_counts={field.field_id: file.rows for field, _ in known},
            null_value_counts={field.field_id: each.nulls for field, each in known},
            lower_bounds={f.field_id: _bound(f.field_type, each.low) for f, each in known if each.low is not None},
            upper_bounds={f.field_id: _bound(f.field_type, each.high) for f, each in known if each.high is not None},
        )
        data_file.spec_id = self._metadata.default_spec_id
        return data_file


def _bound(kind: Any, value: int | bytes) -> bytes:
    if isinstance(value, bytes):
        return value
    return to_bytes(kind, Decimal(value).scaleb(-kind.scale, Context(99)) if isinstance(kind, DecimalType) else value)
