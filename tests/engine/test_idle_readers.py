"""Jobs whose readers pause: they free their workers, and later give exactly the remaining rows."""

import asyncio
import random
from array import array
from collections import Counter
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pgmoor import pgtypes
from pgmoor.engine import backlog, given, spooling
from pgmoor.engine.backlog import Backlog, ShelvingBacklog
from pgmoor.engine.given import GivenRows
from pgmoor.engine.jobs import ArrowChunks, ArrowForm, CopyFormat, Job, OutputColumn
from pgmoor.engine.spooling import SpoolSpace
from pgmoor.errors import SqlError
from pgmoor.values.chunks import Rows
from pgmoor.wire.backend import data_row

MB = 1 << 20
TEXT = (OutputColumn(pgtypes.TEXT),)
ONE = Job("SELECT 'one'", TEXT)
ENDLESS = Job("SELECT repeat('x', 200) || i FROM range(1000000000000000) t(i)", TEXT)
COUNT = 80_000
PADDED = "lpad((i // 2)::VARCHAR, 200, '0')"  # each value comes twice


def chunk(values):
    messages = [data_row([value]) for value in values]
    return Rows(b"".join(messages), len(messages), array("i", accumulate(map(len, messages))).tobytes())


def values(rows):
    found = []
    while rows.count:
        first, rows = rows.split(1)
        found.append(first.data[11:])
    return found


def chunks(draw, items):
    while items:
        size = draw.randint(1, 9)
        yield chunk(items[:size])
        items = items[size:]


async def rest_of(stream):
    found = []
    while rows := await stream.read():
        found.append(rows)
    return found


async def stopped(engine, job):
    """A stream that has given one chunk, and has then lost its worker to others."""
    stream = await engine.run(job, repeatable=True)
    first = await stream.read()
    others = []
    async with asyncio.timeout(20):
        while not stream.stopped:
            others.append(await engine.run(ENDLESS, repeatable=True))
    for other in others:
        other.close()
    return stream, first


@pytest.mark.parametrize("seed", range(40))
def test_the_given_rows_are_struck_once_each_in_any_order(run, tmp_path, seed):
    draw = random.Random(seed)
    first = [b"%d" % draw.randrange(draw.choice([3, 50])) for _ in range(draw.randint(1, 60))]
    alike = draw.randint(0, len(first))
    second = first[:alike] + draw.sample(first[alike:], len(first) - alike)
    sent = first[: draw.randint(0, len(first))]

    async def scenario():
        kept = GivenRows(tmp_path)
        for rows in chunks(draw, sent):
            kept.keep(rows)
        kept.begin()
        left = [value for rows in chunks(draw, second) for value in values(await kept.strike(rows))]
        assert not kept.catching_up
        return left

    expected = list(second)
    for value in sent:
        expected.remove(value)
    assert run(scenario()) == expected


def test_more_idle_readers_than_workers_hold_up_nobody(run, engine):
    async def scenario():
        async with asyncio.timeout(30):
            idle = [await engine.run(ENDLESS, repeatable=True) for _ in range(5)]
            assert (await (await engine.run(ONE)).read()).count == 1
        assert SpoolSpace.total < len(idle) * 24 * MB
        for stream in idle:
            stream.close()
        assert SpoolSpace.total == 0

    run(scenario())


@pytest.mark.parametrize("output", [CopyFormat(), ArrowChunks(ArrowForm.TEXT)])
def test_a_run_in_another_order_gives_the_remaining_rows(run, engine, output):
    async def scenario():
        stream, first = await stopped(
            engine, Job(f"SELECT {PADDED} FROM range({COUNT}) t(i) ORDER BY random()", TEXT, output)
        )
        return [first, *await rest_of(stream)]

    found = Counter()
    for rows in run(scenario()):
        if isinstance(output, ArrowChunks):
            found.update(map(int, pa.ipc.open_stream(rows.data).read_all()[0].to_pylist()))
        else:
            found.update(int(rows.data[at + 5 : at + 205]) for at in range(0, len(rows.data), 206))
    assert found == Counter(i // 2 for i in range(COUNT))


def test_rows_that_do_not_come_again_are_an_error_and_no_other_is_given(run, engine, tmp_path):
    def write(padding):
        pq.write_table(pa.table({"v": [f"{n:{padding}>200}" for n in range(COUNT)]}), tmp_path / "t.parquet")

    async def scenario():
        stream, _ = await stopped(engine, Job(f"FROM read_parquet('{tmp_path}/t.parquet')", TEXT))
        write("b")
        with pytest.raises(SqlError) as raised:
            while rows := await stream.read():
                assert b"bbbb" not in rows.data
        assert raised.value.sqlstate == "40001"

    write("a")
    run(scenario())


def test_past_the_cap_only_that_reader_fails(run, engine, monkeypatch):
    monkeypatch.setattr(spooling, "CAP_BYTES", 64 * MB)
    monkeypatch.setattr(given, "KEPT_BYTES", MB)

    async def scenario():
        async with asyncio.timeout(30):
            endless = await engine.run(ENDLESS, repeatable=True)
            modest = await engine.run(Job(f"SELECT {PADDED} FROM range({COUNT}) t(i)", TEXT))
            assert (await (await engine.run(ONE)).read()).count == 1
            while not endless.outcome:
                await asyncio.sleep(0.02)
        with pytest.raises(SqlError) as raised:
            await endless.read()
        assert raised.value.sqlstate == "54000" and raised.value.hint
        assert sum(rows.count for rows in await rest_of(modest)) == COUNT
        assert SpoolSpace.total == 0

    run(scenario())


def test_a_large_spool_leaves_room_for_a_smaller_one(tmp_path, monkeypatch):
    monkeypatch.setattr(spooling, "CAP_BYTES", 100)
    large, small = SpoolSpace(tmp_path), SpoolSpace(tmp_path)
    large.take(50)
    with pytest.raises(SqlError):
        large.take(1)
    small.take(25)
    large.give_back(50)
    small.give_back(25)


def test_disk_comes_back_as_a_backlog_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "_SEGMENT_BYTES", 100)
    waiting = Backlog(tmp_path, memory_bytes=0)
    for n in range(100):
        waiting.push(chunk([b"%d" % n]))
    assert [values(waiting.pop()) for _ in range(95)] == [[b"%d" % n] for n in range(95)]
    assert 0 < SpoolSpace.total < 250
    waiting.clear()


def test_an_unread_backlog_leaves_memory(run, tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "SHELVE_SECONDS", 0.01)
    pushed = [chunk([bytes([n]) * MB]) for n in range(3)]

    async def scenario():
        waiting = ShelvingBacklog(tmp_path)
        for rows in pushed:
            waiting.push(rows)
        async with asyncio.timeout(10):
            while waiting._held:
                await asyncio.sleep(0.01)
        assert SpoolSpace.total > 3 * MB
        assert [waiting.pop() for _ in pushed] == pushed
        assert not list(tmp_path.iterdir())

    run(scenario())
