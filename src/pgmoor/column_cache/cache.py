"""One server has one column cache, for both lake and local tables."""

from pgmoor.catalog.catalog import Catalog
from pgmoor.column_cache.lake import LakeCache
from pgmoor.column_cache.local import LocalCache
from pgmoor.column_cache.tables import CachedTables
from pgmoor.engine.pool import Engine


class ColumnCache:
    def __init__(self, engine: Engine, catalog: Catalog, caches_local: bool) -> None:
        self.tables = CachedTables(engine)
        self.lake = LakeCache(self.tables)
        self._local = LocalCache(self.tables, catalog.service, engine.temp_dir) if caches_local else None
        self._catalog = catalog

    @property
    def local(self) -> LocalCache | None:
        """A standby's snapshots and visibility maps do not prove that a table is unchanged, so it has no copies."""
        return None if self._catalog.on_standby else self._local
