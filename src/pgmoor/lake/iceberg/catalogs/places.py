"""This module leads from a path that a catalog's table names to the storage that holds it."""

import re
from dataclasses import replace

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg.catalogs.leases import CatalogLender
from pgmoor.lake.iceberg.catalogs.service import Loaded
from pgmoor.lake.iceberg.paths import Reach, split
from pgmoor.storage.locations import Lender, Location, storage_of

_AZURE = re.compile(r"(?:abfs|wasb)s?://[^/@]+@(\w+)\.(?:dfs|blob)\.([\w.-]+)/", re.ASCII | re.IGNORECASE)


def lender_of(catalog: Location, namespace: tuple[str, ...], name: str, loaded: Loaded) -> Lender | None:
    if loaded.grant is None:
        return None
    lender = CatalogLender(catalog, namespace, name, loaded.uuid)
    lender.hold(loaded.grant)
    return lender


def reach_of(catalog: Location, url: str, lender: Lender | None) -> Reach:
    """Return the bucket that holds the file, or on the server's disk the warehouse."""
    parts = split(url)
    options = dict(catalog.options)
    warehouse = split(options.get("warehouse", "."))
    if len(parts) < 2 or (parts[0] and "://" not in parts[0]):
        message = f"the catalog gives the relative path {url!r}"
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Attach the table's folder instead.")
    if not parts[0] and not (catalog.ambient and warehouse[:1] == ("",)):
        message = f"the catalog names the file {url!r} on the server's own disk"
        hint = "An administrator can allow a folder by giving it as WAREHOUSE in the connection."
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, hint)
    if azure := _AZURE.match(url):
        named = {"account_name": azure[1]}
        if azure[2] == "core.windows.net":  # any other host is for the attacher to name
            named["endpoint_url"] = f"https://{azure[1]}.blob.core.windows.net"
        catalog = replace(catalog, options=tuple((named | options).items()))
    storage = storage_of(catalog, parts[0] + "/")
    return Reach(storage if storage.is_local else replace(storage, lender=lender), parts, warehouse)


def locate(catalog: Location, lender: Lender | None, url: str) -> Location:
    reach = reach_of(catalog, url, lender)
    return reach.store.location.child(reach.path(split(url)))
