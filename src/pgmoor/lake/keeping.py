"""Bounds in bytes what is kept of tables' metadata in case it is needed again."""

import threading
from weakref import WeakValueDictionary

from pgmoor.caching import BoundedCache, CacheBudget
from pgmoor.lake.snapshot import Snapshot

BUDGET = CacheBudget(256 << 20)
_PAST_SNAPSHOTS = 4  # of each table
_BYTES_PER_FILE = 1500
_BYTES_PER_COLUMN = 250  # in each file


def held_bytes(snapshot: Snapshot) -> int:
    """Estimate the memory of a snapshot, with the footers or manifests that it was made from."""
    return (len(snapshot.files) + 1) * (_BYTES_PER_FILE + _BYTES_PER_COLUMN * len(snapshot.columns))


class PastSnapshots:
    """It has a table's past snapshots that are in use, and those of the last few that fit the budget."""

    def __init__(self, budget: CacheBudget = BUDGET) -> None:
        self._recent: BoundedCache[str, Snapshot] = BoundedCache(_PAST_SNAPSHOTS, budget)
        self._alive: WeakValueDictionary[str, Snapshot] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, version: str) -> Snapshot | None:
        with self._lock:
            return self._recent.get(version) or self._alive.get(version)

    def keep(self, version: str, snapshot: Snapshot) -> Snapshot:
        with self._lock:
            self._alive[version] = snapshot
            self._recent.put(version, snapshot, held_bytes(snapshot))
        return snapshot
