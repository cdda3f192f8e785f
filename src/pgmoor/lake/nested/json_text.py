"""This module writes DuckDB expressions over JSON text that keep jsonb's meaning.

DuckDB's parser turns a number with a fraction into a double, and finds the first of equal keys where jsonb keeps the
last. Text in which neither can matter takes the short way. In other text each number is first rewritten as a string
that begins with NUL, which PostgreSQL's own strings cannot hold.
"""

import re
from collections.abc import Callable, Sequence
from itertools import count, groupby

from pgmoor.lake.nested.members import PathStep
from pgmoor.sql.quoting import duck_literal

_NUMERAL = "-?[0-9][0-9.eE+-]*"
# Each match runs from one number to the next. A last one is added, so that none can start inside a string.
_UP_TO_NUMBER = rf'((?:[^"0-9-]|"(?:[^"\\]|\\.)*"|-[A-Za-z])*)({_NUMERAL})'
_STRING = r'"(?:[^"\\]|\\.)*"'
_FRACTION = "[0-9][.eE]"
_PLAIN_KEY = re.compile(r"[\w .:@-]+")
# DuckDB takes a trailing comma, NaN and Infinity, and numbers beyond numeric's range.
_LAX = r"(?i),\s*[\]}]|(?:^|[:,\[])\s*-?(?:nan|inf)|[0-9]e[+-]?[0-9]{4}"
_MAX_DIGITS = 16383  # of a numeric, after the point
_MAX_ZEROS = 140_000  # more than a numeric has before it
_holes = count()


def let(value: str, body: Callable[[str], str]) -> str:
    """Apply `body`, which may repeat its argument, to a value that is computed once."""
    if "(" not in value and " " not in value:
        return body(value)
    return f"invoke({function(body)}, {value})"


def function(body: Callable[[str], str]) -> str:
    """Return a lambda. Its parameter is named after the number of lambdas inside it, so that none hides it."""
    hole = f"\0{next(_holes)}\0"  # no SQL has a NUL
    sql = body(hole)
    name = f"json_{sql.count('lambda ')}"
    return f"lambda {name}: {sql.replace(hole, name)}"


def marked(text: str) -> str:
    """Return an array whose first item is the document, with its numbers as strings."""
    return rf"""regexp_replace('[' || {text} || ',0]', '{_UP_TO_NUMBER}', '\1"\\u0000\2"', 'g')"""


def unmarked(value: str) -> str:
    return rf"""regexp_replace(CAST({value} AS VARCHAR), '"\\u0000([^"]*)"', '\1', 'g')"""


def if_valid(text: str) -> str:
    """Return the text, or NULL wherever PostgreSQL would refuse it as jsonb and seldom elsewhere. It is repeated."""
    outside_strings = f"""regexp_matches(regexp_replace({text}, '{_STRING}', '""', 'g'), '{_LAX}')"""
    lax = f"CASE WHEN regexp_matches({text}, '{_LAX}') THEN {outside_strings} END"
    long = f"CASE WHEN strlen({text}) > {_MAX_DIGITS // 4} THEN regexp_matches({text}, '[0-9]{{1000}}') END"
    refused = rf"WHEN {lax} THEN NULL WHEN {long} THEN NULL WHEN contains({text}, '\u0000') THEN NULL"
    return f"CASE {refused} WHEN json_valid({text}) THEN {text} END"


def glimpse(text: str, path: Sequence[PathStep], body: Callable[[str, str], str]) -> str | None:
    """Apply `body` to DuckDB's own text of the value at a path of keys, and to the condition that ->> gives the same.

    That is so for most strings and integers, and it spares them the questions about their kind. `text` is repeated.
    """
    keys = [step.key for step in path if step.key and step.item is None and _PLAIN_KEY.fullmatch(step.key)]
    if not path or len(keys) < len(path):
        return None
    repeated = " OR ".join(_may_repeat(text, key) for key in dict.fromkeys(keys))
    found = f"CASE WHEN {repeated} THEN '{{' ELSE json_extract_string({text}, {duck_literal(_by_keys(keys))}) END"

    def judged(value: str) -> str:
        whole = " AND ".join(f"NOT contains({value}, '{mark}')" for mark in ".eE")
        scalar = f"{value} IS NULL OR ascii({value}) NOT IN ({ord('[')}, {ord('{')})"
        return body(value, f"CASE WHEN {is_number(value)} THEN {whole} ELSE {scalar} END")

    return let(found, judged)


def at(text: str, path: Sequence[PathStep]) -> str:
    """Return the text of the value at the path, without white space around it. `text` is repeated."""
    if not path:
        return f"trim({text}, ' ' || chr(9) || chr(10) || chr(13))"
    exact = _extract(marked(text), "$[0]")
    for step in path:
        exact = _step(exact, step, _last)
    exact = unmarked(exact)
    keys = dict.fromkeys(step.key for step in path if step.key is not None)
    if not all(map(_PLAIN_KEY.fullmatch, keys)):
        return exact
    quick = text
    for only_keys, steps in groupby(path, key=lambda step: step.item is None):
        if only_keys:
            quick = _first(quick, *(step.key or "" for step in steps))
        else:
            for step in steps:
                quick = _step(quick, step, _first)
    repeated = " OR ".join(_may_repeat(text, key) for key in keys) or "false"

    def checked(value: str) -> str:
        intact = f"WHEN {value} IS NULL OR starts_with({value}, '\"') OR NOT regexp_matches({value}, '{_FRACTION}')"
        if path[-1].item is not None:
            return f"CASE {intact} THEN {value} ELSE {exact} END"
        after_key = duck_literal(rf'"\Q{path[-1].key}\E"\s*:\s*({_NUMERAL})')
        number = f"WHEN {is_number(value)} THEN regexp_extract({text}, {after_key}, 1)"
        return f"CASE {intact} THEN {value} {number} ELSE {exact} END"

    return f"CASE WHEN {repeated} THEN {exact} ELSE {let(quick, checked)} END"


def items(container: str, wildcard: str) -> str:
    """Return the texts of an array's items, for [*], or of an object's values, for .*. `container` is repeated."""
    exact = f"list_transform(json_extract({marked(container)}, '$[0]{wildcard}'), lambda marked: {unmarked('marked')})"
    quick = f"CAST(json_extract({container}, '${wildcard}') AS VARCHAR[])"
    return f"CASE WHEN regexp_matches({container}, '{_FRACTION}') THEN {exact} ELSE {quick} END"


def is_number(value: str) -> str:
    return f"ascii({value}) BETWEEN {ord('-')} AND {ord('9')}"


def as_numeric(number: str) -> str:
    """Return a JSON number as numeric prints it: with no exponent, and no sign on a zero. `number` is repeated."""
    sign, whole, fraction, exponent = (
        f"regexp_extract({number}, '(-?)([0-9]+)[.]?([0-9]*)[eE](.*)', {group})" for group in (1, 2, 3, 4)
    )
    point = f"least(greatest(strlen({whole}) + TRY_CAST({exponent} AS BIGINT), -{_MAX_ZEROS}), {_MAX_ZEROS})"
    moved = (
        "CASE WHEN point <= 0 THEN '0.' || repeat('0', -point) || digits "
        "WHEN point >= strlen(digits) THEN digits || repeat('0', point - strlen(digits)) "
        "ELSE left(digits, point) || '.' || right(digits, -point) END"
    )
    moved = f"invoke(lambda digits, point: {moved}, {whole} || {fraction}, {point})"
    expanded = rf"regexp_replace({sign} || regexp_replace({moved}, '^0+([0-9])', '\1'), '^-([0.]+)$', '\1')"
    has_exponent = f"contains({number}, 'e') OR contains({number}, 'E')"
    zero = rf"WHEN starts_with({number}, '-0') THEN regexp_replace({number}, '^-([0.]+)$', '\1')"
    return f"CASE WHEN {has_exponent} THEN {expanded} {zero} ELSE {number} END"


def _extract(text: str, path: str) -> str:
    return f"CAST(json_extract({text}, {duck_literal(path)}) AS VARCHAR)"


def _first(text: str, *keys: str) -> str:
    return _extract(text, _by_keys(keys))


def _by_keys(keys: Sequence[str]) -> str:
    return "$" + "".join(f'."{key}"' for key in keys)


def _last(text: str, key: str) -> str:
    place = f"-list_position(list_reverse(json_keys({text})), {duck_literal(key)})"
    return f"CAST(json_extract({text}, '$.*')[{place}] AS VARCHAR)"


def _step(text: str, step: PathStep, by_key: Callable[[str, str], str]) -> str:
    def taken(value: str) -> str:
        options = [] if step.key is None else [by_key(value, step.key)]
        if step.item is not None:
            options.append(_extract(value, f"$[{'#' if step.item < 0 else ''}{step.item}]"))
        if step.key is None and step.item in (0, -1):
            options.append(f"CASE WHEN json_type({value}) NOT IN ('OBJECT', 'ARRAY') THEN {_extract(value, '$')} END")
        return options[0] if len(options) == 1 else f"coalesce({', '.join(options)})"

    return let(text, taken)


def _may_repeat(text: str, key: str) -> str:
    """Return a condition that holds if the text spells the key twice, or may spell it with an escape."""
    twice = duck_literal(f'%"{key}"%"{key}"%')
    escape = r"\\u00[2-7]" if key.isascii() else r"\\u"
    return rf"{text} LIKE {twice} OR CASE WHEN contains({text}, '\u') THEN regexp_matches({text}, '{escape}') END"
