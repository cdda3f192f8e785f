"""Imports what queries of the lake need while the server is idle, so that the first one does not wait for PyArrow.

A server that has no attached table never pays for it.
"""

import asyncio
import gc
import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from pgmoor.catalog.catalog import Catalog
from pgmoor.engine.pool import Engine

_MODULES = ("pgmoor.values.rows", "pgmoor.execute.semijoin_keys")
_IDLE_SECONDS = 0.25


@contextmanager
def preloading(catalog: Catalog, engine: Engine) -> Iterator[None]:
    async def preload() -> None:
        while not catalog.names or engine.idle_seconds < _IDLE_SECONDS:
            await asyncio.sleep(_IDLE_SECONDS)
        for name in _MODULES:
            await asyncio.to_thread(importlib.import_module, name)
        gc.freeze()  # as after the first imports, so that no full collection goes through the modules

    task = asyncio.create_task(preload())
    try:
        yield
    finally:
        task.cancel()
