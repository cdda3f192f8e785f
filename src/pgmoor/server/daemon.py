"""A `Lease` starts this on-demand server, as `python -m pgmoor.server.daemon HOME`.

Standard output closes when the server is ready. Before that it may carry one SqlError, as JSON.
"""

import asyncio
import fcntl
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Final, TextIO

from pgmoor.errors import SqlError
from pgmoor.server.home import Home, try_lock
from pgmoor.server.lease import CLIENTS_LOCK
from pgmoor.server.serve import HomeInUse, Listening, serve
from pgmoor.server.settings import load

_POLL_SECONDS: Final = 0.025
_GRACE_SECONDS: Final = 1.0  # for the connections of clients that have just left to close


async def _until_unneeded(home: Home, clients: TextIO, gateway: Listening) -> None:
    """Return holding the clients' lock alone, so that a newcomer waits for the stop and starts afresh."""
    last_client = time.monotonic()
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        if not try_lock(clients, fcntl.LOCK_EX):
            last_client = time.monotonic()
        elif not gateway.connections and not home.lingering():
            return
        elif time.monotonic() - last_client < _GRACE_SECONDS:
            fcntl.flock(clients, fcntl.LOCK_UN)
        else:
            # Count as a client for psql and its like, so that no `Lease` waits for a stop that is not coming.
            fcntl.flock(clients, fcntl.LOCK_SH)
            await _until_idle(home, gateway)
            fcntl.flock(clients, fcntl.LOCK_UN)


async def _until_idle(home: Home, gateway: Listening) -> None:
    while (lingering := home.lingering()) or gateway.connections:
        if lingering and gateway.connections:
            home.linger()  # BI tools come and go
        await asyncio.sleep(_POLL_SECONDS * (20 if lingering else 1))


def main(folder: str) -> None:
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    home = Home(Path(folder))

    async def until(gateway: Listening) -> None:
        report.close()
        await _until_unneeded(home, clients, gateway)

    with home.open(CLIENTS_LOCK) as clients, report, suppress(HomeInUse, KeyboardInterrupt):
        try:
            serve(load(home.path, {"port": 0}), until)
        except SqlError as error:
            if report.closed or isinstance(error, HomeInUse):
                raise
            json.dump(error.args, report)


if __name__ == "__main__":
    main(sys.argv[1])
