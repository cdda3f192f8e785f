"""This module matches the parentheses and square brackets among a statement's tokens."""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import pairwise

from pgmoor.sql.lexer import Token

PARENTHESES = {"(": 1, ")": -1}  # how each symbol changes the depth
BRACKETS = PARENTHESES | {"[": 1, "]": -1}


def outermost(tokens: Sequence[Token], start: int = 0, nesting: Mapping[str, int] = PARENTHESES) -> Iterator[int]:
    """Yield the index of each token, from `start` on, after which every opened bracket is closed again."""
    depth = 0
    for index in range(start, len(tokens)):
        depth += nesting.get(tokens[index].key, 0)
        if depth == 0:
            yield index


def closing(tokens: Sequence[Token], opening: int, nesting: Mapping[str, int] = PARENTHESES) -> int:
    """Return the index of the bracket that closes the one at `opening`, or the number of tokens if none does."""
    return next(outermost(tokens, opening, nesting), len(tokens))


def split_before(tokens: list[Token], keys: Container[str]) -> list[list[Token]]:
    """Cut the tokens before each of these keywords or symbols that stands outside all brackets."""
    cuts = [index for index in outermost(tokens, 0, BRACKETS) if tokens[index].key in keys]
    return [tokens[start:end] for start, end in pairwise([0, *cuts, len(tokens)])]
