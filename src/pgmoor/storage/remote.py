"""This module reads objects in a bucket or on a web server. Only GET and HEAD are ever sent."""

import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import compress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage import cache, failures
from pgmoor.storage.locations import Location
from pgmoor.storage.store import MAX_WHOLE_BYTES, Object, Store, in_parallel

if TYPE_CHECKING:
    from obstore import ObjectMeta

SCHEME = "pgmoor"
ENGINE_PATH = re.compile(rf"{SCHEME}://([0-9a-f]{{32}})/(\d+)/@([\w.~%-]*)/@([\w.~%/-]*)")
MAX_LISTED = 2_000_000
PIECE_BYTES = 8 << 20  # the most that one request asks for
_CHECKED = ("etag:", "time:")
_SETTLED_SECONDS = 1.2  # after its Last-Modified, with a little for the clocks

Span = tuple[int, int]


class RemoteStore(Store):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._lock = threading.Lock()
        self._client: Any = None
        self._is_marker = lru_cache(maxsize=1 << 16)(lambda object: self.head(object.path) is None)

    @contextmanager
    def _request(self, path: str) -> Iterator[tuple[Any, str]]:
        """Yield the client and the object's key. A missing object raises FileNotFoundError, and all else SqlError."""
        from pgmoor.storage.clients import connect

        self.location.check(path)
        with failures.explained(self.location, path):
            with self._lock:
                if self._client is None:
                    self._client = connect(self.location)
            yield self._client, f"{self.location.path}/{path}".strip("/")

    def get(self, path: str, limit: int = MAX_WHOLE_BYTES) -> bytes | None:
        try:
            with self._request(path) as (client, key):
                response = client.get(key)
                size = response.meta["size"]
                self._check_size(path, size, limit)
                return self._check_whole(path, bytes(response.bytes()), size)
        except FileNotFoundError:
            return None

    def get_immutable(self, paths: Sequence[str], limit: int = MAX_WHOLE_BYTES, version: str = "") -> list[bytes]:
        whole_version = "whole" + version

        def cached(path: str) -> bytes | None:
            whole = [piece for piece in cache.pieces(self.cache_key(path, whole_version)) if piece.end <= limit]
            return cache.read(whole[0], 0, whole[0].end) if whole else None

        def fetch(path: str) -> bytes:
            data = self.require(path, limit)
            cache.write(self.cache_key(path, whole_version), 0, data)
            return data

        found = {path: data for path in paths if (data := cached(path))}
        absent = [path for path in dict.fromkeys(paths) if path not in found]
        found.update(zip(absent, in_parallel(fetch, absent), strict=True))
        return [found[path] for path in paths]

    def head(self, path: str) -> Object | None:
        """Last-Modified counts whole seconds, so without an ETag it names one version only when its second is over."""
        found = self._head(path)
        if found and found.identity.startswith("time:") and 0 <= (age := time.time() - found.mtime) < _SETTLED_SECONDS:
            time.sleep(_SETTLED_SECONDS - age)
            if (again := self._head(path)) != found:
                return again and again._replace(identity=uuid.uuid4().hex)
        return found

    def _head(self, path: str) -> Object | None:
        try:
            with self._request(path) as (client, key):
                return _object(path, client.head(key)) if key else None
        except FileNotFoundError:
            return None

    def read_range(
        self, object: Object, start: int, end: int, fetch: Callable[[list[Span]], list[bytes]] | None = None
    ) -> bytes:
        end = min(end, object.size)
        parts: dict[int, bytes] = {}
        absent: list[Span] = []
        for low, high, piece in cover(cache.pieces(self.object_key(object)), start, end):
            if piece and (data := cache.read(piece, low, high)):
                parts[low] = data
            else:
                absent += split(low, high)
        fetched = fetch(absent) if fetch else in_parallel(lambda span: self.fetch(object, *span), absent)
        parts.update(zip((low for low, _ in absent), fetched, strict=True))
        return b"".join(parts[low] for low in sorted(parts))

    def object_key(self, object: Object) -> str:
        return self.cache_key(object.path, f"{object.size}/{object.identity}")

    def fetch(self, object: Object, start: int, end: int) -> bytes:
        """Send one request, and cache its bytes once they prove to be from that very version of the object."""
        try:
            with self._request(object.path) as (client, key):
                response = client.get(key, options={"range": (start, end)})
                actual = _object(object.path, response.meta)
                is_checked = object.identity.startswith(_CHECKED)
                if actual.size != object.size or (is_checked and actual.identity != object.identity):
                    raise failures.Replaced
                data = bytes(response.bytes())
        except FileNotFoundError:
            raise self.missing(object.path) from None
        except failures.Replaced:
            raise self.missing(object.path, "has been replaced or truncated") from None
        self._check_whole(object.path, data, end - start)
        cache.write(self.object_key(object), start, data)
        return data

    def _check_whole(self, path: str, data: bytes, size: int) -> bytes:
        """A response that ends by closing its connection, or whose length a proxy has changed, can be cut unnoticed."""
        if len(data) != size:
            message = f'could not read "{self.url(path)}": the service sent {len(data)} bytes instead of {size}'
            raise SqlError(SqlState.IO_ERROR, message, "Run the statement again.")
        return data

    def engine_path(self, path: str, size: int, identity: str) -> str:
        self.location.check(path)
        return f"{SCHEME}://{self.location.digest}/{size}/@{quote(identity, safe='')}/@{quote(path)}"

    def _require_listable(self, prefix: str) -> None:
        if self.location.scheme in ("http", "https"):
            message = f'there is no file at "{self.url(prefix)}", and a web server\'s folders cannot be listed'
            raise SqlError(SqlState.UNDEFINED_FILE, message, "Give the URL of one file.")

    def children(self) -> tuple[Sequence[Object], Sequence[str]]:
        self._require_listable("")
        with self._request("") as (client, key):
            found = client.list_with_delimiter(key)
        files = [_object(meta["path"].rpartition("/")[2], meta) for meta in found["objects"] if meta["path"] != key]
        folders = [folder.rpartition("/")[2] for folder in found["common_prefixes"]]
        return [file for file in files if not _is_hadoop_marker(file)], folders

    def list(self, prefix: str = "", recursive: bool = True) -> Sequence[Object]:
        self._require_listable(prefix)
        found = []
        skipped = len(self.location.path) + 1 if self.location.path else 0
        with self._request(prefix) as (client, key):
            pages = client.list(key, chunk_size=1000) if recursive else [client.list_with_delimiter(key)["objects"]]
            for page in pages:
                found += [_object(meta["path"][skipped:], meta) for meta in page if meta["path"] != key]
                if len(found) > MAX_LISTED:
                    message = f'"{self.url(prefix)}" holds more than {MAX_LISTED:,} objects'
                    raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Name a folder inside it.")
        return self._without_markers(sorted(found))

    def _without_markers(self, objects: Sequence[Object]) -> Sequence[Object]:
        """Consoles and libraries mark a folder with an empty object, whose final slash obstore does not show."""
        if not (empty := [each for each in objects if not each.size]):
            return objects
        folders = {each.path.rpartition("/")[0] for each in objects}
        folders |= {folder[: slash.start()] for folder in folders for slash in re.finditer("/", folder)}
        markers = {each for each in empty if each.path in folders or _is_hadoop_marker(each)}
        # A table may have a _SUCCESS for each partition, and readers pass over such names anyway.
        unsure = [each for each in empty if each not in markers and not re.search(r"(^|/)[._][^/]*$", each.path)]
        markers.update(compress(unsure, in_parallel(self._is_marker, unsure)))
        return [each for each in objects if each not in markers]


def _is_hadoop_marker(object: Object) -> bool:
    return not object.size and object.path.endswith("_$folder$")


def _object(path: str, meta: "ObjectMeta") -> Object:
    mtime = meta["last_modified"].timestamp()
    if tag := meta["e_tag"]:
        identity = "etag:" + tag.strip('"')  # Azure quotes it in a response, but not in a listing
    else:  # with no time either, nothing would show an overwrite, so each look finds a new version
        identity = f"time:{int(mtime)}" if mtime else uuid.uuid4().hex
    return Object(path, meta["size"], identity, mtime)


def resolve(engine_path: str) -> tuple[RemoteStore, Object]:
    match = ENGINE_PATH.fullmatch(engine_path)
    assert match, engine_path
    store = Store.opened(match[1])
    assert isinstance(store, RemoteStore)
    return store, Object(unquote(match[4]), int(match[2]), unquote(match[3]))


def cover(
    pieces: Sequence[cache.CachedRange], start: int, end: int
) -> Iterator[tuple[int, int, cache.CachedRange | None]]:
    """Cut a range into the parts that pieces hold and the gaps between them."""
    for piece in pieces:
        if start >= end or piece.start >= end:
            break
        if piece.end > start:
            if piece.start > start:
                yield start, piece.start, None
            yield max(start, piece.start), min(end, piece.end), piece
            start = piece.end
    if start < end:
        yield start, end, None


def split(start: int, end: int) -> list[Span]:
    return [(low, min(low + PIECE_BYTES, end)) for low in range(start, end, PIECE_BYTES)]
