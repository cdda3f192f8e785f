"""A few of the generator's seeds. docs/testing.md says how to run more."""

import pytest
from support.generator.rounds import Round, Tally

# Seed, size of the tables, queries, and the least shares that these queries have reached.
ROUNDS = [
    (1, "tiny", 50, {"full": 0.8, "full or partial": 0.9}),
    (2, "medium", 80, {"full": 0.8, "full or partial": 0.9, "lake copies": 0.8, "local copies": 0.3}),
]


@pytest.mark.parametrize(("seed", "size", "queries", "floors"), ROUNDS, ids=[size for _, size, _, _ in ROUNDS])
def test_generated_queries(moor, tmp_path, seed, size, queries, floors):
    tally = Tally()
    with Round(moor, tmp_path, seed, tally, size) as playing:
        playing.play(range(queries))
    assert not tally.differences, "\n\n".join(tally.differences)
    assert floors.keys() <= tally.shares().keys()
    assert not tally.shortfalls(floors)
