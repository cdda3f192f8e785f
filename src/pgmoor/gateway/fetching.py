"""Reads the local rows of a plan's jobs: in one statement of the caller's, so that all come from one snapshot."""

import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from pgmoor.engine.errors import disk_full
from pgmoor.engine.inputs import fetch_sql
from pgmoor.engine.jobs import Job
from pgmoor.gateway.analyzer import Run
from pgmoor.gateway.caller import SCRATCH, Caller
from pgmoor.values.chunks import Rows
from pgmoor.wire.frontend import Bind


@asynccontextmanager
async def fetched(caller: Caller, folder: Path, run: Run, jobs: Sequence[Job]) -> AsyncIterator[list[Job]]:
    """The jobs with their spool, which lasts as long as the context. By then each job must have started."""
    inputs = list(dict.fromkeys(local for job in jobs for local in job.inputs))
    if not inputs:
        yield list(jobs)
        return
    with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as spool:
        failures: list[OSError] = []

        def keep(rows: Rows) -> None:
            try:
                spool.writelines([rows.data] if not failures else [])
            except OSError as error:  # PostgreSQL must still be heard out
                failures.append(error)

        statement = caller.parse(SCRATCH, fetch_sql(inputs)) + caller.execute(Bind(SCRATCH, SCRATCH, (), (), (1,)))
        jit = caller.setting({"jit": "off"}), caller.setting({"jit": run.settings["jit"]})
        await caller.exchange(jit[0] + statement + jit[1], keep)
        if failures:
            raise disk_full(str(failures[0]))
        yield [
            replace(job, spool=spool.name, positions=tuple(map(inputs.index, job.inputs))) if job.inputs else job
            for job in jobs
        ]
