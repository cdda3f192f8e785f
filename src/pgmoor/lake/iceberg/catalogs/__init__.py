"""A catalog names a table as `iceberg://namespace/table`, with the catalog and storage in its connection.

A catalog says which bucket a table is in. It may choose that bucket's server only for keys that it vends itself.
"""

from collections.abc import Callable
from typing import Protocol
from urllib.parse import quote, unquote

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg.catalogs.glue import GlueCatalog
from pgmoor.lake.iceberg.catalogs.places import lender_of, reach_of
from pgmoor.lake.iceberg.catalogs.rest import RestCatalog
from pgmoor.lake.iceberg.catalogs.service import Loaded
from pgmoor.lake.iceberg.catalogs.sql import SqlCatalog
from pgmoor.lake.iceberg.folder import Current
from pgmoor.lake.iceberg.metadata import Metadata, load_json
from pgmoor.lake.iceberg.paths import Paths
from pgmoor.storage.locations import Location

Namespace = tuple[str, ...]


class IcebergCatalog(Protocol):
    """Every call blocks."""

    def tables(self, namespace: Namespace) -> list[str] | None:
        """Return None if there is no such namespace."""

    def load(self, namespace: Namespace, name: str) -> Loaded | None:
        """Return None if there is no such Iceberg table."""


def open_catalog(location: Location) -> IcebergCatalog:
    """Open the catalog without sending a request."""
    kinds: dict[str, Callable[[Location], IcebergCatalog]] = {
        "rest": RestCatalog,
        "glue": GlueCatalog,
        "sql": SqlCatalog,
    }
    return kinds[dict(location.options)["catalog_type"]](location)


def url_of(*names: str) -> str:
    return "iceberg://" + "/".join(quote(name, safe="") for name in names)


def name_of(location: Location) -> tuple[str, ...]:
    if not location.path:
        message = f'"{location.url}" does not name a table'
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Write iceberg://namespace/table.")
    return tuple(map(unquote, (location.bucket, *location.path.split("/"))))


class CatalogTable:
    def __init__(self, location: Location) -> None:
        *namespace, self._name = name_of(location)
        self._location = location
        self._namespace = tuple(namespace)
        self._catalog = open_catalog(location)
        self._latest: tuple[Loaded, Current] | None = None

    def current(self) -> Current:
        if (loaded := self._catalog.load(self._namespace, self._name)) is None:
            message = f'the catalog has no Iceberg table "{".".join((*self._namespace, self._name))}"'
            hint = "Check its namespace and its name, which keep their case."
            raise SqlError(SqlState.UNDEFINED_TABLE, message, hint)
        if (latest := self._latest) is None or latest[0] != loaded:
            latest = self._latest = loaded, self._open(loaded)
        return latest[1]

    def _open(self, loaded: Loaded) -> Current:
        lender = lender_of(self._location, self._namespace, self._name, loaded)
        paths = Paths(reach_of(self._location, loaded.url, lender))
        document = loaded.document
        if document is None:
            document = load_json(loaded.url, paths.store.require(paths.resolve(loaded.url)))
        return Current(Metadata(loaded.url, document), paths)
