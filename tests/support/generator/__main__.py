"""Compare generated queries with plain PostgreSQL, on servers of its own."""

import argparse
import os
import sys
import time
from pathlib import Path

from support.generator.rounds import Tally, size_of
from support.generator.running import play, servers
from support.generator.tables import SIZES, Tables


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
    parser.add_argument("--libc", metavar="LOCALE", help="of the database, such as en_US.UTF-8 (default: ICU's en-US)")
    parser.add_argument("--stop", action="store_true", help="after the first seed with a difference")
    parser.add_argument("--tables", action="store_true", help="only print the SQL that makes the first seed's tables")
    options = parser.parse_args()
    if options.tables:
        print(f"{Tables(options.seeds[0], options.size or size_of(options.seeds[0])).script};")
        return 0
    tally, began = Tally(), time.monotonic()
    with servers(options.libc) as (moor, folder), open(options.output, "a") as output:
        for seed in options.seeds:
            for difference in play(moor, folder, seed, tally, options.size, options.queries):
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
