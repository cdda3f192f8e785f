"""DuckDB expressions that turn what a file holds into a PostgreSQL column's values."""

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
        return f"CAST({_json(value, stored, 0)} AS VARCHAR)"
    if isinstance(stored, List) and (element := element_of(target)):
        item = convert("item", stored.element, element)
        if pgtypes.engine_type(*target):
            return value if item == "item" else f"list_transform({value}, lambda item: {item})"
        items = f"list_transform({value}, lambda item: coalesce({item}, 'NULL'))"
        return f"'{{' || array_to_string({items}, ',') || '}}'"
    if isinstance(stored, Scalar) and stored.engine == carrier(target):
        return value
    return f"CAST({value} AS {carrier(target)})"


def _json(value: str, stored: Stored, depth: int) -> str:
    """JSON as to_jsonb would spell it. DuckDB's own has bare NaN, its own escapes for bytes and 17-digit reals."""
    item = f"item{depth}"
    match stored:
        case Scalar(shown):
            return _json_scalar(convert(value, stored, shown), shown.oid)
        case List(element):
            return f"to_json(list_transform({value}, lambda {item}: {_json(item, element, depth + 1)}))"
        case Struct(members):
            pairs = ", ".join(
                f"{duck_literal(name)}, {_json(f'struct_extract_at({value}, {position})', member, depth)}"
                for position, (name, member) in enumerate(members, 1)
            )
            return f"CASE WHEN {value} IS NOT NULL THEN json_object({pairs}) END"
        case Map(key, content):
            name = _json(f"struct_extract_at({item}, 1)", key, depth + 1)
            entry = f"row(({name}) ->> '$', {_json(f'struct_extract_at({item}, 2)', content, depth + 1)})"
            return f"to_json(map_from_entries(list_transform(map_entries({value}), lambda {item}: {entry})))"
        case Null():
            return "CAST(NULL AS JSON)"
        case _:
            return f"CAST({value} AS JSON)"


def _json_scalar(value: str, oid: int) -> str:
    text = f"CAST({value} AS VARCHAR)"
    match oid:
        case pgtypes.FLOAT4 | pgtypes.FLOAT8:
            special = f"CASE WHEN isnan({value}) THEN 'NaN' WHEN {value} > 0 THEN 'Infinity' ELSE '-Infinity' END"
            finite = f"regexp_replace({text}, '[.]0$', '')"
            return f"CAST(CASE WHEN NOT isfinite({value}) THEN '\"' || {special} || '\"' ELSE {finite} END AS JSON)"
        case pgtypes.BYTEA:
            return f"to_json('\\x' || lower(hex({value})))"
        case pgtypes.JSON:
            return f"CAST({value} AS JSON)"
        case pgtypes.DATE:
            return f"to_json(replace({text}, '(BC)', 'BC'))"
        case pgtypes.TIMESTAMP:
            return f"to_json({_iso(text, '')})"
        case pgtypes.TIMESTAMPTZ:  # always in UTC: a stored value cannot depend on who reads it
            utc = f"CAST(make_timestamp(epoch_us({value})) AS VARCHAR)"
            return f"to_json(CASE WHEN isfinite({value}) THEN {_iso(utc, '+00:00')} ELSE {text} END)"
    return f"to_json({value})"


def _iso(timestamp: str, offset: str) -> str:
    return rf"regexp_replace({timestamp}, '^(\S+)(?:( )\((BC)\))? (\S+)$', '\1T\4{offset}\2\3')"
