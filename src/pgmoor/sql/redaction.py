"""This module shows a statement without its literals."""

from pgmoor.sql.lexer import Kind, Token, tokenize


def redacted(sql: str, standard_strings: bool, most: int) -> str:
    """Return so many of the statement's characters, without comments, and with a question mark for each literal."""
    pieces: list[str] = []
    last: Token | None = None
    for token in tokenize(sql[:most], standard_strings):
        touches = last is not None and last.end == token.start
        if token.kind is Kind.SYMBOL and (len(token.key) > 2 or token.key[0] in "'\""):  # it was cut short
            break
        if last and touches and pieces[-1].endswith("?") and token.kind in (Kind.WORD, Kind.NUMBER):
            pieces.append("?")  # the lexer cuts up 0x1F and 1_000
        else:
            text = "?" if token.kind in (Kind.STRING, Kind.NUMBER) else sql[token.start : token.end]
            pieces.append(text if touches or not last else f" {text}")
        last = token
    return "".join(pieces)
