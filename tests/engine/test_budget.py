import asyncio
import random
import shutil

import psutil
import pyarrow as pa
import pytest

from pgmoor import pgtypes
from pgmoor.engine.budget import Budget
from pgmoor.engine.jobs import ArrowChunks, Job, OutputColumn
from pgmoor.engine.pool import Engine
from pgmoor.errors import SqlError

MB = 1 << 20
ENDLESS = Job("SELECT max(i) FROM range(1000000000000000) t(i)", (), threads=1)


async def value(engine, sql):
    stream = await engine.run(Job(sql, (OutputColumn(pgtypes.INT8),), ArrowChunks()), hold_back=True)
    return pa.ipc.open_stream((await stream.read()).data).read_all()[0][0].as_py()


def arrive(budget, *sessions):
    """New claims, of which those that may are started."""
    claims = [budget.claim(session, None) for session in sessions]
    budget.waiting += claims
    while ready := budget.ready():
        budget.start(ready[0])
    return claims


def test_a_lone_job_gets_nearly_all_and_a_crowd_shares():
    (lone,) = arrive(Budget(4000 * MB, 8), 1)
    assert (lone.memory, lone.threads) == (3200 * MB, 8)
    arrive(budget := Budget(4000 * MB, 8), *range(16))
    assert [(claim.session, claim.memory, claim.threads) for claim in budget.running] == [
        (session, 320 * MB, 1) for session in range(8)
    ]


def test_one_session_does_not_hold_up_the_others():
    arrive(budget := Budget(4000 * MB, 3), 1, 1, 1, 1, 2, 3)
    assert [claim.session for claim in budget.running] == [1, 2, 3]


def test_a_job_that_has_sent_rows_is_never_started_again():
    budget = Budget(4000 * MB, 2)
    (first,), (second,) = arrive(budget, 1), arrive(budget, 2)
    first.delivered = True
    assert budget.outgrown({first: 3400 * MB, second: 900 * MB}) is second
    budget.running.remove(second)
    budget.waiting.append(second)
    assert not budget.ready()
    budget.running.remove(first)
    assert budget.ready() == [second]


@pytest.mark.parametrize("seed", range(30))
def test_every_job_ends_even_if_each_takes_all_that_it_may(seed):
    chance, budget = random.Random(seed), Budget(2000 * MB, 2)
    length = {budget.claim(chance.randrange(4), None): chance.choice([1, 2, 30]) for _ in range(20)}
    needs = {claim: chance.choice([0, 0, 1500 * MB]) for claim in length}
    coming, done = list(length), {}
    for now in range(3000):
        if coming and chance.random() < 0.3:
            budget.waiting.append(coming.pop(0))
            budget.waiting[-1].arrived -= 60
        while ready := budget.ready():
            budget.start(ready[0])
            done[ready[0]], ready[0].started = 0, now
        assert len(budget.running) <= budget.workers
        resident = {claim: claim.memory + 100 * MB for claim in budget.running}
        moved = budget.outgrown(resident) if sum(resident.values()) > budget.limit else budget.blocking()
        for claim in list(budget.running):
            done[claim] += 1
            claim.long |= done[claim] > 5
            if claim is moved or (claim.memory < needs[claim] and budget.enlarge(claim)):
                budget.waiting.append(claim)
            elif done[claim] < length[claim]:
                continue
            budget.running.remove(claim)
    assert done == length
    assert not budget.waiting


def test_long_jobs_do_not_starve_a_short_one(run, engine):
    async def scenario():
        long = [asyncio.create_task(engine.run(ENDLESS, backend_pid=pid)) for pid in range(3)]
        await asyncio.sleep(0)
        assert await asyncio.wait_for(value(engine, "SELECT 7::BIGINT"), 30) == 7
        assert not any(task.done() for task in long)
        for task in long:
            task.cancel()
        await asyncio.wait(long)

    run(scenario())


def test_a_job_too_large_for_its_share_runs_with_the_whole_budget(run, engine):
    async def scenario():
        neighbour = asyncio.create_task(engine.run(ENDLESS))
        await asyncio.sleep(0)
        sql = "SELECT len(list(i)) FROM range(6000000) t(i)"
        assert await value(engine, sql) == 6_000_000
        neighbour.cancel()
        with pytest.raises(SqlError, match="out of memory"):
            await engine.run(Job(sql, (), memory_limit=102 * MB))

    run(scenario())


def test_large_jobs_spill_within_one_budget(run, tmp_path):
    def resident():
        children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
        return sum(child.memory_info().rss for child in children if str(tmp_path) in " ".join(child.cmdline()))

    async def scenario():
        sql = "SELECT count(*) FROM (SELECT DISTINCT i, repeat('x', 500) || i FROM range(1200000) t(i))"
        peak = 0
        async with Engine(tmp_path, 768 * MB) as engine:
            await asyncio.gather(*(value(engine, "SELECT 1::BIGINT") for _ in range(2)))
            jobs = [asyncio.create_task(value(engine, sql))]
            await asyncio.sleep(0.05)  # so that the first has the whole budget
            jobs += [asyncio.create_task(value(engine, sql)) for _ in range(2)]
            while not all(job.done() for job in jobs):
                await asyncio.sleep(0.02)
                try:
                    peak = max(peak, resident())
                except psutil.Error:
                    continue
        assert [job.result() for job in jobs] == [1_200_000] * 3
        assert 400 * MB < peak < 1000 * MB  # each would take 700 MB; the watch is not continuous

    run(scenario())


def test_idle_workers_give_their_memory_to_a_job(run, tmp_path):
    async def scenario():
        async with Engine(tmp_path, 768 * MB) as engine:
            paused = [await engine.run(Job("FROM range(1000000000000)", ())) for _ in range(2)]
            for stream in paused:
                stream.close()
            await asyncio.sleep(0.2)
            assert len(engine._spare.idle) == 2
            sql = "SELECT count(*) FROM (SELECT DISTINCT i, repeat('x', 500) || i FROM range(1200000) t(i))"
            assert await value(engine, sql) == 1_200_000
            assert len(engine._spare.idle) < 2

    run(scenario())


def test_a_worker_that_cannot_start_fails_the_job(run, tmp_path, monkeypatch):
    async def scenario():
        async with Engine(tmp_path, 128 * MB) as engine:
            with pytest.raises(SqlError, match="ended unexpectedly"):
                await engine.run(ENDLESS)
            monkeypatch.undo()
            assert await value(engine, "SELECT 1::BIGINT") == 1

    monkeypatch.setattr("sys.executable", shutil.which("false"))
    run(scenario())
