import asyncio

import pytest
import uvloop

from pgmoor.engine.pool import Engine


@pytest.fixture(scope="module")
def run():
    """Runs a coroutine on the module's event loop."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        yield runner.run


@pytest.fixture(scope="module")
def engine(run, tmp_path_factory):
    engine = run(Engine(tmp_path_factory.mktemp("engine"), 256 << 20, max_workers=2).__aenter__())
    yield engine
    run(engine.__aexit__())


@pytest.fixture(scope="module")
def finish(run, engine):
    """Runs a job to its end, and gives its chunks and summary."""

    async def finish(job, **options):
        stream = await engine.run(job, **options)
        chunks = []
        while rows := await stream.read():
            chunks.append(rows)
        return chunks, stream.summary

    return lambda job, **options: run(finish(job, **options))
