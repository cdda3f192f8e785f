"""Functions that the lake's readers hand to a worker."""

import asyncio
import os
import time

import pytest

from pgmoor.engine.calls import isolating
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError
from pgmoor.lake.isolation import isolated
from pgmoor.storage.locations import Location
from pgmoor.storage.opening import store_for
from pgmoor.storage.waiting import in_thread


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    async def start():
        engine = await Engine(tmp_path_factory.mktemp("engine"), 512 << 20).__aenter__()
        (context := isolating(engine)).__enter__()
        return engine, context

    with asyncio.Runner() as runner:
        engine, context = runner.run(start())
        yield lambda work: runner.run(work(engine))
        context.__exit__(None, None, None)
        runner.run(engine.__aexit__())


def call(run, function, *arguments):
    return run(lambda _: in_thread(isolated, function, *arguments))


def test_it_runs_in_another_process_and_raises_the_functions_own_error(run):
    assert call(run, os.getpid) != os.getpid()
    with pytest.raises(ValueError, match="invalid literal"):
        call(run, int, "x")


def test_a_store_works_there(run, tmp_path):
    (tmp_path / "a").write_bytes(b"bytes")
    assert call(run, store_for(Location(str(tmp_path))).get, "a") == b"bytes"


def test_a_crash_fails_that_call_alone(run):
    with pytest.raises(SqlError, match="ended unexpectedly"):
        call(run, os.abort)
    assert call(run, abs, -1) == 1


def test_a_call_past_the_budget_is_ended(run):
    with pytest.raises(SqlError, match="out of memory"):
        call(run, exec, "import time; held = b'x' * (1200 << 20); time.sleep(60)")


def test_giving_up_frees_the_worker(run):
    async def give_up(engine):
        waiting = asyncio.create_task(in_thread(isolated, time.sleep, 600))
        while engine.load[0] == 0:
            await asyncio.sleep(0.01)
        waiting.cancel()
        async with asyncio.timeout(20):
            while engine.load != (0, 0):
                await asyncio.sleep(0.01)
        return waiting.cancelled()

    assert run(give_up)
