"""This module makes the text and binary forms of PostgreSQL's arrays, around elements that the caller encodes."""

import re
import struct
from dataclasses import dataclass
from itertools import pairwise
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmoor.values import buffers
from pgmoor.values.buffers import Vector, concat, flags, holding, is_text, numbers, packed, patch, plain, sizes

_NEEDS_QUOTES: Final = b'{},"\\ \t\n\r\v\f'
_ELEMENT: Final = r'"(?:[^"\\]|\\.)*"|[^{},"]+'
_BOUNDS: Final = r"^\[[^=]*="


@dataclass(frozen=True)
class Lists:
    source: pa.Array
    offsets: Vector
    elements: pa.Array  # engine values or PostgreSQL's text, as the source is
    shaped: Vector  # which arrays have several dimensions, or start elsewhere than at 1


def take_apart(array: pa.Array) -> Lists:
    if is_text(array):
        # No text holds a NUL, so one can mark the start of each element.
        bodies = pc.replace_substring_regex(array, _BOUNDS, "")
        marked = pc.replace_substring_regex(bodies, rf"(?s)[{{,]*({_ELEMENT})\}}*", "\0\\1")
        lists = pc.list_slice(pc.split_pattern(marked, "\0"), 1)
        elements = _unquote(lists.flatten())
        shaped = flags(pc.starts_with(array, "{{")) | flags(pc.starts_with(array, "["))
    else:
        lists = array
        elements = plain(array.flatten())
        shaped = np.zeros(len(array), bool)
    offsets = np.zeros(len(array) + 1, np.int32)
    np.cumsum(numbers(pc.list_value_length(lists).cast(pa.int32()), np.int32), out=offsets[1:])
    return Lists(array, offsets, elements, shaped)


def rebuild(lists: Lists, elements: pa.Array) -> pa.Array:
    """Return an Arrow list array of the same lengths, with other elements."""
    return pa.ListArray.from_arrays(pa.array(lists.offsets), elements, mask=lists.source.is_null())


def list_text(lists: Lists, elements: pa.Array) -> pa.Array:
    quoted = holding(elements, _NEEDS_QUOTES) | flags(pc.is_in(pc.ascii_upper(elements), pa.array(["", "NULL"])))
    elements = patch(elements, quoted, _quote).fill_null("NULL")
    return concat("{", pc.binary_join(rebuild(lists, elements), ","), "}")


def list_binary(lists: Lists, elements: pa.Array, element_oid: int) -> pa.Array:
    count = len(lists.source)
    lengths = np.diff(lists.offsets)
    nulls_before = np.concatenate([[0], np.cumsum(flags(elements.is_null()))])
    has_nulls = np.diff(nulls_before[lists.offsets]) > 0
    ranks = (lengths > 0).astype(np.int32)
    bounds = pc.if_else(lengths > 0, packed((">i4", lengths), (">i4", 1), count=count), b"")
    if lists.shaped.any():
        shapes = pa.array([_shape(text) for text in lists.source.filter(lists.shaped).to_pylist()], pa.binary())
        bounds = pc.replace_with_mask(bounds, pa.array(lists.shaped), shapes)
        ranks[lists.shaped] = sizes(shapes) // 8
    headers = packed((">i4", ranks), (">i4", has_nulls), (">i4", element_oid), count=count, nulls=lists.source)
    words = packed((">i4", buffers.length_words(elements)), count=len(elements))
    offsets, data = buffers.contents(concat(words, elements, skip_nulls=True))
    return concat(headers, bounds, buffers.from_contents(offsets[lists.offsets], data))


def _quote(text: pa.Array) -> pa.Array:
    return concat('"', pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"'), '"')


def _unquote(text: pa.Array) -> pa.Array:
    def strip(quoted: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(pc.utf8_slice_codeunits(quoted, 1, -1), r"\\(.)", r"\1")

    text = pc.if_else(pc.equal(text, "NULL"), pa.scalar(None, pa.string()), text)
    return patch(text, flags(pc.starts_with(text, '"')), strip)


def _shape(text: str) -> bytes:
    """Encode the length and lower bound of each dimension."""
    if prefix := re.match(_BOUNDS, text):
        bounds = [(int(low), int(high)) for low, high in re.findall(r"(-?\d+):(-?\d+)", prefix[0])]
        return b"".join(struct.pack(">ii", high - low + 1, low) for low, high in bounds)
    skeleton = re.sub(_ELEMENT, "x", text, flags=re.DOTALL)
    totals = [skeleton.count("{" * depth + "x") for depth in range(skeleton.index("x"), -1, -1)]
    return b"".join(struct.pack(">ii", inner // outer, 1) for outer, inner in pairwise(totals))
