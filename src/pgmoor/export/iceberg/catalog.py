"""This module writes Iceberg tables that a catalog names. It says where their files go, and takes their commits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyiceberg import exceptions
from pyiceberg import table as tables
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata

from pgmoor.errors import SqlError, SqlState
from pgmoor.export.destination import Destination
from pgmoor.export.iceberg.files import StoreFileIO, below
from pgmoor.export.iceberg.table import Draft, Iceberg, Recorder
from pgmoor.export.job import ExportJob, conflict
from pgmoor.export.table import TableVersion
from pgmoor.export.target import WrittenFile
from pgmoor.lake import ownership
from pgmoor.lake.iceberg.catalogs import name_of
from pgmoor.lake.iceberg.catalogs.library import open_library
from pgmoor.storage.locations import Location

_LOST = (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError, exceptions.NoSuchTableError)
_FOREIGN = (exceptions.NoSuchIcebergTableError, exceptions.NoSuchPropertyException)
_DENIED = ("AccessDeniedException", "UnrecognizedClientException", "InvalidSignatureException", "42501")


class InCatalog(Iceberg):
    _table: tables.Table | None

    def __init__(self, job: ExportJob) -> None:
        self._name = name_of(job.location)
        super().__init__(job)

    def inspect(self) -> TableVersion | None:
        with self._explained():
            self._catalog = open_library(self.job.location, self._open_files)
        if state := self.load():
            self._settle(self.metadata)
        return state

    def _open_files(self, locate: Callable[[str], Location]) -> StoreFileIO:
        self._locate = locate  # with the keys that came with the table
        return StoreFileIO(self.find)

    def _settle(self, metadata: TableMetadata) -> None:
        self._root = metadata.location
        self._destination = Destination(self._locate(self._root))

    def find(self, url: str) -> tuple[Destination, str]:
        if self._destination and (path := below(self._root, url)):
            return self._destination, path
        return Destination(self._locate(url)), ""

    def read(self) -> TableMetadata | None:
        with self._explained():
            try:
                self._table = self._catalog.load_table(self._name)
            except _FOREIGN:
                raise self.unfit("it is no Iceberg table") from None
            except exceptions.NoSuchTableError:
                self._table = None
        return self._table.metadata if self._table else None

    def stage(self, schema: Schema, spec: PartitionSpec) -> TableMetadata:
        metadata = self._stage(schema, spec, None)
        # SQL and Glue catalogs derive the folder from the name, so a table that was renamed or dropped may have it.
        derived = dict(self.job.location.options)["catalog_type"] != "rest"
        if derived and ownership.formats_at(self.destination.location):
            metadata = self._stage(schema, spec, f"{metadata.location}-{self.id[:8]}")
        self.require_outside_tables()
        return metadata

    def _stage(self, schema: Schema, spec: PartitionSpec, folder: str | None) -> TableMetadata:
        with self._explained():
            try:
                properties = {"format-version": "2"}
                staged = self._catalog.create_table_transaction(self._name, schema, folder, spec, properties=properties)
                metadata = staged.table_metadata
            except exceptions.TableAlreadyExistsError:
                raise conflict(self.url) from None
            except ValueError:
                message = f'the catalog has no place for the new table "{self.url}"'
                hint = "Give WAREHOUSE in the connection. In a SQL or Glue catalog, name a namespace of one level."
                raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint) from None
        self._settle(metadata)
        return metadata

    def commit(self, schema: pa.Schema, files: Sequence[WrittenFile]) -> None:
        """An append first creates its table empty: in SeaweedFS, the last of simultaneous creations replaces all."""
        if self._first is None and self.job.options.mode == "append" and self.read() is None:
            recorder = Recorder("none")
            self.begin(self.draft(StoreFileIO(self.find), recorder)).commit_transaction()
            self.changes = recorder.changes
            self.send()
        super().commit(schema, files)

    def begin(self, draft: Draft) -> tables.Transaction:
        return draft.transaction() if self._table else tables.CreateTableTransaction(draft)

    def send(self) -> bool:
        table = self._table or Draft(self._name, self.metadata, "", StoreFileIO(self.find), self._catalog)
        with self._explained():
            try:
                self._catalog.commit_table(table, *self.changes)
            except _LOST:
                return False
        return True

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """The libraries' own words are left out, since they may quote a secret."""
        try:
            yield
        except (SqlError, OSError, ModuleNotFoundError):
            raise
        except exceptions.NoSuchNamespaceError:
            message = f'the catalog has no namespace "{".".join(self._name[:-1])}"'
            raise SqlError(SqlState.INVALID_SCHEMA_NAME, message, "Create it there, or check its case.") from None
        except Exception as error:
            if (cause := _code(error)) in _DENIED:
                message = f'the catalog denies access to "{self.url}"'
                hint = "Check the connection's credentials and rights."
                raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, hint) from None
            message = f'the catalog of "{self.url}" failed, or did not answer ({cause})'
            raise SqlError(SqlState.IO_ERROR, message, "Check the connection's URI, and the network.") from None


def _code(error: Exception) -> str:
    """Return Glue's name for a failure, a database's SQLSTATE, or else the exception's class."""
    if isinstance(response := getattr(error, "response", None), dict):
        return str(response.get("Error", {}).get("Code"))
    return getattr(getattr(error, "orig", None), "sqlstate", None) or type(error).__name__
