"""A point query on a Fuse table of 10,000 blocks that prunes to one, beside the same on a table of that one block."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from psycopg import Cursor

from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.report import table, versus
from benchmarks.timing import race, timed
from pgmoor.sql.quoting import pg_literal

BLOCKS, BLOCK_ROWS, COLUMNS = 10_000, 10, 8
KEY = 54_321
QUERY = f"SELECT sum(c1) FROM {{}} WHERE c0 = {KEY}"
HEADER = ["Pushdown", "Statement", f"{BLOCKS:,} blocks, ms", "One block, ms", "Ratio"]


def run(bench: Bench) -> Iterator[str]:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from support.formats.fuse import write_fuse

    data = pa.table({f"c{number}": np.arange(BLOCKS * BLOCK_ROWS) + number for number in range(COLUMNS)})
    sources = {"many_blocks": data, "one_block": data.slice(KEY - KEY % BLOCK_ROWS, BLOCK_ROWS)}

    def check_rows(*cursors: Cursor[Any]) -> None:
        answers.require("sums", [cursor.fetchall() for cursor in cursors], [[(KEY + 1,)]] * 2)

    def check_plans(*cursors: Cursor[Any]) -> None:
        answers.require("plans", [bool(cursor.rowcount) for cursor in cursors], [True] * 2)

    with bench.measuring("pruning"), bench.connect(bench.gateway.url) as moored:
        attaching = {}
        for name, rows in sources.items():
            folder = write_fuse(bench.scratch / name, rows, BLOCK_ROWS).folder
            attaching[name] = timed(moored.execute, f"ATTACH TABLE {name} {pg_literal(str(folder))}")().seconds
        plan = "\n".join(line for (line,) in moored.execute(f"EXPLAIN ANALYZE {QUERY.format('many_blocks')}"))
        answers.require("pruning to one block", f"Files Pruned: {BLOCKS - 1}" in plan, True)
        lines = [["", "ATTACH TABLE, cold, once", *versus(*attaching.values())]]
        for level in ("full", "scan"):
            moored.execute(f"SET pgmoor.pushdown = {level}")
            for label, prefix, check in ("EXPLAIN", "EXPLAIN ", check_plans), ("the query", "", check_rows):
                contenders = [timed(moored.execute, prefix + QUERY.format(name)) for name in sources]
                lines.append([level, label, *versus(*race(5 * bench.options.runs, *contenders, check=check))])
        moored.execute(f"DROP TABLE {', '.join(sources)}")
        yield table(HEADER, lines, labels=2)
