"""This module prints dates, times and intervals as PostgreSQL does under DateStyle ISO and IntervalStyle postgres."""

from functools import lru_cache
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmoor.values import datetimes
from pgmoor.values.buffers import Vector, choose, concat, digits, from_numbers, keep_nulls, numbers, patch
from pgmoor.values.datetimes import DAY, EPOCH_DAYS, EPOCH_MICROS, HOUR, SECOND
from pgmoor.values.zones import CYCLE_DAYS, CYCLE_SECONDS, CYCLE_YEARS, FUTURE_START, TABLE_END, TABLE_START, Zone

_YEAR_1: Final = -730_119  # in days since 2000
_YEAR_10000: Final = 2_921_940


def date_text(array: pa.Array) -> pa.Array:
    values = datetimes.days(array)
    near, cycles = _near_days(values.astype(np.int64))
    text = from_numbers((near + EPOCH_DAYS).astype(np.int32), pa.date32(), array).cast(pa.string())
    return _restore_years(text, cycles, values)


def timestamp_text(array: pa.Array, zone: Zone | None) -> pa.Array:
    """Print timestamps, or with a zone, timestamptz values."""
    local = values = datetimes.instants(array)
    suffixes = None
    if zone is not None:
        offsets, suffixes = _offsets(values // SECOND + EPOCH_MICROS // SECOND, zone)
        local = values + offsets * SECOND
    days = local // DAY
    near, cycles = _near_days(days)
    moments = from_numbers(local + (near - days + EPOCH_DAYS) * DAY, pa.timestamp("us"), array)
    text = _trim_fraction(moments.cast(pa.string()))
    return _restore_years(text if suffixes is None else concat(text, suffixes), cycles, values)


def time_text(array: pa.Array) -> pa.Array:
    return keep_nulls(_clock(datetimes.times(array)), array)


def interval_text(array: pa.Array) -> pa.Array:
    months, days, micros = datetimes.intervals(array)
    odd_months = np.fmod(months, 12)
    pieces = []
    empty = np.ones(len(array), bool)
    after_minus = np.zeros(len(array), bool)  # a positive field that follows a negative one shows its sign
    for values, unit in (((months - odd_months) // 12, "year"), (odd_months, "mon"), (days, "day")):
        if (shown := values != 0).any():
            sign = choose(["", "+"], after_minus & (values > 0))
            field = concat(sign, digits(values), choose([f" {unit}s ", f" {unit} "], values == 1))
            pieces.append(pc.if_else(shown, field, ""))
            after_minus = np.where(shown, values < 0, after_minus)
            empty &= ~shown
    clock = concat(choose(["", "+", "-"], np.where(micros < 0, 2, after_minus)), _clock(np.abs(micros)))
    text = concat(*pieces, pc.if_else(empty | (micros != 0), clock, ""))
    return keep_nulls(pc.ascii_rtrim(text, " "), array)


def _clock(micros: Vector) -> pa.Array:
    """Arrow's times stop short of 24 hours, so it prints only the minutes and seconds."""
    hours, rest = np.divmod(micros, HOUR)
    text = _trim_fraction(from_numbers(rest, pa.time64("us")).cast(pa.string()))
    return concat(digits(hours, 2), pc.binary_replace_slice(text, 0, 2, ""))


def _trim_fraction(text: pa.Array) -> pa.Array:
    return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")


def _near_days(days: Vector) -> tuple[Vector, Vector | None]:
    """Move days into the years 1 to 9999, which Arrow prints as PostgreSQL does. Return any cycles taken off too."""
    far = (days < _YEAR_1) | (days >= _YEAR_10000)
    if not far.any():
        return days, None
    cycles = np.where(far, days // CYCLE_DAYS, 0)
    return days - cycles * CYCLE_DAYS, cycles


def _restore_years(text: pa.Array, cycles: Vector | None, values: Vector) -> pa.Array:
    if cycles is None:
        return text
    far = cycles != 0
    shifts = cycles[far] * CYCLE_YEARS

    def restore(near: pa.Array) -> pa.Array:
        years = numbers(pc.utf8_slice_codeunits(near, 0, 4).cast(pa.int64()), np.int64) + shifts
        rest = pc.binary_replace_slice(near, 0, 4, "")
        return concat(digits(np.where(years < 1, 1 - years, years), 4), rest, choose(["", " BC"], years < 1))

    infinite = datetimes.is_infinite(values)
    text = patch(text, far, restore)
    return patch(patch(text, infinite & (values > 0), "infinity"), infinite & (values < 0), "-infinity")


def _offsets(seconds: Vector, zone: Zone) -> tuple[Vector, pa.Array | str]:
    """Return the zone's offset at each Unix second, as a number and as text."""
    transitions, offsets, suffixes = _zone_table(zone)
    if not zone.transitions:
        return offsets, suffixes[0].as_py()
    for outside, start in ((seconds >= TABLE_END, FUTURE_START), (seconds < TABLE_START, TABLE_START)):
        seconds[outside] = start + (seconds[outside] - start) % CYCLE_SECONDS
    indices = np.searchsorted(transitions, seconds, "right")
    return offsets[indices], suffixes.take(indices)


@lru_cache(maxsize=16)
def _zone_table(zone: Zone) -> tuple[Vector, Vector, pa.Array]:
    suffixes = pa.array([_offset_text(offset) for offset in zone.offsets])
    return np.array(zone.transitions, np.int64), np.array(zone.offsets, np.int64), suffixes


def _offset_text(offset: int) -> str:
    size = abs(offset)
    text = f"{'-' if offset < 0 else '+'}{size // 3600:02d}:{size // 60 % 60:02d}:{size % 60:02d}"
    return text.removesuffix(":00").removesuffix(":00")
