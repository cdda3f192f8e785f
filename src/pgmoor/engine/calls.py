"""Lets the threads that read a lake's metadata hand their decoding to the pool's workers."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from pgmoor.engine.jobs import DecodeRequest
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import isolation
from pgmoor.storage.waiting import until_abandoned


@contextmanager
def isolating(engine: Engine) -> Iterator[None]:
    """While this lasts, `isolation.isolated` runs functions in the engine. Enter it on the engine's event loop."""
    loop, loop_thread = asyncio.get_running_loop(), threading.current_thread()

    async def call(request: bytes) -> bytes:
        return (await engine.run(DecodeRequest(request), hold_back=True)).summary.answer

    def run(request: bytes) -> bytes:
        assert threading.current_thread() is not loop_thread, "the event loop would wait for itself"
        try:
            return until_abandoned(asyncio.run_coroutine_threadsafe(call(request), loop))
        except CancelledError:
            raise SqlError(SqlState.QUERY_CANCELED, "canceling statement due to user request") from None

    with isolation.running_by(run):
        yield
