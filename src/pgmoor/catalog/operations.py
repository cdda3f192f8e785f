"""This module applies the typed operations of operations.sql to pgmoor's objects, and approves them for callers.

An approval is a row that only pgmoor's role can write. It names one request in one transaction, and is there only while
that request runs. So there is no key for a dump to give away.
"""

import hashlib
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Literal

from pgmoor.catalog.pool import Connection, Pool
from pgmoor.errors import SqlError

Operation = Mapping[str, object]

# The old ones are those of a gateway that was killed.
_WITHDRAW = "DELETE FROM pgmoor.approvals WHERE digest = %s OR given < now() - interval '1 hour'"


def operation(kind: Literal["link", "storage", "connection", "alias"], verb: str, /, **arguments: object) -> Operation:
    return {"object": kind, "operation": verb, **arguments}


def encode(operations: Sequence[Operation]) -> str:
    return json.dumps(operations, ensure_ascii=False)


async def apply(connection: Connection, operations: Sequence[Operation]) -> None:
    """Apply the operations on a connection of pgmoor's own, which needs no approval."""
    if operations:
        await connection.execute("CALL pgmoor.apply(%s::jsonb)", [encode(operations)])


@asynccontextmanager
async def approved(service: Pool, transaction: str, request: str) -> AsyncIterator[None]:
    """Meanwhile pgmoor.perform takes this request from the transaction with this pgmoor.transaction_stamp()."""
    digest = hashlib.sha256(f"{transaction} {request}".encode()).digest()
    await service.fetch("INSERT INTO pgmoor.approvals VALUES (%s) ON CONFLICT DO NOTHING", digest)
    try:
        yield
    finally:
        with suppress(SqlError):  # it is worthless once that transaction has ended
            await service.fetch(_WITHDRAW, digest)
