"""Keeps work on long statements off the event loop, where it would hold up other clients.

Python runs one thread at a time, and cannot leave one in the middle of a call into C. So work in a thread must also go
through a long text in slices, and what it makes must be neither collected nor freed in one piece.
"""

import asyncio
import gc
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakValueDictionary

INLINE_CHARACTERS = 16 << 10
SLICE = 256 << 10  # characters that one call into C may go through
_MANY_OBJECTS = 50_000
_FREED_AT_ONCE = 2000
_SWITCH_SECONDS = 0.0002  # beside a busy thread, the loop waits so long at each of its system calls
# A statement waits only behind those of about its own length, and few are in memory at once.
_LANES = {longest: ThreadPoolExecutor(1, "long statements") for longest in (256 << 10, 4 << 20, sys.maxsize)}
_LINGER_SECONDS = 2  # what one step of a statement has made is still there for the next
_POSTPONED = 2000  # collections of the middle generation, each after 7,000 more objects, before a full one is due
_USUAL = gc.get_threshold()
_T = TypeVar("_T")

_running: set[object] = set()
_last_ended = -float(_LINGER_SECONDS)
_bulky: WeakValueDictionary[int, "Bulky[Any]"] = WeakValueDictionary()
_unwanted: SimpleQueue[list[Any]] = SimpleQueue()
_freeing = threading.Event()


async def offload(characters: int, work: Callable[[], _T]) -> _T:
    """Do work whose time grows with SQL of this length, in a thread if that is long."""
    if characters <= INLINE_CHARACTERS:
        return work()
    lane = next(lane for longest, lane in _LANES.items() if characters <= longest)
    work = partial(_uncollected, work) if characters > SLICE else work
    return await asyncio.get_running_loop().run_in_executor(lane, work)


def _uncollected(work: Callable[[], _T]) -> _T:
    global _last_ended
    _running.add(work)
    try:
        return work()
    finally:
        _last_ended = time.monotonic()
        _running.discard(work)


class Bulky(list[_T]):
    """A `Bulky` is a list that may get so long that its items have to be freed a few at a time."""

    def __del__(self) -> None:
        if len(self) > _FREED_AT_ONCE and _freeing.is_set():
            _unwanted.put(self)


def keep_from_collection(items: list[Any]) -> None:
    """Put off full collections for as long as this list lives, if it is a long `Bulky`."""
    if len(items) > _MANY_OBJECTS and isinstance(items, Bulky):
        _bulky[id(items)] = items


def _free() -> None:
    while True:
        items = _unwanted.get()
        while items:
            del items[-_FREED_AT_ONCE:]


def _schedule_full_collection(phase: str, details: dict[str, int]) -> None:
    """A full collection is due only after one of the middle generation, so that is the time to put it off."""
    if phase == "stop" and details["generation"] == 1:
        crowded = _running or _bulky or time.monotonic() < _last_ended + _LINGER_SECONDS
        gc.set_threshold(*_USUAL[:2], _POSTPONED if crowded else _USUAL[2])


def favour_the_loop() -> None:
    """Set the interpreter up for a server. Call it after the imports, whose objects no collection then goes through."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()
    if not _freeing.is_set():
        _freeing.set()
        threading.Thread(target=_free, name="freeing", daemon=True).start()
        gc.callbacks.append(_schedule_full_collection)
