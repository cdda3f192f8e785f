"""A snapshot's files are dealt out to a stage's tasks. Rows keep going to the same task, whose node caches them."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace

from pgmoor.lake.pruning import prune
from pgmoor.lake.snapshot import Bound, DataFile, Snapshot

_PIECES_PER_SHARE = 8
_SLACK = 1.03  # by which a share may pass the mean


def deal(snapshot: Snapshot, bounds: Sequence[Bound], count: int) -> list[Snapshot]:
    files = prune(snapshot, bounds)
    mean = sum(file.rows for file in files) / count
    shares: list[list[DataFile]] = [[] for _ in range(count)]
    loads = [0] * count
    for file in sorted(files, key=lambda file: -file.rows):
        home = zlib.crc32(file.path.encode(errors="surrogateescape"))
        cuts = 1 if file.layout.reader else min(math.ceil(file.rows * _PIECES_PER_SHARE / mean), count, file.rows)
        for number in range(cuts):
            first, end = file.rows * number // cuts, file.rows * (number + 1) // cuts
            order = ((home + number + step) % count for step in range(count))
            place = next((n for n in order if loads[n] + end - first <= mean * _SLACK), None)
            place = loads.index(min(loads)) if place is None else place
            # The last piece is open, in case the metadata has too few rows.
            span = first, end if number + 1 < cuts else None
            shares[place].append(replace(file, span=span) if cuts > 1 else file)
            loads[place] += end - first
    return [replace(snapshot, files=tuple(share), may_equal=None) for share in shares]
