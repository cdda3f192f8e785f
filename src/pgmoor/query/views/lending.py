"""A view lends its owner's rights. This module writes the SQL that asks whether the caller needs the loan.

It follows check_enable_rls and get_policies_for_relation, and names nothing that a search_path could redirect.
"""

from typing import NamedTuple

from pgmoor.query.nodetree import Tree

_IS = "OPERATOR(pg_catalog.=)"
_ALWAYS = f"pg_catalog.pg_get_expr(polqual, polrelid) {_IS} 'true'"
_FIRST_COLUMN_BIT = 7  # in selectedCols, that of column 0, the whole row


class Selection(NamedTuple):
    """A query reads some of a table's columns with one role's rights."""

    table: int
    role: int  # 0 for the caller
    columns: tuple[int, ...]  # 0 for the whole row


def selections(tree: Tree) -> list[Selection]:
    checked = (node for node in tree.walk() if int(node.get("requiredPerms", 0)))
    return list(dict.fromkeys(map(_selection, checked)))


def _selection(rights: Tree) -> Selection:
    columns = tuple(int(bit) - _FIRST_COLUMN_BIT for bit in rights.each("selectedCols"))
    return Selection(rights.number("relid"), rights.number("checkAsUser"), columns)


def reads_alike(table: str, role: str, columns: str) -> str:
    """Return a condition that is true only if the caller can read the columns, and gets the rows that the role does.

    The arguments are SQL for two OIDs and an int2[]. Another server's foreign table is not considered.
    """
    return f"""EXISTS (
SELECT FROM pg_catalog.pg_class wanted, pg_catalog.pg_roles caller
WHERE wanted.oid {_IS} {table} AND caller.rolname {_IS} CURRENT_USER
  AND pg_catalog.has_schema_privilege(wanted.relnamespace, 'USAGE')
  AND pg_catalog.has_any_column_privilege(wanted.oid, 'SELECT')
  AND NOT EXISTS (SELECT FROM pg_catalog.unnest({columns}) number
      WHERE (CASE WHEN number {_IS} '0' THEN pg_catalog.has_table_privilege(wanted.oid, 'SELECT')
                  ELSE pg_catalog.has_column_privilege(wanted.oid, number, 'SELECT') END) IS NOT TRUE)
  AND (NOT wanted.relrowsecurity OR caller.oid {_IS} {role} OR NOT EXISTS (
      SELECT FROM pg_catalog.pg_roles reader
      WHERE reader.oid {_IS} ANY (ARRAY[caller.oid, {role}]) AND ({_SEES_ALL_ROWS}) IS NOT TRUE)))"""


# An old snapshot would miss a newer policy. With row_security off, any policy is an error.
_SEES_ALL_ROWS = f"""
reader.rolsuper OR reader.rolbypassrls
OR (pg_catalog.pg_has_role(reader.oid, wanted.relowner, 'USAGE') AND NOT wanted.relforcerowsecurity)
OR (pg_catalog.current_setting('transaction_isolation') {_IS} 'read committed'
    AND CAST(pg_catalog.current_setting('row_security') AS pg_catalog.bool) AND (
  SELECT pg_catalog.bool_or(polpermissive AND {_ALWAYS}) AND pg_catalog.bool_and(polpermissive OR {_ALWAYS})
  FROM pg_catalog.pg_policy
  WHERE polrelid {_IS} wanted.oid AND polcmd {_IS} ANY ('{{r,*}}') AND polqual IS NOT NULL AND EXISTS (
      SELECT FROM pg_catalog.unnest(polroles) named
      WHERE CASE WHEN named {_IS} '0' THEN true ELSE pg_catalog.pg_has_role(reader.oid, named, 'USAGE') END)))"""
