"""This module gives a snapshot's columns their declared types, and works out what its statistics still say."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pgmoor import pgtypes
from pgmoor.lake.declared import casts
from pgmoor.lake.plain.merging import Disagreement
from pgmoor.lake.plain.partitions import FromPath
from pgmoor.lake.snapshot import Column, Constant, Key, Snapshot, Statistics
from pgmoor.lake.types import DAY_MICROS, TEXT_SCALAR, PgType, Scalar, Stored, common_type, scalar_of, shown_as

_EXACT_NUMBERS = pgtypes.INTEGERS | {pgtypes.NUMERIC}
_TIMESTAMPS = {pgtypes.TIMESTAMP, pgtypes.TIMESTAMPTZ}
_DAY = r"\d{4}-\d\d-\d\d"
_MOMENT = rf"{_DAY}([T ]\d\d:\d\d(:\d\d(\.\d{{1,6}})?)?)?"
_ZONE = r"(Z|[+-]\d\d(:\d\d)?)"
_SECOND = 1_000_000
_TRUTHS = {"t": "t", "true": "t", "1": "t", "yes": "t", "f": "f", "false": "f", "0": "f", "no": "f"}


@dataclass(frozen=True)
class Given(Column):
    """A `Given` column has the type that a user chose, and whatever each file stores is cast to it."""

    @property
    def target(self) -> casts.CastTarget:
        return casts.CastTarget(PgType(self.oid, self.typmod), self.name)

    def statistics(self, stored: Stored, known: Statistics) -> Statistics:
        shown = shown_as(stored)
        if shown and _keeps_values(shown, self.target.type):
            return known
        if shown is None or shown.oid in (pgtypes.JSON, pgtypes.JSONB):  # whose null may become NULL
            return Statistics()
        return Statistics(*self._bounds(shown.oid, known.low, known.high), known.nulls)

    def _bounds(self, stored: int, low: Key | None, high: Key | None) -> tuple[Key | None, Key | None]:
        """Return new bounds for the casts that change values but keep their order."""
        if isinstance(low, bytes) and stored in pgtypes.STRINGS and self.oid == pgtypes.VARCHAR:
            return low[: pgtypes.string_length(self.typmod)], high
        if low is None or high is None or isinstance(low, bytes) or isinstance(high, bytes):
            return None, None
        if stored == pgtypes.NUMERIC and self.oid == pgtypes.NUMERIC:
            return math.floor(low), math.ceil(high)
        if stored in pgtypes.INTEGERS and self.oid in pgtypes.FLOATS:
            return (low, high) if max(-low, high) < 10 ** pgtypes.FLOAT_DIGITS[self.oid] else (None, None)
        if stored in _TIMESTAMPS and self.oid in _TIMESTAMPS:
            return low - _SECOND, high + _SECOND
        if stored in _TIMESTAMPS and self.oid == pgtypes.DATE:
            return low // DAY_MICROS, high // DAY_MICROS
        if stored == pgtypes.DATE and self.oid in _TIMESTAMPS:
            return low * DAY_MICROS, high * DAY_MICROS
        return None, None

    def comparable(self, text: str) -> tuple[str, int] | None:
        """Return a text and a type that statistics compare as they would this value, or None in any doubt."""

        def spells(pattern: str) -> bool:
            return re.fullmatch(pattern, text, re.ASCII) is not None

        match self.oid:
            case pgtypes.INT2 | pgtypes.INT4 | pgtypes.INT8 | pgtypes.NUMERIC if spells(r"[+-]?\d+(\.\d+)?"):
                return text, self.oid
            case pgtypes.FLOAT4 | pgtypes.FLOAT8 if spells(r"[+-]?\d+(\.\d+)?"):
                is_exact = sum(map(str.isdigit, text)) <= pgtypes.FLOAT_DIGITS[self.oid]
                return (text, pgtypes.NUMERIC) if is_exact else None
            case pgtypes.TEXT | pgtypes.VARCHAR | pgtypes.ANYENUM:
                return text, pgtypes.TEXT
            case pgtypes.BOOL if text.lower() in _TRUTHS:
                return _TRUTHS[text.lower()], self.oid
            case pgtypes.UUID if spells(r"([0-9a-fA-F]{4}-?){7}[0-9a-fA-F]{4}"):
                return text.lower().replace("-", ""), pgtypes.TEXT
            case pgtypes.DATE if spells(rf"{_DAY}|\d{{8}}"):
                return text, self.oid
            case pgtypes.TIMESTAMP | pgtypes.TIMESTAMPTZ if spells(_MOMENT):
                return text, pgtypes.TIMESTAMP
            case pgtypes.TIMESTAMPTZ if spells(rf"{_DAY}[T ][\d:]{{8}}(\.\d{{1,6}})?{_ZONE}"):
                return text, self.oid
        return None

    def is_spelled_by(self, constant: Constant) -> bool:
        """Return whether the constant's text is the column's value, with nothing rounded or cut."""
        shown = shown_as(_as_written(constant).type)
        if shown is None or not isinstance(constant.value, str):
            return False
        if shown.oid not in pgtypes.STRINGS | pgtypes.INTEGERS and not casts.is_lossless(shown, self.target.type):
            return False
        if shown.oid in pgtypes.INTEGERS and not re.fullmatch(r"0|-?[1-9][0-9]*", constant.value):
            return False
        if self.oid in pgtypes.STRINGS:
            return len(constant.value) <= (pgtypes.string_length(self.typmod) or len(constant.value))
        if self.oid in pgtypes.FLOATS and shown.oid in pgtypes.FLOATS:
            return shown.oid == self.oid
        decimals = re.search(r"\.(\d*)", constant.value)
        return len(decimals[1] if decimals else "") <= self._scale

    @property
    def _scale(self) -> float:
        if self.oid == pgtypes.NUMERIC and (size := pgtypes.numeric_size(self.typmod)):
            return size[1]
        if self.oid in pgtypes.CLOCKS and self.typmod >= 0:
            return self.typmod
        return 0 if self.oid in pgtypes.INTEGERS else float("inf")


def retyped(snapshot: Snapshot, given: Sequence[Given]) -> Snapshot:
    by_id = {column.id: column for column in given}
    columns = []
    unhashed = set()  # the format hashed other values than these columns now have
    for column in snapshot.columns:
        if typed := by_id.get(column.id):
            if not _keeps_values(PgType(column.oid, column.typmod), typed.target.type):
                unhashed.add(column.id)
            problem = None if isinstance(column.problem, Disagreement) else column.problem
            column = replace(typed, source_name=column.source_name, problem=problem, comment=column.comment)
        columns.append(column)

    def may_equal(column_id: str, keys: Sequence[Key]) -> NDArray[np.bool_]:
        if snapshot.may_equal is None or column_id in unhashed:
            return np.ones(len(snapshot.files), bool)
        return snapshot.may_equal(column_id, keys)

    return replace(snapshot, columns=tuple(columns), may_equal=may_equal)


def check(snapshot: Snapshot, column: Column, target: casts.CastTarget) -> None:
    """Raise SqlError if some file stores the column in a type that has no cast to the target."""
    layouts = {file.layout for file in snapshot.files}
    stored = {each.fields[each.positions[column.id]].type for each in layouts if column.id in each.positions}
    stored |= {_as_written(each.constants[column.id]).type for each in layouts if column.id in each.constants}
    sources = {shown_as(each) for each in stored} if stored else {PgType(column.oid, column.typmod)}
    for source in sources:
        if source:
            casts.check(source, target)


def alike(constants: Sequence[Constant]) -> tuple[list[Constant], Scalar]:
    """Return a column's constants as they were written, and one type that holds them all."""
    written = [_as_written(constant) for constant in constants]
    common = None
    for shown in {shown_as(constant.type) for constant in written if constant.value is not None}:
        common = common_type(common, shown) if common and shown else common or shown
    return written, scalar_of(*common) if common else TEXT_SCALAR


def _as_written(constant: Constant) -> Constant:
    return Constant(TEXT_SCALAR, constant.value) if isinstance(constant, FromPath) else constant


def _keeps_values(source: PgType, target: PgType) -> bool:
    """Return whether the cast leaves the key of every value that fits as it is."""
    if target.oid in pgtypes.FLOATS or target.oid == pgtypes.UUID:  # `comparable` has keys of its own for these
        return False
    if source.oid in pgtypes.INTEGERS and target.oid in _EXACT_NUMBERS:
        return True
    if source.oid == pgtypes.NUMERIC and (target.oid in pgtypes.INTEGERS or target == PgType(pgtypes.NUMERIC)):
        return True
    return casts.is_lossless(source, target)
