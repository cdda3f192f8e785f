"""This module serves the foreign table pgmoor.answers, through which SQL functions ask for what only pgmoor knows."""

import asyncio
import json
import time

from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.statistics import Execution
from pgmoor.engine.pool import Engine
from pgmoor.scan import inventory, remote
from pgmoor.sql.lexer import Kind, tokenize
from pgmoor.storage import cache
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

            def listed() -> str:
                if request == "snapshots":
                    return json.dumps(inventory.snapshots(table, snapshot), default=inventory.as_json)
                return json.dumps(inventory.files(snapshot, attached.columns(snapshot)), default=inventory.as_json)

            return await in_thread(listed)
    raise remote.unsupported()
