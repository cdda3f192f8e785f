"""A `Writer` is the gateway's handle on a writer's process.

Messages are pickles. The job is answered once the location has been checked, with the URL of the folder or file that
is there. Then come Rows, and None for their end, which is answered once every file is in place. COMMIT is answered when
it is done. Any answer may be the SqlError that ended the writer. A writer whose input ends before COMMIT removes its
files.
"""

import asyncio
import pickle
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Final

from pgmoor.engine.channel import frame, read_frame
from pgmoor.errors import SqlError, SqlState
from pgmoor.export.job import ExportJob, outcome_unknown
from pgmoor.storage.environment import whole_environment

COMMIT: Final = "commit"
_GRACE_SECONDS: Final = 3  # to remove its files, before it is killed
_PATIENCE_SECONDS: Final = 0.7  # of that, what its statement waits


class Writer:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout
        self._url = ""
        self._committing = False

    async def begin(self, job: ExportJob) -> str | None:
        """Return the URL of what will be written to, or None for a table that its catalog has yet to place."""
        self._url = job.location.url
        await self.send(job)
        return await self._answer()

    async def send(self, message: object) -> None:
        """Wait while the writer is behind."""
        with suppress(ConnectionError):
            if not self._input.is_closing():
                self._input.write(frame(message))
                await self._input.drain()
                return
        await self._answer()
        raise self._crash()

    async def ask(self, message: object) -> None:
        self._committing = message is COMMIT
        await self.send(message)
        await self._answer()

    async def _answer(self) -> str | None:
        try:
            answer: SqlError | str | None = pickle.loads(await read_frame(self._output))
        except (asyncio.IncompleteReadError, ConnectionError):
            raise self._crash() from None
        if isinstance(answer, SqlError):
            raise answer
        return answer

    def _crash(self) -> SqlError:
        message = "the writer's process ended unexpectedly"
        if self._committing:
            return outcome_unknown(self._url, message)
        hint = "Nothing was committed. Check the machine's memory, and run the statement again."
        return SqlError(SqlState.SYSTEM_ERROR, message, hint)


@asynccontextmanager
async def running_writer() -> AsyncIterator[Writer]:
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "pgmoor.export.worker"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=whole_environment() | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
    except OSError as error:
        message = f"could not start a writer: {error}"
        raise SqlError(SqlState.SYSTEM_ERROR, message, "Check the machine's free memory.") from error
    try:
        yield Writer(process)
    finally:
        assert process.stdin
        process.stdin.close()
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, _kill, process)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _PATIENCE_SECONDS)


def _kill(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
