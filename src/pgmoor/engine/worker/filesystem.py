"""DuckDB reads remote files through this filesystem."""

from pgmoor.storage.files import RangeFile
from pgmoor.storage.filesystem import EnginePaths
from pgmoor.storage.reader import FileReader


class RemoteFiles(EnginePaths):
    reader: FileReader  # the current job's

    def size(self, path: str) -> int:
        return self.reader.size(path)

    def open(self, path: str, mode: str = "rb") -> RangeFile:
        return self.reader.open(path)
