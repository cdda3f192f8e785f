"""A second backend watches the one that reads a table for the cache, and ends it when it is in the way or too old.

The watch is one statement, so it goes on if pgmoor freezes. No timeout could do its work: a function can catch a
cancel, and a backend that is blocked in send() heeds nothing but its termination.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from psycopg.errors import Diagnostic

from pgmoor.catalog.pool import Connection, rows
from pgmoor.errors import SqlError, SqlState

_LOOK_SECONDS = 0.05
# The time tells the backend from one with the same pid on another of the URL's hosts.
_IDENTITY_SQL = "SELECT pid, extract(epoch FROM backend_start) FROM pg_stat_get_activity(pg_backend_pid())"
# Every transaction has a lock on itself. Nobody waits for a reader's rows, and those waits are the many.
_WATCH_SQL = """
DO $$
DECLARE
    holds boolean;
    blocks boolean;
BEGIN
    PERFORM FROM pg_stat_get_activity({pid}) WHERE extract(epoch FROM backend_start) = {started};
    IF NOT FOUND THEN
        RETURN;
    END IF;
    RAISE INFO 'watching';
    LOOP
        PERFORM pg_sleep({look});
        SELECT bool_or(pid = {pid}), bool_or({pid} = ANY (pg_blocking_pids(pid)))
                                     FILTER (WHERE NOT granted AND locktype NOT IN ('transactionid', 'tuple'))
        INTO holds, blocks FROM pg_locks;
        EXIT WHEN holds IS NOT TRUE;
        IF blocks OR clock_timestamp() > statement_timestamp() + make_interval(secs => {seconds}) THEN
            RAISE INFO '%', CASE WHEN blocks THEN 'in the way' ELSE 'too old' END;
            PERFORM pg_terminate_backend({pid});
            EXIT;
        END IF;
    END LOOP;
END $$"""


@asynccontextmanager
async def watched(reader: Connection, watcher: Connection, seconds: float) -> AsyncIterator[None]:
    """Begin a transaction on `reader` that lasts at most so long, and close that connection in the end."""
    [(pid, started)] = await rows(reader, _IDENTITY_SQL)
    await reader.execute("BEGIN")
    said: asyncio.Queue[str | None] = asyncio.Queue()

    def hear(notice: Diagnostic) -> None:
        if notice.severity_nonlocalized == "INFO":
            said.put_nowait(notice.message_primary)

    watcher.add_notice_handler(hear)
    sql = _WATCH_SQL.format(pid=pid, started=started, look=_LOOK_SECONDS, seconds=seconds)
    watch = asyncio.create_task(watcher.execute(sql.encode()))
    watch.add_done_callback(lambda _: said.put_nowait(None))
    try:
        try:
            if not await said.get():
                watch.result()
                raise SqlError(SqlState.CONNECTION_FAILURE, "pgmoor's connections lead to different servers")
            yield
        finally:
            await reader.close()
            await asyncio.gather(watch, return_exceptions=True)
            watcher.remove_notice_handler(hear)
    except Exception as error:
        match None if said.empty() else said.get_nowait():
            case "in the way":
                raise SqlError(SqlState.OBJECT_IN_USE, "another session waited for the table") from error
            case "too old":
                message = f"a part of the table took more than {seconds:g} seconds to read"
                raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message) from error
        raise
