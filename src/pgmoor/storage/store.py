"""A store reads what is at a location. Every call blocks, and may be made from any thread."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import lru_cache
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.locations import Location

T = TypeVar("T")
R = TypeVar("R")

MAX_WHOLE_BYTES = 256 << 20  # of an object that is read whole, which only metadata is
PARALLEL_REQUESTS = 32

_open: "WeakValueDictionary[str, Store]" = WeakValueDictionary()


class Object(NamedTuple):
    path: str  # relative to the store's location; empty for the location itself
    size: int
    identity: str  # from a listing, or any text if the name is never used for other content
    mtime: float = 0.0  # in seconds since 1970


class Store(ABC):
    def __init__(self, location: Location) -> None:
        self.location = location

    def __reduce__(self) -> tuple[Callable[..., "Store"], tuple[type["Store"], Location]]:
        """Another process opens its own."""
        return shared_store, (type(self), self.location)

    @staticmethod
    def opened(digest: str) -> "Store":
        """Return the store of that location, which the caller holds open."""
        return _open[digest]

    @abstractmethod
    def get(self, path: str, limit: int = MAX_WHOLE_BYTES) -> bytes | None:
        """Send one request, never cached. Return None if there is no such object."""

    def get_immutable(self, paths: Sequence[str], limit: int = MAX_WHOLE_BYTES, version: str = "") -> list[bytes]:
        """Read whole objects whose names are never used for other content, as long as `version` stays the same."""
        return [self.require(path, limit) for path in paths]

    @abstractmethod
    def head(self, path: str) -> Object | None:
        """Return None if there is no such object."""

    @abstractmethod
    def read_range(self, object: Object, start: int, end: int) -> bytes:
        """Read the range, stopping at the object's end."""

    @abstractmethod
    def engine_path(self, path: str, size: int, identity: str) -> str:
        """Return what DuckDB and `files.open_input` know the object by. It holds no secret."""

    @abstractmethod
    def list(self, prefix: str = "", recursive: bool = True) -> Sequence[Object]:
        """Return the objects in a folder, in path order."""

    @abstractmethod
    def children(self) -> tuple[Sequence[Object], Sequence[str]]:
        """Return the objects and the names of the folders that are directly in the location."""

    def url(self, path: str) -> str:
        return self.location.child(path).url

    def cache_key(self, path: str, version: str) -> str:
        """The key includes the credentials, so bytes that one set of keys fetched never serve another."""
        return hashlib.sha256(ascii((self.location.digest, path, version)).encode()).hexdigest()[:40]

    def map(self, action: Callable[[T], R], items: Iterable[T]) -> Sequence[R]:
        """Apply an action that reads from this store to each item, in parallel if it has to wait on requests."""
        return [action(item) for item in items] if self.location.is_local else in_parallel(action, items)

    def require(self, path: str, limit: int = MAX_WHOLE_BYTES) -> bytes:
        if (data := self.get(path, limit)) is None:
            raise self.missing(path)
        return data

    def require_head(self, path: str) -> Object:
        if (found := self.head(path)) is None:
            raise self.missing(path)
        return found

    def missing(self, path: str, fate: str = "does not exist") -> SqlError:
        hint = "Restore the file, or run the statement again if the table was being rewritten or vacuumed."
        return SqlError(SqlState.UNDEFINED_FILE, f'the file "{self.url(path)}" {fate}', hint)

    def _check_size(self, path: str, size: int, limit: int) -> None:
        if size > limit:
            message = f'"{self.url(path)}" has {size} bytes, and at most {limit} are expected'
            raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Check that it is one of the table's own files.")


@lru_cache(maxsize=128)
def shared_store(kind: type[Store], location: Location) -> Store:
    return _open.setdefault(location.digest, kind(location))


def batched(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Run work that waits on requests in threads. The first failure cancels what has not begun."""
    work = [*items]
    if len(work) < 2:
        return [action(item) for item in work]
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        context = copy_context()
        return [*pool.map(lambda item: context.copy().run(action, item), work)]
