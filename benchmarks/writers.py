"""Writes to PostgreSQL while queries run. They go to a schema of their own, so the cached data never changes."""

import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.answers import WrongAnswer
from benchmarks.bench import Bench

SCHEMA = "written"
INSERT = f"INSERT INTO {SCHEMA}.events (amount) VALUES (1)"
_LEAD_SECONDS = 2


@contextmanager
def tables(bench: Bench) -> Iterator[None]:
    """A copy of `orders` that hides the original, and a table that no query reads."""
    with bench.connect(bench.url) as direct:
        direct.execute(f"""
            SET statement_timeout = 0;
            DROP SCHEMA IF EXISTS {SCHEMA} CASCADE;
            CREATE SCHEMA {SCHEMA};
            CREATE TABLE {SCHEMA}.events (id bigserial PRIMARY KEY, amount int);
            CREATE TABLE {SCHEMA}.orders AS SELECT * FROM public.orders ORDER BY o_orderkey;
            ALTER TABLE {SCHEMA}.orders ADD PRIMARY KEY (o_orderkey)""")
        try:
            direct.execute(f"VACUUM (FREEZE, ANALYZE) {SCHEMA}.orders")
            direct.execute("CHECKPOINT")
            with bench.shadowing(SCHEMA):
                yield
        finally:
            direct.execute(f"DROP SCHEMA {SCHEMA} CASCADE")


def update(bench: Bench, changes: str, spared: list[int]) -> str:
    """A script that changes one order, chosen at random. TPC-H uses 8 of every 32 keys."""
    return (
        f"\\set n random(1, {int(1_500_000 * bench.options.scale)})\n\\set key :n / 8 * 32 + :n % 8\n"
        f"UPDATE {SCHEMA}.orders SET {changes} WHERE o_orderkey = :key AND o_orderkey <> ALL (ARRAY{spared}::bigint[])"
    )


@contextmanager
def writing(bench: Bench, script: str, rate: int) -> Iterator[list[float]]:
    """pgbench commits the script `rate` times a second, around the gateway. At the end the list holds its real rate."""
    (path := bench.scratch / "writer.sql").write_text(script)
    options = ["--no-vacuum", "--protocol=prepared", "--time=86400", f"--rate={rate}", f"--file={path}"]
    command = [str(bench.postgres.binaries.folder / "pgbench"), *options, bench.url]
    achieved: list[float] = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
        try:
            time.sleep(_LEAD_SECONDS)
            yield achieved
        finally:
            writer.send_signal(signal.SIGALRM)  # its own signal that the time is up, after which it reports
        output = writer.communicate()[0]
    if writer.returncode or not (found := re.search(r"^tps = ([\d.]+)", output, re.MULTILINE)):
        raise subprocess.CalledProcessError(writer.returncode, "pgbench")
    achieved.append(float(found[1]))
    if achieved[0] < 0.8 * rate:
        raise WrongAnswer(f"the writer made {achieved[0]:.0f} commits a second, not {rate}")
