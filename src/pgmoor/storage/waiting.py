"""Blocking reads of a store, awaited from the event loop.

A thread cannot be stopped, and a stalled store keeps it until the request times out. So these reads have threads of
their own, and whoever awaits one can leave early.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_threads = ThreadPoolExecutor(256, "pgmoor-store")  # each starts only when all the others are busy
# In a session's task: raises a SqlError inside its block once the statement is cancelled.
watcher: ContextVar[Callable[[], AbstractAsyncContextManager[None]]] = ContextVar("watcher", default=nullcontext)


async def in_thread(read: Callable[..., T], *arguments: object) -> T:
    """The caller must let a cancelled statement's SqlError pass."""
    async with watcher.get()():
        return await asyncio.get_running_loop().run_in_executor(_threads, read, *arguments)


class Lanes:
    """The few threads that one table may occupy, however many statements have given up on it."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(8)

    async def run(self, read: Callable[..., T], *arguments: object) -> T:
        await self._free.acquire()
        future = asyncio.get_running_loop().run_in_executor(_threads, read, *arguments)
        future.add_done_callback(self._release)
        return await asyncio.shield(future)

    def _release(self, future: asyncio.Future[T]) -> None:
        self._free.release()
        if not future.cancelled():
            future.exception()  # marks it as seen, in case nobody waits any more
