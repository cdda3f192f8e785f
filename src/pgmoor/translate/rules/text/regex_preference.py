"""This module decides whether PostgreSQL and RE2 pick the same match, and the same captures, on every text.

PostgreSQL first fixes the whole match, as the longest or the shortest that starts first. Then it cuts that into pieces
from left to right, each again as long or as short as the rest allows (parseqatom in regcomp.c, cdissect in regexec.c).
RE2 takes the first way through the pattern that succeeds, as Perl does. So they agree if, for the whole and for each
piece, RE2 comes upon the possible ends in PostgreSQL's order. `a|ab` and `a?(ab)?` fail that on "ab".

That is decided exactly, by running RE2's list of threads over every sequence of characters at once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import assert_never

from pgmoor.translate.rules.text.characters import Chars
from pgmoor.translate.rules.text.regex_syntax import (
    WORD,
    Constraint,
    Group,
    Part,
    Repeat,
    Unsupported,
    captures,
    may_be_empty,
    walk,
)

_MAX_STATES = 10_000
_MAX_PROVED_STATES = 600
_MAX_WORK = 200_000  # steps of threads, which bounds the time that planning takes
_MATCH = 0
_EDGE, _IN_WORD, _OTHER = range(3)  # what lies on one side of a place
_Threads = tuple[int, ...]


def check_size(root: Group) -> None:
    """Raise Unsupported if the pattern, with its counts written out, may be too large for either engine."""
    _Automaton([root], _MAX_STATES)


def check_agreement(root: Group, wanted: Iterable[int]) -> None:
    """Raise Unsupported unless both engines find the same match, and the same text for the wanted groups."""
    # Each engine has its own rules for a round that matches nothing, and for preferences that conflict in a repeat.
    bodies = (part.body for part in walk(root) if isinstance(part, Repeat))
    if any(may_be_empty(body) or "shorter" in _preferences([body]) for body in bodies):
        raise Unsupported
    prover = _Prover(set(wanted))
    prover.check_ends([root])
    prover.check_inside(root)


def _preferences(parts: Sequence[Part]) -> list[str]:
    """List the preferences in the parts. The first is that of the whole."""
    found: list[str] = []
    for part in (inner for outer in parts for inner in walk(outer)):
        if isinstance(part, Repeat) and part.prefers:
            found.append(part.prefers)
        elif isinstance(part, Group) and len(part.branches) > 1:
            found.append("longer")
    return found


def _pieces(branch: Sequence[Part]) -> list[list[Part]]:
    """Cut a branch as PostgreSQL does: at each part that captures, or that brings in the other preference."""
    pieces: list[list[Part]] = [[]]
    preferences: set[str] = set()  # of the last piece
    for part in branch:
        preferences.update(_preferences([part]))
        if captures(part) or len(preferences) > 1:
            pieces += [[part], []]
            preferences.clear()
        else:
            pieces[-1].append(part)
    return [piece for piece in pieces if piece]


@dataclass
class _State:
    test: Chars | Constraint | None
    following: list[int]  # in RE2's order of priority


class _Automaton:
    def __init__(self, parts: Sequence[Part], max_states: int) -> None:
        self.max_states = max_states
        self.states = [_State(None, [])]
        self.start = self._sequence(parts, _MATCH)

    def _add(self, test: Chars | Constraint | None, following: list[int]) -> int:
        if len(self.states) > self.max_states:
            raise Unsupported
        self.states.append(_State(test, following))
        return len(self.states) - 1

    def _sequence(self, parts: Sequence[Part], after: int) -> int:
        for part in reversed(parts):
            after = self._part(part, after)
        return after

    def _part(self, part: Part, after: int) -> int:
        match part:
            case Chars() | Constraint():
                return self._add(part, [after])
            case Group():
                return self._add(None, [self._sequence(branch, after) for branch in part.branches])
            case Repeat():
                return self._sequence([part.body] * part.least, self._further_rounds(part, after))
        assert_never(part)

    def _further_rounds(self, repeat: Repeat, after: int) -> int:
        step = -1 if repeat.prefers == "shorter" else 1
        if repeat.most is None:
            loop = self._add(None, [])
            self.states[loop].following = [self._part(repeat.body, loop), after][::step]
            return loop
        first = after
        for _ in range(repeat.most - repeat.least):
            first = self._add(None, [self._part(repeat.body, first), after][::step])
        return first

    def alphabet(self) -> set[tuple[int, frozenset[int]]]:
        """List the kinds of character: the side that each makes, and the states that take it."""
        users: dict[Chars, list[int]] = {}
        for n, state in enumerate(self.states):
            if isinstance(state.test, Chars):
                users.setdefault(state.test, []).append(n)
        minds_words = any(state.test == Constraint(r"\b") for state in self.states)
        codes = {code for chars in (WORD, *users) for first, last in chars.ranges for code in (first, last + 1)}
        return {
            (
                _IN_WORD if minds_words and code in WORD else _OTHER,
                frozenset(n for chars, states in users.items() if code in chars for n in states),
            )
            for code in (0, *codes)
        }

    def closure(self, threads: Sequence[int], before: int, after: int, seen: set[int]) -> list[int]:
        """Follow the threads in order, up to a character or the match. A state belongs to the first to get there."""
        at_boundary = (before == _IN_WORD) != (after == _IN_WORD)
        holds = {r"\A": before == _EDGE, r"\z": after == _EDGE, r"\b": at_boundary}
        reached = []
        stack = list(reversed(threads))
        while stack:
            if (n := stack.pop()) in seen:
                continue
            seen.add(n)
            state = self.states[n]
            if n == _MATCH or isinstance(state.test, Chars):
                reached.append(n)
            elif state.test is None or holds[state.test.re2]:
                stack += reversed(state.following)
        return reached

    def advanced(self, threads: Iterable[int], takers: frozenset[int]) -> _Threads:
        return tuple(self.states[n].following[0] for n in threads if n in takers)


class _Prover:
    def __init__(self, wanted: set[int]) -> None:
        self.wanted = wanted
        self.work = 0

    def check_inside(self, part: Part) -> None:
        """Given the same text for the part, both engines must give the same to the wanted groups in it."""
        if self.wanted.isdisjoint(captures(part)):
            return
        if isinstance(part, Repeat):
            if part.most != 1:  # they differ on what the last round is, and on what earlier rounds leave behind
                raise Unsupported
            self.check_inside(part.body)
        elif isinstance(part, Group):
            for branch in part.branches:  # both take the first that fits
                self._check_branch(_pieces(branch))

    def _check_branch(self, pieces: list[list[Part]]) -> None:
        for n, piece in enumerate(pieces):
            if all(self.wanted.isdisjoint(captures(later[0])) for later in pieces[n:]):
                return
            if n + 1 < len(pieces):
                self.check_ends(piece)
            self.check_inside(piece[0])

    def check_ends(self, parts: Sequence[Part]) -> None:
        """Look for a text on which RE2 ranks two ends of these parts otherwise than PostgreSQL."""
        if not (preferences := _preferences(parts)):
            return  # their length is fixed
        longer = preferences[0] == "longer"
        automaton = _Automaton(parts, _MAX_PROVED_STATES)
        alphabet = automaton.alphabet()
        sides = {_EDGE, *(side for side, _ in alphabet)}
        # The threads are in two lists. If a later end is better, the second has those that rank below some earlier
        # match, and none of them may match. If it is worse, the same holds for the first, with those that rank above.
        start: tuple[_Threads, _Threads] = ((automaton.start,), ()) if longer else ((), (automaton.start,))
        pending = [(before, *start) for before in sides]
        visited = set(pending)
        while pending:
            before, *lists = pending.pop()
            for after in sides:
                seen: set[int] = set()
                high, low = (automaton.closure(threads, before, after, seen) for threads in lists)
                self.work += len(seen) * (1 + len(alphabet) // 4)
                if _MATCH in (low if longer else high) or self.work > _MAX_WORK:
                    raise Unsupported
                if _MATCH in seen:
                    ranked = high + low
                    high, low = ranked[: ranked.index(_MATCH)], ranked[ranked.index(_MATCH) :]
                low = sorted(low) if longer else low  # their order no longer matters
                following = {
                    (side, automaton.advanced(high, takers), automaton.advanced(low, takers))
                    for side, takers in alphabet
                    if side == after
                }
                pending += following - visited
                visited |= following
