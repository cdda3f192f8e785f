"""A Parquet file, folder or glob as a table."""

from collections.abc import Sequence

from pgmoor.lake.folder import Contents, FolderTable, check_name
from pgmoor.lake.footer import Footer, read_footer
from pgmoor.lake.listing import Entry
from pgmoor.storage.files import open_input, shown
from pgmoor.storage.store import in_parallel

SUFFIXES = (".parquet", ".parq", ".pq")


class ParquetTable(FolderTable[Footer]):
    kind = "Parquet"

    def _examine(self, entries: list[Entry]) -> Sequence[Footer | None]:
        return [*map(self._footer, entries)] if self.location.is_local else in_parallel(self._footer, entries)

    def _contents(self, found: list[Footer]) -> Sequence[Contents]:
        return [Contents(footer.rows, footer.fields, footer.statistics) for footer in found]

    def _footer(self, entry: Entry) -> Footer | None:
        """Hive's files have no suffix, and a folder may hold a README: their first bytes tell them apart."""
        name = shown(entry.path)
        if name != self.location.url and not name.lower().endswith(SUFFIXES):
            with open_input(entry.path) as file:
                if file.read(4) not in (b"PAR1", b"PARE"):
                    return None
        check_name(entry.path)
        return read_footer(entry.path)
