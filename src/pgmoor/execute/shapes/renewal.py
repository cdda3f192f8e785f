"""Tells whether a guard that PostgreSQL has renewed still has its old tree, which then need not be logged again.

Each VACUUM or ANALYZE of a table renews the statements that read it.
"""

from collections.abc import Iterable
from typing import NamedTuple

from pgmoor.query.freshness import Row
from pgmoor.query.nodetree import Tree


def _digest(catalog: str, columns: str, condition: str = "true") -> str:
    return (
        f"(SELECT pg_catalog.sum(pg_catalog.hashtextextended(ROW({columns})::pg_catalog.text, 0)) "
        f"FROM pg_catalog.{catalog} entry WHERE oid OPERATOR(pg_catalog.>=) 16384::pg_catalog.oid AND {condition})"
    )


# What the parser goes by, apart from the fingerprint and the objects that are in the tree.
SURROUNDINGS_SQL = "SELECT " + ", ".join(
    [
        "pg_catalog.current_schemas(true)::pg_catalog.text",
        _digest("pg_namespace", "oid, nspname", "NOT pg_catalog.starts_with(nspname::pg_catalog.text, 'pg_')"),
        *(_digest(catalog, "entry.*") for catalog in ("pg_operator", "pg_opclass", "pg_amop", "pg_cast")),
    ]
)


class Grounds(NamedTuple):
    """A tree stays the same while its `Grounds` do."""

    surroundings: list[Row]  # from before the Parse
    objects: list[str]  # the parameters of VERSIONS_SQL
    versions: frozenset[Row]


def has_plain_grounds(tree: Tree, versions: Iterable[Row]) -> bool:
    """Rules and policies have grounds of their own, and a transaction's changes to one row all have one version."""
    if any(is_own == "1" for _, _, is_own in versions):
        return False
    return not any(node.get("relkind") == "v" or node.get("hasRowSecurity") for node in tree.walk())
