"""A result can go on from another run of its query, if the rows that it has given are kept.

The new run may give its rows in another order, so the given ones are struck from it wherever they first occur, which
leaves a sorted result sorted. No other row may be handed on until all of them have been found. The reader then gets
exactly the rows of the last run, each once.
"""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pgmoor.engine.backlog import ShelvingBacklog
from pgmoor.errors import SqlError, SqlState
from pgmoor.values.chunks import NO_ROWS, Rows

if TYPE_CHECKING:
    from pgmoor.values.subtraction import Subtraction

KEPT_BYTES = 64 << 20


class GivenRows:
    """The chunks hold one message for each row or, with `arrow`, are Arrow streams of texts."""

    def __init__(self, temp_dir: Path, arrow: bool = False) -> None:
        self._arrow = arrow
        self._chunks = ShelvingBacklog(temp_dir, KEPT_BYTES * 2)
        self._count = 0
        self._owed = 0  # how many of them the new run has yet to repeat
        self._next = NO_ROWS  # of those, as long as they come in their old order
        self._later: Iterator[Rows] = iter(())
        self._subtraction: Subtraction | None = None  # once they do not

    @property
    def catching_up(self) -> bool:
        return self._owed > 0

    @property
    def full(self) -> bool:
        return self._chunks.size > KEPT_BYTES

    def keep(self, rows: Rows) -> None:
        self._chunks.push(rows)
        self._count += rows.count

    def begin(self) -> None:
        """Expect a new run to repeat every row that was kept."""
        self._owed = self._count
        self._next, self._later, self._subtraction = NO_ROWS, iter(self._chunks), None

    async def strike(self, rows: Rows) -> Rows:
        """Return the chunk without the rows that are owed."""
        if not self._subtraction:
            rows = self._strike_in_order(rows)
        if self._owed and rows.count:
            if not self._subtraction:
                self._subtraction = await asyncio.to_thread(_subtraction, [self._next, *self._later], self._arrow)
            count = rows.count
            rows = await asyncio.to_thread(self._subtraction.apply, rows)
            self._owed -= count - rows.count
        if not self._owed:
            self._next, self._later, self._subtraction = NO_ROWS, iter(()), None
        return rows

    def _strike_in_order(self, rows: Rows) -> Rows:
        while self._owed and rows.count:
            if not self._next.count:
                self._next = next(self._later)
            if self._arrow and self._next.count != rows.count:  # such a chunk cannot be split
                break
            expected, after = self._next.split(rows.count)
            found, rest = rows.split(expected.count)
            if found.data != expected.data:
                break
            self._next, rows = after, rest
            self._owed -= found.count
        return rows

    def close(self) -> None:
        self._chunks.clear()


def _subtraction(unwanted: list[Rows], arrow: bool) -> "Subtraction":
    from pgmoor.values.subtraction import Subtraction  # slow to import

    return Subtraction(unwanted, arrow)


def rows_changed() -> SqlError:
    message = "could not go on with a result, because the rows that it has already given have changed"
    return SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the transaction again.")
