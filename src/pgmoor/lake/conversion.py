"""This module writes DuckDB expressions that turn what a file holds into a PostgreSQL column's values."""

import json
from typing import NamedTuple

from pgmoor import pgtypes
from pgmoor.lake.snapshot import Value
from pgmoor.lake.types import Encoded, List, Map, Null, PgType, Scalar, Stored, Struct, element_of
from pgmoor.sql.quoting import duck_literal, identifier

_VARIANT_TIMESTAMP = r'"(\d{4,}-\d\d-\d\d) (\d\d:\d\d:\d\d(?:\.\d{1,6})?)\d{0,3}(\+00)?"'
_SUSPECT = r"\d \d\d:\d\d:\d\d|NaN|Infinity"
_TOKEN = r'"(?:[^"\\]|\\.)*"(?:\s*:)?|[^"]+'  # a key with its colon, a string, or what lies between them


class Place(NamedTuple):
    """A `Place` names the scan that reads a value, and the subscripts of the lists around that value."""

    alias: str = ""
    subscripts: tuple[str, ...] = ()

    def inside(self) -> tuple[str, str, "Place"]:
        """Return a lambda's head for a list here, the name that it gives each item, and the item's place."""
        item = f"item{len(self.subscripts)}"
        subscript = f"subscript{len(self.subscripts)}"
        return f"lambda {item}, {subscript}", item, Place(self.alias, (*self.subscripts, subscript))


def carrier(target: PgType) -> str:
    return pgtypes.engine_type(*target) or "VARCHAR"


def convert(value: str, stored: Stored, target: PgType, place: Place) -> str:
    """A value that already has the right type is left bare, so that filters on it reach the reader."""
    if isinstance(stored, Null):
        return f"CAST(NULL AS {carrier(target)})"
    if isinstance(stored, Encoded):
        return convert(decode(value, stored, place), stored.decoded, target, place)
    if target.oid == pgtypes.JSONB:
        return _json(value, stored, place)
    if isinstance(stored, List) and (element := element_of(target)):
        head, item, inside = place.inside()
        converted = convert(item, stored.element, element, inside)
        if pgtypes.engine_type(*target):
            return value if converted == item else f"list_transform({value}, {head}: {converted})"
        return _joined(value, head, f"coalesce({converted}, 'NULL')", "{}")
    if target.oid == pgtypes.TIMETZ:  # Parquet's are in UTC, and DuckDB drops the zone of some
        return f"CAST(CAST({value} AS TIME) AS VARCHAR) || '+00'"
    if isinstance(stored, Scalar) and stored.engine == "GEOMETRY":
        return f"st_aswkb({value})"
    if isinstance(stored, Scalar) and stored.engine == carrier(target):
        return value
    return f"CAST({value} AS {carrier(target)})"


def literal(value: Value, stored: Stored) -> str:
    """Return the value as DuckDB's reader would give it from a file."""
    match stored, value:
        case List(element), tuple(items):
            text = f"[{', '.join(literal(item, element) for item in items)}]"
        case Struct(members), tuple(items):
            pairs = enumerate(zip(items, members, strict=True))
            text = f"struct_pack({', '.join(f'm{n} := {literal(item, member)}' for n, (item, (_, member)) in pairs)})"
        case Map(key, content), tuple():
            text = f"map_from_entries({literal(value, List(Struct((('key', key), ('value', content)))))})"
        case _, bytes(data):
            text = f"from_hex('{data.hex()}')"
        case _, str(words):
            text = duck_literal(words)
        case _:
            text = "NULL"
    return f"CAST({text} AS {_engine_type(stored)})"


def _engine_type(stored: Stored) -> str:
    match stored:
        case Scalar(_, engine):
            return engine
        case List(element):
            return f"{_engine_type(element)}[]"
        case Struct(members):
            return f"STRUCT({', '.join(f'm{n} {_engine_type(member)}' for n, (_, member) in enumerate(members))})"
        case Map(key, content):
            return f"MAP({_engine_type(key)}, {_engine_type(content)})"
        case _:
            return "VARCHAR"


def decode(value: str, stored: Encoded, place: Place) -> str:
    file, row = (identifier(place.alias, name) for name in ("filename", "file_row_number"))
    return stored.decoder.format(value=value, file=file, row=row, subscripts=f"[{', '.join(place.subscripts)}]")


def _joined(values: str, head: str, text: str, brackets: str) -> str:
    """Join the text of a list's items with commas, between brackets. A NULL list gives NULL."""
    texts = f"list_transform({values}, {head}: {text})"
    return f"'{brackets[0]}' || array_to_string({texts}, ',') || '{brackets[1]}'"


def _json(value: str, stored: Stored, place: Place) -> str:
    """Return JSON text with the values that to_jsonb would give, or NULL.

    Put together by hand: DuckDB's JSON functions write bare NaN, have their own escapes for bytes, and pass
    decimals through doubles.
    """
    head, item, inside = place.inside()

    def inner(value: str, member: Stored) -> str:
        return f"coalesce({_json(value, member, place if isinstance(stored, Struct) else inside)}, 'null')"

    match stored:
        case Encoded():
            return _json(decode(value, stored, place), stored.decoded, place)
        case Scalar(PgType(pgtypes.JSONB)):
            return value
        case Scalar(shown):
            return _json_scalar(convert(value, stored, shown, place), shown.oid)
        case List(element):
            return _joined(value, head, inner(item, element), "[]")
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
            return _joined(f"map_entries({value})", head, pair, "{}")
        case Null():
            return "CAST(NULL AS VARCHAR)"
        case _:
            return _json_variant(value)


def _json_variant(value: str) -> str:
    """DuckDB's own JSON has a space where ISO 8601 has a T, and bare NaN and Infinity, which are not JSON."""
    text = f"CAST(CAST({value} AS JSON) AS VARCHAR)"
    # In JSON a timestamp looks like a string. In the binary encoding only a string is text, after its length.
    encoded = f"hex(CAST(variant_to_parquet_variant({value}) AS STRUCT(metadata BLOB, value BLOB)).value)"
    as_string = "lpad(hex((strlen(token) - 2) * 4 + 1), 2, '0') || hex(token[2:-2])"
    iso = rf"""replace(regexp_replace(token, '{_VARIANT_TIMESTAMP}', '"\1T\2\3"'), '+00', '+00:00')"""
    numbers = r"""WHEN NOT starts_with(token, '"') THEN regexp_replace(token, '(NaN|-?Infinity)', '"\1"', 'g')"""
    is_string = f"NOT regexp_full_match(token, '{_VARIANT_TIMESTAMP}') OR contains(encoded, {as_string})"
    mended = f"CASE {numbers} WHEN {is_string} THEN token ELSE {iso} END"
    tokens = f"list_transform(regexp_extract_all({text}, '{_TOKEN}'), lambda token: {mended})"
    joined = f"invoke(lambda encoded: array_to_string({tokens}, ''), {encoded})"
    return f"CASE WHEN regexp_matches({text}, '{_SUSPECT}') THEN {joined} ELSE {text} END"


def _json_scalar(value: str, oid: int) -> str:
    text = f"CAST({value} AS VARCHAR)"
    if oid in pgtypes.INTEGERS or oid in (pgtypes.BOOL, pgtypes.JSON):
        return text
    match oid:
        case pgtypes.NUMERIC:  # DuckDB prints a DECIMAL(2,2) as .05
            return rf"regexp_replace({text}, '^(-?)[.]', '\10.')"
        case pgtypes.FLOAT4 | pgtypes.FLOAT8:
            finite = f"WHEN isfinite({value}) THEN regexp_replace({text}, '[.]0$', '')"
            nan_or_above = f"""WHEN isnan({value}) THEN '"NaN"' WHEN {value} > 0 THEN '"Infinity"'"""
            return f"""CASE {finite} {nan_or_above} WHEN {value} < 0 THEN '"-Infinity"' END"""
        case pgtypes.BYTEA:
            text = f"'\\x' || lower(hex({value}))"
        case pgtypes.INTERVAL:
            text = f"replace({text}, 'month', 'mon')"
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
