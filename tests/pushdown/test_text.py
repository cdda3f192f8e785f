"""Regular expressions and the case of letters, against PostgreSQL under libc, ICU and "C".

Set PGMOOR_FUZZ to a number to try that many more random patterns.
"""

import os
import random
import re
import sys
from contextlib import suppress

import psycopg
import pytest
from support.lake import duck

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Declined
from pgmoor.query.objects import Collation, builtin_routine
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.literals import literal
from pgmoor.translate.rules import RULES
from pgmoor.translate.rules.base import Site
from pgmoor.translate.rules.text.casing import Recased
from pgmoor.translate.values import Context, Environment, Value

TEXT = ir.Ty.of(pg.TEXT)
LIBC = Collation(100, "default", '"default"', "c", "en_US.UTF-8", "en_US.UTF-8", True)
ICU = Collation(1, "und-x-icu", '"und-x-icu"', "i", "und", "und", True)
C = Collation(950, "C", '"C"', "c", "C", "C", True)
EVERYDAY = [
    r"^https?://(?:www\.)?([^/]+)/.*$",
    r"^https://[^/]+/([a-z]+)/",
    r"\?.*$",
    r"/product/(\d+)",
    r"[?&]utm_source=([^&]*)",
    r"id=(.*?)&",
    r"id=(.*?)(&|$)",
    r"^(.*?)/(.*)$",
    r"(.*)@(.*)",
    r"^.*/([^/]+)$",
    r"\.(jpg|jpeg|png)$",
    r"(\d+)\.(\d+)(?:\.(\d+))?",
    r"((?:\d{1,3}\.){3}\d{1,3})",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"^\s+|\s+$",
    r"[^[:alnum:]]+",
    r"\y(GET|POST)\y",
    r"\mwww\M",
    r'^(\S+) (\S+) \[([^\]]+)\] "(\w+) ([^"]*)"',
    r"([\w.+-]+)@([\w-]+\.[a-z]{2,})",
    r"(?i)(чайник|café)s?",
    r"-?\d+(\.\d+)?",
]
LINES = [
    "",
    "https://www.shop.example/product/123?id=7&utm_source=&x=/a.jpeg",
    "http://www./a/",
    " a.b+c@d-e.org@x.de\n",
    '10.0.0.1234 - [1.2] "GET /CAFÉs id=5" ЧАЙНИК',
    "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11 -1.5",
]


class Engines:
    def __init__(self, connection):
        self.pg = connection
        self.duck = duck().cursor()

    def load(self, texts):
        self.texts = texts
        self.duck.execute(
            "CREATE OR REPLACE TEMP TABLE texts AS SELECT unnest($1) t, unnest(range(len($1))) n", [texts]
        )

    def translate(self, name, collation, *constants):
        """Give DuckDB's SQL of a call on `t`. A set comes as a list."""
        args = [Value("t", TEXT), *(literal(text, TEXT) for text in constants)]
        call = ir.Call(TEXT, builtin_routine(name, *["text"] * len(args)), (), collation)
        rule = RULES[call.routine.signature]
        sql = rule.apply(Site(Context(Environment()), call, args)).sql
        return f"coalesce({sql.removeprefix('unnest')}, [])" if rule.expands else sql

    def compare(self, name, collation, *constants):
        """Say on how many texts DuckDB gave an answer."""
        sql = self.translate(name, collation, *constants)
        tried = re.sub(r"error\('[^']*'\)", "CASE WHEN CAST('row ' || n AS BOOLEAN) THEN NULL END", sql)
        actual = self.duck.execute(f"SELECT TRY([{tried}]) FROM texts ORDER BY n" if tried != sql else
                                   f"SELECT [{sql}] FROM texts ORDER BY n").fetchall()  # fmt: skip
        call = f"pg_catalog.{name}({', '.join([f't COLLATE {collation.sql}', *map(duck_literal, constants)])})"
        if name in ("regexp_matches", "regexp_split_to_table"):
            call = f"ARRAY(SELECT to_json(m) FROM {call} m)"
        cursor = psycopg.RawCursor(self.pg)
        query = f"SELECT json_agg({call} ORDER BY n) FROM unnest($1::text[]) WITH ORDINALITY u(t, n)"
        (expected,) = cursor.execute(query, [self.texts]).fetchone()
        for text, (ours,), theirs in zip(self.texts, actual, expected, strict=True):
            assert ours in (None, [theirs]), f"{call} on {text!r}"
        return sum(ours is not None for (ours,) in actual)


@pytest.fixture(scope="module")
def engines(libc_url):
    with psycopg.connect(libc_url, autocommit=True, prepare_threshold=None) as connection:
        yield Engines(connection)


def test_everyday_patterns_are_taken(engines):
    engines.load(LINES)
    for pattern in EVERYDAY:
        assert engines.compare("regexp_match", LIBC, pattern) >= len(LINES) - 1
        assert engines.compare("regexp_replace", ICU, pattern, r"<\2\&\1\\\x>", "g") >= len(LINES) - 1


@pytest.mark.parametrize(
    "pattern",
    [
        *("a|ab", "a?(ab)?", "(a|ab)(c|bcd)?", "a+b*?", "a*?b+", "(a+)+", "(a*)*", "(a|b)*", "(a|ab)(b?c)"),
        *(r"(a)\1", "a(?=b)", "(?<=a)b", "(?x)a", "***=a", "[[.a.]]", "a{256}", "a{2,1}", "(a", "a)", "[a", "a**"),
        *("[b-a]", "[a-c-e]", r"[\d-x]", "\\", r"\q", "^*", "((a{200}){200}){200}"),
    ],
)
def test_other_patterns_are_declined(engines, pattern):
    with pytest.raises(Declined):
        engines.translate("regexp_match", C, pattern)


def random_pattern(draw, depth=0):
    def item():
        kind = draw.random()
        if kind < 0.1:
            return draw.choice(["^", "$", "$", r"\y", r"\m", r"\M"])
        if kind < 0.4 and depth < 2:
            atom = f"({draw.choice(['', '', '?:'])}{random_pattern(draw, depth + 1)})"
        else:
            atom = draw.choice(
                [*"aaabbb/..éK", "[ab]", "[^a]", "[^/]", "[a-é]", "[]a-]", r"\w", r"\W", r"\d", r"[\s/]"]
            )
        return atom + draw.choice([*[""] * 9, *"**++??", "*?", "+?", "??", "{2}", "{1,2}", "{0,2}?", "{2,}"])

    branches = draw.choice([1, 1, 1, 1, 2, 3] if depth else [1] * 9 + [2])
    return "|".join("".join(item() for _ in range(draw.randint(1 - (branches > 2), 3))) for _ in range(branches))


def test_random_patterns(engines):
    count = 150 + int(os.environ.get("PGMOOR_FUZZ", 0))
    draw = random.Random(count)
    alphabets = ["ab", "ab", "ab/", "aab/1 \nAéÉk\u212a"]
    engines.load(["".join(draw.choices(draw.choice(alphabets), k=draw.randrange(9))) for _ in range(120)] + [None])
    taken = 0
    for _ in range(count):
        pattern, flags = random_pattern(draw), draw.choice(["", "", "i"])
        other = draw.choice(
            [
                ("substring", pattern),
                ("regexp_count", pattern),
                ("regexp_instr", pattern),
                ("regexp_like", pattern, flags),
                ("regexp_substr", pattern),
                ("regexp_replace", pattern, r"<\2|\&>", flags + draw.choice(["", "g"])),
                ("regexp_matches", pattern, flags + draw.choice(["", "g"])),
                ("regexp_split_to_array", pattern, flags),
            ]
        )
        for name, *constants in (("regexp_match", pattern, flags), other):
            try:
                taken += bool(engines.compare(name, draw.choice([C, C, LIBC, ICU]), *constants))
            except Declined:
                continue
    assert taken > count * 0.7


def test_random_syntax(engines):
    """What PostgreSQL refuses is declined, and the rest is read as it reads it."""
    count = 600 + 10 * int(os.environ.get("PGMOOR_FUZZ", 0))
    draw = random.Random(count)
    signs = "ab-^]\\{}1,.:["
    engines.load(["".join(draw.choices(signs, k=draw.randrange(5))) for _ in range(60)])
    for _ in range(count):
        pattern = "".join(draw.choices([*signs, *"[[]]()|*?+$dwx", ".*", "[:alpha:]"], k=draw.randint(1, 7)))
        with suppress(Declined):
            engines.compare("regexp_replace", C, pattern, draw.choice(["", "<>"]))


@pytest.mark.parametrize("collation", [LIBC, ICU, C], ids=lambda collation: collation.name)
def test_every_character(engines, collation):
    """Whatever no gamble excludes has the case and the classes that PostgreSQL gives it."""
    codes = [
        *range(1, 0x3100),
        *range(0x3100, 0xD800, 97),
        *range(0xFB00, 0x10000),
        *range(0x10000, sys.maxunicode, 997),
    ]
    engines.load([chr(code) for code in codes])
    classes = "".join(f"([[:{name}:]])?" for name in ("digit", "space", "blank"))
    for name, *constants in [("upper",), ("lower",), ("regexp_match", classes), ("regexp_like", r"\w")]:
        assert engines.compare(name, collation, *constants) > 2000
    engines.load([chr(code) for code in range(1, 0x600)])
    for name in ("alpha", "upper", "lower", "punct", "print", "graph", "xdigit", "ascii"):
        assert engines.compare("regexp_like", collation, f"[[:{name}:]]") > 100
    for letters in ("a-z", "à-ÿ", "ı-ň", "ſ", "Α-Ρ", "ς", "а-џ", "µß"):
        assert engines.compare("regexp_like", collation, f"[{letters}]", "i") == len(engines.texts)


@pytest.mark.parametrize("collation", [LIBC, ICU, C], ids=lambda collation: collation.name)
def test_case_in_words(engines, collation):
    usual = ["", "Straße İzmir ılık", "ΣΟΦΊΑ οδός", "jean-luc  ČAPEK", "чайник ЁЖ", "Tiếng VIỆT", None]
    engines.load(usual)
    for name in ("upper", "lower"):
        assert engines.compare(name, collation) == len(usual)
    engines.load([*usual, "ΟΔΟΣ", "ΑΣ Σ ΑΣΑ", "ßa ΐ", "ǅ ẞ ﬁ", "o'neil 1st a.b x_y", "東京 tower 🙂x", "İİ µ ÿ ſ"])
    for name in ("upper", "lower"):
        engines.compare(name, collation)


@pytest.mark.parametrize(("name", "collation"), [("lower", LIBC), ("upper", LIBC), ("lower", ICU)])
def test_rare_letters_never_become_steady_ones_in_just_one_engine(engines, name, collation):
    value = Recased.of(Context(Environment()), name, Value("t", TEXT), collation)
    text = "".join(map(chr, [*range(1, 0x2E00), *range(0xA640, 0xAC00), *range(0xFB00, 0x11000)]))
    (ours,) = engines.duck.execute(f"SELECT {value.unchecked} FROM (SELECT $1 t)", [text]).fetchone()
    (theirs,) = engines.pg.execute(f"SELECT {name}(%s COLLATE {collation.sql})", [text]).fetchone()
    differing = {char for pair in zip(ours, theirs, strict=True) if len(set(pair)) > 1 for char in pair}
    assert not [char for char in differing if ord(char) in value.steady]
