"""This module keeps the values of hidden rows out of a scan's errors.

A scan decodes rows before a security barrier above it has filtered them, and the endpoint cannot tell who is reading,
or through which view. So once a table lies under a barrier, none of its scans quotes a value.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from pgmoor.catalog.pool import Pool
from pgmoor.errors import SqlError, SqlState

_DATA_EXCEPTION_CLASS = SqlState.DATA_EXCEPTION[:2]
# Up from the foreign tables, through views and parent tables.
_BARRIER = """
WITH RECURSIVE above (relation) AS (
    SELECT relation FROM pgmoor.links WHERE source = ANY (%s::int8[])
    UNION
    SELECT reader FROM above, LATERAL (
        SELECT ev_class FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
        WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = relation
        UNION ALL
        SELECT inhparent FROM pg_inherits WHERE inhrelid = relation
    ) AS readers (reader)
)
SELECT 1 FROM above JOIN pg_class c ON c.oid = relation
WHERE relrowsecurity
   OR (SELECT option_value::boolean FROM pg_options_to_table(reloptions) WHERE option_name = 'security_barrier')
LIMIT 1
"""


@asynccontextmanager
async def discreet(service: Pool, sources: Iterable[int]) -> AsyncIterator[None]:
    """An error about the data keeps its class and its SQLSTATE, but says nothing of the row."""
    try:
        yield
    except SqlError as error:
        may_quote = error.sqlstate.startswith(_DATA_EXCEPTION_CLASS) or error.sqlstate == SqlState.DATA_CORRUPTED
        if not may_quote or not await service.fetch(_BARRIER, [*sources]):
            raise
        hint = "To see which, attach the source under another name and read that."
        detail = "The value is not shown, because a security_barrier view or row security may hide its row."
        raise type(error)(error.sqlstate, "a value in an attached table cannot be read", hint, detail) from None
