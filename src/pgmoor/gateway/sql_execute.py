"""This module finds the query and the parameters that an EXECUTE stands for, after SQL's PREPARE."""

from contextlib import suppress
from functools import partial

from pgmoor.backend.caller import Caller, Retreat
from pgmoor.execute.requests import Request
from pgmoor.offloading import offload
from pgmoor.sql.embedding import is_query, text_of
from pgmoor.sql.statements import Statement, split
from pgmoor.wire.frontend import Bind

_PREPARED_SQL = (
    "SELECT statement, parameter_types::pg_catalog.oid[] FROM pg_catalog.pg_prepared_statements "
    "WHERE from_sql AND name OPERATOR(pg_catalog.=) $1"
)
_ARGUMENTS = "pgmoor_arguments"


async def is_prepared(caller: Caller, name: str) -> bool:
    return bool(await caller.fetch(_PREPARED_SQL, name, keep=True))


async def executed(caller: Caller, execute: Statement, bind: Bind) -> Request | None:
    """Return the request for `execute`, which begins at the word EXECUTE, or None if it must be forwarded."""
    # A function among the arguments would be called twice if the statement were forwarded after all.
    has_call = await offload(execute.end - execute.start, lambda: "(" in execute.keys[3:])
    if bind.values or has_call:
        return None
    with suppress(Retreat):
        async with caller.attempt():
            for text, oids in await caller.fetch(_PREPARED_SQL, execute.tokens[1].value, keep=True):
                if query := await offload(len(text or ""), partial(_query_in, text or "", caller.standard_strings)):
                    types = tuple(int(oid) for oid in (oids or "{}")[1:-1].split(",") if oid)
                    values = await _arguments(caller, types, text_of(execute, 2))
                    bind = Bind(b"", b"", (), values, bind.result_formats)
                    return Request(query, types, bind)
    return None


def _query_in(prepare: str, standard_strings: bool) -> str | None:
    statements = split(prepare, standard_strings)
    keys = statements[0].keys
    first = keys.index("as") + 1 if len(statements) == 1 and keys[0] == "prepare" else len(keys)
    return text_of(statements[0], first) if is_query(statements[0].tokens[first:]) else None


async def _arguments(caller: Caller, types: tuple[int, ...], arguments: str) -> tuple[bytes | None, ...]:
    """A statement with the same parameters has PostgreSQL convert the arguments just as it would."""
    texts = ", ".join(f"pgmoor.canonical_text(${number})" for number in range(1, len(types) + 1))
    await caller.exchange(caller.parse(_ARGUMENTS.encode(), f"SELECT {texts}", types))
    (row,) = await caller.fetch(f"EXECUTE {_ARGUMENTS} {arguments}")
    return tuple(None if text is None else caller.encode(text) for text in row)
