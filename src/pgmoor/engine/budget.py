"""Decides which job runs next, with how much memory and how many threads, and which gives way. pool.py acts on it.

A job's limits are fixed when it starts, and most jobs use a small part of theirs. So each starts with an even share
among the jobs there are at that moment, which may add up to more than the budget, and what the workers really hold is
watched. If that passes the budget, a job starts again with less, and spills. Any job can until its rows are handed on.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import psutil

WORKER_BYTES = 256 << 20  # the least that a worker is worth starting for; Python and the libraries take 100 MB
LONG_SECONDS = 0.5
_COUNTED = 0.8  # of the budget. The rest is for what DuckDB does not count, and for short jobs beside a large one
_TIGHT = 0.9


def default_memory_limit() -> int:
    """Return half of what the machine or its container has: PostgreSQL may be running there too."""
    total = int(psutil.virtual_memory().total)
    with contextlib.suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total // 2


@dataclass(eq=False)
class Claim:
    """A claim is a job's standing, which lasts through its restarts."""

    session: int
    asked: int  # the most memory that it may have
    arrived: float = field(default_factory=time.monotonic)
    started: float = 0
    memory: int = 0  # of its latest start
    threads: int = 0
    lowered: int | None = None  # the share that it must keep to, having outgrown the budget
    long: bool = False
    whole: bool = False  # it failed in a share, so it gets all that it asked for, and others give way
    delivered: bool = False
    paced: bool = False  # it has had to wait for its reader, so it takes no place and no share
    large: bool = False  # it would keep its worker from others for as long as its reader pauses
    behind: set["Claim"] = field(default_factory=set)  # it waits for these to end

    @property
    def movable(self) -> bool:
        return not self.delivered and not self.whole


class Budget:
    def __init__(self, memory: int, cores: int, workers: int | None = None) -> None:
        self.cores = cores
        self.workers = workers or max(2, min(max(4, cores + 2), memory // WORKER_BYTES))
        self.limit = max(memory, self.workers * WORKER_BYTES)  # on the resident bytes of all workers
        self.tight = int(self.limit * _TIGHT)  # past this, idle workers go
        self.waiting: list[Claim] = []
        self.running: list[Claim] = []
        self.crowded = False  # the last worker is kept for jobs that are not large
        self._counted = int(memory * _COUNTED)

    def claim(self, session: int, memory_limit: int | None) -> Claim:
        return Claim(session, min(memory_limit or self._counted, self._counted))

    def ready(self) -> list[Claim]:
        """List who may start now: first come first served, but sessions with the fewest jobs running go first.

        More short jobs than cores would only slow each other. Long ones, and those that give rows, do not count.
        """
        lanes = max(2, self.cores) - sum(not (claim.long or claim.delivered) for claim in self.running)
        room = min(lanes, self.workers - len(self._at_work))
        if room <= 0:
            return []
        busy = Counter(claim.session for claim in self.running)
        return sorted(filter(self._may_start, self.waiting), key=lambda c: (busy[c.session], c.arrived))[:room]

    @property
    def _at_work(self) -> list[Claim]:
        return [claim for claim in self.running if not claim.paced]

    def _may_start(self, claim: Claim) -> bool:
        at_work = self._at_work
        if claim.large and self.crowded:
            return False
        if claim.long and sum(other.long for other in at_work) >= max(1, self.workers - 1):
            return False
        if claim.whole and any(other.whole for other in at_work):
            return False
        return claim.behind.isdisjoint(at_work)

    def requeue(self, claim: Claim) -> None:
        """Let a job that was stopped for its reader start again."""
        claim.arrived = time.monotonic()
        claim.paced = claim.long = False
        self.waiting.append(claim)

    def start(self, claim: Claim) -> None:
        at_work = self._at_work
        jobs = len(at_work) + len(self.waiting)
        share = min(self._counted // min(jobs, self.workers), claim.lowered or claim.asked)
        if claim.delivered:  # it could not start over with more, so it keeps what has been enough
            share = max(share, claim.memory)
        claim.memory = claim.asked if claim.whole else min(claim.asked, share)
        # Twice the even share, so that the cores stay in use when a neighbour ends.
        claim.threads = max(1, min(self.cores, 2 * self.cores // (jobs - sum(c.delivered for c in at_work))))
        claim.started = time.monotonic()
        self.waiting.remove(claim)
        self.running.append(claim)

    def age(self) -> None:
        for claim in self.running:
            claim.long |= time.monotonic() - claim.started > LONG_SECONDS

    def blocking(self) -> Claim | None:
        """When long jobs hold every worker and another job waits, return the one with the least work to lose."""
        if self.workers < 2 or sum(claim.long for claim in self._at_work) < self.workers:
            return None
        overdue = time.monotonic() - LONG_SECONDS
        if not any(not claim.long and claim.arrived < overdue and self._may_start(claim) for claim in self.waiting):
            return None
        return max((claim for claim in self.running if claim.movable), key=lambda c: c.started, default=None)

    def outgrown(self, resident: Mapping[Claim, int]) -> Claim | None:
        """Pick the job that must start again on new terms, since those running hold more than the budget."""
        share = self._counted // max(2, len(resident))
        large = [claim for claim, size in resident.items() if claim.movable and size > WORKER_BYTES]
        if greedy := [claim for claim in large if claim.memory > share and resident[claim] > share]:
            claim = max(greedy, key=resident.__getitem__)
            claim.lowered = share
            return claim
        if large and len(resident) > 1:
            claim = max(large, key=lambda c: c.started)
            claim.behind = {max(resident.keys() - {claim}, key=resident.__getitem__)}
            return claim
        return None

    def enlarge(self, claim: Claim) -> bool:
        """Give more to a job that ran out of memory, and say whether there was any."""
        claim.whole = claim.memory < claim.asked
        return claim.whole
