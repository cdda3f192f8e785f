"""This module writes the DuckDB expression for a member of a document.

Some aspects have values of which it cannot be sure. A `Settle` says what the expression does about those.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial, reduce
from typing import Any, assert_never

from pgmoor import pgtypes as pg
from pgmoor.lake.nested import json_text, jsonpath, matching
from pgmoor.lake.nested.json_text import let
from pgmoor.lake.nested.members import Aspect, Member, PathStep
from pgmoor.lake.nested.spots import InText, Leaf, Spot
from pgmoor.sql.quoting import duck_failure, duck_literal

Settle = Callable[[str | None, str], str]  # given the condition under which it is in doubt, if any, and the value

_NEGATIVE_ZERO = r":\s*-0\s*[,}]"
# The plainest spellings, which both sides read alike and which cannot overflow a float.
SPELLINGS = {
    **dict.fromkeys(pg.INTEGERS, "-?[0-9]+"),
    pg.FLOAT4: r"-?[0-9]{1,18}(\.[0-9]{1,30})?",
    pg.FLOAT8: r"-?[0-9]{1,99}(\.[0-9]{1,99})?([eE][+-]?[0-9]{1,2})?",
    pg.NUMERIC: r"0(\.[0-9]{1,99})?|-0\.0{0,99}[1-9][0-9]{0,99}|-?[1-9][0-9]{0,99}(\.[0-9]{1,99})?",
    pg.BOOL: "true|false|t|f|1|0",
}


def failing(message: str) -> Settle:
    """Fail with the message. error() would be volatile, and keep filters from the reader."""

    def settle(doubt: str | None, value: str) -> str:
        if doubt is None:
            return value
        return f"CASE WHEN {doubt} THEN {duck_failure(message)} ELSE {value} END"

    return settle


def noting(doubt: str | None, value: str) -> str:
    """Keep the doubt beside the value, for a copy, whose rows need not all be wanted."""
    return f"struct_pack(doubt := {doubt or 'false'}, value := {value})"


def noted(sql: str, member: Member, settle: Settle) -> str:
    """Read what `noting` has kept."""
    value = f"struct_extract({sql}, 'value')"
    if member.each:
        value = f"list_transform({value}, lambda note: {noted('note', member.each, settle)})"
    return settle(f"struct_extract({sql}, 'doubt')", value)


def read(document: Spot, member: Member, settle: Settle) -> str:
    if isinstance(document, InText) and not document.found and not document.path:
        return let(document.sql, lambda text: _read(InText(sql=text), member, settle, settle))
    return _read(document, member, settle, settle)


def read_text(text: str, member: Member, settle: Settle) -> str:
    """Read a member of a document that is given as its text."""
    if not member.parses:
        return read(InText(sql=text), member, settle)

    def from_valid(valid: str) -> str:
        def unless_invalid(doubt: str | None, value: str) -> str:
            return settle(_either(f"{valid} IS NULL AND {text} IS NOT NULL", doubt), value)

        return _read(InText(sql=valid), member, unless_invalid, settle)

    return let(let(text, json_text.if_valid), from_valid)


def _read(document: Spot, member: Member, settle: Settle, settle_item: Settle) -> str:
    if member.is_field:
        return _field(document, member, settle)
    found = reduce(lambda outer, step: outer.step(step), member.path, document)

    def asked(spot: Spot) -> str:
        doubt, value = _aspect(spot, member, settle_item)
        if member.aspect is Aspect.SPELLING and isinstance(document, InText):  # DuckDB reads -0 as 0
            doubt = _either(doubt, f"{spot.json()} = '0' AND regexp_matches({document.sql}, '{_NEGATIVE_ZERO}')")
        return settle(doubt, value)

    thorough = found.bound(asked)
    is_integer = member.aspect is Aspect.PARSED and member.target in pg.INTEGERS
    if not isinstance(document, InText) or not (member.aspect is Aspect.TEXT or is_integer):
        return thorough

    def quickly(text: str, is_exact: str) -> str:
        value = f"TRY_CAST({text} AS {pg.engine_type(member.target)})" if is_integer else text
        usual = f"CAST({value} AS VARCHAR) IS NOT DISTINCT FROM {text}" if is_integer else is_exact
        return f"CASE WHEN {usual} THEN {settle(None, value)} ELSE {thorough} END"

    return json_text.glimpse(document.sql, document.path + member.path, quickly) or thorough


def _field(record: Spot, member: Member, settle: Settle) -> str:
    def unless_misshapen(doubt: str | None, value: str) -> str:
        return settle(_either(record.is_not("object"), doubt), value)

    return _read(record, replace(member, is_field=False), unless_misshapen, settle)


def parse_constant(text: str) -> Any:
    return json.loads(text, parse_float=Decimal, parse_int=Decimal)


def number_key(number: Decimal) -> str:
    """Return what the aspect NUMBER gives for it."""
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def identity(spot: Spot) -> str:
    """Return text that is equal exactly where two scalars are."""
    return f"coalesce('\"' || {spot.string()}, {_number_key(spot)}, {spot.json()})"


def _aspect(spot: Spot, member: Member, settle: Settle) -> tuple[str | None, str]:
    match member.aspect:
        case Aspect.JSON:
            return None, spot.json()
        case Aspect.TEXT:
            return spot.is_container(), spot.text()
        case Aspect.SPELLING:
            return spot.is_container(), f"coalesce({spot.string()}, nullif({spot.json()}, 'null'))"
        case Aspect.KIND:
            return None, spot.kind()
        case Aspect.STRING:
            return None, spot.string()
        case Aspect.NUMBER:
            return None, _number_key(spot)
        case Aspect.BOOLEAN:
            return None, spot.boolean()
        case Aspect.LENGTH:
            return spot.is_not("array"), f"CAST({spot.length()} AS INTEGER)"
        case Aspect.PARSED:
            return _parsed(spot, member.target)
        case Aspect.CAST:
            doubt, value = _parsed(spot, member.target)
            return _either(spot.is_not("boolean" if member.target == pg.BOOL else "number"), doubt), value
        case Aspect.HAS:
            key = spot.step(PathStep(member.operand)).exists()
            return None, _test(spot, f"{key} OR {_contains(spot, member.operand)}")
        case Aspect.CONTAINS:
            return None, _test(spot, _contains(spot, parse_constant(member.operand)))
        case Aspect.HOLDS:
            return None, _test(spot, _holds(spot, parse_constant(member.operand)))
        case Aspect.REACHES | Aspect.MATCHES:
            predicate = jsonpath.predicate_of(member.operand, member.aspect is Aspect.MATCHES)
            assert predicate
            return None, matching.verdict(spot, predicate)
        case Aspect.FIRST | Aspect.FOUND:
            path = jsonpath.predicate_of(member.operand, matches=False)
            assert isinstance(path, jsonpath.Exists)
            return None, (matching.first if member.aspect is Aspect.FIRST else matching.every)(spot, path.steps)
        case Aspect.RECORD:
            assert member.each
            return None, f"CASE WHEN {spot.exists()} THEN [{read(spot, member.each, settle)}] END"
        case Aspect.KEYS:
            return spot.is_not("object"), _in_order(spot.keys())
        case Aspect.ITEMS | Aspect.VALUES:
            each = partial(read, member=member.each or Member((), Aspect.JSON), settle=settle)
            if member.aspect is Aspect.ITEMS:
                return spot.is_not("array"), spot.each(each)
            last = "lambda name: found[-list_position(list_reverse(names), name)]"
            picked = f"lambda names, found: list_transform({_in_order('names')}, {last})"
            return spot.is_not("object"), f"invoke({picked}, {spot.keys()}, {spot.values(each)})"
        case _:
            assert_never(member.aspect)


def _in_order(keys: str) -> str:
    """jsonb keeps each key once, by length and then by its bytes."""
    ordered = f"list_sort(list_transform(list_distinct({keys}), lambda k: {{'n': strlen(k), 'k': k}}))"
    return f"list_transform({ordered}, lambda sized: sized['k'])"


def _either(*doubts: str | None) -> str | None:
    return f"({' OR '.join(filter(None, doubts))})" if any(doubts) else None


def _test(spot: Spot, condition: str) -> str:
    return f"CASE WHEN {spot.exists()} THEN coalesce({condition}, false) END"


def _number_key(spot: Spot) -> str:
    return let(spot.number(), "CASE WHEN contains({0}, '.') THEN rtrim(rtrim({0}, '0'), '.') ELSE {0} END".format)


def _parsed(spot: Spot, target: int) -> tuple[str | None, str]:
    engine = pg.engine_type(target)
    if isinstance(spot, Leaf):
        source, value = spot.type.oid, spot.value
        if source == target and target in pg.FLOATS:  # jsonb has no negative zero, and its NaN has no sign
            return None, f"CASE WHEN {value} = 0 THEN 0 WHEN isnan({value}) THEN 'NaN' ELSE {value} END"
        if source == target:
            return None, value
        if source in pg.INTEGERS and target == pg.NUMERIC:
            return None, spot.text()
        if source in pg.INTEGERS and target in (*pg.INTEGERS, pg.FLOAT8):
            cast = f"TRY_CAST({value} AS {engine})"
            narrows = target == pg.INT2 or (source, target) == (pg.INT8, pg.INT4)
            return f"({value} IS NOT NULL AND {cast} IS NULL)" if narrows else None, cast

    def converted(text: str) -> str:
        cast = f"TRY_CAST({text} AS {engine})" if engine else text
        return f"CASE WHEN regexp_full_match({text}, '{SPELLINGS[target]}') THEN {cast} END"

    value = let(spot.text(), converted)
    return f"({spot.kind()} <> 'null' AND {value} IS NULL)", value


def _contains(spot: Spot, constant: Any) -> str:
    """At the top, an array also contains a scalar that it has."""
    if isinstance(constant, dict | list):
        return _holds(spot, constant)
    return f"({_holds(spot, constant)} OR {_holds(spot, [constant])})"


def _holds(spot: Spot, constant: Any) -> str:
    """Return a condition that may be NULL for false."""
    match constant:
        case dict():
            tests = [_held(spot.step(PathStep(key)), value) for key, value in constant.items()]
            return f"({' AND '.join(tests)})" if tests else f"({spot.kind()} = 'object')"
        case list():
            tests = [_any_holds(spot, item) for item in constant]
            return f"({' AND '.join(tests)})" if tests else f"({spot.kind()} = 'array')"
        case str():
            return f"({spot.string()} = {duck_literal(constant)})"
        case bool():
            return f"({spot.boolean()} = {constant})"
        case None:
            return f"({spot.kind()} = 'null')"
    return f"({_number_key(spot)} = '{number_key(constant)}')"


def _held(spot: Spot, constant: Any) -> str:
    return spot.bound(lambda found: _holds(found, constant))


def _any_holds(array: Spot, constant: Any) -> str:
    return f"list_contains({array.each(lambda item: _holds(item, constant))}, true)"
