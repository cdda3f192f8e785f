"""A query's tasks ask whether it is over, since ray.cancel can miss a task or crash the driver."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.exceptions import RayError

_POLL_SECONDS = 0.2  # so a short task never asks
_REMEMBERED = 10_000


class Board:
    """This actor, on the driver's node, knows which queries have been stopped."""

    def __init__(self) -> None:
        self._stopped: deque[str] = deque(maxlen=_REMEMBERED)

    def stop(self, query: str) -> None:
        self._stopped.appendleft(query)

    def is_stopped(self, query: str) -> bool:
        return query in self._stopped


@contextmanager
def heeding(board: Any, query: str, interrupt: Callable[[], None]) -> Iterator[None]:
    done, turn = threading.Event(), threading.Lock()

    def watch() -> None:
        stopped = False
        while not done.wait(_POLL_SECONDS / 10 if stopped else _POLL_SECONDS):
            with suppress(RayError):
                stopped = stopped or ray.get(board.is_stopped.remote(query), timeout=5)
            with turn:  # or it might strike the worker's next task
                if stopped and not done.is_set():
                    interrupt()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        with turn:
            done.set()
