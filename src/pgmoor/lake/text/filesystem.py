"""Through these filesystems DuckDB reads the tidy forms of text files, and a survey reads its remote files.

A tidy form is kept in the cache. What the cache lacks is made again from the source.
"""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cachetools import LRUCache, cached

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.text import tidying
from pgmoor.storage import cache
from pgmoor.storage.files import RangeFile, is_remote
from pgmoor.storage.filesystem import EnginePaths
from pgmoor.storage.local import describe, file_errors, require_unchanged
from pgmoor.storage.remote import cover, resolve


class _Tidy:
    def __init__(self, tidy_path: str) -> None:
        self._recipe, self._source = tidying.parse(tidy_path)
        self._identity: str | None = ""  # a remote file's is in its path
        if not is_remote(self._source):
            with file_errors():
                found = describe(self._source, self._source)
            self._identity = found.identity if found else None
        self._key = hashlib.sha256(ascii((self._recipe, self._source, self._identity)).encode()).hexdigest()
        self._lock = threading.Lock()
        self._pieces = cache.pieces(self._key)
        self._making: Iterator[bytes] | None = None
        self._start = 0  # of the piece that was made last
        self._made = b""

    @cached(LRUCache(10_000), key=lambda self: self._key, lock=threading.Lock())
    def size(self) -> int:
        """Return the size, which takes a whole pass unless some process has made one before."""
        noted = [cache.read(piece, 0, 8) for piece in cache.pieces(f"{self._key}-size")]
        if noted and noted[0]:
            return int.from_bytes(noted[0])
        size = sum(map(len, self._make()))
        cache.write(f"{self._key}-size", 0, size.to_bytes(8))
        self._pieces = cache.pieces(self._key)
        return size

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            parts = []
            for low, high, piece in cover(self._pieces, start, end):
                data = cache.read(piece, low, high) if piece else None
                parts.append(data or self._made_again(low, high))
            return b"".join(parts)

    def _made_again(self, start: int, end: int) -> bytes:
        """Go on from the last read, which is where DuckDB nearly always wants the next."""
        if self._making is None or start < self._start:
            self._making = self._make()
            self._start = 0
            self._made = b""
        parts = [self._made[start - self._start : end - self._start]]
        while self._start + len(self._made) < end:
            self._start += len(self._made)
            self._made = next(self._making, b"")
            if not self._made:
                message = f'"{self._source}" has been replaced or truncated'
                raise SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the statement again.")
            parts.append(self._made[max(start - self._start, 0) : end - self._start])
        return b"".join(parts)

    def _make(self) -> Iterator[bytes]:
        start = 0
        for data in self._recipe.apply(self._source):
            if self._identity:
                require_unchanged(self._source, self._identity, may_grow=True)
            cache.write(self._key, start, data)
            start += len(data)
            yield data


class _Files(EnginePaths):
    failure: SqlError | None = None  # DuckDB would pass on only its text

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except SqlError as error:
            self.failure = error
            raise


class TidyFiles(_Files):
    protocol = tidying.SCHEME

    def size(self, path: str) -> int:
        with self._noting():
            return _Tidy(path).size()

    def open(self, path: str, mode: str = "rb") -> RangeFile:
        with self._noting():
            tidy = _Tidy(path)
            return RangeFile(tidy.size(), self._noting()(tidy.read))


class SourceFiles(_Files):
    def size(self, path: str) -> int:
        return resolve(path)[1].size

    def open(self, path: str, mode: str = "rb") -> RangeFile:
        store, object = resolve(path)
        return RangeFile(object.size, self._noting()(lambda start, end: store.read_range(object, start, end)))
