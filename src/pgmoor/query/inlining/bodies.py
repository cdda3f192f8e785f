"""This module writes a function's body as a query that PostgreSQL can analyse inside a guard.

For `net(qty integer, price numeric) RETURNS numeric AS 'SELECT qty * $2'` that is, shortened:

    SELECT CAST(v1 AS numeric)
    FROM (SELECT NULL::int4 AS "pgmoor $1", NULL::numeric AS "pgmoor $2",
                 NULL::int4 AS qty, NULL::numeric AS price) net,
         LATERAL (SELECT qty * ("pgmoor $2")) body(v1)

The arguments are an outer query's columns, so a column of the body's own tables hides one, as it does in a function.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.query.inlining.calls import Use, uses_in
from pgmoor.query.inlining.definitions import Definition, ResultColumn
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import Objects, Type, builtin_type
from pgmoor.sql.brackets import PARENTHESES, outermost
from pgmoor.sql.edits import Edit, apply
from pgmoor.sql.lexer import Kind, Token, tokenize
from pgmoor.sql.quoting import identifier

_MAX_BODIES = 32
_MAX_DEPTH = 6  # of calls within bodies; each level takes another analysis
_MAX_CHARACTERS = 32 << 10
_QUERIES = ("select", "with", "values", "table", "(")
_WRITES = frozenset({"insert", "update", "delete", "merge", "into"})


@dataclass(frozen=True)
class FunctionBody:
    use: Use
    definition: Definition
    columns: tuple[ResultColumn, ...]
    sql: str


def with_bodies(guard: str, bodies: Sequence[FunctionBody]) -> str:
    ctes = ", ".join(f'"pgmoor body {number}" AS ({body.sql})' for number, body in enumerate(bodies))
    return f"WITH {ctes} {guard}" if bodies else guard


def analysed(guard: Tree, bodies: Sequence[FunctionBody]) -> dict[Use, Tree]:
    """Return the tree of each body in the guard."""
    return {body.use: cte["ctequery"] for body, cte in zip(bodies, guard.each("cteList"), strict=True)}


def wanted_bodies(
    guard: Tree,
    present: Sequence[FunctionBody],
    objects: Objects,
    definitions: Mapping[int, Definition],
    refused: Collection[Use],
) -> tuple[FunctionBody, ...]:
    """List the bodies that the guard should have: of the query's calls, and of the calls in those that it has."""
    trees = analysed(guard, present)
    found: dict[Use, FunctionBody | None] = {}
    level = [guard["rtable"]]
    for _ in range(_MAX_DEPTH):
        uses = [use for use in dict.fromkeys(uses_in(level, objects)) if use not in found and use not in refused]
        found |= {use: _body(use, definitions[use.function], objects) for use in uses if use.function in definitions}
        level = [trees[use] for use in uses if found.get(use) in present]
    return tuple(filter(None, found.values()))[:_MAX_BODIES]


def _body(use: Use, definition: Definition, objects: Objects) -> FunctionBody | None:
    columns = _columns(use, definition, objects)
    stand_ins = _stand_ins(use, definition, objects)
    query = _query(definition, objects.standard_strings)
    if not columns or stand_ins is None or not query:
        return None
    if definition.row_relation:  # PostgreSQL renews a statement that has a regclass when that relation changes
        stand_ins.append(f"'{definition.row_relation}'::pg_catalog.regclass AS \"pgmoor result\"")
    names = [f'"pgmoor {number}"' for number in range(len(columns))]
    results = (
        _collated(f"CAST({name} AS {column.type_sql})", column.collation_sql)
        for name, column in zip(names, columns, strict=True)
    )
    sql = (
        f"SELECT {', '.join(results)} FROM (SELECT {', '.join(stand_ins)}) {identifier(definition.name)}, "
        f'LATERAL ({query}) "pgmoor body"({", ".join(names)})'
    )
    return FunctionBody(use, definition, columns, sql)


def _columns(use: Use, definition: Definition, objects: Objects) -> tuple[ResultColumn, ...]:
    result = objects.types[use.result]
    is_row = result.pseudo or (result.nested and not result.element and result.base not in pg.ELEMENTS)
    if is_row:
        return definition.columns if definition.returns_set else ()
    collation = objects.collations[use.result_collation].sql if use.result_collation else None
    return (ResultColumn(result.oid, result.sql, -1, collation),)


def _stand_ins(use: Use, definition: Definition, objects: Objects) -> list[str] | None:
    """Write a column for each argument by its number, holding its default if it takes that, then one by its name."""
    given = {position: builtin_type(oid) if oid == pg.BOOL else objects.types[oid] for position, oid in use.types}
    collation = objects.collations[use.input_collation].sql if use.input_collation else None
    is_usual = use.input_collation in (0, pg.DEFAULT_COLLATION)
    numbered, named = [], []
    for position, argument in enumerate(definition.arguments):
        if position not in given:
            if not argument.default or not is_usual:
                return None
            value = f"CAST({argument.default} AS {argument.type_sql})"
        elif (ty := given[position]).pseudo or (_base(ty) >= pg.FIRST_USER_OID and not is_usual):
            return None
        else:
            is_text = _base(ty) in (*pg.STRINGS, pg.NAME)
            value = _collated(f"CAST(NULL AS {ty.sql})", collation if is_text else None)
        numbered.append(f'{value} AS "pgmoor ${position + 1}"')
        named.append(f"{value} AS {identifier(argument.name or f'pgmoor unnamed {position}')}")
    return numbered + named


def _base(ty: Type) -> int:
    return pg.element((ty.element or ty).base)


def _collated(sql: str, collation: str | None) -> str:
    return f"{sql} COLLATE {collation}" if collation else sql


def _query(definition: Definition, standard_strings: bool) -> str | None:
    """Return the body's one query, with columns in the place of $1 and the like."""
    text = definition.text
    if definition.printed:
        is_value = text.startswith("RETURN")
        text = "SELECT" + text.removeprefix("RETURN") if is_value else text.removeprefix("BEGIN ATOMIC")[: -len("END")]
    tokens = list(tokenize(text, standard_strings)) if len(text) <= _MAX_CHARACTERS else []
    while tokens and tokens[-1].key == ";":
        tokens.pop()
    if not _is_one_query(tokens) or not (definition.returns_set or _is_one_value(tokens)):
        return None
    edits = [Edit(t.start, t.end, f'("pgmoor {t.value}")') for t in tokens if t.kind is Kind.PARAMETER]
    return apply(text[: tokens[-1].end], edits)


def _is_one_query(tokens: Sequence[Token]) -> bool:
    """With check_function_bodies off a body can be any text, and it must not reach out of its parentheses."""
    depth = 0
    for token in tokens:
        depth += PARENTHESES.get(token.key, 0)
        is_unclosed = token.kind is Kind.SYMBOL and token.key not in ("::", "=>") and len(token.key) > 1
        if depth < 0 or is_unclosed or token.key == ";" or token.key in _WRITES:
            return False
    return bool(tokens) and tokens[0].key in _QUERIES and not depth


def _is_one_value(tokens: Sequence[Token]) -> bool:
    """Spare the guard the bodies that plainly read a table. The tree has the last word."""
    has_from = any(tokens[at].key == "from" and tokens[at - 1].key != "distinct" for at in outermost(tokens))
    return not has_from and [token.key for token in tokens if token.key in ("select", "table")] == ["select"]
