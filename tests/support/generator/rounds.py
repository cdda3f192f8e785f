"""One seed's round: each query runs cold, then over copies, and some again on both sides of a change."""

import random
import time
from collections import Counter
from dataclasses import dataclass, field, replace

import psycopg

from support.generator import sessions
from support.generator.queries import Query, generate
from support.generator.tables import KEYS, Tables
from support.oracle import Twins, explain

# The least share of cold runs at these levels, and of sampled plans that read a copy. Raise them as pushdown grows.
FLOORS = {"full": 0.88, "full or partial": 0.95, "lake copies": 0.85, "local copies": 0.4}
_LEAST_ANSWERED = 0.97
_CHANGED_SHARE = 0.12
_SAMPLE = 12  # one plan in so many is looked at
_SESSION_QUERIES = 50  # so few that the gateway still has each analysis when its query comes again
_TIMED_OUT = "57014"
_NEVER_COPIED = ("u", "e", "j", "doc")
_SETTINGS = {"jit": "off", "enable_nestloop": "off", "work_mem": "64MB", "max_parallel_workers_per_gather": "0"}
_LEVELS = "SELECT level, sum(calls)::int FROM pgmoor.stat_statements WHERE query LIKE '% AS x0%' GROUP BY 1"


def size_of(seed):
    if seed % 20 == 0:
        return "large"
    return "tiny" if seed % 5 == 1 else "medium"


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    differences: list = field(default_factory=list)

    def shares(self):
        counts = self.counts
        levels = counts["full"] + counts["partial"] + counts["table-scan"]
        parts = {
            "full": (counts["full"], levels),
            "full or partial": (counts["full"] + counts["partial"], levels),
            "lake copies": (counts["lake copies"], counts["lake plans"]),
            "local copies": (counts["local copies"], counts["local plans"]),
        }
        return {name: part / whole for name, (part, whole) in parts.items() if whole}

    def shortfalls(self, floors=FLOORS):
        """Ways in which the runs proved too little, though none may have differed."""
        shares = self.shares() | {"answered": self.counts["answered"] / self.counts["runs"]}
        floors = floors | {"answered": _LEAST_ANSWERED}
        low = [name for name in floors if name in shares and shares[name] < floors[name]]
        return [f"{name}: {shares[name]:.1%} is below the floor of {floors[name]:.1%}" for name in low]


@dataclass(frozen=True)
class _Play:
    number: int
    query: Query
    request: sessions.Request
    expected: sessions.Outcome  # before any change
    plain: psycopg.Connection
    moored: psycopg.Connection
    rng: random.Random


class Round:
    def __init__(self, moor, folder, seed, tally, size=None):
        self.moor, self.seed, self.tally = moor, seed, tally
        self.size = size or size_of(seed)
        self.tables = Tables(seed, self.size)
        self.zone = random.Random(seed).choice(sessions.ZONES)
        self.history = []  # the changes in force
        settings = _SETTINGS | {"TimeZone": self.zone}
        # Where an error would log parameters, even the smallest fragment goes through the scan endpoint.
        settings["log_parameter_max_length_on_error"] = seed % 2
        tables = self.tables
        self.twins = Twins(moor, folder, tables.script, tables.lake, tables.row_group_size, settings)
        self.twins.both(tables.views)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.twins.drop()

    def play(self, numbers):
        logged = self.moor.log.stat().st_size
        plays = self._prepare(numbers)
        self._cold(plays)
        if self.tables.copied:
            self._heat()
        for play in plays:
            self._compare(play, "cached", play.expected)
            if self.tables.copied and play.number % _SAMPLE == 0 and not play.expected.sqlstate:
                self._look_at_plan(play)
        for play in plays:
            if play.rng.random() < _CHANGED_SHARE:
                self._across(play, sessions.change(play.rng, play.query.sql, play.request))
        # A bug in planning falls back to the right answer, so only the log shows it.
        if b"Traceback" in (log := self.moor.log.read_bytes()[logged:]):
            self.tally.differences.append(f"-- seed {self.seed}: an internal error\n{log.decode()[-6000:]}")

    def _prepare(self, numbers):
        plays = []
        for place, number in enumerate(numbers):
            if place % _SESSION_QUERIES == 0:
                plain, moored = self.twins.session()
                self._apply([sessions.SEARCH_PATH], plain, moored)
                plain.execute("SET statement_timeout = '10s'")
                moored.execute("SET statement_timeout = '60s'")
            rng, query = random.Random(f"session {self.seed} {number}"), generate(self.tables, self.seed, number)
            request = sessions.request(rng, query.sql, f"q{number}")
            request.prepare(plain)
            request.prepare(moored)
            expected = request.send(plain)
            if expected.sqlstate == _TIMED_OUT:
                self.tally.counts["too slow for PostgreSQL"] += 1
            else:
                plays.append(_Play(number, query, request, expected, plain, moored, rng))
        return plays

    def _cold(self, plays):
        direct, cleared = self.twins.direct, 0
        direct.execute("SELECT pgmoor.stat_statements_reset()")
        for play in plays:
            if time.monotonic() > cleared + 0.25:  # no copy is made sooner
                direct.execute("SELECT pgmoor.clear_cache()")
                cleared = time.monotonic()
            self.tally.counts["queries"] += 1
            self._compare(play, "cold", play.expected)
        self.tally.counts.update(dict(direct.execute(_LEVELS).fetchall()))

    def _heat(self):
        """Until every column that can be copied is."""
        waiting = []
        for table in self.tables.all:
            names = [name for name in (*KEYS, *table.pools) if name not in _NEVER_COPIED]
            counts = ", ".join(f"count(DISTINCT r.{name})" for name in names)
            if table.name != "ls":
                waiting.append(f"SELECT {counts} FROM {table.name} r JOIN lb ON lb.id = r.id")
        deadline = time.monotonic() + 60
        while waiting:
            assert time.monotonic() < deadline, f"no copies were made for {waiting}"
            for sql in list(waiting):
                if min(explain(self.twins.moored, sql).count("Source: cached columns") for _ in range(2)) == 2:
                    waiting.remove(sql)
            if waiting:
                time.sleep(0.5)  # copies are made once the engine has been idle

    def _look_at_plan(self, play):
        try:
            (document,) = play.moored.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {play.query.sql}").fetchone()[0]
        except psycopg.DataError:
            return  # the comparison has judged it
        scans = list(_scans([document["Plan"], *document.get("Fragments", ())]))
        for side, names in (("lake", ("la", "lb")), ("local", ("pa", "ps"))):
            if sources := [scan.get("Source") for scan in scans if scan["Table"] in names]:
                self.tally.counts[f"{side} plans"] += 1
                self.tally.counts[f"{side} copies"] += "cached columns" in sources

    def _across(self, play, change):
        if "BEGIN" in change.do[0] and play.request.after:  # which would end the change's transaction
            play = replace(play, request=sessions.Request(play.query.sql))
        if play.request.stays_prepared:  # so that both have taken in earlier changes before this one
            self._compare(play, "before a change", play.request.send(play.plain))
        changer = self.twins.direct if change.elsewhere else play.moored
        if not self._apply(change.do, play.plain, changer):
            return
        self.tally.counts["changes"] += 1
        self.history += change.do
        self._compare(play, "after the last change", play.request.send(play.plain))
        if change.undo:
            self._apply(change.undo, play.plain, changer)
            del self.history[-len(change.do) :]
            self._compare(play, f"after {'; '.join(change.do + change.undo)}", play.request.send(play.plain))

    def _apply(self, statements, plain, moored):
        """False if this PostgreSQL has no such setting."""
        for sql in statements:
            try:
                plain.execute(sql.format(schema=self.twins.schemas[0]))
            except psycopg.errors.FeatureNotSupported:
                return False
            moored.execute(sql.format(schema=self.twins.schemas[1]))
        return True

    def _compare(self, play, when, expected):
        counts, actual = self.tally.counts, play.request.send(play.moored)
        counts["runs"] += 1
        if actual.matches(expected, play.query.ordered):
            counts["failed alike" if expected.sqlstate else "answered"] += 1
        elif expected.sqlstate == _TIMED_OUT:
            counts["too slow for PostgreSQL"] += 1
        elif (expected.sqlstate or "").startswith("22") and (actual.sqlstate or "22").startswith("22"):
            counts["an error in a row that a plan may skip"] += 1
        else:
            lines = [
                f"-- seed {self.seed} ({self.size}), query {play.number}, {when}",
                *(f"{sql};" for sql in (f"SET TimeZone = '{self.zone}'", *self.history)),
                str(play.request),
                f"-- PostgreSQL: {expected.against(actual)}",
                f"-- pgmoor:     {actual.against(expected)}",
            ]
            self.tally.differences.append("\n".join(lines))


def _scans(nodes):
    for node in nodes:
        if "Table" in node:
            yield node
        yield from _scans(node.get("Plans", ()))
