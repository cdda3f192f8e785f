"""Messages and COPY rows, against what PostgreSQL sends and reads."""

import struct

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg import sql

from pgmoor.values.rows import array_parameter, copy_rows, data_rows

CELLS = st.none() | st.text('a1é,|"\\.N \b\f\n\r\t\v', max_size=3) | st.sampled_from(["\\.", "\\N", "nil"])
COPY_HEADER = 19


@st.composite
def tables(draw):
    count = draw(st.integers(0, 6))
    column = st.sampled_from([CELLS, st.just("same")]).flatmap(lambda c: st.lists(c, min_size=count, max_size=count))
    return draw(st.lists(column, max_size=4)), count


def arrays(columns):
    return [pa.array(["skipped", *column], pa.string())[1:] for column in columns]


def message(tag, body):
    return tag + struct.pack(">i", len(body) + 4) + body


def copied(pg, columns, count, options):
    targets = sql.SQL(", ").join(sql.SQL("({}::text[])[n]").format(column) for column in columns)
    query = sql.SQL("COPY (SELECT {} FROM generate_series(1, {}) n) TO STDOUT ({})").format(targets, count, options)
    with pg.cursor().copy(query) as copy:
        return [bytes(row) for row in copy]


@pytest.mark.parametrize(
    ("format", "delimiter", "null"),
    [("text", None, None), ("text", "|", ""), ("text", "\b", "nil"), ("csv", None, None), ("csv", "1", "nil")],
)
def test_copy_rows(pg, format, delimiter, null):
    options = {"FORMAT": format, "DELIMITER": delimiter, "NULL": null}
    chosen = sql.SQL(", ").join(sql.SQL(name + " {}").format(v) for name, v in options.items() if v is not None)

    @given(tables())
    def compare(table):
        columns, count = table
        expected = b"".join(message(b"d", row) for row in copied(pg, columns, count, chosen))
        assert copy_rows(arrays(columns), count, format, delimiter, null).data == expected

    compare()


def test_data_rows_binary_copy_and_splits(pg):
    @given(tables(), st.integers(0, 7), st.integers(0, 3))
    def compare(table, first, second):
        columns, count = table
        bodies = copied(pg, columns, count, sql.SQL("FORMAT binary"))[:-1]
        bodies = [body[COPY_HEADER:] if index == 0 else body for index, body in enumerate(bodies)]
        assert copy_rows(arrays(columns), count, "binary").data == b"".join(message(b"d", body) for body in bodies)
        expected = [message(b"D", body) for body in bodies]
        head, rest = data_rows(arrays(columns), count).split(first)
        parts = expected[:first], expected[first : first + second], expected[first + second :]
        for rows, part in zip((head, *rest.split(second)), parts, strict=True):
            assert (rows.data, rows.count) == (b"".join(part), len(part))

    compare()


def test_array_parameter(pg):
    @given(st.lists(CELLS))
    def compare(values):
        (expected,) = pg.execute("SELECT array_send(%s::text[])", [values]).fetchone()
        assert array_parameter(arrays([values])[0]) == expected

    compare()
