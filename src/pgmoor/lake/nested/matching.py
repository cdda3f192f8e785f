"""This module writes the DuckDB expressions for an SQL/JSON path, after jsonpath_exec.c in lax mode.

A predicate is false, unknown or true. As numbers, those make AND a minimum and OR a maximum.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import assert_never

from pgmoor import pgtypes as pg
from pgmoor.lake.nested.json_text import let
from pgmoor.lake.nested.jsonpath import Comparison, Each, Exists, Junction, Key, Not, Predicate, Steps, Subscript
from pgmoor.lake.nested.members import PathStep
from pgmoor.lake.nested.spots import Leaf, Spot
from pgmoor.sql.quoting import duck_literal

_FALSE, _UNKNOWN, _TRUE = range(3)
_FLOAT_DIGITS = 15  # a double tells apart all decimals that have no more


def verdict(spot: Spot, predicate: Predicate) -> str:
    """Return the predicate's value, which is NULL where it is unknown or there is no document."""
    return f"CASE WHEN {spot.exists()} THEN [false, NULL, true][{_truth(spot, predicate)} + 1] END"


def first(spot: Spot, steps: Steps) -> str:
    """Return the JSON of the first thing that the steps lead to."""
    return _followed(spot, steps, lambda item: item.json(), "list_aggr({}, 'any_value')".format)


def every(spot: Spot, steps: Steps) -> str:
    """Return a JSON array of all that the steps lead to."""
    items = _followed(spot, steps, lambda item: item.json(), "list_aggr({}, 'string_agg', ',')".format)
    return f"CASE WHEN {spot.exists()} THEN concat('[', {items}, ']') END"


def _truth(spot: Spot, predicate: Predicate) -> str:
    match predicate:
        case Not():
            return f"({_TRUE} - {_truth(spot, predicate.operand)})"
        case Junction():
            operands = ", ".join(_truth(spot, operand) for operand in predicate.operands)
            return f"{'least' if predicate.is_and else 'greatest'}({operands})"
        case Exists():
            return _truest(spot, predicate.steps, lambda item: f"CASE WHEN {item.exists()} THEN {_TRUE} END")
        case Comparison():

            def compared(item: Spot) -> str:
                known = f"CAST({_compared(item, predicate)} AS INTEGER) * {_TRUE}"
                return f"coalesce({known}, CASE WHEN {item.exists()} THEN {_UNKNOWN} END)"

            return _truest(spot, (*predicate.steps, Each()), compared)
        case _:
            assert_never(predicate)


def _truest(spot: Spot, steps: Steps, truth: Callable[[Spot], str]) -> str:
    def greatest(truths: str) -> str:
        return f"list_aggr({truths}, 'max')"

    return f"coalesce({_followed(spot, steps, truth, greatest)}, {_FALSE})"


def _followed(spot: Spot, steps: Steps, body: Callable[[Spot], str], gather: Callable[[str], str]) -> str:
    """Apply `body` to all that the steps lead to. It must give NULL where there is nothing."""
    if not steps:
        return body(spot)
    step = steps[0]

    def onward(found: Spot) -> str:
        return _followed(found, steps[1:], body, gather)

    def filtered(item: Spot) -> str:
        assert isinstance(step, Each) and step.predicate
        return f"(CASE WHEN {_truth(item, step.predicate)} = {_TRUE} THEN {onward(item)} END)"

    def inside(outer: Spot, taken: PathStep) -> str:
        is_read_once = len(steps) > 1 and not isinstance(steps[1], Subscript)
        return onward(outer.step(taken)) if is_read_once else outer.step(taken).bound(onward)

    match step:
        case Key():
            return spot.unwrapped(lambda item: inside(item, PathStep(step.name)), gather)
        case Each():
            return spot.unwrapped(filtered if step.predicate else onward, gather)
        case Subscript():
            found = inside(spot, PathStep(None, step.item))
            if step.item > 0:
                return found
            # To a path, unlike the operator ->, even an object is an array of one.
            return f"(CASE WHEN {spot.kind()} = 'object' THEN {onward(spot)} ELSE {found} END)"
        case _:
            assert_never(step)


def _compared(item: Spot, comparison: Comparison) -> str:
    """Values of different kinds compare as unknown, except that a null is unequal to all others."""
    constant, operator = comparison.constant, comparison.operator.replace("==", "=")
    if operator == "starts with":
        return f"starts_with({item.string()}, {duck_literal(str(constant))})"
    if constant is None:
        if_null = operator in ("=", "<=", ">=")
        return f"(CASE {item.kind()} = 'null' WHEN true THEN {if_null} WHEN false THEN {operator == '!='} END)"
    if isinstance(constant, str):
        alike = f"{item.string()} {operator} {duck_literal(constant)}"
    elif isinstance(constant, bool):
        alike = f"{item.boolean()} {operator} {constant}"
    else:
        alike = _with_number(item, operator, constant)
    return f"coalesce({alike}, CASE WHEN {item.kind()} = 'null' THEN {operator == '!='} END)"


def _with_number(item: Spot, operator: str, number: Decimal) -> str:
    if isinstance(item, Leaf) and item.type.oid in pg.INTEGERS and number == math.floor(number):
        return f"{item.value} {operator} {math.floor(number)}"
    is_short = len(number.as_tuple().digits) <= _FLOAT_DIGITS
    as_float = f"{operator} CAST('{number}' AS DOUBLE)"
    if isinstance(item, Leaf) and item.type.oid == pg.FLOAT8 and is_short:
        return f"CASE WHEN isfinite({item.value}) THEN {item.value} {as_float} END"

    def compared(text: str) -> str:
        quick = f"WHEN {is_short} AND strlen({text}) <= {_FLOAT_DIGITS} THEN CAST({text} AS DOUBLE) {as_float}"
        return f"CASE {quick} ELSE {_order(text, number)} {operator} 0 END"

    return let(item.number(), compared)


def _order(text: str, number: Decimal) -> str:
    """Return -1, 0 or 1 as a printed numeric of any length is below, at or above the number. `text` is repeated."""
    whole, _, fraction = f"{number.copy_abs():f}".partition(".")
    digits = whole + fraction.rstrip("0")
    away = -1 if number < 0 else 1  # the order of what is further from zero, on the number's side
    own_whole = f"ltrim(split_part({text}, '.', 1), '-')"
    own_digits = f"{own_whole} || rtrim(split_part({text}, '.', 2), '0')"
    return (
        f"CASE WHEN {text} IS NULL THEN NULL WHEN starts_with({text}, '-') <> {number < 0} THEN {-away} "
        f"WHEN strlen({own_whole}) > {len(whole)} THEN {away} WHEN strlen({own_whole}) < {len(whole)} THEN {-away} "
        f"WHEN {own_digits} > '{digits}' THEN {away} WHEN {own_digits} < '{digits}' THEN {-away} ELSE 0 END"
    )
