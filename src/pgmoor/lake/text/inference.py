"""Inference finds the type that holds every value of a column in all of a table's files, or else text."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from pgmoor import pgtypes
from pgmoor.errors import SqlError
from pgmoor.lake.plain.options import ReadOptions
from pgmoor.lake.text import spellings
from pgmoor.lake.text.records import as_json, as_text
from pgmoor.lake.text.source import excerpt
from pgmoor.lake.text.survey import VALUE, Reading, Seen, Survey
from pgmoor.lake.types import TEXT_SCALAR, Scalar, Stored, Unreadable, decimal, scalar_of

_NUMBERS = spellings.NUMBERS | {"special"}
_SEPARATORS = ("DECIMAL_SEPARATOR = '.'", "DECIMAL_SEPARATOR = ','")
_MARKS = {"point": ".", "comma": ","}
_CLOCKS = {"date": pgtypes.DATE, "timestamp": pgtypes.TIMESTAMP, "timestamptz": pgtypes.TIMESTAMPTZ}
_ADDRESS = re.compile(spellings.ADDRESS)
_DOUBLE_DIGITS = 15
_NARROW_DIGITS = 18  # DuckDB's fast decimals. Room to spare keeps the type when files are added.

Found = Sequence[tuple[Survey, Seen]]  # one column's, without the NULLs
Typed = tuple[Stored, Reading]


class _Ambiguous(Exception):
    def __init__(self, example: str, problem: str, fixes: Sequence[str]) -> None:
        self.example = example
        self.problem = problem
        self.fixes = fixes


class Habits(NamedTuple):
    """Habits are what the table's unambiguous values show."""

    marks: set[str]
    orders: set[str]

    @staticmethod
    def of(columns: Sequence[Found]) -> "Habits":
        kinds = [_kinds(found) for found in columns]
        numbers = [found for found, each in zip(columns, kinds, strict=True) if each <= _NUMBERS]
        marks = {_MARKS[seen.kind] for found in numbers for _, seen in found if seen.formatted and seen.kind in _MARKS}
        orders = {kind[:3] for each in kinds if all(" " in kind for kind in each) for kind in each}
        return Habits(marks, orders & {"dmy", "mdy"})


class Inference:
    def __init__(
        self, options: ReadOptions, is_json: bool, habits: Habits, line_of: Callable[[Survey, str], int | None]
    ) -> None:
        self._options = options
        self._is_json = is_json
        self._habits = habits
        self._line_of = line_of
        self._text = as_text(VALUE) if is_json else VALUE
        self._given = dict(each.rsplit(":", 1) for each in options.typed_columns.split())

    def column(self, column_id: str, name: str, found: Found) -> Typed:
        if given := self._given.get(column_id):
            return self._for_given_type(given, found)
        if any(_as_list(each) in _as_list(self._options.text_columns) for each in ("*", name or "*")):
            return self._own_text(found)
        try:
            typed = self._typed(found)
        except _Ambiguous as doubt:
            return self._refusal(name, found, doubt), Reading("NULL")
        if not typed and self._is_json and not _are_strings(found):
            return scalar_of(pgtypes.JSONB), Reading(as_json(VALUE), True)
        return typed or (TEXT_SCALAR, Reading(self._text))

    def _own_text(self, found: Found) -> Typed:
        whole = f"CASE WHEN json_type({VALUE}) IN ('OBJECT', 'ARRAY') THEN {as_json(VALUE)} ELSE {self._text} END"
        return TEXT_SCALAR, Reading(whole if self._is_json else VALUE, not _are_strings(found))

    def _for_given_type(self, kind: str, found: Found) -> Typed:
        """Return the text to cast. Only spellings that PostgreSQL would not take are read here."""
        if kind == "json" and self._is_json:
            return scalar_of(pgtypes.JSONB), Reading(as_json(VALUE), True)
        kinds = _kinds(found)
        cell = self._cell(found)
        typed = None
        with suppress(_Ambiguous):
            if kind == "number" and kinds <= _NUMBERS and not self._is_json:
                mark = self._mark(kinds, found)
                if mark:
                    return TEXT_SCALAR, Reading(_tidied(cell, mark, kinds))
            typed = self._typed(found)
        if typed and kind == "moment" and any(" " in each and not each.startswith("iso") for each in kinds):
            return typed
        if kind == "text" or self._is_json:
            return self._own_text(found)
        if not typed and kind not in ("number", "moment"):  # NA may be a label of an enum
            cell = self._cell(())
        return TEXT_SCALAR, Reading(f"CASE WHEN {cell} IS NOT NULL THEN {VALUE} END")

    def _cell(self, found: Found) -> str:
        """Return a value's text in a column that is not text, or NULL."""
        if self._is_json:
            return self._text
        cell = f"nullif({spellings.trimmed(VALUE)}, '')"
        if any(seen.kind == "marker" for _, seen in found):
            return f"CASE WHEN NOT {spellings.is_marker(cell)} THEN {cell} END"
        return cell

    def _typed(self, found: Found) -> Typed | None:
        kinds = _kinds(found)
        if kinds - {"f"} == {"boolean"}:  # f alone may well be a code
            return _cast(scalar_of(pgtypes.BOOL), self._cell(found))
        if kinds == {"time"}:
            return _cast(scalar_of(pgtypes.TIME), self._cell(found))
        if kinds == {"uuid"}:
            return _cast(scalar_of(pgtypes.UUID), self._cell(found))
        if kinds - {"special"} and kinds <= _NUMBERS:
            return self._number(kinds, found)
        return self._date(kinds, found) if kinds and all(" " in kind for kind in kinds) else None

    def _number(self, kinds: set[str], found: Found) -> Typed | None:
        seen = [each for _, each in found]
        if any(each.dialled for each in seen) and not any(each.signed for each in seen):
            return None
        listed = self._listed(seen)
        if any(map(self._is_code, listed)) or not (mark := self._mark(kinds, found)):
            return None
        if lists := [example for example in listed if mark == "." and "," in example]:
            raise _Ambiguous(lists[0], "may be a number of thousands or a list", _SEPARATORS[:1])
        whole = max(each.before_point if mark == "." else each.before_comma for each in seen)
        scale = max(each.after_point if mark == "." else each.after_comma for each in seen)
        text = self._text if self._is_json else _tidied(self._cell(found), mark, kinds)
        if kinds & {"float", "special"}:
            return _cast(scalar_of(pgtypes.FLOAT8), text) if all(each.fit_floats for each in seen) else None
        if kinds <= {"integer", "whole"} or (not scale and whole <= _NARROW_DIGITS):
            return _cast(scalar_of(pgtypes.INT8), text)
        if whole + scale > pgtypes.MAX_DECIMAL_WIDTH:
            return scalar_of(pgtypes.NUMERIC), Reading(text, True)
        precision = _NARROW_DIGITS if whole + scale <= _NARROW_DIGITS else pgtypes.MAX_DECIMAL_WIDTH
        return _cast(decimal(precision, scale), text, whole + scale > _DOUBLE_DIGITS)

    def _listed(self, seen: Sequence[Seen]) -> list[str]:
        """Return the values whose groups of digits nothing shows to be thousands."""
        if any(each.formatted for each in seen):
            return []
        listed = [each.listed for each in seen if each.listed]
        return [*filter(_ADDRESS.fullmatch, listed)] if self._options.decimal_separator else listed

    def _is_code(self, listed: str) -> bool:
        dotted = listed.count(".") > 1 and "," not in self._habits.marks
        return dotted or " " in listed or bool(_ADDRESS.fullmatch(listed))

    def _mark(self, kinds: set[str], found: Found) -> str | None:
        """Return the decimal mark, or None if no single one fits."""
        marks = {_MARKS[kind] for kind in kinds & _MARKS.keys()} | ({"."} if "float" in kinds else set())
        if given := self._options.decimal_separator:
            return given if marks <= {given} else None
        usual = {survey.decimal_mark for survey, _ in found}
        if marks == {","} and usual == {"."}:
            raise _Ambiguous(_example(found, "comma"), "may be a number with a decimal comma, or text", _SEPARATORS)
        doubtful = kinds & {"point?", "comma?"}
        if marks or not doubtful:
            return None if len(marks) > 1 else min(marks, default=".")
        habits = self._habits.marks
        if usual == {"."} and "," not in habits and (habits or doubtful == {"point?"}):
            return "."
        if usual != {"."} and len(habits) == 1 and habits == {_MARKS[kind[:-1]] for kind in doubtful}:
            return min(habits)
        raise _Ambiguous(_example(found, min(doubtful)), "may be a fraction or a number of thousands", _SEPARATORS)

    def _date(self, kinds: set[str], found: Found) -> Typed | None:
        orders, clocks = ({kind.split()[part] for kind in kinds} for part in (0, 1))
        if "timestamptz" in clocks and len(clocks) > 1:  # the others' zone is unknown
            return None
        settled = orders & {"dmy", "mdy"} or (self._habits.orders if "either" in orders else {"dmy"})
        if "unfit" in orders:
            raise _unclear_date(_example(found, "unfit"), "does not fit DATE_FORMAT")
        if "short" in orders:
            raise _unclear_date(_example(found, "short"), "has a year of two digits")
        if orders >= {"dmy", "mdy"}:
            raise _Ambiguous(_example(found, "mdy"), "has its month first, unlike others", ())
        if len(settled) != 1:
            raise _unclear_date(_example(found, "either"), "may have its day or its month first")
        scalar = scalar_of(_CLOCKS[max(clocks)])
        cell = self._cell(found)
        if orders == {"iso"}:
            return _cast(scalar, cell)
        return scalar, Reading(spellings.moment(cell, scalar.engine, min(settled), self._options.date_format))

    def _refusal(self, name: str, found: Found, doubt: _Ambiguous) -> Unreadable:
        survey = next(survey for survey, seen in found if doubt.example in (seen.example, seen.listed))
        kept = ", ".join(filter(None, [self._options.text_columns, name or "*"])).replace("'", "''")
        hint = f"Add TEXT_COLUMNS = '{kept}' to ATTACH TABLE to keep it as text."
        if doubt.fixes:
            hint = f"Add {' or '.join(doubt.fixes)} to ATTACH TABLE, or TEXT_COLUMNS = '{kept}' to keep it as text."
        problem = f'has {excerpt(doubt.example)} in column "{name}", which {doubt.problem}'
        error: SqlError = survey.file.error(self._line_of(survey, doubt.example), problem, hint)
        return Unreadable(error.message, error.hint)


def _kinds(found: Found) -> set[str]:
    return {seen.kind for _, seen in found} - {"marker"}


def _are_strings(found: Found) -> bool:
    return all(kind == "text" or " " in kind for kind in _kinds(found))


def _example(found: Found, kind: str) -> str:
    return next(seen.example for _, seen in found if seen.kind.split()[0] == kind)


def _unclear_date(example: str, problem: str) -> _Ambiguous:
    return _Ambiguous(example, problem, [f"DATE_FORMAT = '{each}'" for each in spellings.date_formats(example)])


def _as_list(names: str) -> str:
    """Wrap the names in commas, so that one name is found in several even if it has a comma in it."""
    return f",{','.join(name.strip().lower() for name in names.split(','))},"


def _tidied(number: str, mark: str, kinds: set[str]) -> str:
    if mark == ",":
        return spellings.digits(number, mark)
    if kinds <= {"integer"}:
        return number
    plain = f"regexp_full_match({number}, '-?[0-9]+([.][0-9]+)?')"
    return f"CASE WHEN {plain} THEN {number} ELSE {spellings.digits(number, mark)} END"


def _cast(scalar: Scalar, text: str, verbatim: bool = False) -> Typed:
    return scalar, Reading(f"CAST({text} AS {scalar.engine})", verbatim)
