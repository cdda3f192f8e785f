"""All that pgmoor knows of a database belongs to one server. When the URL leads to another, all of it is made anew.

So nothing that was kept, by OID, source, pid or transaction, outlives a failover that has lost commits.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from pgmoor.backend.hosts import Hosts
from pgmoor.errors import SqlError, SqlState
from pgmoor.gateway.session import Served

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0  # unless a client is waiting
_LEAST_RETRY_SECONDS = 0.1
_STEP_SECONDS = 0.5  # for each step of taking leave of a server, which may not answer any more

Serving = Callable[[str], AbstractAsyncContextManager[Served]]


class Failover:
    """`serving` makes the parts for one server, and `dismiss` ends the sessions that use them."""

    def __init__(self, url: str, serving: Serving, dismiss: Callable[[Served], Awaitable[None]]) -> None:
        self.latest: Served
        self._hosts = Hosts(url)
        self._serving = serving
        self._dismiss = dismiss
        self._url: str | None = None  # of the server that is being served
        self._holder: asyncio.Task[None] | None = None
        self._outcome: asyncio.Future[SqlError | None] | None = None  # of the next choice, while one is needed
        self._asked = asyncio.Event()

    async def current(self) -> Served:
        """Return the parts for the server that a new client goes to, or raise why there is none."""
        if self._outcome:
            self._asked.set()
            if error := await asyncio.shield(self._outcome):
                raise SqlError(error.sqlstate, error.message, error.hint)
        return self.latest

    def doubt(self) -> None:
        """Have `current` wait for the server to be chosen again, since it has refused a connection."""
        if not self._hosts.is_fixed and not self._outcome:
            self._expect()
            self._hosts.doubt()

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Failover"]:
        follower = None
        try:
            await self._enter(await self._hosts.choose())
            if not self._hosts.is_fixed:
                follower = asyncio.create_task(self._follow())
            yield self
        finally:
            await _end(follower, _STEP_SECONDS)
            await _end(self._holder, None)
            await self._hosts.close()

    async def _follow(self) -> None:
        while True:
            await self._hosts.hold()
            while error := await self._try():
                await asyncio.sleep(_LEAST_RETRY_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._asked.wait(), _RETRY_SECONDS)
                log.debug("found no server: %s", error.message)

    def _expect(self) -> asyncio.Future[SqlError | None]:
        self._outcome = self._outcome or asyncio.get_running_loop().create_future()
        return self._outcome

    async def _try(self) -> SqlError | None:
        outcome = self._expect()
        failure = None
        try:
            if (url := await self._hosts.choose()) != self._url:
                await self._leave()
                await self._enter(url)
                upstream = self.latest.upstream
                log.warning("now serving PostgreSQL at %s:%d", upstream.host, upstream.port, extra={"event": "moved"})
        except SqlError as error:
            failure = error
        except Exception:
            log.exception("could not move to another server")
            failure = SqlError(SqlState.INTERNAL_ERROR, "internal error in pgmoor", "The server's log has details.")
        self._outcome = None
        self._asked.clear()
        if failure:
            await self._hosts.close()
            self._expect()
        outcome.set_result(failure)
        return failure

    async def _leave(self) -> None:
        if self._url:
            self._url = None
            await self._dismiss(self.latest)
        await _end(self._holder, _STEP_SECONDS)

    async def _enter(self, url: str) -> None:
        ready: asyncio.Future[Served] = asyncio.get_running_loop().create_future()

        async def hold() -> None:
            async with self._serving(url) as served:
                ready.set_result(served)
                await asyncio.Event().wait()

        self._holder = holder = asyncio.create_task(hold())
        either: list[asyncio.Future[Any]] = [ready, holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if holder.done():
            holder.result()
        self.latest = ready.result()
        self._url = url


async def _end(task: asyncio.Task[None] | None, step_seconds: float | None) -> None:
    """Each further cancellation breaks off one step of the task's tidying up, and the next steps still run."""
    while task and not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=step_seconds)
