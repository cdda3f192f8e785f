"""The copies of one server."""

from pgmoor.catalog.pool import Pool
from pgmoor.column_cache.lake import LakeCopies
from pgmoor.column_cache.local import LocalCopies
from pgmoor.column_cache.tables import Copies
from pgmoor.engine.pool import Engine


class HotColumns:
    def __init__(self, engine: Engine, service: Pool, copy_local: bool) -> None:
        self.copies = Copies(engine)
        self.lake = LakeCopies(self.copies)
        self.local = LocalCopies(self.copies, service, engine.temp_dir) if copy_local else None
