"""The copies of one server."""

from pgmoor.catalog.connections import Pool
from pgmoor.engine.pool import Engine
from pgmoor.hot.copies import Copies
from pgmoor.hot.lake import LakeCopies
from pgmoor.hot.local import LocalCopies


class HotColumns:
    def __init__(self, engine: Engine, service: Pool, copy_local: bool) -> None:
        self.copies = Copies(engine)
        self.lake = LakeCopies(self.copies)
        self.local = LocalCopies(self.copies, service, engine.temp_dir) if copy_local else None
