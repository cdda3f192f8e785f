"""This module prints float4 and float8 as PostgreSQL does, in the fewest digits that read back as the same value.

Arrow finds the same digits but lays them out differently, and it accepts a number halfway between two floats.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmoor.values.buffers import Vector, choose, concat, numbers, patch, sizes

_LOWEST_PLAIN: Final = -4  # smaller exponents are printed
_ARROW_PLAIN_LIMIT: Final = 10
_EXPONENTS: Final = range(-324, 309)
_SUFFIXES: Final = [f"e{exponent:+03d}" for exponent in _EXPONENTS]


@dataclass(frozen=True)
class _Width:
    dtype: str
    bits: int  # of the significand
    plain_limit: int  # from this exponent on, it is printed


_WIDTHS: Final = {pa.float32(): _Width("f4", 24, 6), pa.float64(): _Width("f8", 53, 15)}


def float_text(array: pa.Array) -> pa.Array:
    width = _WIDTHS[array.type]
    values = numbers(array, width.dtype)
    size = np.abs(values)
    text = array.cast(pa.string())
    alike = (size >= 10.0**_LOWEST_PLAIN) & (size < 10.0 ** min(width.plain_limit, _ARROW_PLAIN_LIMIT)) | (size == 0)
    if alike.all():
        return text
    unlike = ~alike & np.isfinite(values)
    text = patch(text, unlike, partial(_lay_out, values=values[unlike], width=width))
    text = patch(text, np.isnan(values), "NaN")
    return patch(patch(text, values == np.inf, "Infinity"), values == -np.inf, "-Infinity")


@cache
def _powers_of_ten(dtype: str) -> Vector:
    with np.errstate(over="ignore"):
        return np.array([float(f"1e{exponent}") for exponent in _EXPONENTS]).astype(dtype)


def _lay_out(text: pa.Array, values: Vector, width: _Width) -> pa.Array:
    size = np.abs(values)
    exponents = np.searchsorted(_powers_of_ten(width.dtype), size, "right") - 1 + _EXPONENTS.start
    mantissas = pc.list_element(pc.split_pattern(text, "e"), 0)
    figures = pc.ascii_trim(pc.replace_substring(mantissas, ".", ""), "-0")
    text = concat(_point_after(figures, 1), choose(_SUFFIXES, exponents - _EXPONENTS.start))
    for exponent in range(_ARROW_PLAIN_LIMIT, width.plain_limit):
        if (mask := exponents == exponent).any():
            text = pc.replace_with_mask(text, pa.array(mask), _point_after(figures.filter(mask), exponent + 1))
    halfway = _maybe_halfway(figures, exponents, width) & (size >= 2.0**width.bits)
    text = patch(text, halfway, lambda _: _strictly_inside(size[halfway]))
    return concat(choose(["", "-"], values < 0), text)


def _point_after(figures: pa.Array, count: int) -> pa.Array:
    return pc.ascii_rtrim(pc.binary_replace_slice(pc.ascii_rpad(figures, count, "0"), count, count, "."), ".")


def _maybe_halfway(figures: pa.Array, exponents: Vector, width: _Width) -> Vector:
    """A whole number lies halfway between two floats when its odd part has one bit more than they hold."""
    whole = numbers(figures.cast(pa.int64()), np.int64)
    zeros = exponents + 1 - sizes(figures)
    bits = np.log2(whole // (whole & -whole)) + zeros * np.log2(5)
    mask: Vector = np.abs(bits - width.bits - 0.5) < 0.5001
    return mask


def _strictly_inside(values: Vector) -> pa.Array:
    distinct, indices = np.unique(values, return_inverse=True)
    below, above = np.nextafter(distinct, 0), np.nextafter(distinct, np.inf)
    triples = zip(below.tolist(), distinct.tolist(), above.tolist(), strict=True)
    return choose([_shortest(*map(int, triple)) for triple in triples], indices)


def _shortest(below: int, value: int, above: int) -> str:
    """Print the roundest number that is nearer to the value than to its neighbours; 1e23 is 9.999999999999999e+22."""
    unit = 10 ** len(str(above - below))
    while True:
        floor = value - value % unit
        if inside := [near for near in (floor, floor + unit) if below + value < 2 * near < value + above]:
            figures = str(min(inside, key=lambda near: (abs(near - value), near // unit % 2)))
            return f"{figures[0]}.{figures[1:]}".rstrip("0").rstrip(".") + f"e+{len(figures) - 1:02d}"
        unit //= 10
