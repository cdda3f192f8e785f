"""Taking times and memory readings."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from statistics import median
from typing import Any, Generic, NamedTuple, TypeVar

import psutil

T = TypeVar("T")


class Run(NamedTuple, Generic[T]):
    result: T
    seconds: float


def timed(action: Callable[..., T], *arguments: object) -> Callable[[], Run[T]]:
    def run() -> Run[T]:
        started = time.perf_counter()
        return Run(action(*arguments), time.perf_counter() - started)

    return run


def race(
    runs: int, *contenders: Callable[[], Run[Any]], check: Callable[..., None], recheck: bool = True
) -> list[float]:
    """Each contender's median over `runs` rounds, after one that warms up. Taking turns spreads any noise evenly.

    `check` gets the results of the first round and, with `recheck`, of every other.
    """
    rounds = []
    for number in range(runs + 1):
        outcomes = [contender() for contender in contenders]
        if recheck or number == 0:
            check(*(outcome.result for outcome in outcomes))
        rounds.append([outcome.seconds for outcome in outcomes])
        del outcomes
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def resident(pid: int) -> int:
    """Bytes in memory of a process and its descendants. A page that they share counts once for each."""
    total = 0
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


@contextmanager
def memory_samples(pid: int) -> Iterator[list[int]]:
    """A list that grows by `resident(pid)` twenty times a second."""
    samples, done = [resident(pid)], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            samples.append(resident(pid))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()
