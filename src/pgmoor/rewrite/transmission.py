"""This module tells, from tokens alone, whether an expression has the same value while postgres_fdw evaluates it.

postgres_fdw computes its parameters with search_path = pg_catalog, and in output styles of its own. Whatever is not
known to ignore those settings is taken to depend on them.
"""

from collections.abc import Sequence
from itertools import pairwise

from pgmoor.rewrite.comparisons import VALUE_FUNCTIONS, calls
from pgmoor.sql.lexer import Kind, Token, tokenize

# These are stable only by the clock, the time zone or a setting that they name.
STEADY_FUNCTIONS = frozenset(
    {"now", "transaction_timestamp", "statement_timestamp", "current_setting", "current_database", "age", "timezone"}
    | {"date_trunc", "date_part", "extract", "date_add", "date_subtract", "make_timestamptz", "date", "timestamp"}
    | {"timestamptz", "to_char", "to_date", "to_timestamp"}
)
_READ_ALIKE = frozenset(
    {"smallint", "int", "integer", "bigint", "int2", "int4", "int8", "numeric", "decimal", "real", "double", "float"}
    | {"float4", "float8", "bool", "boolean", "uuid", "date", "time", "timestamp", "timestamptz"}
)
_STRINGS = frozenset({"text", "varchar", "name"})
_ONLY_TEXT = frozenset(
    {"current_setting", "current_database", "coalesce", "nullif", "cast", "as", "true", "false", *_STRINGS}
    | {name for name in VALUE_FUNCTIONS if "date" not in name and "time" not in name}
)


def ignores_settings(operand: Sequence[Token], gives_text: bool = False) -> bool:
    """Judge the operand's own syntax, but not the functions that it calls. With `gives_text`, it is cast to text."""
    prints = gives_text
    for at, token in enumerate(operand):
        following = operand[at + 1 : at + 4]
        if token.key == "current_schema" or (token.value == "current_setting" and not _names_custom(following)):
            return False
        is_cast = token.key in ("::", "as") and operand[at - 1].kind is not Kind.STRING  # the parser reads a literal
        if is_cast and following and following[0].key not in _READ_ALIKE | _STRINGS:
            return False
        prints |= token.key == "||" or (is_cast and any(each.key in _STRINGS for each in following[:1]))
    return not prints or all(token.kind in (Kind.STRING, Kind.SYMBOL) or token.key in _ONLY_TEXT for token in operand)


def body_ignores_settings(body: str, gives_text: bool) -> bool:
    """Judge a SQL or PL/pgSQL function. It passes if it returns one expression of constants and steady functions."""
    tokens = [token for token in tokenize(body) if token.key != ";"]
    keys = [token.key for token in tokens]
    if keys[:2] == ["begin", "return"] and keys[-1] == "end":
        operand = tokens[2:-1]
    elif keys[:1] in (["select"], ["return"]):
        operand = tokens[1:]
    else:
        return False
    types = {name.key for cast, name in pairwise(operand) if cast.key in ("::", "as")}
    if not types <= {"interval", *_READ_ALIKE, *_STRINGS}:  # a body is parsed under those settings too
        return False
    called = calls(operand)
    return called is not None and called <= STEADY_FUNCTIONS and ignores_settings(operand, gives_text)


def _names_custom(arguments: Sequence[Token]) -> bool:
    """An application's own settings have a dot in their names."""
    if len(arguments) < 3 or arguments[1].kind is not Kind.STRING:
        return False
    return "." in arguments[1].value
