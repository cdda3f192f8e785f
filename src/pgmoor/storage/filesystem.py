"""This module answers what DuckDB asks of a filesystem besides bytes. An engine path names one version of one file."""

from datetime import UTC, datetime

from fsspec import AbstractFileSystem

from pgmoor.storage.remote import SCHEME


class EnginePaths(AbstractFileSystem):  # type: ignore[misc]
    """Subclasses give `size` and `open`. It can neither list nor write."""

    protocol = SCHEME
    cachable = False

    def glob(self, path: str) -> list[str]:
        return [path]

    def unstrip_protocol(self, path: str) -> str:
        return path

    def isfile(self, path: str) -> bool:
        return True

    def modified(self, path: str) -> datetime:
        return datetime(2000, 1, 1, tzinfo=UTC)
