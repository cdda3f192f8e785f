"""This module finds, from tokens alone, the schemas of the objects that a statement makes, changes or maintains."""

from collections.abc import Iterator

from pgmoor.sql.statements import Statement

# These hold no expressions, so a dot in them never follows a table's name, except in COMMENT ON COLUMN.
_ONLY_NAMES = frozenset(
    {"drop", "grant", "revoke", "comment", "lock", "vacuum", "analyze", "analyse", "reindex", "cluster", "refresh"}
)
_BEFORE_NAME = frozenset(
    {"table", "view", "sequence", "index", "function", "procedure", "routine", "aggregate", "type", "domain"}
    | {"statistics", "exists", "references", "on", "only", "of", "partition", "inherit"}
)
_BODIES = frozenset({"select", "values", "atomic", "return", "do"})


def qualifiers(statement: Statement) -> Iterator[int]:
    """Yield the index of each schema's token. The tables that a query reads or writes are left to sql.references."""
    keys = statement.keys
    defining = keys[0] in ("create", "alter")
    if "." not in keys or not (keys[0] in _ONLY_NAMES or defining or "into" in keys):
        return
    inheriting = False
    for index in range(1, len(keys) - 2):
        earlier, before = keys[max(index - 2, 0)], keys[index - 1]
        defining = defining and before not in _BODIES
        inheriting = before == "inherits" or (inheriting and before != ")")
        if keys[index + 1] != "." or before == "." or not statement.tokens[index].is_name:
            continue
        if keys[0] in _ONLY_NAMES:
            found = before != "column" or keys[index + 3 : index + 4] == (".",)
        elif defining:
            found = inheriting or before in _BEFORE_NAME or (before == "like" and earlier in ("(", ","))
        else:  # SELECT ... INTO
            found = before == "into" or (earlier, before) == ("into", "table")
        if found:
            yield index
