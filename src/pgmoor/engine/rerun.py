"""A job whose reader has paused can be stopped, and run again when more rows are wanted. Meanwhile it has no worker."""

import os
import re
import secrets
from dataclasses import replace
from pathlib import Path

from pgmoor.engine.fetched import FetchedTable
from pgmoor.engine.given import GivenRows
from pgmoor.engine.jobs import ArrowChunks, ArrowForm, CopyFormat, DataRows, Job, Spool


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
        self.given = GivenRows(temp_dir, arrow=isinstance(job.output, ArrowChunks))
        self._temp_dir = temp_dir
        self._links: list[Path] = []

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

    def close(self) -> None:
        self.given.close()
        while self._links:
            self._links.pop().unlink(missing_ok=True)
