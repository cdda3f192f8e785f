"""The cache keeps byte ranges of remote objects, in a folder that all of a server's processes share.

An object has a folder, and each range a file in it named START-END-CRC32. Files appear whole and never change, so
readers take no lock. Anything here may vanish or be damaged at any time, which only makes a miss.
"""

import fcntl
import os
import shutil
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

DEFAULT_BYTES = 10 << 30
RESERVED_DISK_BYTES = 256 << 20  # PostgreSQL may share the disk, and stops if it cannot write its log
_BLOCK = 4096
_KEPT = 0.8  # of the limit, after an eviction
_TOUCH_NS = 30 * 10**9  # how exact the time of last use is

_folder = ""
_max_bytes = 0
_verified: LRUCache[str, tuple[int, int, int]] = LRUCache(200_000)  # files that this process checked, as they were
_verified_lock = threading.Lock()


class CachedRange(NamedTuple):
    start: int
    end: int
    file: str


def configure(folder: Path | str, max_bytes: int) -> None:
    """Until this is called, nothing is cached."""
    global _folder, _max_bytes
    _folder, _max_bytes = str(folder), max_bytes


def configuration() -> tuple[str, int]:
    return _folder, _max_bytes


def size() -> int:
    """Return the bytes in use, counting whole disk blocks."""
    return sum(charge for _, charge, _ in _files())


def clear() -> int:
    """Empty the cache, and return how many bytes that freed."""
    if not _folder:
        return 0
    with _ledger() as ledger:
        freed = size()
        shutil.rmtree(f"{_folder}/objects", ignore_errors=True)
        _record(ledger, size())
    return freed


def trim() -> None:
    """Count again, and apply a limit that is lower than the last run's."""
    with suppress(OSError), _ledger() as ledger:
        _record(ledger, _evict(_max_bytes))


def pieces(key: str) -> list[CachedRange]:
    """Return an object's cached ranges in order of their starts. They may overlap."""
    if not _max_bytes:
        return []
    found = []
    folder = f"{_folder}/objects/{key}"
    with suppress(OSError):
        for name in os.listdir(folder):
            parts = name.split("-")
            if len(parts) == 3 and parts[0].isdecimal() and parts[1].isdecimal():
                found.append(CachedRange(int(parts[0]), int(parts[1]), f"{folder}/{name}"))
    return sorted(found)


def read(piece: CachedRange, start: int, end: int) -> bytes | None:
    """Return None if the piece is gone or damaged."""
    try:
        descriptor = os.open(piece.file, os.O_RDONLY)
        try:
            status = os.fstat(descriptor)
            if (now := time.time_ns()) - status.st_atime_ns > _TOUCH_NS:
                os.utime(descriptor, ns=(now, status.st_mtime_ns))
            state = status.st_ino, status.st_size, status.st_mtime_ns
            with _verified_lock:
                is_verified = _verified.get(piece.file) == state
            if is_verified:
                data = os.pread(descriptor, end - start, start - piece.start)
                return data if len(data) == end - start else None
            data = os.pread(descriptor, status.st_size, 0)
        finally:
            os.close(descriptor)
        if not piece.file.endswith("/" + _name(piece.start, data)):
            os.unlink(piece.file)
            return None
    except OSError:
        return None
    with _verified_lock:
        _verified[piece.file] = state
    return data[start - piece.start : end - piece.start]


def write(key: str, start: int, data: bytes) -> None:
    """Do nothing if the range is too large for the cache, or the disk is nearly full."""
    charge = _charge(len(data))
    if not data or charge > _max_bytes * _KEPT:
        return
    folder = f"{_folder}/objects/{key}"
    name = _name(start, data)
    with suppress(OSError), _ledger() as ledger:
        if shutil.disk_usage(_folder).free < RESERVED_DISK_BYTES + charge:
            return
        recorded = os.pread(ledger, 9, 0)
        used = int.from_bytes(recorded) if len(recorded) == 8 else _max_bytes
        if used + charge > _max_bytes:
            used = _evict(int(_max_bytes * _KEPT) - charge)
        _record(ledger, used + charge)
        os.makedirs(folder, exist_ok=True)
        Path(_folder, "incoming").write_bytes(data)
        os.replace(f"{_folder}/incoming", f"{folder}/{name}")


def _name(start: int, data: bytes) -> str:
    return f"{start}-{start + len(data)}-{zlib.crc32(data):08x}"


def _charge(length: int) -> int:
    return -(-length // _BLOCK) * _BLOCK


@contextmanager
def _ledger() -> Iterator[int]:
    """Take the writers' lock. Its file holds an upper bound on the bytes in use."""
    os.makedirs(_folder, mode=0o700, exist_ok=True)
    descriptor = os.open(f"{_folder}/ledger", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def _record(ledger: int, used: int) -> None:
    os.pwrite(ledger, used.to_bytes(8), 0)
    os.ftruncate(ledger, 8)


def _files() -> Iterator[tuple[int, int, str]]:
    """Yield each file's time of last use, bytes and path."""
    if not _folder:
        return
    for folder, _, names in os.walk(f"{_folder}/objects"):
        for name in names:
            with suppress(OSError):
                status = os.stat(path := f"{folder}/{name}")
                yield status.st_atime_ns, _charge(status.st_size), path


def _evict(target: int) -> int:
    """Remove the least recently used files, and return how many bytes remain."""
    files = sorted(_files(), reverse=True)
    used = sum(charge for _, charge, _ in files)
    while files and used > target:
        _, charge, path = files.pop()
        used -= charge
        with suppress(OSError):
            os.unlink(path)
            os.rmdir(os.path.dirname(path))
    return used
