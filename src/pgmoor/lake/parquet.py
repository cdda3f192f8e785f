"""A Parquet file, folder or glob as a table."""

import hashlib
import os
import threading

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.footer import Footer, read_footer
from pgmoor.lake.listing import Entry, entry, list_files
from pgmoor.lake.merging import Fields, merge
from pgmoor.lake.snapshot import DataFile, Snapshot

_SUFFIXES = (".parquet", ".parq", ".pq")


class ParquetTable:
    """Footers are kept by file identity, so an unchanged table costs one stat for each file."""

    def __init__(self, location: str) -> None:
        self.location = location  # an absolute path or glob
        self._lock = threading.Lock()
        self._footers: dict[Entry, Footer | None] = {}
        self._latest: tuple[list[Entry], Snapshot] | None = None

    def snapshot(self) -> Snapshot:
        try:
            entries = list_files(self.location)
            with self._lock:
                if self._latest is None or self._latest[0] != entries:
                    self._latest = entries, self._describe(entries)
                return self._latest[1]
        except OSError as error:
            raise _file_error(error) from error

    def outlives(self, old: Snapshot) -> bool:
        try:
            return all(entry(file.path) == (file.path, file.size, file.identity) for file in old.files)
        except OSError as error:
            raise _file_error(error) from error

    def _describe(self, entries: list[Entry]) -> Snapshot:
        known = self._footers = {each: self._footers[each] for each in entries if each in self._footers}
        for each in entries:
            if each not in known:
                known[each] = read_footer(each.path) if self._is_data(each.path) else None
        footers = [(each, footer) for each in entries if (footer := known[each])]
        if not footers:
            raise SqlError(
                SqlState.UNDEFINED_FILE,
                f'there is no Parquet file at "{self.location}"',
                "Check the path. It is read on the machine where pgmoor runs.",
            )
        examples: dict[Fields, str] = {}
        for each, footer in footers:
            examples.setdefault(footer.fields, each.path)
        columns, layouts = merge(examples)
        files = tuple(
            DataFile(each.path, each.identity, each.size, footer.rows, layouts[footer.fields], footer.statistics)
            for each, footer in footers
        )
        return Snapshot(columns, files, hashlib.sha256(ascii(entries).encode()).hexdigest()[:32])

    def _is_data(self, path: str) -> bool:
        """Hive's files have no suffix, and a folder may hold a README: their first bytes tell them apart."""
        if path != self.location and not path.lower().endswith(_SUFFIXES):
            with open(path, "rb") as file:
                if file.read(4) not in (b"PAR1", b"PARE"):
                    return False
        _check_name(path)
        return True


def _check_name(path: str) -> None:
    """DuckDB takes UTF-8 only, and splits a pattern at backslashes."""
    printable = os.fsencode(path).decode(errors="replace")
    if printable != path or ("\\" in path and any(character in path for character in "*?[")):
        raise SqlError(
            SqlState.FEATURE_NOT_SUPPORTED,
            f'"{printable}" cannot be read under that name',
            "Rename it. A path must be UTF-8, and cannot hold both a backslash and one of * ? [.",
        )


def _file_error(error: OSError) -> SqlError:
    states = {FileNotFoundError: SqlState.UNDEFINED_FILE, PermissionError: SqlState.INSUFFICIENT_PRIVILEGE}
    return SqlError(
        states.get(type(error), SqlState.IO_ERROR),
        f'could not read "{error.filename}": {error.strerror}',
        "The operating-system user that runs pgmoor must be able to read it.",
    )
