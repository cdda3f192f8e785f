"""The home folder is where a server and its clients find each other.

Every claim is an flock, which the kernel drops with its process, so nothing here goes stale.
Clients import this module too: it must stay light.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, NamedTuple, TextIO

from pgmoor.errors import SqlError, SqlState

LINGER_SECONDS: Final = 300
_CLAIM_SECONDS: Final = 120  # for another server to finish starting or stopping


class Published(NamedTuple):
    url: str
    pid: int
    on_demand: bool  # started by a client, and stops when nobody needs it


def default_home() -> Path:
    if chosen := os.environ.get("PGMOOR_HOME"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_data_path("pgmoor")


def try_lock(file: TextIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.postgres = self.path / "postgres"
        self.log = self.path / "server.log"
        self._address = self.path / "server.json"
        self._port = self.path / "port"
        self._linger = self.path / "linger"
        with self._usable():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def open(self, name: str, mode: str = "a") -> TextIO:
        """Open a file that only this user can read."""
        with self._usable():
            flags = os.O_RDWR | os.O_CREAT | (os.O_TRUNC if mode == "w" else os.O_APPEND)
            return os.fdopen(os.open(self.path / name, flags, 0o600), "w")

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Become this folder's server. Yield False if another one is already up."""
        deadline = time.monotonic() + _CLAIM_SECONDS
        with self.open("server.lock") as lock:
            owned = try_lock(lock, fcntl.LOCK_EX)
            while not owned and not self.published():
                if time.monotonic() > deadline:
                    message = f'another server holds the home folder "{self.path}" but is not ready'
                    raise SqlError(SqlState.OBJECT_IN_USE, message, "Wait for it, or choose another with --home.")
                time.sleep(0.02)
                owned = try_lock(lock, fcntl.LOCK_EX)
            yield owned

    @contextmanager
    def publish(self, server: Published, port: int) -> Iterator[None]:
        self._port.write_text(str(port))
        with self.open("server.draft", "w") as file:
            json.dump(server._asdict(), file)
            file.flush()
            fcntl.flock(file, fcntl.LOCK_EX)  # tells a live address from one that a crash left
            (self.path / "server.draft").replace(self._address)
            try:
                yield
            finally:
                self._address.unlink(missing_ok=True)
                self._linger.unlink(missing_ok=True)

    def published(self) -> Published | None:
        with self._usable(), suppress(FileNotFoundError), open(self._address) as file:
            return None if try_lock(file, fcntl.LOCK_SH) else Published(**json.load(file))
        return None

    def wait_for_stop(self, server: Published) -> None:
        with self.open("server.lock") as lock:
            while not try_lock(lock, fcntl.LOCK_SH) and self.published() in (None, server):
                time.sleep(0.02)

    def last_port(self) -> int | None:
        text = self._port.read_text() if self._port.exists() else ""
        return int(text) if text.isdecimal() else None

    def linger(self) -> None:
        """Keep an on-demand server up for the next LINGER_SECONDS."""
        self._linger.touch()

    def lingering(self) -> bool:
        try:
            return time.time() - self._linger.stat().st_mtime < LINGER_SECONDS
        except FileNotFoundError:
            return False

    @contextmanager
    def _usable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f'cannot use "{self.path}" as the home folder: {error.strerror}'
            raise SqlError(SqlState.IO_ERROR, message, "Choose a folder that you can write to.") from error
