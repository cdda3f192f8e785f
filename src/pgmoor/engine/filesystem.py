"""The filesystem through which DuckDB reads remote files. It can neither list nor write."""

from datetime import UTC, datetime

from fsspec import AbstractFileSystem

from pgmoor.storage.files import RangeFile
from pgmoor.storage.reader import Reader
from pgmoor.storage.remote import SCHEME

_MODIFIED = datetime(2000, 1, 1, tzinfo=UTC)  # a path names one version, which never changes


class RemoteFiles(AbstractFileSystem):  # type: ignore[misc]
    protocol = SCHEME
    cachable = False
    reader: Reader  # the current job's

    def glob(self, path: str) -> list[str]:
        return [path]

    def unstrip_protocol(self, path: str) -> str:
        return path

    def isfile(self, path: str) -> bool:
        return True

    def modified(self, path: str) -> datetime:
        return _MODIFIED

    def size(self, path: str) -> int:
        return self.reader.size(path)

    def open(self, path: str, mode: str = "rb") -> RangeFile:
        return self.reader.open(path)
