"""This module opens objects as seekable files, by the paths that the engine knows them by."""

import io
import os
import re
from collections.abc import Callable
from typing import Any, BinaryIO, cast

from pgmoor.storage.local import file_errors
from pgmoor.storage.remote import ENGINE_PATH, SCHEME, resolve
from pgmoor.storage.store import MAX_WHOLE_BYTES


class RangeFile(io.RawIOBase):
    def __init__(self, size: int, read_range: Callable[[int, int], bytes]) -> None:
        self._size = size
        self._read_range = read_range
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self._size if size is None or size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        self._position = end
        return self._read_range(start, end)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


def is_remote(engine_path: str) -> bool:
    return engine_path.startswith(f"{SCHEME}://")


def open_input(engine_path: str) -> BinaryIO:
    """A remote object's store must be open in this process, as a job's are in its worker."""
    if not is_remote(engine_path):
        with file_errors():
            return open(engine_path, "rb")
    store, object = resolve(engine_path)
    return cast(BinaryIO, RangeFile(object.size, lambda start, end: store.read_range(object, start, end)))


def footer_bytes(file: BinaryIO) -> bytes:
    """Return enough of a Parquet file's end to hold its footer, by the same reads that DuckDB makes."""
    size = file.seek(0, os.SEEK_END)
    start = file.seek(max(size - tail_size(size), 0))
    tail = file.read()
    wanted = size - int.from_bytes(tail[-8:-4], "little") - 8
    if max(size - MAX_WHOLE_BYTES, 0) <= wanted < start and tail.endswith(b"PAR1"):
        file.seek(wanted)
        return file.read(start - wanted) + tail
    return tail


def leaf_owners(arrow_schema: Any) -> list[int]:
    """Return, for each leaf of a Parquet file, the position of the top-level field that it belongs to."""
    return [position for position, field in enumerate(arrow_schema) for _ in range(_leaf_count(field.type))]


def _leaf_count(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(index).type) for index in range(kind.num_fields)) or 1


def tail_size(size: int) -> int:
    return min(max(1 << (size // 1000).bit_length(), 16 << 10), 256 << 10)


def shown(text: str) -> str:
    """Return the text with engine paths as the URLs that the user knows."""

    def url(engine_path: re.Match[str]) -> str:
        store, object = resolve(engine_path[0])
        return store.url(object.path)

    return ENGINE_PATH.sub(url, text)
