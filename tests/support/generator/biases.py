"""Each statement leans towards a few features. Under even odds they seldom meet, and faults lie where they do."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Bias:
    """A tuple has the values to choose from, and a number is a probability."""

    scans: tuple = (1, 2, 2, 3, 4, 4, 8)  # at most: a small query is quick, and easy to read when it differs
    depths: tuple = (0, 1, 1, 2, 2)  # optimizers see most in plain columns, and rules in deep expressions
    widths: tuple = (1, 2, 2, 3)
    nests: tuple = (1, 1, 2)
    joins: tuple = (0, 0, 1, 1, 1, 2)
    self_join: float = 0.3
    outer_join: float = 0.55
    no_match: float = 0.25
    condition: float = 0.35
    ranked: float = 0.1
    set_operation: float = 0.15
    same_rows: float = 0.5
    star: float = 0.08
    grouped: float = 0.35
    having: float = 0.3
    threshold: float = 0  # that HAVING holds a column's sum against a number


_PLAIN = Bias(scans=(2, 3), depths=(0, 0, 0, 1), nests=(1,), condition=0.1, ranked=0.02, grouped=0.1)
_RANKS = replace(_PLAIN, joins=(0, 0, 0, 1), ranked=0.9, star=0.7)
_UNMATCHED = replace(_PLAIN, joins=(1, 1, 2), outer_join=1, no_match=0.8, grouped=0.9, having=0.8, threshold=0.6)
_SELF_JOINS = replace(_PLAIN, scans=(4,), widths=(2, 3), joins=(1,), self_join=0.9, outer_join=0.3, no_match=0.05)
_REPEATS = replace(_SELF_JOINS, set_operation=0.9, same_rows=0.9)
BIASES = (*[Bias()] * 8, _RANKS, _RANKS, _UNMATCHED, _SELF_JOINS, _REPEATS, _REPEATS)
