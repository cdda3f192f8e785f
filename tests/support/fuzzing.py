"""Seeded fuzzing. PGMOOR_FUZZ_SCALE=100 tries a hundred times as many examples."""

import os

from hypothesis import settings
from hypothesis import strategies as st


def fuzz(examples):
    return settings(max_examples=examples * int(os.environ.get("PGMOOR_FUZZ_SCALE", "1")))


def mutations(whole, pieces):
    """A sequence with a few stretches replaced, and perhaps cut short. `pieces` draws sequences of the same type."""

    def change(drawn):
        edits, keep = drawn
        result = whole
        for place, length, piece in edits:
            result = result[:place] + piece + result[place + (len(piece) if length is None else length) :]
        return result[:keep]

    place = st.integers(0, len(whole))
    edits = st.lists(st.tuples(place, st.sampled_from([None, 0, 1, 2, 8]), pieces), max_size=3)
    return st.tuples(edits, st.one_of(st.none(), st.none(), st.none(), place)).map(change)
