"""This rewriter lets a stable expression reach the scan endpoint, in a statement that PostgreSQL may run itself.

Before: WHERE ts > now() - interval '7 days'
After:  WHERE ts > (SELECT now() - interval '7 days')

postgres_fdw sends only immutable expressions, but sends a subquery's value as a parameter. Only comparisons with a lake
table's column are edited, since the planner cannot see into a subquery to estimate rows or to prune partitions.

Comparing a date or timestamp with a timestamptz is itself stable. Such a condition gets a wider one beside it, in the
column's own type.
"""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import pairwise

from pgmoor import pgtypes as pg
from pgmoor.offloading import offload
from pgmoor.rewrite.comparisons import ARITHMETIC, VALUE_FUNCTIONS, Comparison, comparisons
from pgmoor.rewrite.rewriter import RewriteScope
from pgmoor.rewrite.transmission import STEADY_FUNCTIONS, body_ignores_settings, ignores_settings
from pgmoor.sql.edits import Edit
from pgmoor.sql.reader import clip
from pgmoor.sql.references import Reference, has_alias
from pgmoor.sql.statements import Statement

_MAX_TOKENS = 20_000
_MAX_OPERANDS = 100
_MAX_BODY = 2000
_RUN_AT_ONCE = ("select", "with", "(", "insert", "update", "delete", "merge", "explain", "declare", "copy", "create")
# What CREATE keeps of these must be what the client wrote.
_STORED = frozenset({"view", "function", "procedure", "rule", "policy", "trigger", "index", "schema", "publication"})
_NESTINGS = {("from", "("), ("join", "("), *(("(", word) for word in ("select", "values", "with", "table"))}
_IS = "OPERATOR(pg_catalog.=)"

_HAS_BODY = f"p.oid OPERATOR(pg_catalog.>=) 16384 AND NOT prolang {_IS} ANY ('{{12,13}}')"  # neither internal nor C


def _given(key: str) -> str:
    items = f"pg_catalog.json_array_elements_text(pg_catalog.json_object_field($1::pg_catalog.json, '{key}'))"
    return f"{_IS} ANY (ARRAY(SELECT {items})::pg_catalog.name[])"


# It goes by bare names, so what it says holds for whichever object a name turns out to mean.
_FACTS_SQL = f"""
SELECT NULL, proname, CASE WHEN proretset OR NOT prokind {_IS} 'f' THEN 'v' ELSE provolatile::pg_catalog.text END,
  CASE WHEN {_HAS_BODY} THEN COALESCE(pg_catalog.pg_get_function_sqlbody(p.oid), prosrc) END, prorettype
FROM pg_catalog.pg_proc p WHERE proname {_given("functions")}
UNION ALL
SELECT NULL, oprname, 'v', NULL, NULL FROM pg_catalog.pg_operator o JOIN pg_catalog.pg_proc p ON p.oid {_IS} oprcode
WHERE oprname {_given("operators")} AND o.oid OPERATOR(pg_catalog.>=) 16384
  AND ({_HAS_BODY} OR NOT provolatile {_IS} 'i')
UNION ALL
SELECT relname, attname, NULL, NULL, atttypid
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute ON attrelid {_IS} c.oid
WHERE relname {_given("tables")} AND attname {_given("columns")}"""
# Wider than any jump of a zone's clock.
_MARGINS = {pg.DATE: "2", **dict.fromkeys((pg.TIMESTAMP, pg.TIMESTAMPTZ), "'2 days'::pg_catalog.interval")}
_IS_USUAL = "BETWEEN '0001-01-01'::pg_catalog.date AND '9999-01-01'::pg_catalog.date"  # so its cast cannot fail
_WIDENED = {"<": "<", "<=": "<", ">": ">", ">=": ">", "=": "><", "in": ""}
_WITHOUT_ZONE = frozenset({"current_date", "localtimestamp", "date", "timestamp", "at", "to_date", "make_date"})


class StableOperands:
    def wants(self, statement: Statement, names: Container[str]) -> bool:
        keys = statement.keys
        if keys[0] not in _RUN_AT_ONCE or len(keys) > _MAX_TOKENS or not any(_candidates(statement)):
            return False
        return not ("create" in keys and _STORED.intersection(keys[keys.index("create") :][:6]))

    async def edits(self, statement: Statement, scope: RewriteScope) -> list[Edit]:
        found = await offload(statement.end - statement.start, lambda: list(_candidates(statement))[:_MAX_OPERANDS])
        question = {
            "functions": sorted({name for each in found for name in _routines(each) if name not in ARITHMETIC}),
            "operators": sorted({name for each in found for name in _routines(each) if name in ARITHMETIC}),
            "tables": [_name(reference) for reference in statement.tables],
            "columns": [clip(each.column[-1].value) for each in found],
        }
        volatilities: dict[str, set[str]] = {}
        types: dict[tuple[str, str], set[int]] = {}
        facts = await scope.caller.look_up(_FACTS_SQL, json.dumps(question, ensure_ascii=False))
        for table, name, volatility, body, kind in facts:
            if table is not None:
                types.setdefault((table, name or ""), set()).add(int(kind or 0))
            elif _may_move(name or "", volatility, body, int(kind or 0)):
                volatilities.setdefault(name or "", set()).add(volatility or "")
            else:
                volatilities.setdefault(name or "", set()).add("v")
        is_flat = _names_tables_columns(statement)
        edits = []
        for each in found:
            column = clip(each.column[-1].value)
            tables = [table for table in _tables(statement, each) if (table, column) in types]
            if _is_stable(each, volatilities) and any(table in scope.names for table in tables):
                edits += _wrapped(each)
                oid, *others = {oid for table in tables for oid in types[table, column]}
                edits += _widened(statement, each, oid) if is_flat and not others else ()
        return edits


def _names_tables_columns(statement: Statement) -> bool:
    """Say whether a column's name can only mean a table's: there is no subquery, and no alias renames columns."""
    keys = statement.keys
    if keys.count("select") > 1 or any(pair in _NESTINGS for pair in pairwise(keys)):
        return False
    aliased = (each.last for each in statement.tables if has_alias(statement.tokens, each.last))
    return not any(keys[last + 2 + (keys[last + 1] == "as") :][:1] == ("(",) for last in aliased)


def _candidates(statement: Statement) -> Iterator[Comparison]:
    found = (each for each in comparisons(statement.tokens) if each.functions or _has_stable_syntax(each))
    return (each for each in found if ignores_settings(each.operand))


def _may_move(name: str, volatility: str | None, body: str | None, result: int) -> bool:
    """Say whether the function gives the same under postgres_fdw's settings."""
    if body is None:
        return volatility == "i" or name in STEADY_FUNCTIONS
    return len(body) < _MAX_BODY and result in pg.BUILTINS and body_ignores_settings(body, result in pg.STRINGS)


def _name(reference: Reference) -> str:
    return clip(reference.parts[-1].value)


def _keys(comparison: Comparison) -> set[str]:
    return {token.key for token in comparison.operand}


def _routines(comparison: Comparison) -> set[str]:
    return {*map(clip, comparison.functions), *_keys(comparison).intersection(ARITHMETIC)}


def _has_stable_syntax(comparison: Comparison) -> bool:
    """Arithmetic on a timestamptz depends on the session's zone, even if all its operands are literals."""
    keys = _keys(comparison)
    return bool(keys & VALUE_FUNCTIONS or (keys & {"timestamptz", "zone"} and keys & {"+", "-"}))


def _is_stable(comparison: Comparison, volatilities: Mapping[str, set[str]]) -> bool:
    known = {volatility for name in _routines(comparison) for volatility in volatilities.get(name, ())}
    if "v" in known or not all(clip(name) in volatilities for name in comparison.functions):
        return False
    return "s" in known or _has_stable_syntax(comparison)


def _tables(statement: Statement, comparison: Comparison) -> Sequence[str]:
    """Return the names of the tables that the column may belong to."""
    if len(comparison.column) == 1:
        return [_name(reference) for reference in statement.tables]
    qualifier = comparison.column[-3].value
    return [_name(each) for each in statement.tables if qualifier in (_name(each), _alias(statement, each))]


def _alias(statement: Statement, reference: Reference) -> str | None:
    if not has_alias(statement.tokens, reference.last):
        return None
    words = [token for token in statement.tokens[reference.last + 1 : reference.last + 3] if token.key != "as"]
    return words[0].value if words else None


def _wrapped(comparison: Comparison) -> list[Edit]:
    start, end = comparison.operand[0].start, comparison.operand[-1].end
    return [Edit(start, start, "(SELECT "), Edit(end, end, ")")]


def _widened(statement: Statement, comparison: Comparison, oid: int) -> list[Edit]:
    keys = _keys(comparison)
    is_alike = {
        pg.DATE: not comparison.functions and keys - {"", *ARITHMETIC} == {"current_date"},
        pg.TIMESTAMP: False,
        pg.TIMESTAMPTZ: keys.isdisjoint(_WITHOUT_ZONE),
    }
    if is_alike.get(oid, True):
        return []
    column = statement.script[comparison.column[0].start : comparison.column[-1].end]
    operand = statement.script[comparison.operand[0].start : comparison.operand[-1].end]
    edits = []
    for side in _WIDENED[comparison.operator]:
        shift, unbounded = ("+", "infinity") if side == "<" else ("-", "-infinity")
        bound = f"CAST({operand} AS {pg.type_sql(oid)}) OPERATOR(pg_catalog.{shift}) {_MARGINS[oid]}"
        bound = f"CASE WHEN ({operand}) {_IS_USUAL} THEN {bound} ELSE '{unbounded}' END"
        # Edits at one place are sorted by their texts, and the comment puts this one after a closing parenthesis.
        condition = f"/* wider */ AND {column} OPERATOR(pg_catalog.{side}=) (SELECT {bound})"
        edits.append(Edit(comparison.end, comparison.end, condition))
    return edits
