"""A job whose reader has paused can be stopped, and run again when more rows are wanted. Meanwhile it has no worker.

The new run may give its rows in another order. So the rows of the earlier runs are kept, and struck from the new one's.
None is handed on until all of those have been found: the reader then gets exactly the rows of the last run, each once.
That leaves a sorted result sorted, since rows are struck where they first occur.
"""

import asyncio
import os
import re
import secrets
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pgmoor.engine.backlog import ShelvingBacklog
from pgmoor.engine.fetched import FetchedTable
from pgmoor.engine.jobs import ArrowChunks, ArrowForm, CopyFormat, DataRows, Job, Spool
from pgmoor.errors import SqlError, SqlState
from pgmoor.values.chunks import Rows

if TYPE_CHECKING:
    from pgmoor.values.subtraction import Subtraction

KEPT_BYTES = 64 << 20  # a job that has given more than this runs to its end


def can_rerun(job: Job) -> bool:
    """Say whether single rows can be struck from the job's chunks."""
    match job.output:
        case CopyFormat(blocks=blocks):
            return not blocks
        case ArrowChunks(form):
            return form is ArrowForm.TEXT
    return isinstance(job.output, DataRows)


class Rerun:
    """Keeps what it takes to run a job again: the rows that it has given, and the temporary files that it reads."""

    def __init__(self, job: Job, temp_dir: Path) -> None:
        self.job = job
        self._temp_dir = temp_dir
        self._links: list[Path] = []
        self._given = ShelvingBacklog(temp_dir, KEPT_BYTES * 2)
        self._owed = 0  # of the given rows, those that this run has yet to repeat
        self._unmatched: Iterator[Rows] = iter(())
        self._subtraction: Subtraction | None = None
        self._rows = 0

    @property
    def catching_up(self) -> bool:
        return self._owed > 0

    def hold_files(self) -> None:
        """Make the job's files outlast their owners, under new names. This raises OSError if one has gone."""
        job, link = self.job, self._link
        scratch_file = re.compile(re.escape(f"{self._temp_dir}{os.sep}") + r"[\w.-]+")
        if not all(map(scratch_file.search, job.setup)):
            raise FileNotFoundError("a statement of the job's may name its file in another spelling")
        self.job = replace(
            job,
            cached={name: link(path) for name, path in job.cached.items()},
            setup=tuple(scratch_file.sub(lambda match: link(match[0]), statement) for statement in job.setup),
            side_tables=tuple(
                replace(table, path=link(table.path)) if isinstance(table, FetchedTable) else table
                for table in job.side_tables
            ),
        )
        if isinstance(job.local_rows, Spool):
            self.job = replace(self.job, local_rows=replace(job.local_rows, path=link(job.local_rows.path)))

    def _link(self, path: str) -> str:
        link = self._temp_dir / f"held-{secrets.token_hex(8)}{Path(path).suffix}"
        os.link(path, link)
        self._links.append(link)
        return str(link)

    def keep(self, rows: Rows) -> None:
        if not self.outgrown:
            self._given.push(rows)
        self._rows += rows.count

    @property
    def outgrown(self) -> bool:
        return self._given.size > KEPT_BYTES

    def begin(self) -> None:
        """Expect a new run to repeat every row that was given."""
        self._owed = self._rows
        self._unmatched = iter(self._given)
        self._subtraction = None

    async def strike(self, rows: Rows) -> Rows | None:
        """Return the chunk without the rows that earlier runs gave, or None if it has no others."""
        from pgmoor.values.subtraction import Subtraction  # slow to import

        if not self._subtraction:
            expected = next(self._unmatched)
            if expected == rows:  # as in most scans
                self._found(rows.count)
                return None
            chunks = [expected, *self._unmatched]
            self._subtraction = await asyncio.to_thread(Subtraction, chunks, isinstance(self.job.output, ArrowChunks))
        left = await asyncio.to_thread(self._subtraction.apply, rows)
        self._found(rows.count - left.count)
        return left if left.count else None

    def _found(self, count: int) -> None:
        self._owed -= count
        if not self._owed:
            self._unmatched, self._subtraction = iter(()), None

    def close(self) -> None:
        self._given.clear()
        while self._links:
            self._links.pop().unlink(missing_ok=True)


def rows_changed() -> SqlError:
    message = "could not go on with a paused result, because the rows that it has already given have changed"
    return SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the transaction again.")
