"""This module reads from the catalog the SQL functions that PostgreSQL's planner may inline."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pgmoor.query.freshness import Row
from pgmoor.query.inlining.origins import Origins, origins, stored_trees

_IS = "OPERATOR(pg_catalog.=)"
_TYPE = """pg_catalog.format('%s.%I', t.typnamespace::pg_catalog.regnamespace, t.typname)"""
_ARGUMENTS = f"""
    ROWS FROM (pg_catalog.unnest(COALESCE(p.proallargtypes, p.proargtypes::pg_catalog.oid[])),
               pg_catalog.unnest(p.proargmodes), pg_catalog.unnest(p.proargnames))
      WITH ORDINALITY a(type, mode, name, n)
    JOIN pg_catalog.pg_type t ON t.oid {_IS} a.type"""


def _column(typmod: str, collation: str) -> str:
    collation_sql = f"CASE WHEN NOT {collation} {_IS} 0 THEN {collation}::pg_catalog.regcollation::pg_catalog.text END"
    return f"pg_catalog.json_build_array(t.oid::pg_catalog.int8, {_TYPE}, {typmod}, {collation_sql})"


# It runs under the caller's search_path, as the text that it prints will. Language 14 is SQL.
DEFINITIONS_SQL = f"""
SELECT pg_catalog.json_build_array(p.oid::pg_catalog.int8, p.proname,
  COALESCE(pg_catalog.pg_get_function_sqlbody(p.oid), p.prosrc), p.proisstrict,
  p.provolatile {_IS} 'v', p.proretset, r.typrelid::pg_catalog.int8,
  (SELECT pg_catalog.json_agg(pg_catalog.json_build_array(a.name, {_TYPE},
       CASE WHEN NOT t.typtype {_IS} 'p' THEN pg_catalog.pg_get_function_arg_default(p.oid, n::pg_catalog.int4) END)
       ORDER BY n)
   FROM {_ARGUMENTS} WHERE a.mode IS NULL OR a.mode {_IS} ANY ('{{i,b,v}}')),
  CASE WHEN r.typtype {_IS} 'c' THEN (
    SELECT pg_catalog.json_agg({_column("a.atttypmod", "a.attcollation")} ORDER BY a.attnum)
    FROM pg_catalog.pg_attribute a LEFT JOIN pg_catalog.pg_type t ON t.oid {_IS} a.atttypid
    WHERE a.attrelid {_IS} r.typrelid AND a.attnum OPERATOR(pg_catalog.>) 0 AND NOT a.attisdropped
    HAVING pg_catalog.max(a.attnum) {_IS} pg_catalog.count(*)
  ) WHEN r.oid {_IS} 2249 THEN (
    SELECT pg_catalog.json_agg({_column("-1", "t.typcollation")} ORDER BY n)
    FROM {_ARGUMENTS} WHERE a.mode {_IS} ANY ('{{o,b,t}}') HAVING NOT pg_catalog.bool_or(t.typtype {_IS} 'p')
  ) END, p.prosqlbody::pg_catalog.text, p.proargdefaults::pg_catalog.text)::pg_catalog.text
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_type r ON r.oid {_IS} p.prorettype
WHERE p.oid {_IS} ANY ($1::pg_catalog.oid[]) AND p.prolang {_IS} 14 AND p.prokind {_IS} 'f' AND NOT p.prosecdef
  AND p.proconfig IS NULL AND NOT (p.proretset AND (p.proisstrict OR p.provolatile {_IS} 'v'))"""


class Argument(NamedTuple):
    name: str | None
    type_sql: str  # as declared
    default: str | None  # None if its type would depend on the call
    origins: Origins | None  # of the default


class ResultColumn(NamedTuple):
    oid: int
    type_sql: str
    typmod: int
    collation_sql: str | None


@dataclass(frozen=True)
class Definition:
    oid: int
    name: str
    text: str
    strict: bool
    volatile: bool
    returns_set: bool
    row_relation: int  # the one behind a composite result, or 0
    arguments: tuple[Argument, ...]  # the inputs
    columns: tuple[ResultColumn, ...]  # of a result that is a row, unless it is polymorphic or has dropped one
    origins: Origins | None  # of a RETURN or BEGIN ATOMIC body, which PostgreSQL keeps as a tree

    @property
    def printed(self) -> bool:
        """Say whether PostgreSQL has printed the text from a tree."""
        return self.origins is not None

    @property
    def has_printed_constants(self) -> bool:
        """Say whether its text may have lost something to the session's DateStyle or extra_float_digits."""
        return self.printed or any(argument.default for argument in self.arguments)


def read_definitions(rows: Iterable[Row]) -> dict[int, Definition]:
    """Read the answer to DEFINITIONS_SQL."""
    definitions = {}
    for (row,) in rows:
        *plain, arguments, columns, body, defaults = json.loads(row or "")
        last = [origins(default) for default in stored_trees(defaults)]
        pairs = zip(arguments or (), [*[None] * (len(arguments or ()) - len(last)), *last], strict=True)
        plain.append(tuple(Argument(name, type_sql, default, found) for (name, type_sql, default), found in pairs))
        plain.append(tuple(ResultColumn(*each) for each in columns or ()))
        plain.append(origins(stored_trees(body)) if body else None)
        definitions[plain[0]] = Definition(*plain)
    return definitions
