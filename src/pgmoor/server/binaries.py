"""This module finds PostgreSQL's programs: the machine's own, else conda-forge's build in the user's cache."""

import asyncio
import fcntl
import glob
import importlib.util
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import platformdirs

from pgmoor.errors import SqlError, SqlState

log = logging.getLogger(__name__)

MAJORS: Final = range(15, 20)
_FETCHED_MAJOR: Final = 18  # the newest that conda-forge has
OVERRIDE: Final = "PGMOOR_POSTGRES_BIN"
_LAYOUTS: Final = (
    "/usr/lib/postgresql/*/bin",  # Debian, Ubuntu
    "/usr/pgsql-*/bin",  # Red Hat with PostgreSQL's own packages
    "/usr/libexec/postgresql*",  # Alpine
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)
_INSTALL_COMMANDS: Final = {
    "apt-get": "sudo apt-get install postgresql",
    "dnf": "sudo dnf install postgresql-server postgresql-contrib",
    "apk": "sudo apk add postgresql postgresql-contrib",
    "pacman": "sudo pacman -S postgresql",
    "brew": "brew install postgresql@18",
}


@dataclass(frozen=True)
class Binaries:
    folder: Path
    major: int


def find(major: int | None = None) -> Binaries:
    """Find the programs of any supported version, or of the one that wrote an existing data folder."""
    if override := os.environ.get(OVERRIDE):
        chosen = _inspect(Path(override).absolute())
        if chosen is None or major not in (None, chosen.major):
            hint = f"Point {OVERRIDE} at the folder that holds postgres and initdb, or unset it."
            raise _missing(major, hint, f'{OVERRIDE} is "{override}".')
        return chosen
    for folder in _candidates():
        if (found := _inspect(folder)) and major in (None, found.major):
            return found
    return _fetch(major)


def _candidates() -> Iterator[Path]:
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent
    for layout in _LAYOUTS:
        yield from map(Path, sorted(glob.glob(layout), reverse=True))
    yield from (mark.parent / "bin" for mark in sorted(_cache().glob("*/complete"), reverse=True))


def _inspect(folder: Path) -> Binaries | None:
    if not all(os.access(folder / name, os.X_OK) for name in ("postgres", "initdb")):
        return None
    banner = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True).stdout
    version = re.search(r"\(PostgreSQL\) (\d+)", banner)
    return Binaries(folder, int(version[1])) if version and int(version[1]) in MAJORS else None


def _cache() -> Path:
    return platformdirs.user_cache_path("pgmoor") / "postgresql"


def _fetch(major: int | None) -> Binaries:
    if importlib.util.find_spec("rattler") is None:
        raise _missing(major, _install_hint(major), "With the extra pgmoor[postgres], pgmoor fetches one by itself.")
    import rattler

    wanted = major or _FETCHED_MAJOR
    prefix = _cache() / str(wanted)

    async def install() -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [f"postgresql {wanted}.*"], virtual_packages=machine)
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    # A conda prefix cannot be renamed into place, so a mark says that it is whole.
    _cache().mkdir(parents=True, exist_ok=True)
    with open(_cache() / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            log.info("fetching PostgreSQL %d from conda-forge into %s", wanted, prefix)
            try:
                asyncio.run(install())
            except Exception as error:  # rattler's exceptions share no base class
                raise _missing(major, _install_hint(major), f"Fetching it from conda-forge failed: {error}") from error
            (prefix / "complete").touch()
    return Binaries(prefix / "bin", wanted)


def _install_hint(major: int | None) -> str:
    if major:
        return f"Install PostgreSQL {major}, or use a new home folder."
    for manager, command in _INSTALL_COMMANDS.items():
        if shutil.which(manager):
            return f"Install it with: {command}"
    return f"Install it, and set {OVERRIDE} to the folder that holds postgres and initdb."


def _missing(major: int | None, hint: str, detail: str) -> SqlError:
    if major:
        message = f"this home folder's data needs PostgreSQL {major}, which was not found"
    else:
        message = f"no PostgreSQL {MAJORS[0]} to {MAJORS[-1]} was found"
    return SqlError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint, detail)


if __name__ == "__main__":  # for the Makefile
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        print(find().folder)
    except SqlError as failure:
        raise SystemExit(str(failure)) from None
