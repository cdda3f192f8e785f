"""This module converts numerics: decimals to text, and text to base-10000 digits or back to decimals."""

from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmoor import pgtypes
from pgmoor.values import buffers
from pgmoor.values.buffers import Vector, choose, concat, flags, holding, numbers, packed, patch, sizes

_WIDEST_DECIMAL: Final = 76
_ZEROS: Final = ["", "0", "00", "000"]
_NEGATIVE: Final = 0x4000
_SPECIAL_LETTERS: Final = b"NI"
_SPECIALS: Final = {"NaN": (0xC000, 0), "Infinity": (0xD000, 32), "-Infinity": (0xF000, 32)}  # sign word, scale


def _unscaled(array: pa.Array) -> tuple[Vector | None, Vector]:
    """Return a decimal's digits as int64, if all fit, and which values are negative."""
    words = numbers(array, f"({array.type.byte_width // 8},)i8")
    low = words[:, 0]
    fits = (words[:, 1:] == (low >> 63)[:, None]).all()
    return (low if fits else None), words[:, -1] < 0


def numeric_text(array: pa.Array) -> pa.Array:
    """Print decimals from their unscaled integers, because Arrow prints small ones with an exponent."""
    if pa.types.is_integer(array.type):
        return array.cast(pa.string())
    scale = array.type.scale
    low, negative = _unscaled(array)
    if low is not None:
        figures = buffers.from_numbers(np.abs(low), pa.uint64(), array).cast(pa.string())
    else:
        unscaled = array.view(_decimal(array.type.precision, 0))
        figures = pc.ascii_ltrim(unscaled.cast(pa.string()), "-")
    if scale:
        figures = pc.binary_replace_slice(pc.ascii_lpad(figures, scale + 1, "0"), -scale, -scale, ".")
    return concat(choose(["", "-"], negative), figures) if negative.any() else figures


def decimal_binary(array: pa.Array) -> pa.Array:
    """Encode by integer arithmetic where the digits fit 64 bits, which is several times faster than through text."""
    low, negative = _unscaled(array)
    largest = 0 if low is None else max(int(low.max(initial=0)), -int(low.min(initial=0)))
    if low is None or largest >= 10**15:
        return numeric_binary(numeric_text(array))
    scale = array.type.scale
    shift = 10 ** (-scale % 4)  # so that the point falls between two groups
    count = (len(str(largest * shift)) + 3) // 4
    words = np.empty((len(array), 4 + count), ">u2")
    keep = np.ones(words.shape, np.bool_)
    rest = np.abs(low) * shift
    above = np.zeros(len(array), np.int16)
    length = np.zeros(len(array), np.int16)
    begun = np.zeros(len(array), np.bool_)
    for column in range(3 + count, 3, -1):  # zeros at either end are left out
        present = rest > 0
        quotient = rest // 10_000
        words[:, column] = group = rest - quotient * 10_000
        begun |= group > 0
        keep[:, column] = kept = begun & present
        above += present
        length += kept
        rest = quotient
    words[:, 0] = length
    words[:, 1] = np.where(begun, above - 1 - (scale + 3) // 4, 0)
    words[:, 2] = negative * _NEGATIVE
    words[:, 3] = scale
    offsets = np.concatenate([[0], np.cumsum(8 + 2 * length, dtype=np.int64)])
    return buffers.from_contents(offsets, words.ravel().compress(keep.ravel()).view(np.uint8), nulls=array)


def numeric_binary(text: pa.Array) -> pa.Array:
    special = holding(text, _SPECIAL_LETTERS)
    finite = patch(text, special, "0").fill_null("0")
    signs = np.where(flags(pc.starts_with(finite, "-")), _NEGATIVE, 0)
    scales = _scales(finite)
    figures = pc.ascii_ltrim(_without_point(finite, scales), "-0")
    whole = np.where(sizes(figures) > 0, sizes(figures) - scales, 4)  # figures before the point; 4 gives zero weight 0
    figures = pc.ascii_rtrim(figures, "0")
    before = -whole & 3
    after = -(before + sizes(figures)) & 3
    offsets, data = buffers.contents(concat(choose(_ZEROS, before), figures, choose(_ZEROS, after)))
    quads = (data - ord("0")).reshape(-1, 4)
    groups = (quads[:, 0] * 10 + quads[:, 1]).astype(np.uint16) * 100 + (quads[:, 2] * 10 + quads[:, 3])
    if special.any():
        for name, (sign, scale) in _SPECIALS.items():
            mask = flags(pc.equal(text, name))
            signs[mask] = sign
            scales[mask] = scale
    fields = (">u2", np.diff(offsets) >> 2), (">i2", (whole - 1) >> 2), (">u2", signs), (">u2", scales)
    body = buffers.from_contents(offsets >> 1, groups.astype(">u2").view(np.uint8))
    return concat(packed(*fields, count=len(text), nulls=text), body)


def declared_decimal(typmod: int) -> pa.DataType | None:
    """Return the decimal that holds every finite value of numeric(p, s), if there is one."""
    if (size := pgtypes.numeric_size(typmod)) is None:
        return None
    precision, scale = size
    width = max(precision, scale, precision - scale)
    return _decimal(width, max(scale, 0)) if width <= _WIDEST_DECIMAL else None


def to_decimal(text: pa.Array, typmod: int) -> pa.Array | None:
    """Read text as decimals, or return None if some value fits no decimal."""
    if holding(text, _SPECIAL_LETTERS).any():
        return None
    if (declared := declared_decimal(typmod)) is not None:
        return text.cast(declared)
    figures = pc.ascii_ltrim(text.fill_null("0"), "-0")
    scales = _scales(figures)
    scale = int(scales.max(initial=0))
    width = scale + int((sizes(figures) - scales - (scales > 0)).max(initial=0))
    for precision in (pgtypes.MAX_DECIMAL_WIDTH, _WIDEST_DECIMAL):
        if width <= precision:
            return text.cast(_decimal(precision, scale))
    return None


def _decimal(precision: int, scale: int) -> pa.DataType:
    return (pa.decimal128 if precision <= pgtypes.MAX_DECIMAL_WIDTH else pa.decimal256)(precision, scale)


def _without_point(text: pa.Array, scales: Vector) -> pa.Array:
    offsets, data = buffers.contents(text)
    offsets[1:] -= np.cumsum(scales > 0, dtype=np.int32)
    return buffers.from_contents(offsets, data[data != ord(".")]).view(pa.string())


def _scales(text: pa.Array) -> Vector:
    point = numbers(pc.find_substring(text, "."), np.int32)
    return np.where(point < 0, 0, sizes(text) - point - 1)
