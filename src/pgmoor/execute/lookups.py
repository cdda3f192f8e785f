"""Runs a fragment's look-ups before its job: DuckDB lists the keys, and PostgreSQL evaluates on them, as the caller."""

import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import IO

from pgmoor.backend.caller import SCRATCH, Caller, Retreat
from pgmoor.engine.errors import disk_full
from pgmoor.engine.fetched import FetchedTable
from pgmoor.engine.inputs import fetch_sql
from pgmoor.engine.jobs import ArrowChunks, ArrowForm, Estimates, InputColumn, Job, LocalInput, OutputColumn
from pgmoor.execute.results import Executor, FragmentJob
from pgmoor.plan.planner import AnalysedQuery
from pgmoor.query.printer import Printer
from pgmoor.scan.handover import Handover
from pgmoor.translate.steps.lookups import LookupRead
from pgmoor.values.chunks import Rows
from pgmoor.wire.frontend import Bind

# A key costs about as much as sending four rows to PostgreSQL, which is what a query does without its look-up.
_ROWS_PER_KEY = 4
ALWAYS_FEW = 20_000
MAX_KEYS = 1_000_000
_EXPECTED_KEYS = 1000


class GambleLost(Retreat):
    """A value has turned up on which one of the plan's gambles does not hold."""

    def __init__(self, gamble: str) -> None:
        super().__init__(gamble)
        self.gamble = gamble


def explained(fragment: FragmentJob, query: AnalysedQuery) -> FragmentJob:
    """Give the job a stand-in for each look-up's rows, so that it can be planned."""
    job, lookups = fragment.job, fragment.translation.lookups
    assert isinstance(job, Job) and isinstance(job.local_rows, Estimates)
    inputs = job.inputs + tuple(_input(lookup, query, "") for lookup in lookups)
    estimates = Estimates(job.local_rows.rows | {lookup.name: _EXPECTED_KEYS for lookup in lookups})
    return _described(fragment, replace(job, inputs=inputs, local_rows=estimates))


async def looked_up(
    executor: Executor, fragment: FragmentJob, query: AnalysedQuery, lake_rows: int, files: ExitStack
) -> FragmentJob:
    """Give the job each look-up's rows, in a file that lasts as long as `files`."""
    job = fragment.job
    assert isinstance(job, Job)
    most = min(max(lake_rows // _ROWS_PER_KEY, ALWAYS_FEW), MAX_KEYS)
    count = 0
    for lookup in fragment.translation.lookups:
        listing = _listing(job, fragment, lookup, most)
        spool = files.enter_context(tempfile.NamedTemporaryFile(dir=executor.engine.temp_dir, buffering=0))  # noqa: SIM115
        with ExitStack() as held:
            keys = Handover(executor.caller, executor.engine, executor.interrupts, query.settings)
            held.callback(keys.close)
            async with keys.preparing():
                stream = held.enter_context(closing(await executor.start(listing, hold_back=True)))
            if (rows := stream.summary.rows) > most:
                raise GambleLost(lookup.gamble)
            local = _input(lookup, query, await keys.take(stream, lookup.keys))
            await _evaluate(executor.caller, fetch_sql([local]), keys, query, spool)
        count += rows
        job = replace(job, side_tables=(*job.side_tables, FetchedTable(local, spool.name)))
    fragment = _described(fragment, job)
    return replace(fragment, notes=fragment.notes | {"Distinct Inputs": count})


def _described(fragment: FragmentJob, job: Job) -> FragmentJob:
    lookups = fragment.translation.lookups
    tables = job.tables | {lookup.name: f"(look-up: {lookup.reason.description})" for lookup in lookups}
    reasons = "; ".join(dict.fromkeys(lookup.reason.description for lookup in lookups))
    notes = fragment.notes | {"Looked Up in PostgreSQL": reasons}
    return replace(fragment, job=replace(job, tables=tables), notes=notes)


def _listing(job: Job, fragment: FragmentJob, lookup: LookupRead, most: int) -> Job:
    translation = fragment.translation
    unread = {read.name for read in translation.local if read.name not in lookup.reads}
    return replace(
        job,
        query=f"{lookup.listing} LIMIT {most + 1}",
        ctes=job.ctes[: len(job.ctes) - len(translation.ctes) + lookup.ctes],
        columns=tuple(OutputColumn(column.ty.oid) for column in lookup.keys.columns),
        output=ArrowChunks(ArrowForm.TEXT),
        most_rows=most + 1,
        inputs=tuple(local for local in job.inputs if local.name not in unread - fragment.key_sources),
    )


async def _evaluate(caller: Caller, sql: str, keys: Handover, query: AnalysedQuery, spool: IO[bytes]) -> None:
    failures: list[OSError] = []

    def write(rows: Rows) -> None:
        try:
            spool.writelines([rows.data])
        except OSError as error:  # PostgreSQL must still be heard out
            failures.append(error)

    messages = [*caller.setting({"jit": "off"}), *caller.parse(SCRATCH, sql, tuple(keys.types))]
    messages += caller.execute(Bind(SCRATCH, SCRATCH, (1,), tuple(keys.values), (1,)))
    await caller.exchange([*messages, *caller.setting({"jit": query.settings["jit"]})], write)
    if failures:
        raise disk_full(str(failures[0]))


def _input(lookup: LookupRead, query: AnalysedQuery, keys: str) -> LocalInput:
    printer = Printer({}, query.environment.values)
    printer.fragments[lookup.keys.index] = keys
    select = printer.statement(lookup.rel, [column.sql for column in lookup.columns])
    return LocalInput(lookup.name, tuple(InputColumn(c.name, c.oid, c.typmod) for c in lookup.columns), (select,))
