"""Keeps work on long statements off the event loop, where it would hold up other clients."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

INLINE_CHARACTERS = 16 << 10
# A pool of its own, so that long statements wait only for each other, and few are in memory at once.
_THREADS = ThreadPoolExecutor(2, "long statements")
_T = TypeVar("_T")


async def offload(characters: int, work: Callable[[], _T]) -> _T:
    """Do work whose time grows with SQL of this length, in a thread if that is long."""
    if characters <= INLINE_CHARACTERS:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work)
