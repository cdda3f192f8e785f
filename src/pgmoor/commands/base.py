"""What the gateway and the statements that pgmoor runs itself expect of each other."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pgmoor.catalog.catalog import Catalog
from pgmoor.export.job import ExportOptions
from pgmoor.storage.locations import Location


class CommandCaller(Protocol):
    """The user's own connection. All fetches of one command run in one transaction, which an error must abort."""

    @property
    def pid(self) -> int: ...

    async def fetch(self, sql: str, *params: str | None) -> list[tuple[str | None, ...]]:
        """Values are text. Raises SqlError. The search_path is the user's, so qualify every name."""

    def notice(self, message: str) -> None: ...


@dataclass(frozen=True)
class CommandContext:
    caller: CommandCaller
    catalog: Catalog
    export: Callable[[str, Location, ExportOptions], Awaitable[int]] | None = (
        None  # writes a query's rows, and counts them
    )


@dataclass(frozen=True)
class Outcome:
    tag: str
    rows: Sequence[tuple[str | int | None, ...]] = ()


class Command(Protocol):
    @property
    def columns(self) -> tuple[tuple[str, int], ...]:
        """Name and type OID of each result column; empty if it returns no rows."""

    async def run(self, context: CommandContext) -> Outcome | None:
        """None: the statement is PostgreSQL's after all, and nothing has been changed."""
