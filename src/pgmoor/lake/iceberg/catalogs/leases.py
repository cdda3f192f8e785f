"""This module keeps a table's vended keys fresh. Each process that reads the table asks the catalog for its own."""

import threading
import time
from dataclasses import dataclass, replace
from functools import lru_cache

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg.catalogs.rest import RestCatalog
from pgmoor.lake.iceberg.catalogs.vending import VendedKeys
from pgmoor.storage.locations import Location

_PAUSE_SECONDS = 5  # after a renewal that failed, while the keys last


@dataclass(frozen=True)
class CatalogLender:
    catalog: Location
    namespace: tuple[str, ...]
    name: str
    uuid: str

    @property
    def digest(self) -> str:
        return ascii((self.catalog.digest, self.namespace, self.name, self.uuid))

    def hold(self, grant: VendedKeys) -> None:
        """Keep the keys that came with the table's metadata, which saves asking for them."""
        _lease(self).grant = grant

    def lend(self, bucket: Location, key: str, refused: Location | None = None) -> Location:
        lease = _lease(self)
        uri = dict(self.catalog.options)["uri"]
        with lease.lock:  # of the requests that find the keys stale, one renews them
            grant = lease.grant
            if grant is None or time.time() >= grant.renew_at or (refused and grant.apply(bucket, key, uri) == refused):
                grant = lease.grant = self._renewed(lease)
        return grant.apply(bucket, key, uri)

    def _renewed(self, lease: "_Lease") -> VendedKeys:
        held = lease.grant if lease.grant and time.time() < lease.grant.ends_at else None
        try:
            loaded = lease.catalog.load(self.namespace, self.name, fresh=True)
        except SqlError as error:
            if held is None or error.sqlstate != SqlState.IO_ERROR:
                raise
        else:
            if loaded and loaded.grant and loaded.uuid == self.uuid:
                return loaded.grant
        if held is None:
            name = ".".join((*self.namespace, self.name))
            message = f'the catalog no longer vends credentials for the table "{name}"'
            hint = "Run the transaction again if the table was dropped, renamed or replaced."
            raise SqlError(SqlState.INVALID_AUTHORIZATION_SPECIFICATION, message, hint)
        return replace(held, renew_at=time.time() + _PAUSE_SECONDS)


class _Lease:
    def __init__(self, catalog: RestCatalog) -> None:
        self.catalog = catalog
        self.lock = threading.Lock()
        self.grant: VendedKeys | None = None


@lru_cache(maxsize=1024)
def _lease(lender: CatalogLender) -> _Lease:
    return _Lease(RestCatalog(lender.catalog))
