"""An overwrite must replace the very version that its statement or transaction has read.

The writer sees to it that the table stays as it found it. But pins are older than the writer, so once it has looked,
each pinned snapshot of that table must still be the newest.
"""

import os
import re

from pgmoor.catalog.pins import Pins
from pgmoor.catalog.sources import Sources
from pgmoor.export.job import conflict
from pgmoor.lake.snapshot import Snapshot
from pgmoor.storage.locations import Location
from pgmoor.storage.remote import ENGINE_PATH, resolve

_CATALOG_KEYS = ("uri", "catalog_name")


async def require_current(sources: Sources, pins: Pins, target: Location, place: str | None) -> None:
    """Raise 40001 if a pin of the target is out of date. `place` is the URL of the target's folder or file."""
    for source_id, pinned in pins.held().items():
        # Tables are pinned by their bare names, so a namesake that was never read or locked may have been dropped.
        if (found := await sources.find(source_id)) is None:
            continue
        source, _ = found
        if source.version is not None:  # the past, which was asked for
            continue
        urls = [source.location.url, *_sample(pinned)]
        is_target = _is_same_entry(source.location, target) or (place and any(_overlap(url, place) for url in urls))
        if is_target and (pinned is None or (await sources.read(source_id)).version != pinned.version):
            raise conflict(target.url)


def _is_same_entry(source: Location, target: Location) -> bool:
    """Say whether both are the same table of one Iceberg catalog."""
    if source.scheme != "iceberg" or source.url.rstrip("/") != target.url.rstrip("/"):
        return False
    return all(dict(source.options).get(key) == dict(target.options).get(key) for key in _CATALOG_KEYS)


def _sample(snapshot: Snapshot | None) -> list[str]:
    """Return the URL of a data file, which shows where a catalog's table is."""
    if snapshot is None or not snapshot.files:
        return []
    if not ENGINE_PATH.fullmatch(path := snapshot.files[0].path):
        return [path]
    store, file = resolve(path)
    return [store.url(file.path)]


def _overlap(url: str, place: str) -> bool:
    """Say whether one lies in the other. A glob stands for the last folder that it spells out."""
    source, target = _folder(re.sub(r"[^/]*[*?[].*", "", url)), _folder(place)
    return source.startswith(target) or target.startswith(source)


def _folder(url: str) -> str:
    return (url if "://" in url else os.path.realpath(url)).rstrip("/") + "/"
