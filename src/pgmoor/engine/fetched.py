"""Hands a worker the rows that PostgreSQL has computed for a look-up."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from pgmoor.engine.jobs import Job, LocalInput, Spool


@dataclass(frozen=True)
class FetchedTable:
    """This side table is a local input with a spool of its own."""

    input: LocalInput
    path: str

    @property
    def name(self) -> str:
        return self.input.name

    def create(self, connection: Any) -> None:
        from pgmoor.engine.worker.loading import load  # which imports DuckDB

        load(connection, Job("", (), inputs=(self.input,), local_rows=Spool(self.path, {self.name: 0})), nullcontext)
