"""Has PostgreSQL print a tree for the client's connection, and not for the server's log where that can be arranged.

The log is silent for one Parse. No code of a user's may run meanwhile, or it would run unseen. Only reading a string
can call such code, through a domain's check, and a mask has no strings. A session can replace any statement that is
prepared in it, so those around the Parse are parsed anew.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pgmoor.backend.caller import SCRATCH, Caller
from pgmoor.plan.analysis import PRINT_TREES
from pgmoor.plan.settings import SessionSettings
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


class _Call(NamedTuple):
    template: str
    first: str
    second: str


def was_analysed(replies: Iterable[Message]) -> bool:
    return any(each.kind == kinds.NOTICE and read_report(each.body).get(b"C") == _ANALYSED for each in replies)


async def printing(
    caller: Caller, settings: SessionSettings, key: str, sql: str, types: tuple[int, ...]
) -> list[bytes]:
    """Return the messages that print the statement's tree. `key` is the scan endpoint's password."""
    start = [_assignment(name, value) for name, value in PRINT_TREES.items()]
    end = [_assignment(name, settings[name]) for name in PRINT_TREES if name != _IN_ERRORS]
    errors_as_before = [_assignment(_IN_ERRORS, settings[_IN_ERRORS])]
    first: list[bytes] = []
    last: list[bytes] = []
    if settings.masks_literals:
        ((stamp, level),) = await caller.fetch(_STATE_SQL)
        start.insert(0, _approved(_SILENT, stamp or "", key))
        end.append(_approved(level or "", stamp or "", key))
        # An error, such as a cancel, would otherwise show the proof to the client.
        first, last = _run(caller, [_assignment(_IN_ERRORS, "0")]), _run(caller, errors_as_before)
    else:
        end += errors_as_before
        if settings.logs_trees:
            start.insert(0, _assignment("log_min_messages", _SILENT))
            end.append(_assignment("log_min_messages", settings["log_min_messages"]))
    restore, values = _select(end)
    return [
        *first,
        *caller.parse(_RESTORE, restore),  # early, or its own tree would be printed
        *_run(caller, start),
        *caller.parse(SCRATCH, sql, types),
        *caller.execute(Bind(SCRATCH, _RESTORE, (), tuple(map(caller.encode, values)))),
        *last,
        frontend.close(frontend.STATEMENT, _RESTORE),
        frontend.close(frontend.STATEMENT, SCRATCH),
    ]


def _assignment(name: str, value: str) -> _Call:
    return _Call("pg_catalog.set_config(${}, ${}, true)", name, value)


def _approved(level: str, stamp: str, key: str) -> _Call:
    return _Call("pgmoor.set_log_level(${}, ${})", level, hashlib.sha256(f"{stamp} {level} {key}".encode()).hexdigest())


def _select(calls: Sequence[_Call]) -> tuple[str, list[str]]:
    """Return a statement that makes the calls in order, and its parameters. No session's value is in its text."""
    texts = (call.template.format(2 * place + 1, 2 * place + 2) for place, call in enumerate(calls))
    return f"SELECT {', '.join(texts)}", [value for call in calls for value in (call.first, call.second)]


def _run(caller: Caller, calls: Sequence[_Call]) -> list[bytes]:
    sql, values = _select(calls)
    return caller.call(sql, *values)
