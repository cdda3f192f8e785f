"""Runs in the peer's own environment: reads one JSON string of SQL a line, and answers with its rows and time."""

import json
import sys
import sysconfig
import time
from pathlib import Path

import duckdb

database = duckdb.connect(
    config={"memory_limit": "4GB", "autoinstall_known_extensions": False, "autoload_known_extensions": False}
)
database.execute("SET enable_progress_bar = false")
for extension in sorted(Path(sysconfig.get_path("purelib")).glob("duckdb_extension_*/**/*.duckdb_extension")):
    database.load_extension(str(extension))

for line in sys.stdin:
    sql = json.loads(line)
    started = time.perf_counter()
    rows = database.execute(sql).fetchall()
    print(json.dumps([rows, time.perf_counter() - started], default=str), flush=True)
