"""A client holds on to a home folder's server by a shared flock, for as long as it needs the server."""

import fcntl
import json
import subprocess
import sys
import threading
import time
from typing import Final

from pgmoor.errors import SqlError, SqlState
from pgmoor.server.home import Home, Published, try_lock

CLIENTS_LOCK: Final = "clients.lock"


class Lease:
    """A `Lease` joins the folder's server, or starts one that lasts until its last lease and connection are gone."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._reaper: threading.Thread | None = None
        self._lock = home.open(CLIENTS_LOCK)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_SH)  # waits out a server that is stopping
            self.server = home.published() or self._start()
        except BaseException:
            self._lock.close()
            raise

    def release(self) -> None:
        """The last lease waits for an on-demand server to stop, so that the folder can be moved or deleted."""
        if self._lock.closed:
            return
        with self._lock:
            while self.server.on_demand and not self.home.lingering() and try_lock(self._lock, fcntl.LOCK_EX):
                if self.home.published() != self.server:
                    if self._reaper:
                        self._reaper.join(10)
                    break
                fcntl.flock(self._lock, fcntl.LOCK_UN)
                time.sleep(0.01)
                fcntl.flock(self._lock, fcntl.LOCK_SH)
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # a forked child may still have the file open

    def _start(self) -> Published:
        with self.home.open("start.lock") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if server := self.home.published():
                return server
            with self.home.open(self.home.log.name, "w") as log:
                daemon = subprocess.Popen(
                    [sys.executable, "-P", "-m", "pgmoor.server.daemon", self.home.path],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                )
            self._reaper = threading.Thread(target=daemon.wait, name="pgmoor-reaper", daemon=True)
            self._reaper.start()
            assert daemon.stdout
            with daemon.stdout:
                if failure := daemon.stdout.read():
                    raise SqlError(*json.loads(failure))
            if server := self.home.published():
                return server
        raise SqlError(SqlState.SYSTEM_ERROR, "the server did not start", f'Its log is "{self.home.log}".')
