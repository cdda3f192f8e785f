"""This module writes constants as DuckDB SQL, from PostgreSQL's canonical text."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Ty
from pgmoor.query.blockers import Declined
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.values import MAX_SCALE, Form, Value

MAX_EXPRESSION_BYTES = 2 << 20
_BATCH_CHARACTERS, _BATCH_ITEMS = 64 << 10, 8192
_ITEM = re.compile(r'"((?:[^"\\]++|\\.)*+)"|([^,]+)', re.DOTALL)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_INTERVAL = re.compile(
    r"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mons? ?)?(?:([-+]?\d+) days? ?)?(?:([-+]?)(\d+):(\d+):(\d+)(?:\.(\d+))?)?"
)
is_plain_instant = re.compile(r"-?infinity|\d{4}-\d\d-\d\d[-+ :.\d]*").fullmatch
_STEADY = ("inet", "cidr", "macaddr", "money", "bit", "varbit", "timetz", "oid", "char")
_DECIMAL = re.compile(r"-?0*(\d*)(?:\.(\d+))?")


def array_items(text: str) -> list[str | None]:
    if len(text) > MAX_EXPRESSION_BYTES:
        raise Declined("SQL syntax", "a very long expression")
    return [item for batch in item_batches(text) for item in batch]


def item_batches(text: str) -> Iterator[list[str | None]]:
    """Yield an array's items some at a time, so that other threads can run in between."""
    if not text.startswith("{") or text.startswith("{{"):
        raise Declined("Type", "an array of several dimensions, or that does not start at 1")
    start, last = 1, len(text) - 1
    if '"' in text:
        matches = _ITEM.finditer(text, start, last)
        while batch := list(map(_item, islice(matches, _BATCH_ITEMS))):
            yield batch
        return
    while start < last:
        comma = text.find(",", start + _BATCH_CHARACTERS)
        end = last if comma < 0 else comma
        yield [None if item == "NULL" else item for item in text[start:end].split(",")]
        start = end + 1


def _item(match: re.Match[str]) -> str | None:
    quoted, bare = match.groups()
    if bare:
        return None if bare == "NULL" else bare
    return _ESCAPED.sub(lambda escape: escape[1], quoted) if "\\" in quoted else quoted


def interval_parts(text: str) -> tuple[int, int, int]:
    """Return an interval's months, days and microseconds."""
    if not (match := _INTERVAL.fullmatch(text)):
        raise Declined("Type", f"interval value {text}")
    years, months, days, sign, hours, minutes, seconds, fraction = match.groups("0")
    micros = ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 1_000_000 + int(fraction.ljust(6, "0"))
    return int(years) * 12 + int(months), int(days), -micros if sign == "-" else micros


def literal(text: str | None, ty: Ty) -> Value:
    value = Value("CAST(NULL AS VARCHAR)", ty, constant=True, text=text)
    if ty.oid == pg.NUMERIC:
        return _numeric(value)
    engine = pg.engine_type(ty.oid)
    if engine is None or ty.oid == pg.BUILTINS[pg.BPCHAR].array:
        # Other types' canonical text is not always what this session would print.
        plain = text is None or ty.type.labels or ty.oid in (pg.JSONB, pg.NAME, pg.UNKNOWN)
        steady = ty.type.name in _STEADY and ty.oid < pg.FIRST_USER_OID
        sql = value.sql if text is None else duck_literal(text)
        return replace(value, sql=sql, form=Form.PRINTED if plain or steady else Form.RAW)
    if text is None:
        return replace(value, sql=f"CAST(NULL AS {engine})")
    if ty.oid in pg.ELEMENTS:
        items = (literal(item, Ty.of(pg.ELEMENTS[ty.oid])).sql for item in array_items(text))
        return replace(value, sql=f"CAST([{', '.join(items)}] AS {engine})")
    if ty.oid == pg.BPCHAR:
        return replace(value, sql=duck_literal(text.rstrip(" ")), shown=len(text))
    return replace(value, sql=_scalar(text, ty.oid, engine))


def _numeric(value: Value) -> Value:
    if value.text is None:
        return replace(value, sql="CAST(NULL AS DECIMAL(1,0))", width=1)
    match = _DECIMAL.fullmatch(value.text)
    whole, scale = (max(len(match[1]), 1), len(match[2] or "")) if match else (0, 0)
    if not match or scale > MAX_SCALE or whole + scale > pg.MAX_DECIMAL_WIDTH:
        return replace(value, sql=duck_literal(value.text), form=Form.PRINTED)
    sql = f"CAST('{value.text}' AS DECIMAL({whole + scale},{scale}))"
    return replace(value, sql=sql, width=whole + scale, scale=scale, shown=scale)


def _scalar(text: str, oid: int, engine: str) -> str:
    if oid == pg.BOOL:
        return "true" if text == "t" else "false"
    if oid == pg.BYTEA:
        return f"unhex({duck_literal(text[2:])})"
    if oid in pg.FLOATS and text.startswith("-") and float(text) == 0:
        # DuckDB would take it for the constant 0, and merge expressions that differ in nothing else.
        return f"CASE WHEN random() < 2 THEN CAST('-0' AS {engine}) END"
    if oid == pg.INTERVAL:
        return "(to_months({}) + to_days({}) + to_microseconds({}))".format(*interval_parts(text))
    if oid in (pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ) and not is_plain_instant(text):
        raise Declined("Type", "a date outside the years 1 to 9999")
    return f"CAST({duck_literal(text)} AS {engine})"
