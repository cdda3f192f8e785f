"""Has PostgreSQL print a tree for the client's connection, and not for the server's log where that can be arranged.

The log is silent for one Parse. No code of a user's may run meanwhile, or it would run unseen. Only reading a string
can call such code, through a domain's check, and a mask has no strings. A session can replace any statement that is
prepared in it, so those around the Parse are parsed anew.
"""

import hashlib
from collections.abc import Iterable, Mapping

from pgmoor.backend.caller import SCRATCH, Caller
from pgmoor.plan.analysis import PRINT_TREES
from pgmoor.plan.settings import SessionSettings
from pgmoor.sql.quoting import pg_literal
from pgmoor.wire import frontend, kinds
from pgmoor.wire.backend import read_report
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import Bind

# For the end of a guard. See catalog/silence.sql.
TELL_ANALYSED = " AND '{t}'::pgmoor.analysed[] IS NULL"
_ANALYSED = b"PM001"
_SILENT = "fatal"  # the least level that keeps out LOG
_RESTORE = b"pgmoor restore"
_STATE_SQL = "SELECT pgmoor.transaction_stamp(), pg_catalog.current_setting('log_min_messages')"
_IN_ERRORS = "log_parameter_max_length_on_error"


def was_analysed(replies: Iterable[Message]) -> bool:
    return any(each.kind == kinds.NOTICE and read_report(each.body).get(b"C") == _ANALYSED for each in replies)


async def printing(
    caller: Caller, settings: SessionSettings, key: str, sql: str, types: tuple[int, ...]
) -> list[bytes]:
    """Return the messages that print the statement's tree. `key` is the scan endpoint's password."""
    before = {name: settings[name] for name in PRINT_TREES}
    start, end = _assignments(PRINT_TREES), _assignments(before)
    first: list[bytes] = []
    last: list[bytes] = []
    silence: tuple[str, ...] = ()
    restore: tuple[str, ...] = ()
    if settings.masks_literals:
        ((stamp, level),) = await caller.fetch(_STATE_SQL)
        silence, restore = ((each, _proof(stamp or "", each, key)) for each in (_SILENT, level or ""))
        start.insert(0, "pgmoor.set_log_level($1, $2)")
        end = [*_assignments(before, _IN_ERRORS), "pgmoor.set_log_level($1, $2)"]
        # An error, such as a cancel, would otherwise show the proof to the client.
        first = caller.call(_select(_assignments({_IN_ERRORS: "0"})))
        last = caller.call(_select(_assignments({_IN_ERRORS: before[_IN_ERRORS]})))
    elif settings.logs_trees:
        start[:0] = _assignments({"log_min_messages": _SILENT})
        end += _assignments({"log_min_messages": settings["log_min_messages"]})
    return [
        *first,
        *caller.parse(_RESTORE, _select(end)),  # early, or its own tree would be printed
        *caller.call(_select(start), *silence),
        *caller.parse(SCRATCH, sql, types),
        *caller.execute(Bind(SCRATCH, _RESTORE, (), tuple(map(caller.encode, restore)))),
        *last,
        frontend.close(frontend.STATEMENT, _RESTORE),
        frontend.close(frontend.STATEMENT, SCRATCH),
    ]


def _proof(stamp: str, level: str, key: str) -> str:
    return hashlib.sha256(f"{stamp} {level} {key}".encode()).hexdigest()


def _assignments(settings: Mapping[str, str], but: str = "") -> list[str]:
    pairs = (pair for pair in settings.items() if pair[0] != but)
    return [f"pg_catalog.set_config('{name}', {pg_literal(value)}, true)" for name, value in pairs]


def _select(calls: Iterable[str]) -> str:
    return f"SELECT {', '.join(calls)}"
