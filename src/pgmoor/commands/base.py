"""This module defines what the gateway and the statements that pgmoor runs itself expect of each other."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pgmoor import pgtypes
from pgmoor.catalog.catalog import Catalog
from pgmoor.export.job import ExportOptions
from pgmoor.storage.locations import Location

Columns = tuple[tuple[str, int], ...]  # the name and type OID of each column of a result
SUMMARY: Columns = (("ok", pgtypes.BOOL), ("summary", pgtypes.TEXT))  # the result of Drill's commands


class CommandCaller(Protocol):
    """A `CommandCaller` is the user's connection. A command runs in one transaction, which an error must abort."""

    @property
    def pid(self) -> int: ...

    async def fetch(self, sql: str, *params: str | None) -> list[tuple[str | None, ...]]:
        """Return rows of text, or raise SqlError. The search_path is the user's, so qualify every name."""

    def notice(self, message: str) -> None: ...


@dataclass(frozen=True)
class CommandContext:
    caller: CommandCaller
    catalog: Catalog
    # This writes a query's rows, and counts them.
    export: Callable[[str, Location, ExportOptions], Awaitable[int]] | None = None


@dataclass(frozen=True)
class Outcome:
    tag: str
    rows: Sequence[tuple[str | int | None, ...]] = ()


class Command(Protocol):
    @property
    def columns(self) -> Columns:
        return ()  # unless the command returns rows

    async def run(self, context: CommandContext) -> Outcome | None:
        """Return None if the statement is PostgreSQL's after all, and nothing has been changed."""
