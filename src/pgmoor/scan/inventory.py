"""This module lists the rows of pgmoor.snapshots() and pgmoor.files(), for any format. Both block."""

from collections.abc import Sequence

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import position_deletes
from pgmoor.lake.snapshot import Column, DataFile, LakeTable, Snapshot, Version
from pgmoor.storage.files import shown


def snapshots(table: LakeTable, current: Snapshot) -> list[dict[str, object]]:
    """A format that keeps no history has only its present state."""
    try:
        history = table.history()
    except SqlError as error:
        if error.sqlstate != SqlState.WRONG_OBJECT_TYPE:
            raise
        history = [Version(current.version, None, None, {})]
    now = current.version.partition("+")[0]  # Iceberg appends a schema that is newer than the snapshot
    return [{**vars(each), "current": each.id == now} for each in history]


def files(snapshot: Snapshot, columns: Sequence[Column]) -> list[dict[str, object]]:
    position_deletes.load([file for file in snapshot.files if file.deleted and file.deleted.count is None])
    return [_described(file, columns) for file in snapshot.files]


def _deleted(file: DataFile) -> int | None:
    if file.superseded:  # only reading the file would tell
        return None
    if not file.deleted:
        return 0
    return len(file.deleted.positions) if file.deleted.count is None else file.deleted.count


def _described(file: DataFile, columns: Sequence[Column]) -> dict[str, object]:
    found = ((column.name, file.layout.constants.get(column.id)) for column in columns if file.layout.constants)
    constants = {name: constant.value for name, constant in found if constant and not constant.problem}
    rows = None if file.layout.reader else file.rows  # only Parquet files are counted
    return {
        "path": shown(file.path),
        "size": file.size,
        "rows": rows,
        "deleted": _deleted(file),
        "constants": constants,
    }


def as_json(value: object) -> str:
    """Spell a value for which JSON has no type."""
    return f"\\x{value.hex()}" if isinstance(value, bytes) else str(value)
