"""Tables that a catalog names: `iceberg://namespace/table`, with the catalog and the storage in its connection.

A catalog says which bucket a table is in. Which server that bucket is on, and with which keys, only the attacher says.
"""

from typing import Any, Protocol
from urllib.parse import quote, unquote

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg.catalogs.glue import GlueCatalog
from pgmoor.lake.iceberg.catalogs.rest import RestCatalog
from pgmoor.lake.iceberg.catalogs.sql import SqlCatalog
from pgmoor.lake.iceberg.folder import Current
from pgmoor.lake.iceberg.metadata import Metadata, load_json
from pgmoor.lake.iceberg.paths import Paths, Reach, split
from pgmoor.storage.locations import Location, storage_of

Namespace = tuple[str, ...]


class Catalog(Protocol):
    """Every call blocks."""

    def tables(self, namespace: Namespace) -> list[str] | None:
        """None if there is no such namespace."""

    def load(self, namespace: Namespace, name: str) -> tuple[str, Any] | None:
        """The path of the table's metadata file, and its content if the catalog sends that."""


def open_catalog(location: Location) -> Catalog:
    """Sends no request."""
    match dict(location.options)["catalog_type"]:
        case "rest":
            return RestCatalog(location)
        case "glue":
            return GlueCatalog(location)
        case _:
            return SqlCatalog(location)


def url_of(*names: str) -> str:
    return "iceberg://" + "/".join(quote(name, safe="") for name in names)


class CatalogTable:
    def __init__(self, location: Location) -> None:
        *namespace, self._name = map(unquote, (location.bucket, *location.path.split("/")))
        if not self._name:
            message = f'"{location.url}" does not name a table'
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Write iceberg://namespace/table.")
        self._location, self._namespace = location, tuple(namespace)
        self._catalog = open_catalog(location)
        self._latest: tuple[tuple[str, Any], Current] | None = None

    def current(self) -> Current:
        if (loaded := self._catalog.load(self._namespace, self._name)) is None:
            message = f'the catalog has no Iceberg table "{".".join((*self._namespace, self._name))}"'
            raise SqlError(
                SqlState.UNDEFINED_TABLE, message, "Check its namespace and its name, which keep their case."
            )
        if (latest := self._latest) is None or latest[0] != loaded:
            latest = self._latest = loaded, self._open(*loaded)
        return latest[1]

    def _open(self, url: str, document: Any) -> Current:
        parts, options = split(url), dict(self._location.options)
        warehouse = split(options.get("warehouse", "."))
        if len(parts) < 2 or (parts[0] and "://" not in parts[0]):
            message = f"the catalog gives the relative path {url!r}"
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Attach the table's folder instead.")
        if not parts[0] and not (self._location.ambient and warehouse[:1] == ("",)):
            raise SqlError(
                SqlState.INSUFFICIENT_PRIVILEGE,
                f"the catalog names the file {url!r} on the server's own disk",
                "An administrator can allow a folder by giving it as WAREHOUSE in the connection.",
            )
        paths = Paths(Reach(storage_of(self._location, parts[0] + "/"), parts, warehouse))
        if document is None:
            path = paths.resolve(url)
            if (data := paths.store.get(path)) is None:
                raise paths.store.missing(path)
            document = load_json(url, data)
        return Current(Metadata(url, document), paths)
