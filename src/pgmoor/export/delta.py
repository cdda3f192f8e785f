"""This module writes delta tables.

deltalake works on a mirror of the log in the spool, so it never sees a credential or the server's identity. The commit
that it writes there is then created in the real log, unless another writer has taken its number.
"""

import json
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, Final

import pyarrow as pa
from deltalake import DeltaTable, Schema
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, CommitProperties, PostCommitHookProperties, create_table_with_add_actions

from pgmoor.errors import SqlError
from pgmoor.export.job import ExportJob, Partition
from pgmoor.export.table import WRITE_ID, TableVersion, VersionedTarget, folder_name
from pgmoor.export.target import ExportTarget, Key, WrittenFile
from pgmoor.storage.store import in_parallel

_LOG: Final = "_delta_log"
_NUMBERED: Final = re.compile(rf"{_LOG}/(\d{{20}})\.(json|checkpoint\..*)")
# Adding or removing whole files honours these, or else their use shows in the table's metadata and is refused.
_FEATURES: Final = {
    *("appendOnly", "invariants", "checkConstraints", "generatedColumns", "identityColumns", "columnMapping"),
    *("changeDataFeed", "deletionVectors", "timestampNtz", "vacuumProtocolCheck", "domainMetadata", "variantType"),
}
_COLUMN_RULES: Final = {
    "delta.invariants": "invariants",
    "delta.generationExpression": "generated columns",
    "delta.identity.start": "identity columns",
    "delta.columnMapping.physicalName": "column mapping",
    "__CHAR_VARCHAR_TYPE_STRING": "limits on the length of text",
}
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))


def open_target(job: ExportJob) -> ExportTarget:
    return Delta(job)


class Delta(VersionedTarget):
    leftovers = r"(^|/)delta-\w{32}-\d+\.parquet$"
    _table: DeltaTable | None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DeltaError as error:
            raise self.unfit(str(error).splitlines()[0].replace(str(self._mirror), self.url)) from None

    @property
    def _mirror(self) -> Path:
        return Path(self.job.spool, "table")

    def load(self) -> TableVersion | None:
        shutil.rmtree(self._mirror, ignore_errors=True)
        (self._mirror / _LOG).mkdir(parents=True)
        self._table = None
        versions = {path: int(m[1]) for path in self.destination.paths(_LOG) if (m := _NUMBERED.fullmatch(path))}
        if not versions:
            return None
        first = max((version for path, version in versions.items() if path.endswith(".checkpoint.parquet")), default=0)
        wanted = [path for path, version in versions.items() if version >= first]
        if any(re.search(r"checkpoint\.\w{8}-", path) for path in wanted):
            raise self.unsupported("the feature v2Checkpoint")
        in_parallel(lambda path: (self._mirror / path).write_bytes(self.destination.store.get(path) or b""), wanted)
        with self._explained():
            self._table = table = DeltaTable(self._mirror)
            metadata = table.metadata()
            protocol = table.protocol()
            features = protocol.min_writer_version, sorted(protocol.writer_features or ())
            definition = metadata.partition_columns, metadata.configuration, table.schema().to_json(), features
            return TableVersion(metadata.id, definition, table.version())

    def follow(self) -> None:
        assert self._table
        metadata, schema = self._table.metadata(), self._table.schema()
        used = [f"the feature {name}" for name in self._table.protocol().writer_features or () if name not in _FEATURES]
        used += [_COLUMN_RULES[key] for field in schema.fields for key in field.metadata if key in _COLUMN_RULES]
        used += ["CHECK constraints" for key in metadata.configuration if key.startswith("delta.constraints.")]
        if used:
            raise self.unsupported(used[0])
        if self.job.options.overwrites and metadata.configuration.get("delta.appendOnly", "").lower() == "true":
            raise self.unfit("it is append-only")
        self.require_partitioning([Partition(name) for name in metadata.partition_columns])
        self.schema = pa.schema(schema.to_arrow())

    def takes(self, schema: pa.Schema) -> bool:
        return bool(pa.schema(Schema.from_arrow(schema).to_arrow()) == self.schema)

    def path(self, key: Key, number: int) -> str:
        for name, value in zip(self.key_columns, key, strict=True):
            if value.is_valid and value.type == pa.date32() and not _FIRST_DAY <= value.value <= _LAST_DAY:
                raise self.refuse_key(name, "a date outside the years 1 to 9999")
            if value.as_py() in ("", "__HIVE_DEFAULT_PARTITION__"):  # which readers take for NULL
                raise self.refuse_key(name, f"the text '{value}'")
        folders = (folder_name(f"{name}={value}") for name, value in self._texts(key).items())
        return "/".join([*folders, self.file_name(number)])

    def _texts(self, key: Key) -> dict[str, str | None]:
        return {name: value.cast(pa.string()).as_py() for name, value in zip(self.key_columns, key, strict=True)}

    def prepare(self, schema: pa.Schema, files: Sequence[WrittenFile]) -> None:
        before = set((self._mirror / _LOG).iterdir())
        actions: list[Any] = [self._action(schema, file) for file in files]
        keys = self.key_columns
        marked = CommitProperties(custom_metadata={WRITE_ID: self.id})
        version = self._table.version() + 1 if self._table else 0
        self._commit = self._mirror / _LOG / f"{version:020}.json"
        with self._explained():
            if table := self._table:
                mode = "overwrite" if self.job.options.overwrites else "append"
                hooks = PostCommitHookProperties(cleanup_expired_logs=False)
                table.create_write_transaction(
                    actions, mode, table.schema(), keys, commit_properties=marked, post_commithook_properties=hooks
                )
            else:
                create_table_with_add_actions(
                    str(self._mirror), Schema.from_arrow(schema), actions, partition_by=keys, commit_properties=marked
                )
            self._checkpoint = sorted(set((self._mirror / _LOG).iterdir()) - before - {self._commit})
            if self._table and self.job.options.mode == "overwrite_partitions":
                self._spare_other_partitions(schema, {file.key for file in files})

    def _spare_other_partitions(self, schema: pa.Schema, keys: set[Key]) -> None:
        """deltalake's filters cannot name any set of partitions, and its RemoveAction leaves deletion vectors out."""
        lines = []
        for line in self._commit.read_bytes().splitlines(keepends=True):
            if removed := json.loads(line).get("remove"):
                texts = [removed["partitionValues"].get(name) or None for name in self.key_columns]
                if self.key_from(texts, schema) not in keys:
                    continue
            lines.append(line)
        self._commit.write_bytes(b"".join(lines))
        if self._checkpoint:  # which is of the commit as it was
            for file in self._checkpoint:
                file.unlink()
            DeltaTable(self._mirror).create_checkpoint()

    def send(self) -> bool:
        if not self.destination.put(f"{_LOG}/{self._commit.name}", self._commit.read_bytes(), replace=False):
            return False
        with suppress(SqlError, OSError):  # the commit stands without a checkpoint; _last_checkpoint sorts last
            for file in self._checkpoint:
                self.destination.place(file, f"{_LOG}/{file.name}", replace=True)
        return True

    def has_commit(self) -> bool:
        return self.id.encode() in (self.destination.store.get(f"{_LOG}/{self._commit.name}") or b"")

    def _action(self, schema: pa.Schema, file: WrittenFile) -> AddAction:
        known = file.statistics.items()
        lows = {name: _bound(schema.field(name).type, each.low, 0) for name, each in known}
        highs = {name: _bound(schema.field(name).type, each.high, 999) for name, each in known}
        bounded = [name for name in lows if lows[name] is not None and highs[name] is not None]
        statistics = {
            "numRecords": file.rows,
            "minValues": {name: lows[name] for name in bounded},
            "maxValues": {name: highs[name] for name in bounded},
            "nullCount": {name: each.nulls for name, each in known},
        }
        now = time.time_ns() // 1_000_000
        return AddAction(file.path, file.size, self._texts(file.key), now, True, json.dumps(statistics))


def _bound(kind: pa.DataType, value: int | bytes | None, round_up: int) -> int | float | str | None:
    """Spell a bound for the log's JSON, or return None if that is inexact. Timestamps are in milliseconds there."""
    if isinstance(value, bytes):
        return value.decode() if kind == pa.string() else None
    if value is None or pa.types.is_integer(kind):
        return value
    if pa.types.is_decimal(kind):  # a double keeps 15 digits
        return value / 10 ** int(kind.scale) if abs(value) < 10**15 else None
    with suppress(OverflowError):
        if kind == pa.date32():
            return (date(1970, 1, 1) + timedelta(value)).isoformat()
        if pa.types.is_timestamp(kind):
            moment = datetime(1970, 1, 1) + timedelta(microseconds=value + round_up)
            return moment.isoformat(timespec="milliseconds") + ("Z" if kind.tz else "")
    return None
