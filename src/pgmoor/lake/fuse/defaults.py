"""This module finds the value of a column in blocks written before it was added.

Databend stores a default as SQL, folded to a literal. It is parsed here, and only checked values go further.
"""

import json
import re
from datetime import UTC, date, datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.fuse import types
from pgmoor.lake.fuse.files import choice
from pgmoor.lake.snapshot import Constant, Value
from pgmoor.lake.types import List, Map, PgType, Scalar, Stored, Struct, decoded

_TOKEN = re.compile(r"'(?:[^'\\]|\\.|'')*+'|[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?|-?\w+|::|\S", re.DOTALL)
_ESCAPE = re.compile(r"''|\\(x[0-7][0-9a-fA-F]|u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPES = dict(zip("0abefnrtv\\'\"", "\0\a\b\x1b\f\n\r\t\v\\'\"", strict=True))
_INTERVAL = re.compile(
    r"(?:(-?\d+) years? ?)?(?:(-?\d+) months? ?)?(?:(-?\d+) days? ?)?(?:(-?)(\d+):(\d\d):(\d\d(?:\.\d{1,6})?))?"
)
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_ZEROS = {
    **dict.fromkeys((pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ), "1970-01-01"),
    **{pg.BOOL: "false", pg.TEXT: "", pg.BYTEA: "", pg.INTERVAL: "0 days", pg.JSONB: "null"},
}


def default(name: str, data_type: Any, expression: str | None) -> Constant:
    stored = types.declared(data_type)
    try:
        value = _zero(data_type) if expression is None else _Parser(expression).whole()
        return Constant(decoded(stored), _cast(value, stored))
    except (ValueError, LookupError, ArithmeticError, RecursionError):
        problem = "is missing from older blocks, and its default is not a constant that pgmoor can read"
        hint = "Store its values in Databend with UPDATE ... SET column = column, or leave the column out."
        detail = expression and f"The default is {expression[:200]!r}."
        error = SqlError(SqlState.FEATURE_NOT_SUPPORTED, f'column "{name}" {problem}', hint, detail)
        return Constant(decoded(stored), None, error)


def _zero(data_type: Any) -> Value:
    kind, content = choice(data_type)
    match kind, decoded(types.declared(data_type)):
        case "Nullable", _:
            return None
        case "Tuple", Struct():
            return tuple(map(_zero, content["fields_type"]))
        case "Vector", List():
            return ("0",) * min(choice(content)[1], 1 << 16)
        case _, Scalar(shown):
            return _ZEROS.get(shown.oid, "0")
    return ()


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]

    def take(self, *options: str) -> bool:
        found = bool(self.tokens) and self.tokens[-1].lower() in options
        if found:
            self.tokens.pop()
        return found

    def need(self, token: str) -> None:
        if not self.take(token):
            raise ValueError(token)

    def whole(self) -> Value:
        value = self.value()
        if self.tokens:
            raise ValueError(self.tokens[-1])
        return value

    def value(self) -> Value:
        value = self.atom()
        while self.take("::"):  # only casts that Databend prints to keep a literal's type
            if not self.take("string", "float32", "float64"):
                raise ValueError("::")
        return value

    def atom(self) -> Value:
        token = self.tokens.pop()
        if token in _CLOSERS:
            items: list[Value] = []
            while not self.take(_CLOSERS[token]):
                item = self.value()
                if token == "{":
                    self.need(":")
                    item = item, self.value()
                items.append(item)
                if self.tokens[-1] != _CLOSERS[token]:
                    self.need(",")
            return tuple(items)
        if token.lower() == "from_hex":
            match self.atom():
                case (str(digits),):
                    return bytes.fromhex(digits)
        elif len(token) > 1 and token[0] == "'":
            return _ESCAPE.sub(_unescape, token[1:-1])
        elif token.lower() == "null":
            return None
        elif token.lower() in ("true", "false", "nan", "inf", "-inf") or token.lstrip("+-")[:1].isdigit():
            return token.lower()
        raise ValueError(token)


def _unescape(found: re.Match[str]) -> str:
    code = found[1] or "'"
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, found[0])


def _cast(value: Value, stored: Stored) -> Value:
    if stored == types.BITMAP and isinstance(value, str):
        value = tuple(map(str, sorted({int(member) for member in value.split(",") if member})))
    if stored in (types.GEOMETRY, types.GEOGRAPHY) and isinstance(value, str):
        raise ValueError("well-known text")
    match decoded(stored) if stored == types.BITMAP else stored, value:
        case _, None:
            return None
        case List(element), tuple(items):
            return tuple(_cast(item, element) for item in items)
        case Struct(members), tuple(items):
            return tuple(_cast(item, member) for item, (_, member) in zip(items, members, strict=True))
        case Map(key, content), tuple():
            return _cast(value, List(Struct((("key", key), ("value", content)))))
    match decoded(stored), value:
        case types.BINARY, str() | bytes():
            return value.encode() if isinstance(value, str) else value
        case Scalar(shown), str(text) if b"\0" not in text.encode():
            return _scalar(text, shown)
    raise ValueError("a value of another type")


def _scalar(text: str, shown: PgType) -> str:
    """Return the value in the one spelling that DuckDB and pruning read alike."""
    match shown.oid:
        case pg.BOOL:
            return {"true": "true", "false": "false", "1": "true", "0": "false"}[text.lower()]
        case pg.INT2 | pg.INT4 | pg.INT8:
            return str(int(text))
        case pg.FLOAT4 | pg.FLOAT8:
            return repr(float(text))
        case pg.NUMERIC if (size := pg.numeric_size(shown.typmod)) and Decimal(text).is_finite():
            context = Context(size[0], ROUND_HALF_UP)
            return f"{context.plus(context.quantize(Decimal(text), Decimal(f'1e-{size[1]}'))):f}"
        case pg.DATE:
            return date.fromisoformat(text).isoformat()
        case pg.TIMESTAMP | pg.TIMESTAMPTZ:
            moment = datetime.fromisoformat(re.sub(r" (?=[-+]\d)", "", text))
            utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            return f"{utc}+00" if shown.oid == pg.TIMESTAMPTZ else str(utc)
        case pg.INTERVAL if text and (found := _INTERVAL.fullmatch(text)):
            years, months, days, sign, hours, minutes, seconds = found.groups("0")
            micros = (int(hours) * 60 + int(minutes)) * 60_000_000 + int(Decimal(seconds) * 1_000_000)
            minus = "-" if sign == "-" else ""
            return f"{int(years) * 12 + int(months)} months {int(days)} days {minus}{micros} microseconds"
        case pg.JSONB:
            json.loads(text, parse_constant=int)  # which rejects NaN
            return text
        case pg.TEXT:
            return text
    raise ValueError(text)
