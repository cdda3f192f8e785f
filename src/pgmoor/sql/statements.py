"""This module finds where one statement ends and the next begins."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile

from pgmoor.heap import Bulky
from pgmoor.offloading import SLICE
from pgmoor.sql.brackets import BRACKETS, PARENTHESES
from pgmoor.sql.lexer import Token, tokenize
from pgmoor.sql.references import Reference, table_references

MAX_TOKENS = 1_000_000  # in a script; each takes about TOKEN_BYTES
TOKEN_BYTES = 250
MAX_DEPTH = 1000  # of parentheses and brackets


class Excessive(Exception):
    """A script is past a limit. Its text completes "SQL that has ..."."""


@dataclass(frozen=True)
class Statement:
    """A `Statement` is one statement of a script. Its tokens' offsets count from the start of the script."""

    script: str
    tokens: list[Token]  # never empty; without the semicolon

    @property
    def start(self) -> int:
        return self.tokens[0].start

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple([token.key for token in self.tokens])

    @cached_property
    def tables(self) -> list[Reference]:
        return list(table_references(self.tokens))

    @property
    def end(self) -> int:
        return self.tokens[-1].end

    @property
    def text(self) -> str:
        return self.script[self.start : self.end]

    @property
    def padded(self) -> str:
        """Return the text after spaces in place of what came before it, which keep an error's position true."""
        return " " * self.start + self.text

    def begins(self, *keywords: str) -> bool:
        return self.keys[: len(keywords)] == keywords

    def outline(self) -> "Statement":
        """Return it with only its first and last token, which are enough to find its text."""
        return Statement(self.script, [self.tokens[0], self.tokens[-1]])

    def relexed(self, standard_strings: bool) -> "Statement":
        """Undo `outline`."""
        end = self.end
        tokens = takewhile(lambda token: token.end <= end, tokenize(self.script, standard_strings, self.start))
        return Statement(self.script, Bulky(tokens))


def split(script: str, standard_strings: bool = True, limited: bool = False) -> list[Statement]:
    """A semicolon ends a statement, unless inside parentheses (CREATE RULE) or a BEGIN ATOMIC body."""
    listing = Bulky if len(script) > SLICE else list
    statements: list[Statement] = listing()
    tokens: list[Token] = listing()
    parentheses = blocks = 0
    stream = tokenize(script, standard_strings)
    if limited and len(script) > MAX_DEPTH:
        stream = _within_limits(stream)
    for token in stream:
        key = token.key
        if key == ";" and parentheses <= 0 and not blocks:
            if tokens:
                statements.append(Statement(script, tokens))
            tokens, parentheses = listing(), 0
            continue
        if key in PARENTHESES:
            parentheses += PARENTHESES[key]
        elif key == "atomic" and tokens and tokens[0].key == "create" and tokens[-1].key == "begin":
            blocks += 1
        elif blocks and key in ("case", "end") and tokens[-1].key not in ("as", "."):
            blocks += 1 if key == "case" else -1
        tokens.append(token)
    if tokens:
        statements.append(Statement(script, tokens))
    return statements


def _within_limits(tokens: Iterator[Token]) -> Iterator[Token]:
    depth = 0
    for token in islice(tokens, MAX_TOKENS):
        if token.key in BRACKETS:
            depth = max(depth + BRACKETS[token.key], 0)
            if depth > MAX_DEPTH:
                raise Excessive(f"more than {MAX_DEPTH:,} levels of nesting")
        yield token
    if next(tokens, None):
        raise Excessive(f"more than {MAX_TOKENS:,} tokens")
