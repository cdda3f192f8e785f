"""The socket of one connection to the scan endpoint."""

import asyncio
from collections.abc import Callable

from pgmoor.wire.framing import MAX_MESSAGE_BYTES, MAX_STARTUP_BYTES, Framer, Message

_READ_BYTES = 1 << 16


class Peer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._framer = Framer(MAX_STARTUP_BYTES)

    def trust(self) -> None:
        """Only a peer that has logged in may send large messages."""
        self._framer.limit = MAX_MESSAGE_BYTES

    async def startup(self) -> bytes:
        return (await self._read(self._framer.next_startup)).body

    async def message(self) -> Message:
        return await self._read(self._framer.next)

    async def send(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()

    async def _read(self, cut: Callable[[], Message | None]) -> Message:
        while (message := cut()) is None:
            if not (data := await self._reader.read(_READ_BYTES)):
                raise EOFError
            self._framer.feed(data)
        return message
