"""This module reads a table's `_delta_log` folder: which versions it can rebuild, and the actions in its files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from urllib.parse import unquote

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import limits
from pgmoor.lake.isolation import isolated
from pgmoor.storage.store import Object, Store, in_parallel

FOLDER = "_delta_log"
MAX_FILES = 1_000_000
_MAX_BYTES = 1 << 30
_FILES_AT_ONCE = 64
_BYTES_AT_ONCE = 64 << 20
_NAME = re.compile(
    r"(\d{20})\.(?:(json)|checkpoint(?:\.(\d{10})\.(\d{10})\.parquet|\.parquet|\.[0-9a-fA-F-]{36}\.(?:json|parquet)))"
)
_LINE = re.compile(rb"\S[^\r\n]*")
_IN_PARTS = "Write the checkpoint in several parts."
_ADD = ("path", "partitionValues", "size", "modificationTime", "stats", "deletionVector")

Action = dict[str, Any]


@contextmanager
def parsing(url: str) -> Iterator[None]:
    """Whatever is missing from the file, or has the wrong type, is reported as damage to it."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, OSError) as error:
        raise damaged(url, f"it has no entry {error}" if isinstance(error, KeyError) else str(error)) from error


def damaged(url: str, cause: str) -> SqlError:
    hint = "If the table was copied, copy it again. Otherwise check that its writer can still read it."
    return SqlError(SqlState.DATA_CORRUPTED, f'"{url}" of a Delta table is damaged: {cause[:200]}', hint)


def commit_path(version: int) -> str:
    return f"{FOLDER}/{version:020}.json"


class LogListing:
    """`_last_checkpoint` is only a hint, which may be stale or damaged, and a listing makes it needless."""

    def __init__(self, store: Store) -> None:
        self.commits: dict[int, Object] = {}
        self.checkpoints: dict[int, list[Object]] = {}
        parts: dict[tuple[int, int], dict[int, Object]] = {}
        for each in store.list(FOLDER, recursive=False):
            if not (name := _NAME.fullmatch(each.path.rpartition("/")[2])):
                continue
            if name[2]:
                self.commits[int(name[1])] = each
            elif each.size and name[3]:
                parts.setdefault((int(name[1]), int(name[4])), {})[int(name[3])] = each
            elif each.size:
                self.checkpoints.setdefault(int(name[1]), [each])
        for (version, total), found in parts.items():
            if len(found) == total and sorted(found) == [*range(1, total + 1)]:  # a writer may have died half way
                self.checkpoints.setdefault(version, [*found.values()])
        if not self.commits and not self.checkpoints:
            message = f'there is no Delta log in "{store.location.url}"'
            raise SqlError(SqlState.UNDEFINED_FILE, message, f"Give the folder that holds {FOLDER}.")
        self.latest = max([*self.commits, *self.checkpoints])

    def witness(self, version: int) -> Object:
        """Return a file of that version. While it is unchanged, the table has not been made anew."""
        return self.commits.get(version) or self.checkpoints[version][0]

    def readable(self) -> list[int]:
        """Return the versions that can be rebuilt, oldest first."""
        found: list[int] = []
        for version in sorted({*self.commits, *self.checkpoints}):
            if version in self.checkpoints or version == 0 or found[-1:] == [version - 1]:
                found.append(version)
        return found


@dataclass
class LogState:
    version: int = -1
    protocol: Action | None = None
    metadata: Action | None = None
    adds: dict[str, Action] = field(default_factory=dict)  # by decoded path

    def apply(self, store: Store, objects: Sequence[Object], is_checkpoint: bool) -> None:
        for batch in _batches(objects):
            for each, data in zip(batch, read(store, batch), strict=True):
                with parsing(url := store.url(each.path)):
                    is_parquet = each.path.endswith(".parquet")
                    actions = isolated(_read_checkpoint, url, data) if is_parquet else json_actions(url, data)
                    sidecars = self._replay(store, actions, is_checkpoint)
                if sidecars and "/_sidecars/" not in each.path:
                    self.apply(store, in_parallel(store.require_head, sidecars), True)

    def _replay(self, store: Store, actions: Iterable[Action], is_checkpoint: bool) -> list[str]:
        """Apply the actions and return the sidecars. A commit may add a file's new vector before removing its old."""
        sidecars = []
        for action in actions:
            if add := action.get("add"):
                self.adds[relative(store, add["path"])] = add
                if len(self.adds) > MAX_FILES:
                    message = f'the Delta table "{store.location.url}" has more than {MAX_FILES:,} files'
                    raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Compact it with OPTIMIZE.")
            elif (remove := action.get("remove")) and not is_checkpoint:
                path = relative(store, remove["path"])
                if path in self.adds and _vector_id(self.adds[path]) == _vector_id(remove):
                    del self.adds[path]
            elif (sidecar := action.get("sidecar")) and is_checkpoint:
                sidecars.append(f"{FOLDER}/_sidecars/{unquote(sidecar['path'].rpartition('/')[2])}")
            self.protocol = action.get("protocol") or self.protocol
            self.metadata = action.get("metaData") or self.metadata
        return sidecars


def _batches(objects: Sequence[Object]) -> Iterator[list[Object]]:
    """Yield the files that are held in memory together."""
    batch: list[Object] = []
    for each in objects:
        if batch and (len(batch) == _FILES_AT_ONCE or sum(file.size for file in batch) + each.size > _BYTES_AT_ONCE):
            yield batch
            batch = []
        batch.append(each)
    if batch:
        yield batch


def relative(store: Store, uri: str) -> str:
    """Return a path of the log relative to the table's folder. One elsewhere stays absolute, and cannot be read."""
    if not (absolute := re.fullmatch(r"(?:([A-Za-z][\w+.-]*):(?=/))?(?://([^/]*))?(/.*)", uri, re.DOTALL)):
        return unquote(uri)
    location = store.location
    path = unquote(absolute[3])
    scheme = absolute[1] or "file"
    bucket = (absolute[2] or "").partition("@")[0]  # Azure's is container@account
    root = f"/{location.path}/".replace("//", "/")
    if (scheme == "file") == location.is_local and bucket == location.bucket and path.startswith(root):
        return path.removeprefix(root)
    return f"{scheme}://{bucket}{path}"


def read(store: Store, objects: Sequence[Object]) -> Sequence[bytes]:
    """Read the files by identity, since a table that is made anew uses the same names again."""

    def whole(each: Object) -> bytes:
        if each.size > _MAX_BYTES:
            message = f'"{store.url(each.path)}" has more than {_MAX_BYTES >> 20} MB'
            raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, _IN_PARTS)
        return store.read_range(each, 0, each.size)

    return store.map(whole, objects)


def json_actions(url: str, data: bytes, containing: bytes = b"") -> Iterator[Action]:
    lines = (match[0] for match in _LINE.finditer(data))
    return (limits.load_json(line, url, "Check that its writer can read it.") for line in lines if containing in line)


def _read_checkpoint(url: str, data: bytes) -> list[Action]:
    """Stop well after there are too many files, which the replay then reports."""
    with parsing(url):
        return [*islice(_parquet_actions(url, data), 2 * MAX_FILES)]


def _parquet_actions(url: str, data: bytes) -> Iterator[Action]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us")
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        sizes = [group.column(n).total_uncompressed_size for group in groups for n in range(group.num_columns)]
        if max(sizes, default=0) > _MAX_BYTES or file.metadata.num_rows > limits.MAX_VALUES:
            raise limits.too_large(url, _IN_PARTS, f"{limits.MAX_VALUES:,} rows, or {_MAX_BYTES >> 20} MB in a column,")
        for name in ("protocol", "metaData", "sidecar", "add"):
            if name not in file.schema_arrow.names:
                continue
            wanted = [f"add.{member}" for member in (*_ADD, "stats_parsed")] if name == "add" else [name]
            for batch in file.iter_batches(8192, columns=wanted, use_threads=False):
                if len(column := batch.column(0).drop_null()):
                    yield from ({name: each} for each in column.cast(_as_in_json(column.type)).to_pylist())
    except pa.ArrowException as error:
        raise ValueError(str(error)) from error


def _as_in_json(arrow: Any) -> Any:
    """Statistics in columns have dates and times that Python's own types cannot all hold."""
    import pyarrow as pa

    if pa.types.is_struct(arrow):
        return pa.struct([(member.name, _as_in_json(member.type)) for member in arrow])
    return pa.string() if pa.types.is_temporal(arrow) else arrow


def _vector_id(action: Action) -> tuple[object, ...]:
    vector = action.get("deletionVector") or {}
    return vector.get("storageType"), vector.get("pathOrInlineDv"), vector.get("offset")
