"""Where one statement ends and the next begins."""

from dataclasses import dataclass
from functools import cached_property

from pgmoor.sql.lexer import Token, tokenize
from pgmoor.sql.references import Reference, table_references


@dataclass(frozen=True)
class Statement:
    """One statement of a script. Its tokens' offsets count from the start of the script."""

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
    def text(self) -> str:
        return self.script[self.start : self.tokens[-1].end]

    @property
    def padded(self) -> str:
        """With spaces in place of what came before, which keep an error's position true."""
        return " " * self.start + self.text

    def begins(self, *keywords: str) -> bool:
        return self.keys[: len(keywords)] == keywords


def split(script: str, standard_strings: bool = True) -> list[Statement]:
    """A semicolon ends a statement, unless inside parentheses (CREATE RULE) or a BEGIN ATOMIC body."""
    statements: list[Statement] = []
    tokens: list[Token] = []
    parentheses = blocks = 0
    for token in tokenize(script, standard_strings):
        key = token.key
        if key == ";" and parentheses <= 0 and not blocks:
            if tokens:
                statements.append(Statement(script, tokens))
            tokens, parentheses = [], 0
            continue
        if key == "(" or key == ")":
            parentheses += 1 if key == "(" else -1
        elif key == "atomic" and tokens and tokens[0].key == "create" and tokens[-1].key == "begin":
            blocks += 1
        elif blocks and key in ("case", "end") and tokens[-1].key not in ("as", "."):
            blocks += 1 if key == "case" else -1
        tokens.append(token)
    return [*statements, Statement(script, tokens)] if tokens else statements
