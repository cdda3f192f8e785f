"""Hands a worker a seed, which it may have loaded for an earlier job."""

from dataclasses import dataclass
from typing import Any

from pgmoor.engine.fetched import FetchedTable


@dataclass(frozen=True)
class SeedTable(FetchedTable):
    """This side table may outlast its job."""

    def create(self, connection: Any) -> None:
        from pgmoor.engine.worker.loading import load_seed  # which imports DuckDB

        load_seed(connection, self.input, self.path)
