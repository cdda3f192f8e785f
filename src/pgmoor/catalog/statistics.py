"""This module records what queries of attached tables have cost, and which are running, in bounded memory."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import lru_cache

from pgmoor.engine.pool import ResultStream
from pgmoor.query.blockers import Blocker
from pgmoor.sql.lexer import Kind, tokenize
from pgmoor.storage.reading import Traffic

MAX_STATEMENTS = 1000
MAX_CHARACTERS = 8192
_MAX_SESSIONS = 10_000
_AT_RUN_TIME = "at run time"


@lru_cache(256)
def normalize(sql: str) -> str:
    """Replace each constant or list of constants with ?, and drop comments."""
    parts: list[str] = []
    end = 0
    for token in tokenize(sql):
        unfinished = token.kind is Kind.SYMBOL and len(token.value) > 2  # such as a string that was cut short
        text = "?" if unfinished or token.kind in (Kind.STRING, Kind.NUMBER) else sql[token.start : token.end]
        if text == "?" and [part.strip() for part in parts[-2:]] == ["?", ","]:
            parts.pop()
        else:
            parts.append(f" {text}" if token.start > end else text)
        end = token.end
    return _storable("".join(parts).strip())


def _storable(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()


def _describe(blocker: Blocker) -> str:
    """An error at run time may quote a value."""
    description = _AT_RUN_TIME if blocker.description.startswith(_AT_RUN_TIME) else blocker.description
    return _storable(f"{blocker.category}: {description}")


@dataclass
class Totals:
    role: int
    query: str
    level: str
    blockers: list[str] = field(default_factory=list)  # of the latest call
    calls: int = 0
    total_time: float = 0.0  # in milliseconds
    max_time: float = 0.0
    rows: int | None = None  # this and the next are unknown when PostgreSQL sends the result
    result_bytes: int | None = None
    cached_bytes: int = 0
    remote_bytes: int = 0


def _figures(statements: Iterable[Totals]) -> Counter[tuple[str, str]]:
    sums: Counter[tuple[str, str]] = Counter()
    for totals in statements:
        for name in ("calls", "total_time", "rows", "cached_bytes", "remote_bytes"):
            sums[totals.level, name] += getattr(totals, name) or 0
    return sums


@dataclass(eq=False)
class Execution:
    """An `Execution` is one run of a statement. Once it is counted, its work goes straight to its totals."""

    pid: int
    query: str
    role: int = 0  # known once PostgreSQL has analysed it
    level: str = ""
    blockers: Iterable[Blocker] = ()
    began: float = field(default_factory=time.monotonic)
    totals: Totals | None = None
    streams: list[ResultStream] = field(default_factory=list)
    scanned: bool = False
    _charged: float = 0.0
    _traffic: Traffic = field(default_factory=Traffic)

    def plan(self, role: int, level: str, blockers: Iterable[Blocker]) -> None:
        self.role, self.level, self.blockers = role, level, blockers

    def read(self, traffic: Traffic) -> None:
        self._traffic.add(traffic)

    def sent(self, rows: int, size: int) -> None:
        if totals := self.totals:
            totals.rows = (totals.rows or 0) + rows
            totals.result_bytes = (totals.result_bytes or 0) + size

    def charge(self) -> None:
        while self.streams:
            self.read(self.streams.pop().traffic)
        if totals := self.totals:
            elapsed = (time.monotonic() - self.began) * 1000
            totals.total_time += elapsed - self._charged
            totals.max_time = max(totals.max_time, elapsed)
            totals.cached_bytes += self._traffic.cached_bytes
            totals.remote_bytes += self._traffic.remote_bytes
            self._charged = elapsed
            self._traffic = Traffic()


class StatementStatistics:
    def __init__(self) -> None:
        self._totals: dict[tuple[int, str, str], Totals] = {}  # the most recently run comes last
        self._forgotten: Counter[tuple[str, str]] = Counter()
        self._live: set[Execution] = set()
        self._forwarded: dict[int, Execution] = {}  # by pid. Only the scan endpoint sees how these go on.

    def begin(self, pid: int, sql: str) -> Execution:
        execution = Execution(pid, normalize(sql[:MAX_CHARACTERS]))
        self._live.add(execution)
        return execution

    def count(self, execution: Execution) -> None:
        key = execution.role, execution.query, execution.level
        execution.totals = self._totals[key] = self._totals.pop(key, Totals(*key))
        execution.totals.calls += 1
        execution.totals.blockers = list(map(_describe, execution.blockers))
        if len(self._totals) > MAX_STATEMENTS:
            self._forgotten += _figures([self._totals.pop(next(iter(self._totals)))])

    def end(self, execution: Execution) -> None:
        if execution in self._live:
            self._live.remove(execution)
            execution.charge()

    def forward(self, execution: Execution) -> None:
        self.settle(execution.pid)
        self.end(execution)
        self._forwarded[execution.pid] = execution
        if len(self._forwarded) > _MAX_SESSIONS:
            self.settle(next(iter(self._forwarded)))

    def forwarded(self, pid: int) -> Execution | None:
        return self._forwarded.get(pid)

    def scanning(self, pid: int, busy: bool) -> None:
        """postgres_fdw closes its last cursor when the statement ends."""
        if execution := self._forwarded.get(pid):
            execution.scanned = True
            if busy:
                self._live.add(execution)
            else:
                self.end(execution)

    def settle(self, pid: int) -> None:
        """Whatever this backend scans from now on is for another statement."""
        if execution := self._forwarded.pop(pid, None):
            self.end(execution)

    def end_transaction(self, pid: int) -> None:
        """The gateway may end a transaction of its own between analysing a statement and forwarding it."""
        if (execution := self._forwarded.get(pid)) and execution.scanned:
            self.settle(pid)

    def statements(self) -> list[dict[str, object]]:
        return [asdict(totals) for totals in self._totals.values()]

    def overall(self) -> Counter[tuple[str, str]]:
        """Return the sums since the server started, by level and field of Totals."""
        return self._forgotten + _figures(self._totals.values())

    def live(self) -> list[Execution]:
        return [execution for execution in self._live if execution.level]

    def reset(self) -> int:
        """Remove all rows, and return their number."""
        self._forgotten = self.overall()
        removed = len(self._totals)
        self._totals.clear()
        return removed
