"""This module reads a Parquet file, folder or glob as a table."""

from collections.abc import Sequence
from dataclasses import replace

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.isolation import isolated
from pgmoor.lake.parquet.footer import BadFile, Footer, read_footer, unreadable
from pgmoor.lake.plain.folder import Contents, FolderTable, check_name
from pgmoor.lake.plain.listing import ListedFile
from pgmoor.storage.files import is_remote, open_input, shown
from pgmoor.storage.store import batched, in_parallel

SUFFIXES = (".parquet", ".parq", ".pq")

_FILES_AT_ONCE = 512
# These come from the file's content, so reading it again is of no use until it changes.
FILE_FAULTS = (SqlState.DATA_CORRUPTED, SqlState.PROGRAM_LIMIT_EXCEEDED, SqlState.FEATURE_NOT_SUPPORTED)

_Outcome = Footer | SqlError | None


class ParquetTable(FolderTable[Footer | BadFile]):
    kind = "Parquet"

    def _examine(self, entries: list[ListedFile]) -> Sequence[Footer | BadFile | None]:
        found: list[Footer | BadFile | None] = []
        for batch in batched(entries, _FILES_AT_ONCE):
            outcomes = _read_isolated([entry.path for entry in batch], self.location.url)
            for entry, outcome in zip(batch, outcomes, strict=True):
                if not isinstance(outcome, SqlError):
                    found.append(outcome)
                elif outcome.sqlstate in FILE_FAULTS:
                    found.append(BadFile(outcome, is_partitioned="/" in self._listing.relative(entry)))
                else:
                    raise outcome
        return found

    def _contents(self, found: list[Footer | BadFile]) -> Sequence[Contents]:
        """A bad file stays in the table if a filter on its partition can spare a query from reading it."""
        bad = [each for each in found if isinstance(each, BadFile)]
        for each in bad:
            if not each.is_partitioned or len(bad) == len(found):
                raise SqlError(*each.problem.args)
        return [
            Contents(1, (), (), each)
            if isinstance(each, BadFile)
            else Contents(each.rows, each.fields, each.statistics)
            for each in found
        ]


def _read_isolated(paths: list[str], url: str, has_crashed: bool = False) -> list[_Outcome]:
    """A file is blamed for a worker's death only if it was alone there, and the death was not the first."""
    try:
        return isolated(_read_all, paths, url)
    except SqlError as error:
        if error.sqlstate != SqlState.SYSTEM_ERROR:
            raise
    if len(paths) == 1 and has_crashed:
        return [unreadable(paths[0], "Reading its footer crashed the query engine's process.")]
    middle = len(paths) // 2
    halves = [half for half in (paths[:middle], paths[middle:]) if half]
    return [outcome for half in halves for outcome in _read_isolated(half, url, has_crashed=True)]


def _read_all(paths: list[str], url: str) -> list[_Outcome]:
    def read(path: str) -> _Outcome:
        try:
            return _read(path, url)
        except SqlError as error:
            return SqlError(*error.args)  # without the frames, which hold the footer

    outcomes = in_parallel(read, paths) if is_remote(paths[0]) else [*map(read, paths)]
    # Files that are alike share their fields, which are then pickled once.
    shared = {each.fields: each.fields for each in outcomes if isinstance(each, Footer)}
    return [replace(each, fields=shared[each.fields]) if isinstance(each, Footer) else each for each in outcomes]


def _read(path: str, url: str) -> Footer | None:
    """Hive's files have no suffix, and a folder may hold a README: their first bytes tell them apart."""
    name = shown(path)
    if name != url and not name.lower().endswith(SUFFIXES):
        with open_input(path) as file:
            if file.read(4) not in (b"PAR1", b"PARE"):
                return None
    check_name(path)
    return read_footer(path)
