"""The copies of one server."""

from pgmoor.catalog.pool import Pool
from pgmoor.column_cache.lake import LakeCache
from pgmoor.column_cache.local import LocalCache
from pgmoor.column_cache.tables import CachedTables
from pgmoor.engine.pool import Engine


class ColumnCache:
    def __init__(self, engine: Engine, service: Pool, copy_local: bool) -> None:
        self.copies = CachedTables(engine)
        self.lake = LakeCache(self.copies)
        self.local = LocalCache(self.copies, service, engine.temp_dir) if copy_local else None
