"""A Parquet file, folder or glob as a table."""

import hashlib
import os
import threading
from functools import partial

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.footer import Footer, read_footer
from pgmoor.lake.listing import Entry, Listing
from pgmoor.lake.merging import Fields, merge
from pgmoor.lake.snapshot import DataFile, Snapshot, Version
from pgmoor.storage.files import open_input, shown
from pgmoor.storage.locations import Location
from pgmoor.storage.store import in_parallel

_SUFFIXES = (".parquet", ".parq", ".pq")


class ParquetTable:
    """Footers are kept by file identity, so an unchanged table costs one listing."""

    def __init__(self, location: Location | str) -> None:
        self.location = location if isinstance(location, Location) else Location(location)
        self._listing = Listing(self.location)
        self._lock = threading.Lock()
        self._footers: dict[Entry, Footer | None] = {}
        self._latest: tuple[list[Entry], Snapshot] | None = None

    def snapshot(self, version: str | None = None) -> Snapshot:
        if version is not None:
            raise self._no_history()
        entries = self._listing.entries()
        with self._lock:
            if self._latest is None or self._latest[0] != entries:
                self._latest = entries, self._describe(entries)
            return self._latest[1]

    def history(self) -> list[Version]:
        raise self._no_history()

    def outlives(self, old: Snapshot) -> bool:
        return {(file.path, file.size, file.identity) for file in old.files} <= set(self._listing.entries())

    def _no_history(self) -> SqlError:
        message = "a table of plain Parquet files has no earlier versions"
        return SqlError(SqlState.WRONG_OBJECT_TYPE, message, "Snapshots and time travel need a Fuse table.")

    def _describe(self, entries: list[Entry]) -> Snapshot:
        known = self._footers = {each: self._footers[each] for each in entries if each in self._footers}
        new = [each for each in entries if each not in known]
        read = partial(map, self._footer) if self.location.is_local else partial(in_parallel, self._footer)
        known.update(zip(new, read(new), strict=True))
        footers = [(each, footer) for each in entries if (footer := known[each])]
        if not footers:
            raise SqlError(
                SqlState.UNDEFINED_FILE,
                f'there is no Parquet file at "{self.location.url}"',
                "Check the path." + " It is read on the machine where pgmoor runs." * self.location.is_local,
            )
        examples: dict[Fields, str] = {}
        for each, footer in footers:
            examples.setdefault(footer.fields, each.path)
        columns, layouts = merge({fields: shown(path) for fields, path in examples.items()})
        files = tuple(
            DataFile(each.path, each.identity, each.size, footer.rows, layouts[footer.fields], footer.statistics)
            for each, footer in footers
        )
        return Snapshot(columns, files, hashlib.sha256(ascii(entries).encode()).hexdigest()[:32], self._listing.root)

    def _footer(self, entry: Entry) -> Footer | None:
        """Hive's files have no suffix, and a folder may hold a README: their first bytes tell them apart."""
        name = shown(entry.path)
        if name != self.location.url and not name.lower().endswith(_SUFFIXES):
            with open_input(entry.path) as file:
                if file.read(4) not in (b"PAR1", b"PARE"):
                    return None
        _check_name(entry.path)
        return read_footer(entry.path)


def _check_name(path: str) -> None:
    """DuckDB takes UTF-8 only, and splits a pattern at backslashes."""
    printable = os.fsencode(path).decode(errors="replace")
    if printable != path or ("\\" in path and any(character in path for character in "*?[")):
        raise SqlError(
            SqlState.FEATURE_NOT_SUPPORTED,
            f'"{printable}" cannot be read under that name',
            "Rename it. A path must be UTF-8, and cannot hold both a backslash and one of * ? [.",
        )
