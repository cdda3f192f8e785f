"""The filesystem through which a survey reads its remote file, by way of the cache."""

from datetime import UTC, datetime

from fsspec import AbstractFileSystem

from pgmoor.errors import SqlError
from pgmoor.storage.files import RangeFile
from pgmoor.storage.remote import SCHEME, resolve


class OneFile(AbstractFileSystem):  # type: ignore[misc]
    protocol = SCHEME
    cachable = False

    def __init__(self, engine_path: str, failures: list[SqlError]) -> None:
        super().__init__()
        self._store, self._object = resolve(engine_path)
        self._failures = failures  # DuckDB would pass on only their text

    def glob(self, path: str) -> list[str]:
        return [path]

    def unstrip_protocol(self, path: str) -> str:
        return path

    def isfile(self, path: str) -> bool:
        return True

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def size(self, path: str) -> int:
        return self._object.size

    def open(self, path: str, mode: str = "rb") -> RangeFile:
        return RangeFile(self._object.size, self._read)

    def _read(self, start: int, end: int) -> bytes:
        try:
            return self._store.read_range(self._object, start, end)
        except SqlError as error:
            self._failures.append(error)
            raise
