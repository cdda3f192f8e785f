"""A `Destination` changes the files at a location. Paths are relative to it, and "" is the location itself."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from obstore.exceptions import AlreadyExistsError

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.clients import connect, connect_to_delete
from pgmoor.storage.failures import explained
from pgmoor.storage.locations import Location
from pgmoor.storage.opening import store_for
from pgmoor.storage.store import Object

_CONDITIONAL_BYTES: Final = 64 << 20  # a conditional upload is one request, held in memory
_OS_STATES: Final = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), SqlState.DISK_FULL),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), SqlState.INSUFFICIENT_PRIVILEGE),
}


@contextmanager
def writing(location: Location) -> Iterator[None]:
    """Explain the failures of the server's own disk, which holds the spool and perhaps the location."""
    try:
        yield
    except OSError as error:
        message = f'could not write "{error.filename or location.url}": {error.strerror or error}'
        hint = "Check the path, the free space, and that the operating-system user that runs pgmoor may write there."
        raise SqlError(_OS_STATES.get(error.errno or 0, SqlState.IO_ERROR), message, hint) from error


def is_unanswered(error: Exception) -> bool:
    """Return whether the request may have taken effect, or still may. A refusal is an answer."""
    if isinstance(error, SqlError):
        return error.sqlstate == SqlState.IO_ERROR
    return not isinstance(error, OSError)


class Destination:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.store = store_for(location)
        self.uncommitted: list[str] = []

    def paths(self, folder: str = "") -> list[str]:
        return [each.path for each in self.store.list(folder)]

    def file(self) -> Object | None:
        """Return the location itself, if it is one. Azure shows a folder as an empty object."""
        found = None if self.location.url.endswith("/") else self.store.head("")
        return found if found and (self.location.is_local or found.size) else None

    def add(self, file: Path, path: str) -> None:
        """Move a spooled file to a path that nobody else uses. It is removed again, unless kept."""
        self.uncommitted.append(path)
        self.place(file, path, replace=True)

    def mark(self, path: str, data: bytes) -> None:
        """Act as `add`, for a marker."""
        self.uncommitted.append(path)
        self.put(path, data, replace=True)

    def keep(self) -> list[str]:
        """From here on a commit may name the added files, even one that seems to fail. Return their paths."""
        kept, self.uncommitted = self.uncommitted, []
        return kept

    def discard_uncommitted(self) -> bool:
        """Delete the added files, and return False if some are left."""
        with suppress(SqlError, OSError):  # the error that led here matters more
            while self.uncommitted:
                self.delete(self.uncommitted[-1])
                self.uncommitted.pop()
        return not self.uncommitted

    def place(self, file: Path, path: str, replace: bool) -> bool:
        """Show readers all of the file or none. Return False if something is there that must not be replaced."""
        if self.location.is_local:
            with self._draft(path) as draft:
                shutil.move(file, draft)
                return self._publish(draft, path, replace)
        if not replace and file.stat().st_size <= _CONDITIONAL_BYTES:
            return self.put(path, file.read_bytes(), replace)
        if not replace and self.store.head(path):
            return False
        with self._requesting(path) as key:
            self._client.put(key, file, chunk_size=16 << 20, max_concurrency=4)
        file.unlink()
        return True

    def put(self, path: str, data: bytes, replace: bool) -> bool:
        """Act as `place`. Of two writers that race for a path without `replace`, exactly one gets it."""
        if self.location.is_local:
            with self._draft(path) as draft:
                draft.write_bytes(data)
                return self._publish(draft, path, replace)
        with self._requesting(path) as key, suppress(AlreadyExistsError):
            self._client.put(key, data, mode="overwrite" if replace else "create", use_multipart=False)
            return True
        return False  # or a retry has met its own first attempt, whose answer was lost

    def rename(self, old: str, new: str) -> None:
        self.uncommitted.append(new)
        if self.location.is_local:
            self._file(new).parent.mkdir(parents=True, exist_ok=True)
            self._file(old).rename(self._file(new))
            _sync(self._file(new).parent)
        else:
            with self._reading_back(new, exists=True), self._requesting(new) as key:
                self._client.copy(self.location.child(old).path, key)
        self.delete(old)

    def delete(self, path: str) -> None:
        if not self.location.is_local:
            with suppress(FileNotFoundError), self._reading_back(path, exists=False), self._requesting(path) as key:
                self._deleter.delete(key)
            return
        self._file(path).unlink(missing_ok=True)
        with suppress(OSError):  # at the first folder that is not empty
            for folder in Path(path).parents[:-1]:
                self._file(str(folder)).rmdir()

    @contextmanager
    def _reading_back(self, path: str, exists: bool) -> Iterator[None]:
        try:
            yield
        except SqlError as error:
            if not is_unanswered(error) or (self.store.head(path) is not None) != exists:
                raise

    @cached_property
    def _client(self) -> Any:
        return connect(self.location)

    @cached_property
    def _deleter(self) -> Any:
        return connect_to_delete(self.location)

    @contextmanager
    def _requesting(self, path: str) -> Iterator[str]:
        try:
            with explained(self.location, path):
                yield self.location.child(path).path
        except SqlError as error:
            denied = error.sqlstate == SqlState.INSUFFICIENT_PRIVILEGE
            hint = "Give keys in CONNECTION that may list, read, write and delete there." if denied else error.hint
            message = error.message.replace("could not read", "could not write", 1)
            raise SqlError(error.sqlstate, message, hint, error.detail) from None

    def _file(self, path: str) -> Path:
        return Path(self.store.url(path))

    @contextmanager
    def _draft(self, path: str) -> Iterator[Path]:
        """Yield a hidden name beside the file, and so on the same file system."""
        draft = self._file(path).with_name(f".pgmoor-{uuid.uuid4().hex}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _publish(self, draft: Path, path: str, replace: bool) -> bool:
        _sync(draft)
        try:
            (os.replace if replace else os.link)(draft, self._file(path))
        except FileExistsError:
            return False
        _sync(draft.parent)
        return True


def _sync(path: Path) -> None:
    """The rows may be deleted from PostgreSQL next, so they must outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
