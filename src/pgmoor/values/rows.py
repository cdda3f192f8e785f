"""This module turns encoded columns into protocol messages, a whole batch at a time."""

import struct
from collections.abc import Sequence
from functools import partial
from typing import Final, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmoor import pgtypes
from pgmoor.values import buffers
from pgmoor.values.buffers import Vector, concat, contents, flags, holding, packed, patch, plain, sizes
from pgmoor.values.chunks import Rows
from pgmoor.values.text import to_text
from pgmoor.wire.framing import Message

_DATA_ROW: Final = ord("D")
_COPY_DATA: Final = ord("d")
_END_OF_COPY: Final = b"\\."
# The backslash comes first, so that those of the other escapes stay single.
_ESCAPES: Final = {"\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}


def data_rows(columns: Sequence[pa.Array], count: int) -> Rows:
    """Return DataRow messages, from the results of to_text and to_binary."""
    return _tuples(_DATA_ROW, columns, count)


def copy_rows(
    columns: Sequence[pa.Array],
    count: int,
    format: Literal["text", "csv", "binary"] = "text",
    delimiter: str | None = None,
    null: str | None = None,
) -> Rows:
    """Return CopyData messages as COPY TO writes them, with its defaults, and without a header or a trailer."""
    if format == "binary":
        return _tuples(_COPY_DATA, columns, count)
    csv = format == "csv"
    delimiter = delimiter or ("," if csv else "\t")
    if null is None:
        null = "" if csv else "\\N"
    protect = partial(_csv_field, null=null, alone=len(columns) == 1) if csv else _text_field
    fields = [protect(_bytes(column), delimiter).fill_null(null.encode()) for column in columns]
    lengths = sum(map(sizes, fields), np.full(count, 4 + max(len(fields), 1), np.int64))
    separated = [piece for field in fields for piece in (delimiter.encode(), field)][1:]
    return _messages(lengths, [packed(("u1", _COPY_DATA), (">i4", lengths), count=count), *separated, b"\n"])


def copy_block(columns: Sequence[pa.Array], count: int) -> Rows:
    """Put rows of a binary COPY in one CopyData message, which PostgreSQL reads faster than many. Never split it."""
    data = _tuples(None, columns, count).data
    return Rows(Message(b"d", data).encode(), count, b"")


def array_parameter(text: pa.Array | pa.ChunkedArray) -> bytes:
    """Encode a whole column as one text[] value, in binary format."""
    values = _bytes(to_text(text, pgtypes.TEXT))
    if len(values) == 0:
        return struct.pack(">iii", 0, 0, pgtypes.TEXT)
    words = packed((">i4", buffers.length_words(values)), count=len(values))
    _, data = contents(concat(words, values, skip_nulls=True))
    return struct.pack(">iiiii", 1, values.null_count > 0, pgtypes.TEXT, len(values), 1) + data.data


def _bytes(column: pa.Array) -> pa.Array:
    return plain(column).view(pa.binary())


def _tuples(tag: int | None, columns: Sequence[pa.Array], count: int) -> Rows:
    """Encode a count of fields, then each with its length: a DataRow and a row of binary COPY are alike."""
    columns = [_bytes(column) for column in columns]
    words = [buffers.length_words(column) for column in columns]
    lengths = np.full(count, 6 + 4 * len(columns), np.int64)
    for word in words:
        lengths += np.maximum(word, 0)
    fields: list[tuple[str, Vector | int]] = [("u1", tag), (">i4", lengths)] if tag else []
    fields.append((">i2", len(columns)))
    pieces = []
    # Joining costs by the piece, so everything of a fixed width is packed together first.
    for column, word in zip(columns, words, strict=True):
        fields.append((">i4", word))
        if count and word[0] > 0 and (word == word[0]).all():
            layout = f"V{word[0]}"
            fields.append((layout, contents(column)[1].view(layout)))
        else:
            pieces += [packed(*fields, count=count), column]
            fields = []
    return _messages(lengths, [*pieces, packed(*fields, count=count)] if fields else pieces)


def _messages(lengths: Vector, pieces: Sequence[pa.Array | bytes]) -> Rows:
    buffers.check_size(int(lengths.sum()) + len(lengths))
    offsets, data = contents(concat(*pieces, skip_nulls=True) if len(pieces) > 1 else pieces[0])
    return Rows(data.tobytes(), len(lengths), offsets[1:].tobytes())


def _text_field(column: pa.Array, delimiter: str) -> pa.Array:
    escapes = _ESCAPES | {delimiter: _ESCAPES.get(delimiter, delimiter)}

    def escape(values: pa.Array) -> pa.Array:
        for character, letter in escapes.items():
            values = pc.replace_substring(values, character, "\\" + letter)
        return values

    return patch(column, holding(column, "".join(escapes).encode()), escape)


def _csv_field(column: pa.Array, delimiter: str, null: str, alone: bool) -> pa.Array:
    quoted = holding(column, f'{delimiter}"\n\r'.encode()) | flags(pc.equal(column, null.encode()))
    if alone:
        quoted |= flags(pc.equal(column, _END_OF_COPY))
    return patch(column, quoted, lambda values: concat(b'"', pc.replace_substring(values, '"', '""'), b'"'))
