"""This module finds, from tokens alone, where WHERE or ON compares a column with an operand without columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pgmoor.sql.brackets import BRACKETS, closing, outermost, split_before
from pgmoor.sql.lexer import Kind, Token

ARITHMETIC = ("+", "-", "*", "/", "%", "||")
VALUE_FUNCTIONS = frozenset(
    {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
    | {"current_user", "current_role", "session_user", "current_schema", "current_catalog"}
)
_MAX_DEPTH = 16  # of parentheses around a condition, since each pair is searched for its end
_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPERATOR_CHARACTERS = frozenset("+-*/<>=~!@#%^&|?")
_ENDS = frozenset(
    {")", "]", ",", "where", "group", "having", "window", "order", "limit", "offset", "fetch", "for", "returning"}
    | {
        "union",
        "intersect",
        "except",
        "join",
        "inner",
        "left",
        "right",
        "full",
        "cross",
        "natural",
        "on",
        "when",
        "with",
    }
)
_CONSTRUCTS = frozenset({"cast", "coalesce", "nullif", "greatest", "least", "trim", *VALUE_FUNCTIONS})
_NOT_FUNCTIONS = frozenset({"any", "all", "some", "row", "array", "exists", "not", "select", "values"})
_BEFORE_OPERAND = frozenset({"", "(", ",", "=>", "from", "zone", *ARITHMETIC})
_TIME_TYPES = frozenset({"interval", "date", "time", "timestamp", "timestamptz"})
_UNITS = frozenset({"year", "month", "day", "hour", "minute", "second"})
# Pairs of words that are syntax, and so no column.
_PHRASES = frozenset(
    {("at", "time"), ("time", "zone"), ("with", "time"), ("without", "time"), ("double", "precision")}
    | {("timestamp", "with"), ("timestamp", "without")}
)


@dataclass(frozen=True)
class Comparison:
    column: Sequence[Token]  # a name, with its qualifiers
    operator: str  # with the column on its left, or "in"
    operand: Sequence[Token]
    functions: frozenset[str]  # the names that the operand calls
    end: int  # of the whole condition, which has only AND and OR above it


def comparisons(tokens: Sequence[Token]) -> Iterator[Comparison]:
    tokens = _with_whole_operators(tokens)
    for index, (before, token) in enumerate(pairwise(tokens), 1):
        if (before.key, token.key) == ("on", "conflict"):  # its WHERE describes an index
            return
        if token.key in ("where", "on") and before.key not in ("(", "distinct", ".", "as"):
            for condition in _conditions(tokens, index + 1):
                yield from _compared(condition)


def _with_whole_operators(tokens: Sequence[Token]) -> list[Token]:
    joined: list[Token] = []
    for token in tokens:
        last = joined[-1] if joined else None
        if last and last.end == token.start and {token.key[:1], last.key[:1]} <= _OPERATOR_CHARACTERS:
            joined[-1] = Token(Kind.SYMBOL, last.key + token.key, last.start, token.end, last.key + token.key)
        else:
            joined.append(token)
    return joined


def _conditions(tokens: Sequence[Token], start: int, depth: int = 0) -> Iterator[list[Token]]:
    """Yield what the ANDs and ORs of a clause connect."""
    index = start
    in_between = False
    while depth <= _MAX_DEPTH:
        key = tokens[index].key if index < len(tokens) else ")"
        following = tokens[index + 1].key if index + 1 < len(tokens) else ""
        is_word = tokens[index - 1].key == "." or (key, following) in (("left", "("), ("right", "("), ("with", "time"))
        if is_word and index < len(tokens):
            index += 1
        elif key in ("case", "select"):
            return
        elif key in _ENDS or key == "or" or (key == "and" and not in_between):
            if index > start and tokens[start].key == "(" and closing(tokens, start) == index - 1:
                yield from _conditions(tokens, start + 1, depth + 1)
            else:
                yield list(tokens[start:index])
            if key in _ENDS:
                return
            start = index = index + 1
        else:
            in_between = key == "between" or (in_between and key != "and")
            index = closing(tokens, index, BRACKETS) + 1


def _compared(condition: list[Token]) -> Iterator[Comparison]:
    at = next((n for n in outermost(condition) if condition[n].key in (*_MIRRORED, "between", "in")), 0)
    if not at:
        return
    column, operator, rest = condition[:at], condition[at].key, condition[at + 1 :]
    operands = [(operator, rest)]
    if operator == "between" and len(parts := split_before(rest, ("and",))) == 2:
        operands = [(">=", parts[0]), ("<=", parts[1][1:])]
        if any(calls(operand) is None for _, operand in operands):  # it may be SYMMETRIC, or go on with IS FALSE
            return
    elif operator == "in" and rest and rest[0].key == "(" and closing(rest, 0) == len(rest) - 1:
        items = split_before([rest[0]._replace(key=","), *rest[1:-1]], (",",))[1:]
        is_list = all(calls(item[1:]) is not None for item in items)
        operands = [(operator, item[1:]) for item in items if is_list]
    elif operator not in _MIRRORED:
        return
    elif not _is_column(column):
        column, operands = rest, [(_MIRRORED[operator], column)]
    for name, operand in operands:
        if _is_column(column) and (functions := calls(operand)) is not None:
            yield Comparison(column, name, operand, functions, condition[-1].end)


def _is_column(tokens: Sequence[Token]) -> bool:
    dotted = all(token.is_name for token in tokens[::2]) and all(token.key == "." for token in tokens[1::2])
    return dotted and len(tokens) % 2 == 1 and tokens[0].key not in VALUE_FUNCTIONS


def calls(operand: Sequence[Token]) -> frozenset[str] | None:
    """Return the functions' names, or None unless it is one value that is made of calls, casts and constants."""
    keys = ["", *(token.key or "?" for token in operand), "", ""]
    kinds = [None, *(token.kind for token in operand), None]
    functions = set()
    takes_commas = [False]
    for at, token in enumerate(operand, 1):
        before, key, after = keys[at - 1 : at + 2]
        if key == "(":
            takes_commas.append(kinds[at - 1] in (Kind.WORD, Kind.QUOTED) and before not in _BEFORE_OPERAND)
        elif key == ")" and len(takes_commas) > 1:
            takes_commas.pop()
        elif not token.is_name:
            if token.kind is Kind.SYMBOL and key not in (*ARITHMETIC, "::", ".", "=>", *("," * takes_commas[-1])):
                return None
        elif before in ("::", "as") or (before, key) in _PHRASES or (key, after) in _PHRASES:
            pass
        elif key in _NOT_FUNCTIONS:
            return None
        elif after == "(" and (before in _BEFORE_OPERAND or before == "."):
            functions |= {token.value} - _CONSTRUCTS
        elif not (after == "." and keys[at + 3 : at + 4] == ["("]) and not _is_syntax(keys, kinds, at, takes_commas):
            return None
    is_whole = bool(operand) and len(takes_commas) == 1 and keys[-3] not in (*ARITHMETIC, "::", ".")
    return frozenset(functions) if is_whole else None


def _is_syntax(keys: Sequence[str], kinds: Sequence[Kind | None], at: int, takes_commas: Sequence[bool]) -> bool:
    key = keys[at]
    if key in _TIME_TYPES:
        return kinds[at + 1] is Kind.STRING
    if key in ("as", "from"):
        return takes_commas[-1]
    is_label = keys[at + 1] == "=>" or (keys[at - 1] == "(" and keys[at - 2] == "extract")
    is_unit = key in _UNITS and kinds[at - 1] is Kind.STRING
    return is_label or is_unit or key in VALUE_FUNCTIONS or key in ("true", "false", "null")
