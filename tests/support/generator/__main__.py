"""Compare generated queries with plain PostgreSQL, on servers of its own. Run it in the tests folder."""

import argparse
import os
import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from pgmoor.server.postgres import private_postgres
from support.generator.rounds import Round, Tally, size_of
from support.generator.tables import SIZES, Tables
from support.servers import Cluster, Moor

_MEMORY_LIMIT = 8 << 30  # for each process
_QUERIES = {"tiny": 250, "medium": 250, "large": 50}


@contextmanager
def servers():
    with tempfile.TemporaryDirectory(prefix="pgmoor-generator-") as name:
        folder = Path(name)
        folder.chmod(0o755)  # under root, PostgreSQL runs as another user
        with private_postgres(folder / "postgres", {"fsync": "off", "full_page_writes": "off"}) as postgres:
            moor = Moor(folder, Cluster(postgres).create_database())
            try:
                yield moor, folder
            finally:
                moor.stop()


def _range(text):
    first, _, last = text.partition(":")
    return range(int(first), int(last or first) + 1)


def _progress(seed, tally, seconds):
    counts = ", ".join(f"{count} {name}" for name, count in tally.counts.items() if count and name[0] not in "l")
    shares = ", ".join(f"{name} {share:.1%}" for name, share in tally.shares().items())
    rate = tally.counts["queries"] / seconds
    return f"seed {seed}: {len(tally.differences)} differences; {counts}; {shares}; {rate:.1f} queries/s"


def main():
    parser = argparse.ArgumentParser(prog="python -m support.generator", description=__doc__)
    parser.add_argument("seeds", type=_range, help="FIRST:LAST. Every twenty seeds make 4,800 queries")
    parser.add_argument("--queries", type=_range, help="only these numbers of each seed, as FIRST:LAST")
    parser.add_argument("--size", choices=SIZES, help="of the tables (default: by seed)")
    parser.add_argument("--output", type=Path, default=os.devnull, help="a file to append the differences to")
    parser.add_argument("--stop", action="store_true", help="after the first seed with a difference")
    parser.add_argument("--tables", action="store_true", help="only print the SQL that makes the first seed's tables")
    options = parser.parse_args()
    if options.tables:
        print(f"{Tables(options.seeds[0], options.size or size_of(options.seeds[0])).script};")
        return 0
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    tally, began = Tally(), time.monotonic()
    with servers() as (moor, folder), open(options.output, "a") as output:
        for seed in options.seeds:
            known = len(tally.differences)
            with tempfile.TemporaryDirectory(dir=folder) as files:
                try:
                    with Round(moor, Path(files), seed, tally, options.size) as playing:
                        playing.play(options.queries or range(_QUERIES[playing.size]))
                except Exception as error:
                    tally.differences.append(f"-- seed {seed} broke off: {error!r}")
            for difference in tally.differences[known:]:
                print(difference, end="\n\n", file=output, flush=True)
                print(difference, end="\n\n")
            print(_progress(seed, tally, time.monotonic() - began), flush=True)
            if options.stop and tally.differences:
                break
    shortfalls = [] if options.queries or not tally.counts["runs"] else tally.shortfalls()
    for shortfall in shortfalls:
        print(shortfall)
    return 1 if tally.differences or shortfalls else 0


if __name__ == "__main__":
    sys.exit(main())
