"""`Batches` lets a batch of queries and writes flow in a transaction that the router follows.

To stop at a message costs a round trip. That is needless for as long as nothing can end the transaction or change its
pins. A Bind does not show its statement's text, so every Parse is noted, also before the lake is read.
"""

import asyncio
import re
import time

from pgmoor.backend.transaction import Transaction
from pgmoor.wire import kinds
from pgmoor.wire.framing import HEADER, Framer, Message
from pgmoor.wire.frontend import PORTAL, STATEMENT

_SPACE = rb"(?:\s|--[^\r\n]*+|/\*(?:(?!/\*|\*/).)*+\*/)*+"
_ORDINARY = re.compile(_SPACE + rb"(?:select|insert|update|delete|merge|with)\b", re.IGNORECASE | re.DOTALL)
_PROCEDURE = re.compile(_SPACE + rb"(?:call|do)\b", re.IGNORECASE | re.DOTALL)
_SEARCHED_BYTES = 4096
_MESSAGES_AHEAD = 5000
_SECONDS_AHEAD = 0.05
_POLL_SECONDS = 0.001
_MAY_STOP = kinds.QUERY + kinds.PARSE + kinds.BIND + kinds.EXECUTE + kinds.CLOSE
MAY_END_TRANSACTION = kinds.SYNC + kinds.FUNCTION_CALL


class Batches:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._others: set[bytes] = set()  # the statements that may be neither a query nor a write
        self._procedures: set[bytes] = set()  # those of them that are a CALL or a DO
        self._flowing = False  # nothing but queries and writes has been relayed since the router caught up

    def note_parse(self, body: bytes) -> None:
        name, _, sql = body[:_SEARCHED_BYTES].partition(b"\0")
        self._forget(name)
        if not _ORDINARY.match(sql):
            self._others.add(name)
            if _PROCEDURE.match(sql):
                self._procedures.add(name)

    def _forget(self, name: bytes) -> None:
        self._others.discard(name)
        self._procedures.discard(name)

    def is_procedure(self, statement: bytes) -> bool:
        return statement in self._procedures

    async def has_procedure_ahead(self, upcoming: Framer) -> bool:
        """Say whether a CALL or a DO comes before the pipeline's Sync.

        A client that has sent no Flush awaits no reply, so the rest of its pipeline is worth a short wait.
        """
        deadline = time.monotonic() + _SECONDS_AHEAD
        start = count = 0
        while count < _MESSAGES_AHEAD:
            buffer = upcoming.buffer
            kind, length = HEADER.unpack_from(buffer, start) if start + HEADER.size <= len(buffer) else (b"", 0)
            end = start + 1 + length
            if not kind or end > len(buffer):
                if time.monotonic() >= deadline:
                    break
                await asyncio.sleep(_POLL_SECONDS)
                continue
            first, _, rest = bytes(buffer[start + HEADER.size : min(end, start + _SEARCHED_BYTES)]).partition(b"\0")
            if kind == kinds.QUERY or kind in MAY_END_TRANSACTION:
                return kind == kinds.QUERY and bool(_PROCEDURE.match(first))
            if kind == kinds.PARSE and _PROCEDURE.match(rest):
                return True
            if kind == kinds.BIND and (name := rest.partition(b"\0")[0]) and self.is_procedure(name):
                return True
            if kind == kinds.FLUSH:
                deadline = 0
            start, count = end, count + 1
        return False

    def stops_at(self, message: Message) -> bool:
        """Say whether the router must stop at this message. It must be asked about each one, in order."""
        kind, body = message
        if kind == kinds.PARSE:
            self.note_parse(body)
        elif kind == kinds.CLOSE and body[:1] == STATEMENT:
            self._forget(body[1:-1])
        transaction = self._transaction
        if not transaction.is_followed or kind in MAY_END_TRANSACTION:
            self._flowing = False
            return False
        if kind not in _MAY_STOP:
            return False
        first, _, rest = body[:_SEARCHED_BYTES].partition(b"\0")
        if kind == kinds.PARSE:
            return first in self._others
        if kind == kinds.CLOSE:
            return first[:1] == PORTAL and transaction.has_pins_for(first[1:])
        if kind == kinds.EXECUTE:
            return not self._flowing or transaction.has_pins_for(first)
        was_flowing = self._flowing
        self._flowing = kind == kinds.BIND and rest.partition(b"\0")[0] not in self._others
        return not (was_flowing and self._flowing and transaction.is_steady) or transaction.has_pins_for(first)
