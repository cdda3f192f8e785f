"""A `Passthrough` serves a connection that pgmoor only relays: one to another database, or for replication.

PostgreSQL would refuse pgmoor's own statements there and log them, keys and all, so each is swapped for its error.
"""

from dataclasses import replace

from pgmoor.backend.relay import Backend
from pgmoor.commands import aurora, credentials, dispatch
from pgmoor.errors import SqlError, SqlState
from pgmoor.offloading import offload
from pgmoor.rewrite.long_statements import windows
from pgmoor.sql.quoting import pg_literal
from pgmoor.sql.statements import Statement
from pgmoor.wire import kinds
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import Parse

_SUSPECTS = (b"attach", b"connection", b"storage")


class Passthrough:
    def __init__(self, backend: Backend, database: str) -> None:
        self._backend = backend
        code = pg_literal(SqlState.FEATURE_NOT_SUPPORTED)
        message = pg_literal("pgmoor does not run its own statements on this connection")
        hint = pg_literal(f'Connect to the database "{database}", and not for replication.')
        body = f"BEGIN RAISE USING ERRCODE = {code}, MESSAGE = {message}, HINT = {hint}; END"
        self._refusal = f"DO {pg_literal(body)}".encode("ascii", "replace")

    def wants(self, message: Message) -> bool:
        return message.kind in (kinds.QUERY, kinds.PARSE) and _is_suspect(message.body)

    async def handle(self, message: Message) -> None:
        parse = Parse.decode(message.body) if message.kind == kinds.PARSE else None
        sql = parse.sql if parse else message.body[:-1]
        if await offload(len(sql), lambda: _may_hold_keys(sql.decode("latin-1"), self._backend.standard_strings)):
            body = replace(parse, sql=self._refusal).encode()[5:] if parse else self._refusal + b"\0"
            message = Message(message.kind, body)
        self._backend.relay(message)


def _is_suspect(body: bytes) -> bool:
    lower = body.lower()  # a pattern that ignores case takes ten times as long
    return any(word in lower for word in _SUSPECTS)


def _may_hold_keys(script: str, standard_strings: bool) -> bool:
    try:
        for window, opens in windows(script, standard_strings):
            credentials.refuse_strays(window)
            if opens and _is_own(window):
                return True
    except SqlError:
        return True
    return False


def _is_own(statement: Statement) -> bool:
    if statement.begins("alter"):
        return " connection = ( " in " ".join(statement.keys)
    return dispatch.is_own(statement) and not aurora.creates_table(statement)
