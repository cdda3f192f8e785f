"""This module writes Parquet and CSV with no table format: one file, or a folder of them with hive partitions."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq

from pgmoor.errors import SqlError, SqlState
from pgmoor.export import columns
from pgmoor.export.destination import Destination, is_unanswered
from pgmoor.export.files import csv_header
from pgmoor.export.job import ExportJob, Partition, conflict, outcome_unknown
from pgmoor.export.target import ExportTarget, Key, WrittenFile
from pgmoor.lake.plain import commits
from pgmoor.storage.store import Object

_NULL: Final = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME: Final = 255
_EXTENSIONS: Final = {"parquet": (".parquet", ".parq", ".pq"), "csv": (".csv", ".tsv")}
_TAIL_BYTES: Final = 64 << 10


def open_target(job: ExportJob) -> ExportTarget:
    one_file = job.location.url.lower().endswith(_EXTENSIONS[job.options.format]) and not job.options.partition_by
    return OneFile(job) if one_file and not _is_folder(Destination(job.location)) else PlainFolder(job)


def _is_folder(destination: Destination) -> bool:
    """Spark names its folders x.parquet. In a bucket a file can take such a name too, and then hides the folder."""
    if destination.location.is_local:
        return Path(destination.location.url).is_dir()
    return not destination.file() and any(destination.store.children())


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _identity(file: Object | None) -> str | None:
    return file.identity if file else None


def _partition(path: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in path.split("/")[:-1] if "=" in part)
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


class OneFile(ExportTarget):
    is_one_file = True

    def __init__(self, job: ExportJob) -> None:
        super().__init__(job)
        if job.options.mode == "append":
            message = f'cannot append to the single file "{self.url}"'
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Name a folder, to which each COPY adds files.")
        self.require_outside_tables()
        self._seen = _identity(self.destination.store.head(""))
        if job.options.mode is None and self._seen:
            raise self.occupied()

    def path(self, key: Key, number: int) -> str:
        return ""

    def store(self, file: Path, path: str) -> None:
        self._file = file

    def commit(self, schema: pa.Schema, files: Sequence[WrittenFile]) -> None:
        destination = self.destination
        refusal = conflict(self.url) if self.job.options.overwrites else self.occupied()
        if _is_folder(destination) or _identity(destination.store.head("")) != self._seen:
            raise refusal
        try:
            if destination.place(self._file, "", replace=self._seen is not None):
                return
            if destination.location.is_local or not self._has_arrived():
                raise refusal
        except SqlError as error:
            if not is_unanswered(error):
                raise
            with suppress(SqlError):
                if self._has_arrived():
                    return
            raise outcome_unknown(self.url, error.message) from None

    def _has_arrived(self) -> bool:
        store = self.destination.store
        size = self._file.stat().st_size
        found = store.head("")
        if found is None or found.identity == self._seen or found.size != size:
            return False
        with self._file.open("rb") as file:
            start = file.seek(max(size - _TAIL_BYTES, 0))
            return store.read_range(found, start, size) == file.read()


class PlainFolder(ExportTarget):
    """Files wait in a folder that readers skip. The commit moves them out, and only then removes what they replace.

    Other readers see each step. For pgmoor's, `lake.plain.commits` makes them one.
    """

    def __init__(self, job: ExportJob) -> None:
        super().__init__(job)
        self._staging = f"_pgmoor-{self.id}"
        self.require_folder()
        self.require_outside_tables()
        self._seen = self._existing()
        if self._seen and job.options.mode is None:
            raise self.occupied()
        if self._seen and job.options.mode != "overwrite":
            self._follow(next(iter(self._seen)))

    def _existing(self) -> dict[str, str]:
        """Return the identity of each file that readers see, by its path."""
        format = self.job.options.format
        files = self.destination.store.list()
        self.require_no_table([each.path for each in files])
        visible = {each.path: each.identity for each in files if not any(map(_is_hidden, each.path.split("/")))}
        if stranger := next((path for path in visible if not path.lower().endswith(_EXTENSIONS[format])), None):
            raise self.unfit(f'it holds "{stranger}", which is no {format} file')
        return visible

    def _follow(self, path: str) -> None:
        """New files must be readable together with this one."""
        self.require_partitioning([Partition(name) for name in _partition(path)])
        ours = columns.schema_of(self.job, [])
        if missing := [name for name in self.key_columns if name not in ours.names]:
            message = f'column "{missing[0]}" is not in the query'
            raise SqlError(SqlState.DATATYPE_MISMATCH, message, "Select it: the existing files are partitioned by it.")
        store = self.destination.store
        found = store.require_head(path)
        if self.job.options.format == "csv":
            header = csv_header([name for name in ours.names if name not in self.key_columns], self.job.options)
            if header and store.read_range(found, 0, len(header)).replace(b"\r", b"\n") != header.replace(b"\r", b"\n"):
                message = f'the query\'s columns are not those in the header of "{store.url(path)}"'
                raise SqlError(SqlState.DATATYPE_MISMATCH, message, "Select the same columns, in the same order.")
            return
        length = int.from_bytes(store.read_range(found, max(found.size - 8, 0), found.size)[:4], "little")
        try:
            footer = store.read_range(found, max(found.size - 8 - length, 0), found.size)
            stored = pq.read_schema(pa.BufferReader(b"PAR1" + footer))
        except (pa.ArrowException, OSError):
            raise self.unfit(f'it holds "{path}", which is no parquet file') from None
        self.stores_keys = set(self.key_columns) <= set(stored.names)
        fields = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in stored]
        self.schema = pa.schema([*fields, *(ours.field(name) for name in self.key_columns if name not in stored.names)])

    def path(self, key: Key, number: int) -> str:
        folders = []
        for name, value in zip(self.key_columns, key, strict=True):
            text = value.cast(pa.string()).as_py()
            if text == _NULL:
                raise self.refuse_key(name, f"the text {_NULL}")
            folders.append(f"{quote(name, safe='')}={_NULL if text is None else quote(text, safe='')}")
            if len(folders[-1]) > _LONGEST_NAME or name.startswith("."):
                raise self.refuse_key(name, "a value that makes a folder's name too long, or hidden")
        return "/".join([*folders, f"{commits.file_prefix(self.id)}{number:05}.{self.job.options.format}"])

    def store(self, file: Path, path: str) -> None:
        self.destination.add(file, self._staged(path))

    def _staged(self, path: str) -> str:
        """Return where a file waits. The name has no extension, so that no glob for data files finds it."""
        return f"{self._staging}/{path.rpartition('-')[2].partition('.')[0]}"

    def commit(self, schema: pa.Schema, files: Sequence[WrittenFile]) -> None:
        replaced = self._replaced(schema, files)
        self._require_unchanged([])
        started, committed = commits.started(self.id), commits.committed(self.id)
        has_steps = len(files) + len(replaced) > 1
        try:
            if has_steps:
                self.destination.mark(started, b"{}")
            for file in files:
                self.destination.rename(self._staged(file.path), file.path)
            self._require_unchanged(files)  # of two writers that got this far, at least one sees the other's files
            if has_steps:
                self.destination.mark(committed, commits.record({path: self._seen[path] for path in replaced}))
        except (SqlError, OSError) as error:
            if self.destination.discard_uncommitted() and not is_unanswered(error):
                raise
            raise outcome_unknown(self.url, _cause(error), f"files named part-{self.id}-*") from None
        self.destination.keep()
        try:
            for path in [started, *replaced] if has_steps else replaced:
                self.destination.delete(path)
        except (SqlError, OSError) as error:
            if not replaced:
                return
            message = f'the new files are in "{self.url}", but so are some of those that they replace'
            hint = f"Delete the replaced files: the new ones are named part-{self.id}-*."
            raise SqlError(SqlState.STATEMENT_COMPLETION_UNKNOWN, message, hint, f"{_cause(error)}.") from None
        if has_steps:
            with suppress(SqlError, OSError):  # it hides nothing any more
                self.destination.delete(committed)

    def _require_unchanged(self, published: Sequence[WrittenFile]) -> None:
        if self.job.options.mode == "append":
            if not published:
                self._existing()
            return
        ours = {file.path for file in published}
        if {path: identity for path, identity in self._existing().items() if path not in ours} != self._seen:
            raise conflict(self.url) if self.job.options.overwrites else self.occupied()

    def _replaced(self, schema: pa.Schema, files: Sequence[WrittenFile]) -> list[str]:
        if self.job.options.mode != "overwrite_partitions":
            return [*self._seen] if self.job.options.overwrites else []
        partitions = {path: _partition(path) for path in self._seen}
        keys = {file.key for file in files}
        if odd := next((path for path, each in partitions.items() if [*each] != self.key_columns), None):
            raise self.unfit(f'"{odd}" is not partitioned like its other files')
        return [path for path, each in partitions.items() if self.key_from([*each.values()], schema) in keys]


def _cause(error: SqlError | OSError) -> str:
    return error.message if isinstance(error, SqlError) else str(error)
