"""This module says what every version of a locale's library agrees on about a character, and what is in doubt.

PostgreSQL asks libc, ICU or its own tables, which may be many versions of Unicode away from DuckDB's. The lists here
hold what has not changed since Unicode 5.
"""

import sys
from dataclasses import dataclass
from enum import Enum, auto

from pgmoor.query.blockers import Declined
from pgmoor.query.objects import Collation

_DOTLESS_I = ("tr", "az", "crh", "ku", "tt", "turk")  # locales in which I is not the capital of i


@dataclass(frozen=True)
class Chars:
    """A `Chars` is a set of code points, as inclusive ranges that are in order and do not touch."""

    ranges: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, text: str) -> "Chars":
        return cls() | cls(tuple((ord(char), ord(char)) for char in text))

    @classmethod
    def listed(cls, codes: str) -> "Chars":
        """Read hexadecimal code points and ranges, as in "41-5a 5f"."""
        ends = (item.split("-") for item in codes.split())
        return cls() | cls(tuple((int(end[0], 16), int(end[-1], 16)) for end in ends))

    def __or__(self, other: "Chars") -> "Chars":
        merged: list[tuple[int, int]] = []
        for first, last in sorted(self.ranges + other.ranges):
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = merged[-1][0], max(last, merged[-1][1])
            else:
                merged.append((first, last))
        return Chars(tuple(merged))

    def __invert__(self) -> "Chars":
        firsts = [0, *(last + 1 for _, last in self.ranges)]
        lasts = [*(first - 1 for first, _ in self.ranges), sys.maxunicode]
        return Chars(tuple((first, last) for first, last in zip(firsts, lasts, strict=True) if first <= last))

    def __sub__(self, other: "Chars") -> "Chars":
        return ~(~self | other)

    def __and__(self, other: "Chars") -> "Chars":
        return self - ~other

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __contains__(self, code: int) -> bool:
        return any(first <= code <= last for first, last in self.ranges)

    @property
    def only(self) -> str | None:
        """Return the one member, if there is no other and a text can hold it."""
        if len(self.ranges) != 1 or self.ranges[0][0] != self.ranges[0][1]:
            return None
        return char if (char := chr(self.ranges[0][0])).isprintable() else None

    @property
    def re2(self) -> str:
        if len(self.ranges) == 1 and self.ranges[0][0] == self.ranges[0][1]:
            return _spelled(self.ranges[0][0])
        if self == EVERYTHING:
            return "(?s:.)"
        if not self or sys.maxunicode in self:
            return f"[^{(~self)._members}]"
        # RE2 takes [Kk] for a k that ignores case, and may then match the Kelvin sign. No text has a surrogate.
        is_pair = len(self.ranges) == 2 and all(first == last for first, last in self.ranges)
        return f"[{(self | _SURROGATE if is_pair else self)._members}]"

    @property
    def _members(self) -> str:
        return "".join(_spelled(a) if a == b else f"{_spelled(a)}-{_spelled(b)}" for a, b in self.ranges)


def _spelled(code: int) -> str:
    if not ord("!") <= code <= ord("~"):
        return f"\\x{{{code:x}}}"
    return chr(code) if chr(code).isalnum() else f"\\{chr(code)}"


EVERYTHING = ~Chars()
ASCII = Chars.listed("0-7f")
_SURROGATE = Chars.listed("d800")
# Letters of the Latin, Greek, Cyrillic and Armenian alphabets.
LETTERS = Chars.listed(
    "41-5a 61-7a b5 c0-d6 d8-f6 f8-148 14a-17f 18f 1a0-1a1 1af-1b0 1cd-1dc 218-21b 259 386 388-38a 38c 38e-3a1 3a3-3ce "
    "400-481 48a-4bf 4c1-4ce 4d0-4ff 531-556 561-586 1e00-1e95 1ea0-1ef9 ff21-ff3a ff41-ff5a"
)
# Punctuation, symbols, and the scripts that have no case.
CASELESS = (ASCII - LETTERS) | Chars.listed(
    "80-b4 b6-bf d7 f7 2b0-344 346-36f 590-109f 1100-139f 1400-1c7f 2000-2125 2190-24b5 24ea-2bff 2e00-a63f a800-ab2f "
    "ac00-faff fb1d-ff20 ff3b-ff40 ff5b-ffff 1f000-10ffff"
)
# Hebrew, Arabic, kana, ideographs and Hangul. They are letters to ICU and glibc, but not to every libc.
_CASELESS_LETTERS = Chars.listed("5d0-5ea 621-63a 641-64a 3041-3096 30a1-30fa 30fc 4e00-9fa5 ac00-d7a3")
_SIGNS = Chars.listed(
    "a0-a9 ab-b1 b4 b6-b8 bb bf d7 f7 2000-206f 20a0-20a7 20a9-20cf 2190-23ff 2500-2775 3000-3003 1f300-1faff"
)
_DIGITS = Chars.listed("30-39")
_OTHER_DIGITS = Chars.listed(
    "660-669 6f0-6f9 7c0-7c9 966-96f 9e6-9ef a66-a6f ae6-aef b66-b6f be6-bef c66-c6f ce6-cef d66-d6f de6-def e50-e59 "
    "ed0-ed9 f20-f33 1040-1c7f a620-abff ff10-ff19 10000-1efff 1fbf0-1fbf9"
)
_OTHER_SPACES = Chars.listed("85 a0 1680 180e 2000-200b 2028-2029 202f 205f-2060 3000 feff")


class Ctype(Enum):
    """A `Ctype` is the kind of library that classifies a collation's characters and changes their case."""

    ASCII = auto()
    LIBC = auto()
    ICU = auto()
    BUILTIN = auto()

    @classmethod
    def of(cls, collation: Collation | None) -> "Ctype":
        if collation is None:
            raise Declined("Collation", "none")
        if collation.provider == "i":
            return cls.ICU
        if collation.ctype in ("C", "POSIX"):
            return cls.ASCII
        return cls.LIBC if collation.provider == "c" else cls.BUILTIN


def has_dotless_i(collation: Collation) -> bool:
    return collation.ctype.lower().startswith(_DOTLESS_I)


def named_class(name: str, ctype: Ctype) -> tuple[Chars, Chars] | None:
    """Return the sure members of a class such as [:alpha:], and the characters whose membership is in doubt."""
    letters = LETTERS if ctype is Ctype.LIBC else LETTERS | _CASELESS_LETTERS
    undecided = ~(ASCII | letters | _SIGNS)
    marks = Chars.listed("21-7e") - LETTERS - _DIGITS
    classes = {
        "digit": (_DIGITS, _OTHER_DIGITS),
        "alpha": (letters, undecided),
        "alnum": (letters | _DIGITS, undecided),
        "word": (letters | _DIGITS | Chars.of("_"), undecided),
        "space": (Chars.listed("9-d 1c-20" if ctype is Ctype.ICU else "9-d 20"), _OTHER_SPACES),
        "upper": (Chars.listed("41-5a"), ~ASCII),
        "lower": (Chars.listed("61-7a"), ~ASCII),
        "print": (Chars.listed("20-7e"), ~ASCII),
        "graph": (Chars.listed("21-7e"), ~ASCII),
        "punct": (marks - Chars.of("$+<=>^`|~") if ctype is Ctype.ICU else marks, ~ASCII),
        "blank": (Chars.of(" \t"), Chars()),
        "xdigit": (Chars.listed("30-39 41-46 61-66"), Chars()),
        "ascii": (ASCII, Chars()),
    }
    if name not in classes or (ctype is Ctype.BUILTIN and name in ("punct", "print", "graph")):
        return None
    members, doubt = classes[name]
    return (members & ASCII, Chars()) if ctype is Ctype.ASCII else (members, doubt)


def is_ascii(text: str) -> str:
    return f"strlen({text}) = length({text})"
