"""This module keeps users' code out of the statements that the scan endpoint has PostgreSQL evaluate.

Those run as pgmoor_nobody on a connection of pgmoor's own role, so any code that they reach could take that role back.
postgres_fdw sends only built-in, immutable functions. But one of those runs users' code, and whoever has the endpoint's
password, which is in every dump, could send anything.
"""

import re
from functools import partial
from itertools import pairwise

from pgmoor.catalog.pool import Connection, rows
from pgmoor.errors import SqlError, SqlState
from pgmoor.offloading import offload
from pgmoor.scan import remote
from pgmoor.sql.brackets import BRACKETS, closing, split_before
from pgmoor.sql.edits import Edit, apply
from pgmoor.sql.lexer import Kind, Token, tokenize

# The two that are named are immutable, but only some of their calls are harmless.
_UNSAFE_SQL = """
SELECT proname FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace GROUP BY proname
HAVING NOT bool_or(provolatile = 'i') OR proname IN ('satisfies_hash_partition', 'ts_rewrite')"""
# A partition key never changes.
_PLAIN_KEY_SQL = "SELECT 1 FROM pg_partitioned_table WHERE partrelid::int8 = %s::numeric AND partexprs IS NULL"
_ALIAS = re.compile(r"[rs][0-9]+")
_unsafe: dict[int, frozenset[str]] = {}  # by server version


async def screened(connection: Connection, sql: str) -> str:
    """Return the same statement or condition, if it can reach nothing but PostgreSQL's own immutable functions.

    Its tables' aliases get a prefix that no user's schema can have, so that `r1.v1` can only be a column.
    """
    version = connection.info.server_version
    if version not in _unsafe:
        _unsafe[version] = frozenset(name for (name,) in await rows(connection, _UNSAFE_SQL))
    prefixed, suspects = await offload(len(sql), partial(_survey, sql, _unsafe[version]))
    for function, arguments in suspects:
        if not await _is_harmless(connection, function, arguments):
            message = f"function {function} cannot be applied in a scan of an attached table"
            hint = "Apply it outside a subquery that ends with OFFSET 0."
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint)
    return prefixed


def _survey(sql: str, unsafe: frozenset[str]) -> tuple[str, list[tuple[str, list[list[Token]]]]]:
    """Return the text with its aliases prefixed, and each unsafe name in it with its arguments."""
    tokens = list(tokenize(sql))
    suspects = []
    for index, (before, token) in enumerate(pairwise([Token(Kind.SYMBOL, "", 0, 0), *tokens])):
        if _hides_something(before, token):
            raise remote.unsupported()
        if token.is_name and token.value in unsafe and before.key != "::":
            suspects.append((token.value, _arguments(tokens[index + 1 :])))
    edits = [Edit(token.start, token.start, "pg_") for token in tokens if _ALIAS.fullmatch(token.key)]
    return apply(sql, edits), suspects


async def _is_harmless(connection: Connection, function: str, arguments: list[list[Token]]) -> bool:
    """ts_rewrite with two arguments runs a query, and satisfies_hash_partition evaluates a table's key expressions."""
    if function == "ts_rewrite":
        return len(arguments) == 3
    if function == "satisfies_hash_partition" and arguments:
        match arguments[0]:
            case [Token(kind=Kind.NUMBER, value=table), Token(key="::"), Token(key="oid")] if table.isdecimal():
                return bool(await rows(connection, _PLAIN_KEY_SQL, table))
    return False


def _arguments(tokens: list[Token]) -> list[list[Token]]:
    """Split a call's arguments, given the tokens after the function's name. There are none if it is no call."""
    end = closing(tokens, 0, BRACKETS)
    if end == len(tokens) or (tokens[0].key, tokens[end].key) != ("(", ")"):
        return []
    return split_before(tokens[1:end], (",",))


def _hides_something(before: Token, token: Token) -> bool:
    """Detect a second statement, a name in a user's schema, or quoting that PostgreSQL reads unlike our lexer."""
    if token.key == ".":
        return before.key != "pg_catalog" and not _ALIAS.fullmatch(before.key)
    if token.kind is Kind.STRING:
        return before.kind is Kind.STRING
    return token.key == ";" or token.kind is Kind.BACKTICK or (before.key, token.key) == ("u", "&")
