"""This module prints a Parquet variant as the JSON text that to_jsonb would give for its values.

DuckDB's own JSON has a space where ISO 8601 has a T, and bare NaN and Infinity, which are not JSON.
"""

_TIMESTAMP = r'"(\d{4,}-\d\d-\d\d) (\d\d:\d\d:\d\d(?:\.\d{1,6})?)\d{0,3}(\+00)?"'
_SUSPECT = r"\d \d\d:\d\d:\d\d|NaN|Infinity"
_TOKEN = r'"(?:[^"\\]|\\.)*"(?:\s*:)?|[^"]+'  # a key with its colon, a string, or what lies between them


def as_json(value: str) -> str:
    text = f"CAST(CAST({value} AS JSON) AS VARCHAR)"
    # In JSON a timestamp looks like a string. In the binary encoding only a string is text, after its length.
    encoded = f"hex(CAST(variant_to_parquet_variant({value}) AS STRUCT(metadata BLOB, value BLOB)).value)"
    as_string = "lpad(hex((strlen(token) - 2) * 4 + 1), 2, '0') || hex(token[2:-2])"
    iso = rf"""replace(regexp_replace(token, '{_TIMESTAMP}', '"\1T\2\3"'), '+00', '+00:00')"""
    mended = (
        rf"""CASE WHEN NOT starts_with(token, '"') THEN regexp_replace(token, '(NaN|-?Infinity)', '"\1"', 'g')"""
        f" WHEN NOT regexp_full_match(token, '{_TIMESTAMP}') OR contains(encoded, {as_string}) THEN token"
        f" ELSE {iso} END"
    )
    tokens = f"list_transform(regexp_extract_all({text}, '{_TOKEN}'), lambda token: {mended})"
    joined = f"invoke(lambda encoded: array_to_string({tokens}, ''), {encoded})"
    return f"CASE WHEN regexp_matches({text}, '{_SUSPECT}') THEN {joined} ELSE {text} END"
