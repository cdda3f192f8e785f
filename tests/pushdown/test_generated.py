"""A few of the generator's seeds. docs/testing.md says how to run more."""

import pytest
from support.generator.rounds import Round, Tally

COPIES = {"lake copies": 1, "local copies": 0.5}
# Seed, size of the tables, queries, and the floors, which are within a query of what these reach.
ROUNDS = [
    (1, "tiny", 50, {"full": 0.92, "full or partial": 0.98}),
    (2, "medium", 80, {"full": 0.92, "full or partial": 0.98, **COPIES}),
    (180, "large", 13, {"full": 0.84, "full or partial": 0.92, **COPIES}),
]


@pytest.mark.parametrize(("seed", "size", "queries", "floors"), ROUNDS, ids=[size for _, size, _, _ in ROUNDS])
def test_generated_queries(moor, tmp_path, seed, size, queries, floors):
    tally = Tally()
    with Round(moor, tmp_path, seed, tally, size) as playing:
        playing.play(range(queries))
    assert not tally.differences, "\n\n".join(tally.differences)
    assert floors.keys() <= tally.shares().keys()
    assert not tally.shortfalls(floors)
