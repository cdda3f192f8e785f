"""Keeps users' code out of the statements that the scan endpoint has PostgreSQL evaluate.

Those run as pgmoor_nobody on a connection of pgmoor's own role, so any code that they reach could take that role back.
postgres_fdw sends only built-in, immutable functions. But one of those runs users' code, and whoever has the endpoint's
password, which is in every dump, could send anything.
"""

import re
from itertools import pairwise

from pgmoor.catalog.connections import Connection, rows
from pgmoor.errors import SqlError, SqlState
from pgmoor.scan import remote
from pgmoor.sql.lexer import Kind, Token, tokenize

# satisfies_hash_partition evaluates a table's partition key, and one form of ts_rewrite runs a query.
_UNSAFE_SQL = """
SELECT proname FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace GROUP BY proname
HAVING NOT bool_or(provolatile = 'i') OR proname IN ('satisfies_hash_partition', 'ts_rewrite')"""
_ALIAS = re.compile(r"[rs][0-9]+")
_unsafe: dict[int, frozenset[str]] = {}  # by server version


async def screened(connection: Connection, sql: str) -> str:
    """The same statement or condition, if it can reach nothing but PostgreSQL's own immutable functions.

    Its tables' aliases get a prefix that no user's schema can have, so that `r1.v1` can only be a column.
    """
    version = connection.info.server_version
    if version not in _unsafe:
        _unsafe[version] = frozenset(name for (name,) in await rows(connection, _UNSAFE_SQL))
    tokens = list(tokenize(sql))
    for before, token in pairwise([Token(Kind.SYMBOL, "", 0, 0), *tokens]):
        if _hides_something(before, token):
            raise remote.unsupported()
        if token.is_name and token.value in _unsafe[version] and before.key != "::":
            message = f"function {token.value} cannot be applied in a scan of an attached table"
            hint = "Apply it outside a subquery that ends with OFFSET 0."
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint)
    pieces, position = [], 0
    for token in tokens:
        if _ALIAS.fullmatch(token.key):
            pieces += [sql[position : token.start], "pg_"]
            position = token.start
    return "".join([*pieces, sql[position:]])


def _hides_something(before: Token, token: Token) -> bool:
    """A second statement, a name in a user's schema, or quoting that PostgreSQL reads otherwise than our lexer."""
    if token.key == ".":
        return before.key != "pg_catalog" and not _ALIAS.fullmatch(before.key)
    if token.kind is Kind.STRING:
        return before.kind is Kind.STRING
    return token.key == ";" or token.kind is Kind.BACKTICK or (before.key, token.key) == ("u", "&")
