"""These functions move data between Arrow's buffers and NumPy, and do the string work that every encoder needs."""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from pgmoor.errors import SqlError, SqlState

Vector: TypeAlias = NDArray[Any]

_MAX_BYTES: Final = 2**31 - 1
_PLAIN_TYPES: Final = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.null(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}


def plain(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return one chunk with no dictionary, whose strings have 32-bit offsets."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    return array.cast(_PLAIN_TYPES[array.type]) if array.type in _PLAIN_TYPES else array


def is_text(array: pa.Array) -> bool:
    return bool(array.type == pa.string())


def flags(condition: pa.Array) -> Vector:
    """Return a boolean array as NumPy's, with NULL as false."""
    return np.asarray(condition.fill_null(False))


def numbers(array: pa.Array, dtype: DTypeLike) -> Vector:
    """Return the memory of a fixed-width array. NULL slots, which may hold anything, read as zero."""
    if len(array) == 0:
        return np.zeros(0, dtype)
    values: Vector = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]
    if array.null_count:
        values = values.copy()
        values[flags(array.is_null())] = 0
    return values


def from_numbers(values: Vector, arrow_type: pa.DataType, nulls: pa.Array | None = None) -> pa.Array:
    """Return the same memory as an Arrow array that is NULL wherever `nulls` is."""
    return pa.Array.from_buffers(arrow_type, len(values), [_validity(nulls), pa.py_buffer(values)])


def contents(array: pa.Array) -> tuple[Vector, Vector]:
    """Return a string or binary array's offsets, counted from zero, and its bytes."""
    if len(array) == 0:
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, array.offset * 4)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def from_contents(offsets: Vector, data: Vector | bytes, nulls: pa.Array | None = None) -> pa.Array:
    """Return a binary array that is NULL wherever `nulls` is."""
    check_size(int(offsets[-1]))
    parts = [_validity(nulls), pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, parts)


def check_size(size: int) -> None:
    if size > _MAX_BYTES:
        message = "a batch of rows takes more than 2 GB"
        raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Select fewer or shorter values.")


def packed(*fields: tuple[str, Vector | int], count: int, nulls: pa.Array | None = None) -> pa.Array:
    """Return a binary array whose values are these fields end to end, each in the given NumPy format."""
    records = np.empty(count, [(f"f{index}", layout) for index, (layout, _) in enumerate(fields)])
    for index, (_, values) in enumerate(fields):
        records[f"f{index}"] = values
    check_size(records.nbytes)
    offsets = np.arange(0, records.nbytes + 1, records.itemsize, dtype=np.int32)
    return from_contents(offsets, records.view(np.uint8), nulls)


def sizes(array: pa.Array) -> Vector:
    """Return each value's length in bytes, and 0 for NULL."""
    return numbers(pc.binary_length(array), np.int32)


def length_words(array: pa.Array) -> Vector:
    """Return each value's length as the protocol gives it, and -1 for NULL."""
    return numbers(pc.binary_length(array).fill_null(-1), np.int32)


def concat(*pieces: pa.Array | str | bytes, skip_nulls: bool = False) -> pa.Array:
    """Join the pieces row by row. A NULL piece makes the row NULL, unless it is skipped."""
    nothing = "" if isinstance(pieces[0], str) or (isinstance(pieces[0], pa.Array) and is_text(pieces[0])) else b""
    return pc.binary_join_element_wise(*pieces, nothing, null_handling="replace" if skip_nulls else "emit_null")


def choose(choices: Sequence[str], indices: Vector) -> pa.Array:
    return pa.array(choices, pa.string()).take(indices.view(np.uint8) if indices.dtype == bool else indices)


def digits(values: Vector, width: int = 0) -> pa.Array:
    text = pa.array(values).cast(pa.string())
    return pc.ascii_lpad(text, width, "0") if width else text


def patch(array: pa.Array, mask: Vector, change: str | Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Replace the masked values with a constant, or with a function of them alone."""
    if not mask.any():
        return array
    if isinstance(change, str):
        return pc.if_else(mask, change, array)
    return pc.replace_with_mask(array, pa.array(mask), change(array.filter(mask)))


def holding(array: pa.Array, characters: bytes) -> Vector:
    """Say which values hold one of these bytes. This is far quicker than a regular expression when few do."""
    offsets, data = contents(array)
    mask = np.zeros(len(array), bool)
    memory = data.tobytes()
    for character in characters:
        if character in memory:
            mask[np.searchsorted(offsets, np.flatnonzero(data == character), "right") - 1] = True
    return mask & flags(array.is_valid()) if array.null_count else mask


def keep_nulls(array: pa.Array, nulls: pa.Array) -> pa.Array:
    """Make a string or binary array, which has no NULL of its own, NULL wherever `nulls` is."""
    return from_contents(*contents(array), nulls).view(array.type) if nulls.null_count else array


def _validity(array: pa.Array | None) -> pa.Buffer | None:
    if array is None or not array.null_count:
        return None
    return pa.py_buffer(np.packbits(flags(array.is_valid()), bitorder="little"))
