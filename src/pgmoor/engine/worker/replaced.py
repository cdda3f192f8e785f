"""Notices a local file that is replaced under a job, which was planned with the old file's columns and statistics.

An object store checks the version at each request. DuckDB opens a local file by its name alone.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from pgmoor.engine.jobs import Job, Summary
from pgmoor.storage.local import require_unchanged
from pgmoor.values.chunks import Rows

Emit = Callable[[Rows], None]

_PAUSE_PER_CHECK = 20  # so that checks of very many files take a twentieth of the time at most


def run_checked(run: Callable[[Job, Emit], Summary], job: Job, emit: Emit) -> Summary:
    """The files are checked after DuckDB has read them: before rows are handed on, and at the end."""
    local = [read for read in job.reads if read.location.is_local]
    if not local:
        return run(job, emit)
    next_check = 0.0

    def check() -> None:
        nonlocal next_check
        began = time.monotonic()
        for read in local:
            for path, identity in zip(read.paths, read.identities, strict=True):
                require_unchanged(path, identity, read.may_grow)
        next_check = began + (time.monotonic() - began) * _PAUSE_PER_CHECK

    def checked_emit(rows: Rows) -> None:
        if time.monotonic() >= next_check:
            check()
        emit(rows)

    try:
        return run(replace(job, reads=tuple(read for read in job.reads if not read.location.is_local)), checked_emit)
    finally:
        check()  # after a failure too, which the new file may have caused
