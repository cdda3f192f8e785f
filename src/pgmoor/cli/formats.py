"""This module prints PostgreSQL's text as a table, CSV or JSON. A format gives one result's output piece by piece."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Final

from pgmoor import pgtypes

Row = Sequence[str | None]
Format = Callable[[list[str], list[int], Iterable[Sequence[Row]]], Iterator[str]]

_NUMBERS: Final = pgtypes.INTEGERS | pgtypes.FLOATS | {pgtypes.NUMERIC}
_CSV_SPECIAL: Final = re.compile(r'[",\r\n]|^\\\.$|^$')
_CONTROL: Final = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_JSON_BOOLEANS: Final = {"t": "true", "f": "false", None: "null"}
_json_string: Final = json.JSONEncoder(ensure_ascii=False).encode


def as_csv(names: list[str], oids: list[int], chunks: Iterable[Sequence[Row]]) -> Iterator[str]:
    """Write CSV as COPY does: NULL is nothing, and an empty string is two quotes."""
    yield ",".join(map(_csv_field, names)) + "\n"
    for rows in chunks:
        columns = [_csv_column(column) for column in zip(*rows, strict=True)]
        yield "\n".join(map(",".join, zip(*columns, strict=True))) + "\n" if columns else "\n" * len(rows)


def _csv_column(values: tuple[str | None, ...]) -> Iterable[str]:
    if all(values):
        present = list(filter(None, values))
        joined = "".join(present)
        if not any(character in joined for character in '",\r\n\\'):
            return present
    return map(_csv_field, values)


def _csv_field(value: str | None) -> str:
    if value is None:
        return ""
    return '"' + value.replace('"', '""') + '"' if _CSV_SPECIAL.search(value) else value


def as_json(names: list[str], oids: list[int], chunks: Iterable[Sequence[Row]]) -> Iterator[str]:
    """Write an array with one object a line. Numbers keep every digit."""
    template = "{" + ", ".join(_json_string(name).replace("%", "%%") + ": %s" for name in names) + "}"
    opening = "[\n"
    for rows in filter(None, chunks):
        columns = map(_json_column, zip(*rows, strict=True), oids)
        objects = map(template.__mod__, zip(*columns, strict=True)) if names else ["{}"] * len(rows)
        yield opening + ",\n".join(objects)
        opening = ",\n"
    yield "[]\n" if opening == "[\n" else "\n]\n"


def _json_column(values: tuple[str | None, ...], oid: int) -> list[str]:
    if oid in _NUMBERS:  # JSON has no NaN or Infinity
        return [f'"{value}"' if value and not value[-1].isdigit() else value or "null" for value in values]
    if oid == pgtypes.BOOL:
        return [_JSON_BOOLEANS[value] for value in values]
    if oid in (pgtypes.JSON, pgtypes.JSONB):
        return [value or "null" for value in values]
    return list(map(_json_string, values))


def as_table(names: list[str], oids: list[int], chunks: Iterable[Sequence[Row]]) -> Iterator[str]:
    """Align the rows much as psql does, which means holding the whole result."""
    header, *rows = ([_lines(value) for value in row] for row in chain([names], chain.from_iterable(chunks)))
    widths = [max(map(_width, chain.from_iterable(column))) for column in zip(header, *rows, strict=True)]
    yield from _table_row(header, widths, [False] * len(names))
    yield "+".join("-" * (width + 2) for width in widths) + "\n"
    right_aligned = [oid in _NUMBERS for oid in oids]
    for row in rows:
        yield from _table_row(row, widths, right_aligned)
    yield "(1 row)\n" if len(rows) == 1 else f"({len(rows)} rows)\n"


def _table_row(cells: list[list[str]], widths: list[int], right_aligned: list[bool]) -> Iterator[str]:
    for line in zip_longest(*cells, fillvalue=""):
        padded = []
        for text, width, right in zip(line, widths, right_aligned, strict=True):
            gap = " " * (width - _width(text))
            padded.append(gap + text if right else text + gap)
        yield f" {' | '.join(padded)}".rstrip(" ") + "\n"


def _lines(value: str | None) -> list[str]:
    """Control characters are spelled out, so that no value can drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02X}", (value or "").expandtabs()).split("\n")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text if not unicodedata.combining(c))


FORMATS: Final[dict[str, Format]] = {"table": as_table, "csv": as_csv, "json": as_json}
