"""An `Intake` bounds the memory of the long messages that all sessions are working on.

A message gets its share only once all of it has arrived, in a file if it is very long, so a slow sender holds none.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pgmoor.errors import SqlError, SqlState
from pgmoor.offloading import INLINE_CHARACTERS
from pgmoor.sql.statements import MAX_TOKENS, TOKEN_BYTES
from pgmoor.wire import kinds
from pgmoor.wire.framing import Message, SpooledMessage

BUDGET_BYTES = 2 << 30
WAIT_SECONDS = 60
_COPIES = 8  # of a message, on its way to PostgreSQL and to a worker


class Intake:
    def __init__(self, budget: int = BUDGET_BYTES, wait_seconds: float = WAIT_SECONDS) -> None:
        self._budget = self._free = budget
        self._wait_seconds = wait_seconds
        self._released = asyncio.Event()

    async def handle(self, message: Message, handler: Callable[[Message], Awaitable[None]]) -> None:
        """Give the whole message to the handler, once there is room for it."""
        if not isinstance(message, SpooledMessage) and len(message.body) <= INLINE_CHARACTERS:
            return await handler(message)
        share = 0
        try:
            share = await self._reserve(min(_expected_bytes(message), self._budget // 3))
            await handler(await asyncio.to_thread(message.whole) if isinstance(message, SpooledMessage) else message)
        finally:
            self._free += share
            self._released.set()
            if isinstance(message, SpooledMessage):
                message.file.close()

    async def _reserve(self, share: int) -> int:
        """A message must leave as much free as it takes, so that the longer ones never keep out the shorter.

        The wait has an end, since those that hold the memory may be waiting for a lock of this session's.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(self._wait_seconds):
                while 2 * share > self._free:
                    self._released.clear()
                    await self._released.wait()
                self._free -= share
                return share
        problem = f"other sessions' long statements have held the gateway's memory for {self._wait_seconds:g} s"
        raise SqlError(SqlState.OUT_OF_MEMORY, problem, "Connect and send it again, or send it in smaller parts.")


def _expected_bytes(message: Message) -> int:
    size = message.size if isinstance(message, SpooledMessage) else len(message.body)
    tokens = min(size // 2, MAX_TOKENS) if message.kind in (kinds.QUERY, kinds.PARSE) else 0
    return size * _COPIES + tokens * TOKEN_BYTES
