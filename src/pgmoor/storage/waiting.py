"""This module lets the event loop await blocking reads of a store.

A thread cannot be stopped, and a stalled store keeps it until the request times out. So these reads have threads of
their own, and whoever awaits one can leave early. What the thread has handed on to a worker is then cancelled.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import Context, ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_threads = ThreadPoolExecutor(256, "pgmoor-store")  # each starts only when all the others are busy
# In a session's task: raises a SqlError inside its block once the statement is cancelled.
watcher: ContextVar[Callable[[], AbstractAsyncContextManager[None]]] = ContextVar("watcher", default=nullcontext)
# In one of those threads: done once nobody awaits its result.
_abandoned: ContextVar[Future[None] | None] = ContextVar("abandoned", default=None)


def _start(read: Callable[..., T], arguments: tuple[object, ...], abandoned: Future[None]) -> asyncio.Future[T]:
    context = Context()
    context.run(_abandoned.set, abandoned)
    return asyncio.get_running_loop().run_in_executor(_threads, lambda: context.run(read, *arguments))


def until_abandoned(work: Future[T]) -> T:
    """Wait for the work's result. If the statement gives up first, cancel it and raise CancelledError."""
    if abandoned := _abandoned.get():
        either: list[Future[Any]] = [work, abandoned]
        wait(either, return_when=FIRST_COMPLETED)
        work.cancel()
    return work.result()


async def in_thread(read: Callable[..., T], *arguments: object) -> T:
    """The caller must let a cancelled statement's SqlError pass."""
    abandoned: Future[None] = Future()
    try:
        async with watcher.get()():
            return await _start(read, arguments, abandoned)
    finally:
        abandoned.set_result(None)


class Lanes:
    """`Lanes` holds the few threads that one table may occupy, however many statements have given up on it."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(8)

    async def run(self, read: Callable[..., T], *arguments: object) -> T:
        await self._free.acquire()
        abandoned: Future[None] = Future()
        future = _start(read, arguments, abandoned)
        future.add_done_callback(self._release)
        try:
            return await asyncio.shield(future)
        finally:
            abandoned.set_result(None)

    def _release(self, future: asyncio.Future[T]) -> None:
        self._free.release()
        if not future.cancelled():
            future.exception()  # marks it as seen, in case nobody waits any more
