"""This module keeps PostgreSQL's planner from computing with the parameters of a statement that postgres_fdw wrote.

A parameter stands for a subquery or another table's column, which the client's own plan evaluates row by row. Given as
a constant, `CASE WHEN x > 0 THEN true ELSE 1 / $1::integer > 0 END` would fail on a zero before any row is read.
"""

import re

from pgmoor.sql.edits import Edit, apply
from pgmoor.sql.lexer import Kind, tokenize

_WORDS = "precision|varying|with|without|time|zone|year|month|day|hour|minute|second|to"
_CAST = re.compile(rf'::(?:"?pg_catalog"?\.)?"?\w+"?(?: (?:{_WORDS})\b|\(\d+(?:,-?\d+)?\)|\[\])*')


def unfolded(sql: str) -> str:
    """Make each parameter a subquery, with its cast. The array of ANY or ALL stays, since a constant one is hashed."""
    tokens = list(tokenize(sql)) if "$" in sql else []
    edits = []
    for index, token in enumerate(tokens):
        if token.kind is Kind.PARAMETER and (cast := _CAST.match(sql, token.end)):
            before = [each.key for each in tokens[max(index - 2, 0) : index]]
            if before not in (["any", "("], ["all", "("]):
                edits.append(Edit(token.start, cast.end(), f"(SELECT {sql[token.start : cast.end()]})"))
    return apply(sql, edits)
