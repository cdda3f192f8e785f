"""The type that holds every value of a column in all of a table's files, or else text."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pgmoor import pgtypes
from pgmoor.errors import SqlError
from pgmoor.lake.options import ReadOptions
from pgmoor.lake.text import spellings
from pgmoor.lake.text.records import as_json, as_text
from pgmoor.lake.text.survey import VALUE, Reading, Seen, Survey, excerpt
from pgmoor.lake.types import PgType, Scalar, Stored, Unreadable, decimal

_NUMBERS = {"integer", "whole", "long", "point", "comma", "point?", "comma?", "float", "special"}
_MARKS = {"point": ".", "comma": ","}
_CLOCKS = {"date": pgtypes.DATE, "timestamp": pgtypes.TIMESTAMP, "timestamptz": pgtypes.TIMESTAMPTZ}
_DOUBLE_DIGITS = 15
_NARROW_DIGITS = 18  # DuckDB's fast decimals. Room to spare keeps the type when files are added.

Found = Sequence[tuple[Survey, Seen]]  # one column's, without the NULLs
Typed = tuple[Stored, Reading]


class _Ambiguous(Exception):
    def __init__(self, kind: str, problem: str, fix: str) -> None:
        self.kind, self.problem, self.fix = kind, problem, fix


class Habits(NamedTuple):
    """What the table's unambiguous values show."""

    marks: set[str]
    orders: set[str]

    @staticmethod
    def of(columns: Sequence[Found]) -> "Habits":
        kinds = [{seen.kind for _, seen in found} for found in columns]
        marks = {_MARKS[kind] for each in kinds if each <= _NUMBERS for kind in each & _MARKS.keys()}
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
        self._cell = self._text if is_json else f"nullif({spellings.trimmed(VALUE)}, '')"

    def column(self, name: str, found: Found) -> Typed:
        kinds = {seen.kind for _, seen in found}
        forced = {each.strip().lower() for each in self._options.text_columns.split(",")} - {""}
        strings = all(kind == "text" or " " in kind for kind in kinds)
        if forced & {"*", name.lower()}:
            whole = f"CASE WHEN json_type({VALUE}) IN ('OBJECT', 'ARRAY') THEN {as_json(VALUE)} ELSE {self._text} END"
            return _scalar(pgtypes.TEXT), Reading(whole if self._is_json else VALUE, not strings)
        try:
            typed = self._typed(kinds, found)
        except _Ambiguous as doubt:
            return self._refusal(name, found, doubt), Reading("NULL")
        if not typed and self._is_json and not strings:
            return _scalar(pgtypes.JSONB), Reading(as_json(VALUE), True)
        return typed or (_scalar(pgtypes.TEXT), Reading(self._text))

    def _typed(self, kinds: set[str], found: Found) -> Typed | None:
        if kinds == {"boolean"}:
            return self._cast(_scalar(pgtypes.BOOL), self._cell)
        if kinds == {"time"}:
            return self._cast(_scalar(pgtypes.TIME), self._cell)
        if kinds - {"special"} and kinds <= _NUMBERS:
            return self._number(kinds, found)
        return self._date(kinds) if kinds and all(" " in kind for kind in kinds) else None

    def _cast(self, scalar: Scalar, text: str, verbatim: bool = False) -> Typed:
        return scalar, Reading(f"CAST({text} AS {scalar.engine})", verbatim)

    def _number(self, kinds: set[str], found: Found) -> Typed | None:
        if not (mark := self._mark(kinds, found)):
            return None
        seen = [each for _, each in found]
        whole = max(each.before_point if mark == "." else each.before_comma for each in seen)
        scale = max(each.after_point if mark == "." else each.after_comma for each in seen)
        text = self._cell
        if not self._is_json and (mark == "," or kinds - {"integer"}):
            tidied = spellings.digits(text, mark)
            text = f"CASE WHEN regexp_full_match({text}, '-?[0-9]+([.][0-9]+)?') THEN {text} ELSE {tidied} END"
            text = tidied if mark == "," else text
        if kinds & {"float", "special"}:
            return self._cast(_scalar(pgtypes.FLOAT8), text) if all(each.fit_floats for each in seen) else None
        if kinds <= {"integer", "whole"} or (not scale and whole <= _NARROW_DIGITS):
            return self._cast(_scalar(pgtypes.INT8), text)
        if whole + scale > pgtypes.MAX_DECIMAL_WIDTH:
            return _scalar(pgtypes.NUMERIC), Reading(text, True)
        precision = _NARROW_DIGITS if whole + scale <= _NARROW_DIGITS else pgtypes.MAX_DECIMAL_WIDTH
        return self._cast(decimal(precision, scale), text, whole + scale > _DOUBLE_DIGITS)

    def _mark(self, kinds: set[str], found: Found) -> str | None:
        """The decimal mark. None if no single one fits."""
        marks = {_MARKS[kind] for kind in kinds & _MARKS.keys()} | ({"."} if "float" in kinds else set())
        if given := self._options.decimal_separator:
            return given if marks <= {given} else None
        usual = {survey.decimal_mark for survey, _ in found}
        fix = "DECIMAL_SEPARATOR = '.' or DECIMAL_SEPARATOR = ','"
        if marks == {","} and usual == {"."}:
            raise _Ambiguous("comma", "may be a number with a decimal comma, or text", fix)
        if marks or not (doubtful := kinds & {"point?", "comma?"}):
            return None if len(marks) > 1 else min(marks, default=".")
        habits = self._habits.marks
        if usual == {"."} and "," not in habits and (habits or doubtful == {"point?"}):
            return "."
        if usual != {"."} and len(habits) == 1 and habits == {_MARKS[kind[:-1]] for kind in doubtful}:
            return min(habits)
        raise _Ambiguous(min(doubtful), "may be a fraction or a number of thousands", fix)

    def _date(self, kinds: set[str]) -> Typed | None:
        orders, clocks = ({kind.split()[part] for kind in kinds} for part in (0, 1))
        if "timestamptz" in clocks and len(clocks) > 1:  # the others' zone is unknown
            return None
        settled = orders & {"dmy", "mdy"} or (self._habits.orders if "either" in orders else {"dmy"})
        if "short" in orders:
            kind = min(kind for kind in kinds if kind.startswith("short"))
            raise _Ambiguous(kind, "has a year of two digits", "its spelling, as in DATE_FORMAT = 'MM/DD/YY',")
        if len(settled) != 1:
            kind = min(kind for kind in kinds if kind.startswith(("either", "mdy") if settled else "either"))
            problem = (
                "may have its day or its month first" if "either" in kind else "has its month first, unlike others"
            )
            raise _Ambiguous(kind, problem, "DATE_FORMAT = 'DD/MM/YYYY' or DATE_FORMAT = 'MM/DD/YYYY'")
        scalar = _scalar(_CLOCKS[max(clocks)])
        if orders == {"iso"}:
            return self._cast(scalar, self._cell)
        return scalar, Reading(spellings.moment(self._cell, scalar.engine, min(settled), self._options.date_format))

    def _refusal(self, name: str, found: Found, doubt: _Ambiguous) -> Unreadable:
        survey, seen = next((survey, seen) for survey, seen in found if seen.kind == doubt.kind)
        fix = doubt.fix
        if separator := next((each for each in "-." if each in seen.example[:3]), None):
            fix = fix.replace("/", separator)
        error: SqlError = survey.file.error(
            self._line_of(survey, seen.example),
            f'has {excerpt(seen.example)} in column "{name}", which {doubt.problem}',
            f"Add {fix} to ATTACH TABLE, or TEXT_COLUMNS = '{name}' to keep it as text.",
        )
        return Unreadable(error.message, error.hint)


def _scalar(oid: int) -> Scalar:
    return Scalar(PgType(oid), pgtypes.engine_type(oid) or "VARCHAR")
