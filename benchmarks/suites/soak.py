"""Nine tenths of the connections run pgbench's TPC-B-like script. The others run checked lake queries, on disk and on
S3 on loopback, at every level, half of them joined with the tables being written. Faults come on a seeded schedule.
It runs only when named: `python -m benchmarks soak`."""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, quantiles

import psutil

from benchmarks.answers import WrongAnswer
from benchmarks.bench import Bench
from benchmarks.report import table
from benchmarks.soak_load import RATE, Readers, Writers, prepare
from benchmarks.soak_nuisances import Nuisances
from benchmarks.soak_rig import MEMORY_MB, Rig

log = logging.getLogger(__name__)

CONNECTIONS = 200
SEED = 8
GROWTH = 1.1
_FAULT_SECONDS = 12  # between faults, in a long run
_AFTERMATH_SECONDS = 5  # after a fault, in which a statement may fail
_SAMPLE_SECONDS = 0.5
_SERVERS = ("PostgreSQL", "pgmoor")


@dataclass
class Soak:
    readers: Readers
    writers: Writers
    faults: list[tuple[float, float, str]] = field(default_factory=list)  # start, end and name
    lives: dict[int, list[tuple[int, int]]] = field(default_factory=dict)  # resident bytes, by the server's pid
    acknowledged: int = 0
    lost: int = 0
    balanced: bool = False
    log: str = ""

    @property
    def dropped(self) -> list[str]:
        return self.readers.dropped + self.writers.dropped

    @property
    def unexplained(self) -> list[str]:
        """Errors that came long after any fault."""
        return [
            error
            for at, error in self.readers.errors
            if not any(start <= at <= end + _AFTERMATH_SECONDS for start, end, _ in self.faults)
        ]


def schedule(names: list[str], seconds: float, rng: random.Random) -> list[tuple[float, str]]:
    """Each fault at least once. A long run kills the servers early, to leave one life long enough to show a leak."""
    rounds = max(1, int(seconds / _FAULT_SECONDS / len(names)))
    order = [name for _ in range(rounds) for name in rng.sample(names, len(names))]
    kills = [*_SERVERS, *_SERVERS, _SERVERS[0]] if rounds > 2 else _SERVERS
    step = seconds / (len(order) + 2)
    events = [((place + 1 + rng.random() / 2) * step, name) for place, name in enumerate(order)]
    gap = seconds / (len(kills) + 1) / (3 if rounds > 2 else 1)
    return sorted(events + [(gap * (place + 1), name) for place, name in enumerate(kills)])


def soak(folder: Path, seconds: float, connections: int = CONNECTIONS, seed: int = SEED) -> Soak:
    rng = random.Random(seed)
    with Rig(folder, connections, rng) as rig:
        rig.start()
        count = max(4, connections // 10)
        result = Soak(readers := Readers(rig, prepare(rig)), writers := Writers(rig, connections - count))
        threads = [threading.Thread(target=readers.read, args=[random.Random(rng.random())]) for _ in range(count)]
        threads.append(threading.Thread(target=_sample, args=[rig, result]))
        try:
            for thread in threads:
                thread.start()
            _inject(rig, result, seconds)
        finally:
            readers.stop.set()
            for thread in threads:
                thread.join()
        writers.finish()
        result.acknowledged, result.lost, result.balanced = writers.audit()
        result.log = rig.log + rig.moor.log.read_text()
    return result


def _inject(rig: Rig, result: Soak, seconds: float) -> None:
    lasting = min(4, seconds / 15)
    passing = rig.passing_faults(lasting) | Nuisances(rig, lasting).by_name()
    began = time.monotonic()
    result.writers.start(seconds)
    for at, name in schedule([*passing], seconds, rig.rng):
        time.sleep(max(0, began + at - time.monotonic()))
        log.info("%3.0f s: %s", (start := time.monotonic()) - began, name)
        if name in passing:
            passing[name]()
        else:
            result.writers.note_drops()
            rig.kill(name)
            result.writers.start(began + seconds - time.monotonic())
        result.faults.append((start, time.monotonic(), name if name in passing else f"{name} killed"))
    time.sleep(max(0, began + seconds - time.monotonic()))


def _sample(rig: Rig, result: Soak) -> None:
    while not result.readers.stop.wait(_SAMPLE_SECONDS):
        with suppress(psutil.Error):
            if rig.up.is_set():
                pid, sample = rig.moor.process.pid, rig.resident()
                result.lives.setdefault(pid, []).append(sample)


def _quarters(samples: list[int]) -> list[float]:
    """The median of each, in MB."""
    size = len(samples)
    return [median(samples[size * part // 4 :][: max(1, size // 4)]) / 2**20 for part in range(4)]


def run(bench: Bench) -> Iterator[str]:
    seconds = bench.options.soak
    (folder := bench.scratch / "soak").mkdir()
    result = soak(folder, seconds)
    readers, work = result.readers, f"{seconds} s of faults, {CONNECTIONS} connections"
    times = quantiles(readers.right, n=100)
    yield (
        f"{work}. pgbench, held to {RATE} transactions a second, had {result.acknowledged:,} commits acknowledged. "
        f"{len(readers.right):,} lake queries gave the right answer, in {times[49] * 1000:,.0f} ms at the median and "
        f"{times[98] * 1000:,.0f} ms at the 99th percentile."
    )
    yield table(["Fault", "Times"], [[name, str(n)] for name, n in Counter(f[2] for f in result.faults).most_common()])
    errors = Counter(error[:5] for _, error in readers.errors)
    yield table(["SQLSTATE of a lake query that failed", "Times"], [[code, str(n)] for code, n in errors.most_common()])
    rows, growth = [], []
    for number, samples in enumerate(result.lives.values(), 1):
        server, workers = (_quarters([sample[place] for sample in samples]) for place in (0, 1))
        rows.append([str(number), *(f"{own:.0f} + {more:.0f}" for own, more in zip(server, workers, strict=True))])
        growth.append((len(samples), server[3] / server[1]))  # the first quarter is for warming up
    yield "Resident MB of the server + its workers, as the median of each quarter of a server's life:"
    yield table(["Life", "First", "Second", "Third", "Last"], rows)

    wrong = readers.wrong + ["pgbench's balances differ"] * (not result.balanced)
    bench.goal(f"{work}: wrong answers", len(wrong), 0, "answers", at_most=True)
    bench.goal(f"{work}: lost commits", result.lost, 0, "commits", at_most=True)
    bench.goal(f"{work}: dropped while both servers lived", len(result.dropped), 0, "connections", at_most=True)
    bench.goal(f"{work}: errors with no fault in the last 5 s", len(result.unexplained), 0, "errors", at_most=True)
    bench.goal(
        f"{work}: the server's memory, last quarter of its longest life", max(growth)[1], GROWTH, "x the second", True
    )
    peak = max(workers for samples in result.lives.values() for _, workers in samples)
    bench.goal(f"{work}: the workers' peak memory", peak / 2**20, MEMORY_MB, "MB", at_most=True)
    for line in dict.fromkeys([*(error for _, error in readers.errors), *result.dropped]):
        log.info("seen: %s", line)
    if "Traceback" in result.log:
        log.warning("the server's log:\n%s", result.log)
    if wrong or result.lost:
        raise WrongAnswer(wrong[0] if wrong else f"{result.lost} commits were lost")
