"""Delta and Iceberg: warm scans beside the same files attached bare, scans with deleted rows beside DuckDB 1.5.5's own
extensions, and pruning.

Without a cached copy, deleted rows cost an anti join, which DuckDB's Delta extension avoids.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import answers, lakes
from benchmarks.answers import Connection
from benchmarks.bench import Bench
from benchmarks.cache import cached
from benchmarks.peer import running_peer
from benchmarks.report import table, versus
from benchmarks.timing import race, timed
from pgmoor.sql.quoting import duck_literal, pg_literal

PART_ROWS, DELETED_SHARE = 1_000_000, 0.1
FILES, FILE_ROWS, KEY = 10_000, 10, 54_321
QUERIES = {
    "Sum of one column": "SELECT sum(l_quantity) FROM {}",
    "Filtered sum (Q6)": "SELECT sum(l_extendedprice * l_discount) FROM {} WHERE l_shipdate >= DATE '1994-01-01'"
    " AND l_shipdate < DATE '1995-01-01' AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24",
    "Grouped sums": "SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice * (1 - l_discount)),"
    " count(*) FROM {} GROUP BY 1, 2",
}


def run(bench: Bench) -> Iterator[str]:
    folder = cached(f"{bench.name}/formats", partial(_write_lineitem, bench.lineitem))
    with bench.connect(bench.gateway.url) as moored:
        for measure in _whole, _deleted, _pruned:
            with bench.measuring(measure.__name__.lstrip("_")):
                yield measure(bench, moored, folder)


def _write_lineitem(source: Path, folder: Path) -> None:
    batches = enumerate(pq.ParquetFile(source).iter_batches(PART_ROWS))
    parts = [lakes.write_part(folder / f"bare/{n}.parquet", _plain(pa.table(batch))) for n, batch in batches]
    random = np.random.default_rng(0)
    thinned = [part._replace(deleted=np.flatnonzero(random.random(part.rows) < DELETED_SHARE)) for part in parts]
    for format, write in lakes.WRITERS.items():
        write(folder / format, parts)
        write(folder / f"{format}_deleted", thinned)


def _plain(data: pa.Table) -> pa.Table:
    return data.cast(pa.schema((f.name, pa.string() if f.type == pa.string_view() else f.type) for f in data.schema))


def _write_many(folder: Path) -> None:
    data = pa.table({f"c{number}": np.arange(FILES * FILE_ROWS) + number for number in range(8)})
    parts = [lakes.write_part(folder / f"bare/{n}.parquet", data.slice(n * FILE_ROWS, FILE_ROWS)) for n in range(FILES)]
    for format, write in lakes.WRITERS.items():
        write(folder / format, parts)


def _attach(moored: Connection, folder: Path) -> str:
    name = f"{folder.parent.name}_{folder.name}".replace("-", "_")
    moored.execute(f"ATTACH TABLE {name} {pg_literal(str(folder))}")
    return name


def _rows(moored: Connection, sql: str) -> list[Any]:
    return moored.execute(sql).fetchall()


def _agree(*results: list[Any]) -> None:
    first, *others = (sorted([str(value) for value in row] for row in rows) for rows in results)
    answers.require("rows", others, [first] * len(others))


def _whole(bench: Bench, moored: Connection, folder: Path) -> str:
    names = [_attach(moored, folder / name) for name in ("bare", *lakes.WRITERS)]
    bench.warm([query.format(name) for name in names for query in QUERIES.values()])
    lines = []
    for label, query in QUERIES.items():
        contenders = [timed(_rows, moored, query.format(name)) for name in names]
        bare, *times = race(bench.options.runs, *contenders, check=_agree)
        lines += [[label, format, *versus(ours, bare)] for format, ours in zip(lakes.WRITERS, times, strict=True)]
    return table(["Query", "Format", "Table, ms", "Bare files, ms", "Ratio"], lines, labels=2)


def _deleted(bench: Bench, moored: Connection, folder: Path) -> str:
    lines = []
    with running_peer(("avro", *lakes.WRITERS)) as peer:
        for format in lakes.WRITERS:
            name = _attach(moored, path := folder / f"{format}_deleted")
            for caches, ask in (("emptied", bench.cold), ("warm", timed)):
                if caches == "warm":
                    bench.warm([query.format(name) for query in QUERIES.values()])
                for label, query in QUERIES.items():
                    theirs = partial(peer.run, query.format(f"{format}_scan({duck_literal(str(path))})"))
                    times = race(bench.options.runs, ask(_rows, moored, query.format(name)), theirs, check=_agree)
                    lines.append([label, format, caches, *versus(*times)])
    header = [f"Query, {DELETED_SHARE:.0%} deleted", "Format", "Caches", "pgmoor, ms", "DuckDB, ms", "Ratio"]
    return table(header, lines, labels=3)


def _pruned(bench: Bench, moored: Connection, _: Path) -> str:
    def check(plan: list[Any], rows: list[Any]) -> None:
        answers.require("the sum", (bool(plan), rows), (True, [(KEY + 1,)]))

    lines = []
    for format in lakes.WRITERS:
        name, attaching = timed(_attach, moored, cached("many-files", _write_many) / format)()
        query = f"SELECT sum(c1) FROM {name} WHERE c0 = {KEY}"
        plan = "\n".join(line for (line,) in moored.execute(f"EXPLAIN ANALYZE {query}"))
        answers.require("pruning to one file", f"Files Pruned: {FILES - 1}" in plan, True)
        times = race(
            bench.options.runs, *(timed(_rows, moored, sql) for sql in (f"EXPLAIN {query}", query)), check=check
        )
        lines.append([format, *(f"{seconds * 1000:,.1f}" for seconds in (attaching, *times))])
    return table([f"{FILES:,} files pruned to one", "ATTACH, cold, ms", "EXPLAIN, ms", "The query, ms"], lines)
