import asyncio
import subprocess
import sys
import time

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pgmoor import pgtypes
from pgmoor.engine.backlog import MEMORY_BYTES
from pgmoor.engine.errors import EngineError
from pgmoor.engine.jobs import ArrowChunks, ArrowForm, DataRows, Job, OutputColumn
from pgmoor.engine.pool import Engine
from pgmoor.engine.worker.output import CHUNK_BYTES
from pgmoor.errors import SqlError
from pgmoor.wire.backend import data_row

INT8 = (OutputColumn(pgtypes.INT8),)
TEXT = (OutputColumn(pgtypes.TEXT),)
ONE = Job("SELECT 1::BIGINT", INT8)
ENDLESS = Job("SELECT max(i) FROM range(1000000000000000) t(i)", INT8)
LATE_ERROR = Job("SELECT i // (2000000 - i) FROM range(3000000) t(i)", INT8)


def numbers(count, output=None):
    return Job(f"FROM range({count})", INT8, output or DataRows())


def table(chunks):
    return pa.concat_tables(pa.ipc.open_stream(rows.data).read_all() for rows in chunks)


def workers(engine):
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if str(engine.temp_dir) in " ".join(child.cmdline())]


def test_rows_in_text_and_binary(finish):
    outputs = (OutputColumn(pgtypes.INT4, binary=True), *TEXT, OutputColumn(pgtypes.BOOL))
    chunks, summary = finish(Job("SELECT 7, NULL::VARCHAR, true", outputs))
    assert [rows.data for rows in chunks] == [data_row([b"\0\0\0\7", None, b"t"])]
    assert summary.rows == 1


def test_rows_without_columns(finish):
    assert finish(Job("FROM range(3)", ()))[0][0].data == data_row([]) * 3
    (rows,), _ = finish(Job("FROM range(3)", (), ArrowChunks()))
    assert pa.ipc.open_stream(rows.data).read_all().shape == (3, 0)


@pytest.mark.parametrize(("output", "kind"), [(ArrowChunks(), pa.int64()), (ArrowChunks(ArrowForm.TEXT), pa.string())])
@pytest.mark.parametrize("count", [0, 100_000])
def test_arrow_always_has_a_schema(finish, output, kind, count):
    assert table(finish(numbers(count, output))[0]).column(0).to_pylist() == pa.array(range(count)).cast(kind).tolist()


def test_chunks_are_bounded_in_bytes(finish):
    chunks, summary = finish(Job("SELECT repeat('x', 50000 + i) FROM range(300) t(i)", TEXT))
    assert summary.rows == 300
    assert max(len(rows.data) for rows in chunks) < 2.1 * CHUNK_BYTES


@pytest.mark.parametrize(
    ("sql", "sqlstate"),
    [
        ("SELECT 1 // i FROM range(2) t(i)", "22012"),
        ("SELECT 2147483647 + i::INT FROM range(2) t(i)", "22003"),
        ("SELECT (i + 70000)::SMALLINT FROM range(2) t(i)", "22003"),
        ("SELECT 'a'::INT", "22000"),
        ("SELECT error('no')", "22000"),
        ("SELECT (FROM range(2))", "21000"),
        ("SELECT corrupt", "0A000"),
        ("SELECT INTERVAL '400000000 hours'", "22008"),
        ("SELECT [INTERVAL '-400000000 hours']", "22008"),
    ],
)
def test_errors_that_postgres_should_decide(finish, sql, sqlstate):
    with pytest.raises(EngineError) as raised:
        finish(Job(sql, INT8))
    assert raised.value.sqlstate == sqlstate
    assert "SELECT" not in str(raised.value)


def test_an_interval_past_arrows_range_is_printed(finish):
    (rows,), _ = finish(Job("SELECT INTERVAL '100000000 hours'", (OutputColumn(pgtypes.INTERVAL),)))
    assert rows.data.endswith(b"100000000:00:00")


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "footer", "page"])
def test_bad_files_are_final(finish, tmp_path, damage):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"i": range(10_000)}), path)
    data = path.read_bytes()
    spoiled = {"truncated": data[:-9], "footer": data[:-300] + b"\xff" * 292 + data[-8:]}
    path.write_bytes({**spoiled, "page": data[:4] + b"\xff" * 500 + data[504:]}.get(damage, b""))
    if damage == "missing":
        path.unlink()
    with pytest.raises(SqlError) as raised:
        finish(Job(f"FROM read_parquet(['{path}'])", INT8))
    assert (type(raised.value), raised.value.sqlstate) == (SqlError, "58P01" if damage == "missing" else "XX001")


def test_nan_is_not_pruned(finish, tmp_path):
    pq.write_table(pa.table({"x": [1.0, float("nan")]}), tmp_path / "t.parquet")
    assert finish(Job(f"FROM read_parquet('{tmp_path}/t.parquet') WHERE x > 4", ()))[1].rows == 1


def test_hold_back_raises_a_late_error_first(run, engine):
    async def scenario():
        with pytest.raises(EngineError):
            await engine.run(LATE_ERROR, hold_back=True)
        stream = await engine.run(LATE_ERROR)
        with pytest.raises(EngineError):
            while await stream.read():
                pass

    run(scenario())


def test_hold_back_keeps_order_through_the_disk(finish):
    chunks, _ = finish(numbers(2_000_000, ArrowChunks()), hold_back=True)
    assert table(chunks).column(0).combine_chunks() == pa.arange(0, 2_000_000)


def test_idle_streams_pause_and_then_give_way(run, engine):
    async def scenario():
        idle = [await engine.run(numbers(3_000_000, ArrowChunks())) for _ in range(2)]
        await asyncio.sleep(0.3)
        assert all(len(stream.backlog) * 32_768 * 8 < 1.2 * MEMORY_BYTES for stream in idle)
        assert (await (await engine.run(ONE)).read()).count == 1
        for stream in idle:
            chunks = []
            while rows := await stream.read():
                chunks.append(rows)
            assert table(chunks).column(0).combine_chunks() == pa.arange(0, 3_000_000)

    run(scenario())


def test_many_jobs_share_few_workers(run, engine):
    async def count(n):
        return (await engine.run(numbers(n), hold_back=True)).summary.rows

    async def scenario():
        return await asyncio.gather(*map(count, range(40)))

    assert run(scenario()) == list(range(40))
    assert len(workers(engine)) == 2


def test_cancel_and_close_stop_the_work_and_keep_the_worker(run, engine):
    async def scenario():
        await asyncio.gather(engine.run(ONE), engine.run(ONE))
        before = workers(engine)
        for delay in (0, 0.001, 0.1):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(engine.run(ENDLESS), delay)
            stream = await engine.run(numbers(10**15))
            stream.close()
            stream.close()
            with pytest.raises(SqlError, match="canceling"):
                await stream.read()
        await asyncio.gather(engine.run(ONE), engine.run(ONE))
        assert set(workers(engine)) == set(before)

    run(scenario())


@pytest.mark.parametrize("fate", ["kill", "suspend"])
def test_a_lost_worker_fails_only_its_job(run, tmp_path, fate):
    async def scenario():
        async with Engine(tmp_path, 128 << 20, max_workers=1) as engine:
            await engine.run(ONE, hold_back=True)
            task = asyncio.create_task(engine.run(ENDLESS))
            await asyncio.sleep(0.1)
            getattr(workers(engine)[0], fate)()
            if fate == "kill":
                with pytest.raises(SqlError, match="ended unexpectedly"):
                    await task
            task.cancel()
            assert (await (await engine.run(ONE)).read()).count == 1
        assert not workers(engine)
        assert not list(tmp_path.glob("*/*"))

    run(scenario())


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT len(list(i::VARCHAR)) FROM range(30000000) t(i)",  # DuckDB notices
        "SELECT max(length(reverse(repeat('x', 500000 + i)))) FROM range(1000000) t(i)",  # it does not
    ],
)
def test_out_of_memory(finish, sql):
    with pytest.raises(SqlError) as raised:
        finish(Job(sql, INT8, memory_limit=32 << 20))
    assert (type(raised.value), raised.value.sqlstate) == (SqlError, "53200")


def test_a_job_can_only_lower_the_memory_limit(finish):
    def limit(requested):
        job = Job("SELECT current_setting('memory_limit')", TEXT, ArrowChunks(), memory_limit=requested)
        return table(finish(job)[0])[0][0].as_py()

    assert [limit(64 << 20), limit(None), limit(1 << 40)] == ["64.0 MiB", "204.7 MiB", "204.7 MiB"]


def test_a_job_can_only_lower_the_threads(finish):
    def threads(requested):
        job = Job("SELECT current_setting('threads')", INT8, ArrowChunks(), threads=requested)
        return table(finish(job)[0])[0][0].as_py()

    usual = threads(None)
    assert [threads(1), threads(1), threads(None), threads(10_000)] == [1, 1, usual, usual]


def test_the_pool_is_light_and_its_workers_die_with_it(tmp_path):
    script = f"""
import asyncio, pathlib, sys
from pgmoor.engine.jobs import Job
from pgmoor.engine.pool import Engine
async def main():
    async with Engine(pathlib.Path({str(tmp_path)!r}), 128 << 20) as engine:
        await (await engine.run(Job("SELECT 1", ()), hold_back=True)).read()
        print(sorted({{"duckdb", "pyarrow"}} & set(sys.modules)), flush=True)
        await engine.run(Job({ENDLESS.sql!r}, ()))
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        imported = parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        time.sleep(0.1)
        parent.kill()
        parent.wait()
    assert imported == "[]\n"
    deadline = time.monotonic() + 10
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if worker.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(worker.pid)
            time.sleep(0.02)
    assert not list(tmp_path.glob("*/*"))
