"""The level at which each checked statement ran, kept in a file so that a drop fails its test.

A line has the level, a key, and for the reader the test and the start of the statement. A level such as
`full,18=partial` differs on that major version of PostgreSQL.
"""

import hashlib
import re
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

_RANKS = {"relayed": 0, "table-scan": 1, "partial": 2, "full": 3}
_OLDEST = 15  # the other versions are recorded as they differ from this one
_HOW = "If that is intended, run this test with PGMOOR_RECORD_LEVELS=1 and review the diff."


@dataclass
class _Entry:
    level: str
    label: str
    by_major: dict = field(default_factory=dict)


class RecordedLevels:
    """Those of one test module."""

    def __init__(self, path, major, recording):
        self._path, self._major, self._recording = path, major, recording
        self._entries = {}
        self._calls = Counter()
        for line in path.read_text().splitlines() if path.exists() else ():
            levels, key, label = line.split(maxsplit=2)
            level, *exceptions = levels.split(",")
            pairs = (exception.split("=") for exception in exceptions)
            self._entries[key] = _Entry(level, label, {int(major): lower for major, lower in pairs})

    def check(self, test, sql, level, required=True):
        """`test` is the name with its parameters."""
        sql = " ".join(re.sub(r"\b(plain|moored|schema|role)_\d+", r"\1", sql).split())
        self._calls[test, sql] += 1
        key = f"{_digest(test)}.{_digest(sql)}.{self._calls[test, sql]}"
        if self._recording:
            self._record(key, level, f"{test.partition('[')[0]}: {sql[:110]}".rstrip())
        elif entry := self._entries.get(key):
            recorded = entry.by_major.get(self._major, entry.level)
            assert _RANKS[level] >= _RANKS[recorded], f"Dropped from {recorded} to {level}: {sql}\n{_HOW}"
        elif self._major == _OLDEST:  # a later version has statements of its own
            assert not required, f"Ran at {level}, and has no recorded level: {sql}\n{_HOW}"

    def _record(self, key, level, label):
        entry = self._entries.setdefault(key, _Entry(level, label))
        entry.by_major.pop(self._major, None)
        if self._major == _OLDEST:
            entry.level = level
        elif level != entry.level:
            entry.by_major[self._major] = level

    def save(self):
        """Less the statements that a test which ran no longer has."""
        tests = {_digest(test) for test, _ in self._calls}
        seen = {f"{_digest(test)}.{_digest(sql)}" for test, sql in self._calls}
        lines = []
        for key, entry in sorted(self._entries.items(), key=lambda item: (item[1].label, item[0])):
            gone = key.partition(".")[0] in tests and key.rpartition(".")[0] not in seen
            if not gone or self._major != _OLDEST:
                levels = ",".join([entry.level, *(f"{major}={each}" for major, each in sorted(entry.by_major.items()))])
                lines.append(f"{levels:<10} {key} {entry.label}\n")
        if lines:
            self._path.write_text("".join(lines))


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:6]


@contextmanager
def observing(admin, found):
    """Calls `found` with the level of the statement that runs inside. EXPLAIN would run it a second time."""
    admin.execute("SELECT pgmoor.stat_statements_reset()")
    yield
    levels = [level for (level,) in admin.execute("SELECT level FROM pgmoor.stat_statements")]
    found(min(levels, key=_RANKS.get, default="relayed"))
