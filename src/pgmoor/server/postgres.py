"""The private PostgreSQL is one cluster in one folder, on loopback, that never outlives this process.

The caller sees to it that only one process at a time uses the folder.
"""

import logging
import os
import pwd
import secrets
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

import psutil

from pgmoor.errors import SqlError, SqlState
from pgmoor.server import binaries
from pgmoor.server.settings import LOOPBACK

log = logging.getLogger(__name__)

SUPERUSER: Final = "postgres"
_CTYPE: Final = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
_MB: Final = 1 << 20
_STATUS_LINE: Final = 7  # of postmaster.pid
_STOP_SECONDS: Final = 30  # for a server that was left behind to write its checkpoint


@dataclass(frozen=True)
class Postgres:
    url: str = field(repr=False)  # the superuser's
    binaries: binaries.Binaries
    process: subprocess.Popen[bytes]
    log: Path


@contextmanager
def private_postgres(folder: Path, options: Mapping[str, str] | None = None) -> Iterator[Postgres]:
    """Run the cluster in `folder`, making it first if need be. `options` are server settings for this run."""
    cluster = _Cluster(folder.absolute())
    cluster.end_survivors()
    if not cluster.data.exists():
        cluster.initialize()
    password = cluster.password.read_text()
    port = free_port()
    settings = {"listen_addresses": LOOPBACK, "port": str(port), "unix_socket_directories": "", **(options or {})}
    with cluster.started(settings) as process:
        url = f"postgresql://{SUPERUSER}:{password}@{LOOPBACK}:{settings['port']}/postgres"
        yield Postgres(url, cluster.binaries, process, cluster.log)


def free_port(*preferred: int) -> int:
    """Return the first of `preferred` that is free on loopback, else any free port."""
    for port in preferred:
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


class _Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / "data"
        self.password = folder / "password"
        self.log = folder / "log"
        self.binaries = binaries.find(int((self.data / "PG_VERSION").read_text()) if self.data.exists() else None)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.account = account_for(folder)

    def initialize(self) -> None:
        """Build the cluster aside and rename it, so that an interrupted first run leaves nothing half made."""
        log.info("creating a PostgreSQL %d cluster in %s", self.binaries.major, self.data)
        for abandoned in self.folder.glob("draft-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        draft = self.folder / f"draft-{secrets.token_hex(4)}"
        with open(self.password, "w") as file:
            os.fchmod(file.fileno(), 0o600)
            os.fchown(file.fileno(), self.folder.stat().st_uid, -1)
            file.write(secrets.token_hex(16))
            file.flush()
            os.fsync(file.fileno())
        login = [f"--username={SUPERUSER}", f"--pwfile={self.password}", "--auth=scram-sha-256"]
        locale = ["--encoding=UTF8", "--locale=C", f"--lc-ctype={_CTYPE}"]
        with self._spawn("initdb", f"--pgdata={draft}", "--no-instructions", *login, *locale) as initdb:
            if initdb.wait() != 0:
                raise self._failure("could not create the private PostgreSQL")
        with open(draft / "postgresql.conf", "a") as file:
            file.writelines(f"{name} = {value}\n" for name, value in _defaults().items())
        draft.rename(self.data)

    def end_survivors(self) -> None:
        """End what a killed run left: initdb, a stopping server, or backends that have not noticed its death.

        PostgreSQL would refuse to start beside them, and takes any process with the recorded id for a running server.
        """
        deadline = time.monotonic() + _STOP_SECONDS
        while survivors := self._processes():
            pid = self._lock_line(0)
            server = [each for each in survivors if str(each.pid) == pid and time.monotonic() < deadline]
            for process in server or survivors:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGINT if server else signal.SIGKILL)
            time.sleep(0.05)
        (self.data / "postmaster.pid").unlink(missing_ok=True)

    def _processes(self) -> list[psutil.Process]:
        found = []
        folder = self.folder.resolve()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if (name := process.name()) in ("postgres", "initdb"):
                    place = Path(process.cwd())
                    drafting = place.parent == folder and place.name.startswith("draft-")
                    if drafting or place == (folder if name == "initdb" else self.data.resolve()):
                        found.append(process)
        return found

    @contextmanager
    def started(self, settings: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
        server = self._spawn("postgres", "-D", str(self.data), *(f"--{k}={v}" for k, v in settings.items()))
        # The guard's input ends when this process does, even by SIGKILL. It then asks for a fast shutdown.
        script = f"read _; kill -s INT {server.pid}"
        with subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, start_new_session=True) as guard:
            try:
                while self._lock_line(_STATUS_LINE) != "ready":
                    if server.poll() is not None:
                        raise self._failure("the private PostgreSQL did not start")
                    time.sleep(0.005)
                yield server
            finally:
                server.send_signal(signal.SIGINT)
                guard.kill()
                server.wait()

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        if self.log.exists():
            self.log.replace(self.log.with_suffix(".previous"))
        with open(self.log, "ab") as output:
            return subprocess.Popen(
                [*self.account.prefix, self.binaries.folder / program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                # The user's PGHOST, PGDATA and the like are about some other server.
                env={name: value for name, value in os.environ.items() if not name.startswith("PG")} | {"LC_ALL": "C"},
                start_new_session=True,  # Ctrl-C is for pgmoor, which stops its parts in order
                **self.account.popen,
            )

    def _lock_line(self, number: int) -> str:
        try:
            return (self.data / "postmaster.pid").read_text(errors="replace").splitlines()[number].strip()
        except (FileNotFoundError, IndexError):
            return ""

    def _failure(self, message: str) -> SqlError:
        last_words = "\n".join(self.log.read_text(errors="replace").strip().splitlines()[-4:])
        return SqlError(SqlState.SYSTEM_ERROR, message, f'Its log is "{self.log}".', last_words)


def _defaults() -> dict[str, str]:
    """These are written once to postgresql.conf, so that ALTER SYSTEM overrides them."""
    memory = psutil.virtual_memory().total // _MB
    return {
        "shared_buffers": f"{min(max(memory // 16, 128), 512)}MB",  # the engine needs the larger share
        "effective_cache_size": f"{memory // 2}MB",
        "work_mem": "32MB",
        "maintenance_work_mem": "256MB",
        "max_wal_size": "2GB",
        "random_page_cost": "1.1",
        "dynamic_shared_memory_type": "mmap",  # a container's /dev/shm is often too small for a parallel join
        "jit": "off",  # lake-sized estimates would have nearly every plan compiled
        "log_min_messages": "fatal",  # query trees come at level LOG, literals included
        "log_min_error_statement": "panic",  # a statement may hold a secret
    }


@dataclass(frozen=True)
class Account:
    """An `Account` says who PostgreSQL runs as. It refuses root, so root needs another identity."""

    prefix: tuple[str, ...] = ()  # goes before the command
    popen: dict[str, Any] = field(default_factory=dict)


def account_for(folder: Path) -> Account:
    """Return an identity that may use `folder`, which changes hands if that is the only way."""
    if os.geteuid() != 0:
        return Account()
    if folder.stat().st_uid == 0:
        # In a user namespace the files stay root's, so the folder may sit under a private one such as /root.
        nobody = pwd.getpwnam("nobody")
        prefix = ("unshare", "--user", f"--map-user={nobody.pw_uid}", f"--map-group={nobody.pw_gid}")
        if shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return Account(prefix)
        _hand_over(folder, nobody)
    owner = folder.stat()
    return Account(popen=_switch(owner.st_uid, owner.st_gid))


def _switch(user: int, group: int) -> dict[str, Any]:
    return {"user": user, "group": group, "extra_groups": []}


def _hand_over(folder: Path, user: pwd.struct_passwd) -> None:
    home = folder.parent
    if subprocess.run(["test", "-x", home.parent], **_switch(user.pw_uid, user.pw_gid)).returncode != 0:
        message = f'PostgreSQL does not run as root, and the user "{user.pw_name}" cannot reach "{home}"'
        hint = "Run pgmoor as an ordinary user, or choose a home folder such as /var/lib/pgmoor."
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, hint)
    home.chmod(home.stat().st_mode | stat.S_IXOTH)
    for path in [*folder.rglob("*"), folder]:  # the folder last: its owner marks the handover as done
        os.lchown(path, user.pw_uid, user.pw_gid)
