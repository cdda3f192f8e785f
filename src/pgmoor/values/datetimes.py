"""This module gets the numbers that PostgreSQL stores for dates, times and intervals, from engine values or text."""

from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmoor.errors import SqlError, SqlState
from pgmoor.values.buffers import Vector, flags, is_text, numbers

SECOND: Final = 1_000_000
HOUR: Final = 3600 * SECOND
DAY: Final = 24 * HOUR
EPOCH_DAYS: Final = 10_957  # PostgreSQL counts from 2000-01-01, Arrow from 1970-01-01
EPOCH_MICROS: Final = EPOCH_DAYS * DAY
MONTH_DAY_NANO: Final = np.dtype([("months", "i4"), ("days", "i4"), ("nanos", "i8")])

_FIRST_DAY: Final = -2_451_545  # 4714-11-24 BC
_LAST_DAY: Final = 2_145_031_948  # 5874897-12-31
_INVERSE_OF_125: Final = pow(125, -1, 2**64)

_DATE: Final = r"(?P<year>\d+)-(?P<month>\d+)-(?P<day>\d+)"
_CLOCK: Final = r"(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)\.?(?P<fraction>\d*)"
_OFFSET: Final = r"(?P<sign>[+-]?)(?P<zone_hours>\d*):?(?P<zone_minutes>\d*):?(?P<zone_seconds>\d*)"
_ERA: Final = r"(?P<era> BC|)$"
_INTERVAL: Final = (
    r"^(?:\+?(?P<years>-?\d+) years? ?)?(?:\+?(?P<months>-?\d+) mons? ?)?(?:\+?(?P<days>-?\d+) days? ?)?"
    rf"(?:(?P<sign>[+-]?){_CLOCK})?$"
)


def is_infinite(values: Vector) -> Vector:
    """PostgreSQL's infinities are the integer type's extremes."""
    limits = np.iinfo(values.dtype)
    mask: Vector = (values == limits.min) | (values == limits.max)
    return mask


def days(array: pa.Array) -> Vector:
    """Return dates as days since 2000."""
    if is_text(array):
        return _with_infinities(_Fields(array, _DATE + _ERA).days().astype(np.int32), array)
    return _from_engine(numbers(array, np.int32), EPOCH_DAYS, _FIRST_DAY, _LAST_DAY, "date")


def instants(array: pa.Array) -> Vector:
    """Return timestamps, with or without a zone, as microseconds since 2000."""
    if is_text(array):
        fields = _Fields(array, f"{_DATE} {_CLOCK}{_OFFSET}{_ERA}")
        offsets = fields.sign() * fields.seconds("zone_") * SECOND
        return _with_infinities(fields.days() * DAY + fields.micros() - offsets, array)
    values = numbers(array.cast(pa.timestamp("us", array.type.tz)), np.int64)
    # The engine's last timestamp comes 30 years before PostgreSQL's.
    return _from_engine(values, EPOCH_MICROS, _FIRST_DAY * DAY, np.iinfo(np.int64).max - EPOCH_MICROS, "timestamp")


def times(array: pa.Array) -> Vector:
    """Return times of day as microseconds, up to 24:00:00."""
    return _Fields(array, _CLOCK).micros() if is_text(array) else numbers(array.cast(pa.time64("us")), np.int64)


def intervals(array: pa.Array) -> tuple[Vector, Vector, Vector]:
    """Return the months, days and microseconds of intervals."""
    if not is_text(array):
        values = numbers(array, MONTH_DAY_NANO)
        # DuckDB lets microseconds * 1000 wrap around, from 292 years on. Dividing modulo 2**64 undoes that for up to
        # 2**60 microseconds, or 36,000 years; past that, the top bits are lost before the value gets here.
        return values["months"], values["days"], (values["nanos"] * _INVERSE_OF_125) >> 3
    fields = _Fields(array, _INTERVAL)
    months = (fields.number("years") * 12 + fields.number("months")).astype(np.int32)
    days = fields.number("days").astype(np.int32)
    micros = fields.sign() * fields.micros()
    return _with_infinities(months, array), _with_infinities(days, array), _with_infinities(micros, array)


def _from_engine(values: Vector, epoch: int, first: int, last: int, name: str) -> Vector:
    limits = np.iinfo(values.dtype)
    shifted = values - epoch
    odd = (values < first + epoch) | (values > min(last + epoch, limits.max - 1))
    if odd.any():
        if (np.abs(values[odd]) != limits.max).any():  # DuckDB's infinities are the maximum and its negation
            message = f"{name} out of range"
            hint = f"PostgreSQL has no such {name}. Filter the row out, or correct it at its source."
            raise SqlError(SqlState.DATETIME_FIELD_OVERFLOW, message, hint)
        shifted[odd] = np.where(values[odd] > 0, limits.max, limits.min)
    return shifted


def _with_infinities(values: Vector, text: pa.Array) -> Vector:
    limits = np.iinfo(values.dtype)
    values[flags(pc.equal(text, "infinity"))] = limits.max
    values[flags(pc.equal(text, "-infinity"))] = limits.min
    return values


class _Fields:
    """`_Fields` reads the named groups of a pattern as numbers. What is absent, NULL or infinite reads as zero."""

    def __init__(self, text: pa.Array, pattern: str) -> None:
        self._groups = pc.extract_regex(text, "^" + pattern)
        unread = text.filter(self._groups.is_null()).drop_null()
        if not flags(pc.ends_with(unread, "infinity")).all():
            message = "cannot read a date, time or interval in this session's style"
            hint = "SET DateStyle = ISO and SET IntervalStyle = postgres."
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint)

    def _group(self, name: str) -> pa.Array:
        return pc.struct_field(self._groups, name)

    def number(self, name: str) -> Vector:
        return numbers(pc.ascii_lpad(self._group(name), 1, "0").cast(pa.int64()), np.int64)

    def sign(self) -> Vector:
        return np.where(flags(pc.equal(self._group("sign"), "-")), -1, 1)

    def seconds(self, prefix: str = "") -> Vector:
        hours, minutes, seconds = (self.number(prefix + unit) for unit in ("hours", "minutes", "seconds"))
        total: Vector = hours * 3600 + minutes * 60 + seconds
        return total

    def micros(self) -> Vector:
        fraction = numbers(pc.ascii_rpad(self._group("fraction"), 6, "0").cast(pa.int64()), np.int64)
        total: Vector = self.seconds() * SECOND + fraction
        return total

    def days(self) -> Vector:
        years = self.number("year")
        years = np.where(flags(pc.equal(self._group("era"), " BC")), 1 - years, years)
        months = ((years - 1970) * 12 + self.number("month") - 1).astype("datetime64[M]")
        total: Vector = months.astype("datetime64[D]").astype(np.int64) + self.number("day") - 1 - EPOCH_DAYS
        return total
