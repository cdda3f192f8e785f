import asyncio
from contextlib import AsyncExitStack

from pgmoor.catalog.pool import SERVICE, Pool


def test_a_pool_replaces_all_its_dead_connections_at_once(pg, plain_url):
    """As after a restart of PostgreSQL."""

    async def work():
        async with Pool(plain_url, SERVICE, size=8) as pool:
            async with AsyncExitStack() as loans:
                pids = [(await loans.enter_async_context(pool.connection())).info.backend_pid for _ in range(8)]
            pg.execute("SELECT pg_terminate_backend(pid) FROM unnest(%s::int[]) pid", [pids])
            await asyncio.sleep(0.1)
            return await asyncio.wait_for(pool.fetch("SELECT 1"), 5)

    assert asyncio.run(work()) == [(1,)]
