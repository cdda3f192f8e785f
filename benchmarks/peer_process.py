"""Runs in the peer's own environment: reads one JSON request a line, and answers with its result and time."""

import json
import os
import queue
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

database = duckdb.connect(
    config={"memory_limit": "4GB", "autoinstall_known_extensions": False, "autoload_known_extensions": False}
)
database.execute("SET enable_progress_bar = false")
database.execute("SET temp_directory = ?", [f"{tempfile.gettempdir()}/pgmoor-peer-{os.getpid()}"])
for extension in sorted(Path(sysconfig.get_path("purelib")).glob("duckdb_extension_*/**/*.duckdb_extension")):
    database.load_extension(str(extension))


def crowd(queries: list[str], clients: int) -> list[tuple[int, float]]:
    ((path,),) = database.execute("SELECT current_setting('search_path')").fetchall()
    cursors: queue.SimpleQueue[duckdb.DuckDBPyConnection] = queue.SimpleQueue()
    for _ in range(clients):
        cursors.put(database.cursor().execute(f"SET enable_progress_bar = false; SET search_path = '{path}'"))

    def ask(sql: str) -> tuple[int, float]:
        cursor, started = cursors.get(), time.perf_counter()
        try:
            return len(cursor.execute(sql).fetchall()), time.perf_counter() - started
        finally:
            cursors.put(cursor)

    with ThreadPoolExecutor(clients) as threads:
        return list(threads.map(ask, queries))


for line in sys.stdin:
    request = json.loads(line)
    started = time.perf_counter()
    result = database.execute(request).fetchall() if isinstance(request, str) else crowd(**request)
    print(json.dumps([result, time.perf_counter() - started], default=str), flush=True)
