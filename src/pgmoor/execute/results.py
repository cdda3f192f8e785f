"""The engine's results on their way to a client, who may cancel them."""

from array import array
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pgmoor.backend.cancellation import Interrupts
from pgmoor.backend.portals import Portal
from pgmoor.engine.pool import ResultStream
from pgmoor.values.chunks import Rows
from pgmoor.wire.backend import data_row


class EngineRows:
    def __init__(self, stream: ResultStream, interrupts: Interrupts, as_bytea: bool = False) -> None:
        self.stream = stream
        self.interrupts = interrupts
        self.as_bytea = as_bytea
        self._timeout = interrupts.timeout  # for each later Execute too

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Around many reads, it also covers a quick stream, none of whose waits is long."""
        self.interrupts.timeout = self._timeout
        try:
            async with self.interrupts.watching():
                yield
        except BaseException:
            self.close()
            raise

    async def read(self) -> Rows | None:
        async with self.watching():
            rows = await self.stream.read()
        if not rows or not self.as_bytea:
            return rows
        message = data_row([rows.data])  # one message, but the command tag counts the rows inside it
        return Rows(message, rows.count, array("i", [len(message)]).tobytes() * rows.count)

    def close(self) -> None:
        self.stream.close()


@dataclass(kw_only=True)
class EnginePortal(Portal):
    rows: EngineRows

    async def execute(self, max_rows: int, write: Callable[[bytes], Awaitable[None]]) -> None:
        async with self.rows.watching():
            await super().execute(max_rows, write)
