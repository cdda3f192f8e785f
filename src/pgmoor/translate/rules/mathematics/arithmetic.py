"""The last bit of some functions of floats depends on how the server was built, which these experiments show.

Where the processor can, as on ARM, a compiler may fuse a * b + c into one step that rounds once. And ln, exp, sin and
their like come from the C library, which need not round correctly: the server's may or may not be the engine's.
"""

import hashlib
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from pgmoor.query import algebra as ir

Row = Sequence[str | None]
PERCENTILES = "percentile_cont"  # the fact that the three below have been tried
FUSED_STEPS = FUSED_PROPORTION, FUSED_PROPORTIONS, FUSED_INTERPOLATION = "proportion", "proportions", "interpolation"

# Between 0 and 1 the interpolation is exact, and between the only two rows the proportion is.
_FUSED_SQL = """SELECT
    pg_catalog.percentile_cont(0.1) WITHIN GROUP (ORDER BY step) OPERATOR(pg_catalog.<>) '0.10000000000000009',
    pg_catalog.percentile_cont('{0.1}'::pg_catalog.float8[]) WITHIN GROUP (ORDER BY step)
        OPERATOR(pg_catalog.<>) '{0.10000000000000009}',
    pg_catalog.percentile_cont(0.1) WITHIN GROUP (ORDER BY pair) OPERATOR(pg_catalog.<>) '0'
FROM ROWS FROM (
    pg_catalog.unnest('{0,0,1,1,1,1,1,1,1,1,1,1}'::pg_catalog.float8[]),
    pg_catalog.unnest('{-1,9}'::pg_catalog.float8[])) t(step, pair)"""
_SAMPLES = 20_000  # two good libraries may differ on only one input in a thousand
_DIGEST_SQL = """SELECT pg_catalog.encode(pg_catalog.sha256(
    pg_catalog.string_agg(pg_catalog.float8send(pg_catalog.{}({})), '' ORDER BY n)), 'hex')
FROM pg_catalog.generate_series(1, {}) n, pg_catalog.float8mul(n, {}) x"""


@dataclass(frozen=True)
class Experiment:
    sql: str  # PostgreSQL's query of one row
    facts: Callable[[Row], frozenset[str]]


def _fused(row: Row) -> frozenset[str]:
    return frozenset({PERCENTILES, *(step for step, seen in zip(FUSED_STEPS, row, strict=True) if seen == "t")})


def _same_library(name: str, function: Callable[..., float], step: float, *more: float) -> Experiment:
    """The fact is the function's name. Python stands in for the engine, whose processes load the same library."""

    @cache
    def digest() -> str:
        results = (function(n * step, *more) for n in range(1, _SAMPLES + 1))
        return hashlib.sha256(struct.pack(f">{_SAMPLES}d", *results)).hexdigest()

    sql = _DIGEST_SQL.format(name, ", ".join(["x", *map(str, more)]), _SAMPLES, step)
    return Experiment(sql, lambda row: frozenset([name] if row[0] == digest() else []))


_POWER = _same_library("power", math.pow, 0.00731, 1.37)
_LOG10 = _same_library("log10", math.log10, 0.000731)
EXPERIMENTS = {
    "percentile_cont": Experiment(_FUSED_SQL, _fused),
    **dict.fromkeys(("power", "pow", "^"), _POWER),
    **dict.fromkeys(("log10", "log"), _LOG10),
    "ln": _same_library("ln", math.log, 0.000731),
    "atan2": _same_library("atan2", math.atan2, 0.000731, 3.7),
    **{
        name: _same_library(name, getattr(math, name), 0.000731)
        for name in ("exp", "cbrt", "sin", "cos", "tan", "atan")
    },
    **{name: _same_library(name, getattr(math, name), 0.0000499) for name in ("asin", "acos")},
}


def experiments_for(query: ir.Query) -> frozenset[Experiment]:
    """Return the experiments whose facts the query's translation needs."""
    routines = (node.routine for node in query.walk() if isinstance(node, ir.Call))
    names = {routine.name for routine in routines if routine.builtin and "numeric" not in routine.arguments}
    return frozenset(EXPERIMENTS[name] for name in names & EXPERIMENTS.keys())
