"""What follows a failed attempt, with no server."""

from itertools import permutations

import pytest

from pgmoor.backend.caller import Retreat
from pgmoor.column_cache.local import Outdated
from pgmoor.engine.errors import ClusterError, EngineError
from pgmoor.errors import SqlError
from pgmoor.execute.attempts import INTERNAL_ERROR, next_attempt
from pgmoor.execute.lookups import GambleLost
from pgmoor.execute.remainder import SnapshotMoved
from pgmoor.plan.planner import Attempt
from pgmoor.query.blockers import Blocker

OVERFLOW = EngineError("22003", "overflow\nin the generated SQL")
VANISHED = SqlError("58P01", "a file is missing")


@pytest.mark.parametrize(
    ("failure", "gambled", "repinned", "expected"),
    [
        (SnapshotMoved(), False, False, Attempt(one_read=True)),
        (GambleLost("few ties"), False, False, Attempt(lost=frozenset({"few ties"}))),
        (Outdated(), True, False, Attempt(local_cache=False)),
        (ClusterError("lost"), True, False, Attempt(cluster=False)),
        (OVERFLOW, True, False, Attempt(careful=True)),
        (OVERFLOW, False, False, Blocker("SQL syntax", "at run time: overflow")),
        (Retreat("no"), True, False, Blocker("SQL syntax", "at run time: no")),
        (VANISHED, True, True, Attempt(repins=1)),
        (VANISHED, True, False, None),
        (KeyError(), True, False, INTERNAL_ERROR),
    ],
)
def test_after_the_first_attempt(failure, gambled, repinned, expected):
    assert next_attempt(Attempt(), failure, gambled, repinned) == expected


def test_a_careful_attempt_is_the_last():
    assert isinstance(next_attempt(Attempt(careful=True), OVERFLOW, True, False), Blocker)


def test_a_gamble_is_lost_only_once():
    assert isinstance(next_attempt(Attempt(lost=frozenset({"few ties"})), GambleLost("few ties"), True, False), Blocker)


def test_what_has_failed_stays_away():
    failures = [SnapshotMoved(), Outdated(), ClusterError("lost"), OVERFLOW]
    for order in permutations(failures):
        attempt = Attempt()
        for failure in order:
            attempt = next_attempt(attempt, failure, True, False)
        assert attempt == Attempt(one_read=True, careful=True, local_cache=False, cluster=False)
