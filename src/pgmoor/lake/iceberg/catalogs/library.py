"""This module presents a location's catalog as pyiceberg's, to load, create and commit tables with.

pyiceberg takes the names of classes to import from a table's properties and a server's settings, and its REST client
follows any redirect. So its SQL and Glue catalogs see only screened metadata, and REST goes through our client.
"""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

from pyiceberg import exceptions
from pyiceberg import table as tables
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.io import PY_IO_IMPL, FileIO, InputFile, OutputFile
from pyiceberg.io.pyarrow import pyarrow_to_schema
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableResponse, CreateTableTransaction, Table
from pyiceberg.table.metadata import TableMetadataUtil, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER, SortOrder
from pyiceberg.typedef import EMPTY_DICT, Identifier, Properties

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg.catalogs.glue import GlueCatalog
from pgmoor.lake.iceberg.catalogs.places import lender_of, locate
from pgmoor.lake.iceberg.catalogs.rest import RestCatalog
from pgmoor.lake.iceberg.catalogs.service import Loaded
from pgmoor.lake.iceberg.catalogs.sql import SqlCatalog
from pgmoor.lake.iceberg.failures import parsing, unsupported
from pgmoor.lake.iceberg.metadata import load_json
from pgmoor.storage.locations import Location

MakeIO = Callable[[Callable[[str], Location]], FileIO]  # given the way from a file's URL to its location

_FILES = "pgmoor.files"
_PROVIDER = tables.TableProperties.WRITE_PY_LOCATION_PROVIDER_IMPL


def open_library(location: Location, make_io: MakeIO) -> Catalog:
    """No commit is ever sent twice."""
    options = dict(location.options)
    if options["catalog_type"] == "rest":
        return _Rest(location, make_io)
    properties: dict[str, Any] = {
        PY_IO_IMPL: f"{__name__}.{ScreenedFiles.__name__}",
        _FILES: make_io(partial(locate, location, None)),
    }
    if "warehouse" in options:
        properties["warehouse"] = options["warehouse"]
    if options["catalog_type"] == "glue":
        from pyiceberg.catalog import glue

        return glue.GlueCatalog("glue", GlueCatalog(location).client(), **properties)
    from pyiceberg.catalog import sql

    own = SqlCatalog(location)
    return sql.SqlCatalog(own.name(), uri=own.sqlalchemy_url, init_catalog_tables="false", **properties)


def _screen(url: str, document: Any, names: tuple[str, ...]) -> None:
    with parsing(url):
        found = [name for name in names if name in (document.get("properties") or {})]
    if found:
        hint = "Remove the property, or write with the program that set it."
        raise unsupported(f'the table\'s property "{found[0]}" names code for writers to run', hint)


class _ScreenedFile(InputFile):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file.location)
        self._file = file

    def __len__(self) -> int:
        return len(self._file)

    def exists(self) -> bool:
        return self._file.exists()

    def open(self, seekable: bool = True) -> Any:
        with self._file.open() as stream:
            data = stream.read()
        if not data.startswith((b"Obj\x01", b"PAR1")):  # all but Avro and Parquet is metadata, whatever its name
            _screen(self.location, load_json(self.location, data), (PY_IO_IMPL, _PROVIDER, _FILES))
        return io.BytesIO(data)


class ScreenedFiles(FileIO):
    """pyiceberg imports it by name."""

    def new_input(self, location: str) -> InputFile:
        return _ScreenedFile(self.properties[_FILES].new_input(location))

    def new_output(self, location: str) -> OutputFile:
        file: OutputFile = self.properties[_FILES].new_output(location)
        return file

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self.properties[_FILES].delete(location if isinstance(location, str) else location.location)


class _Rest(NoopCatalog):
    def __init__(self, location: Location, make_io: MakeIO) -> None:
        super().__init__("rest")
        self._location = location
        self._make_io = make_io
        self._client = RestCatalog(location)

    def load_table(self, identifier: str | Identifier) -> Table:
        names = self.identifier_to_tuple(identifier)
        if (loaded := self._client.load(names[:-1], names[-1], fresh=True)) is None:
            raise exceptions.NoSuchTableError(".".join(names))
        return Table(names, *self._parts(names, loaded), self)

    def create_table_transaction(
        self,
        identifier: str | Identifier,
        schema: Any,
        location: str | None = None,
        partition_spec: PartitionSpec = UNPARTITIONED_PARTITION_SPEC,
        sort_order: SortOrder = UNSORTED_SORT_ORDER,
        properties: Properties = EMPTY_DICT,
    ) -> CreateTableTransaction:
        names = self.identifier_to_tuple(identifier)
        if not isinstance(schema, Schema):
            schema = pyarrow_to_schema(schema)  # its fields must have ids
        numbered = new_table_metadata(schema, partition_spec, sort_order, "", {})
        fields = {
            "name": names[-1],
            "location": location,
            "schema": numbered.schema(),
            "partition-spec": numbered.spec(),
            "write-order": numbered.sort_orders[0],
            "stage-create": True,
            "properties": dict(properties),
        }
        request = CreateTableRequest.model_validate(fields)
        response = self._client.post(names[:-1], None, request.model_dump_json())
        if response.status == 404:
            raise exceptions.NoSuchNamespaceError(".".join(names[:-1]))
        if response.status == 409:
            raise exceptions.TableAlreadyExistsError(".".join(names))
        loaded = self._client.read_table(response)
        return CreateTableTransaction(tables.StagedTable(names, *self._parts(names, loaded), self))

    def commit_table(
        self, table: Table, requirements: tuple[Any, ...], updates: tuple[Any, ...]
    ) -> CommitTableResponse:
        names = table.name()
        identifier = tables.TableIdentifier.model_validate({"namespace": names[:-1], "name": names[-1]})
        request = tables.CommitTableRequest(identifier=identifier, requirements=requirements, updates=updates)
        try:
            response = self._client.post(names[:-1], names[-1], request.model_dump_json())
        except SqlError as error:
            if error.sqlstate != SqlState.IO_ERROR:
                raise
            raise exceptions.CommitStateUnknownException(error.message) from None
        if response.status == 404:
            raise exceptions.NoSuchTableError(".".join(names))
        if response.status == 409:
            raise exceptions.CommitFailedException("the table has changed")
        if 400 <= response.status < 500 and response.status != 408:
            raise self._client.refusal(response)
        try:
            committed = CommitTableResponse.model_validate(response.body)
        except Exception:  # pyiceberg's validators have classes of their own
            raise exceptions.CommitStateUnknownException(self._client.refusal(response).message) from None
        committed.metadata.properties.pop(_PROVIDER, None)
        return committed

    def _parts(self, names: Identifier, loaded: Loaded) -> tuple[Any, str, FileIO]:
        _screen(loaded.url, loaded.document, (_PROVIDER,))
        with parsing(loaded.url):
            metadata = TableMetadataUtil.parse_obj(loaded.document)
        lender = lender_of(self._location, names[:-1], names[-1], loaded)
        return metadata, loaded.url, self._make_io(partial(locate, self._location, lender))
