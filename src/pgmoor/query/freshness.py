"""These statements tell whether a kept analysis still says what PostgreSQL's parser would say now.

PostgreSQL renews a prepared statement when an object that it uses changes. It does not when a new object takes over a
name, or when a type, a label or a collation is renamed. And the parser sees the newest catalog, whereas a query of the
catalog sees the transaction's snapshot.
"""

from collections.abc import Sequence

from pgmoor.query.datums import array_item
from pgmoor.sql.lexer import tokenize
from pgmoor.sql.reader import clip

Row = tuple[str | None, ...]

_IS_ANY = "OPERATOR(pg_catalog.=) ANY"
_IS_OWN = ", (pg_catalog.age(xmin) OPERATOR(pg_catalog.<=) 0)::pg_catalog.int4"
_USER_MADE = "OPERATOR(pg_catalog.>=) 16384::pg_catalog.oid"


def _array(parameter: int, element: str) -> str:
    """Inside a subquery the planner cannot see the value, so it soon keeps one plan. Planning is most of the cost."""
    return f"((SELECT ${parameter}::pg_catalog.{element}[])::pg_catalog.{element}[])"


def _digest(rows: str) -> str:
    return f"(SELECT pg_catalog.sum(pg_catalog.hashtextextended(entry::pg_catalog.text, 0)) FROM ({rows}) entry)"


# What the names $1 can mean. to_regclass and its kin go by the search_path and the newest catalog, as the parser does.
_MEANINGS = f"""
SELECT name, pg_catalog.to_regclass(name)::pg_catalog.oid, pg_catalog.to_regtype(name)::pg_catalog.oid,
       pg_catalog.to_regcollation(name)::pg_catalog.oid
FROM pg_catalog.unnest{_array(1, "name")} bare, pg_catalog.quote_ident(bare) name
UNION ALL
SELECT proname, oid, pronamespace, xmin::pg_catalog.text::pg_catalog.oid FROM pg_catalog.pg_proc
WHERE proname {_IS_ANY} {_array(1, "name")} AND oid {_USER_MADE}
UNION ALL
SELECT NULL, oid, NULL, NULL FROM pg_catalog.pg_cast WHERE oid {_USER_MADE}"""


def _versions(catalog: str, key: str, parameter: int, part: str = "0", more: str = "") -> str:
    """A catalog row gets a new xmin whenever DDL changes it. `part` tells apart the rows that share a key."""
    return (
        f"SELECT pg_catalog.concat_ws(' ', '{catalog}', {key}, {part}), xmin::pg_catalog.text{more} "
        f"FROM pg_catalog.{catalog} "
        f"WHERE {key} {_IS_ANY} {_array(parameter, 'oid')} AND {key} {_USER_MADE}"
    )


def _field_versions(parameter: int, more: str = "") -> str:
    """List the versions of the fields of composite types, as `_versions` would."""
    types = f"oid {_IS_ANY} {_array(parameter, 'oid')} AND oid {_USER_MADE}"
    return (
        f"SELECT pg_catalog.concat_ws(' ', 'field', attrelid, attnum), xmin::pg_catalog.text{more} "
        "FROM pg_catalog.pg_attribute "
        f"WHERE attrelid {_IS_ANY} (ARRAY(SELECT typrelid FROM pg_catalog.pg_type WHERE {types}))"
    )


_TYPE_VERSIONS = " UNION ALL ".join(
    [
        _versions("pg_type", "oid", 2),
        _versions("pg_enum", "enumtypid", 2, "oid"),
        _field_versions(2),
        _versions("pg_collation", "oid", 3),
    ]
)
# Two values: one changes with what the names $1 mean, and the other with the types $2 and the collations $3.
FINGERPRINT_SQL = f"SELECT {_digest(_MEANINGS)}, {_digest(_TYPE_VERSIONS)}"

# Each catalog row behind the types $1, functions $2, operators $3, collations $4 and tables $5: which it is, its
# version, and 1 if this transaction wrote it.
VERSIONS_SQL = f"{_field_versions(1, _IS_OWN)} UNION ALL " + " UNION ALL ".join(
    _versions(*place, more=_IS_OWN)
    for place in (
        ("pg_type", "oid", 1, "0"),
        ("pg_enum", "enumtypid", 1, "oid"),
        ("pg_proc", "oid", 2, "0"),
        ("pg_operator", "oid", 3, "0"),
        ("pg_collation", "oid", 4, "0"),
        ("pg_class", "oid", 5, "0"),
        ("pg_attribute", "attrelid", 5, "attnum"),
        ("pg_inherits", "inhparent", 5, "inhrelid"),
    )
)


def is_newest(seen: Sequence[Row], committed: Sequence[Row]) -> bool:
    """Say whether a transaction's answer to VERSIONS_SQL has all that is committed now, or its own changes to that."""
    versions = {row: version for row, version, _ in seen}
    own = {row for row, _, written in seen if written == "1"}
    if len(versions) < len(seen):  # it has changed a row of which it also sees an outdated version
        return False
    return all(row in own or versions.get(row) == version for row, version, _ in committed)


def names_in(sql: str, standard_strings: bool) -> str:
    """Return an array of every word that may be a name."""
    names = {clip(token.value) for token in tokenize(sql, standard_strings) if token.is_name}
    return "{" + ",".join(map(array_item, sorted(names))) + "}"
