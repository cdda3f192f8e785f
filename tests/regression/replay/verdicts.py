"""Whether PostgreSQL leaves a difference between two answers open. PostgreSQL itself is asked wherever it can be."""

import math
import re
from collections import Counter
from typing import NamedTuple

from support.oracle import answer, unordered

from regression.replay.scripts import outermost

SAME = "the same"
ORDER = "open: order without ORDER BY"
TIES = "open: ties under ORDER BY"
LIMIT = "open: LIMIT without ORDER BY"
FLOATS = "open: last bits of a float aggregate"
OTHER_PLAN = "open: PostgreSQL gives it too, with another plan or row order"
UNSETTLED = "undecided: PostgreSQL's own rows change with the plan or row order"

_TOLERANCES = {700: 1e-5, 701: 1e-12}  # real, double precision
_FLOAT_AGGREGATE = re.compile(r"(?i)\b(sum|avg|stddev\w*|var\w*|corr|covar_\w+|regr_\w+)\s*\(")


class Ending(NamedTuple):
    unlimited: str  # the query up to its LIMIT, OFFSET or FETCH
    is_ordered: bool
    offset: int | None  # None if it is an expression


def ending(sql):
    outer = outermost(sql)
    limit = re.search(r"(?i)\b(limit|offset|fetch)\b", outer)
    offset = 0
    if found := re.search(r"(?i)\boffset\b\s*(\d+(?=\s*(?:$|limit|fetch|row)))?", outer):
        offset = int(found[1]) if found[1] else None
    return Ending(sql[: limit.start()] if limit else sql, bool(re.search(r"(?i)\border\s+by\b", outer)), offset)


def verdict(oracle, sql, expected, got, other_answers):
    """None for a real difference. `other_answers` gives PostgreSQL's, lazily, under other plans and row orders."""
    if got == expected:
        return SAME
    if found := _left_open(oracle, sql, expected, got):
        return found
    others = list(other_answers)
    is_ordered = ending(sql).is_ordered
    if any(got == other or (not is_ordered and unordered(got) == unordered(other)) for other in others):
        return OTHER_PLAN
    if got.sqlstate or got.columns != expected.columns:
        return None
    for other in others:
        if not other.sqlstate and other != expected and not _left_open(oracle, sql, expected, other):
            return UNSETTLED
    return None


def _left_open(oracle, sql, expected, got):
    if got.sqlstate or expected.sqlstate or got.columns != expected.columns or len(got.rows) != len(expected.rows):
        return None
    end = ending(sql)
    if not end.is_ordered:
        expected, got = unordered(expected), unordered(got)
        if got == expected:
            return ORDER
    if _FLOAT_AGGREGATE.search(sql) and _is_close(expected, got):
        return FLOATS
    if end.is_ordered:
        return TIES if _only_ties_differ(oracle, end, expected.rows, got.rows) else None
    if end.unlimited != sql and Counter(got.rows) <= Counter(answer(oracle, end.unlimited).rows):
        return LIMIT
    return None


def _is_close(expected, got):
    tolerances = [_TOLERANCES.get(type_oid) for _, type_oid, _ in expected.columns]
    for rows in zip(expected.rows, got.rows, strict=True):
        for tolerance, one, other in zip(tolerances, *rows, strict=True):
            if one == other:
                continue
            if None in (tolerance, one, other):
                return False
            only_printed_differently = float(one) == float(other)
            if only_printed_differently or not math.isclose(float(one), float(other), rel_tol=tolerance):
                return False
    return True


def _only_ties_differ(oracle, end, expected, got):
    """WITH TIES gives all rows up to the last peer of one that differs, and no others may have come that early."""
    if end.offset is None:
        return False
    if end.offset and not Counter(got) <= _from_peers_of_first(oracle, end):
        return False
    position = 0
    while position < len(got):
        if got[position] == expected[position]:
            position += 1
            continue
        allowed = _with_ties(oracle, end, end.offset + position + 1)
        last_peer = len(allowed) - end.offset
        if last_peer <= position or not Counter(got[:last_peer]) <= Counter(allowed):
            return False
        position = last_peer
    return True


def _from_peers_of_first(oracle, end):
    """The rows that are not certain to be skipped by the OFFSET."""
    rows = Counter(answer(oracle, end.unlimited).rows)
    for count in range(end.offset, 0, -1):
        if len(skipped := _with_ties(oracle, end, count)) == count:
            return rows - Counter(skipped)
    return rows


def _with_ties(oracle, end, count):
    return answer(oracle, f"{end.unlimited} FETCH FIRST {count} ROWS WITH TIES").rows
