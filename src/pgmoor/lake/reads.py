"""This module plans a scan, and lists the files and fields behind it for its job to carry to the worker."""

from collections.abc import Sequence

from pgmoor.lake import equality_deletes
from pgmoor.lake.pruning import prune
from pgmoor.lake.scanner import LakeScan, Wanted, scan
from pgmoor.lake.snapshot import Bound, Layout, Snapshot
from pgmoor.offloading import offload
from pgmoor.storage.reading import Read
from pgmoor.storage.waiting import in_thread

_CHARACTERS_PER_VALUE = 4  # of SQL that takes as long to work through


async def plan_scan(
    snapshot: Snapshot, wanted: Sequence[Wanted], bounds: Sequence[Bound], alias: str
) -> tuple[LakeScan, tuple[Read, ...]]:
    """Plan the scan, in a thread if the snapshot may have to look into its files."""

    def plan() -> tuple[LakeScan, tuple[Read, ...]]:
        return scan(snapshot, wanted, bounds, alias), _reads(snapshot, wanted, bounds)

    if snapshot.inspect or snapshot.has_deletes:
        return await in_thread(plan)
    return await offload(sum(len(bound.values) for bound in bounds) * _CHARACTERS_PER_VALUE, plan)


def _reads(snapshot: Snapshot, wanted: Sequence[Wanted], bounds: Sequence[Bound]) -> tuple[Read, ...]:
    if snapshot.location is None or not snapshot.location.is_local:
        return remote_reads(snapshot, wanted, bounds)
    if not (files := prune(snapshot, bounds)):
        return ()
    paths = tuple(file.path for file in files)
    identities = tuple(file.identity for file in files)
    return (Read(snapshot.location, paths, frozenset(), identities, may_grow=files[0].layout.reader is not None),)


def remote_reads(snapshot: Snapshot, wanted: Sequence[Wanted], bounds: Sequence[Bound]) -> tuple[Read, ...]:
    if snapshot.location is None or snapshot.location.is_local:
        return ()
    groups: dict[Layout, list[str]] = {}
    files = prune(snapshot, bounds)
    deletes = equality_deletes.deletes_of(files)
    files += [each.file for each in deletes]
    ids = {column.id for column in wanted} | {column.id for column in equality_deletes.keys_of(deletes)}
    layouts = snapshot.inspect(files) if snapshot.inspect and ids else [file.layout for file in files]
    for file, layout in zip(files, layouts, strict=True):
        groups.setdefault(layout, []).append(file.path)
    return tuple(
        Read(snapshot.location, tuple(paths), frozenset(at for each, at in layout.positions.items() if each in ids))
        for layout, paths in groups.items()
    )
