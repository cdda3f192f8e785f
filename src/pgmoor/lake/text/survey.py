"""A survey is one pass over a text file, which finds how to parse it and the kinds of value in each column."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from pgmoor import pgtypes
from pgmoor.errors import SqlState
from pgmoor.lake.snapshot import Statistics
from pgmoor.lake.text import spellings
from pgmoor.lake.text.source import TextFile
from pgmoor.lake.text.tidying import Recipe
from pgmoor.lake.types import DAY_MICROS, Scalar, Stored
from pgmoor.sql.quoting import duck_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Connection: TypeAlias = "DuckDBPyConnection"  # by name, since the gateway never imports DuckDB
MAX_COLUMNS = 1600  # PostgreSQL's
_UNITS = {pgtypes.INT8: 1, pgtypes.DATE: DAY_MICROS, pgtypes.TIMESTAMP: 1, pgtypes.TIMESTAMPTZ: 1}


class Seen(NamedTuple):
    """A `Seen` describes the values of one kind in one column of one file."""

    kind: str
    total: int
    example: str
    before_point: int  # the most characters
    after_point: int
    before_comma: int
    after_comma: int
    fit_floats: bool
    listed: str | None  # one whose groups of digits may as well be an address or a list
    formatted: bool  # one has a decimal mark or groups that only a number would have
    dialled: bool  # one has a plus sign, and may be a telephone number
    signed: bool  # one has a sign that only a number would have
    span: tuple[int, int] | None  # the least and the greatest, if `spellings.place_of` knows them all


class Reading(NamedTuple):
    """A `Reading` says how a column's text becomes its values."""

    template: str  # a DuckDB expression of VALUE
    verbatim: bool = False  # whether a JSON number must be kept from passing through a double


VALUE = "\0"


class Dialect(Protocol):
    """A `Dialect` says how a file is parsed. Files with equal ones can be read together."""

    def query(self, readings: Sequence[tuple[int, Reading, int]]) -> tuple[str, str]:
        """Return what a lake.snapshot.Reader does, given each column's place in the file and in the layout."""


@dataclass(frozen=True)
class ReaderCall:
    function: str
    recipe: Recipe | None  # None for files that it takes as they are
    arguments: str

    def around(self) -> tuple[str, str]:
        """Return its text before and after the list of files."""
        before, after = self.recipe.paths() if self.recipe else ("", "")
        return f"{self.function}({before}", f"{after}, {self.arguments}, hive_partitioning = false)"

    def on(self, file: TextFile) -> str:
        return f"[{duck_literal(glob.escape(file.path))}]".join(self.around())


@dataclass(frozen=True, eq=False)
class Survey:
    file: TextFile
    syntax: Dialect
    rows: int
    columns: tuple[tuple[str, tuple[Seen, ...]], ...]
    decimal_mark: str | None  # the one that goes without saying in this file


def tally(connection: Connection, cells: str, first: str = "0") -> dict[Any, tuple[Seen, ...]]:
    """`cells` is a query of key, value and kind. Keys come in order of their least `first`, up to a few too many."""
    number = f"kind IN {tuple(sorted(spellings.NUMBERS))}"
    uncommon = f"kind <> 'integer' AND {number}"
    parts = [f"split_part(value, '{mark}', {part})" for mark in ".," for part in (1, 2)]
    sizes = ", ".join(f"max(CASE WHEN {number} THEN strlen({part}) ELSE 0 END)" for part in parts)
    fits = f"""CASE WHEN kind = 'float' OR {number} AND strlen(value) > 15 THEN {spellings.survives_float("value")}
        ELSE true END"""
    flags = f"""CASE WHEN {uncommon} THEN {spellings.is_listed("value")} ELSE false END AS listed,
        CASE WHEN starts_with(value, '+') THEN {spellings.is_dialled("value")} ELSE false END AS dialled"""
    formatted = "CASE WHEN kind IN ('point', 'comma', 'float') THEN NOT listed ELSE false END"
    signed = f"CASE WHEN {number} THEN starts_with(value, '-') OR starts_with(value, '+') AND NOT dialled END"
    spaced = "CASE WHEN kind = 'whole' THEN NOT listed AND NOT regexp_full_match(value, '[-+]?[0-9]+') ELSE false END"
    kinds = f"""SELECT key, min({first}) AS first, (kind, count(*), min(CASE WHEN kind <> 'text' THEN value END),
        {sizes}, bool_and({fits}), min(CASE WHEN listed THEN value END), bool_or({formatted} OR {spaced}),
        bool_or(dialled), coalesce(bool_or({signed}), false),
        CASE WHEN count(ordinal) = count(*) THEN (min(ordinal), max(ordinal)) END) AS seen
        FROM (SELECT *, {flags}, {spellings.place_of("value", "kind")} AS ordinal FROM ({cells})) GROUP BY key, kind"""
    query = f"SELECT key, list(seen) FROM ({kinds}) GROUP BY key ORDER BY min(first), key LIMIT {MAX_COLUMNS + 2}"
    return {key: tuple(sorted(Seen(*each) for each in seen)) for key, seen in connection.execute(query).fetchall()}


def statistics_of(seen: Sequence[Seen], stored: Stored) -> Statistics:
    """Return the bounds of one file's values, for a column that is read as integers, dates or timestamps."""
    spans = [each.span for each in seen if each.kind not in ("null", "marker")]
    known = [span for span in spans if span]
    unit = _UNITS.get(stored.shown.oid) if isinstance(stored, Scalar) else None
    if not unit or not known or len(known) < len(spans):
        return Statistics()
    return Statistics(min(low for low, _ in known) // unit, max(high for _, high in known) // unit)


def is_typed(seen: Sequence[Seen]) -> bool:
    """Return whether a column has a value that is more than text."""
    return any(each.kind not in ("text", "null", "marker", "f") for each in seen)


def has_only(seen: Sequence[Seen], texts: int) -> bool:
    """Return whether a column could have a type, but for so many cells."""
    return is_typed(seen) and any(each.kind == "text" and each.total == texts for each in seen)


def check_width(file: TextFile, columns: int) -> None:
    if columns > MAX_COLUMNS:
        hint = "That is the most that a PostgreSQL table can have."
        raise file.error(None, f"has more than {MAX_COLUMNS} columns", hint, SqlState.PROGRAM_LIMIT_EXCEEDED)
