"""This module reads files on the server's own disk."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.store import MAX_WHOLE_BYTES, Object, Store

_IDENTITY = re.compile(r"(\d+)-(\d+)--?\d+--?\d+")  # as `describe` makes it


@contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        states = {FileNotFoundError: SqlState.UNDEFINED_FILE, PermissionError: SqlState.INSUFFICIENT_PRIVILEGE}
        message = f'could not read "{error.filename}": {error.strerror}'
        hint = "It must exist, and the operating-system user that runs pgmoor must be able to read it."
        raise SqlError(states.get(type(error), SqlState.IO_ERROR), message, hint) from error


def describe(file: str, path: str) -> Object | None:
    """Return None unless a regular file is there: opening a pipe would hang."""
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    identity = f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    return Object(path, status.st_size, identity, status.st_mtime) if stat.S_ISREG(status.st_mode) else None


def require_unchanged(file: str, identity: str, may_grow: bool) -> None:
    """An identity that does not come from a listing stands for a name that is never used again."""
    if not (old := _IDENTITY.fullmatch(identity)):
        return
    with file_errors():
        found = describe(file, "")
    if found and found.identity == identity:
        return
    if not (found and may_grow and found.identity.startswith(f"{old[1]}-") and found.size > int(old[2])):
        hint = "Restore the file, or run the statement again if the table was being rewritten."
        raise SqlError(SqlState.UNDEFINED_FILE, f'the file "{file}" has been replaced or removed', hint)


class LocalStore(Store):
    def url(self, path: str) -> str:
        return self.location.confine(super().url(path))

    def children(self) -> tuple[Sequence[Object], Sequence[str]]:
        folder = self.url("")
        with file_errors():
            names = os.listdir(folder) if os.path.isdir(folder) else []
            paths = {name: os.path.join(folder, name) for name in names}
            paths = {name: path for name, path in paths.items() if self.location.encloses(path)}
            files = [describe(path, name) for name, path in paths.items() if os.path.isfile(path)]
            return [*filter(None, files)], [name for name, path in paths.items() if os.path.isdir(path)]

    def get(self, path: str, limit: int = MAX_WHOLE_BYTES) -> bytes | None:
        if (found := self.head(path)) is None:
            return None
        self._check_size(path, found.size, limit)
        with file_errors(), open(self.url(path), "rb") as file:
            return file.read(limit)

    def head(self, path: str) -> Object | None:
        with file_errors():
            return describe(self.url(path), path)

    def read_range(self, object: Object, start: int, end: int) -> bytes:
        with file_errors(), open(self.url(object.path), "rb") as file:
            return os.pread(file.fileno(), max(min(end, object.size) - start, 0), start)

    def engine_path(self, path: str, size: int, identity: str) -> str:
        self.location.check(path)
        return f"{self.location.path}/{path}" if path else self.location.url

    def list(self, prefix: str = "", recursive: bool = True) -> Sequence[Object]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        files = []
        with file_errors():
            for folder, _, names in os.walk(self.url(prefix), onerror=fail):
                files += [os.path.join(folder, name) for name in names]
                if not recursive:
                    break
            return sorted(filter(None, (describe(file, os.path.relpath(file, self.location.url)) for file in files)))
