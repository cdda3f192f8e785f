"""Keeps work on long statements off the event loop, where it would hold up other clients.

Python runs one thread at a time, and cannot leave one in the middle of a call into C. So work in a thread must also go
through a long text in slices, and what it makes must be neither collected nor freed in one piece (`heap.py`).
"""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from pgmoor.heap import collect_cycles

INLINE_CHARACTERS = 16 << 10
SLICE = 256 << 10  # characters that one call into C may go through
_WORTH_COLLECTING = 4 << 20
SWITCH_SECONDS = 0.0002  # beside a busy thread, the loop waits so long at each of its system calls
# A statement waits only behind those of about its own length, and few are worked on at once.
_LANES = {longest: ThreadPoolExecutor(1, "long statements") for longest in (256 << 10, 4 << 20, sys.maxsize)}
_T = TypeVar("_T")


async def offload(characters: int, work: Callable[[], _T]) -> _T:
    """Do work whose time grows with SQL of this length, in a thread if that is long."""
    if characters <= INLINE_CHARACTERS:
        return work()
    lane = next(lane for longest, lane in _LANES.items() if characters <= longest)
    try:
        return await asyncio.get_running_loop().run_in_executor(lane, work)
    finally:
        if characters > _WORTH_COLLECTING:
            lane.submit(collect_cycles)
