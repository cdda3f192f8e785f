"""Keeps the pauses of Python's memory management short, however many objects the server holds.

A full collection stops every thread while it goes through all objects. So those that survive a slow one are frozen,
which keeps them out of the next. They are still freed when nothing refers to them, unless they are part of a cycle.
For those, everything is collected once in a long while.
"""

import gc
import sys
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

_SLOW_SECONDS = 0.02
_THAW_SECONDS = 600
_THAW_BLOCKS = 6_000_000  # of growth; a statement at the limit of tokens takes four million
_FREED_AT_ONCE = 2000
_T = TypeVar("_T")

_unwanted: SimpleQueue[list[Any]] = SimpleQueue()  # its `put` is safe in a finalizer
_kept = threading.Event()


class Bulky(list[_T]):
    """A `Bulky` is a list that may get so long that its items have to be freed a few at a time."""

    def __del__(self) -> None:
        if len(self) > _FREED_AT_ONCE and _kept.is_set():
            _unwanted.put(self)


class Collector:
    def __init__(self, slow_seconds: float = _SLOW_SECONDS, thaw_seconds: float = _THAW_SECONDS) -> None:
        self._slow_seconds = slow_seconds
        self._thaw_seconds = thaw_seconds
        self._began = 0.0
        self._frozen_since: float | None = None
        self._blocks = sys.getallocatedblocks()

    def observe(self, phase: str, details: dict[str, int]) -> None:
        """This is for `gc.callbacks`."""
        if details["generation"] < 2:
            return
        if phase == "start":
            self._began = time.thread_time()
        elif time.thread_time() - self._began > self._slow_seconds:
            gc.freeze()
            self._frozen_since = self._frozen_since or time.monotonic()

    def thaw_if_due(self) -> None:
        if self._frozen_since is None:
            return
        has_grown = sys.getallocatedblocks() > self._blocks + _THAW_BLOCKS
        if has_grown or time.monotonic() >= self._frozen_since + self._thaw_seconds:
            gc.unfreeze()
            gc.collect()
            self._frozen_since, self._blocks = None, sys.getallocatedblocks()


def keep_pauses_short() -> None:
    """Call this after a server's imports, whose objects it freezes."""
    gc.freeze()
    if not _kept.is_set():
        _kept.set()
        collector = Collector()
        gc.callbacks.append(collector.observe)
        threading.Thread(target=_tend, args=(collector,), name="heap", daemon=True).start()


def collect_cycles() -> None:
    """Collections are due by the count of objects, and a few objects in a cycle may hold very long strings."""
    if _kept.is_set():
        gc.collect()


def _tend(collector: Collector) -> None:
    while True:
        with suppress(Empty):
            items = _unwanted.get(timeout=5)
            while items:
                del items[-_FREED_AT_ONCE:]
        if _unwanted.empty():
            collector.thaw_if_due()
