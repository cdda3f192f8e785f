"""A `Portal` holds a result that the gateway serves itself."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from pgmoor.values.chunks import NO_ROWS, Rows
from pgmoor.wire import backend as replies
from pgmoor.wire.backend import Field

Send = Callable[[bytes], Awaitable[None]]  # to the client


class RowSource(Protocol):
    async def read(self) -> Rows | None:
        """Return the next DataRow messages, or None at the end."""

    def close(self) -> None: ...


class FixedRows:
    def __init__(self, rows: Sequence[Sequence[bytes | None]] = ()) -> None:
        self._rows = iter(rows)

    async def read(self) -> Rows | None:
        row = next(self._rows, None)
        return None if row is None else Rows(replies.data_row(row), 1, b"")

    def close(self) -> None:
        pass


@dataclass
class Portal:
    movable: ClassVar[bool] = True  # `advance` gives the same rows as `execute`
    fields: Sequence[Field] | None  # None if the statement returns no rows
    source: RowSource
    tag: str = "SELECT {}"
    position: int = 0  # rows so far
    at_end: bool = False
    _rest: Rows = NO_ROWS

    def description(self) -> bytes:
        return replies.NO_DATA if self.fields is None else replies.row_description(self.fields)

    async def execute(self, max_rows: int, write: Send) -> None:
        sent = await self.advance(max_rows if max_rows > 0 else sys.maxsize, write)
        await write(replies.command_complete(self.tag.format(sent)) if self.at_end else replies.PORTAL_SUSPENDED)

    async def advance(self, most: int, write: Send | None) -> int:
        """Return the number of rows written or, without `write`, passed over."""
        start = self.position
        while not self.at_end and self.position - start != most:
            rows = self._rest if self._rest.count else await self.source.read()
            if rows is None:
                self.at_end = True
                break
            rows, self._rest = rows.split(most - (self.position - start))
            self.position += rows.count
            if write:
                await write(rows.data)
        return self.position - start
