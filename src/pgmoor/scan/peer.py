"""A `Peer` wraps the socket of one connection to the scan endpoint."""

import asyncio
import ssl
from collections.abc import Callable

from pgmoor.network.addresses import Address, address
from pgmoor.network.tls import refuse_plaintext
from pgmoor.wire.framing import MAX_MESSAGE_BYTES, MAX_STARTUP_BYTES, Framer, Message

_READ_BYTES = 1 << 16
_QUEUE_BYTES = 1 << 13


class Peer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._framer = Framer(MAX_STARTUP_BYTES)
        self._queued = b""

    @property
    def address(self) -> Address:
        if not (name := self._writer.get_extra_info("peername")):
            raise ConnectionResetError
        return address(name[0])

    async def start_tls(self, context: ssl.SSLContext) -> None:
        """Answer an SSLRequest."""
        refuse_plaintext(self._framer.buffer)
        self._writer.write(b"S")
        await self._writer.start_tls(context)

    def trust(self) -> None:
        """Only a peer that has logged in may send large messages."""
        self._framer.limit = MAX_MESSAGE_BYTES

    async def startup(self) -> bytes:
        return (await self._read(self._framer.next_startup)).body

    async def message(self) -> Message:
        return await self._read(self._framer.next)

    async def queue(self, data: bytes) -> None:
        """Let a short message wait for the next `send`, since each write wakes the backend."""
        if len(self._queued) + len(data) > _QUEUE_BYTES:
            await self.send(data)
        else:
            self._queued += data

    async def send(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(self._queued + data)
        self._queued = b""
        await self._writer.drain()

    async def _read(self, cut: Callable[[], Message | None]) -> Message:
        while (message := cut()) is None:
            if not (data := await self._reader.read(_READ_BYTES)):
                raise EOFError
            self._framer.feed(data)
        return message
