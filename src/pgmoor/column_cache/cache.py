"""One server has one column cache, for both lake and local tables."""

from pgmoor.catalog.pool import Pool
from pgmoor.column_cache.lake import LakeCache
from pgmoor.column_cache.local import LocalCache
from pgmoor.column_cache.tables import CachedTables
from pgmoor.engine.pool import Engine


class ColumnCache:
    def __init__(self, engine: Engine, service: Pool, caches_local: bool) -> None:
        self.tables = CachedTables(engine)
        self.lake = LakeCache(self.tables)
        self.local = LocalCache(self.tables, service, engine.temp_dir) if caches_local else None
