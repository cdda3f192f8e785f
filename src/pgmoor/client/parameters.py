"""This module turns placeholders in either style, `$1` or `%s` and `%(name)s`, into each statement's own `$n`."""

import re
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.edits import Edit, apply
from pgmoor.sql.lexer import Kind
from pgmoor.sql.statements import Statement

Parameters = Sequence[object] | Mapping[str, object]

_PERCENT: Final = re.compile(r"%%|%(?:\((?P<name>[^()]+)\))?s(?![\w$])")
_HINT: Final = "Use $1, $2 or %s with a list of values, or %(name)s with a dict."


class BoundQuery(NamedTuple):
    text: str
    values: list[object]


class _Slot(NamedTuple):
    start: int
    end: int
    key: int | str  # into the parameters


def bind(statements: list[Statement], parameters: Parameters | None) -> list[BoundQuery]:
    """Check the whole script before any of it runs. Without parameters, the text is left as it is."""
    if not isinstance(parameters, Sequence | Mapping | None) or isinstance(parameters, str | bytes):
        raise _mistake(f"parameters must be a list, tuple or dict, not {type(parameters).__name__}")
    if parameters is None:
        return [BoundQuery(statement.text, []) for statement in statements]
    numbered = [_numbered(statement) for statement in statements]
    percent_style = not any(numbered)
    slots = _percents(statements) if percent_style else numbered
    keys = {slot.key for found in slots for slot in found}
    pairs = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters)
    values: dict[int | str, object] = dict(pairs)
    if missing := sorted(keys - values.keys(), key=str):
        name = f"%({missing[0]})s" if isinstance(missing[0], str) else f"parameter {missing[0] + 1}"
        raise _mistake(f"no value was given for {name}")
    if not isinstance(parameters, Mapping) and (unused := sorted(values.keys() - keys)):
        raise _mistake(f"parameter {int(unused[0]) + 1} has no placeholder")
    return [_fill(statement, found, values, percent_style) for statement, found in zip(statements, slots, strict=True)]


def _numbered(statement: Statement) -> list[_Slot]:
    return [_Slot(t.start, t.end, int(t.value[1:]) - 1) for t in statement.tokens if t.kind is Kind.PARAMETER]


def _percents(statements: list[Statement]) -> list[list[_Slot]]:
    """Find placeholders only outside strings, quoted names and comments, so LIKE '%s' needs no escape."""
    slots: list[list[_Slot]] = []
    position = 0
    for statement in statements:
        slots.append([])
        end = 0
        for token in statement.tokens:
            if token.key == "%" and token.start >= end and (match := _PERCENT.match(statement.script, token.start)):
                end = match.end()
                if match[0] != "%%":
                    slots[-1].append(_Slot(token.start, end, match["name"] or position))
                    if not match["name"]:
                        position += 1
    return slots


def _fill(statement: Statement, slots: list[_Slot], values: dict[int | str, object], percent_style: bool) -> BoundQuery:
    keys = sorted({slot.key for slot in slots})
    numbers = {key: number for number, key in enumerate(keys, 1)}
    edits = []
    for slot in slots:
        # PostgreSQL would read LIMIT$1 as one word.
        gap = " " if statement.script[slot.start - 1 : slot.start].isalnum() else ""
        edits.append(Edit(slot.start - statement.start, slot.end - statement.start, f"{gap}${numbers[slot.key]}"))
    text = apply(statement.text, edits)
    return BoundQuery(text.replace("%%", "%") if percent_style else text, [values[key] for key in keys])


def _mistake(message: str) -> SqlError:
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, message, _HINT)
