"""Caches whose entries can be large share one budget of bytes, however many sessions and statements have their own."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Generic, TypeVar, TypeVarTuple
from weakref import ref

_LARGEST_SHARE = 8  # no entry may take more than an eighth of a budget
_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V")
_Arguments = TypeVarTuple("_Arguments")


class _Entry(Generic[_K, _V]):
    """Only its cache holds it, so it goes with the session or the statement that has the cache."""

    __slots__ = ("__weakref__", "cache", "charge", "key", "value")
    charge: "ref[_Entry[Any, Any]]"

    def __init__(self, cache: "BoundedCache[_K, _V]", key: _K, value: _V) -> None:
        self.cache = ref(cache)
        self.key = key
        self.value = value


class CacheBudget:
    """When it is spent, the least recently used entry of any of its caches goes."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.lock = threading.RLock()
        self._sizes: OrderedDict[ref[_Entry[Any, Any]], int] = OrderedDict()
        self._gone: deque[ref[_Entry[Any, Any]]] = deque()  # an entry may be freed at any point of any thread
        self._used = 0

    @property
    def used(self) -> int:
        with self.lock:
            while self._gone:
                self._used -= self._sizes.pop(self._gone.pop(), 0)
            return self._used

    def touch(self, entry: _Entry[Any, Any]) -> None:
        self._sizes.move_to_end(entry.charge)

    def charge(self, entry: _Entry[Any, Any], size: int) -> None:
        entry.charge = ref(entry, self._gone.append)
        self._sizes[entry.charge] = size
        self._used += size
        while self.used > self.limit:
            charge, freed = self._sizes.popitem(last=False)
            self._used -= freed
            if (oldest := charge()) and (cache := oldest.cache()) is not None:
                cache.discard(oldest.key)


SHARED = CacheBudget(128 << 20)


class BoundedCache(Generic[_K, _V]):
    """It keeps up to `entries` of the most recently used values, while the budget allows. Any thread may use it."""

    def __init__(self, entries: int, budget: CacheBudget = SHARED) -> None:
        self._most = entries
        self._budget = budget
        self._entries: OrderedDict[_K, _Entry[_K, _V]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: _K) -> _V | None:
        with self._budget.lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(entry.key)
            self._budget.touch(entry)
            return entry.value

    def put(self, key: _K, value: _V, size: int) -> None:
        """`size` is about how many bytes the key and the value hold. A value that is too large is not kept."""
        with self._budget.lock:
            self.discard(key)
            if size > self._budget.limit // _LARGEST_SHARE:
                return
            if len(self._entries) >= self._most:
                self._entries.popitem(last=False)
            entry = self._entries[key] = _Entry(self, key, value)
            self._budget.charge(entry, size)

    def discard(self, key: _K) -> None:
        with self._budget.lock:
            self._entries.pop(key, None)


def remembered(
    function: Callable[[*_Arguments], _V], entries: int, size: Callable[[*_Arguments], int]
) -> Callable[[*_Arguments], _V]:
    """Keep the function's results in a `BoundedCache`. `size` takes the same arguments."""
    cache: BoundedCache[Hashable, tuple[_V]] = BoundedCache(entries)

    @wraps(function)
    def recall(*arguments: *_Arguments) -> _V:
        if (known := cache.get(arguments)) is None:
            known = (function(*arguments),)
            cache.put(arguments, known, size(*arguments))
        return known[0]

    return recall
