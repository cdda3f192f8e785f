"""The filesystem through which a survey reads its remote file, by way of the cache."""

from pgmoor.errors import SqlError
from pgmoor.storage.files import RangeFile
from pgmoor.storage.filesystem import EnginePaths
from pgmoor.storage.remote import resolve


class OneFile(EnginePaths):
    def __init__(self, engine_path: str, failures: list[SqlError]) -> None:
        super().__init__()
        self._store, self._object = resolve(engine_path)
        self._failures = failures  # DuckDB would pass on only their text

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
