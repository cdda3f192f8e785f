"""This module serves one job's reads of remote Parquet files.

DuckDB reads ahead by itself inside a file, but opens files one after another. So once a job has missed the cache, the
footers and wanted columns of the files that come next are fetched in parallel. A warm job does none of this.
"""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, cast

import pyarrow as pa

from pgmoor.errors import SqlError
from pgmoor.storage import cache
from pgmoor.storage.files import RangeFile, footer_bytes, leaf_owners
from pgmoor.storage.opening import store_for
from pgmoor.storage.reading import Read, Traffic
from pgmoor.storage.remote import Span, cover, resolve, split
from pgmoor.storage.store import PARALLEL_REQUESTS

_MIN_BUDGET = 16 << 10  # for each file; in a smaller cache, what is fetched ahead would push out what is needed
_FILES_AHEAD = 24
_MAX_AHEAD_BYTES = 96 << 20


class _File:
    def __init__(self, engine_path: str) -> None:
        self.store, self.object = resolve(engine_path)
        self.key = self.store.object_key(self.object)
        self.pieces = cache.pieces(self.key)
        self.fetches: dict[Span, Future[None]] = {}  # all that this job has asked for


class FileReader:
    def __init__(self, reads: Sequence[Read]) -> None:
        self.traffic = Traffic()
        self.failure: SqlError | None = None  # DuckDB would pass on only its text
        self._stores = [store_for(read.location) for read in reads]
        self._fields: dict[str, frozenset[int]] = {}
        for read in reads:
            for path in read.paths:
                self._fields[path] = self._fields.get(path, read.fields) | read.fields
        self._order = list(self._fields)
        self._positions = {path: position for position, path in enumerate(self._order)}
        self._files: dict[str, _File] = {}
        self._ahead: set[str] = set()
        self._lock = threading.Lock()
        self._requests = ThreadPoolExecutor(PARALLEL_REQUESTS)
        self._planners = ThreadPoolExecutor(_FILES_AHEAD)  # they wait for footers, so they cannot share a pool

    def close(self) -> None:
        for pool in (self._planners, self._requests):
            pool.shutdown(wait=False, cancel_futures=True)

    def size(self, path: str) -> int:
        return self._file(path).object.size

    def open(self, path: str) -> RangeFile:
        if self._ahead:
            self._look_ahead(path)
        return RangeFile(self.size(path), lambda start, end: self._serve(path, start, end))

    def _file(self, path: str) -> _File:
        return self._files.get(path) or self._files.setdefault(path, _File(path))

    def _serve(self, path: str, start: int, end: int) -> bytes:
        file = self._file(path)
        try:
            data = _cached(file, start, end)
            if data is None:
                self._look_ahead(path)
                data = self._read(file, start, end)
        except SqlError as error:
            self.failure = self.failure or error
            raise
        with self._lock:
            fetched = sum(max(min(end, high) - max(start, low), 0) for low, high in file.fetches)
            self.traffic.cached_bytes += max(end - start - fetched, 0)
        return data

    def _read(self, file: _File, start: int, end: int) -> bytes:
        """Read, sharing what is on its way. What the cache then lacks, having lost or refused it, is fetched anew."""
        fresh = self._request(file, start, end)
        with self._lock:
            pending = [future for (low, high), future in file.fetches.items() if low < end and start < high]
        for future in pending:
            future.result()

        def fetch(spans: list[Span]) -> list[bytes]:
            with self._lock:
                futures = [self._submit(file, span, fresh) for span in spans if span not in fresh]
            for future in futures:
                future.result()
            return [fresh[span] for span in spans]

        data = file.store.read_range(file.object, start, end, fetch)
        file.pieces = cache.pieces(file.key)
        return data

    def _submit(self, file: _File, span: Span, results: dict[Span, bytes]) -> Future[None]:
        """The bytes go to `results`, so that a future which is kept holds none."""

        def fetch() -> None:
            with self._lock:
                self.traffic.requests += 1
            results[span] = file.store.fetch(file.object, *span)
            with self._lock:
                self.traffic.remote_bytes += span[1] - span[0]

        file.fetches[span] = self._requests.submit(fetch)
        return file.fetches[span]

    def _look_ahead(self, path: str) -> None:
        budget = min(_MAX_AHEAD_BYTES, cache.configuration()[1] // 4) // _FILES_AHEAD
        position = self._positions.get(path)
        if position is None or budget < _MIN_BUDGET:
            return
        with self._lock:
            for following in self._order[position : position + _FILES_AHEAD]:
                if following not in self._ahead:
                    self._ahead.add(following)
                    self._planners.submit(self._prefetch, following, budget)

    def _prefetch(self, path: str, budget: int) -> None:
        """Any failure is left for DuckDB's own read to meet."""
        import pyarrow.parquet as pq

        file = self._file(path)
        size = file.object.size
        with suppress(SqlError, OSError, pa.ArrowException):
            footer = footer_bytes(cast(BinaryIO, RangeFile(size, partial(self._read, file))))
            metadata = pq.read_metadata(pa.BufferReader(footer))
            if metadata.num_row_groups == 1:  # among several, only DuckDB knows which its filters skip
                for start, end in _chunks(metadata, self._fields[path]):
                    budget -= end - start
                    if budget >= 0:
                        self._request(file, start, min(end, size))

    def _request(self, file: _File, start: int, end: int) -> dict[Span, bytes]:
        """Ask for what is neither cached nor asked for yet. The result fills as the bytes arrive."""
        results: dict[Span, bytes] = {}
        with self._lock:
            held = sorted([*file.pieces, *(cache.CachedRange(*span, "") for span in file.fetches)])
            for low, high, piece in cover(held, start, end):
                if not piece:
                    for span in split(low, high):
                        self._submit(file, span, results)
        return results


def _cached(file: _File, start: int, end: int) -> bytes | None:
    parts = []
    for low, high, piece in cover(file.pieces, start, end):
        data = cache.read(piece, low, high) if piece else None
        if not data:
            return None
        parts.append(data)
    return b"".join(parts)


def _chunks(metadata: Any, fields: frozenset[int]) -> Iterator[Span]:
    """Yield the byte ranges of these fields in the first row group, with neighbours joined."""
    owners = leaf_owners(metadata.schema.to_arrow_schema())
    group = metadata.row_group(0)
    start = end = 0
    for chunk in (group.column(leaf) for leaf, owner in enumerate(owners) if owner in fields):
        first = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        if first != end:
            yield start, end
            start = first
        end = first + chunk.total_compressed_size
    yield start, end
