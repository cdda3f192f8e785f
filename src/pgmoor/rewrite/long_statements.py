"""Long or deeply nested SQL is read away from the event loop, and only skimmed if it is past the limits."""

from collections.abc import Container, Iterator

from pgmoor.commands import credentials, dispatch
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.lexer import Kind, Token, tokenize
from pgmoor.sql.reader import clip
from pgmoor.sql.statements import Statement

_WINDOW, _OVERLAP = 10_000, 16  # tokens


def require_relayable(script: str, standard_strings: bool, aliases: Container[str], excess: str) -> None:
    """PostgreSQL can take a script that is past the limits, unless it might misread an alias or log a secret."""
    for window, opens in windows(script, standard_strings):
        credentials.refuse_strays(window)
        needy = (t for t in window.tokens if t.is_name and (t.kind is Kind.BACKTICK or clip(t.value) in aliases))
        token = window.tokens[0] if opens and dispatch.is_own(window) else next(needy, None)
        if token:
            message = f"SQL that has {excess} cannot use aliases, backticks or pgmoor's own statements"
            hint = "Send it in smaller parts, pass its data as parameters or by COPY, or use the tables' real names."
            raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, hint, position=token.start + 1)


def windows(script: str, standard_strings: bool) -> Iterator[tuple[Statement, bool]]:
    """Yield overlapping stretches of tokens, and whether each opens a statement."""
    tokens: list[Token] = []
    opens = True
    for token in tokenize(script, standard_strings):
        if token.key != ";":
            tokens.append(token)
        if tokens and (token.key == ";" or len(tokens) == _WINDOW):
            yield Statement(script, tokens), opens
            opens = token.key == ";"
            tokens = [] if opens else tokens[-_OVERLAP:]
    if tokens:
        yield Statement(script, tokens), opens
