"""INSERT ... SELECT of every lineitem row, 16 columns, from the lake, beside psql's binary COPY from a file."""

import subprocess
from collections.abc import Iterator

from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.report import table, versus
from benchmarks.timing import Run, race, timed

_CHECK = "SELECT count(*), sum(l_extendedprice), sum(hashtext(l_comment)), max(l_shipdate) FROM {}"


def run(bench: Bench) -> Iterator[str]:
    rows = bench.scratch / "lineitem.copy"
    with bench.measuring("INSERT"), bench.connect(bench.gateway.url) as db, bench.connect(bench.plain_url) as plain:
        psql = [str(bench.postgres.binaries.folder / "psql"), "-Xq", "-vON_ERROR_STOP=1", bench.plain_url, "-c"]
        subprocess.run([*psql, f"\\copy lineitem TO '{rows}' (FORMAT binary)"], check=True)
        expected = plain.execute(_CHECK.format("lineitem")).fetchone()
        db.execute("SET statement_timeout = 0")

        def load(through_pgmoor: bool) -> Run[object]:
            plain.execute("CREATE UNLOGGED TABLE public.loaded (LIKE lineitem) WITH (autovacuum_enabled = off)")
            try:
                if through_pgmoor:
                    seconds = bench.cold(db.execute, "INSERT INTO loaded SELECT * FROM lineitem")().seconds
                else:
                    seconds = timed(
                        subprocess.check_call, [*psql, f"\\copy loaded FROM '{rows}' (FORMAT binary)"]
                    )().seconds
                return Run(plain.execute(_CHECK.format("loaded")).fetchone(), seconds)
            finally:
                plain.execute("DROP TABLE loaded")

        def check(*results: object) -> None:
            answers.require("the loaded rows", results, (expected, expected))

        times = race(max(1, bench.options.runs // 2), lambda: load(True), lambda: load(False), check=check)
        yield table(["INSERT ... SELECT, ms", "Binary COPY, ms", "Ratio"], [versus(*times)], labels=0)
