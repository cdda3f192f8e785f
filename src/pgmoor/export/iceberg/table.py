"""This module holds what tables in a folder and in a catalog share: columns, data files and the next snapshot.

pyiceberg is given its I/O and its paths, so the table's properties choose neither code nor places.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from decimal import Context, Decimal
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa
from pyiceberg import table as tables
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.conversions import to_bytes
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import PYARROW_PARQUET_FIELD_ID_KEY, pyarrow_to_schema, schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.locations import LocationProvider, SimpleLocationProvider
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import TableRequirement, TableUpdate
from pyiceberg.typedef import Record
from pyiceberg.types import DecimalType

from pgmoor.errors import SqlError, SqlState
from pgmoor.export import columns
from pgmoor.export.destination import Destination
from pgmoor.export.iceberg import partitions
from pgmoor.export.iceberg.files import StoreFileIO
from pgmoor.export.table import WRITE_ID, TableVersion, VersionedTarget, folder_name
from pgmoor.export.target import Key, WrittenFile


class Changes(NamedTuple):
    requirements: tuple[TableRequirement, ...]
    updates: tuple[TableUpdate, ...]


class Recorder(NoopCatalog):
    """A `Recorder` takes a transaction's changes and commits nothing, so retries and cleaning up are pgmoor's."""

    changes: Changes

    def commit_table(
        self, table: tables.Table, requirements: tuple[TableRequirement, ...], updates: tuple[TableUpdate, ...]
    ) -> tables.CommitTableResponse:
        self.changes = Changes(requirements, updates)
        return tables.CommitTableResponse.model_construct(metadata=table.metadata, metadata_location="")


class Draft(tables.StagedTable):
    def location_provider(self) -> LocationProvider:
        return SimpleLocationProvider(self.metadata.location.rstrip("/"), {})


class Iceberg(VersionedTarget):
    stores_keys = True
    metadata: TableMetadata  # as it was loaded last, or staged
    changes: Changes  # of the prepared commit
    _files: StoreFileIO | None = None

    @abstractmethod
    def read(self) -> TableMetadata | None:
        """Return the table as it is now."""

    @abstractmethod
    def stage(self, schema: Schema, spec: PartitionSpec) -> TableMetadata:
        """Return a new table, which nobody sees before its first commit."""

    @abstractmethod
    def find(self, url: str) -> tuple[Destination, str]:
        """Locate a file that the metadata names."""

    def begin(self, draft: Draft) -> tables.Transaction:
        return draft.transaction()

    def load(self) -> TableVersion | None:
        if (metadata := self.read()) is None:
            return None
        self.metadata = metadata
        definition = metadata.format_version, metadata.location, metadata.schema(), metadata.spec()
        return TableVersion(metadata.table_uuid, definition, metadata.current_snapshot_id)

    def follow(self) -> None:
        metadata = self.metadata
        schema = metadata.schema()
        if metadata.format_version > 2:
            raise self.unsupported(f"format version {metadata.format_version}")
        if "encryption.key-id" in metadata.properties:
            raise self.unsupported("encryption")
        self.schema = schema_to_pyarrow(schema)
        items = [partitions.item_of(field, schema) for field in metadata.spec().fields]
        items = [item for item in items if item.transform != "void"]
        for item in items:
            if item.transform not in partitions.TRANSFORMS:
                raise self.unsupported(f"the partition transform {item.transform}")
            if item.column not in self.schema.names:
                raise self.unsupported("partitions by a nested field")
            if pa.types.is_floating(self.schema.field(item.column).type):
                raise self.unsupported("partitions by a floating-point column")
        self.require_partitioning(items)

    def schema_for(self, sample: Sequence[pa.Table]) -> pa.Schema:
        ours = columns.schema_of(self.job, sample)
        self.require_partitions()
        if self.schema is None:
            hint = "Partition by an integer, boolean, date or text column, or by a transform such as day(column)."
            for item in (each for each in self.partition_by if each.transform == "identity"):
                columns.require_key(ours.field(item.column), hint)
            partitions.spec_of(self.partition_by, _numbered(ours))
            return ours
        added = [field for field in ours if field.name not in self.schema.names]
        # A statement that is older than a column keeps working. One that also adds a column has likely misspelt it.
        omitted = set() if added else self._later_columns() - {*ours.names, *self.key_columns}
        schema = pa.schema([*(field for field in self.schema if field.name not in omitted), *added])
        columns.require_match(self.job, ours, schema)
        return schema

    def _later_columns(self) -> set[str]:
        first = min(self.metadata.schemas, key=lambda schema: schema.schema_id)
        fields = self.metadata.schema().fields
        return {field.name for field in fields if field.optional and field.field_id not in first.field_ids}

    def adopt(self, schema: pa.Schema) -> pa.Schema:
        if self.schema is None:
            numbered = _numbered(schema)
            self.metadata = self.stage(numbered, partitions.spec_of(self.partition_by, numbered))
        self._written_for = self._widened(schema)
        return self._select(self._written_for, schema)

    def _widened(self, schema: pa.Schema) -> TableMetadata:
        transaction = self.draft(StoreFileIO(self.find), Recorder("none")).transaction()
        _add_columns(transaction, schema)
        return transaction.table_metadata

    def _select(self, metadata: TableMetadata, schema: pa.Schema) -> pa.Schema:
        return pa.schema(field for field in schema_to_pyarrow(metadata.schema()) if field.name in schema.names)

    def draft(self, files: StoreFileIO, recorder: Recorder) -> Draft:
        return Draft(("export",), self.metadata, "", files, recorder)

    def takes(self, schema: pa.Schema) -> bool:
        then, now = self._written_for, self._widened(schema)
        if any(field.required and field.name not in schema.names for field in now.schema().fields):
            return False
        same_columns = self._select(now, schema).equals(schema, check_metadata=True)  # which holds the ids
        return bool(same_columns and (then.location, then.spec().fields) == (now.location, now.spec().fields))

    def keys(self, rows: pa.Table) -> list[pa.ChunkedArray]:
        metadata = self._written_for
        return [partitions.values(field, metadata.schema(), rows) for field in metadata.spec().fields]

    def path(self, key: Key, number: int) -> str:
        metadata = self._written_for
        try:
            folders = metadata.spec().partition_to_path(Record(*partitions.stored(key)), metadata.schema())
        except (OverflowError, ValueError):
            raise self.refuse_key('" or "'.join(self.key_columns), "a date outside the years 1 to 9999") from None
        return "/".join(["data", *map(folder_name, filter(None, folders.split("/"))), self.file_name(number)])

    def prepare(self, schema: pa.Schema, files: Sequence[WrittenFile]) -> None:
        if self._files:  # of an attempt that lost
            for path in self._files.outputs:
                self.destination.delete(path)
        self._files = StoreFileIO(self.find)
        recorder = Recorder("none")
        try:
            with self.begin(self.draft(self._files, recorder)) as transaction:
                _add_columns(transaction, schema)
                replaced = list(self._replaced(self._files, files))
                snapshots = transaction.update_snapshot({WRITE_ID: self.id})
                with snapshots.overwrite() if replaced else snapshots.fast_append() as snapshot:
                    snapshot.delete_by_predicate(AlwaysTrue())  # in which manifests to look for those files
                    for old in replaced:
                        snapshot.delete_data_file(old)
                    for file in files:
                        snapshot.append_data_file(self._data_file(file))
        finally:
            self.destination.uncommitted += self._files.outputs
        self.changes = recorder.changes

    def _replaced(self, io: StoreFileIO, files: Sequence[WrittenFile]) -> Iterator[DataFile]:
        current = self.metadata.current_snapshot()
        if current is None or not self.job.options.overwrites:
            return
        keys = {partitions.stored(file.key) for file in files}
        for manifest in current.manifests(io):
            if manifest.content != ManifestContent.DATA:
                continue
            for entry in manifest.fetch_manifest_entry(io):
                old = entry.data_file
                if self.job.options.mode == "overwrite":
                    yield old
                elif manifest.partition_spec_id != self.metadata.default_spec_id:
                    message = f'"{self.url}" has files from before its partitioning was changed'
                    hint = "They may hold rows of any partition. Rewrite the table once, with MODE overwrite."
                    raise SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint)
                elif partitions.read(old.partition) in keys:
                    yield old

    def has_commit(self) -> bool:
        return any(each.summary and each.summary.get(WRITE_ID) == self.id for each in self.metadata.snapshots)

    def _data_file(self, file: WrittenFile) -> DataFile:
        fields = {field.name: field for field in self._written_for.schema().fields}
        known = [(fields[name], statistics) for name, statistics in file.statistics.items()]
        data_file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=f"{self.metadata.location.rstrip('/')}/{file.path}",
            file_format=FileFormat.PARQUET,
            partition=Record(*partitions.stored(file.key)),
            record_count=file.rows,
            file_size_in_bytes=file.size,
            value_counts={field.field_id: file.rows for field, _ in known},
            null_value_counts={field.field_id: each.nulls for field, each in known},
            lower_bounds={f.field_id: _bound(f.field_type, each.low) for f, each in known if each.low is not None},
            upper_bounds={f.field_id: _bound(f.field_type, each.high) for f, each in known if each.high is not None},
        )
        data_file.spec_id = self.metadata.default_spec_id
        return data_file


def _numbered(schema: pa.Schema) -> Schema:
    """Convert the schema with arbitrary ids, since a table gives out its own."""
    ids = count(1)

    def number(field: pa.Field) -> pa.Field:
        if columns.is_list(field.type):
            field = field.with_type(pa.list_(number(field.type.value_field)))
        return field.with_metadata({PYARROW_PARQUET_FIELD_ID_KEY: str(next(ids))})

    return pyarrow_to_schema(pa.schema(map(number, schema)))


def _add_columns(transaction: tables.Transaction, schema: pa.Schema) -> None:
    present = {field.name for field in transaction.table_metadata.schema().fields}
    if added := [field for field in schema if field.name not in present]:
        with transaction.update_schema() as update:
            for field in _numbered(pa.schema(added)).fields:
                update.add_column((field.name,), field.field_type)


def _bound(kind: Any, value: int | bytes) -> bytes:
    if isinstance(value, bytes):
        return value
    return to_bytes(kind, Decimal(value).scaleb(-kind.scale, Context(99)) if isinstance(kind, DecimalType) else value)
