"""Parquet and CSV with no table format: one file, or a folder of them with hive partitions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Final
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq

from pgmoor.errors import SqlError, SqlState
from pgmoor.export import columns
from pgmoor.export.destination import Destination
from pgmoor.export.files import csv_header
from pgmoor.export.job import Job
from pgmoor.export.target import Key, Target, Written

_NULL: Final = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME: Final = 255
_EXTENSIONS: Final = {"parquet": (".parquet", ".parq", ".pq"), "csv": (".csv", ".tsv")}
_TABLE_FOLDERS: Final = {"_delta_log", ".hoodie", "_ss"}


def open_target(job: Job, destination: Destination) -> Target:
    one_file = job.location.url.lower().endswith(_EXTENSIONS[job.layout.format]) and not job.layout.partition_by
    is_folder = job.location.is_local and Path(job.location.url).is_dir()
    return (OneFile if one_file and not is_folder else Folder)(job, destination)


class OneFile(Target):
    is_one_file = True

    def __init__(self, job: Job, destination: Destination) -> None:
        super().__init__(job, destination)
        if job.layout.mode == "append":
            message = f'cannot append to the single file "{self.url}"'
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Name a folder, to which each COPY adds files.")
        if job.layout.mode is None and destination.store.head(""):
            raise self.occupied()

    def path(self, key: Key, number: int) -> str:
        return ""

    def store(self, file: Path, path: str) -> None:
        self._file = file

    def commit(self, schema: pa.Schema, files: Sequence[Written]) -> None:
        if not self.destination.place(self._file, "", replace=self.job.layout.mode == "overwrite"):
            raise self.occupied()


class Folder(Target):
    """Files wait in a folder that readers skip. The commit moves them out, and only then removes what they replace."""

    def __init__(self, job: Job, destination: Destination) -> None:
        super().__init__(job, destination)
        self._staging = f"_pgmoor-{self.id}"
        self.require_folder()
        if (existing := self._existing()) and job.layout.mode == "append":
            self._follow(existing[0])

    def _existing(self) -> list[str]:
        format, visible = self.job.layout.format, []
        for path in self.destination.paths():
            parts = path.split("/")
            if _TABLE_FOLDERS.intersection(parts) or path.endswith(".metadata.json"):
                raise self.unfit(f"it holds a table, and not plain {format} files")
            if not any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in parts):
                visible.append(path)
        if stranger := next((path for path in visible if not path.lower().endswith(_EXTENSIONS[format])), None):
            raise self.unfit(f'it holds "{stranger}", which is no {format} file')
        if visible and self.job.layout.mode is None:
            raise self.occupied()
        return visible

    def _follow(self, path: str) -> None:
        """New files must be readable together with this one."""
        self.require_partitioning([unquote(part.partition("=")[0]) for part in path.split("/")[:-1] if "=" in part])
        ours = columns.schema_of(self.job, [], None, ())
        if missing := [name for name in self.partition_by if name not in ours.names]:
            message = f'column "{missing[0]}" is not in the query'
            raise SqlError(SqlState.DATATYPE_MISMATCH, message, "Select it: the existing files are partitioned by it.")
        store = self.destination.store
        if (found := store.head(path)) is None:
            raise store.missing(path)
        if self.job.layout.format == "csv":
            header = csv_header([name for name in ours.names if name not in self.partition_by], self.job.layout)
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
        self.stores_keys = set(self.partition_by) <= set(stored.names)
        fields = (
            each.with_type(each.type.value_type) if pa.types.is_dictionary(each.type) else each for each in stored
        )
        self.schema = pa.schema(
            [*fields, *(ours.field(name) for name in self.partition_by if name not in stored.names)]
        )

    def path(self, key: Key, number: int) -> str:
        folders = []
        for name, value in zip(self.partition_by, key, strict=True):
            text = value.cast(pa.string()).as_py()
            if text == _NULL:
                raise self.refuse_key(name, f"the text {_NULL}")
            folders.append(f"{quote(name, safe='')}={_NULL if text is None else quote(text, safe='')}")
            if len(folders[-1]) > _LONGEST_NAME or name.startswith("."):
                raise self.refuse_key(name, "a value that makes a folder's name too long, or hidden")
        return "/".join([*folders, f"part-{self.id}-{number:05}.{self.job.layout.format}"])

    def store(self, file: Path, path: str) -> None:
        self.destination.add(file, self._staged(path))

    def _staged(self, path: str) -> str:
        """Without its extension, so that no glob for data files finds it."""
        return f"{self._staging}/{path.rpartition('-')[2].partition('.')[0]}"

    def commit(self, schema: pa.Schema, files: Sequence[Written]) -> None:
        existing = self._existing()
        for file in files:
            self.destination.rename(self._staged(file.path), file.path)
        self.destination.keep()
        for path in existing if self.job.layout.mode == "overwrite" else ():
            self.destination.delete(path)
