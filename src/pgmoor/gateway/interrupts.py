"""Cancel requests and statement_timeout, for the time that a statement spends outside PostgreSQL."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pgmoor.errors import SqlError, SqlState


class Interrupts:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._began = 0.0
        self._cancelled = False
        self._waiting: asyncio.Timeout | None = None
        self.timeout: float | None = None

    def begin(self) -> None:
        """A new message of the client's. A cancel request that came before it was for something else."""
        self._began, self._cancelled = self._loop.time(), False

    def cancel(self) -> None:
        self._cancelled = True
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Not around an exchange with PostgreSQL, which gets the same request and must be heard out."""
        deadline = self._began + self.timeout if self.timeout else None
        try:
            if self._cancelled or (deadline and deadline < self._loop.time()):
                raise TimeoutError
            async with asyncio.timeout_at(deadline) as self._waiting:
                yield
        except TimeoutError:
            cause = "user request" if self._cancelled else "statement timeout"
            raise SqlError(SqlState.QUERY_CANCELED, f"canceling statement due to {cause}") from None
        finally:
            self._waiting = None
