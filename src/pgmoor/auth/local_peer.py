"""This module tells whether a client that was asked for no password could have got in so without the gateway."""

import asyncio
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from pgmoor.network.addresses import Address, address

_ESTABLISHED, _LISTENING = "01", "0A"
_IDENT_PORT = 113

End = tuple[Address, int]


async def needs_no_password(client: asyncio.BaseTransport, server: asyncio.BaseTransport) -> bool:
    theirs, ours = (_end(client.get_extra_info(name)) for name in ("peername", "sockname"))
    postgres = server.get_extra_info("peername")
    over_tcp = isinstance(postgres, tuple)
    if not theirs[0].is_loopback or (over_tcp and not address(postgres[0]).is_loopback):
        return False
    sockets = await asyncio.to_thread(list, _sockets())
    # The methods peer and ident go by the gateway's user, so the client must be that user too.
    if over_tcp and not any(state == _LISTENING and local[1] == _IDENT_PORT for local, _, state, _ in sockets):
        return True
    return (theirs, ours, _ESTABLISHED, os.geteuid()) in sockets


def _end(name: tuple[str, int]) -> End:
    return address(name[0]), name[1]


def _sockets() -> Iterator[tuple[End, End, str, int]]:
    """Yield the two ends, state and user of each socket that may matter. Only Linux tells."""
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] in (_ESTABLISHED, _LISTENING):
                yield _decode(row[1]), _decode(row[2]), row[3], int(row[7])


def _decode(text: str) -> End:
    host, port = text.split(":")
    words = (struct.pack("=I", int(host[start : start + 8], 16)) for start in range(0, len(host), 8))
    return address(b"".join(words)), int(port, 16)
