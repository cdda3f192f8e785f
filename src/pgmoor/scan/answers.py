"""This module serves the foreign table pgmoor.answers, through which SQL functions ask for what only pgmoor knows."""

import asyncio
import json
import time
from collections.abc import Sequence

from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.statistics import Execution
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import position_deletes
from pgmoor.lake.snapshot import Column, DataFile, LakeTable, Snapshot, Version
from pgmoor.scan import remote
from pgmoor.sql.lexer import Kind, tokenize
from pgmoor.storage import cache
from pgmoor.storage.files import shown
from pgmoor.storage.waiting import in_thread


def _live(execution: Execution, engine: Engine) -> dict[str, object]:
    return {
        "pid": execution.pid,
        "role": execution.role,
        "query": execution.query,
        "level": execution.level,
        "elapsed": f"{time.monotonic() - execution.began:.3f} seconds",
        "worker_memory": engine.memory(execution.pid),
    }


async def answer(catalog: Catalog, engine: Engine, condition: str, values: remote.Values) -> str:
    """Answer in JSON. `condition` names the request, and perhaps a source. PostgreSQL has checked the rights."""
    requests = [token.value for token in tokenize(remote.with_values(condition, values)) if token.kind is Kind.STRING]
    match sorted(requests):
        case ["cache size"]:
            return str(await asyncio.to_thread(cache.size))
        case ["clear cache"]:
            return str(await asyncio.to_thread(cache.clear))
        case ["statements"]:
            return json.dumps(catalog.statistics.statements())
        case ["reset statements"]:
            return str(catalog.statistics.reset())
        case ["live queries"]:
            return json.dumps([_live(execution, engine) for execution in catalog.statistics.live()])
        case [source, "history"] if source.isdecimal():
            _, table = await catalog.sources.get(int(source))
            history = await in_thread(table.history)
            rows = [{**v.details, "id": v.id, "parent": v.parent, "timestamp": v.timestamp} for v in history]
            return json.dumps(rows, default=str)
        case [source, "snapshots" | "files" as request] if source.isdecimal():
            attached, table = await catalog.sources.get(int(source))
            snapshot = await catalog.sources.read(int(source))

            def listed() -> str:  # both lists block
                if request == "snapshots":
                    return json.dumps(_snapshots(table, snapshot), default=_as_json)
                return json.dumps(_files(snapshot, attached.columns(snapshot)), default=_as_json)

            return await in_thread(listed)
    raise remote.unsupported()


def _snapshots(table: LakeTable, current: Snapshot) -> list[dict[str, object]]:
    """A format that keeps no history has only its present state."""
    try:
        history = table.history()
    except SqlError as error:
        if error.sqlstate != SqlState.WRONG_OBJECT_TYPE:
            raise
        history = [Version(current.version, None, None, {})]
    now = current.version.partition("+")[0]  # Iceberg appends a schema that is newer than the snapshot
    return [{**vars(each), "current": each.id == now} for each in history]


def _files(snapshot: Snapshot, columns: Sequence[Column]) -> list[dict[str, object]]:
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
    path = shown(file.path)
    return {"path": path, "size": file.size, "rows": rows, "deleted": _deleted(file), "constants": constants}


def _as_json(value: object) -> str:
    """Spell a value for which JSON has no type."""
    return f"\\x{value.hex()}" if isinstance(value, bytes) else str(value)
