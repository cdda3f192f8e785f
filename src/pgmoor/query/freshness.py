"""Statements that tell whether a kept analysis still says what PostgreSQL's parser would say now.

PostgreSQL renews a prepared statement when an object that it uses changes. It does not when a new object takes over a
name, or when a type, a label or a collation is renamed. And the parser sees the newest catalog, whereas a query of the
catalog sees the transaction's snapshot.
"""

from pgmoor.sql.lexer import tokenize
from pgmoor.sql.reader import clip

_IS_ANY = "OPERATOR(pg_catalog.=) ANY"
_USER_MADE = "OPERATOR(pg_catalog.>=) 16384::pg_catalog.oid"


def _digest(rows: str) -> str:
    return f"(SELECT pg_catalog.sum(pg_catalog.hashtextextended(entry::pg_catalog.text, 0)) FROM ({rows}) entry)"


# What the names $1 can mean. to_regclass and its kin go by the search_path and the newest catalog, as the parser does.
_MEANINGS = f"""
SELECT name, pg_catalog.to_regclass(name)::pg_catalog.oid, pg_catalog.to_regtype(name)::pg_catalog.oid,
       pg_catalog.to_regcollation(name)::pg_catalog.oid
FROM pg_catalog.unnest($1::pg_catalog.name[]) bare, pg_catalog.quote_ident(bare) name
UNION ALL
SELECT proname, oid, pronamespace, NULL FROM pg_catalog.pg_proc
WHERE proname {_IS_ANY} ($1::pg_catalog.name[]) AND oid {_USER_MADE}
UNION ALL
SELECT NULL, oid, NULL, NULL FROM pg_catalog.pg_cast WHERE oid {_USER_MADE}"""


def _versions(catalog: str, key: str, parameter: int) -> str:
    """A catalog row gets a new xmin whenever DDL changes it."""
    return (
        f"SELECT '{catalog}', {key}, xmin::pg_catalog.text FROM pg_catalog.{catalog} "
        f"WHERE {key} {_IS_ANY} (${parameter}::pg_catalog.oid[]) AND {key} {_USER_MADE}"
    )


def _type_versions(types: int, collations: int) -> list[str]:
    return [
        _versions("pg_type", "oid", types),
        _versions("pg_enum", "enumtypid", types),
        _versions("pg_collation", "oid", collations),
    ]


# Two values: one changes with what the names $1 mean, and the other with the types $2 and the collations $3.
FINGERPRINT_SQL = f"SELECT {_digest(_MEANINGS)}, {_digest(' UNION ALL '.join(_type_versions(2, 3)))}"

# A row for each catalog row behind the types $1, functions $2, operators $3, collations $4 and tables $5.
VERSIONS_SQL = " UNION ALL ".join(
    [
        *_type_versions(1, 4),
        _versions("pg_proc", "oid", 2),
        _versions("pg_operator", "oid", 3),
        _versions("pg_class", "oid", 5),
        _versions("pg_attribute", "attrelid", 5),
        _versions("pg_inherits", "inhparent", 5),
    ]
)


def names_in(sql: str, standard_strings: bool) -> str:
    """An array of every word that may be a name."""
    names = {clip(token.value) for token in tokenize(sql, standard_strings) if token.is_name}
    quoted = ('"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"' for name in sorted(names))
    return "{" + ",".join(quoted) + "}"
