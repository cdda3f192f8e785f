"""DuckDB expressions that turn what a file holds into a PostgreSQL column's values."""

import json

from pgmoor import pgtypes
from pgmoor.lake.types import List, Map, Null, PgType, Scalar, Stored, Struct, element_of
from pgmoor.sql.quoting import duck_literal


def carrier(target: PgType) -> str:
    return pgtypes.engine_type(*target) or "VARCHAR"


def convert(value: str, stored: Stored, target: PgType) -> str:
    """A value that already has the right type is left bare, so that filters on it reach the reader."""
    if isinstance(stored, Null):
        return f"CAST(NULL AS {carrier(target)})"
    if target.oid == pgtypes.JSONB:
        return _json(value, stored, 0)
    if isinstance(stored, List) and (element := element_of(target)):
        item = convert("item", stored.element, element)
        if pgtypes.engine_type(*target):
            return value if item == "item" else f"list_transform({value}, lambda item: {item})"
        return _joined(value, "item", f"coalesce({item}, 'NULL')", "{}")
    if target.oid == pgtypes.TIMETZ:  # Parquet's are in UTC, and DuckDB drops the zone of some
        return f"CAST(CAST({value} AS TIME) AS VARCHAR) || '+00'"
    if isinstance(stored, Scalar) and stored.engine == "GEOMETRY":
        return f"st_aswkb({value})"
    if isinstance(stored, Scalar) and stored.engine == carrier(target):
        return value
    return f"CAST({value} AS {carrier(target)})"


def _joined(values: str, item: str, text: str, brackets: str) -> str:
    """The text of each item of a list, between commas and in brackets. NULL for NULL."""
    texts = f"list_transform({values}, lambda {item}: {text})"
    return f"'{brackets[0]}' || array_to_string({texts}, ',') || '{brackets[1]}'"


def _json(value: str, stored: Stored, depth: int) -> str:
    """JSON text with the values that to_jsonb would give, or NULL.

    Put together by hand: DuckDB's JSON functions write bare NaN, have their own escapes for bytes, and pass
    decimals through doubles.
    """
    item = f"item{depth}"

    def inner(value: str, stored: Stored) -> str:
        return f"coalesce({_json(value, stored, depth + 1)}, 'null')"

    match stored:
        case Scalar(shown):
            return _json_scalar(convert(value, stored, shown), shown.oid)
        case List(element):
            return _joined(value, item, inner(item, element), "[]")
        case Struct(members):
            pairs = ", ',', ".join(
                f"{duck_literal(json.dumps(name) + ':')}, {inner(f'struct_extract_at({value}, {position})', member)}"
                for position, (name, member) in enumerate(members, 1)
            )
            return f"CASE WHEN {value} IS NOT NULL THEN concat('{{', {pairs}, '}}') END"
        case Map(key, content):
            name = inner(f"struct_extract_at({item}, 1)", key)
            name = f"CASE WHEN starts_with({name}, '\"') THEN {name} ELSE {_quoted(name)} END"
            pair = f"{name} || ':' || {inner(f'struct_extract_at({item}, 2)', content)}"
            return _joined(f"map_entries({value})", item, pair, "{}")
        case Null():
            return "CAST(NULL AS VARCHAR)"
        case _:
            return f"CAST(CAST({value} AS JSON) AS VARCHAR)"


def _json_scalar(value: str, oid: int) -> str:
    text = f"CAST({value} AS VARCHAR)"
    if oid in pgtypes.INTEGERS or oid in (pgtypes.BOOL, pgtypes.JSON):
        return text
    match oid:
        case pgtypes.NUMERIC:  # DuckDB prints a DECIMAL(2,2) as .05
            return rf"regexp_replace({text}, '^(-?)[.]', '\10.')"
        case pgtypes.FLOAT4 | pgtypes.FLOAT8:
            return (
                f"CASE WHEN isfinite({value}) THEN regexp_replace({text}, '[.]0$', '')"
                f""" WHEN isnan({value}) THEN '"NaN"' WHEN {value} > 0 THEN '"Infinity"'"""
                f""" WHEN {value} < 0 THEN '"-Infinity"' END"""
            )
        case pgtypes.BYTEA:
            text = f"'\\x' || lower(hex({value}))"
        case pgtypes.DATE:
            text = f"replace({text}, '(BC)', 'BC')"
        case pgtypes.TIMESTAMP:
            text = _iso(text, "")
        case pgtypes.TIMESTAMPTZ:  # always in UTC: a stored value cannot depend on who reads it
            utc = f"CAST(make_timestamp(epoch_us({value})) AS VARCHAR)"
            text = f"CASE WHEN isfinite({value}) THEN {_iso(utc, '+00:00')} ELSE {text} END"
    return _quoted(text)


def _quoted(text: str) -> str:
    return f"CAST(to_json({text}) AS VARCHAR)"


def _iso(timestamp: str, offset: str) -> str:
    return rf"regexp_replace({timestamp}, '^(\S+)(?:( )\((BC)\))? (\S+)$', '\1T\4{offset}\2\3')"
