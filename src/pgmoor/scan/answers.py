"""The foreign table pgmoor.answers, through which SQL functions ask pgmoor for what only it knows."""

import asyncio
import json

from pgmoor.catalog.catalog import Catalog
from pgmoor.scan import remote
from pgmoor.sql.lexer import Kind, tokenize
from pgmoor.storage import cache


async def answer(catalog: Catalog, condition: str, values: remote.Values) -> str:
    """As JSON. `condition` names the request, and perhaps a source. PostgreSQL has checked the rights."""
    requests = [token.value for token in tokenize(remote.with_values(condition, values)) if token.kind is Kind.STRING]
    match sorted(requests):
        case ["cache size"]:
            return str(await asyncio.to_thread(cache.size))
        case ["clear cache"]:
            return str(await asyncio.to_thread(cache.clear))
        case [source, "history"] if source.isdecimal():
            _, table = await catalog.sources.get(int(source))
            history = await asyncio.to_thread(table.history)
            rows = [
                {**each.details, "id": each.id, "parent": each.parent, "timestamp": each.timestamp} for each in history
            ]
            return json.dumps(rows, default=str)
    raise remote.unsupported()
