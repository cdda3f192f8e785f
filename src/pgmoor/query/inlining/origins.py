"""This module tells whether text that PostgreSQL printed from a stored tree was read back as the same tree.

It need not be. NULLIF, IS DISTINCT FROM and a simple CASE are printed without their operator's schema, so the caller's
search_path could choose another. The stored tree is what PostgreSQL runs, and a view's owner may rely on that.
"""

from collections import Counter
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query import nodetree
from pgmoor.query.nodetree import Tree

Origins = frozenset[tuple[tuple[str, str], int]]

_NAMED = ("opno", "opnos", "eqop", "sortop", "funcid", "aggfnoid", "winfnoid", "consttype", "resulttype", "collOid")


def stored_trees(text: str | None) -> list[Any]:
    """Parse a pg_node_tree, which holds a node or a list, and return it as a list."""
    value = nodetree.parse(f"({{STORED :value {text or '<>'}}})")["value"]
    return [value] if isinstance(value, Tree) else value or []


def origins(value: Any) -> Origins:
    """Count the mentions of each of users' objects, and list the relations. What the rewriter has added is left out."""
    found: Counter[tuple[str, str]] = Counter()
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, list):
            stack.extend(item)
        elif isinstance(item, Tree) and (relation := _relation(item)):
            found["relid", relation] = 1
            stack.append(item.get("tablesample"))
        elif isinstance(item, Tree):
            for name in filter(item.get, _NAMED):
                oids = item[name] if isinstance(item[name], list) else [item[name]]
                found.update((name, oid) for oid in oids if int(oid) >= pg.FIRST_USER_OID)
            stack.extend(item.values())
    return frozenset(found.items())


def _relation(entry: Tree) -> str | None:
    """Before version 16, only the first entry of a view's own query says which view it is."""
    if entry.kind != "RANGETBLENTRY":
        return None
    if entry.get("relid", "0") != "0":
        return str(entry["relid"])
    first: dict[str, Any] = next(iter(entry["subquery"].each("rtable")), {}) if entry.get("subquery") else {}
    return (
        str(first["relid"])
        if (first.get("rtekind"), first.get("relkind")) == ("0", "v") and not first["inFromCl"]
        else None
    )
