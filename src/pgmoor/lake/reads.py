"""The remote files and fields behind a scan, which its job carries to the worker."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from pgmoor.lake.pruning import prune
from pgmoor.lake.scanner import Wanted
from pgmoor.lake.snapshot import Bound, Layout, Snapshot
from pgmoor.storage.reading import Read

T = TypeVar("T")


async def off_loop(snapshot: Snapshot, plan: Callable[..., T], *arguments: object) -> T:
    """`plan(snapshot, ...)`, in a thread if planning a scan of this snapshot may have to read its files."""
    return await asyncio.to_thread(plan, snapshot, *arguments) if snapshot.inspect else plan(snapshot, *arguments)


def remote_reads(snapshot: Snapshot, wanted: Sequence[Wanted], bounds: Sequence[Bound]) -> tuple[Read, ...]:
    """May block."""
    if snapshot.location is None or snapshot.location.is_local:
        return ()
    groups: dict[Layout, list[str]] = {}
    files = prune(snapshot, bounds)
    layouts = snapshot.inspect(files) if snapshot.inspect and wanted else [file.layout for file in files]
    for file, layout in zip(files, layouts, strict=True):
        groups.setdefault(layout, []).append(file.path)
    return tuple(
        Read(
            snapshot.location,
            tuple(paths),
            frozenset(layout.positions[c.id] for c in wanted if c.id in layout.positions),
        )
        for layout, paths in groups.items()
    )
