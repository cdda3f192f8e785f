"""A Fuse table on S3 on loopback, with 20 ms added to each request: a query of 2 of its 16 columns, cold, then warm."""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.report import table
from benchmarks.timing import Run, race, timed
from pgmoor.sql.quoting import pg_literal
from pgmoor.storage.locations import parse
from pgmoor.storage.opening import store_for

DELAY = 0.02
BLOCKS = 16
BLOCK_ROWS = 250_000  # at scale 1
WANTED = (3, 11)
QUERY = "SELECT sum(c3), max(c11) FROM {}"
COLD = ["Blocks", "Columns' bytes", "Fetched bytes", "Ratio", "Requests", "Time, ms"]
WARM = ["Requests", "On S3, ms", "On disk, ms", "One request, ms", "(S3 - request) / disk"]


def run(bench: Bench) -> Iterator[str]:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from support.formats.fuse import write_fuse
    from support.s3 import running_s3

    rows, folder = max(int(BLOCK_ROWS * bench.options.scale), 1), bench.scratch / "fuse/1/2"
    chance = np.random.default_rng(0)
    data = pa.table({f"c{n}": chance.integers(1 << 20, size=BLOCKS * rows, dtype=np.int32) for n in range(16)})
    write_fuse(folder, data, rows)
    expected = int(np.sum(data["c3"].to_numpy(), dtype=np.int64)), int(np.max(data["c11"].to_numpy()))
    groups = [pq.read_metadata(path).row_group(0) for path in folder.glob("_b/*")]
    needed = sum(group.column(n).total_compressed_size for group in groups for n in WANTED)

    with bench.measuring("remote"), running_s3(bench.scratch) as s3, bench.connect(bench.gateway.url) as db:
        url = s3.upload(folder, "1/2/")
        store = store_for(parse(url, s3.options, True))
        counts = []

        def query(name: str) -> Any:
            return db.execute(QUERY.format(name)).fetchone()

        def remote() -> Run[Any]:
            s3.requests.clear()
            outcome = timed(query, "on_s3")()
            counts.append(len(s3.requests))
            return outcome

        def check(*results: Any) -> None:
            for result in results[:2]:
                answers.require("rows", result, expected)

        db.execute(f"ATTACH TABLE on_disk {pg_literal(str(folder))}")
        check(query("on_disk"))
        db.execute(f"ATTACH TABLE on_s3 {pg_literal(url)} CONNECTION = ({s3.connection})")
        db.execute("SELECT pgmoor.clear_cache()")
        s3.delay = DELAY
        cold = remote()
        check(cold.result)
        fetched = sum(request.bytes for request in s3.requests)
        figures = [f"{needed:,}", f"{fetched:,}", f"{fetched / needed:.2f}", str(counts.pop())]
        yield table(COLD, [[str(BLOCKS), *figures, f"{cold.seconds * 1000:,.0f}"]], labels=0)

        bench.warm([QUERY.format(name) for name in ("on_s3", "on_disk")])
        hint = timed(store.get, "last_snapshot_location_hint_v2")
        times = on_s3, on_disk, request = race(
            5 * bench.options.runs, remote, timed(query, "on_disk"), hint, check=check
        )
        figures = [f"{seconds * 1000:,.1f}" for seconds in times]
        yield table(WARM, [[f"{median(counts):g}", *figures, f"{(on_s3 - request) / on_disk:.2f}"]], labels=0)
        yield "The server is moto, on the same cores: its own work is much of the cold time."
        db.execute("DROP TABLE on_s3, on_disk")
