"""This module stores connection parameters, and decides how much of them is shown."""

import json
from collections.abc import Mapping

from pgmoor.catalog.pool import Pool
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.quoting import identifier, pg_literal

Options = Mapping[str, str]

_HARMLESS = frozenset(
    {"endpoint_url", "region", "enable_virtual_host_style", "requester_pays", "server_side_encryption"}
    | {"account_name", "authority_host", "catalog_type", "catalog_region", "access_delegation"}
)
_COLLECT = """
DELETE FROM pgmoor.secrets
WHERE pg_visible_in_snapshot(create_xid::text::xid8, pg_current_snapshot())
  AND id NOT IN (SELECT secret FROM pgmoor.connections UNION ALL SELECT id FROM pgmoor.storages)
"""


def pack(options: Options) -> bytes:
    return json.dumps(options).encode()


def unpack(packed: bytes) -> Options:
    return dict(json.loads(packed))


def masked(options: Options) -> str:
    """Spell the options as SQL. A value is hidden wholly unless its key is known to be harmless."""
    shown = []
    for key, value in sorted(options.items()):
        name = key if key.isidentifier() else identifier(key)
        shown.append(f"{name} = {pg_literal(value if key in _HARMLESS else '***')}")
    return ", ".join(shown)


async def keep(service: Pool, options: Options, xid: int) -> int:
    """Commit at once. The row is kept while transaction `xid` is open, and then while something names it."""
    return await service.store("pgmoor.secrets", {"options": ("bytea", pack(options)), "create_xid": ("int8", xid)})


async def read(service: Pool, secret: int) -> Options:
    if not (rows := await service.fetch("SELECT options FROM pgmoor.secrets WHERE id = %s", secret)):
        message = "the connection or storage has just been dropped or replaced"
        raise SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the transaction again.")
    return unpack(rows[0][0])


async def collect(service: Pool) -> None:
    await service.fetch(_COLLECT)
