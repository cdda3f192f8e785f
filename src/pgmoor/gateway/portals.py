"""Results that the gateway serves itself."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pgmoor.values.chunks import NO_ROWS, Rows
from pgmoor.wire import backend as replies
from pgmoor.wire.backend import Field


class RowSource(Protocol):
    async def read(self) -> Rows | None:
        """The next DataRow messages, or None at the end."""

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
    fields: Sequence[Field] | None  # None if the statement returns no rows
    source: RowSource
    tag: str = "SELECT {}"
    _rest: Rows = NO_ROWS

    def description(self) -> bytes:
        return replies.NO_DATA if self.fields is None else replies.row_description(self.fields)

    async def execute(self, max_rows: int, write: Callable[[bytes], Awaitable[None]]) -> None:
        sent = 0
        while not max_rows or sent < max_rows:
            rows = self._rest if self._rest.count else await self.source.read()
            if rows is None:
                return await write(replies.command_complete(self.tag.format(sent)))
            rows, self._rest = rows.split(max_rows - sent) if max_rows and rows.count else (rows, NO_ROWS)
            sent += rows.count
            await write(rows.data)
        await write(replies.PORTAL_SUSPENDED)
