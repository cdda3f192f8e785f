"""Following a source holds up no reader, backs off, and stops when nobody reads the table."""

import asyncio
import time
from itertools import pairwise

import pytest
from support.commands import Harness
from support.lake import write

from pgmoor.catalog import alignment, catalog, follower
from pgmoor.catalog.reshape import reshape

OLD, NEW = [("id", "bigint"), ("note", "text")], [("id", "bigint")]
_CURRENT = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(catalog, "REFRESH_SECONDS", 0.01)
    monkeypatch.setattr(follower, "SHORTEST_PAUSE", 0.01)
    monkeypatch.setattr(follower, "_PAUSE_PER_READ", 0)


@pytest.fixture
def source(harness, sales):
    harness.admin.command(f"ATTACH TABLE t '{sales.parent}'")
    [source_id] = harness.catalog.names["t"]
    return source_id


def run_until(harness, condition):
    async def wait():
        while not condition():
            await asyncio.sleep(0.01)

    harness.wait(asyncio.wait_for(wait(), 30))


def spy_on_reads(harness, monkeypatch):
    """List the times at which any source is asked for its snapshot."""
    times, read = [], harness.catalog.sources.read
    monkeypatch.setattr(harness.catalog.sources, "read", lambda id: times.append(time.monotonic()) or read(id))
    return times


def reading(harness):
    holder = harness.connect(harness.url)
    holder.sql("BEGIN; PREPARE locks AS TABLE t")
    return holder


def statements(harness, source, count):
    async def sync():
        pins = [harness.catalog.pins(-number) for number in range(1, count + 1)]
        await asyncio.gather(*(harness.catalog.sync([source], each) for each in pins))

    return sync()


def test_nobody_queues_for_a_table_that_an_open_transaction_has_read(harness, source, sales, monkeypatch):
    waits = []
    monkeypatch.setattr(alignment, "reshape", lambda *given: waits.append(given[-1]) or reshape(*given))
    holder = reading(harness)
    write(sales, {"id": [1]})
    for _ in range(3):
        harness.wait(statements(harness, source, 24))
    assert set(waits) == {None} and len(waits) < 24
    assert harness.admin.columns("t") == OLD
    holder.sql("COMMIT")
    harness.sync("t")
    assert harness.admin.columns("t") == NEW


def test_a_running_statement_is_waited_for_outside_the_queue(harness, source, sales, monkeypatch):
    monkeypatch.setattr(alignment, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(alignment, "IDLE_SECONDS", 60)
    holder = reading(harness)
    write(sales, {"id": [1]})

    async def work():
        waiting = asyncio.create_task(statements(harness, source, 3))
        await asyncio.sleep(0.2)
        await harness.catalog.sync([source], harness.catalog.pins(holder.pid))  # it does not wait for itself
        assert not waiting.done()
        assert harness.admin.sql(f"SELECT 1 FROM pg_locks WHERE NOT granted AND {_CURRENT}") == []
        holder.sql("COMMIT")
        await waiting

    harness.wait(work())
    assert harness.admin.columns("t") == NEW


def test_an_unread_table_is_left_alone_until_it_is_read_again(harness, source, sales, monkeypatch):
    reads = spy_on_reads(harness, monkeypatch)
    run_until(harness, lambda: len(reads) > 1)
    monkeypatch.setattr(follower, "DORMANT_SECONDS", 0)
    harness.wait(asyncio.sleep(0.05))
    reads.clear()
    harness.wait(asyncio.sleep(0.2))
    assert not reads
    write(sales, {"id": [1]})
    assert harness.wait(harness.catalog.pins(1).snapshot(source)).rows == 1  # as a direct connection's scan does
    run_until(harness, lambda: harness.admin.columns("t") == NEW)


def test_a_restart_polls_nothing(harness, source, monkeypatch):
    with Harness(harness.url) as restarted:
        reads = spy_on_reads(restarted, monkeypatch)
        restarted.wait(asyncio.sleep(0.2))
        assert not reads
        restarted.sync("t")
        run_until(restarted, lambda: len(reads) > 2)


def test_a_failing_source_is_asked_ever_more_rarely(harness, source, sales, monkeypatch):
    sales.write_text("damaged")
    reads = spy_on_reads(harness, monkeypatch)
    run_until(harness, lambda: len(reads) > 5)
    pauses = [later - earlier for earlier, later in pairwise(reads)]
    assert pauses[3] > 0.1 and pauses[4] > 0.25
