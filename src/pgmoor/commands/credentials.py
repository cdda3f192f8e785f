"""This module reads connection parameters in statements. Any token here may be a secret, so no error quotes one."""

import re

from pgmoor.catalog.secrets import Options
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.lexer import Kind, Token
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement


def read_options(reader: TokenReader) -> Options:
    """Read `key = 'value'` up to a closing parenthesis or the end. Commas are optional."""
    options: dict[str, str] = {}
    while (token := reader.peek()) and token.key != ")":
        key = reader.name("a parameter's name").lower()
        reader.expect("=")
        if key in options:
            message = "a connection parameter is given twice"
            raise SqlError(SqlState.SYNTAX_ERROR, message, reader.usage, position=token.start + 1)
        bare = reader.at("true") or reader.at("false")
        options[key] = reader.name() if bare else reader.string("a value, in single quotes")
        reader.accept(",")
    return options


def read_connection(reader: TokenReader) -> Options:
    """Read an optional `CONNECTION = (...)`."""
    if not reader.accept("connection"):
        return {}
    reader.expect("=", "(")
    options = read_options(reader)
    reader.expect(")")
    return options


def refuse_strays(statement: Statement) -> None:
    """Keep a mistyped ATTACH TABLE, COPY or CREATE CONNECTION from PostgreSQL, which would log it, secrets and all.

    Neither `'text' CONNECTION =` nor `STORAGE_TYPE = 'text' name =` occurs in any statement of PostgreSQL's.
    """
    tokens = statement.tokens
    for index, token in enumerate(tokens):
        if token.kind is Kind.STRING:
            before = [each.key for each in tokens[max(index - 2, 0) : index]]
            after = [each.key for each in tokens[index + 1 : index + 3]]
            if (
                after in (["connection", "="], ["connection", "("])
                or (before == ["storage_type", "="] and after[1:] == ["="] and tokens[index + 1].is_name)
                or (before[-1:] == ["to"] and "(" in after and _has_connection(tokens[index + 1 :]))
            ):
                message = "syntax error: connection parameters outside ATTACH TABLE, COPY or CREATE CONNECTION"
                hint = "Check the first words of the statement, and the semicolon before it."
                raise SqlError(SqlState.SYNTAX_ERROR, message, hint, position=statement.start + 1)


def _has_connection(tokens: list[Token]) -> bool:
    """Return whether the options of a COPY include `CONNECTION [=] (name =`."""
    return bool(re.search(r"[(,] connection (= )?\( \w* = ", " ".join(token.key for token in tokens)))
